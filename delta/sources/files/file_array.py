"""An array that lies in a file as plain bytes, and is read a slice at a time."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from delta.errors import InputError


@dataclass
class FileArray:
    """A `Sliceable` that reads from its file when it is indexed.

    It uses no memory map, because a file that is cut short under one kills the process.

    Attributes
    ----------
    open_file
        Returns the file, which must have a descriptor. It is called at the first read.
    offset
        The position of the first element in the file, in bytes.
    is_fortran
        Whether the first index varies fastest in the file.
    """

    open_file: Callable[[], IO[bytes]]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_fortran: bool

    def __getitem__(self, key: Any) -> Any:
        if self.dtype.hasobject:
            raise InputError("it holds pickled objects: save plain numbers and strings instead")
        if key is ... or len(self.shape) not in (1, 2):
            whole = self._read(0, np.empty(prod(self.shape), self.dtype))
            return whole.reshape(self.shape, order="F" if self.is_fortran else "C")[key]
        is_transposed = self.is_fortran and len(self.shape) == 2
        if isinstance(key, tuple):
            rows, columns = key
            if is_transposed:
                return self._read_lines(columns).T[rows]
            return self._read_pieces(rows.tolist(), columns)
        if not isinstance(key, slice):
            index = range(self.shape[0])[key]
            return self[index : index + 1][0]
        if is_transposed:
            return self._read_pieces(list(range(self.shape[1])), key).T
        return self._read_lines(key)

    @cached_property
    def _file(self) -> IO[bytes]:
        return self.open_file()

    @property
    def _stored_shape(self) -> tuple[int, ...]:
        """The shape with the slowest index first. A line is what one value of that index has."""
        return self.shape[::-1] if self.is_fortran else self.shape

    def _read_lines(self, lines: slice) -> NDArray[Any]:
        """Read a slice of whole lines."""
        n_lines, *line_shape = self._stored_shape
        start, stop, step = lines.indices(n_lines)
        out = np.empty((max(stop - start, 0), *line_shape), self.dtype)
        return self._read(start * prod(line_shape), out)[::step]

    def _read_pieces(self, lines: list[int], part: slice) -> NDArray[Any]:
        """Read the same slice of each of these lines."""
        length = self._stored_shape[1]
        start, stop, step = part.indices(length)
        pieces = np.empty((len(lines), max(stop - start, 0)), self.dtype)
        for piece, line in zip(pieces, lines, strict=True):
            self._read(line * length + start, piece)
        return pieces[:, ::step]

    def _read(self, first: int, out: NDArray[Any]) -> NDArray[Any]:
        """Fill the contiguous array `out` with the elements from number `first` on."""
        unread = out.reshape(-1).view(np.uint8).data
        position = self.offset + first * self.dtype.itemsize
        while len(unread):
            if not (nbytes := os.preadv(self._file.fileno(), [unread], position)):
                raise EOFError("it is cut short")
            unread = unread[nbytes:]
            position += nbytes
        return out
