"""Checksums of a stored array, fine enough that a few rows are checked without reading the rest.

The array's bytes are cut into sectors, and a table holds a CRC-32C for each. docs/results.md gives
the format.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from delta.model.checksums import ChecksumError

# This is part of the stored format. It is the shortest length at which crc32c has its full speed.
# The library keeps the GIL for so short a time, which saves a switch of threads for each sector.
SECTOR_BYTES = 3 * 2**13
CRC_DTYPE = np.dtype("<u4")
MISMATCH = "its bytes do not match their checksum"


def part_seed(started: float, name: str, chunk: int, part: int) -> int:
    """Return the number that ties checksums to one part of one output, in the run begun then.

    The run's id is left out, because its folder may be renamed.
    """
    return crc32c(f"{started:.6f}/{name}/{chunk}/{part}".encode())


@dataclass(frozen=True)
class Sectors:
    """The division of an array's bytes into sectors, each of which has a checksum.

    An array may consist of equal blocks, whose last sectors are short. A sector's CRC covers its
    block up to the sector's end. So one pass gives each block's CRC too, which Zarr readers check.

    Attributes
    ----------
    nbytes : int
        The size of the array.
    seed : int
        The table holds each CRC XOR this number, so an array in another's place does not pass.
    block_bytes : int or None
        The size of a block, which divides `nbytes`. With None, the array is a single block.
    gap_bytes : int
        The distance in the file from one block's end to the next one's start.
    """

    nbytes: int
    seed: int
    block_bytes: int | None = None
    gap_bytes: int = 0

    @property
    def table_bytes(self) -> int:
        """The size of the table of checksums."""
        return self.nbytes // self._block_bytes * self._per_block * CRC_DTYPE.itemsize

    def table(self, data: memoryview, padding: memoryview | bytes = b"") -> bytes:
        """Return the table for an array's bytes. `padding` follows them, to fill the last block."""
        size, end = self._block_bytes, len(data)
        crcs = []
        for first in range(0, self.nbytes, size):
            block, crc = data[first : first + size], 0
            is_padded = first + size > end
            for start in range(0, size, SECTOR_BYTES):
                crc = crc32c(block[start : start + SECTOR_BYTES], crc)
                if is_padded and (beyond := first + start + SECTOR_BYTES - end) > 0:
                    crc = crc32c(padding[max(beyond - SECTOR_BYTES, 0) : beyond], crc)
                crcs.append(crc)
        return (np.array(crcs, CRC_DTYPE) ^ CRC_DTYPE.type(self.seed)).tobytes()

    def block_crcs(self, table: bytes) -> NDArray[np.uint32]:
        """Return the plain CRC-32C of each block."""
        last_sectors = np.frombuffer(table, CRC_DTYPE)[self._per_block - 1 :: self._per_block]
        return last_sectors ^ np.uint32(self.seed)

    def cover(self, ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Return the stretches of whole sectors that hold these rising ranges of the array.

        Both are lists of a first byte and a length. No stretch crosses the end of a block.
        """
        size = self._block_bytes
        bounds: list[list[int]] = []
        for start, stop in self._split_at_blocks(ranges):
            block = start - start % size
            start -= (start - block) % SECTOR_BYTES
            stop = min(stop + (block - stop) % SECTOR_BYTES, block + size)
            if bounds and block <= bounds[-1][0] and start <= bounds[-1][1]:
                bounds[-1][1] = stop
            else:
                bounds.append([start, stop])
        return [(start, stop - start) for start, stop in bounds]

    def position(self, start: int) -> int:
        """Return how far a byte of the array lies from the array's first byte, in the file."""
        return start + start // self._block_bytes * self.gap_bytes

    def check(self, table: bytes, start: int, stretch: memoryview) -> None:
        """Raise ChecksumError unless a stretch that `cover` gave is as it was written."""
        if len(table) != self.table_bytes:
            raise ChecksumError("its checksums are missing")
        crcs = np.frombuffer(table, CRC_DTYPE)
        block, in_block = divmod(start, self._block_bytes)
        first = block * self._per_block + in_block // SECTOR_BYTES
        last = first + ceil(len(stretch) / SECTOR_BYTES) - 1
        before = int(crcs[first - 1]) ^ self.seed if in_block else 0
        if crc32c(stretch, before) != int(crcs[last]) ^ self.seed:
            raise ChecksumError(MISMATCH)

    @property
    def _block_bytes(self) -> int:
        return self.block_bytes or self.nbytes

    @property
    def _per_block(self) -> int:
        return ceil(self._block_bytes / SECTOR_BYTES)

    def _split_at_blocks(self, ranges: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
        """Yield the start and stop of each range's share of each block."""
        size = self._block_bytes
        for start, nbytes in ranges:
            for block in range(start - start % size, start + nbytes, size):
                yield max(start, block), min(start + nbytes, block + size)
