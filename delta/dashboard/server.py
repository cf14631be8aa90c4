"""The dashboard's HTTP server, which serves the page, Plotly's script and the JSON routes."""

import asyncio
import ipaddress
import logging
import socket
import warnings
from collections.abc import Callable
from contextlib import closing
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from threading import Thread

import msgspec
import numpy as np
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from delta.dashboard.password import PASSWORD, PasswordGuard
from delta.dashboard.plotly_figure import Json
from delta.dashboard.routes import ROUTES, Handler, Query
from delta.dashboard.run_cache import RunCache
from delta.errors import DeltaError, InputError, NoSuchRunError, StoreError
from delta.results.parallel import stopped_by
from delta.runtime.stop import Stop
from delta.storage import store_at

log = logging.getLogger(__name__)

RESPONSE_HEADERS = {
    # Plotly styles its own elements, and draws images as data. No other site can be reached.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data: blob:; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
MAX_CONNECTIONS = 200


class _ClientGoneError(Exception):
    """Nobody waits for the answer to a request any more."""


def serve(
    where: str,
    host: str,
    port: int,
    stop: Stop,
    announce: Callable[[str], None],
    password_file: str | None = None,
) -> None:
    """Serve the dashboard until `stop` is tripped, and then raise its reason.

    `where` is the store's folder or URI. Port 0 means any free port. `announce` is called with the
    page's URL once the server listens. The password is in `password_file` or the environment.
    """
    password = PASSWORD.read(password_file)
    # The page itself says that a window lacks chunks or is widened, so the log need not.
    warnings.filterwarnings("ignore", ".*time_s", UserWarning)
    with closing(store_at(where)) as store, _listen(host, port) as listener:
        run_cache = RunCache(store)
        n_runs = len(run_cache.summaries())
        address, port = listener.getsockname()[:2]
        is_loopback = ipaddress.ip_address(address).is_loopback
        if not is_loopback:
            _warn_of_exposure(port, has_password=password is not None)
        guard = PasswordGuard(password, port, stop) if password else None
        options = uvicorn.Config(
            _make_app(run_cache, is_loopback, guard),
            log_level="warning",
            lifespan="off",
            limit_concurrency=MAX_CONNECTIONS,
            timeout_graceful_shutdown=2,
        )
        server = uvicorn.Server(options)

        def run_server() -> None:
            try:
                server.run([listener])
            finally:
                stop.trip(DeltaError("the web server has ended: see above, and start it again"))

        # On the main thread, uvicorn would install its own signal handlers.
        thread = Thread(target=run_server, name="http")
        thread.start()
        try:
            log.info("serving %s, with %d runs so far; Ctrl-C ends it", store, n_runs)
            url_host = f"[{address}]" if ":" in address else address
            announce(f"http://{url_host}:{port}/")
            stop.wait()
        finally:
            server.should_exit = True
            thread.join()


def _warn_of_exposure(port: int, *, has_password: bool) -> None:
    tunnel = "leave out --host and use an SSH tunnel"
    if has_password:
        log.warning("the password and the runs cross the network unencrypted: %s", tunnel)
    else:
        log.warning(
            "there is no password, so whoever reaches port %d can see every run: give %s or %s, "
            "or %s",
            port,
            PASSWORD.setting,
            PASSWORD.variable,
            tunnel,
        )


def _listen(host: str, port: int) -> socket.socket:
    """Return a listening TCP socket, or raise InputError if the address cannot be used."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, UnicodeError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(
            f"cannot listen on {host}, port {port} ({cause}): choose another --port or --host"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _make_app(run_cache: RunCache, is_loopback: bool, guard: PasswordGuard | None) -> Starlette:
    """Return the web application. On a loopback address, it answers only to loopback names."""

    def json_route(path: str, handler: Handler) -> Route:
        def answer(query: Query, stop: Stop) -> Response:
            try:
                with stopped_by(stop):
                    return _json_response(handler(run_cache, query))
            except _ClientGoneError:
                return Response(status_code=204)
            except NoSuchRunError as error:
                return _json_response({"error": str(error)}, 404)
            except InputError as error:
                return _json_response({"error": str(error)}, 400)
            except StoreError as error:
                return _json_response({"error": str(error)}, 503)

        async def respond(request: Request) -> Response:
            with closing(Stop()) as stop:
                watcher = asyncio.create_task(_stop_on_disconnect(request, stop))
                try:
                    return await run_in_threadpool(answer, request.query_params, stop)
                finally:
                    watcher.cancel()

        return Route(path, respond)

    async def check_access_and_add_headers(
        request: Request, call_next: RequestResponseEndpoint
    ) -> Response:
        # This stops DNS rebinding, in which another site points its name at the loopback address.
        if is_loopback and not _names_loopback(request.headers.get("host", "")):
            response = _json_response(
                {"error": "that is not this server's name: use localhost"}, 400
            )
        elif guard:
            response = await guard(request, call_next)
        else:
            response = await call_next(request)
        response.headers.update(RESPONSE_HEADERS)
        if request.url.path == "/plotly.js" and response.status_code < 400:
            # A browser that caches the script also keeps its compiled form.
            response.headers["Cache-Control"] = "max-age=86400"
        return response

    script = _plotly_script()
    page = StaticFiles(directory=str(files("delta.dashboard") / "page"), html=True)
    return Starlette(
        routes=[
            *(json_route(path, handler) for path, handler in ROUTES.items()),
            Route("/plotly.js", lambda _: FileResponse(script)),
            Mount("/", page),
        ],
        middleware=[Middleware(BaseHTTPMiddleware, check_access_and_add_headers)],
    )


async def _stop_on_disconnect(request: Request, stop: Stop) -> None:
    """Trip `stop` if the client goes away, as the page does when the user zooms again."""
    while (await request.receive())["type"] != "http.disconnect":
        pass
    stop.trip(_ClientGoneError())


def _json_response(content: Json, status: int = 200) -> Response:
    body = msgspec.json.encode(content, enc_hook=np.generic.item)
    return Response(body, status, media_type="application/json")


def _names_loopback(host: str) -> bool:
    """Return whether an HTTP Host header, such as "[::1]:8050", names the loopback interface."""
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name.lower() == "localhost"


def _plotly_script() -> Path:
    """Return the path of plotly.js. Its package is not imported, since only this file is needed."""
    if (spec := find_spec("plotly")) and spec.origin:
        return Path(spec.origin).parent / "package_data/plotly.min.js"
    raise InputError("the dashboard needs the package plotly: install it")
