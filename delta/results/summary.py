"""Build the Datasets that every run has, whatever its analyses: its channels and its summary."""

import numpy as np
import xarray as xr

from delta.analysis.screening import DIES
from delta.analysis.summary import CROSS, LEVEL, POWER, TRACE
from delta.registry.analyses import DENSITY
from delta.results.bad_channels import reasons_by_chunk
from delta.results.lazy import lazy_result
from delta.results.snapshot import RunSnapshot


def channels_dataset(snapshot: RunSnapshot) -> xr.Dataset:
    """Return each channel's position, and for each chunk whether the channel was bad, and why."""
    names = snapshot.channels.names
    columns = {name: i for i, name in enumerate(names)}
    faults = np.full((snapshot.record.n_chunks, len(names)), "", object)
    for entry in snapshot.entries.values():
        for name, reasons in entry.bad_channels.items():
            faults[entry.chunk, columns[name]] = ", ".join(reasons)
    for chunk, bad in reasons_by_chunk(snapshot).items():
        for name, reasons in bad.items():
            if DIES in reasons:  # The ledger has this only for the chunk in which it happened.
                faults[chunk, columns[name]] = ", ".join(reasons)
    R, z = snapshot.channels.positions.copy()
    dims = ("time", "channel")
    phi = snapshot.channels.phi
    steps = snapshot.record.header.steps
    return xr.Dataset(
        {"bad": (dims, faults != ""), "reason": (dims, faults)},
        {
            "time": ("time", snapshot.timebase.centres(), {"units": "s"}),
            "channel": names,
            "R": ("channel", R, {"units": "m"}),
            "z": ("channel", z, {"units": "m"}),
            **({"step": ("channel", steps)} if any(steps) else {}),
            **({} if np.isnan(phi).all() else {"phi": ("channel", phi, {"units": "degree"})}),
        },
    )


def summary_dataset(snapshot: RunSnapshot) -> xr.Dataset:
    """Return the summary's levels, trace and spectra as lazy arrays, with the channels' flags."""
    arrays = {name: lazy_result(snapshot, output) for name, output in snapshot.summary.items()}
    recorded_unit = arrays[TRACE].units
    density_unit = DENSITY.format(snapshot.signal_unit)
    variables = {
        "level": (arrays[LEVEL].sel(statistic="level", drop=True), recorded_unit),
        "rms": (arrays[LEVEL].sel(statistic="rms", drop=True), snapshot.signal_unit),
        "trace": (arrays[TRACE].rename(time="trace_time"), recorded_unit),
        "auto_power": (arrays[POWER], density_unit),
    }
    if CROSS in arrays:
        variables["cross_spectrum"] = arrays[CROSS], density_unit
    summary = xr.Dataset(attrs={"nfft": snapshot.record.summary_segmenting.nfft})
    for name, (array, unit) in variables.items():
        summary[name] = array
        summary[name].attrs = {"units": unit}
    return summary.merge(channels_dataset(snapshot), compat="override")
