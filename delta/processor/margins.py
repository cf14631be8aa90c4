"""A filter needs samples from the chunks on either side, so chunks wait here for one another.

A chunk is acked only once every chunk that needs it is settled. Whatever a processor that resumes
needs for its margins, the sender therefore still has, even a live one.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace
from numpy.typing import NDArray

from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, ChunkMeta
from delta.model.timebase import Timebase

SPARE_WAITING = 8


class PaddedChunk(NamedTuple):
    """A chunk with its margins, in pieces that follow one another."""

    chunk: ChunkMeta
    pieces: list[NDArray[Any]]
    n_before: int
    lacks: ChunkSet = NO_CHUNKS  # neighbours that did not come


class MarginBuffer:
    """One thread puts, and any may settle."""

    def __init__(
        self, timebase: Timebase, margin: int, settled: ChunkSet, ack: Callable[[int], None]
    ) -> None:
        self._timebase, self._margin, self._ack = timebase, margin, ack
        self._reach = -(-margin // timebase.chunk_size)
        self._settled = self._begun = settled
        self._held: dict[int, ChunkData] = {}  # oldest first
        self._given_up = NO_CHUNKS
        self._n_chunks: int | None = None  # of a live stream that has ended
        self._lock = threading.Lock()
        edges = (i for first, last in settled.ranges() for i in (first - 1, last + 1) if i >= 0)
        wanted = (self._near(i) for i in edges if timebase.is_live or i < timebase.n_chunks)
        # What the sender need not send.
        self.have = settled - ChunkSet.from_ranges((near[0], near[-1]) for near in wanted)

    @property
    def max_waiting(self) -> int:
        """Enough for the stream's front, and for both ends of what a spool had left."""
        return self._reach and 6 * self._reach + SPARE_WAITING

    def put(self, chunk_data: ChunkData) -> list[PaddedChunk]:
        """Returns the chunks that can now be worked on."""
        index = chunk_data.chunk.index
        with self._lock:
            self._held[index] = ChunkData(chunk_data.chunk, chunk_data.samples.copy())
            self._given_up -= ChunkSet.of(index)
            ready = self._take_ready()
            # Senders send the lowest first, so a hole that many have passed will not be filled.
            while len(waiting := self._waiting()) > self.max_waiting:
                self._give_up_around(waiting[0])
                ready += self._take_ready()
            self._release()
        return ready

    def finish(self, n_chunks: int | None) -> list[PaddedChunk]:
        """No more will come. Without `n_chunks`, a live stream ends with the latest."""
        with self._lock:
            if self._timebase.is_live:
                self._n_chunks = n_chunks or max(
                    self._settled.extent, max(self._held, default=0) + 1
                )
            for index in self._waiting():
                self._give_up_around(index)
            ready = self._take_ready()
            self._release()
        return ready

    def settle(self, index: int) -> None:
        with self._lock:
            self._settled |= ChunkSet.of(index)
            self._release()

    def _near(self, index: int) -> range:
        near = self._timebase.around(index, self._reach)
        return range(near.start, min(near.stop, self._n_chunks or near.stop))

    def _is_awaited(self, index: int) -> bool:
        return not (index in self._held or index in self._given_up or index in self.have)

    def _take_ready(self) -> list[PaddedChunk]:
        fresh = sorted(index for index in self._held if index not in self._begun)
        ready = [i for i in fresh if not any(map(self._is_awaited, self._near(i)))]
        self._begun |= ChunkSet.of(*ready)
        return list(map(self._block, ready))

    def _waiting(self) -> list[int]:
        """Those that cannot be acked until more come."""
        return [index for index in self._held if not self._is_past(index, self._begun)]

    def _is_past(self, index: int, done: ChunkSet) -> bool:
        return all(i in done or i in self._given_up for i in self._near(index))

    def _give_up_around(self, index: int) -> None:
        for needy in (i for i in self._near(index) if i not in self._begun):
            holes = self._near(needy) if needy in self._held else [needy]
            self._given_up |= ChunkSet.of(*filter(self._is_awaited, holes))

    def _release(self) -> None:
        for index in [i for i in self._held if self._is_past(i, self._settled)]:
            del self._held[index]
            self.have |= ChunkSet.of(index)
            self._ack(index)

    def _block(self, index: int) -> PaddedChunk:
        near, (chunk, samples) = self._near(index), self._held[index]
        before, lacks_before = self._side(range(index - 1, near.start - 1, -1))
        after, lacks_after = self._side(range(index + 1, near.stop))
        n_before = sum(piece.shape[1] for piece in before)
        for other in (self._held[i].chunk for i in near if i in self._held):
            if other.absent:  # a filter would spread what stands in for those samples
                chunk = replace(chunk, absent=other.absent | chunk.absent)
        return PaddedChunk(
            chunk, [*before[::-1], samples, *after], n_before, lacks_before | lacks_after
        )

    def _side(self, outwards: range) -> tuple[list[NDArray[Any]], ChunkSet]:
        pieces: list[NDArray[Any]] = []
        left = self._margin
        for index in outwards:
            if index not in self._held:
                return pieces, ChunkSet.of(index)
            samples = self._held[index].samples
            pieces.append(samples[:, :left] if outwards.step > 0 else samples[:, -left:])
            left -= self._timebase.chunk_size
        return pieces, NO_CHUNKS
