"""Compression of a chunk as shuffled Blosc frames, on a pool of threads."""

import struct
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from delta.config.placement import AffinitySettings
from delta.model.checksums import checksum
from delta.model.messages import ChunkData, Codec, Compressed, Header
from delta.placement.affinity import AffinityGroup
from delta.runtime.buffers import Allocator, new_bytes
from delta.transport.compression.quantiser import TABLE_ROWS, Quantised, code_type

TABLE_BYTES_PER_CHANNEL = 8 * TABLE_ROWS  # A rounded chunk begins with a table of doubles.
PIECE_BYTES = 2**18  # A piece stays in a core's cache between the shuffle and the codec.
LEVELS = {"lz4": 9, "zstd": 1}  # On noisy samples, higher levels only take longer.
SHUFFLE_MULTIPLE = 8  # Blosc shuffles a frame only if its number of samples is a multiple of this.
# This reads a frame's uncompressed size and its compressed size from its header.
FRAME_HEADER = struct.Struct("<4xI4xI")

Bytes = NDArray[np.uint8]


class Compressor:
    """Compresses and decompresses chunks, one at a time, on several threads.

    The threads share the pieces of one chunk, so chunks keep their order and none has to wait.
    """

    def __init__(self, settings: AffinitySettings) -> None:
        self._affinity = AffinityGroup.for_compression(settings)
        self._pool = ThreadPoolExecutor(
            self._affinity.count, "compression", self._affinity.bind_next
        )

    def compress(self, chunk_data: ChunkData, codec: Codec) -> ChunkData:
        """Return the chunk compressed, or unchanged if it would not shrink."""
        from numcodecs import blosc

        return _if_smaller(
            chunk_data, codec, self._frames(chunk_data.samples, codec, blosc.BITSHUFFLE)
        )

    def compress_rounded(self, chunk_data: ChunkData, quantised: Quantised) -> ChunkData:
        """Do the same for a chunk that is restored from `quantised`, which travels in its place."""
        from numcodecs import blosc

        # The codes are small numbers, which zstd packs best as whole bytes.
        frames = self._frames(quantised.codes, "zstd", blosc.SHUFFLE)
        return _if_smaller(chunk_data, "rounded", quantised.table.astype("<f8").tobytes() + frames)

    def decompress(
        self, header: Header, chunk_data: ChunkData, allocate: Allocator = new_bytes
    ) -> ChunkData | None:
        """Return the chunk's samples, in memory from `allocate`, or None if they are corrupt."""
        chunk, payload = chunk_data.chunk, chunk_data.payload
        if chunk.compressed is None:
            return chunk_data
        # The header fixes the size, whatever the frames claim.
        out = allocate(header.chunk_bytes(chunk.n_samples))
        try:
            if chunk.compressed.codec == "rounded":
                table, frames = np.split(payload, [TABLE_BYTES_PER_CHANNEL * len(header.channels)])
                codes = header.samples_in(self._expand(frames, new_bytes(len(out))))
                quantised = Quantised(
                    table.view("<f8").reshape(TABLE_ROWS, -1), codes.view(code_type(header.dtype))
                )
                quantised.restore(header.dtype, header.samples_in(out))
            else:
                self._expand(payload, out)
        except (ValueError, RuntimeError):
            return None
        return ChunkData.unpack(header, replace(chunk, compressed=None), out)

    def close(self) -> None:
        """End the threads."""
        self._pool.shutdown()

    def _frames(self, values: NDArray[Any], codec: str, shuffle: int) -> bytes:
        """Return an array as one Blosc frame after another."""
        from numcodecs import blosc

        def compress_piece(piece: NDArray[Any]) -> bytes:
            return bytes(blosc.compress(piece, codec.encode(), LEVELS[codec], shuffle, PIECE_BYTES))

        values = values.reshape(-1)
        n_shuffled = len(values) - len(values) % SHUFFLE_MULTIPLE
        edges = sorted(
            {*range(0, n_shuffled, PIECE_BYTES // values.itemsize), n_shuffled, len(values)}
        )
        return b"".join(self._map(compress_piece, [values[a:b] for a, b in pairwise(edges)]))

    def _expand(self, frames: Bytes, out: Bytes) -> Bytes:
        """Fill `out` from frames and return it, or raise ValueError or RuntimeError."""
        from numcodecs import blosc

        self._map(lambda frame: blosc.decompress(*frame), list(_split_frames(frames, out)))
        return out

    def _map(self, work: Callable[[Any], Any], pieces: Sequence[Any]) -> list[Any]:
        """Apply `work` to each piece, in one task a thread, because each task waits for the GIL."""
        size = ceil(len(pieces) / self._affinity.count)
        batches = [pieces[first : first + size] for first in range(0, len(pieces), size)]
        tasks = [self._pool.submit(list, map(work, batch)) for batch in batches]
        for task in tasks:  # No task may still write to the buffer when an error is raised.
            task.exception()
        return [result for task in tasks for result in task.result()]


def _if_smaller(chunk_data: ChunkData, codec: Codec, payload: bytes) -> ChunkData:
    """Return the chunk with this payload in place of its samples, unless that is no smaller."""
    if len(payload) >= chunk_data.samples.nbytes:
        return chunk_data
    compressed = Compressed(codec, checksum(payload, chunk_data.chunk.index))
    return ChunkData(
        replace(chunk_data.chunk, compressed=compressed), np.frombuffer(payload, np.uint8)
    )


def _split_frames(payload: Bytes, out: Bytes) -> Iterator[tuple[Bytes, Bytes]]:
    """Yield each frame with its part of `out`. Raise ValueError unless they fill it exactly."""
    for _ in range(len(out) // PIECE_BYTES + 2):
        if len(payload) < FRAME_HEADER.size:
            break
        raw_size, frame_size = FRAME_HEADER.unpack_from(payload.data)
        if not (0 < raw_size <= len(out) and FRAME_HEADER.size <= frame_size <= len(payload)):
            break
        yield payload[:frame_size], out[:raw_size]
        payload = payload[frame_size:]
        out = out[raw_size:]
    if len(payload) or len(out):
        raise ValueError("its frames do not add up to the chunk")
