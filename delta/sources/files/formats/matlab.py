"""MATLAB's files: version 5, which `save` writes by default, and version 7.3, which is HDF5."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from delta.config.source_settings import SourceSettings
from delta.sources.conventions.units import as_text
from delta.sources.conventions.variables import Group, Members, Variable
from delta.sources.files.file_array import as_ranges
from delta.sources.files.formats.base import ArrayFormat, starts_with
from delta.sources.files.formats.hdf5 import Hdf5Format
from delta.sources.files.formats.structures import group_of

# The header ends with the version, and with "MI" in the file's byte order.
VERSION_5_MARKS = (b"\0\1IM", b"\1\0MI")


class Matlab5Format(ArrayFormat):
    """The format of MATLAB's options -v6 and -v7, which is read whole."""

    def recognises(self, path: Path) -> bool:
        """Return whether the file has this version's header."""
        with path.open("rb") as file:
            return file.read(128)[124:] in VERSION_5_MARKS

    def open(self, path: Path, settings: SourceSettings, resources: ExitStack) -> Group:
        """Read all variables. Objects such as tables are left out, since only MATLAB reads them."""
        from scipy.io import loadmat
        from scipy.io.matlab import MatlabFunction, MatlabOpaque

        with path.open("rb") as file:
            loaded = loadmat(file)
        return group_of(
            {
                name: value
                for name, value in loaded.items()
                if not name.startswith("__")
                and not isinstance(value, MatlabFunction | MatlabOpaque)
            }
        )


class Matlab73Format(Hdf5Format):
    """The format of MATLAB's option -v7.3, in which the axes are stored in the reverse order."""

    def recognises(self, path: Path) -> bool:
        """Return whether the file is HDF5 behind MATLAB's header."""
        return starts_with(path, b"MATLAB") and super().recognises(path)

    def _member(self, name: str, item: Any, file: h5py.File) -> Variable | Group | None:
        kind = as_text(item.attrs.get("MATLAB_class", ""))
        is_object = "MATLAB_object_decode" in item.attrs or "MATLAB_sparse" in item.attrs
        if name.startswith("#") or is_object or "MATLAB_empty" in item.attrs:
            return None
        if isinstance(item, h5py.Group):
            return super()._member(name, item, file)
        if kind == "char":
            return Variable(name, np.array(_texts(item)))
        if item.dtype.hasobject and h5py.check_ref_dtype(item.dtype):
            return self._cells(name, [file[ref] for ref in item[...].T.ravel()], file)
        variable = self._variable(name, item, file)
        variable.is_column_major = True
        if item.ndim == 3:
            variable.values = _Transposed(variable.values)
            variable.chunks = variable.chunks and variable.chunks[::-1]
        return variable

    def _cells(self, name: str, items: list[Any], file: h5py.File) -> Variable | Group:
        """Return a cell array: of text as names, and of anything else as a group."""
        if all(as_text(item.attrs.get("MATLAB_class", "")) == "char" for item in items):
            texts = (
                "" if "MATLAB_empty" in item.attrs else "".join(_texts(item)) for item in items
            )
            return Variable(name, np.array(list(texts)))

        def members() -> Members:
            named = {f"{name}{number}": item for number, item in enumerate(items, 1)}
            found = {key: self._member(key, item, file) for key, item in named.items()}
            return {key: member for key, member in found.items() if member}

        return Group(members)


def _texts(characters: h5py.Dataset) -> list[str]:
    """Return the rows of a matrix of characters, which are UTF-16 code units."""
    rows = np.atleast_2d(characters[...].T).astype("<u2")
    return [row.tobytes().decode("utf-16-le", errors="replace") for row in rows]


class _Transposed:
    """A `Sliceable` with its axes in the reverse order."""

    def __init__(self, values: Any) -> None:
        self._values = values
        self.shape = values.shape[::-1]
        self.dtype = values.dtype

    def __getitem__(self, key: Any) -> Any:
        ranges = as_ranges(key, self.shape)
        return self._values[tuple(slice(each.start, each.stop) for each in ranges[::-1])].T
