"""Conversion between the rows of a result and the bytes of a file."""

import os
from io import BufferedReader
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from delta.model.output import Output, run_length_encode

Rows = range | NDArray[np.integer[Any]]


class RandomAccessFile(Protocol):
    """A file that is not on a file system, and can be read at any position."""

    @property
    def name(self) -> str:
        """The file's name, for messages."""

    def read_at(self, position: int, nbytes: int) -> bytes:
        """Return `nbytes` from this position on, or fewer if the file ends first."""


def as_bytes(values: NDArray[Any]) -> memoryview:
    """Return an array's bytes in C order, without a copy if it is contiguous."""
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def byte_ranges(
    offset: int, output: Output, rows: Rows, columns: range | None = None
) -> list[tuple[int, int]]:
    """Return the first byte and the length of each stretch of a file that holds these rows.

    `columns` selects a part of each row, for an output whose rows have one axis.
    """
    size = output.row_bytes
    if columns is not None and len(columns) < output.axis.count:
        itemsize = np.dtype(output.dtype).itemsize
        start = offset + columns.start * itemsize
        return [(start + int(row) * size, len(columns) * itemsize) for row in rows]
    return [
        (offset + first * size, count * size)
        for first, count in run_length_encode(np.asarray(rows), True)
    ]


def read_rows(
    file: BufferedReader | RandomAccessFile,
    offset: int,
    output: Output,
    rows: Rows,
    columns: range | None = None,
) -> NDArray[Any]:
    """Read rows of an output from a file that holds them one after another from byte `offset`."""
    ranges = byte_ranges(offset, output, rows, columns)
    if isinstance(file, BufferedReader):
        descriptor = file.fileno()
        if len(ranges) > 1 and hasattr(os, "posix_fadvise"):
            # Announce all ranges first, so that the system fetches them at the same time.
            for start, nbytes in ranges:
                os.posix_fadvise(descriptor, start, nbytes, os.POSIX_FADV_WILLNEED)
        pieces = [os.pread(descriptor, nbytes, start) for start, nbytes in ranges]
    else:
        pieces = [file.read_at(start, nbytes) for start, nbytes in ranges]
    data = b"".join(pieces)
    if len(data) < sum(nbytes for _, nbytes in ranges):
        raise OSError(f"{file.name} is cut short")
    row_shape = output.row_shape if columns is None else (len(columns),)
    return np.frombuffer(data, output.dtype).reshape(len(rows), *row_shape)
