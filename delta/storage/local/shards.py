"""The files of one analysis as a Zarr group, with a shard for each part of each chunk.

The zarr library writes the metadata and coordinates. Workers write each shard as a plain file,
without a copy and without that library.
"""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from delta.model.output import Coordinate, Output, row_blocks
from delta.storage.base import PartKey
from delta.storage.local.shard_file import ShardFile
from delta.storage.record import Record
from delta.storage.sectors import part_seed


def group_path(run_folder: Path, output: Output) -> Path:
    """Return the folder of an output's Zarr group."""
    return run_folder / f"{output.name}.zarr"


def shard_path(run_folder: Path, output: Output, chunk: int, part: int) -> Path:
    """Return the file that holds one part of an output for one chunk."""
    indices = [chunk, part] if output.over else [chunk]
    indices += [0] * len(output.axes)
    return group_path(run_folder, output) / output.name / ".".join(map(str, ("c", *indices)))


def result_shard(run_folder: Path, key: PartKey, started: float | None) -> ShardFile:
    """Return the shard of one part of a result. `started` is the run's, or None in format 1."""
    _, output, chunk, part = key
    n_blocks, rows = row_blocks(output.part_rows)
    seed = None if started is None else part_seed(started, output.name, chunk, part)
    path = shard_path(run_folder, output, chunk, part)
    return ShardFile(path, key.nbytes, rows * output.row_bytes, n_blocks, seed)


def chunks_of_other_size(first: ShardFile, chunks: Iterable[int]) -> set[int]:
    """Return the chunks whose shard is absent, or differs in size from `first`, that of chunk 0."""
    # Paths are put together as text, since pathlib would take longer than the file system does.
    prefix, suffix = str(first.path.with_name("c.")), first.path.name.removeprefix("c.0")
    size = first.size

    def is_there(chunk: int) -> bool:
        try:
            return os.stat(f"{prefix}{chunk}{suffix}").st_size == size  # noqa: PTH116
        except FileNotFoundError:
            return False

    return {chunk for chunk in chunks if not is_there(chunk)}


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
        from zarr.codecs import Crc32cCodec

        self._checksums = [Crc32cCodec()] if record.has_checksums else []
        self._buffers: dict[str, Any] = {}
        self._names: dict[str, Any] = {}
        labels: dict[str, Any] = {"delta_format_version": record.version, "run_id": record.run_id}
        self._group = zarr.create_group(zarr.storage.MemoryStore(self._buffers), attributes=labels)

    def add_coordinates(
        self, coordinates: dict[str, Coordinate], values_per_file: int | None = None
    ) -> None:
        """Add coordinates with their values. By default, each is a single file.

        Names are listed in the group's attributes too, since tensorstore reads no arrays of text.
        """
        for name, (dimension, values, attributes) in coordinates.items():
            is_text = values.dtype.kind == "U"
            if is_text:
                self._names[f"{name}_names"] = values.tolist()
            self._group.create_array(
                name,
                shape=values.shape,
                chunks=(values_per_file or max(len(values), 1),),
                dtype=str if is_text else values.dtype,
                dimension_names=[dimension],
                # zarr would start threads to compress, which never end.
                compressors=self._checksums,
                attributes=dict(attributes),
                # Otherwise a live run's earlier file would stay in place.
                config={"write_empty_chunks": True},
            )[:] = values

    def add_array(
        self, name: str, dims: tuple[str, ...], block: tuple[int, ...], **options: Any
    ) -> None:
        """Add the metadata of an uncompressed array, whose files Delta writes itself.

        Each file is a shard of blocks of the shape `block`. The options are those of zarr's
        `create_array`.
        """
        from zarr.codecs import BytesCodec, ShardingCodec

        codecs: list[Any] = [BytesCodec(endian="little"), *self._checksums]
        self._group.create_array(
            name,
            serializer=ShardingCodec(chunk_shape=block, codecs=codecs, index_codecs=codecs),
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

        self._group.update_attributes(self._names)
        # xarray warns if consolidated metadata is missing, and zarr warns when it writes it.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
            zarr.consolidate_metadata(self._group.store)
        deepest_first = sorted(self._buffers, key=lambda key: -key.count("/"))
        return {folder / key: self._buffers[key].to_bytes() for key in deepest_first}
