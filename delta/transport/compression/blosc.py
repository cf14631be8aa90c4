"""Lossless compression of a chunk: Blosc frames, bit-shuffled, made and read on a thread pool."""

import struct
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from delta.config.placement import AffinitySettings
from delta.model.messages import ChunkData, Codec, Compressed, Header, checksum
from delta.placement.affinity import AffinityGroup

PIECE_BYTES = 2**18  # stays in a core's cache between the shuffle and the codec
LEVELS = {"lz4": 9, "zstd": 1}  # beyond these, noisy samples only take longer
SHUFFLED_TOGETHER = 8  # Blosc does not shuffle a frame whose samples are not a multiple of this
# Of a frame's header: the bytes that it holds, and the bytes that it takes.
FRAME = struct.Struct("<4xI4xI")

Bytes = NDArray[np.uint8]


class Compressor:
    """The threads share the pieces of one chunk, so chunks keep their order and none waits."""

    def __init__(self, settings: AffinitySettings) -> None:
        self._affinity = AffinityGroup.for_compression(settings)
        self._pool = ThreadPoolExecutor(
            self._affinity.count, "compression", self._affinity.bind_next
        )
        self._room: Bytes = np.empty(0, np.uint8)

    def compress(self, chunk_data: ChunkData, codec: Codec) -> ChunkData:
        """Samples that would not shrink stay as they are."""
        from numcodecs import blosc

        def squeeze(piece: NDArray[Any]) -> bytes:
            name, level = codec.encode(), LEVELS[codec]
            return bytes(blosc.compress(piece, name, level, blosc.BITSHUFFLE, PIECE_BYTES))

        samples = chunk_data.samples.reshape(-1)
        even = len(samples) - len(samples) % SHUFFLED_TOGETHER
        edges = sorted({*range(0, even, PIECE_BYTES // samples.itemsize), even, len(samples)})
        payload = b"".join(self._map(squeeze, [samples[a:b] for a, b in pairwise(edges)]))
        if len(payload) >= samples.nbytes:
            return chunk_data
        about = Compressed(codec, checksum(payload, chunk_data.chunk.index))
        return ChunkData(
            replace(chunk_data.chunk, compressed=about), np.frombuffer(payload, np.uint8)
        )

    def expand(self, header: Header, chunk_data: ChunkData) -> ChunkData | None:
        """The samples last until the next call. None if they are not those that were compressed."""
        if chunk_data.chunk.compressed is None:
            return chunk_data
        from numcodecs import blosc

        # The header fixes the size, whatever the frames claim.
        nbytes = header.chunk_bytes(chunk_data.chunk.n_samples)
        if len(self._room) < nbytes:
            self._room = np.empty(nbytes, np.uint8)
        try:
            frames = list(_frames(chunk_data.payload, self._room[:nbytes]))
            self._map(lambda frame: blosc.decompress(*frame), frames)
        except (ValueError, RuntimeError):
            return None
        return ChunkData.unpack(
            header, replace(chunk_data.chunk, compressed=None), self._room[:nbytes]
        )

    def close(self) -> None:
        self._pool.shutdown()

    def _map(self, work: Callable[[Any], Any], pieces: Sequence[Any]) -> list[Any]:
        """One task for each thread, since each hand-over costs a wait for the GIL."""
        size = -(-len(pieces) // self._affinity.count)
        shares = [pieces[first : first + size] for first in range(0, len(pieces), size)]
        tasks = [self._pool.submit(list, map(work, share)) for share in shares]
        for task in tasks:  # none may still write to the room when an error is raised
            task.exception()
        return [result for task in tasks for result in task.result()]


def _frames(payload: Bytes, room: Bytes) -> Iterator[tuple[Bytes, Bytes]]:
    """Each with its part of the room, which together they have to fill."""
    for _ in range(len(room) // PIECE_BYTES + 2):
        if len(payload) < FRAME.size:
            break
        holds, takes = FRAME.unpack_from(payload.data)
        if not (0 < holds <= len(room) and FRAME.size <= takes <= len(payload)):
            break
        yield payload[:takes], room[:holds]
        payload, room = payload[takes:], room[holds:]
    if len(payload) or len(room):
        raise ValueError("its frames do not add up to the chunk")
