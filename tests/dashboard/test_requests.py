"""What a real server process answers over HTTP, to good requests and to bad ones."""

import http.client
import json
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from delta.dashboard import server as server_module
from tests.support.browser import serve
from tests.support.processes import Launcher

pytestmark = pytest.mark.slow

# This file lies just outside the folder that is served.
SOURCE_FILE = Path(server_module.__file__).name


@pytest.fixture(scope="module")
def get(folder):
    launch = Launcher(folder)
    server, url = serve(launch, folder / "runs")

    def request(path, method="GET", **headers):
        connection = http.client.HTTPConnection(urlsplit(url).netloc)
        connection.request(method, path, headers=headers)
        with connection.getresponse() as response:
            found = response.status, response.read().decode()
        connection.close()
        return found

    request.port = urlsplit(url).port
    yield request
    launch.end_all()
    assert "Traceback" not in server.log


@pytest.mark.parametrize(
    ("path", "status", "phrase"),
    [
        ("/api/run", 400, "run is missing"),
        ("/api/run?run=../outside", 404, "no run"),
        ("/api/run?run=run/../../outside", 404, "no run"),
        ("/api/run?run=%00", 404, "no run"),
        ("/api/run?run=broken", 503, "cannot read"),
        ("/api/run?run=run&tme_s=0,1", 400, "did you mean 'time_s'"),
        ("/api/run?run=run&time_s=soon", 400, "time_s=1,2.5"),
        ("/api/run?run=run&time_s=1", 400, "time_s"),
        ("/api/run?run=run&time_s=2,1", 400, "the lower first"),
        ("/api/run?run=run&time_s=nan,inf", 400, "time_s"),
        ("/api/views?run=run&views=fates&time_s=5,6", 400, "between 0 and 0.6 s"),
        ("/api/views?run=run&views=fates&band_hz=1e6,1e300", 400, "holds no frequency"),
        ("/api/views?run=run&views=fates&ref=1-3", 400, "name one channel"),
        ("/api/run?run=run&nfft=many", 400, "nfft=128"),
        ("/api/run?run=run&nfft=3", 400, "nfft"),
        ("/api/run?run=run&preprocess=[{", 400, "write it as in preprocess="),
        ('/api/run?run=run&preprocess=[{"kind":"notch"}]', 400, "frequency_hz is missing"),
        ("/api/frame?run=run&at_s=nan", 400, "at_s"),
        ("/api/frame?run=run&fill=perhaps", 400, "fill"),
        ("/api/views?run=run&views=spectogram", 400, "did you mean 'spectrogram'"),
        ("/api/views?run=run&views=result&analysis=../x", 400, "no analysis"),
        (f"/../{SOURCE_FILE}", 404, "Not Found"),
        (f"/%2e%2e/{SOURCE_FILE}", 404, "Not Found"),
    ],
)
def test_a_bad_request_says_why(get, path, status, phrase):
    found, text = get(path)
    assert (found, phrase in text) == (status, True), text


def test_it_only_reads_and_only_under_its_own_name(get):
    assert {get("/api/runs", method)[0] for method in ("POST", "PUT", "DELETE")} == {405}
    assert get("/api/runs", Host="localhost:9000")[0] == 200
    assert get("/api/runs", Host="elsewhere.example")[0] == 400


def test_a_run_that_cannot_be_read_hides_no_other(get):
    runs = json.loads(get("/api/runs")[1])["runs"]
    assert [(run["run_id"], run["status"]) for run in runs] == [
        ("ledger-only", "complete"),
        ("run", "complete"),
        ("broken", "unreadable"),
    ]


def test_a_run_without_arrays_still_has_its_ledger(get):
    found = json.loads(get("/api/views?run=ledger-only&views=fates,ranks,spectrogram")[1])
    assert found["fates"]["note"] == "60 of 60 chunks stored"
    assert found["ranks"]["data"]
    assert "storage.backend" in found["spectrogram"]["reason"]


def test_a_preview_says_that_it_is_one(get):
    assert json.loads(get("/api/run?run=run")[1])["wants_preview"]
    notes = [
        json.loads(get(f"/api/views?run=run&views=pair_power&preview={flag}")[1])["pair_power"][
            "note"
        ]
        for flag in ("true", "false")
    ]
    assert notes == [
        "0 to 0.6 s, preview of 12 chunks, nfft 64, 360 segments",
        "0 to 0.6 s, nfft 64, 1,800 segments",
    ]


def test_what_cannot_be_served_is_refused(get, launch, folder):
    launch.delta("serve", folder / "runs", "--port", get.port).ends_with(2, "another --port")
    launch.delta("serve", "nowhere").ends_with(2, "no such folder")


def test_a_choice_that_a_run_cannot_meet_is_left_out_and_named(get):
    found = json.loads(get("/api/run?run=run&time_s=5,6&ref=7&cmp=nobody")[1])
    assert (found["ref"], found["cmp"], found["time_s"]) == ("7", "8", None)
    assert sorted(found["unfit"]) == ["cmp", "time_s"]
