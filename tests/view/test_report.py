"""The report on a shot with modes and events, read in Chromium; and the same marks in a plot."""

import base64
import io

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from PIL import Image
from playwright.sync_api import sync_playwright

from delta.bench.hard_runs import hard_run
from delta.dashboard.plotly_figure import plotly_figure
from delta.results.run import snapshot_of
from delta.sources.kstar.hard_shots.truth import Crash, HardShot, Mode, Pickup
from delta.view import report_lists
from delta.view.catalogue import VIEWS
from delta.view.context import ViewContext, ViewOptions
from delta.view.panels import RED
from delta.view.report import write_report
from tests.support.browser import chromium
from tests.support.planted import derive

pytestmark = pytest.mark.slow

ELMS_S = (0.05, 0.08)
SHOT = HardShot(
    6,
    modes=(Mode("tearing", (0.03, 0.09), (12e3, 12e3)),),
    crashes=tuple(
        Crash("elm", time, size, r=0.35) for time, size in zip(ELMS_S, (0.1, 0.2), strict=True)
    ),
    pickup=(Pickup(47e3, 0.1),),
)


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    run = hard_run(SHOT, folder)
    derive(folder / "runs")
    return snapshot_of(run)


def test_the_overlay_lies_on_what_was_planted(snapshot):
    context = ViewContext(snapshot, ViewOptions(overlay=True))
    spectrogram, traces = (VIEWS[name](context) for name in ("spectrogram", "traces"))
    curves = {each.label: each for each in (*spectrogram.layers[1:], *traces.layers)}
    assert np.nanmedian(curves["mode"].y) == pytest.approx(12, abs=0.1)
    assert np.nanmedian(curves["pick-up"].y) == pytest.approx(47, abs=0.1)
    assert curves["ELM"].x == pytest.approx(ELMS_S, abs=1e-4)
    assert "ELM" in [trace.get("name") for trace in plotly_figure(traces)["data"]]


def test_a_click_leads_to_the_close_up(snapshot, tmp_path, monkeypatch):
    monkeypatch.setattr(report_lists, "MAX_EVENT_CLOSE_UPS", 1)
    write_report(ViewContext(snapshot, ViewOptions()), tmp_path / "report.html")
    with sync_playwright() as playwright:
        page = chromium(playwright).new_page()
        page.goto((tmp_path / "report.html").as_uri())
        lines = page.locator("#briefing li").all_inner_texts()
        assert len(lines) == 5
        assert "a mode at 12 kHz" in lines[1]
        assert "2 ELMs from 0.05 to 0.08 s" in lines[3]
        assert "47" not in " ".join(lines + page.locator("h2").all_inner_texts())

        target = page.locator("figure:target")
        page.locator("#events tr").last.click()
        assert "ELM at 0.0" in target.inner_text()
        assert target.get_attribute("id") == "event-1"  # Only the larger one has a close-up.
        assert page.locator("#events a").count() == 1

        link = page.locator('.picture a[href="#mode-0"]').nth(3)
        link.click()
        assert "mode 0: 12 kHz" in target.inner_text()
        assert target.locator("img").count() == 1

        # The link lies on the track that is drawn.
        source = page.locator(".picture img").first.get_attribute("src")
        place = link.evaluate("a => [a.style.left, a.style.top].map(parseFloat)")
    with Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))) as picture:
        x, y = np.rint(np.multiply(place, picture.size) / 100).astype(int)
        near = np.asarray(picture)[y - 2 : y + 3, x - 2 : x + 3, :3] / 255
    assert np.abs(near - to_rgb(RED)).max(axis=-1).min() < 0.25
