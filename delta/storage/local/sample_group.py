"""The files of a run's samples as a Zarr group, which explains itself to a reader without Delta.

The group has two arrays with a file for each chunk. One holds the samples. The other, `length`,
says how many of each channel's samples are recorded ones, because any integer could be a sample.
"""

from functools import cache
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from delta.model.messages import Header
from delta.model.output import Coordinate, Output
from delta.storage.base import PartKey
from delta.storage.local import shards
from delta.storage.local.shard_file import ShardFile
from delta.storage.record import Record
from delta.storage.sectors import part_seed

CHUNK = "chunk"
LENGTH = "length"
LENGTH_DTYPE = "<i4"
# zarr reads a shard in whole blocks. But each costs it some time, and a page more in the file.
MAX_BLOCK_BYTES = 2**19
# A file of the coordinate `time` has this many values, so that it stays valid as a live run grows.
TIMES_PER_FILE = 4096


def chunk_shards(run_folder: Path, key: PartKey, started: float | None) -> list[ShardFile]:
    """Return the shards of one chunk's samples and of their lengths, in the run begun then."""
    assert started is not None, "format 1 has no samples"
    _, output, chunk, _ = key
    itemsize = np.dtype(output.dtype).itemsize
    block_bytes = prod(_block_shape(output.shape, itemsize)) * itemsize
    length_bytes = output.n_rows * np.dtype(LENGTH_DTYPE).itemsize
    return [
        ShardFile(
            shards.shard_path(run_folder, output, chunk, 0),
            output.nbytes,
            block_bytes,
            n_indexed=output.nbytes // block_bytes,
            seed=part_seed(started, output.name, chunk, 0),
        ),
        ShardFile(
            shards.group_path(run_folder, output) / f"{LENGTH}/c.{chunk}.0",
            length_bytes,
            length_bytes,
            n_indexed=1,
            seed=part_seed(started, f"{output.name}/{LENGTH}", chunk, 0),
        ),
    ]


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
        block=(1, output.n_rows),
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
