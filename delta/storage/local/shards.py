"""One analysis as a Zarr group, with a shard for each part of each chunk.

The zarr library writes the metadata and coordinates. A shard is uncompressed, so it is just the
rows and a small index: workers write it as a plain file, without a copy and without that library.
"""

import warnings
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.model.output import Output, row_blocks
from delta.storage.record import Record
from delta.storage.rows import as_bytes

ABSENT = 2**64 - 1  # in a shard's index


def group_path(run_folder: Path, output: Output) -> Path:
    return run_folder / f"{output.name}.zarr"


def shard_path(run_folder: Path, output: Output, chunk: int, part: int) -> Path:
    indices = chunk, *[part] * bool(output.over), *[0] * len(output.axes)
    return group_path(run_folder, output) / output.name / ".".join(map(str, ("c", *indices)))


def shard_blocks(output: Output, values: NDArray[Any]) -> list[memoryview]:
    n_pieces, rows = row_blocks(output.part_rows)
    n_rows = values.nbytes // output.row_bytes
    filled, size = ceil(n_rows / rows), rows * output.row_bytes
    padding = np.full((filled * rows - n_rows, *output.row_shape), output.nan, output.dtype)
    index = np.full((n_pieces, 2), ABSENT, "<u8")
    index[:filled] = [(piece * size, size) for piece in range(filled)]
    return [as_bytes(array) for array in (values, padding, index)]


def group_files(run_folder: Path, record: Record, output: Output) -> dict[Path, bytes]:
    """The metadata and coordinates. The file that lists the others comes last."""
    import zarr

    # In memory, since zarr passes each of its many file operations to a thread.
    store = zarr.storage.MemoryStore(buffers := dict[str, Any]())
    about: dict[str, Any] = {"delta_format_version": record.version, "run_id": record.run_id}
    group = zarr.create_group(store, attributes=about)
    coordinates = record.coordinates(output)
    for name, (dimension, values, attributes) in coordinates.items():
        group.create_array(
            name,
            shape=values.shape,
            chunks=(max(len(values), 1),),
            dtype=str if values.dtype.kind == "U" else values.dtype,
            dimension_names=[dimension],
            attributes=dict(attributes),
            config={"write_empty_chunks": True},  # or a live run's earlier file would stay
        )[:] = values

    _create_results(group, output, (record.n_chunks, *output.shape), list(coordinates))
    with warnings.catch_warnings():  # xarray warns if it is missing, and zarr if it is there
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        zarr.consolidate_metadata(store)
    deepest_first = sorted(buffers, key=lambda key: -key.count("/"))
    return {group_path(run_folder, output) / key: buffers[key].to_bytes() for key in deepest_first}


def _create_results(
    group: Any, output: Output, shape: tuple[int, ...], coordinates: list[str]
) -> None:
    from zarr.codecs import BytesCodec, ShardingCodec

    n_pieces, rows = row_blocks(output.part_rows)
    dims = ("time", *output.dims)
    group.create_array(
        output.name,
        shape=shape,
        dtype=output.dtype,
        chunks=(1, *output.shape_of(n_pieces * rows)),
        serializer=ShardingCodec(
            chunk_shape=(1, *output.shape_of(rows)),
            codecs=[BytesCodec(endian="little")],
            index_codecs=[BytesCodec(endian="little")],
        ),
        compressors=None,
        fill_value=output.nan,
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=dims,
        attributes={
            **output.attributes,
            "coordinates": " ".join(name for name in coordinates if name not in dims),
        },
    )
