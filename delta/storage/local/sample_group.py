"""The files of a run's samples as a Zarr group, which explains itself to a reader without Delta.

The group has two arrays with a file for each chunk. One holds the samples. The other, `length`,
says how many of each channel's samples are recorded ones, because any integer could be a sample.
"""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.model.messages import Header
from delta.model.output import Coordinate, Output
from delta.storage.local import shards
from delta.storage.record import Record
from delta.storage.rows import as_bytes

CHUNK = "chunk"
LENGTH = "length"
LENGTH_DTYPE = "<i4"
# zarr reads a shard in blocks. It takes as long over each block as over this many of its bytes.
MAX_BLOCK_BYTES = 2**18
# A file of the coordinate `time` has this many values, so that it stays valid as a live run grows.
TIMES_PER_FILE = 4096


def chunk_files(
    run_folder: Path, output: Output, chunk: int, samples: NDArray[Any], lengths: NDArray[np.int32]
) -> dict[Path, list[memoryview]]:
    """Return the paths and the bytes of one chunk's files, in the order in which to write them."""
    n_rows, n_columns = _block_shape(output.shape, samples.itemsize)
    size = n_rows * n_columns * samples.itemsize
    index = np.full((samples.nbytes // size, 2), size, "<u8")
    index[:, 0] = range(0, samples.nbytes, size)
    length_path = shards.group_path(run_folder, output) / LENGTH / f"c.{chunk}.0"
    return {
        shards.shard_path(run_folder, output, chunk, 0): [as_bytes(samples), as_bytes(index)],
        length_path: [as_bytes(lengths.astype(LENGTH_DTYPE))],
    }


def group_files(run_folder: Path, record: Record, output: Output) -> dict[Path, bytes]:
    """Return the paths and contents of the group's metadata and coordinate files, in order."""
    header = record.header
    coordinates = output.coordinates(header.channels) | _calibration(header)
    builder = shards.GroupBuilder(record)
    builder.add_coordinates(coordinates)
    builder.add_coordinates({"time": (CHUNK, _start_times(header), {"units": "s"})}, TIMES_PER_FILE)
    dims = (CHUNK, *output.dims)
    builder.add_array(
        LENGTH,
        dims[:2],
        shape=(record.n_chunks, output.n_rows),
        dtype=LENGTH_DTYPE,
        chunks=(1, output.n_rows),
        fill_value=0,
    )
    # The scale is not called scale_factor, for which xarray would turn the counts into floats.
    others = [name for name in (*coordinates, "time", LENGTH) if name not in dims]
    builder.add_array(
        output.name,
        dims,
        shape=(record.n_chunks, *output.shape),
        dtype=output.dtype,
        chunks=(1, *output.shape),
        block=(1, *_block_shape(output.shape, np.dtype(output.dtype).itemsize)),
        fill_value=output.fill_value,
        attributes={
            "units": output.unit,
            "sample_rate_hz": header.timebase.fs,
            "comment": (
                "A sample's time is time + sample, and its level is samples * scale - offset. "
                "Only the first `length` samples of a channel in a chunk are recorded ones."
            ),
            "coordinates": " ".join(others),
        },
    )
    return builder.files(shards.group_path(run_folder, output))


@cache
def _block_shape(shape: tuple[int, int], itemsize: int) -> tuple[int, int]:
    """Return the shape of the blocks that a chunk's bytes fall into, as they lie in the file.

    A block is either some whole rows or a part of one row, and it divides the chunk evenly.
    """
    n_rows, n_columns = shape
    max_samples = MAX_BLOCK_BYTES // itemsize
    if n_columns <= max_samples:
        candidates = range(min(max_samples // n_columns, n_rows), 0, -1)
        return next(rows for rows in candidates if n_rows % rows == 0), n_columns
    candidates = range(max_samples, max_samples // 8, -1)
    return 1, next((columns for columns in candidates if n_columns % columns == 0), n_columns)


def _calibration(header: Header) -> dict[str, Coordinate]:
    """Return the coordinates that turn samples into levels. Uncalibrated, they do nothing."""
    n_channels = len(header.channels)
    calibration = header.calibration
    scale = np.full(n_channels, calibration.volts_per_count if calibration else 1.0)
    offset = np.array(calibration.offset_v, float) if calibration else np.zeros(n_channels)
    return {
        "scale": ("channel", scale, {"units": "V/count" if calibration else "1"}),
        "offset": ("channel", offset, {"units": "V" if calibration else "a.u."}),
    }


def _start_times(header: Header) -> NDArray[np.float64]:
    """Return the time of each chunk's first sample, in s."""
    timebase = header.timebase
    return np.concatenate(
        [
            span.start_s + np.arange(0, span.n_samples, timebase.chunk_size) / timebase.fs
            for span in timebase.spans
        ]
    )
