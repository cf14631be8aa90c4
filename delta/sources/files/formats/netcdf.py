"""NetCDF 3 and 4, through the libraries that xarray reads them with.

xarray itself would hold the whole time axis in memory, and map a NetCDF 3 file.
"""

from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.runtime.hdf5 import H5PY_ERRORS, read_hdf5
from delta.sources.conventions.variables import Group, Members, Variable
from delta.sources.files.file_array import FileArray
from delta.sources.files.formats.base import ArrayFormat, starts_with
from delta.sources.files.formats.hdf5 import read_attributes

# NetCDF puts this where a real number was never written, unless `_FillValue` names another.
DEFAULT_FILL = 9.969209968386869e36
DIMENSION_MARK = b"This is a netCDF dimension"  # Such a dataset has no values.


class NetCdf3Format(ArrayFormat):
    """Classic NetCDF. SciPy reads the header, and the values are then plain bytes in the file."""

    def recognises(self, path: Path) -> bool:
        """Return whether the file begins with "CDF" and a version."""
        return starts_with(path, b"CDF\1", b"CDF\2", b"CDF\5")

    def open(self, path: Path, settings: SourceSettings, resources: ExitStack) -> Group:
        """List the file's variables."""
        from scipy.io import netcdf_file

        if starts_with(path, b"CDF\5"):
            raise InputError("it is CDF-5, which SciPy cannot read: convert it with nccopy -k nc4")
        file = resources.enter_context(path.open("rb"))
        # Without the map, SciPy would read all values. None is read through it.
        with netcdf_file(path, mmap=True) as mapped:
            start = mapped._mm_buf.ctypes.data
            members = {
                name: _classic_variable(name, mapped.variables[name], start, file)
                for name in mapped.variables
            }
            return Group(members, dict(mapped._attributes))


def _classic_variable(name: str, variable: Any, start: int, file: IO[bytes]) -> Variable:
    """Return a variable that reads from `file`, given one of a map at the address `start`."""
    data = variable.data
    record_bytes = data.strides[0] if variable.isrec else None
    offset = data.ctypes.data - start
    values = FileArray(lambda: file, offset, data.shape, data.dtype, record_bytes=record_bytes)
    return Variable(name, values, variable.dimensions, _with_fill(variable._attributes, data.dtype))


class NetCdf4Format(ArrayFormat):
    """NetCDF-4, which is HDF5 with conventions for dimensions."""

    def recognises(self, path: Path) -> bool:
        """Return whether this is an HDF5 file that NetCDF has marked as its own."""
        if not starts_with(path, b"\x89HDF"):
            return False
        try:
            with read_hdf5(path, lock=False) as file:
                marks = (item.attrs for item in file.values() if item is not None)
                return "_NCProperties" in file.attrs or any("_Netcdf4Dimid" in m for m in marks)
        except H5PY_ERRORS:  # It is tried as HDF5 next, which says what is wrong.
            return False

    def open(self, path: Path, settings: SourceSettings, resources: ExitStack) -> Group:
        """Open the file, and return its root group."""
        import h5netcdf

        read_hdf5(path).close()  # This fails while a writer has the file open.
        # Given a file object, HDF5 takes no lock.
        stream = resources.enter_context(path.open("rb", buffering=0))
        file = h5netcdf.File(stream, "r", phony_dims="access", decode_vlen_strings=True)
        plain = resources.enter_context(read_hdf5(path, lock=False))
        return _group(resources.enter_context(file), plain)


def _group(group: Any, plain: h5py.File) -> Group:
    def members() -> Members:
        variables = {name: _variable(name, each, plain) for name, each in group.variables.items()}
        return variables | {name: _group(each, plain) for name, each in group.groups.items()}

    return Group(members, read_attributes(group.attrs))


def _variable(name: str, variable: Any, plain: h5py.File) -> Variable:
    """Return a variable of h5netcdf. `plain` is the same file, through which reads are quicker."""
    values: Any = _Netcdf4Values(variable)
    dataset = plain.get(variable.name)
    # Otherwise it has text, or has to be padded along an unlimited dimension.
    is_plain = values.dtype.kind in "iuf" and getattr(dataset, "shape", None) == values.shape
    if is_plain and dataset.attrs.get("NAME", b"")[: len(DIMENSION_MARK)] != DIMENSION_MARK:
        values = dataset
    dims = tuple("" if dim.startswith("phony_dim_") else dim for dim in variable.dimensions)
    return Variable(
        name,
        values,
        dims,
        _with_fill(read_attributes(variable.attrs), values.dtype),
        variable.chunks or ((1,) if len(dims) == 1 else None),
        is_compressed=bool(variable.compression),
    )


class _Netcdf4Values:
    """A variable of h5netcdf as a `Sliceable`. It would work out its shape anew at each use."""

    def __init__(self, variable: Any) -> None:
        self._variable = variable
        self.shape = variable.shape
        self.dtype = np.dtype(object if variable.dtype is str else variable.dtype)

    def __getitem__(self, key: Any) -> Any:
        return self._variable[key]


def _with_fill(attrs: dict[str, Any], dtype: np.dtype[Any]) -> dict[str, Any]:
    """Add the default fill value of real numbers. That of integers is also a digitiser's count."""
    return {"_FillValue": DEFAULT_FILL, **attrs} if dtype.kind == "f" else dict(attrs)
