"""The dashboard's password: what it guards, and what a guesser can and cannot do."""

import asyncio
import http.client
import logging
import socket
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from starlette.requests import Request
from starlette.responses import Response

from delta.dashboard import password as password_module
from delta.dashboard import server as server_module
from delta.dashboard.password import MAX_WAITING, PasswordGuard
from delta.dashboard.routes import ROUTES
from delta.errors import InputError, StoppedError
from tests.support.browser import Dashboard, serve
from tests.support.processes import Launcher

PASSWORD = "open: sésame"


def basic(password):
    return "Basic " + b64encode(f"anyone:{password}".encode()).decode()


@pytest.fixture(scope="module")
def url(folder):
    launch = Launcher(folder)
    launch.environment["DELTA_PASSWORD"] = "the file comes first"
    (folder / "password").write_text(PASSWORD + "\n", encoding="utf-8")
    server, url = serve(launch, folder / "runs", "--password-file", "password")
    yield url
    launch.end_all()
    for unwanted in ("Traceback", PASSWORD, basic(PASSWORD), "hunter2"):
        assert unwanted not in server.out + server.log


def status(url, path, method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request(method, path, headers=headers)
    with connection.getresponse() as response:
        response.read()
    connection.close()
    return response.status


@pytest.mark.slow
def test_every_route_needs_the_password(url):
    for path in (*ROUTES, "/", "/plotly.js", "/requests.js", "/nothing"):
        assert {status(url, path, method) for method in ("GET", "HEAD", "POST")} == {401}
        assert status(url, path, Authorization=basic(PASSWORD)) in (200, 400, 404)
    assert status(url, "/api/runs", Authorization=basic(PASSWORD)) == 200
    for wrong in (basic("hunter2"), basic("the file comes first"), "Basic é", "Basic a", "Bearer"):
        assert status(url, "/api/runs", Authorization=wrong, Cookie="é;=") == 401


@pytest.mark.slow
@pytest.mark.parametrize("is_in_url", [False, True], ids=["asked", "in-the-url"])
def test_a_browser_shows_a_run_only_with_the_password(url, browser, is_in_url):
    with browser.new_context() as stranger:
        assert stranger.request.get(url).status == 401
    credentials = {"username": "me", "password": PASSWORD}
    if is_in_url:
        dashboard = Dashboard(browser, url.replace("//", f"//me:{PASSWORD}@") + "?run=run")
    else:
        dashboard = Dashboard(browser, url + "?run=run", http_credentials=credentials)
    assert dashboard.traces("spectrogram")
    dashboard.page.locator("#runs a", has_text="ledger-only").click()
    dashboard.page.locator("article header", has_text="ledger-only").wait_for()
    assert [cookie["httpOnly"] for cookie in dashboard.page.context.cookies()] == [True]
    dashboard.page.close()
    assert not dashboard.errors


async def ask(guard, password, cookie=""):
    async def answer(_):
        return Response()

    headers = [(b"authorization", basic(password).encode()), (b"cookie", cookie.encode())]
    return await guard(Request({"type": "http", "headers": headers}), answer)


def test_guesses_take_turns_and_the_owner_goes_past_them(stop, monkeypatch):
    let_others_run = asyncio.sleep

    async def scenario():
        delays = asyncio.Semaphore(0)  # Each release ends one delay.
        monkeypatch.setattr(password_module.asyncio, "sleep", lambda _: delays.acquire())
        guard = PasswordGuard(PASSWORD.encode(), 8050, stop)
        cookie = (await ask(guard, PASSWORD)).headers["set-cookie"].partition(";")[0]

        guesses = ["wrong"] * (MAX_WAITING - 1) + [PASSWORD]
        *wrong, right = [asyncio.create_task(ask(guard, guess)) for guess in guesses]
        await let_others_run(0)
        assert (await ask(guard, PASSWORD, cookie)).status_code == 200
        # Beyond the queue, the answer does not tell whether a guess is right.
        assert [(await ask(guard, guess)).status_code for guess in guesses[-2:]] == [429, 429]
        for guess in wrong:
            assert not right.done()
            delays.release()
            assert (await guess).status_code == 401
        assert (await right).status_code == 200

        # The cookie opens nothing by itself, and a wrong guess with it makes it worthless.
        stolen = asyncio.create_task(ask(guard, "wrong", cookie))
        following = asyncio.create_task(ask(guard, PASSWORD, cookie))
        await let_others_run(0)
        assert not following.done()
        delays.release()
        assert ((await stolen).status_code, (await following).status_code) == (401, 200)

    with ThreadPoolExecutor(1) as pool:  # Playwright may have an event loop on this thread.
        pool.submit(asyncio.run, scenario()).result()


@pytest.mark.parametrize("password", [None, PASSWORD])
def test_listening_beyond_loopback_is_warned_of(tmp_path, stop, monkeypatch, caplog, password):
    class PosingAsPublic(socket.socket):
        def getsockname(self):
            return "192.0.2.7", super().getsockname()[1]

    def listen_on_loopback(_host, _port):
        return PosingAsPublic(fileno=socket.create_server(("127.0.0.1", 0)).detach())

    monkeypatch.setattr(server_module, "_listen", listen_on_loopback)
    if password:
        monkeypatch.setenv("DELTA_PASSWORD", password)
    with pytest.raises(StoppedError):
        server_module.serve(
            str(tmp_path), "127.0.0.1", 0, stop, lambda _: stop.trip(StoppedError(2))
        )
    (warning,) = [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]
    assert ("there is no password" in warning) == (password is None)
    assert "SSH tunnel" in warning


def test_a_password_that_cannot_serve_is_refused(tmp_path, stop, monkeypatch):
    def refusal(file):
        with pytest.raises(InputError) as raised:
            server_module.serve(str(tmp_path), "127.0.0.1", 0, stop, print, file)
        return str(raised.value)

    assert "--password-file cannot be read" in refusal("hunter2")
    assert "hunter2" not in refusal("hunter2")
    # A misspelt shell variable must not leave the dashboard open.
    assert "cannot be read" in refusal("")
    monkeypatch.setenv("DELTA_PASSWORD", "")
    assert "DELTA_PASSWORD must hold 8 to" in refusal(None)
