"""Maps over the diagnostic's grid: of power, coherence, velocity, and phase against a reference.

Each has the coordinate `reason`, which says why a cell is NaN and is empty elsewhere.
"""

import numpy as np
import xarray as xr

from delta.model.channels import Channels
from delta.physics.averages import Average
from delta.physics.band_statistics import BandSums
from delta.physics.grid import on_grid
from delta.physics.usable_bins import NO_POWER, UsableBins
from delta.physics.velocity import TOO_FAST, delays, velocities

NO_DISTANCE = "the distance between the channels is unknown"


def power_map(
    spectra: UsableBins, band: range, channels: Channels, bin_hz: float, unit: str
) -> xr.DataArray:
    """Map each channel's power in a band.

    Parameters
    ----------
    spectra
        Each channel's mean auto-power, and which of its bins can be used.
    band
        The numbers of the FFT bins to sum.
    channels
        The diagnostic's channels.
    bin_hz
        The width of a frequency bin.
    unit
        The unit of the signals. The map has the square of it.
    """
    every = np.arange(len(channels), dtype=np.int32)
    is_summed = spectra.in_a_sum(band)
    reasons = spectra.reasons(band, every, every, is_summed)
    power = np.sum(spectra.power[:, spectra.columns(band)] * is_summed, axis=1) * bin_hz
    quantities = {"band_power": (np.where(reasons == "", power, np.nan), f"({unit})^2")}
    return on_grid(channels, every, None, quantities, reasons)["band_power"]


def coherence_map(neighbours: Average) -> xr.DataArray:
    """Map the coherence of vertical neighbours, summed over the bins where it is significant."""
    coherence = neighbours.coherence
    is_counted = neighbours.is_usable & (coherence > neighbours.significance[:, None])
    reasons = neighbours.reasons()
    reasons = np.where((reasons == "") & np.isnan(coherence).all(axis=1), NO_POWER, reasons)
    summed = np.where(reasons == "", np.sum(coherence, axis=1, where=is_counted), np.nan)
    quantities = {"summed_coherence": (summed, "1"), "significance": (neighbours.significance, "1")}
    grid = on_grid(neighbours.channels, neighbours.ref, neighbours.cmp, quantities, reasons)
    return grid.set_coords("significance")["summed_coherence"].assign_attrs(neighbours.attributes)


def velocity_map(neighbours: Average) -> xr.Dataset:
    """Map the upward velocity between vertical neighbours, and its error, in m/s.

    The velocity is a pair's distance over its delay, which comes from the slope of its phase.
    """
    distance_m = neighbours.channels.distances(neighbours.ref, neighbours.cmp, "a velocity")
    delay_s, error_s, reasons = map(np.array, zip(*delays(neighbours), strict=True))
    velocity, velocity_error = velocities(distance_m, delay_s, error_s)
    reasons = np.select(
        [reasons != "", np.isnan(distance_m), np.isnan(velocity)],
        [reasons, NO_DISTANCE, TOO_FAST],
        "",
    )
    quantities = {
        "velocity": (velocity, "m/s"),
        "velocity_error": (velocity_error, "m/s"),
        "delay": (delay_s, "s"),
        "delay_error": (error_s, "s"),
    }
    grid = on_grid(neighbours.channels, neighbours.ref, neighbours.cmp, quantities, reasons)
    return grid.assign_attrs(neighbours.attributes)


def images(average: Average) -> xr.Dataset:
    """Map every channel's coherence, phase and correlation against one reference channel.

    All pairs of `average` must have that channel as their `ref`. The attribute `phase_turns_in`
    counts the channels whose `coherence` is too low, because their phase turns across the band.
    """
    sums = BandSums(average)
    reasons = average.reasons(in_a_sum=True)
    reasons = np.where((reasons == "") & np.isnan(sums.coherence), NO_POWER, reasons)
    quantities = {
        "coherence": (sums.coherence, "1"),
        "cross_phase": (sums.phase, "rad"),
        "phase_error": (sums.phase_error, "rad"),
        "correlation_coefficient": (average.correlation_coefficient, "1"),
        "broadband_coherence": (sums.broadband_coherence, "1"),
        "significance": (sums.significance, "1"),
        "broadband_significance": (sums.broadband_significance, "1"),
    }
    grid = on_grid(average.channels, average.cmp, None, quantities, reasons)
    grid = grid.set_coords(["significance", "broadband_significance"])
    ref = average.channels.names[average.ref[0]]
    grid = grid.assign_coords(lag=("lag", average.lag, {"units": "s"}), ref=ref)
    return grid.assign_attrs(average.attributes, phase_turns_in=int(sums.phase_turns.sum()))
