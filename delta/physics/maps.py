"""Maps over the diagnostic's grid: of power, coherence, velocity, and phase against a reference."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from delta.model.channels import Channels
from delta.model.segments import significance
from delta.physics.averages import Average, coherence_of, phase_error, phase_of
from delta.physics.grid import on_grid
from delta.spectral.phase_slope import delay
from delta.spectral.signal import Floats


def power_map(
    blocks: Iterable[tuple[Floats, int]], channels: Channels, bin_hz: float, unit: str
) -> xr.DataArray:
    """Map each channel's power in a band, as a mean over the blocks in which it is finite.

    Parameters
    ----------
    blocks
        For each chunk or other block of samples, its auto-power within the band as (channel,
        frequency), and its number of segments, which is its weight.
    channels
        The diagnostic's channels.
    bin_hz
        The width of a frequency bin.
    unit
        The unit of the signals. The map has the square of it.
    """
    total, n_segments = np.zeros((2, len(channels)))
    for density, count in blocks:
        power = density.sum(axis=1) * bin_hz
        total += np.where(np.isfinite(power), power * count, 0)
        n_segments += np.isfinite(power) * count
    mean = total / np.where(n_segments > 0, n_segments, np.nan)
    quantities = {"band_power": (mean, f"({unit})^2")}
    return on_grid(channels, np.arange(len(channels), dtype=np.int32), None, quantities)[
        "band_power"
    ]


def coherence_map(neighbours: Average) -> xr.DataArray:
    """Map the coherence of vertical neighbours, summed over the bins where it is significant."""
    coherence = neighbours.coherence
    significant = np.where(coherence > neighbours.significance[:, None], coherence, 0)
    summed = np.where(np.isfinite(coherence).any(axis=1), significant.sum(axis=1), np.nan)
    quantities = {"summed_coherence": (summed, "1"), "significance": (neighbours.significance, "1")}
    grid = on_grid(neighbours.channels, neighbours.ref, neighbours.cmp, quantities)
    return grid.set_coords("significance")["summed_coherence"].assign_attrs(neighbours.attributes)


def velocity_map(neighbours: Average) -> xr.Dataset:
    """Map the upward velocity between vertical neighbours, and its error, in m/s.

    The velocity is a pair's distance over its delay, which comes from the slope of its phase.
    """
    distance_m = neighbours.channels.distances(neighbours.ref, neighbours.cmp, "a velocity")
    pairs = zip(neighbours.coherence, neighbours.phase, neighbours.n_effective, strict=True)
    fits = [delay(*pair, neighbours.bin_hz, neighbours.segmenting) for pair in pairs]
    delay_s, error_s = np.array(fits).T
    velocity = distance_m / delay_s
    quantities = {
        "velocity": (velocity, "m/s"),
        "velocity_error": (np.abs(velocity * error_s / delay_s), "m/s"),
    }
    grid = on_grid(neighbours.channels, neighbours.ref, neighbours.cmp, quantities)
    return grid.assign_attrs(neighbours.attributes)


def images(average: Average) -> xr.Dataset:
    """Map every channel's coherence, phase and correlation against one reference channel.

    All pairs of `average` must have that channel as their `ref`. The spectra are summed over their
    band first, so the band must be narrow enough for the phase to stay about the same across it.
    """
    S, Sxx, Syy = (spectrum.sum(axis=1) for spectrum in (average.S, average.Sxx, average.Syy))
    coherence = coherence_of(S, Sxx, Syy)
    # The more evenly the power is spread over the bins, the more independent values a sum has.
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = np.sqrt(average.Sxx / Sxx[:, None] * (average.Syy / Syy[:, None]))
        n_effective = average.n_effective / average.segmenting.band_variance(shares)
    quantities = {
        "coherence": (coherence, "1"),
        "cross_phase": (phase_of(S, coherence), "rad"),
        "phase_error": (phase_error(coherence, n_effective), "rad"),
        "correlation_coefficient": (average.correlation_coefficient, "1"),
        "significance": (significance(n_effective), "1"),
    }
    grid = on_grid(average.channels, average.cmp, None, quantities).set_coords("significance")
    ref = average.channels.names[average.ref[0]]
    grid = grid.assign_coords(lag=("lag", average.lag, {"units": "s"}), ref=ref)
    return grid.assign_attrs(average.attributes)
