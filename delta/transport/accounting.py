"""Tracks which chunks each end of a hop has sent, received and stored. It does no I/O."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from delta.model.chunkset import NO_CHUNKS, ChunkSet, Ranges
from delta.model.messages import End, Header, expected_chunks
from delta.runtime import metrics

MAX_WINDOW = 2048

# This returns the chunks that the receiving role has stored or spooled, and cannot lose.
DurableChunks = Callable[[], ChunkSet]


class Sharing(NamedTuple):
    """How one of several receivers shares a stream with the others.

    Attributes
    ----------
    others
        A function that returns the chunks that other receivers have yet to store.
    reach
        How many chunks on either side of its own a receiver needs, for their margins.
    """

    others: Callable[[], ChunkSet]
    reach: int


class Resume(Struct, frozen=True, tag="resume"):
    """The receiver's reply to a header: the chunks that it has stored, and those in progress."""

    have: Ranges
    pending: Ranges = field(name="in_hand")
    # This many chunks beyond the window may stay unacked until other chunks have come.
    waiting: Annotated[int, Meta(ge=0, le=MAX_WINDOW)] = 0
    # These are the fields of `Sharing`. For these chunks, `have` and acks say only "not for me".
    others: Ranges | None = None
    reach: Annotated[int, Meta(ge=0, le=MAX_WINDOW)] = 0


class SenderAccount:
    """A sender's record of the chunks that are acked or in flight on one connection.

    It starts from the receiver's `Resume`, because only the receiver knows what it lacks.
    """

    def __init__(self, resume: Resume, window: int) -> None:
        self._window = window + resume.waiting
        self.waiting = resume.waiting
        self.have = ChunkSet.from_ranges(resume.have)
        self.in_flight = ChunkSet.from_ranges(resume.pending)
        metrics.QUEUE.set_function("unacked", lambda: len(self.in_flight))

    @property
    def covered(self) -> ChunkSet:
        """The chunks that need not be sent, because they are acked or in flight."""
        return self.have | self.in_flight

    def has_room(self, extra_window: int) -> bool:
        """Return whether one more chunk fits into the window, widened by `extra_window` chunks."""
        return len(self.in_flight) < self._window + extra_window

    def send(self, index: int) -> None:
        """Record that a chunk is in flight."""
        self.in_flight |= ChunkSet.of(index)

    def ack(self, index: int) -> None:
        """Record that the receiver has acknowledged a chunk."""
        self.have |= ChunkSet.of(index)
        self.in_flight -= ChunkSet.of(index)


class ReceiverAccount:
    """A receiver's record of the chunks that it has received, over all its connections.

    A chunk is `pending` from its arrival until its ack. The function `have` tells which chunks are
    durable.
    """

    def __init__(
        self,
        header: Header,
        end: End | None,
        have: DurableChunks,
        waiting: int = 0,
        sharing: Sharing | None = None,
    ) -> None:
        self._sharing = sharing
        self.header = header
        self.end = end
        self._have = have
        self._waiting = waiting
        self.pending = NO_CHUNKS

    @property
    def missing(self) -> ChunkSet | None:
        """The chunks that are still to come, or None while a live stream has not ended."""
        wanted = expected_chunks(self.header, self.end)
        return None if wanted is None else self.not_received(wanted)

    @property
    def is_complete(self) -> bool:
        """Whether every chunk that the sender can give has been received."""
        return self.missing == NO_CHUNKS

    def not_received(self, chunks: ChunkSet) -> ChunkSet:
        """Return those of `chunks` that are neither pending nor durable."""
        # The order matters, because another thread makes a chunk durable before it releases it.
        return chunks - self.pending - self._have()

    def resume(self) -> Resume:
        """Return the message that tells a sender which chunks to leave out."""
        resume = Resume(
            (self._have() - self.pending).ranges(), self.pending.ranges(), self._waiting
        )
        if self._sharing:
            return replace(
                resume, others=self._sharing.others().ranges(), reach=self._sharing.reach
            )
        return resume

    def accept(self, index: int) -> bool:
        """Mark a chunk as pending and return True, or return False if it is a duplicate."""
        if index in self.pending or index in self._have():
            return False
        self.pending |= ChunkSet.of(index)
        return True

    def release(self, index: int) -> None:
        """Record that a chunk is no longer pending."""
        self.pending -= ChunkSet.of(index)


def shot_mismatch(wanted: int | None, offered: int | None) -> str | None:
    """Return an error text if the two ends name different shots. None stands for any shot."""
    if None in (wanted, offered) or wanted == offered:
        return None
    return f"shot {wanted} was asked for, and it has {offered}: give all roles the same shot"
