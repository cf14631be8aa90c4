"""An array that lies in a file as plain bytes, and is read a slice at a time."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from delta.errors import InputError

# A line of up to this size is read whole, since a call for each part of it would take longer.
MAX_WHOLE_LINE_BYTES = 2**15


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
    record_bytes
        The distance between the values of the slowest index, if other data lie between them.
    """

    open_file: Callable[[], IO[bytes]]
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_fortran: bool = False
    record_bytes: int | None = None

    def __getitem__(self, key: Any) -> Any:
        if self.dtype.hasobject:
            raise InputError("it holds pickled objects: save plain numbers and strings instead")
        if not self.shape:
            return self._read_block([range(1)], (1,)).reshape(())
        ranges = as_ranges(key, self.shape)
        if self.is_fortran:
            return self._read_block(ranges[::-1], self.shape[::-1]).T
        return self._read_block(ranges, self.shape)

    @cached_property
    def _descriptor(self) -> int:
        return self.open_file().fileno()

    def _read_block(self, ranges: list[range], shape: tuple[int, ...]) -> NDArray[Any]:
        """Read these ranges of the array as it is stored, which is with the slowest index first."""
        if not all(ranges) or not self.dtype.itemsize:
            return np.zeros(tuple(map(len, ranges)), self.dtype)
        strides = [prod(shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(shape))]
        strides[0] = self.record_bytes or strides[0]
        # One read takes a stretch of this axis, with all of the later ones.
        axis = next(
            axis
            for axis, stride in enumerate(strides)
            if stride <= MAX_WHOLE_LINE_BYTES
            or tuple(map(len, ranges[axis + 1 :])) == shape[axis + 1 :]
        )
        outer, along = ranges[:axis], ranges[axis]
        nbytes = (len(along) - 1) * strides[axis] + prod(shape[axis + 1 :]) * self.dtype.itemsize
        pieces = np.empty((*map(len, outer), nbytes), np.uint8)
        starts = product(
            *(range(r.start * n, r.stop * n, n) for r, n in zip(outer, strides, strict=False))
        )
        base = self.offset + along.start * strides[axis]
        for piece, start in zip(pieces.reshape(-1, nbytes), starts, strict=True):
            self._read(base + sum(start), piece.data)
        block: NDArray[Any] = np.ndarray(
            (*pieces.shape[:-1], len(along), *shape[axis + 1 :]),
            self.dtype,
            pieces,
            strides=(*pieces.strides[:-1], *strides[axis:]),
        )
        inner: Any = (..., *(slice(r.start, r.stop) for r in ranges[axis + 1 :]))
        return np.asarray(block[inner])

    def _read(self, position: int, unread: memoryview) -> None:
        while (nbytes := os.preadv(self._descriptor, [unread], position)) < len(unread):
            if not nbytes:
                raise EOFError("it is cut short")
            unread = unread[nbytes:]
            position += nbytes


def as_ranges(key: Any, shape: tuple[int, ...]) -> list[range]:
    """Return the index of a `Sliceable` as a range for each axis."""
    slices = () if key is ... else key if isinstance(key, tuple) else (key,)
    slices += (slice(None),) * (len(shape) - len(slices))
    return [range(n)[part] for n, part in zip(shape, slices, strict=True)]
