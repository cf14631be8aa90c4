"""`run.summary`: what every run keeps, as one Dataset."""

import xarray as xr

from delta.analysis.kinds import DENSITY
from delta.analysis.summary import CROSS, LEVEL, POWER, TRACE
from delta.results.lazy import lazy_result
from delta.results.snapshot import RunSnapshot


def summary_of(stored: RunSnapshot, flags: xr.Dataset) -> xr.Dataset:
    parts = {output.name: lazy_result(stored, output) for output in stored.record.summary}
    unit, level_unit = parts[LEVEL].units, parts[TRACE].units
    variables = {
        "level": (parts[LEVEL].sel(statistic="level", drop=True), level_unit),
        "rms": (parts[LEVEL].sel(statistic="rms", drop=True), unit),
        "trace": (parts[TRACE].rename(time="trace_time"), level_unit),
        "auto_power": (parts[POWER], DENSITY.format(unit)),
    }
    if CROSS in parts:
        variables["cross_spectrum"] = parts[CROSS], DENSITY.format(unit)
    found = xr.Dataset(attrs={"nfft": stored.record.summary_segmenting.nfft})
    for name, (array, units) in variables.items():
        found[name] = array
        found[name].attrs = {"units": units}
    return found.merge(flags.isel(time=slice(stored.record.n_chunks)), compat="override")
