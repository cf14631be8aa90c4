"""Write arrays as NetCDF-4, one block at a time, so that they may be larger than the memory."""

from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from delta.results.export.arrays import ExportedArray, Layout

# NetCDF has no complex numbers, so a complex result becomes two variables with these suffixes.
COMPLEX_COMPONENTS = {"_real": np.real, "_imag": np.imag}


def write_netcdf(path: Path, arrays: list[ExportedArray], provenance: dict[str, str]) -> None:
    """Write the file's attributes and the coordinates first, and then each array's values."""
    layout = Layout.of(arrays)
    # The file is new and has a temporary name, and some file systems have no locks.
    with h5netcdf.File(path, "w", locking=False) as file:
        file.attrs.update(provenance)
        file.dimensions = layout.sizes
        for label in layout.label_arrays():
            variable = _create_variable(file, label.name, label.array, label.array.dtype, None)
            for key, values in label.blocks():
                variable[key or ...] = _storable(values)
        for exported in layout.arrays:
            _write_array(file, exported)


def _write_array(file: h5netcdf.File, exported: ExportedArray) -> None:
    array = exported.array
    components = COMPLEX_COMPONENTS if array.dtype.kind == "c" else {"": _storable}
    dtype = np.empty(0, array.dtype).real.dtype
    fillvalue = np.nan if dtype.kind == "f" else None
    coordinates = " ".join(str(name) for name in array.coords if name not in array.dims)
    variables = {}
    for suffix, component in components.items():
        name = exported.name + suffix
        while name in file.variables:
            name += f"_{exported.origin}"
        variables[component] = _create_variable(file, name, array, dtype, fillvalue)
        if coordinates:
            variables[component].attrs["coordinates"] = coordinates
    for key, values in exported.blocks():
        for component, variable in variables.items():
            variable[key or ...] = component(values)


def _create_variable(
    file: h5netcdf.File,
    name: str,
    like: xr.DataArray,
    dtype: np.dtype[Any],
    fillvalue: float | None,
) -> Any:
    """Add a variable with the dimensions and attributes of `like`, for values of type `dtype`."""
    stored_type = h5py.string_dtype() if dtype.kind in "UO" else _storable(np.empty(0, dtype)).dtype
    variable = file.create_variable(name, like.dims, stored_type, fillvalue=fillvalue)
    variable.attrs.update(like.attrs)
    if dtype.kind == "b":
        variable.attrs["dtype"] = "bool"  # With this, xarray turns the bytes into truth values.
    return variable


def _storable(values: NDArray[Any]) -> NDArray[Any]:
    """Return values in a type that NetCDF has: text as strings, and truth values as bytes."""
    stored_type = {"U": object, "b": np.int8}.get(values.dtype.kind, values.dtype)
    return values.astype(stored_type, copy=False)
