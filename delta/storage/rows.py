"""A result's rows as the bytes of a file, and back."""

import os
from io import BufferedReader
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from delta.model.output import Output, pack

if TYPE_CHECKING:
    from delta.storage.mongo.gridfs_reader import Pieces

Rows = range | NDArray[np.integer[Any]]


def as_bytes(values: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def extents(offset: int, output: Output, rows: Rows) -> list[tuple[int, int]]:
    """The first byte and the length of each run of rows."""
    size = output.row_bytes
    return [(offset + first * size, count * size) for first, count in pack(np.asarray(rows), True)]


def read_rows(
    file: "BufferedReader | Pieces", offset: int, output: Output, rows: Rows
) -> NDArray[Any]:
    """From a file that holds a chunk's rows one after another, from `offset` on."""
    runs = extents(offset, output, rows)
    if isinstance(file, BufferedReader):
        descriptor = file.fileno()
        for start, nbytes in runs if len(runs) > 1 and hasattr(os, "posix_fadvise") else ():
            os.posix_fadvise(descriptor, start, nbytes, os.POSIX_FADV_WILLNEED)  # all at once
        pieces = [os.pread(descriptor, nbytes, start) for start, nbytes in runs]
    else:
        pieces = [file.read_at(start, nbytes) for start, nbytes in runs]
    if len(data := b"".join(pieces)) < len(rows) * output.row_bytes:
        raise OSError(f"{file.name} is cut short")
    return np.frombuffer(data, output.dtype).reshape(len(rows), *output.row_shape)
