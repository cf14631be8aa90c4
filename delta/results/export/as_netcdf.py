"""NetCDF-4, written a block at a time."""

from collections.abc import Hashable
from pathlib import Path

import h5netcdf
import numpy as np
import xarray as xr

from delta.results.export.selecting import Part
from delta.runtime.progress import ProgressCallback


def write_netcdf(
    path: Path, parts: list[Part], about: dict[str, str], report: ProgressCallback
) -> None:
    labels, arrays = xr.Dataset(attrs=about), []
    for part in parts:
        arrays.append(array := _apart_from(labels, part.array))
        labels = labels.assign_coords(array.coords)
    no_fill = {name: {"_FillValue": None} for name in labels.coords}
    labels.reset_coords().to_netcdf(path, engine="h5netcdf", encoding=no_fill)

    done, total = 0, sum(array.size for array in arrays)
    with h5netcdf.File(path, "a") as file:
        for part, array in zip(parts, arrays, strict=True):
            # NetCDF has no complex numbers.
            halves = (
                {"_real": np.real, "_imag": np.imag} if array.dtype.kind == "c" else {"": np.real}
            )
            variables = {}
            for ending, half in halves.items():
                dtype, name = np.finfo(array.dtype).dtype, f"{array.name}{ending}"
                variables[half] = file.create_variable(name, array.dims, dtype, fillvalue=np.nan)
                others = " ".join(str(name) for name in array.coords if name not in array.dims)
                variables[half].attrs.update(
                    array.attrs | ({"coordinates": others} if others else {})
                )
            for times, values in part.blocks():
                where = tuple(times if dim == "time" else slice(None) for dim in part.array.dims)
                for half, variable in variables.items():
                    variable[where] = half(values)
                report(done := done + values.size, total)


def _apart_from(labels: xr.Dataset, array: xr.DataArray) -> xr.DataArray:
    """Analyses share a dimension where they can. One that differs takes the analysis's name."""
    names: dict[Hashable, str] = {}
    for dim in array.dims:
        along = [name for name, each in array.coords.items() if each.dims == (dim,)]
        known = [name for name in along if name in labels.coords]
        if not all(
            np.array_equal(labels[name], array[name], array[name].dtype.kind == "f")
            for name in known
        ):
            names |= {name: f"{name}_{array.name}" for name in (dim, *along)}
    return array.rename(names)
