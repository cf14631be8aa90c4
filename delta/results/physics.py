"""What follows from a stored run, for a time window and a band. docs/physics.md defines it."""

import numpy as np
import xarray as xr

from delta.analysis.kinds import DENSITY
from delta.analysis.signal_info import bins_in_band
from delta.analysis.summary import LEVEL, POWER
from delta.config.analyses import AnalysisSettings
from delta.config.section import Interval
from delta.errors import InputError
from delta.model.segments import significance
from delta.results.averaging import Average, average, choose_source, lacking, phase_error
from delta.results.grid import on_grid
from delta.results.snapshot import RunSnapshot
from delta.spectral.phase_slope import delay

Window = Interval | None


def averaged(stored: RunSnapshot, chosen: AnalysisSettings, name: str | None) -> xr.Dataset:
    channels, pairs = stored.record.header.channels, None
    if chosen.names_pairs:
        pairs = channels.pairs(chosen.pairs or "all", chosen.ref, chosen.cmp)
    source = choose_source(stored, pairs, chosen.band_hz, name)
    if source is None or (pairs and (source.rows_of(*pairs)[0] < 0).any()):
        asked = {key: getattr(chosen, key) for key in ("ref", "cmp", "pairs")}
        raise lacking("of those pairs", **{k: v for k, v in asked.items() if v is not None})
    found = average(source, pairs or source.members, chosen.time_s, chosen.band_hz)
    return as_dataset(found, signal_unit(stored))


def as_dataset(found: Average, unit: str) -> xr.Dataset:
    spectral, by_lag, density = ("pair", "frequency"), ("pair", "lag"), DENSITY.format(unit)
    variables = {
        "cross_spectrum": (spectral, found.S, density),
        "cross_power": (spectral, np.abs(found.S), density),
        "coherence": (spectral, found.coherence, "1"),
        "cross_phase": (spectral, found.phase, "rad"),
        "phase_error": (spectral, phase_error(found.coherence, found.effective[:, None]), "rad"),
        "cross_correlation": (by_lag, found.correlation, f"({unit})^2"),
        "ref_power": (spectral, found.Sxx, density),
        "cmp_power": (spectral, found.Syy, density),
    }
    names, positions = np.array(found.channels.names), found.channels.positions
    R, z = (positions[:, found.ref] + positions[:, found.cmp]) / 2
    return xr.Dataset(
        {name: (dims, values, {"units": u}) for name, (dims, values, u) in variables.items()},
        {
            "frequency": ("frequency", found.frequency, {"units": "Hz"}),
            "lag": ("lag", found.lag, {"units": "s"}),
            "ref": ("pair", names[found.ref]),
            "cmp": ("pair", names[found.cmp]),
            "R": ("pair", R, {"units": "m"}),
            "z": ("pair", z, {"units": "m"}),
            "segments": ("pair", found.segments),
            "significance": ("pair", found.significance),
        },
        found.attributes,
    )


def power_map(stored: RunSnapshot, time_s: Window, band_hz: Window) -> xr.DataArray:
    record, output, chunks = stored.record, stored.part(POWER), stored.chunks_in(time_s)
    bin_hz, counts = output.axis.step, record.segments(output)
    bins = bins_in_band(output.axis.span, bin_hz, band_hz, "band_hz")
    total, weight = np.zeros((2, output.n_rows))
    for chunk in stored.each(chunks, output):
        power = stored.auto_power(chunk)[:, bins.start : bins.stop].sum(axis=1) * bin_hz
        total += np.where(np.isfinite(power), power * counts[chunk], 0)
        weight += np.isfinite(power) * counts[chunk]
    mean = total / np.where(weight > 0, weight, np.nan), f"({signal_unit(stored)})^2"
    grid = on_grid(record.header.channels, output.members()[0], None, {"band_power": mean})
    band = bins[0] * bin_hz, bins[-1] * bin_hz
    return grid["band_power"].assign_attrs(
        run=stored.run_id, time_s=stored.span_s(chunks), band_hz=band
    )


def of_neighbours(
    stored: RunSnapshot, time_s: Window, band_hz: Window, name: str | None
) -> Average:
    pairs = stored.record.header.channels.adjacent("vertical")
    source = choose_source(stored, pairs, band_hz, name, prefers_summary=True)
    if source is None or not len(pairs[0]):
        raise InputError("this run has no vertical neighbours: stream some, with source.channels")
    return average(source, pairs, time_s, band_hz)


def coherence_map(found: Average) -> xr.DataArray:
    above = np.where(found.coherence > found.significance[:, None], found.coherence, 0)
    summed = np.where(np.isfinite(found.coherence).any(axis=1), above.sum(axis=1), np.nan)
    quantities = {"summed_coherence": (summed, "1"), "significance": (found.significance, "1")}
    grid = on_grid(found.channels, found.ref, found.cmp, quantities).set_coords("significance")
    return grid["summed_coherence"].assign_attrs(found.attributes)


def velocity_map(found: Average) -> xr.Dataset:
    distance = found.channels.distances(found.ref, found.cmp, "a velocity")
    pairs = zip(found.coherence, found.phase, found.effective, strict=True)
    seconds, error = np.array([delay(*pair, found.bin_hz, found.segmenting) for pair in pairs]).T
    velocity = distance / seconds
    quantities = {
        "velocity": (velocity, "m/s"),
        "velocity_error": (np.abs(velocity * error / seconds), "m/s"),
    }
    return on_grid(found.channels, found.ref, found.cmp, quantities).assign_attrs(found.attributes)


def images(
    stored: RunSnapshot, ref: str | int, time_s: Window, band_hz: Window, name: str | None
) -> xr.Dataset:
    channels = stored.record.header.channels
    cmp, row = np.arange(len(channels), dtype=np.int32), channels.index(ref)
    pairs = np.full_like(cmp, row), cmp
    source = choose_source(stored, pairs, band_hz, name)
    is_poor = source and source.name == "summary" and name is None
    if source is None or is_poor or (source.rows_of(*pairs)[0] < 0).all():
        raise lacking(f"against {channels.names[row]}", ref=channels.names[row])
    found = average(source, pairs, time_s, band_hz)
    S, Sxx, Syy = (each.sum(axis=1) for each in (found.S, found.Sxx, found.Syy))
    with np.errstate(invalid="ignore", divide="ignore"):
        coherence = np.minimum(np.abs(S) / np.sqrt(Sxx) / np.sqrt(Syy), 1)
        shares = np.sqrt(found.Sxx / Sxx[:, None] * (found.Syy / Syy[:, None]))
        n_effective = found.effective / found.segmenting.band_variance(shares)
    quantities = {
        "coherence": (coherence, "1"),
        "cross_phase": (np.where(np.isnan(coherence), np.nan, np.angle(S)), "rad"),
        "phase_error": (phase_error(coherence, n_effective), "rad"),
        "correlation_coefficient": (found.correlation_coefficient, "1"),
        "significance": (significance(n_effective), "1"),
    }
    grid = on_grid(channels, cmp, None, quantities).set_coords("significance")
    grid = grid.assign_coords(lag=("lag", found.lag, {"units": "s"}), ref=channels.names[row])
    return grid.assign_attrs(found.attributes)


def signal_unit(stored: RunSnapshot) -> str:
    return stored.part(LEVEL).unit
