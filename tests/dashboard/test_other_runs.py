"""In a real browser, a run gains its equilibrium and the shot's other runs as they arrive."""

import shutil

import pytest

import delta
from delta.results.attach import attach_equilibrium
from delta.storage import store_at
from tests.support.browser import serve
from tests.support.records import stored_run


@pytest.mark.slow
def test_the_page_shows_what_arrives_after_the_run(visit, launch, island_folder, tmp_path):
    source = {
        "kind": "kstar_ecei",
        "path": island_folder / "ECEI.022290.GT.h5",
        "time_s": [0, 0.04],
    }
    stored_run(tmp_path, source, "ecei", analysis=["auto_power"]).close()
    _, url = serve(launch, tmp_path / "runs")
    dashboard = visit(f"{url}?run=ecei")
    dashboard.wait_for_text("power_map", "Band power")
    for view in ("other_runs", "n_spectrogram", "mode_structure"):
        assert dashboard.figure(view).is_hidden()

    equilibrium = delta.open_equilibrium(island_folder / "g022290.000050")
    attach_equilibrium(store_at(tmp_path / "runs"), "ecei", equilibrium)
    dashboard.wait_for_text("power_map", "q = 2")
    dashboard.wait_for_text("mode_structure", "m = 2 island")
    for name in ("mirnov", "dalpha"):
        shutil.copytree(island_folder / "runs" / name, tmp_path / name)
        (tmp_path / name).rename(tmp_path / "runs" / name)
    dashboard.wait_for_text("mode_structure", "2/1 island")
    dashboard.wait_for_text("n_spectrogram", "from mirnov")
    dashboard.page.locator(".briefing", has_text="a 2/1 mode at 8 kHz").wait_for()
    read = "plot => plot.layout.xaxis.range"
    ours = dashboard.wait_for_text("traces").locator(".plot").evaluate(read)
    theirs = dashboard.wait_for_text("other_runs", "Dalpha", "MC04").locator(".plot")
    assert theirs.evaluate(read) == ours

    # A click on a flux surface is one on the channel below it.
    dashboard.click("power_map", 2.128, 0.009)
    assert dashboard.query_parameter("ref") == "1305"
    dashboard.page.get_by_label("maps against psi_n").check()
    dashboard.wait_for_text("power_map", "normalised flux psi_n")
