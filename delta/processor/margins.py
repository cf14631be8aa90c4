"""Buffers chunks until their neighbours arrive, because filters need samples from either side.

Those samples are a chunk's margins. A chunk is settled once its ledger entry is final, and it is
acked only once every chunk that needs it is settled. So the sender, even a live one, still has
whatever a resuming processor needs for its margins.
"""

import threading
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from msgspec.structs import replace
from numpy.typing import NDArray

from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, ChunkMeta
from delta.model.timebase import Timebase

SPARE_WAITING = 8


class PaddedChunk(NamedTuple):
    """A chunk's samples together with its margins from the neighbouring chunks."""

    chunk: ChunkMeta
    pieces: list[NDArray[Any]]  # Arrays of (channel, time), in the order of time.
    n_before: int  # The number of samples of margin before the chunk.
    missing_neighbours: ChunkSet = NO_CHUNKS

    @property
    def data(self) -> ChunkData:
        """The chunk without its margins."""
        starts = accumulate((piece.shape[1] for piece in self.pieces), initial=0)
        by_start = dict(zip(starts, self.pieces, strict=False))
        return ChunkData(self.chunk, by_start[self.n_before])


class MarginBuffer:
    """Releases each chunk for work when its margins are there, and acks it when none needs it.

    One thread may call `put` and `finish`, and any thread may call `settle`.

    Parameters
    ----------
    timebase : Timebase
        The chunks of the stream.
    margin : int
        The number of samples that a chunk needs on either side.
    settled : ChunkSet
        The chunks that an earlier attempt has finished.
    ack : callable
        It is called with the number of each chunk that the sender may forget.
    read_stored : callable, optional
        It returns a settled chunk from the store, or None. Triage sends chunks out of order, so a
        neighbour may have come and gone long before.

    Attributes
    ----------
    have : ChunkSet
        The chunks that the sender need not send: those settled and not needed as margins.
    """

    def __init__(
        self,
        timebase: Timebase,
        margin: int,
        settled: ChunkSet,
        ack: Callable[[int], None],
        read_stored: Callable[[int], ChunkData | None] = lambda _index: None,
    ) -> None:
        self._timebase = timebase
        self._margin = margin
        self._ack = ack
        self._read_stored = read_stored
        self._margin_chunks = timebase.reach(margin)
        self._settled = settled
        self._started = settled
        self._buffered: dict[int, ChunkData] = {}  # In the order of arrival.
        self._given_up = NO_CHUNKS
        self._n_chunks: int | None = None  # The length of a live stream, once it has ended.
        self._lock = threading.Lock()
        # The unsettled chunks next to settled ones need those to be sent again, as their margins.
        edges = (i for first, last in settled.ranges() for i in (first - 1, last + 1) if i >= 0)
        needed = (
            self._neighbourhood(i) for i in edges if timebase.is_live or i < timebase.n_chunks
        )
        self.have = settled - ChunkSet.from_ranges((near[0], near[-1]) for near in needed)

    @property
    def max_waiting(self) -> int:
        """The number of chunks that may wait for neighbours before a missing one is given up.

        It is enough for the front of the stream, and for both ends of the range that a spool held.
        """
        return 6 * self._margin_chunks + SPARE_WAITING if self._margin_chunks else 0

    def put(self, chunk_data: ChunkData) -> list[PaddedChunk]:
        """Keep a chunk, without a copy, and return the chunks that can now be worked on."""
        index = chunk_data.chunk.index
        with self._lock:
            self._buffered[index] = chunk_data
            self._given_up -= ChunkSet.of(index)
            ready = self._take_ready()
            # A hole that many have passed is not filled soon. If it ever is, the chunks beside it
            # are filtered again at the end.
            while len(waiting := self._waiting()) > self.max_waiting:
                self._give_up_around(waiting[0])
                ready += self._take_ready()
            self._ack_unneeded()
        return ready

    def finish(self, n_chunks: int | None) -> list[PaddedChunk]:
        """End the stream, and return the remaining chunks with whatever margins they have.

        `n_chunks` is a live stream's length. With None, it ends with the highest chunk so far.
        """
        with self._lock:
            if self._timebase.is_live:
                highest_buffered = max(self._buffered, default=0)
                self._n_chunks = n_chunks or max(self._settled.extent, highest_buffered + 1)
            for index in self._waiting():
                self._give_up_around(index)
            ready = self._take_ready()
            self._ack_unneeded()
        return ready

    def settle(self, index: int) -> None:
        """Note that a chunk's ledger entry is final, and ack the chunks that none needs now."""
        with self._lock:
            self._settled |= ChunkSet.of(index)
            self._ack_unneeded()

    def _neighbourhood(self, index: int) -> range:
        """Return the numbers of a chunk and of the chunks that its margins reach into."""
        near = self._timebase.around(index, self._margin_chunks)
        return range(near.start, min(near.stop, self._n_chunks or near.stop))

    def _is_awaited(self, index: int) -> bool:
        """Return whether a chunk has yet to arrive."""
        return not (index in self._buffered or index in self._given_up or index in self.have)

    def _take_ready(self) -> list[PaddedChunk]:
        """Mark as started, and return, the chunks that await no more neighbours."""
        unstarted = sorted(index for index in self._buffered if index not in self._started)
        ready = [i for i in unstarted if not any(map(self._is_awaited, self._neighbourhood(i)))]
        self._started |= ChunkSet.of(*ready)
        return list(map(self._pad, ready))

    def _waiting(self) -> list[int]:
        """Return the buffered chunks that cannot be acked until more chunks arrive."""
        return [
            index
            for index in self._buffered
            if not self._is_neighbourhood_done(index, self._started)
        ]

    def _is_neighbourhood_done(self, index: int, done: ChunkSet) -> bool:
        """Return whether a chunk and all that need it are in `done` or have been given up."""
        return all(i in done or i in self._given_up for i in self._neighbourhood(index))

    def _give_up_around(self, index: int) -> None:
        """Stop waiting for the missing chunks that keep this one from being acked."""
        for neighbour in (i for i in self._neighbourhood(index) if i not in self._started):
            holes = self._neighbourhood(neighbour) if neighbour in self._buffered else [neighbour]
            self._given_up |= ChunkSet.of(*filter(self._is_awaited, holes))

    def _ack_unneeded(self) -> None:
        for index in [i for i in self._buffered if self._is_neighbourhood_done(i, self._settled)]:
            del self._buffered[index]
            self.have |= ChunkSet.of(index)
            self._ack(index)

    def _pad(self, index: int) -> PaddedChunk:
        near = self._neighbourhood(index)
        chunks = {i: self._buffered[i] for i in near if i in self._buffered}
        if chunks[index].chunk.score is not None:
            chunks |= {i: data for i in near if i not in chunks and (data := self._read_stored(i))}
        return pad_chunk(index, near, chunks, self._margin, self._timebase.chunk_size)


def pad_chunk(
    index: int, near: range, chunks: Mapping[int, ChunkData], margin: int, chunk_size: int
) -> PaddedChunk:
    """Return a chunk with up to `margin` samples on either side.

    `near` holds its number and those of the chunks that its margins reach into. A margin stops
    before the first of them that is not among `chunks`.
    """

    def one_margin(outwards: range) -> tuple[list[NDArray[Any]], ChunkSet]:
        """Return one margin's pieces, nearest first, and the missing chunk that cuts it short."""
        pieces: list[NDArray[Any]] = []
        n_needed = margin
        for neighbour in outwards:
            if neighbour not in chunks:
                return pieces, ChunkSet.of(neighbour)
            samples = chunks[neighbour].samples
            pieces.append(samples[:, :n_needed] if outwards.step > 0 else samples[:, -n_needed:])
            n_needed -= chunk_size
        return pieces, NO_CHUNKS

    chunk, samples = chunks[index]
    before, missing_before = one_margin(range(index - 1, near.start - 1, -1))
    after, missing_after = one_margin(range(index + 1, near.stop))
    n_before = sum(piece.shape[1] for piece in before)
    for other in (chunks[i].chunk for i in near if i in chunks):
        if other.absent:  # A filter would spread the values that stand in for absent samples.
            chunk = replace(chunk, absent=other.absent | chunk.absent)
    return PaddedChunk(
        chunk, [*before[::-1], samples, *after], n_before, missing_before | missing_after
    )
