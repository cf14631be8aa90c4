"""Which chunks each end of a hop has sent, holds and lacks. There is no input or output here."""

from collections.abc import Callable
from typing import Annotated

from msgspec import Meta, Struct, field

from delta.model.chunkset import NO_CHUNKS, ChunkSet, Ranges
from delta.model.messages import End, Header, expected_chunks
from delta.runtime import metrics

MAX_WINDOW = 2048

DurableChunks = Callable[[], ChunkSet]


class Resume(Struct, frozen=True, tag="resume"):
    """The answer to the header: what is durable here, and what is still to be acked."""

    have: Ranges
    pending: Ranges = field(name="in_hand")
    # Beyond the window: how many chunks may wait there, unacked, for others to come.
    waiting: Annotated[int, Meta(ge=0, le=MAX_WINDOW)] = 0


class SenderAccount:
    """A sender's view of its receiver, for one connection. The receiver's word starts it."""

    def __init__(self, resume: Resume, window: int) -> None:
        self._window, self.waiting = window + resume.waiting, resume.waiting
        self.have = ChunkSet.from_ranges(resume.have)
        self.in_flight = ChunkSet.from_ranges(resume.pending)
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
        self.pending = NO_CHUNKS

    @property
    def missing(self) -> ChunkSet | None:
        """None while a live stream runs on."""
        wanted = expected_chunks(self.header, self.end)
        return None if wanted is None else self.not_received(wanted)

    @property
    def is_complete(self) -> bool:
        return self.missing == NO_CHUNKS

    def not_received(self, chunks: ChunkSet) -> ChunkSet:
        # In this order, since a chunk becomes durable before it leaves the hand.
        return chunks - self.pending - self._have()

    def resume(self) -> Resume:
        return Resume((self._have() - self.pending).ranges(), self.pending.ranges(), self._waiting)

    def take(self, index: int) -> bool:
        """Whether the chunk is new. If so, it is in hand until it is released."""
        if index in self.pending or index in self._have():
            return False
        self.pending |= ChunkSet.of(index)
        return True

    def release(self, index: int) -> None:
        self.pending -= ChunkSet.of(index)


def shot_mismatch(wanted: int | None, offered: int | None) -> str | None:
    """Return the objection if the two ends name different shots. None stands for any shot."""
    if None in (wanted, offered) or wanted == offered:
        return None
    return f"shot {wanted} was asked for, and it has {offered}: give all roles the same shot"
