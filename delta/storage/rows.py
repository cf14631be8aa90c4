"""Conversion between the rows of a result and the bytes of a file."""

import os
from io import BufferedReader
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from delta.model.checksums import ChecksumError
from delta.model.output import Output, run_length_encode
from delta.storage.sectors import Sectors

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
    offset: int,
    output: Output,
    rows: Rows,
    columns: range | None = None,
    sectors: Sectors | None = None,
) -> list[tuple[int, int]]:
    """Return the first byte and the length of each stretch of a file that `read_rows` reads."""
    ranges = _ranges_in_array(output, rows, columns)
    return _in_file(offset, sectors.cover(ranges) if sectors else ranges, sectors)


def read_rows(
    file: BufferedReader | RandomAccessFile,
    offset: int,
    output: Output,
    rows: Rows,
    columns: range | None = None,
    sectors: Sectors | None = None,
    table: bytes = b"",
) -> NDArray[Any]:
    """Read rows of an output from a file that holds them one after another from byte `offset`.

    `columns` selects a part of each row, for an output whose rows have one axis. With `sectors`,
    what is read is checked against the `table` of checksums. A file that is too short, or does not
    match, raises ChecksumError.
    """
    wanted = _ranges_in_array(output, rows, columns)
    stretches = sectors.cover(wanted) if sectors else wanted
    row_shape = output.row_shape if columns is None else (len(columns),)
    values = np.empty((len(rows), *row_shape), output.dtype)
    unfilled = as_bytes(values)
    pending = wanted[::-1]
    in_file = _in_file(offset, stretches, sectors)
    _announce(file, in_file)
    for (first, size), (position, _) in zip(stretches, in_file, strict=True):
        start, nbytes = pending[-1]
        is_all_wanted = start == first and nbytes >= size  # It then goes straight to its place.
        content = unfilled[:size] if is_all_wanted else np.empty(size, np.uint8).data
        if _read_into(file, position, content) < size:
            raise ChecksumError("it is cut short")
        if sectors:
            sectors.check(table, first, content)
        while pending and pending[-1][0] < first + size:
            start, nbytes = pending.pop()
            piece = content[start - first : start - first + nbytes]
            if not is_all_wanted:
                unfilled[: len(piece)] = piece
            unfilled = unfilled[len(piece) :]
            if len(piece) < nbytes:  # The rest is in the next block.
                pending.append((start + len(piece), nbytes - len(piece)))
    return values


def _ranges_in_array(output: Output, rows: Rows, columns: range | None) -> list[tuple[int, int]]:
    """Return the first byte and the length of each stretch of an array that holds these rows."""
    size = output.row_bytes
    if columns is not None and len(columns) < output.axis.count:
        itemsize = np.dtype(output.dtype).itemsize
        start = columns.start * itemsize
        return [(start + int(row) * size, len(columns) * itemsize) for row in rows if columns]
    runs = run_length_encode(np.asarray(rows), True)
    return [(first * size, count * size) for first, count in runs]


def _in_file(
    offset: int, ranges: list[tuple[int, int]], sectors: Sectors | None
) -> list[tuple[int, int]]:
    return [(offset + (sectors.position(start) if sectors else start), n) for start, n in ranges]


def _announce(file: BufferedReader | RandomAccessFile, ranges: list[tuple[int, int]]) -> None:
    """Tell the system of all ranges that will be read, so that it fetches them at the same time."""
    if isinstance(file, BufferedReader) and len(ranges) > 1 and hasattr(os, "posix_fadvise"):
        for start, nbytes in ranges:
            os.posix_fadvise(file.fileno(), start, nbytes, os.POSIX_FADV_WILLNEED)


def _read_into(file: BufferedReader | RandomAccessFile, position: int, buffer: memoryview) -> int:
    """Fill a buffer from this position on, and return the number of bytes that there were."""
    if isinstance(file, BufferedReader):
        return os.preadv(file.fileno(), [buffer], position)
    data = file.read_at(position, len(buffer))
    buffer[: len(data)] = data
    return len(data)
