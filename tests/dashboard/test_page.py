"""In a real browser, the dashboard shows the same numbers that `open_run` gives."""

import signal
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose

import delta
from tests.support.browser import serve
from tests.support.oracle import mixed_noise
from tests.support.processes import hop, wait_for
from tests.support.records import MARKUP, array_source, stored_run
from tests.support.roles import ONE_CHUNK_ONLY

pytestmark = pytest.mark.slow

ANALYSES = [{"kind": "cross_spectrum", "ref": "1204,1006"}, {"kind": "signal", "decimate": 10}]


def assert_shows(shown, expected, unit=1):
    values, R, z = shown
    assert np.isfinite(values).sum() > 100
    assert_allclose(values * unit, expected, rtol=1e-6, atol=1e-12)
    assert_allclose([R, z], [expected.R, expected.z], atol=5e-4)


@pytest.mark.filterwarnings("ignore:run first has no samples", "ignore:the phase turns")
@pytest.mark.parametrize(("backend", "samples"), [("local", False), ("mongo", True)])
def test_a_run_in_progress(launch, visit, shot_file, tmp_path, request, backend, samples):
    (tmp_path / "runs").mkdir()
    where = request.getfixturevalue("mongo_uri") if backend == "mongo" else tmp_path / "runs"
    storage = {"backend": backend, "uri" if backend == "mongo" else "path": where}
    source = {"kind": "kstar_ecei", "path": shot_file, "time_s": [0, 0.1]}
    storage["samples"] = samples
    config = launch.config(source=source, transport=hop(), analysis=ANALYSES[:1], storage=storage)
    server, url = serve(launch, where)
    dashboard = visit(url)
    page = dashboard.page
    page.get_by_text("There is no run yet").wait_for()

    # Each generator sends one chunk, so the run stands still while it is compared.
    processor, generator = launch.role("processor", config, "--run-id", "first"), None
    for n_stored in (1, 2):
        if generator:
            generator.signal(signal.SIGKILL)
            generator.process.wait()
        generator = launch.role("generator", config, *ONE_CHUNK_ONLY)
        page.locator("header", has_text=f"{n_stored} of 5 chunks stored").wait_for()
    page.locator("header", has_text="running").filter(has_text="behind real time").wait_for()
    page.locator("#runs a", has_text="running, 2/5").wait_for()
    run = delta.open_run(where)

    dashboard.wait_for_text("spectrogram", "mean of the good channels")
    dashboard.drag("spectrogram", (0.0012, 25.1), (0.0388, 70))
    time_s, band_hz = (
        np.array(dashboard.query_parameter(k).split(","), float) for k in ("time_s", "band_hz")
    )
    assert_allclose([*time_s, *band_hz / 1e6], [0, 0.04, 0.025, 0.07], atol=2e-3)
    seconds = "{:g} to {:g} s".format(*time_s) if samples else "0 to 0.04 s"
    window = f"{seconds}, {run.power_map(time_s, band_hz).band_hz[0] / 1e3:.4g}"
    assert_shows(dashboard.grid("power_map", window), power := run.power_map(time_s, band_hz))
    assert_shows(dashboard.grid("coherence_map", window), run.coherence_map(time_s, band_hz))
    velocity = run.velocity_map(time_s, band_hz).velocity
    assert_shows(dashboard.grid("velocity_map", window), velocity, unit=1e3)

    dashboard.click("power_map", power.R[9, 5], power.z[9, 5])
    assert dashboard.query_parameter("ref") == "1006"
    images = run.images("1006", time_s, band_hz)
    assert_shows(dashboard.grid("coherence_image", "1006", window), images.broadband_coherence)
    phase = images.cross_phase.where(images.coherence > images.significance)
    assert phase.notnull().sum() > 1
    assert_allclose(dashboard.grid("phase_image", "1006")[0], phase, atol=1e-9)

    dashboard.click("coherence_image", power.R[11, 5], power.z[11, 5])
    pair, title = run.average(time_s, ref="1006", cmp="1206").isel(pair=0), "1006 with 1206"
    coherence, level = dashboard.traces("pair_coherence", title, seconds)
    assert_allclose([coherence["x"], coherence["y"]], [pair.frequency / 1e3, pair.coherence])
    assert_allclose(level["y"], pair.significance.item())
    assert_allclose(dashboard.traces("pair_power", title)[2]["y"], pair.cross_power)
    significant = pair.isel(frequency=pair.coherence > pair.significance)
    assert significant.sizes["frequency"]
    dots = dashboard.traces("pair_phase", title)[1]
    assert_allclose([dots["y"], dots["error"]], [significant.cross_phase, significant.phase_error])
    in_band = run.average(time_s, band_hz, ref="1006", cmp="1206").cross_correlation[0]
    (correlation,) = dashboard.traces("pair_correlation", title)
    assert np.corrcoef(correlation["y"], in_band)[0, 1] > 1 - 1e-9

    dashboard.click("coherence_map", velocity.R[14, 2], velocity.z[14, 2])
    dashboard.wait_for_text("pair_power", "1503 with 1603")
    if samples:
        shown = dashboard.grid("coherence_image", "1503", window)
        assert_shows(shown, run.images("1503", time_s, band_hz).broadband_coherence)
    else:
        dashboard.wait_for_text("coherence_image", '{"kind": "cross_spectrum", "ref": "1503"}')
        page.locator("header", has_text="was made with storage.samples false").wait_for()
        dashboard.wait_for_text("traces", "has no samples, so a zoom shows no more detail")
        assert page.get_by_label("nfft").is_disabled()
    page.go_back()
    dashboard.wait_for_text("pair_power", title)
    assert run.status == "running"

    generator.signal(signal.SIGKILL)
    generator.process.wait()
    launch.role("generator", config).ends_with(0)
    processor.ends_with(0)
    page.locator("header", has_text="complete").filter(has_text="5 of 5").wait_for()
    page.get_by_role("button", name="Reset").click()
    if samples:
        page.get_by_label("spectrogram of").fill("1006")
        page.keyboard.press("Tab")
        page.get_by_label("nfft").select_option("128")
        expected = 10 * np.log10(run.spectrogram("1006", nfft=128)).T
    else:
        expected = 10 * np.log10(run.summary.auto_power.load().mean("channel")).T
    assert expected.shape == ((65, 780) if samples else (257, 5))
    wait_for(lambda: np.shape(dashboard.traces("spectrogram")[0]["z"]) == expected.shape, "the end")
    assert_allclose(dashboard.traces("spectrogram")[0]["z"], expected, atol=1e-3)
    page.locator(".modes tr", has_text=f"{run.modes().frequency[0].item() / 1e3:.2f}").wait_for()
    run.close()
    server.signal(signal.SIGINT)
    server.ends_with(0)
    page.get_by_text("does not answer").first.wait_for()


def test_the_movie_two_shots_and_the_url(launch, visit, shot_file, tmp_path):
    source = {"kind": "kstar_ecei", "path": shot_file}
    run = stored_run(tmp_path, source, "old", analysis=ANALYSES, storage={"samples": False})
    dashboard = visit(serve(launch, tmp_path / "runs")[1] + "?analysis=signal")
    page = dashboard.page
    dashboard.wait_for_text("movie", "signal at 0.01000 s")
    page.locator("[type=range]").fill("0.04102")
    frame = run["signal"].sel(time=0.04102, method="nearest").to_numpy().reshape(24, 8)
    assert np.isfinite(frame).sum() == 189
    assert_allclose(dashboard.grid("movie", "0.04102 s")[0], frame)
    assert dashboard.traces("movie")[-1]["customdata"] == ["0305", "1708", "2102"]
    page.get_by_label("fill in bad channels").click()
    filled = dashboard.grid("movie", "filled in")[0]
    assert filled[2, 4] == pytest.approx(np.mean(frame[[1, 3, 2, 2], [4, 4, 3, 5]]))
    page.get_by_role("button", name="Play").click()
    wait_for(lambda: float(dashboard.query_parameter("at_s")) > 0.04107, "three frames")
    page.get_by_role("button", name="Pause").click()
    flags = {t["name"]: t["customdata"] for t in dashboard.traces("bad_channels")[1:]}
    assert flags == {"low signal": ["0305", "1708"], "saturated signal": ["2102"]}

    page.locator(".modes tr", has_text="11.70").click()
    dashboard.wait_for_text("power_map", "9.766 to 12.7 kHz")
    assert dashboard.query_parameter("run") == "old"
    page.get_by_role("button", name="Follow the newest").click()
    fewer = source | {"channels": "0101-2403"}
    newer = stored_run(tmp_path, fewer, "new", analysis=["skw"], storage={"samples": False})
    page.locator("header", has_text="new").wait_for()
    page.get_by_role("button", name="Reset").click()
    dashboard.wait_for_text("movie", '{"kind": "signal"')
    page.locator("#runs div", has_text="old").get_by_role("button", name="beside").click()
    page.get_by_label("from, kHz").fill("10")
    page.get_by_label("to, kHz").fill("13")
    page.keyboard.press("Tab")
    dashboard.query_parameter("band_hz")

    again = visit(page.url)
    for column, each in enumerate((newer, run)):
        shown = again.grid("power_map", "10.74 to 12.7 kHz", column=column)[0]
        assert_allclose(shown, each.power_map(band_hz=(10e3, 13e3)))
    tops = again.page.locator('[data-view="power_map"] .plot')
    limits = tops.evaluate_all("plots => plots.map(plot => plot._fullLayout.coloraxis.cmax)")
    assert limits == [pytest.approx(np.nanmax(shown))] * 2

    page.get_by_label("reference", exact=True).fill("9999")
    page.keyboard.press("Tab")
    page.get_by_role("alert").filter(has_text="'9999' is neither a channel").first.wait_for()


def test_names_stay_text(launch, visit, tmp_path):
    samples, names = mixed_noise(len(MARKUP), 4000), np.array(MARKUP)
    samples[-1] = 0
    source = array_source(tmp_path, samples, 1000, names=names)
    stored_run(tmp_path, source, stft={"nfft": 64}, analysis=["cross_spectrum", "signal"])
    dashboard = visit(serve(launch, tmp_path / "runs")[1])
    for ref, cmp in pairwise(MARKUP[:-1]):
        dashboard.page.get_by_label("reference", exact=True).fill(ref)
        dashboard.page.keyboard.press("Tab")
        legend = dashboard.wait_for_text("pair_power", f"{ref} with {cmp}").locator(".legendtext")
        assert legend.all_text_contents() == [ref, cmp, "cross"]
    assert MARKUP[-1] in dashboard.page.locator(".ledger").text_content()
    assert not dashboard.page.locator("main :is(a, img, script, i)").count()
