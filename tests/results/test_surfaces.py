"""A run with an equilibrium says on which surface things lie, and works with other diagnostics."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import delta
from delta.errors import DamageError
from delta.results.attach import attach_equilibrium
from delta.results.run import snapshot_of
from delta.results.shot_runs import other_runs
from delta.sources.kstar.island_shots import surfaces as exact
from delta.sources.kstar.island_shots.truth import elm_onsets
from tests.support.islands import ISLAND, write_gfile
from tests.support.records import FS, array_source, stored_run

pytestmark = pytest.mark.slow

ISLAND_R = exact.midplane_R(ISLAND, ISLAND.radius)
MODE = (0.03, 0.044), (6e3, 10e3)


@pytest.fixture
def runs(island_folder):
    return {
        name: delta.open_run(island_folder / "runs", name) for name in ("ecei", "mirnov", "dalpha")
    }


@pytest.fixture
def own_run(island_folder, tmp_path):
    shutil.copytree(island_folder / "runs/ecei", tmp_path / "runs/ecei")
    return delta.open_run(tmp_path / "runs")


def attach(run, path, **options):
    store = snapshot_of(run).store
    return attach_equilibrium(store, run.id, delta.open_equilibrium(path), **options)


def test_the_mode_is_a_2_1_island_on_its_surface(runs):
    found = runs["ecei"].mode_numbers(*MODE)
    assert_allclose([found.m, found.q, found.frequency / 4e3], 2, atol=0.03)
    assert found.inversion_R == pytest.approx(ISLAND_R, abs=2e-3)
    assert np.isnan(found.n)
    assert "source.phi" in found.n_reason.item()
    coils = runs["mirnov"].mode_numbers(*MODE)
    assert coils.n == 1
    assert np.isnan(coils.m)
    modes = runs["ecei"].modes()
    assert modes.label.values.tolist() == ["mode", "harmonic", "harmonic"]
    assert_allclose(modes.m[:2], [2, 4], atol=0.1)
    assert_allclose(modes.q[:2], 2, atol=0.03)


def test_a_band_without_a_mode_gives_no_number(runs):
    for run in (runs["ecei"], runs["mirnov"]):
        found = run.mode_numbers((0.03, 0.044), (150e3, 170e3))
        assert np.isnan([found.m, found.n, found.q]).all()


def test_events_at_the_edge_are_elms(runs):
    events = runs["ecei"].events()
    assert_allclose(events.time, elm_onsets(0.1), atol=1e-4)
    assert (events.kind == "elm").all()
    assert (events.psi_n > 0.85).all()


def test_the_same_crashes_in_the_core_are_no_elms(own_run, tmp_path):
    attach(own_run, write_gfile(tmp_path / "g", replace(ISLAND, axis_R=2.0)))
    assert own_run.events().kind.values.tolist() == ["crash"] * 4


def test_results_have_their_channels_flux_coordinates(runs):
    run = runs["ecei"]
    results = (
        run.images("1204", *MODE),
        run.power_map(*MODE),
        run.signal(MODE[0]),
        run.coordinates(),
    )
    for result in results:
        r = exact.half_width(ISLAND, result.R.values, result.z.values)
        assert_allclose(result.q, exact.safety_factor(ISLAND, r), rtol=2e-3)
        assert not result.outside.any()


def test_an_equilibrium_can_be_replaced_and_marks_what_is_outside(own_run, tmp_path):
    smaller = replace(ISLAND, minor_radius=0.42)
    done, remarks = attach(own_run, write_gfile(tmp_path / "g", smaller))
    found = own_run.coordinates()
    is_outside = exact.half_width(smaller, found.R.values, found.z.values) > 0.42
    assert found.outside.values.tolist() == is_outside.tolist()
    assert f"{is_outside.sum()} of 192 channels lie outside" in done
    assert not remarks


@pytest.mark.parametrize(
    ("name", "options", "remark"),
    [
        ("g022291.000050", {"shot": 22291}, "is of shot 22291, and run ecei of shot 22290"),
        ("g022290.003900", {}, "is of 3.9 s and so far from 0.044 s"),
        ("g", {"change": lambda c: {k: 1.1 * c[k] for k in ("fpol", "qpsi")}}, "10 % off"),
    ],
)
def test_an_equilibrium_that_does_not_fit_is_warned_of(runs, tmp_path, name, options, remark):
    equilibrium = delta.open_equilibrium(write_gfile(tmp_path / name, **options))
    with pytest.warns(UserWarning, match=remark):
        runs["ecei"].mode_numbers(*MODE, equilibrium=equilibrium)


def test_positions_change_only_on_request_and_never_twice(own_run, island_folder):
    gfile = island_folder / "g022290.000050"
    recorded = own_run.channels.R.values
    attach(own_run, gfile, correct_positions=True)
    moved = own_run.channels.R.values
    assert ((moved - recorded > 0.005) & (moved - recorded < 0.08)).all()
    assert_allclose(own_run.power_map(*MODE).R.values.ravel(), moved)
    attach(own_run, gfile, correct_positions=True)
    assert (moved == own_run.channels.R).all()
    attach(own_run, gfile)
    assert (recorded == own_run.channels.R).all()


@pytest.mark.parametrize("backend", ["local", "mongo"])
def test_attach_keeps_it_in_either_store(launch, island_folder, tmp_path, backend, request):
    where = request.getfixturevalue("mongo_uri") if backend == "mongo" else str(tmp_path / "runs")
    storage = {"backend": backend, "uri" if backend == "mongo" else "path": where}
    source = {
        "kind": "kstar_ecei",
        "path": island_folder / "ECEI.022290.GT.h5",
        "time_s": [0, 0.02],
    }
    with stored_run(tmp_path, source, analysis=["auto_power"], storage=storage) as run:
        assert run.equilibrium is None
        assert "attach one" in run.mode_numbers().m_reason.item()
        files = [write_gfile(tmp_path / f"g022290.0000{ms}") for ms in (10, 50)]
        said = launch.delta("attach", where, "run", "--equilibrium", *files).ends_with(0).out
        assert "g022290.000010 and 1 more" in said
        files[0].write_text(files[0].read_text()[:9000])
        launch.delta("attach", where, "run", "--equilibrium", files[0]).ends_with(2, "cut short")
        assert run.equilibrium.times.tolist() == [0.01, 0.05]
        assert run.modes().m[0] == pytest.approx(2, abs=0.1)
        launch.delta("verify", where).ends_with(0)


def test_a_damaged_equilibrium_is_found_and_can_be_attached_again(own_run, launch, island_folder):
    largest = max(
        (path for path in (launch.folder / "runs/ecei").rglob("*equilibrium*") if path.is_file()),
        key=lambda path: path.stat().st_size,
    )
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)
    assert "equilibrium" in launch.delta("verify", "runs").ends_with(1).out
    with pytest.raises(DamageError, match="attach"):
        delta.open_run(launch.folder / "runs").coordinates()
    attach(own_run, island_folder / "g022290.000050")
    assert own_run.coordinates().q.notnull().all()


def test_d_alphas_peaks_are_the_events_of_an_average(runs):
    peaks = runs["dalpha"].peaks()
    assert_allclose(peaks.onset, elm_onsets(0.1), atol=5e-5)
    mean = runs["ecei"].conditional_average(peaks.onset, (-1e-3, 2e-3), "1201")
    signal = mean.signal.squeeze()
    assert signal.sel(lag=slice(4e-4, 6e-4)).mean() - signal.sel(lag=slice(None, 0)).mean() < -0.1
    assert not runs["dalpha"].peaks(time_s=(0, 0.02)).sizes["event"]
    with pytest.raises(delta.InputError, match="has 8 channels: name one"):
        runs["mirnov"].peaks()


def test_a_coil_of_another_run_is_a_reference(runs):
    coil = runs["mirnov"].signal(channels="MC01")
    images = runs["ecei"].images(coil, *MODE)
    R, z = images.R.values, images.z.values
    distance = exact.half_width(ISLAND, R, z) - ISLAND.radius
    planted = 2 * exact.theta_star(ISLAND, R, z) + np.pi * (distance < 0)
    is_clear = (abs(distance) > 0.02) & (abs(distance) < 0.06) & images.coherence.notnull().values
    error = np.angle(np.exp(1j * (images.cross_phase.values - planted)))[is_clear]
    assert len(error) > 50
    # The coil's own phase is off by about 0.04 rad.
    assert abs(error).max() < 0.15


def wave(time, hz, lag=0.0):
    return np.cos(2 * np.pi * hz * time - lag)


@pytest.fixture(scope="module")
def tone_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tone")
    time = np.arange(40_000) / FS
    samples = np.array([wave(time, 7e3, 0.7), wave(time, 31e3)])
    samples += 0.05 * np.random.default_rng(0).normal(size=samples.shape)
    return stored_run(folder, array_source(folder, samples, 5000), stft={"nfft": 256})


@pytest.mark.parametrize("fs", [22_222.0, FS, 333_333.3, 2e6])
def test_a_reference_at_any_rate_keeps_its_phase_and_is_not_aliased(tone_run, fs):
    time = 0.0123457 + np.arange(int(0.3 * fs)) / fs
    # At the run's rate, a line at 69 kHz would look like the other channel's at 31 kHz.
    values = wave(time, 7e3) + (fs > 2 * FS) * wave(time, 69e3)
    values += 0.05 * np.random.default_rng(1).normal(size=len(time))
    ref = xr.DataArray(values, {"time": time})
    images = tone_run.images(ref, (0.02, 0.3), (6.5e3, 7.5e3))
    assert images.cross_phase.values.ravel()[0] == pytest.approx(0.7, abs=0.005)
    if fs > FS:
        assert tone_run.images(ref, (0.02, 0.3), (30.5e3, 31.5e3)).coherence.max() < 0.2


def test_signals_that_do_not_overlap_in_time_are_refused(tone_run):
    ref = xr.DataArray(np.ones(1000), {"time": 5 + np.arange(1000) / FS})
    with pytest.raises(delta.InputError, match=r"runs from 5 to 5.01 s, and does not overlap"):
        tone_run.images(ref)


def test_the_other_runs_are_the_latest_of_each_other_diagnostic(island_folder, tmp_path):
    shutil.copytree(island_folder / "runs", tmp_path / "runs")
    source = {"kind": "array", "path": island_folder / "dalpha.022290.npz"}
    for run_id, shot in (("again", 22290), ("other-shot", 22291)):
        stored_run(tmp_path, source, run_id, shot=shot, analysis=["auto_power"]).close()
    found = other_runs(snapshot_of(delta.open_run(tmp_path / "runs", "ecei")))
    assert [run.run_id for run in found] == ["again", "mirnov"]
