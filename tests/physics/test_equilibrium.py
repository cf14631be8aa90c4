"""Flux coordinates agree with surfaces that are known in closed form, from any kind of file."""

import re
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import delta
from delta.bench.mdsip.trees import Signal
from delta.physics.equilibrium.resonance import resonant_radii
from delta.physics.equilibrium.series import surfaces_at
from delta.sources.equilibrium.te_profile import read_te_profile
from delta.sources.kstar.island_shots import surfaces as exact
from delta.sources.kstar.island_shots.truth import draw_island
from tests.support.islands import ISLAND, F, write_gfile


@pytest.fixture
def gfile(tmp_path):
    return write_gfile(tmp_path / "g022290.000050")


def points_in(island):
    rng = np.random.default_rng(0)
    R, z = rng.uniform([1.2, -0.9], [2.3, 0.9], (400, 2)).T
    r = exact.half_width(island, R, z)
    is_inside = (r > 0.1) & (r < 0.48)
    return R[is_inside], z[is_inside], r[is_inside]


def check_coordinates(equilibrium, island=ISLAND, time_s=None):
    R, z, r = points_in(island)
    found = equilibrium.coordinates(R, z, time_s)
    assert_allclose(found.q, exact.safety_factor(island, r), rtol=2e-3)
    assert_allclose(found.theta_star, exact.theta_star(island, R, z), atol=3e-3)
    assert (np.diff(found.psi_n[np.argsort(r)]) > -1e-4).all()


@pytest.mark.parametrize("seed", range(3))
def test_q_and_the_angle_are_those_of_shifted_ellipses(tmp_path, seed):
    island = draw_island(3, 2, seed)
    check_coordinates(delta.open_equilibrium(write_gfile(tmp_path / "g", island)), island)


def scaled(factor, *keys, offset=0):
    return lambda content: {key: factor * content[key] + offset for key in keys}


FLUX = "psi", "simagx", "sibdry"
CONVENTIONS = {
    "falling flux": scaled(-1, *FLUX, offset=0.3),
    "flux of a whole turn": scaled(2 * np.pi, *FLUX),
    "both, and a reversed field": lambda c: (
        scaled(-2 * np.pi, *FLUX)(c) | scaled(-1, "fpol", "qpsi", "bcentr")(c)
    ),
    "a map of the other sign": scaled(-1, "psi"),
    "no q of its own": scaled(0, "qpsi"),
}


@pytest.mark.parametrize("change", CONVENTIONS.values(), ids=CONVENTIONS)
def test_the_sign_convention_changes_nothing(tmp_path, change):
    check_coordinates(delta.open_equilibrium(write_gfile(tmp_path / "g", change=change)))


def test_a_file_whose_q_is_not_that_of_its_flux_is_warned_of(tmp_path):
    with pytest.warns(UserWarning, match="50 % off its own"):
        delta.open_equilibrium(write_gfile(tmp_path / "g", change=scaled(2, "qpsi")))


def test_outside_the_plasma_there_is_only_psi_n(gfile):
    found = delta.open_equilibrium(gfile).coordinates([2.3, np.nan], 0)
    assert found.psi_n[0] > 1
    assert np.isnan([found.psi_n[1], *found.q, *found.theta_star]).all()


def test_a_point_off_the_grid_is_refused_with_the_grid(gfile):
    with pytest.raises(delta.InputError, match=r"R = 212 m.* off the grid .* from 1.115 to 2.365"):
        delta.open_equilibrium(gfile).coordinates([2, 212], 0)


def test_labelled_points_keep_their_labels(gfile):
    R = xr.DataArray([2.0, 2.1], {"channel": ["a", "b"]})
    found = delta.open_equilibrium(gfile).coordinates(R, xr.DataArray([0, 0.1, -0.1], dims="row"))
    assert dict(found.sizes) == {"channel": 2, "row": 3}
    assert_allclose(found.theta_star.sel(channel="b")[1], -found.theta_star.sel(channel="b")[2])


@pytest.mark.parametrize("share", [0, 0.0005, 0.002, 0.03, 0.5, 0.96])
def test_a_file_that_is_cut_short_is_refused(gfile, share):
    content = gfile.read_bytes()
    gfile.write_bytes(content[: int(share * len(content))])
    with pytest.raises(delta.InputError, match=rf"{gfile.name}.*not a G-EQDSK file"):
        delta.open_equilibrium(gfile)


@pytest.mark.parametrize("content", [b"\x89HDF\r\n\x1a\n" * 99, b"R,z\n1,2\n", b"a 3 65 65\nb\n"])
def test_a_foreign_file_is_refused(tmp_path, content):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(delta.InputError, match="not a G-EQDSK file"):
        delta.open_equilibrium(tmp_path / "other")


def test_a_series_gives_the_nearest_time(tmp_path):
    later = replace(ISLAND, axis_z=0.1)
    write_gfile(tmp_path / "g022290.000050")
    write_gfile(tmp_path / "g022290.000100_500", later)
    equilibrium = delta.open_equilibrium(tmp_path / "g022290.*")
    assert equilibrium.times.tolist() == [0.05, 0.1005]
    check_coordinates(equilibrium, ISLAND, 0.07)
    check_coordinates(equilibrium, later, 0.08)
    with pytest.raises(delta.InputError, match="has 2 times: give time_s"):
        equilibrium.coordinates(2, 0)
    with pytest.warns(UserWarning, match="far from 3 s"):
        equilibrium.coordinates(2, 0, 3)
    write_gfile(tmp_path / "g022291.000200", shot=22291)
    with pytest.raises(delta.InputError, match=r"shots \[22290, 22291\]"):
        delta.open_equilibrium(tmp_path / "g*")


def test_efit_is_read_from_a_server(mdsip):
    islands = ISLAND, replace(ISLAND, m=3, shift=0.06), ISLAND
    slices = [exact.geqdsk_content(island, F) for island in islands]
    slices[2]["psi"] = slices[2]["psi"] * 0  # EFIT has found no plasma here.
    first = slices[0]
    pulse = mdsip.trees.create_pulse("EFIT01", 22290)
    pulse.put("\\gtime", Signal(np.array([50, 100, 150], "f4"), unit="ms"))
    pulse.put("\\r", first["rleft"] + np.linspace(0, first["rdim"], 65))
    pulse.put("\\z", np.linspace(-0.5, 0.5, 65) * first["zdim"])
    pulse.put("\\psirz", np.array([each["psi"].T for each in slices], "f4"))
    nodes = {"ssimag": "simagx", "ssibry": "sibdry", "rmaxis": "rmagx", "zmaxis": "zmagx"}
    for node, key in (nodes | {"fpol": "fpol", "qpsi": "qpsi"}).items():
        pulse.put(f"\\{node}", np.array([each[key] for each in slices], "f4"))
    equilibrium = delta.open_equilibrium(server=mdsip.address, shot=22290)
    assert equilibrium.times.tolist() == [0.05, 0.1]
    check_coordinates(equilibrium, islands[0], 0.05)
    check_coordinates(equilibrium, islands[1], 0.1)
    with pytest.raises(delta.InputError, match="22291"):
        delta.open_equilibrium(server=mdsip.address, shot=22291)


def test_the_resonance_is_where_the_total_field_is_the_vacuum_fields(gfile):
    surfaces = surfaces_at(delta.open_equilibrium(gfile), None)
    cold = np.array([2.0, 2.1])
    R = resonant_radii(surfaces, cold, np.zeros(2), None)
    # On the midplane, the poloidal field is dpsi/dR over R.
    content = exact.geqdsk_content(ISLAND, F)
    grid = content["rleft"] + np.linspace(0, content["rdim"], 65)
    slope = np.interp(R, grid, np.gradient(content["psi"][:, 32], grid))
    assert (R - cold > 0.01).all()
    assert_allclose(np.hypot(F, slope) / R, F / cold, rtol=3e-4)
    hot = resonant_radii(surfaces, cold, np.zeros(2), (np.array([0, 1.0]), np.array([3.0, 3.0])))
    assert ((R - hot > 0.005) & (R - hot < 0.06)).all()


@pytest.mark.parametrize(
    "text",
    [
        "psi_n,Te (keV)\n0,3\n0.5,1.5\n1,0.1\n",
        "Thomson fit\n\nTE [eV];PSI_N\n100;1\n1500;0,5\n\n3000;0\n",
        "psin\tte_kev\tne\n0\t3\t4\n0.5\t1.5\t3\n1\t0.1\t1\n",
    ],
)
def test_a_te_profile_is_read_as_people_save_it(tmp_path, text):
    (tmp_path / "te.csv").write_text(text)
    assert_allclose(read_te_profile(tmp_path / "te.csv"), [[0, 0.5, 1], [3, 1.5, 0.1]])


@pytest.mark.parametrize(
    ("heading", "cause"),
    [
        ("psi_n,Te", "neither keV nor eV"),
        ("rho,Te (eV)", "no columns"),
        ("psi_n,Te (keV)", "60 keV"),
    ],
)
def test_an_ambiguous_te_profile_is_refused(tmp_path, heading, cause):
    (tmp_path / "te.csv").write_text(f"{heading}\n0,3000\n0.5,1500\n1,100\n")
    with pytest.raises(delta.InputError, match=re.escape(cause)):
        read_te_profile(tmp_path / "te.csv")
