"""In a real browser, modes and events are marked where they were planted, and lead there."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.browser import serve
from tests.support.planted import derive
from tests.support.processes import Launcher, wait_for
from tests.support.records import FS, MARKUP, array_source, stored_run

pytestmark = pytest.mark.slow

MODE_S = (0.05, 0.15)
MODE_KHZ = 12
CRASH_S = 0.22


def planted_samples(has_physics):
    time = np.arange(30_000) / FS
    samples = 10 + 0.05 * np.random.default_rng(1).normal(size=(4, len(time)))
    wave = 0.2 * np.sin(2e3 * np.pi * MODE_KHZ * time + np.arange(4)[:, None])
    fall = np.c_[[1, 1, 2, 1]] * (time >= CRASH_S) * np.exp(-abs(time - CRASH_S) / 0.02)
    return samples + has_physics * (wave * (MODE_S[0] <= time) * (time < MODE_S[1]) - fall)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("findings")
    for run_id in ("quiet", "busy"):
        samples = planted_samples(run_id == "busy")
        source = array_source(folder, samples, 5000, names=np.array(MARKUP[:4]))
        stored_run(folder, source, run_id, stft={"nfft": 256}, analysis=["band_rms"]).close()
        derive(folder / "runs", run_id)
    launch = Launcher(folder)
    server, url = serve(launch, folder / "runs")
    yield url
    launch.end_all()
    assert "Traceback" not in server.log


def selected(dashboard, key):
    return np.array(dashboard.query_parameter(key).split(","), float)


def wait_until_drawn(dashboard, view, window):
    plot = dashboard.wait_for_text(view).locator(".plot")
    read = "plot => plot.layout?.xaxis.range ?? [-1, -1]"
    wait_for(lambda: np.allclose(plot.evaluate(read), window, atol=1e-5), "the window")
    dashboard.wait_for_text(view)


def test_a_click_on_a_mark_or_a_row_goes_to_its_window(visit, url):
    dashboard = visit(f"{url}?run=busy")
    page = dashboard.page
    briefing = page.locator(".briefing", has_text="a mode at 12 kHz").locator("p")
    briefing.first.wait_for()
    assert briefing.count() == 5
    assert f"one crash at 0.22 s, deepest in channel {MARKUP[2]}" in briefing.nth(3).inner_text()
    assert not page.locator("main :is(a, img, script, i)").count()

    # The click is aimed by Plotly's axes, so it also shows that the track lies on them.
    dashboard.wait_for_text("spectrogram", "from the samples").locator(".track").wait_for()
    page.mouse.click(*dashboard.pixel("spectrogram", 0.1, MODE_KHZ))
    window, (low_hz, high_hz) = selected(dashboard, "time_s"), selected(dashboard, "band_hz")
    assert_allclose(window, MODE_S, atol=3e-3)
    assert 10e3 < low_hz < 1e3 * MODE_KHZ < high_hz < 14e3

    # Within its own window, the track gives way to the choice of a frame.
    wait_until_drawn(dashboard, "spectrogram", window)
    page.mouse.click(*dashboard.pixel("spectrogram", 0.12, MODE_KHZ))
    assert float(dashboard.query_parameter("at_s")) == pytest.approx(0.12, abs=1e-3)

    page.locator(".events tbody tr").press("Enter")
    window = selected(dashboard, "time_s")
    assert_allclose(window, (CRASH_S - 2e-3, CRASH_S + 2e-3), atol=1e-4)
    assert dashboard.query_parameter("ref") == MARKUP[2]
    assert "band_hz" not in page.url
    by_row = sorted(page.url.partition("?")[2].split("&"))

    page.get_by_role("button", name="Reset").click()
    wait_until_drawn(dashboard, "traces", (0, 0.3))
    marker = page.locator(".event.leads b")
    box = marker.bounding_box()
    x, _ = dashboard.pixel("traces", CRASH_S, 10)
    assert box["x"] + box["width"] / 2 == pytest.approx(x, abs=2)
    marker.click()
    assert sorted(page.url.partition("?")[2].split("&")) == by_row


def test_a_drag_from_a_track_zooms_and_the_marks_can_be_hidden(visit, url):
    dashboard = visit(f"{url}?run=busy")
    page = dashboard.page
    dashboard.wait_for_text("spectrogram", "from the samples").locator(".track").wait_for()
    dashboard.drag("spectrogram", (0.1, MODE_KHZ), (0.25, MODE_KHZ))
    assert_allclose(selected(dashboard, "time_s"), (0.1, 0.25), atol=1e-3)
    page.locator(".event").wait_for(state="attached")
    page.get_by_label("mark modes and events").uncheck()
    assert dashboard.query_parameter("overlay") == "false"
    wait_for(lambda: not page.locator(".marks > *").count(), "the marks to go")

    page.locator("#runs div", has_text="quiet").get_by_role("button", name="beside").click()
    page.get_by_label("mark modes and events").check()
    busy, quiet = (page.locator("article").nth(column) for column in (0, 1))
    quiet.locator(".briefing", has_text="No mode was found").wait_for()
    busy.locator(".track").wait_for()
    assert quiet.locator(".findings .reason").all_inner_texts() == ["None found."] * 2
    assert not quiet.locator(".marks > *").count()
