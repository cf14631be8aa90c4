"""Pictures have the flux surfaces where they were planted, and the shot's other runs."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import delta
from delta.results.attach import attach_equilibrium
from delta.results.run import snapshot_of
from delta.sources.kstar.island_shots import surfaces as exact
from delta.sources.kstar.island_shots.truth import elm_onsets
from delta.view.catalogue import GROUPS
from delta.view.context import ViewContext, ViewOptions
from delta.view.flux_surfaces import OUTSIDE
from delta.view.plot import make_panels
from tests.support.islands import ISLAND, write_gfile
from tests.support.plots import drawn

pytestmark = pytest.mark.slow

MODE = {"time_s": (0.03, 0.044), "band_hz": (6e3, 10e3)}


@pytest.fixture
def run(island_folder):
    return delta.open_run(island_folder / "runs", "ecei")


def curves(run, view, **options):
    (panel,) = make_panels(ViewContext(snapshot_of(run), ViewOptions(**options)), view)
    return {each.label: each for each in panel.layers if getattr(each, "label", "")}


@pytest.mark.parametrize("view", [*GROUPS["maps"], "movie", "bad_channels", "mode_structure"])
def test_every_map_has_the_boundary_and_the_rational_surface(run, view):
    lines = curves(run, view, **({"at_s": 0.03} if view == "movie" else MODE))
    for label, r in (("q = 2", ISLAND.radius), ("boundary", ISLAND.minor_radius)):
        R, z = lines[label].x[:-1], lines[label].y[:-1]
        assert_allclose(exact.half_width(ISLAND, R, z), r, atol=1e-3)
    assert "q = 1" not in lines


def test_the_surfaces_do_not_widen_the_axes(run):
    ax = drawn(run, "power_map")
    assert_allclose([*ax.get_xlim(), *ax.get_ylim()], [2.05, 2.23, -0.21, 0.21], atol=0.01)


def test_a_profile_against_psi_n_has_the_islands_two_lobes(run):
    ax = drawn(run, "power_map", psi_n=True, **MODE)
    psi_n, power = ax.lines[0].get_data()
    (at,) = curves(run, "power_map", psi_n=True, **MODE)["q = 2"].x
    assert power[abs(psi_n - at) < 0.01].max() < 0.1 * min(
        power[psi_n < at].max(), power[psi_n > at].max()
    )


def test_a_profile_against_psi_n_needs_an_equilibrium(island_folder):
    with pytest.raises(delta.InputError, match="has no equilibrium: attach one"):
        drawn(delta.open_run(island_folder / "runs", "mirnov"), "power_map", psi_n=True)


def test_a_movie_follows_a_series_and_marks_what_is_outside(island_folder, tmp_path, launch):
    shutil.copytree(island_folder / "runs/ecei", tmp_path / "runs/ecei")
    run = delta.open_run(tmp_path / "runs")
    write_gfile(tmp_path / "g022290.000020")
    write_gfile(tmp_path / "g022290.000040", replace(ISLAND, minor_radius=0.42))
    attach_equilibrium(snapshot_of(run).store, "ecei", delta.open_equilibrium(tmp_path / "g*"))
    assert OUTSIDE not in curves(run, "movie", at_s=0.029)
    assert curves(run, "movie", at_s=0.031)[OUTSIDE].x.min() > 2.14
    words = "--view", "movie", "--time-s", 0.0299, 0.0301, "--every", 10, "--out", "m.gif"
    launch.delta("plot", "runs", *words).ends_with(0)
    with Image.open(tmp_path / "m.gif") as gif:
        assert gif.n_frames == 10


def test_the_island_is_named_by_its_numbers(run):
    assert drawn(run, "mode_structure").get_title() == "2/1 island at 8 kHz, on q = 2.0"
    title = drawn(run, "mode_structure", time_s=(0.03, 0.044), band_hz=(14e3, 18e3)).get_title()
    assert title == "m = 4 island at 16 kHz, on q = 2.0"  # The coils lack the harmonic.


def test_the_spectrogram_of_n_has_the_mode_and_nothing_else(run):
    lines = curves(run, "n_spectrogram")
    assert list(lines) == ["n = 1"]
    assert_allclose(lines["n = 1"].y, 8, atol=0.15)
    assert np.ptp(lines["n = 1"].x) > 0.09


def test_the_other_runs_are_on_the_same_time_axis(run):
    onset = elm_onsets(0.1)[1]
    lines = curves(run, "other_runs", time_s=(onset - 1e-3, onset + 2e-3))
    assert list(lines) == ["Dalpha", "MC04"]
    assert lines["Dalpha"].x[lines["Dalpha"].y.argmax()] == pytest.approx(onset + 2.4e-4, abs=5e-5)
    with pytest.raises(delta.InputError, match=r"dalpha is not shown: it is from 0 to 0.1 s"):
        curves(run, "other_runs", time_s=(-0.02, -0.01))


def test_the_report_names_the_mode_and_shows_the_other_runs(island_folder, launch, tmp_path):
    launch.delta("report", island_folder / "runs", "ecei", "--out", "r.html").ends_with(0)
    page = (tmp_path / "r.html").read_text()
    assert re.search("a 2/1 mode at 8 kHz from .* s, inverting at R = 2.13 m on q = 2.0", page)
    for title in ("2/1 island at 8 kHz", "Other diagnostics", "Toroidal mode number"):
        assert f'alt="{title}' in page
