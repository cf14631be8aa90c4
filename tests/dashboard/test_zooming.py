"""In a real browser, a chirp and a crash are found by zooming, and the address holds the view."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.browser import serve
from tests.support.processes import Launcher, wait_for
from tests.support.records import FS, array_source, stored_run

pytestmark = pytest.mark.slow

TIME = np.arange(50_000) / FS
CHIRP_S = 0.1234
CRASH_S = 0.3456


def planted_samples():
    """Return four channels at level 1. All have a chirp from 40 to 20 kHz, and two a crash."""
    samples = 1 + 0.01 * np.random.default_rng(0).normal(size=(4, len(TIME)))
    since = TIME - CHIRP_S
    samples += 0.1 * (abs(since - 0.005) < 0.005) * np.sin(2 * np.pi * (4e4 - 1e6 * since) * since)
    samples[:2] -= 0.3 * np.clip((TIME - CRASH_S) / 1e-4, 0, 1)
    return samples


SAMPLES = planted_samples()


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zooming")
    source = array_source(folder, SAMPLES, 5000, R=np.ones(4), z=np.arange(4) / 10)
    stored_run(folder, source, stft={"nfft": 256}, analysis=["band_rms"]).close()
    (folder / "array.npz").unlink()
    launch = Launcher(folder)
    server, url = serve(launch, folder / "runs")
    yield url
    launch.end_all()
    assert "Traceback" not in server.log


def selected(dashboard, key="time_s"):
    return np.array(dashboard.query_parameter(key).split(","), float)


def wait_for_axis(dashboard, view):
    """Wait until a plot shows the time window that the address has."""
    plot = dashboard.figure(view).locator(".plot")
    window = selected(dashboard).tolist()
    wait_for(lambda: plot.evaluate("plot => plot.layout?.xaxis.range") == window, "the zoom")


def test_a_chirp_is_found_filtered_and_sent_to_a_colleague(visit, url):
    dashboard = visit(url)
    page = dashboard.page
    dashboard.wait_for_text("spectrogram", "from the samples")
    dashboard.drag("spectrogram", (0.12, 15), (0.137, 45))
    assert_allclose(selected(dashboard), [0.12, 0.137], atol=1e-3)
    assert_allclose(selected(dashboard, "band_hz"), [15e3, 45e3], atol=500)
    (picture,) = dashboard.traces("spectrogram", "nfft 64")
    time, khz = (np.add(picture[axis][1:], picture[axis][:-1]) / 2 for axis in "xy")
    during = abs(time - CHIRP_S - 0.005) < 0.004
    assert during.sum() > 50
    ridge = khz[np.argmax(picture["z"], axis=0)]
    assert_allclose(ridge[during], 40 - 2000 * (time[during] - CHIRP_S), atol=1.6)

    page.get_by_label("nfft").select_option("128")
    page.get_by_label("filter", exact=True).select_option("highpass")
    page.get_by_label("lower frequency").fill("10")
    page.keyboard.press("Enter")
    steps = [{"kind": "highpass", "cutoff_hz": 10_000}]
    assert json.loads(dashboard.query_parameter("preprocess")) == steps
    page.get_by_label("reference", exact=True).fill("2")
    page.keyboard.press("Enter")
    dashboard.wait_for_text("coherence_image", "Coherence with 2", "nfft 128")
    line = dashboard.traces("traces", "filtered")[-1]
    assert (line["name"], np.mean(line["y"])) == ("2", pytest.approx(0, abs=1e-3))

    assert dashboard.query_parameter("run") == "run"
    colleague = visit(page.url)
    assert colleague.traces("traces", "filtered")[-1] == line
    assert colleague.traces("spectrogram", "nfft 128") == dashboard.traces("spectrogram")
    assert colleague.page.get_by_label("lower frequency").input_value() == "10"
    page.get_by_role("button", name="Back").click()
    dashboard.wait_for_text("coherence_image", "Coherence with 1")


def test_a_crash_is_watched_down_to_its_samples(visit, url):
    dashboard = visit(f"{url}?ref=0")
    page = dashboard.page
    dashboard.wait_for_text("traces", "minimum and maximum")
    for window in ((0.33, 0.36), (0.3452, 0.3461)):
        dashboard.drag("traces", (window[0], 0.9), (window[1], 0.9))
        wait_for_axis(dashboard, "traces")
    dashboard.wait_for_text("movie", "every sample")
    page.mouse.click(*dashboard.pixel("traces", 0.34565, 0.9))
    frame = dashboard.traces("movie", "0.34565 s")[0]
    assert_allclose(frame["y"], SAMPLES[:, 34_565])
    assert_allclose(frame["y"], [0.85, 0.85, 1, 1], atol=0.04)

    for _ in range(3):
        page.keyboard.press("+")
    dashboard.wait_for_text("spectrogram", "too short")
    dashboard.wait_for_text("power_map", "too short")
    wait_for_axis(dashboard, "traces")
    dots = dashboard.traces("traces")[-1]
    numbers = np.round(np.multiply(dots["x"], FS)).astype(int)
    assert 34_565 in numbers
    assert 4 <= len(numbers) <= 7
    assert_allclose(dots["y"], SAMPLES[0, numbers])

    page.get_by_role("button", name="Play").click()
    wait_for(lambda: float(dashboard.query_parameter("at_s")) < 0.34564, "the movie to start again")
    page.get_by_role("button", name="Pause").click()
    dashboard.double_click("fates", 0.1, 0)
    dashboard.wait_for_text("pair_power", "0 to 0.5 s")
    assert page.url == f"{url}?ref=0&run=run"


def test_the_window_moves_and_stays_within_the_shot(visit, url):
    dashboard = visit(f"{url}?time_s=0.2,0.3")
    page = dashboard.page
    dashboard.wait_for_text("fates", "stored")
    for button, window in [
        ("later", (0.25, 0.35)),
        ("zoom out", (0.175, 0.425)),
        ("later", (0.25, 0.5)),
        ("zoom in", (0.325, 0.425)),
        ("earlier", (0.275, 0.375)),
    ]:
        page.get_by_role("button", name=button).click()
        assert_allclose(selected(dashboard), window)
    page.mouse.click(*dashboard.pixel("fates", 0.01, 0))
    assert_allclose(selected(dashboard), (0, 0.1))

    wait_for_axis(dashboard, "spectrogram")
    page.keyboard.down("Shift")
    dashboard.drag("spectrogram", (0.08, 20), (0.05, 20))
    page.keyboard.up("Shift")
    assert_allclose(selected(dashboard), (0.03, 0.13), atol=5e-4)
    wait_for_axis(dashboard, "traces")
    page.mouse.move(*dashboard.pixel("spectrogram", 0.05, 20))
    page.keyboard.down("Control")
    page.mouse.wheel(0, -150)
    wait_for(lambda: np.allclose(selected(dashboard), (0.04, 0.09), atol=1e-3), "the wheel's zoom")


def test_a_late_answer_never_replaces_a_newer_one(visit, url):
    dashboard = visit(f"{url}?time_s=0.2,0.3")
    page = dashboard.page
    dashboard.wait_for_text("pair_power", "0.2 to 0.3 s")
    held = []
    page.route("**/api/views?*time_s=0.25*", lambda route: held.append(route))
    page.keyboard.press("ArrowRight")
    wait_for(lambda: page.title() and held, "the first request")
    page.keyboard.press("ArrowRight")
    dashboard.wait_for_text("pair_power", "0.3 to 0.4 s")
    assert all(route.request.failure == "net::ERR_ABORTED" for route in held)
    wait_for_axis(dashboard, "spectrogram")


def test_a_damaged_address_says_what_is_wrong(visit, url):
    dashboard = visit(f"{url}?time_s=7,8&tme_s=1")
    page = dashboard.page
    dashboard.wait_for_text("traces", "between 0 and 0.5 s", "The whole shot is shown", "minimum")
    page.get_by_role("alert").filter(has_text='has "tme_s"').wait_for()
    page.goto(f"{url}?time_s=0.1,0.2&preprocess=%5B%7B%22kind%22%3A%22high")
    page.get_by_role("alert").filter(has_text="preprocess cannot be").wait_for()
    page.get_by_role("button", name="Reset").click()
    dashboard.wait_for_text("pair_power", "0 to 0.5 s")
    assert not page.get_by_role("alert").count()
