"""The files of one analysis as a Zarr group, with a shard for each part of each chunk.

The zarr library writes the metadata and coordinates. A shard is uncompressed, so it is just the
rows and a small index: workers write it as a plain file, without a copy and without that library.
"""

import warnings
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.model.output import Coordinate, Output, row_blocks
from delta.storage.record import Record
from delta.storage.rows import as_bytes

ABSENT = 2**64 - 1  # This marks a block that is not stored, in a shard's index.


def group_path(run_folder: Path, output: Output) -> Path:
    """Return the folder of an output's Zarr group."""
    return run_folder / f"{output.name}.zarr"


def shard_path(run_folder: Path, output: Output, chunk: int, part: int) -> Path:
    """Return the file that holds one part of an output for one chunk."""
    indices = [chunk, part] if output.over else [chunk]
    indices += [0] * len(output.axes)
    return group_path(run_folder, output) / output.name / ".".join(map(str, ("c", *indices)))


def shard_buffers(output: Output, values: NDArray[Any]) -> list[memoryview]:
    """Return a shard's bytes: the rows, NaN to fill the last block of rows, and the index."""
    n_blocks, rows = row_blocks(output.part_rows)
    n_rows = values.nbytes // output.row_bytes
    n_filled = ceil(n_rows / rows)
    size = rows * output.row_bytes
    padding = np.full(
        (n_filled * rows - n_rows, *output.row_shape), output.fill_value, output.dtype
    )
    index = np.full((n_blocks, 2), ABSENT, "<u8")
    index[:n_filled] = [(block * size, size) for block in range(n_filled)]
    return [as_bytes(array) for array in (values, padding, index)]


def group_files(run_folder: Path, record: Record, output: Output) -> dict[Path, bytes]:
    """Return the paths and contents of a group's metadata and coordinate files, in order."""
    coordinates = record.coordinates(output)
    n_blocks, rows = row_blocks(output.part_rows)
    dims = ("time", *output.dims)
    builder = GroupBuilder(record)
    builder.add_coordinates(coordinates)
    builder.add_array(
        output.name,
        dims,
        shape=(record.n_chunks, *output.shape),
        dtype=output.dtype,
        chunks=(1, *output.shape_of(n_blocks * rows)),
        block=(1, *output.shape_of(rows)),
        fill_value=output.fill_value,
        attributes={
            **output.attributes,
            "coordinates": " ".join(name for name in coordinates if name not in dims),
        },
    )
    return builder.files(group_path(run_folder, output))


class GroupBuilder:
    """Makes the metadata and coordinate files of one of a run's Zarr groups.

    It works in memory, because zarr passes each of its file operations to a thread.
    """

    def __init__(self, record: Record) -> None:
        import zarr

        self._buffers: dict[str, Any] = {}
        labels: dict[str, Any] = {"delta_format_version": record.version, "run_id": record.run_id}
        self._group = zarr.create_group(zarr.storage.MemoryStore(self._buffers), attributes=labels)

    def add_coordinates(
        self, coordinates: dict[str, Coordinate], values_per_file: int | None = None
    ) -> None:
        """Add coordinates with their values. By default, each is a single file."""
        for name, (dimension, values, attributes) in coordinates.items():
            self._group.create_array(
                name,
                shape=values.shape,
                chunks=(values_per_file or max(len(values), 1),),
                dtype=str if values.dtype.kind == "U" else values.dtype,
                dimension_names=[dimension],
                compressors=None,  # zarr would start threads to compress, which never end.
                attributes=dict(attributes),
                # Otherwise a live run's earlier file would stay in place.
                config={"write_empty_chunks": True},
            )[:] = values

    def add_array(
        self, name: str, dims: tuple[str, ...], block: tuple[int, ...] | None = None, **options: Any
    ) -> None:
        """Add the metadata of an uncompressed array, whose files Delta writes itself.

        With `block`, each file is a shard of blocks of that shape. The options are those of zarr's
        `create_array`.
        """
        from zarr.codecs import BytesCodec, ShardingCodec

        plain = BytesCodec(endian="little")
        self._group.create_array(
            name,
            serializer=(
                ShardingCodec(chunk_shape=block, codecs=[plain], index_codecs=[plain])
                if block
                else plain
            ),
            compressors=None,
            chunk_key_encoding={"name": "default", "separator": "."},
            dimension_names=dims,
            **options,
        )

    def files(self, folder: Path) -> dict[Path, bytes]:
        """Return the paths and contents of the files, for a group in this folder.

        The file that lists the others comes last, so write them in this order.
        """
        import zarr

        # xarray warns if consolidated metadata is missing, and zarr warns when it writes it.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
            zarr.consolidate_metadata(self._group.store)
        deepest_first = sorted(self._buffers, key=lambda key: -key.count("/"))
        return {folder / key: self._buffers[key].to_bytes() for key in deepest_first}
