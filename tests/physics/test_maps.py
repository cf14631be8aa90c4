"""Maps recover planted amplitudes, wavenumbers and velocities, in the right cells of the grid."""

from dataclasses import replace

import numpy as np
import pytest

from delta.errors import InputError
from delta.model.channels import Channel, Channels
from delta.physics.averages import mean_power
from delta.physics.grid import on_grid
from delta.physics.maps import coherence_map, images, power_map, velocity_map
from delta.physics.usable_bins import UsableBins
from tests.physics.spectra import (
    BIN_HZ,
    BINS,
    FS,
    SEGMENTING,
    SPACING_M,
    WINDOW,
    auto_power,
    average_of,
    column_of,
    in_chunks,
    noise,
    sine,
)


def neighbours_of(samples):
    return average_of(in_chunks(samples), range(len(samples) - 1), range(1, len(samples)))


def travelling_noise(samples_per_channel):
    (pattern,) = noise(1, 3, seed=1)
    return np.array([np.roll(pattern, samples_per_channel * i) for i in range(4)]) + noise(4, 3)


def test_a_sine_has_half_its_squared_amplitude_over_the_good_chunks():
    first = auto_power(np.outer([1, 2, np.nan], sine(10e3)))
    second = auto_power(np.outer([3, np.nan, np.nan], sine(10e3)))
    mean = mean_power([(first, 30), (second, 10)], first.shape)
    spectra = UsableBins(BINS, mean, np.ones((1, 1)), WINDOW, SEGMENTING.lobe)
    power = power_map(spectra, BINS, column_of(3), BIN_HZ, "V")
    np.testing.assert_allclose(power[:, 0], [(3 * 0.5 + 4.5) / 4, 2, np.nan], rtol=0.01)
    assert power.units == "(V)^2"


@pytest.mark.parametrize("samples_per_channel", [2, -7])
def test_the_velocity_is_positive_upwards(samples_per_channel):
    result = velocity_map(neighbours_of(travelling_noise(samples_per_channel)))
    planted = SPACING_M * FS / samples_per_channel
    np.testing.assert_allclose(result.velocity, planted, rtol=0.02)
    assert (abs(result.velocity - planted) < 4 * result.velocity_error).all()
    np.testing.assert_allclose(result.z[:, 0], [0.01, 0.03, 0.05])


def test_neither_noise_nor_a_standing_pattern_has_a_velocity():
    for samples in (noise(4, 3), travelling_noise(0)):
        assert velocity_map(neighbours_of(samples)).velocity.isnull().all()


def test_a_velocity_needs_positions():
    neighbours = neighbours_of(noise(2))
    unplaced = replace(neighbours, channels=Channels.in_a_line(["0", "1"]))
    with pytest.raises(InputError, match="a velocity"):
        velocity_map(unplaced)


def test_only_significant_bins_add_to_the_coherence_map():
    samples = noise(4, 2)
    samples[1] = samples[0]
    samples[3] = np.nan
    neighbours = neighbours_of(samples).within((10e3, 40e3))
    identical, unrelated, bad = coherence_map(neighbours)[:, 0].values
    assert identical == pytest.approx(len(neighbours.bins))
    assert unrelated < 0.5 * neighbours.coherence[1].sum()
    assert np.isnan(bad)


def test_a_wave_travels_towards_rising_phase():
    wavenumber_per_m = 30
    z = SPACING_M * np.arange(5)
    wave = np.array([sine(10e3, phase=-wavenumber_per_m * height) for height in z])
    average = average_of([wave + 0.1 * noise(5)], [1] * 5, range(5)).within((9e3, 11e3))
    result = images(average).isel(column=0)
    assert result.ref == "1"
    assert (result.coherence > 0.99).all()
    phase = wavenumber_per_m * (z - z[1])
    np.testing.assert_allclose(result.cross_phase, phase, atol=0.02)
    np.testing.assert_allclose(result.correlation_coefficient.sel(lag=0), np.cos(phase), atol=0.02)


def test_a_cell_whose_channel_was_not_streamed_is_empty_but_has_its_position():
    a, b, c, d = (
        Channel(name, row, column, 2.0 + column, 0.5 * row)
        for name, row, column in [("a", 4, 1), ("b", 4, 2), ("c", 5, 1), ("d", 5, 2)]
    )
    quantities = {"level": (np.array([30.0, 10, 20]), "V")}
    grid = on_grid(Channels([c, a, b], [d]), np.arange(3), None, quantities)
    np.testing.assert_array_equal(grid.level, [[10, 20], [30, np.nan]])
    assert grid.channel.values.tolist() == [["a", "b"], ["c", ""]]
    assert (grid.R[1, 1], grid.z[1, 1]) == (4, 2.5)
