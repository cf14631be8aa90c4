"""The fits of m and n give the planted number or none, on patterns that are hard to read."""

import numpy as np
import pytest

import delta
from delta.bench.validation.islands import score_island
from delta.physics.equilibrium.series import surfaces_at
from delta.physics.mode_names import name_of_numbers
from delta.physics.poloidal_number import fit_poloidal_number
from delta.physics.toroidal_number import fit_toroidal_number
from delta.sources.kstar.island_shots import surfaces as exact
from tests.support.islands import ISLAND, write_gfile

R, Z = (each.ravel() for each in np.meshgrid(np.linspace(2.05, 2.2, 8), np.linspace(-0.2, 0.2, 24)))
BLOCKS = np.arange(192) % 8 + 8 * (np.arange(192) // 32)


@pytest.fixture(scope="module")
def surfaces(tmp_path_factory):
    path = write_gfile(tmp_path_factory.mktemp("equilibrium") / "g")
    return surfaces_at(delta.open_equilibrium(path), None)


def pattern(m, profile, shift=(0, 0)):
    at = R + shift[0], Z + shift[1]
    x = (exact.half_width(ISLAND, *at) - ISLAND.radius) / 0.03
    return profile(x) * np.exp(1j * m * exact.theta_star(ISLAND, *at))


def island(x):
    return x * np.exp(-(x**2) / 2)


def kink(x):
    return np.exp(-(x**2) / 2)


def twisted(x):
    return kink(x) * np.exp(0.8j * x)


def fit(surfaces, amplitude, noise, rng, used=slice(None)):
    noisy = amplitude + noise * (rng.normal(size=192) + 1j * rng.normal(size=192)) / np.sqrt(2)
    positions = np.array([R, Z])[:, used]
    return fit_poloidal_number(
        noisy[used], np.full(192, noise)[used], positions, BLOCKS[used], surfaces
    )


@pytest.mark.parametrize("profile", [island, kink, twisted])
@pytest.mark.parametrize("m", [-3, 0, 1, 6, 25])
def test_m_is_the_slope_along_a_surface_whatever_the_radial_profile(surfaces, m, profile):
    found = fit(surfaces, pattern(m, profile), 0.01, np.random.default_rng(0))
    if m == 25:  # Positions that are 1 cm off would change it by more than 1.
        assert np.isnan(found.m)
        assert "too narrow" in found.reason
    else:
        assert found.m == pytest.approx(m, abs=min(0.1, 3 * found.m_error))
    assert surfaces.q(found.psi_n) == pytest.approx(2, abs=0.03)
    if profile is not twisted:
        planted = exact.midplane_R(ISLAND, ISLAND.radius) if profile is island else np.nan
        assert found.inversion_R == pytest.approx(planted, abs=2e-3, nan_ok=True)


def test_with_noise_and_errors_of_position_m_is_right_or_unknown(surfaces):
    rng = np.random.default_rng(1)
    names, deviations = [], []
    for _ in range(40):
        m = int(rng.integers(1, 7))
        amplitude = pattern(m, island, rng.normal(0, 0.01, 2)) * rng.uniform(0.85, 1.15, 192)
        amplitude *= np.exp(1j * rng.normal(0, 0.05, 192))
        found = fit(surfaces, amplitude, 10 ** rng.uniform(-2, -0.5), rng)
        names.append(name_of_numbers(found.m, found.m_error, None))
        assert names[-1] in ("", f"m = {m}")
        assert bool(found.reason) == np.isnan(found.m)
        deviations.append(abs(found.m - m) / found.m_error)
    assert 5 < names.count("") < 25
    assert np.nanmax(deviations) < 3.5


@pytest.mark.parametrize(
    ("amplitude", "used"),
    [
        (np.zeros(192), slice(None)),
        (pattern(2, island), slice(96, 104)),
        (np.exp(2j * np.pi * np.random.default_rng(2).random(192)), slice(None)),
        (pattern(2.5, kink), slice(None)),
    ],
    ids=["noise", "one row", "random phases", "no integer"],
)
def test_where_the_data_cannot_tell_there_is_no_m(surfaces, amplitude, used):
    found = fit(surfaces, amplitude, 0.02, np.random.default_rng(3), used)
    assert np.isnan([found.m, found.m_error]).all()
    assert found.reason


def fit_n(n, degrees, gains=1):
    phi = np.radians(degrees)
    amplitude = gains * np.exp(
        1j * (n * phi + 1 + np.random.default_rng(4).normal(0, 0.03, len(phi)))
    )
    return fit_toroidal_number(amplitude, np.full(len(phi), 0.03), phi)


UNEVEN = [0, 20, 67, 97, 157, 277]


@pytest.mark.parametrize("n", [-4, -1, 0, 1, 2, 3])
def test_n_survives_uneven_spacing_and_a_bad_coil(n):
    assert fit_n(n, UNEVEN).n == n
    assert fit_n(n, UNEVEN, np.array([1, 0, 1, 1, 1, 1])).n == n
    swapped = fit_n(n, UNEVEN, np.array([1, 1, -1, 1, 1, 1]))
    assert (swapped.n, swapped.outlier) == (n, 2)


def test_a_high_n_needs_every_coil():
    assert fit_n(12, UNEVEN).n == 12
    assert np.isnan(fit_n(12, UNEVEN, np.array([1, 1, -1, 1, 1, 1])).n)


def test_an_aliased_n_is_said_to_be():
    four = fit_n(1, [0, 90, 180, 270])
    assert np.isnan(four.n)
    assert "aliased: at these angles 1 and -3" in four.reason
    eight = fit_n(1, np.arange(8) * 45)
    assert (eight.n, eight.alias) == (1, -7)


def test_coils_with_unrelated_phases_give_no_n():
    rng = np.random.default_rng(5)
    fits = [fit_n(1, np.arange(12) * 29, np.exp(7j * rng.random(12))) for _ in range(50)]
    assert all(np.isnan(each.n) and each.reason for each in fits)


@pytest.mark.slow
def test_the_numbers_of_simulated_islands_are_right_or_unknown(tmp_path):
    scores = [score_island(seed, tmp_path) for seed in range(2016, 2034)]
    planted = np.array([(each.truth.m, each.truth.n) for each in scores])
    fitted = np.array([(each.m, each.n) for each in scores]).round()
    assert len({*map(tuple, abs(planted))}) == 18
    assert (planted < 0).mean() == 0.5
    assert ((fitted == planted) | np.isnan(fitted)).all()
    assert (fitted == planted).all(axis=1).mean() >= 0.9
