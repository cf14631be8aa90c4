"""From a stored run: the simulator's physics, SciPy's averages, and the statistics of noise."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import signal

import delta
from delta.sources.kstar.simulator import Physics, simulate
from tests.support.oracle import cross_spectra
from tests.support.records import FS, array_source, relative_fluctuation, stored_run

pytestmark = pytest.mark.slow

PLANTED = Physics()
TURBULENCE_HZ = 25e3, 70e3
BURST = {"band_hz": [135e3, 145e3]}
BURST_CHUNKS = [11, 12, 13]


@pytest.fixture(scope="module")
def long_shot(tmp_path_factory):
    simulate(path := tmp_path_factory.mktemp("physics") / "shot.h5", 16)
    return path


@pytest.fixture(scope="module")
def run(long_shot):
    analysis = [
        {"kind": "cross_spectrum", "ref": "1204"},
        {"kind": "bicoherence", "ref": "1202,1205", "pairs": "self"},
        {"kind": "skw", "max_wavenumber_per_m": 100, "wavenumbers": 201},
        {"kind": "band_rms", "name": "by_power", "when": BURST | {"power_above": 4e-6}},
        {"kind": "kurtosis", "name": "by_time", "when": {"time_s": PLANTED.burst_s}},
        {
            "kind": "coherence",
            "name": "by_coherence",
            "pairs": "vertical",
            "when": {"band_hz": [139e3, 141e3], "coherence_above": 0.7, "channels": "1505-2107"},
        },
    ]
    return stored_run(
        long_shot.parent, {"kind": "kstar_ecei", "path": long_shot}, analysis=analysis
    )


@pytest.mark.parametrize("time_s", [None, (0.1, 0.2)])
def test_the_velocity_is_found_within_its_error_bars(run, time_s):
    found = run.velocity_map(time_s, TURBULENCE_HZ)
    dead = [*PLANTED.dead_channels, *PLANTED.stuck_channels]
    assert (found.velocity.isnull() == (found.ref.isin(dead) | found.cmp.isin(dead))).all()
    error = found.velocity - PLANTED.turbulence_velocity_m_s
    # Every pair's over the shot, and nearly every pair's over five chunks.
    assert np.abs(error).quantile(0.98 if time_s else 1) < 0.05 * PLANTED.turbulence_velocity_m_s
    assert 0.8 < np.sqrt(((error / found.velocity_error) ** 2).mean()) < 1.3
    assert (found.z.diff("row") > 0).all()


def test_modes_in_the_band_do_not_tilt_the_velocity(run):
    found = run.velocity_map().velocity
    assert found.count() == 178
    assert np.abs(found / PLANTED.turbulence_velocity_m_s - 1).max() < 0.05


@pytest.mark.parametrize("band_hz", [(200e3, 250e3), (80e3 + 112e3 - 4e3, 196e3)])
def test_neither_noise_nor_one_line_gives_a_velocity(run, band_hz):
    assert run.velocity_map(band_hz=band_hz).velocity.isnull().all()


def test_the_modes_are_found(run):
    modes = run.modes()
    planted = [PLANTED.mode_hz, *PLANTED.triad_hz, PLANTED.burst_hz, sum(PLANTED.triad_hz)]
    assert np.sort(modes.frequency) == pytest.approx(planted, abs=50)
    mode, burst = modes.isel(mode=0), modes.isel(mode=1)
    assert mode.amplitude == pytest.approx(PLANTED.mode_amplitude, rel=0.05)
    assert (mode.start.item(), mode.end.item()) == pytest.approx((0, 0.3), abs=1e-3)
    assert mode.channel.item()[2:] == f"{PLANTED.mode_column:02d}"
    assert (burst.start.item(), burst.end.item()) == pytest.approx((0.205, 0.245), abs=2e-3)
    assert burst.channel == PLANTED.burst_channel
    assert burst.z == run.channels.z.sel(channel=PLANTED.burst_channel)
    assert run.modes((0, 0.2), (130e3, 150e3)).sizes["mode"] == 0


def test_the_wavenumbers_are_found(run):
    skw = run["skw"].mean("time")
    peak = skw.sel(frequency=[PLANTED.mode_hz, 45e3], method="nearest").idxmax("wavenumber")
    eddies = 2 * np.pi * 45e3 / PLANTED.turbulence_velocity_m_s
    assert peak.values == pytest.approx([PLANTED.mode_wavenumber_per_m, eddies], rel=0.05)


def test_the_triad_is_found_where_it_is_coupled(run, tmp_path):
    f1, f2 = PLANTED.triad_hz
    found = run["bicoherence"].mean("time")
    coupled, elsewhere = found.sel(f1=f1, f2=f2, method="nearest")
    assert coupled > 0.9
    assert elsewhere == pytest.approx(1 / 38, rel=0.6)
    summed = run["bicoherence_sum"].mean("time")[0].sel(frequency=slice(30e3, None))
    assert summed.idxmax("frequency") == pytest.approx(f1 + f2, abs=1500)

    simulate(tmp_path / "free.h5", 6, physics=replace(PLANTED, triad_is_coupled=False))
    source = {"kind": "kstar_ecei", "path": tmp_path / "free.h5", "channels": "1202"}
    free = stored_run(tmp_path, source, analysis=["bicoherence"])["bicoherence"].mean("time")
    assert free.sel(f1=f1, f2=f2, method="nearest") < 0.1


def test_images_show_the_modes_phase_and_the_eddies_delay(run):
    mode = run.images("1204", band_hz=(11e3, 12.5e3)).isel(column=3)
    dz = mode.z - mode.z[11]
    assert (mode.coherence > 0.99).all()
    np.testing.assert_allclose(mode.cross_phase, PLANTED.mode_wavenumber_per_m * dz, atol=0.02)
    with pytest.warns(UserWarning, match="the phase turns across this band"):
        eddies = run.images("1204", band_hz=TURBULENCE_HZ).correlation_coefficient.isel(column=3)
    np.testing.assert_allclose(
        eddies.idxmax("lag"), -dz / PLANTED.turbulence_velocity_m_s, atol=1.1e-6
    )
    assert eddies.isel(row=11).sel(lag=0) == pytest.approx(1)


def test_maps_show_where_the_burst_sits(run):
    for found in (
        each(PLANTED.burst_s, BURST["band_hz"]) for each in (run.power_map, run.coherence_map)
    ):
        peak = found.isel(found.argmax(...))
        place = run.channels.sel(channel=PLANTED.burst_channel)
        assert np.hypot(peak.R - place.R, peak.z - place.z) < 0.035
    assert run.power_map(None, (9e3, 15e3))[11, 3] == pytest.approx(
        PLANTED.mode_amplitude**2 / 2, rel=0.03
    )


@pytest.mark.parametrize("name", ["by_power", "by_time", "by_coherence"])
def test_quiet_chunks_skip_an_analysis_and_no_burst_chunk_does(run, name):
    assert [
        entry.chunk for entry in run.ledger if name not in entry.skipped_analyses
    ] == BURST_CHUNKS
    has_values = run[name].notnull().any([dim for dim in run[name].dims if dim != "time"])
    assert np.flatnonzero(has_values).tolist() == BURST_CHUNKS
    assert f"{name}: " in run.ledger[5].reason
    assert run.status == "complete"


def test_the_summary_agrees_with_the_file(run, long_shot):
    summary, names = run.summary.isel(time=3), ["1204", "1304"]
    S, power = cross_spectra(relative_fluctuation(long_shot, names, 3), [0], [1], 5e5, 512)
    np.testing.assert_allclose(summary.auto_power.sel(channel=names), power, rtol=1e-3)
    np.testing.assert_allclose(summary.cross_spectrum[summary.ref == "1204"], S, rtol=1e-2)
    with delta.open_shot(long_shot, channels=names) as shot:
        volts = shot.to_numpy() - np.median(shot[:, 500:5500], axis=1, keepdims=True)
        times = shot.time.to_numpy()
    np.testing.assert_allclose(
        summary.level.sel(channel=names), volts[:, 30_000:40_000].mean(axis=1), 1e-5
    )
    trace = summary.trace.sel(channel=names)
    np.testing.assert_allclose(trace, volts.reshape(2, -1, 40).mean(axis=2), atol=1e-6)
    np.testing.assert_allclose(trace.trace_time, times.reshape(-1, 40).mean(axis=1), atol=1e-9)
    assert summary.bad.sum() == 3


@pytest.mark.parametrize(("n_channels", "nfft"), [(1, 64), (192, 512), (192, 4096), (3000, 512)])
def test_the_summary_stays_under_a_megabyte(tmp_path, n_channels, nfft):
    x = np.random.default_rng(0).integers(0, 100, (n_channels, 8192), np.int16)
    analysis = [{"kind": "kurtosis", "channels": "0"}]
    run = stored_run(
        tmp_path, array_source(tmp_path, x, 8192), stft={"nfft": nfft}, analysis=analysis
    )
    assert 0 < sum(f.stat().st_size for f in tmp_path.glob("runs/run/summary*/*/c.0.*")) < 1e6
    power = signal.welch(x[-1].astype(float), FS, nperseg=run.summary.nfft)[1]
    np.testing.assert_allclose(run.summary.auto_power[0, -1], power, rtol=1e-3)


@pytest.mark.parametrize(
    "stft", [{}, {"overlap": 0.75, "window": "blackman"}, {"overlap": 0, "window": "boxcar"}]
)
def test_noise_passes_each_level_one_time_in_twenty_and_has_no_modes(tmp_path, stft):
    x = np.random.default_rng(0).standard_normal((100, 20_000))
    source = array_source(tmp_path, x, 2000, z=np.arange(100) / 100)
    analysis = [{"kind": "cross_spectrum", "ref": "0"}]
    run = stored_run(tmp_path, source, stft={"nfft": 128} | stft, analysis=analysis)
    found = run.average(None, (2e3, 48e3), pairs="vertical")
    assert (found.coherence > found.significance).mean() == pytest.approx(0.05, abs=0.01)
    images = [
        run.images("0", (t, t + 0.04), (f, f + 8e3))
        for t in (0, 0.04, 0.08, 0.12, 0.16)
        for f in (3e3, 15e3, 27e3, 39e3)
    ]
    assert np.mean([(i.coherence > i.significance)[1:] for i in images]) == pytest.approx(
        0.05, abs=0.02
    )
    assert run.coherence_map().mean() < 0.1 * 65 * found.significance[0]
    assert run.velocity_map().velocity.isnull().all()
    assert run.modes().sizes["mode"] == 0


def test_windows_that_overlap_do_not_make_noise_look_significant(tmp_path):
    rng = np.random.default_rng(0)
    source = array_source(tmp_path, rng.standard_normal((60, 4000)), 2000)
    run = stored_run(tmp_path, source, analysis=["kurtosis"])
    starts = rng.uniform(0, 0.036, 100)
    windows = np.column_stack([starts, starts + 0.004])
    found = run.average(windows, (2e3, 48e3), pairs="vertical", stft={"nfft": 128})
    assert (found.segments == 500).all()
    assert (found.coherence > found.significance).mean() == pytest.approx(0.05, abs=0.015)


def test_a_run_between_shots_answers_every_question(long_shot, tmp_path):
    config = yaml.safe_load((Path(__file__).parents[2] / "configs/between_shots.yaml").read_text())
    run = stored_run(tmp_path, config.pop("source") | {"path": long_shot}, **config)
    windows = [(0.1013, 0.1361), (0.0507, 0.0811)]
    assert run.modes().frequency[0] == pytest.approx(PLANTED.mode_hz, abs=50)
    velocity = run.velocity_map(windows, TURBULENCE_HZ, stft={"nfft": 256}).velocity
    assert velocity.median() == pytest.approx(PLANTED.turbulence_velocity_m_s, rel=0.02)
    mode = run.images("0704", windows, (11e3, 12.5e3)).isel(column=3)
    slope = np.polyfit(mode.z, mode.cross_phase, 1)[0]
    assert slope == pytest.approx(PLANTED.mode_wavenumber_per_m, rel=0.02)
    power = run.power_map(windows, (9e3, 15e3))[11, 3]
    assert power == pytest.approx(PLANTED.mode_amplitude**2 / 2, rel=0.03)
    assert run.average(windows, (11.5e3, 12e3), ref="0104", cmp="2404").coherence.item() > 0.99


def test_the_phase_scatters_as_its_error_bar_says(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((40, 10_000)) + rng.standard_normal(10_000)
    run = stored_run(
        tmp_path, array_source(tmp_path, x, 2000), stft={"nfft": 128}, analysis=["kurtosis"]
    )
    found = run.average(band_hz=(2e3, 48e3))
    assert (found.cross_phase / found.phase_error).std() == pytest.approx(1, abs=0.06)


def test_a_delay_of_many_turns_downwards(tmp_path):
    rng = np.random.default_rng(0)
    common = rng.standard_normal(30_000)
    x = [np.roll(common, -7 * i) + rng.standard_normal(30_000) for i in range(3)]
    source = array_source(tmp_path, x, 10_000, z=[0, 0.07, 0.14])
    found = stored_run(tmp_path, source, analysis=["kurtosis"]).velocity_map()
    np.testing.assert_allclose(found.velocity, -1000, rtol=0.01)


def test_a_filters_edge_is_no_mode(tmp_path):
    x = np.random.default_rng(0).standard_normal((8, 20_000))
    x[3] += np.sin(2 * np.pi * 12_345 * np.arange(20_000) / FS)
    source, more = array_source(tmp_path, x, 5000), {"analysis": ["kurtosis"]}
    wide = stored_run(
        tmp_path, source, preprocess=[{"kind": "bandpass", "band_hz": [9e3, 15e3]}], **more
    )
    assert wide.modes().frequency.values == pytest.approx([12_345], abs=20)
    narrow = stored_run(
        tmp_path, source, "n", preprocess=[{"kind": "bandpass", "band_hz": [5e3, 6e3]}], **more
    )
    with pytest.warns(UserWarning, match="too few frequencies pass"):
        assert narrow.modes().sizes["mode"] == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.average((5, 6)), "holds no samples: choose recorded times between"),
        (lambda run: run.modes((0.2, 0.1)), "time_s .* is not a range"),
        (lambda run: run.power_map(None, (3e5, 4e5)), "holds no frequency"),
        (lambda run: run.coherence_map("now"), "time_s cannot be"),
        (lambda run: run.average(analysis="skw"), "use one of cross_spectrum, summary"),
        (lambda run: run.images("9999"), "neither a channel"),
    ],
)
def test_questions_that_have_no_answer(run, call, message):
    with pytest.raises(delta.InputError, match=message):
        call(run)
