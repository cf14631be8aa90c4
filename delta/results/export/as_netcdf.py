"""Write results as NetCDF-4, one block at a time, so that they may be larger than the memory."""

from collections.abc import Hashable
from pathlib import Path

import h5netcdf
import numpy as np
import xarray as xr

from delta.results.export.selection import SelectedResult
from delta.runtime.progress import ProgressCallback

# NetCDF has no complex numbers, so a complex result becomes two variables with these suffixes.
COMPLEX_COMPONENTS = {"_real": np.real, "_imag": np.imag}


def write_netcdf(
    path: Path, results: list[SelectedResult], attributes: dict[str, str], report: ProgressCallback
) -> None:
    """Write the coordinates and the file's attributes first, and then each result's values."""
    labels = xr.Dataset(attrs=attributes)
    arrays = []
    for result in results:
        array = _rename_conflicts(result.array, labels)
        arrays.append(array)
        labels = labels.assign_coords(array.coords)
    no_fill = {name: {"_FillValue": None} for name in labels.coords}
    labels.reset_coords().to_netcdf(path, engine="h5netcdf", encoding=no_fill)

    n_written = 0
    n_values = sum(array.size for array in arrays)
    with h5netcdf.File(path, "a") as file:
        for result, array in zip(results, arrays, strict=True):
            components = COMPLEX_COMPONENTS if array.dtype.kind == "c" else {"": np.real}
            dtype = np.finfo(array.dtype).dtype
            coordinates = " ".join(str(name) for name in array.coords if name not in array.dims)
            variables = {}
            for suffix, component in components.items():
                name = f"{array.name}{suffix}"
                variable = file.create_variable(name, array.dims, dtype, fillvalue=np.nan)
                variable.attrs.update(array.attrs)
                if coordinates:
                    variable.attrs["coordinates"] = coordinates
                variables[component] = variable
            for times, values in result.blocks():
                key = tuple(times if dim == "time" else slice(None) for dim in result.array.dims)
                for component, variable in variables.items():
                    variable[key] = component(values)
                n_written += values.size
                report(n_written, n_values)


def _rename_conflicts(array: xr.DataArray, labels: xr.Dataset) -> xr.DataArray:
    """Append the array's name to each dimension whose coordinates differ from those in `labels`.

    Results thus share a dimension wherever they can.
    """
    new_names: dict[Hashable, str] = {}
    for dim in array.dims:
        along_dim = [name for name, coordinate in array.coords.items() if coordinate.dims == (dim,)]
        if not all(
            np.array_equal(labels[name], array[name], equal_nan=array[name].dtype.kind == "f")
            for name in along_dim
            if name in labels.coords
        ):
            new_names |= {name: f"{name}_{array.name}" for name in (dim, *along_dim)}
    return array.rename(new_names)
