"""Which chunks each end of a hop has sent, holds and lacks. There is no input or output here."""

from collections.abc import Callable

from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import End, Header, expected_chunks
from delta.runtime import metrics
from delta.transport.network.control import Resume

DurableChunks = Callable[[], ChunkSet]


class SenderAccount:
    """A sender's view of its receiver, for one connection. The receiver's word starts it."""

    def __init__(self, resume: Resume, window: int) -> None:
        self._window, self.waiting = window + resume.waiting, resume.waiting
        self.have = ChunkSet.from_ranges(resume.have)
        self.in_flight = ChunkSet.from_ranges(resume.in_hand)
        metrics.QUEUE.follow("unacked", lambda: len(self.in_flight))

    @property
    def covered(self) -> ChunkSet:
        """What need not be sent."""
        return self.have | self.in_flight

    def has_room(self, allowance: int) -> bool:
        return len(self.in_flight) < self._window + allowance

    def send(self, index: int) -> None:
        self.in_flight |= ChunkSet.of(index)

    def ack(self, index: int) -> None:
        self.have |= ChunkSet.of(index)
        self.in_flight -= ChunkSet.of(index)


class ReceiverAccount:
    """A receiver's account, over all its connections. Its owner says what is durable."""

    def __init__(
        self, header: Header, end: End | None, have: DurableChunks, waiting: int = 0
    ) -> None:
        self.header, self.end, self._have, self._waiting = header, end, have, waiting
        self.in_hand = NO_CHUNKS

    @property
    def lacking(self) -> ChunkSet | None:
        """None while a live stream runs on."""
        wanted = expected_chunks(self.header, self.end)
        return None if wanted is None else self.not_here(wanted)

    @property
    def is_whole(self) -> bool:
        return self.lacking == NO_CHUNKS

    def not_here(self, chunks: ChunkSet) -> ChunkSet:
        # In this order, since a chunk becomes durable before it leaves the hand.
        return chunks - self.in_hand - self._have()

    def resume(self) -> Resume:
        return Resume((self._have() - self.in_hand).ranges(), self.in_hand.ranges(), self._waiting)

    def take(self, index: int) -> bool:
        """Whether the chunk is new. If so, it is in hand until it is released."""
        if index in self.in_hand or index in self._have():
            return False
        self.in_hand |= ChunkSet.of(index)
        return True

    def release(self, index: int) -> None:
        self.in_hand -= ChunkSet.of(index)
