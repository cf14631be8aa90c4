"""NumPy's .npy files, which hold one array, read a slice at a time."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from delta.errors import InputError
from delta.sources.files.formats.base import ArrayFormat, Arrays, starts_with


class NpyFormat(ArrayFormat):
    """The .npy format, which has samples and no metadata."""

    def recognises(self, path: Path) -> bool:
        """Return whether the file begins with NumPy's magic bytes."""
        return starts_with(path, npy.MAGIC_PREFIX)

    def open(self, path: Path, dataset: str, resources: ExitStack) -> Arrays:
        """Open the file's only array as the samples."""
        file = resources.enter_context(path.open("rb"))
        return Arrays(NpyArray(file, lambda: file), {})


class NpyArray:
    """An array in .npy format that is read when it is indexed.

    It keeps no memory map of its file between reads, because that would grow to the file's size.

    Parameters
    ----------
    stream : binary file
        The array's bytes from their start. Only the header is read from it.
    open_file : callable
        Returns the same bytes as a file with a descriptor. It is called at the first read.
    """

    def __init__(self, stream: IO[bytes], open_file: Callable[[], IO[bytes]]) -> None:
        is_version_1 = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        self.shape, self._is_fortran, self.dtype = read_header(stream)
        self._offset = stream.tell()
        self._open_file = open_file

    @cached_property
    def _file(self) -> IO[bytes]:
        return self._open_file()

    def __getitem__(self, key: Any) -> Any:
        if self.dtype.hasobject:
            raise InputError("it holds pickled objects: save plain numbers and strings instead")
        if isinstance(key, tuple) and not self._is_fortran:
            return self._read_rows(*key)
        mapped = np.memmap(
            self._file, self.dtype, "r", self._offset, self.shape, "F" if self._is_fortran else "C"
        )
        return np.array(mapped[key])

    def _read_rows(self, rows: NDArray[np.int32], columns: slice) -> NDArray[Any]:
        """Read some columns of some rows. A memory map would load megabytes around each piece."""
        pieces = np.empty((len(rows), columns.stop - columns.start), self.dtype)
        for piece, row in zip(pieces, rows.tolist(), strict=True):
            start = self._offset + (row * self.shape[1] + columns.start) * self.dtype.itemsize
            if os.preadv(self._file.fileno(), [piece.view(np.uint8).data], start) < piece.nbytes:
                raise EOFError("it is cut short")
        return pieces
