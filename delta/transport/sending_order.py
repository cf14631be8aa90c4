"""Chooses which of the chunks that wait goes next."""

from collections.abc import Callable, Mapping
from math import inf

from delta.model.chunkset import ChunkSet
from delta.model.messages import ChunkData, Header

# It returns a chunk by its number, or None if that cannot be read.
ChunkReader = Callable[[int], ChunkData | None]


def read_oldest(waiting: ChunkSet, read: ChunkReader) -> ChunkData | None:
    """Read the chunk that goes next in a live stream without triage."""
    return read(waiting.first)


class SendingOrder:
    """The order of a stream's chunks: that of its header's ranking, of their scores, or of time."""

    def __init__(self, header: Header) -> None:
        order = header.ranking.order if header.ranking else []
        self._places = {index: place for place, index in enumerate(order)}

    def first_of(self, waiting: ChunkSet, scores: Mapping[int, float] | None = None) -> int:
        """Return the first of some chunks. `scores` has those of a live stream's that are known."""
        if self._places:
            return min(waiting, key=lambda index: self._places.get(index, inf))
        if scores:
            return max(waiting, key=lambda index: scores.get(index, -inf))
        return waiting.first
