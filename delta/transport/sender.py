"""The base class of every engine's sender, and the supplier that it takes chunks from."""

# ruff: noqa: B027  (the empty methods are optional hooks)

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Self

from delta.config.hops import Hop
from delta.errors import PeerError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.formatting import format_bytes, format_chunk_count
from delta.model.messages import ChunkData, End, Header
from delta.placement.affinity import AffinityGroup
from delta.runtime import metrics
from delta.runtime.stop import Stop, WakeEvent
from delta.transport.compression.packer import Packer
from delta.transport.helper_pool import HelperPool
from delta.transport.outages import ReconnectPolicy


class ChunkSupplier(ABC):
    """What a sender takes its chunks from: a file, a spool, or a live producer's buffer.

    Attributes
    ----------
    header
        The stream's header, or None until it is known.
    wakeup
        The supplier sets this event when `header` or `next` has something new.
    """

    header: Header | None = None

    def __init__(self) -> None:
        self.wakeup = WakeEvent()

    @abstractmethod
    def next(self, covered: ChunkSet) -> ChunkData | End | None:
        """Return a chunk that is not in `covered`, the end if there will be none, or else None.

        `covered` holds the chunks that the receiver has or that are in flight. None means that
        nothing is ready yet. The chunk's samples must not change afterwards, since no copy is made.
        """

    @abstractmethod
    def resume(self, have: ChunkSet) -> None:
        """Note that a receiver is there, and which chunks it has. This comes before `next`."""

    @abstractmethod
    def ack(self, index: int) -> None:
        """Note that a chunk is durable further on, so that it need not be kept."""

    def make_room_for(self, waiting: int) -> None:
        """Note that the receiver may need `waiting` + 1 chunks before it acks any of them."""

    def share(self, others: ChunkSet, reach: int) -> None:
        """Note, before `resume`, that the receiver is one of several. See `accounting.Sharing`."""

    def pause(self) -> None:
        """Note that the receiver has gone."""

    def due_in_s(self) -> float | None:
        """Return the seconds until `next` has something, or None if `wakeup` will tell."""
        return None

    def close(self) -> None:
        """Close the `wakeup` event."""
        self.wakeup.close()


@dataclass
class DeliveryStats:
    """The totals of what a sender has sent so far.

    Attributes
    ----------
    n_sent, n_compressed
        How many chunks were sent, and how many of those this sender compressed.
    nbytes, sent_bytes
        Their size before and after that compression.
    have
        The chunks that the receiver has, by its latest message.
    failure
        The receiver's report of chunks that it could not process, if there is one.
    n_streams, round_trip_s
        The latest connection's number of parallel streams, and its round-trip time.
    """

    n_sent: int = 0
    nbytes: int = 0
    sent_bytes: int = 0
    n_compressed: int = 0
    have: ChunkSet = NO_CHUNKS
    failure: str | None = None
    n_streams: int = 1
    round_trip_s: float = 0.0

    def describe_link(self) -> str:
        """Return the number of streams and the round-trip time, as text for the log."""
        streams = f"{self.n_streams} streams" if self.n_streams > 1 else "1 stream"
        return f"{streams}, with a round trip of {1e3 * self.round_trip_s:.1f} ms"

    def describe(self) -> str:
        """Return the number of chunks, their size and their compression, as text for the log."""
        text = f"{format_chunk_count(self.n_sent)}, {format_bytes(self.nbytes)}"
        if not self.n_compressed:
            return text
        ratio = self.nbytes / self.sent_bytes
        return f"{text} ({self.n_compressed} compressed, in all {ratio:.2f} to 1)"

    def count(self, chunk_data: ChunkData, packed: ChunkData) -> None:
        """Add one chunk, which travelled as `packed`, to the totals and to the metrics."""
        self.n_sent += 1
        self.n_compressed += packed is not chunk_data
        self.nbytes += chunk_data.samples.nbytes
        self.sent_bytes += packed.samples.nbytes
        metrics.CHUNKS.inc("sent")
        metrics.BYTES.inc("sent", chunk_data.samples.nbytes)

    def add(self, other: "DeliveryStats") -> None:
        """Add the totals of a connection to one of several receivers."""
        self.n_sent += other.n_sent
        self.n_compressed += other.n_compressed
        self.nbytes += other.nbytes
        self.sent_bytes += other.sent_bytes
        self.failure = other.failure or self.failure

    def require_no_failure(self) -> None:
        """Raise PeerError if the receiver has reported chunks that it could not process."""
        if self.failure:
            raise PeerError(f"at the processor, {self.failure}")


class Sender(ABC):
    """The sending end of a hop. An engine implements `_deliver`, and may override `_open`.

    Parameters
    ----------
    hop
        The hop's settings. A file engine writes into the folder `hop.folder`.
    stop
        Every wait goes through this, as `self._stop.wait`, so that a signal ends it.
    shot
        The shot that is offered, or None if it has no number.
    helper_pool
        Under `--watch`, the role's idle helper processes; otherwise None.
    keep_waiting
        While this returns True, a lost receiver is awaited beyond the hop's `redial_s`.

    Attributes
    ----------
    on_wanted
        While no receiver is there, a network engine calls this with the shots that a middleman has
        asked for again. An error that it raises ends the delivery.
    """

    def __init__(
        self,
        hop: Hop,
        stop: Stop,
        shot: int | None,
        helper_pool: HelperPool | None,
        keep_waiting: Callable[[], bool] | None,
    ) -> None:
        self.hop = hop
        self._stop = stop
        self._shot = shot
        self._helper_pool = helper_pool
        self.reconnect = ReconnectPolicy(hop, "receiver", keep_waiting)
        self.delivery = DeliveryStats()
        self.on_wanted: Callable[[list[int]], None] = lambda _: None
        self._affinity = AffinityGroup(hop.sender_placement.send)
        with ExitStack() as self._resources:
            self._packer = self._resources.enter_context(closing(Packer(hop)))
            self._open()
            self._resources = self._resources.pop_all()

    @abstractmethod
    def _deliver(self, supplier: ChunkSupplier) -> None:
        """Send the header, every chunk that the receiver lacks, and the end.

        Get the header with `wait_for_header`, and tell `supplier.resume` what the receiver has.
        Then take chunks from `_next_step` until it returns the end. Compress each with
        `self._packer.pack`, and call `_record_delivery` once it is durable.
        """

    def _open(self) -> None:
        """Claim the hop's ports or folder, or raise InputError, without waiting for a receiver.

        Whatever is entered into `self._resources`, an ExitStack, is closed with the sender.
        """

    def deliver(self, supplier: ChunkSupplier) -> DeliveryStats:
        """Send a stream, through any outages, until the receiver needs nothing more."""
        self._affinity.bind()
        self._deliver(supplier)
        return self.delivery

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def _next_step(self, supplier: ChunkSupplier, covered: ChunkSet) -> ChunkData | End:
        """Wait for a chunk that is not in `covered`, or for the end if there will be none."""
        while (step := supplier.next(covered)) is None:
            self._stop.wait(supplier.wakeup, seconds=supplier.due_in_s())
            supplier.wakeup.clear()
        self._stop.check()
        return step

    def _record_delivery(
        self, supplier: ChunkSupplier, chunk: ChunkData, packed: ChunkData
    ) -> None:
        """Count a chunk, which travelled as `packed`, add it to `delivery.have`, and ack it."""
        index = chunk.chunk.index
        self.delivery.count(chunk, packed)
        self.delivery.have |= ChunkSet.of(index)
        self.reconnect.note_contact()
        self._packer.note_ack(index)
        supplier.ack(index)


def wait_for_header(supplier: ChunkSupplier, stop: Stop) -> Header:
    """Wait until the supplier knows its stream's header, and return it."""
    while supplier.header is None:
        stop.wait(supplier.wakeup)
        supplier.wakeup.clear()
    return supplier.header
