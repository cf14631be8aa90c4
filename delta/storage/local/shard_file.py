"""The bytes of a Zarr shard, which Delta writes and reads without the zarr library.

A shard is uncompressed. It holds each block of values followed by its CRC-32C, then the table of
`Sectors`, which Zarr readers pass over, and last Zarr's index of the blocks with its CRC-32C. A
shard of format 1 has only the blocks and the index.
"""

import os
from dataclasses import dataclass
from functools import cached_property
from io import BufferedReader
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from delta.model.checksums import ChecksumError
from delta.model.output import Output
from delta.runtime.files import DIRECT_ALIGNMENT
from delta.storage.rows import Rows, as_bytes, read_rows
from delta.storage.sectors import CRC_DTYPE, MISMATCH, Sectors

ABSENT = 2**64 - 1  # This marks a block that is not stored, in a shard's index.
INDEX_ENTRY_BYTES = 16
CRC_BYTES = CRC_DTYPE.itemsize
# After a block of this size, zeros fill the CRC up to a page. The next block then lies in the file
# as it does in memory, relative to the pages, which lets it go to the disk without a copy.
MIN_SPACED_BLOCK_BYTES = 2**17


@dataclass(frozen=True)
class ShardFile:
    """The place and the layout of one shard. A damaged one raises ChecksumError when it is read.

    Attributes
    ----------
    path : Path
        The file.
    nbytes : int
        The size of the values. The last block may be filled up with padding.
    block_bytes : int
        The size of a block, which Zarr calls an inner chunk.
    n_indexed : int
        The number of blocks in the index. Those after the last with any values are absent.
    seed : int or None
        The seed of the `Sectors`, or None in format 1.
    """

    path: Path
    nbytes: int
    block_bytes: int
    n_indexed: int
    seed: int | None

    @property
    def size(self) -> int:
        """The size of the file."""
        checksum_bytes = self._sectors.table_bytes + CRC_BYTES if self._sectors else 0
        return self._table_start + checksum_bytes + self.n_indexed * INDEX_ENTRY_BYTES

    def buffers(self, values: NDArray[Any], fill_value: complex = 0) -> list[bytes | memoryview]:
        """Return the file's bytes in pieces, without a copy of the values."""
        data, size = as_bytes(values), self.block_bytes
        n_padding = (self._n_blocks * size - len(data)) // values.itemsize
        padding = as_bytes(np.full(n_padding, fill_value, values.dtype))
        if self._sectors is None:
            return [data, padding, self._index()]
        table = self._sectors.table(data, padding)
        buffers: list[bytes | memoryview] = []
        for block, gap in enumerate(self._gaps(self._sectors, table)):
            buffers += [data[block * size : (block + 1) * size], gap]
        buffers.insert(-1, padding)
        return [*buffers, table, self._index()]

    def read(self, output: Output, rows: Rows, columns: range | None = None) -> NDArray[Any]:
        """Return some rows, or some columns of them, checked against their sectors' checksums."""
        with self.path.open("rb") as file:
            table = self._read_table(file)
            return read_rows(file, 0, output, rows, columns, self._sectors, table)

    def check(self) -> None:
        """Check every byte of the file, including those that only Zarr readers need."""
        with self.path.open("rb") as file:
            table = self._read_table(file)
            if sectors := self._sectors:
                found = b""
                one_block = Sectors(self.block_bytes, sectors.seed)
                for gap in self._gaps(sectors, table):
                    found += one_block.table(memoryview(file.read(self.block_bytes)))
                    if file.read(len(gap)) != gap or not table.startswith(found):
                        raise ChecksumError(MISMATCH)
            file.seek(self._table_start + len(table))
            if file.read() != self._index():
                raise ChecksumError("its index is wrong")

    @property
    def _n_blocks(self) -> int:
        return ceil(self.nbytes / self.block_bytes)

    @property
    def _gap_bytes(self) -> int:
        if self.seed is None:
            return 0
        is_spaced = self.block_bytes >= MIN_SPACED_BLOCK_BYTES
        return DIRECT_ALIGNMENT if is_spaced else CRC_BYTES

    @property
    def _table_start(self) -> int:
        return self._n_blocks * (self.block_bytes + self._gap_bytes)

    @cached_property
    def _sectors(self) -> Sectors | None:
        if self.seed is None:
            return None
        nbytes = self._n_blocks * self.block_bytes
        return Sectors(nbytes, self.seed, self.block_bytes, self._gap_bytes)

    def _gaps(self, sectors: Sectors, table: bytes) -> list[bytes]:
        """Return what follows each block."""
        crcs = sectors.block_crcs(table).tolist()
        return [crc.to_bytes(CRC_BYTES, "little").ljust(self._gap_bytes, b"\0") for crc in crcs]

    def _index(self) -> bytes:
        """Return the offset and the length of each block, as Zarr's sharding codec has them."""
        index = np.full((self.n_indexed, 2), ABSENT, "<u8")
        stored = index[: self._n_blocks]
        stored[:, 0] = range(0, self._table_start, self.block_bytes + self._gap_bytes)
        stored[:, 1] = self.block_bytes + (CRC_BYTES if self._sectors else 0)
        data = index.tobytes()
        return data + crc32c(data).to_bytes(CRC_BYTES, "little") if self._sectors else data

    def _read_table(self, file: BufferedReader) -> bytes:
        """Check the file's size, and return the table of checksums, which format 1 lacks."""
        size = os.fstat(file.fileno()).st_size
        if size != self.size:
            fault = "cut short" if size < self.size else "too long"
            raise ChecksumError(f"it is {fault}, with {size} bytes instead of {self.size}")
        if self._sectors is None:
            return b""
        return os.pread(file.fileno(), self._sectors.table_bytes, self._table_start)
