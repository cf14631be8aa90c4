"""The buffer between the middleman's receiver (upstream) and its sender (downstream)."""

import logging
import threading
from collections.abc import Callable

from msgspec.structs import replace

from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, CpuSets, End, Header, expected_chunks
from delta.runtime import metrics
from delta.runtime.progress import ProgressCallback
from delta.runtime.stop import Stop, WakeEvent
from delta.transport.sender import ChunkSupplier
from delta.transport.spool import Spool, SpoolFullError

log = logging.getLogger(__name__)

RETRY_FULL_SPOOL_S = 1.0  # Other programs may free space on the disk, and no event tells of that.
DISCARDED_REASON = "the middleman no longer has the samples: a processor has acked them before"
ABSENT_REASON = "not in the spool {}: its file was deleted, or an earlier processor has acked it"


class Relay(ChunkSupplier):
    """Keeps received chunks in a spool, and supplies them to the sender until they are acked.

    The receiving thread calls `begin`, `put` and `put_end`. The sending thread calls the methods of
    `ChunkSupplier`.

    Parameters
    ----------
    spool
        The folder for the chunks. It may hold some from an earlier start.
    report
        Called with the number of chunks that are acked downstream, and their total.
    resync_upstream
        Called when `have` changes in a way that the upstream sender cannot know of.
    can_ask_again
        Whether an acked chunk of a live stream can be received from upstream a second time.

    Attributes
    ----------
    receiver_wakeup
        This event wakes the receiving thread when there may be room, or chunks to receive again.
    is_full
        Whether `put` is waiting for room in the spool.
    has_given_up
        Whether the chunks that are `lacking` are no longer awaited.
    """

    def __init__(
        self,
        spool: Spool,
        report: ProgressCallback,
        resync_upstream: Callable[[], None],
        can_ask_again: bool = False,
    ) -> None:
        super().__init__()
        self.header = spool.header
        self.receiver_wakeup = WakeEvent()
        self.is_full = False
        self.has_given_up = False
        self._has_resumed = False
        self._spool = spool
        self._report = report
        self._resync_upstream = resync_upstream
        self._can_ask_again = can_ask_again
        self._cpu_sets: CpuSets = {}
        # These are the chunks that the downstream receiver has. They are not noted on disk, because
        # after a restart that receiver may belong to a new run, which needs them all.
        self._delivered = NO_CHUNKS
        self._lock = threading.Lock()
        self._has_been_full = False
        metrics.QUEUE.set_function("spool", lambda: len(spool.chunks))

    def have(self) -> ChunkSet:
        """Return the chunks that the upstream sender need not send."""
        if end := self._final_end():
            return ChunkSet.below(end.n_chunks)
        with self._lock:
            return self._spool.chunks | self._delivered

    @property
    def lacking(self) -> ChunkSet:
        """The chunks that upstream had delivered, and that are neither here nor downstream."""
        end = self._spool.end
        if end is None or self.header is None or not self._has_resumed:
            return NO_CHUNKS
        return (expected_chunks(self.header, end) or NO_CHUNKS) - self.have()

    def give_up(self) -> None:
        """End the stream without the chunks that are lacking, and name them as its gaps."""
        self.has_given_up = True
        self.wakeup.set()

    def begin(self, header: Header) -> None:
        """Start the spool with a new stream's header, and hand the header to the sender."""
        self._spool.begin(header)
        self._set_header(header)
        self.wakeup.set()

    def add_placement(self, cpu_sets: CpuSets) -> None:
        """Add the middleman's CPU sets to the header that is sent on, for the run to record."""
        self._cpu_sets = cpu_sets
        if self.header:
            self._set_header(self.header)

    def put(self, chunk_data: ChunkData, stop: Stop) -> None:
        """Write a received chunk to the spool, waiting for room if the spool is full."""
        self._when_there_is_room(lambda: self._spool.put(chunk_data), stop)
        with self._lock:
            # The downstream receiver may have reported this chunk while it was being written.
            self._spool.discard(self._delivered)
        self.wakeup.set()

    def _when_there_is_room(self, write: Callable[[], None], stop: Stop) -> None:
        """Write to the spool, and try again after each ack while it is full."""
        while True:
            self.receiver_wakeup.clear()
            was_empty = not self._spool.chunks
            try:
                write()
                break
            except SpoolFullError as error:
                if was_empty:  # No ack will ever make room.
                    raise
                if not self._has_been_full:
                    log.warning("the generator has to wait, since %s", error)
                self._has_been_full = True
                self.is_full = True
                stop.wait(self.receiver_wakeup, seconds=RETRY_FULL_SPOOL_S)
        self.is_full = False

    def put_end(self, end: End, stop: Stop) -> None:
        """Write the stream's end to the spool once there is room, and wake the sender."""
        if end != self._spool.end:
            self._when_there_is_room(lambda: self._spool.put_end(end), stop)
        self.wakeup.set()

    def next(self, covered: ChunkSet) -> ChunkData | End | None:
        """Return a spooled chunk outside `covered`, the end if no more will come, or else None."""
        assert self.header
        # The end is read before the chunks, so that a chunk that arrives meanwhile is not missed.
        final_end = self._final_end()
        end = self._spool.end
        while unsent := self._spool.chunks - covered:
            if chunk_data := self._spool.get(self._spool.first_of(unsent)):
                return chunk_data
            self._request_missing()  # The spool has found the chunk corrupt, and discarded it.
        if final_end:
            return self._spool.end_with_gaps(final_end, covered, DISCARDED_REASON)
        if end and self.has_given_up:
            return self._spool.end_with_gaps(end, covered, ABSENT_REASON.format(self._spool.folder))
        expected = expected_chunks(self.header, end)
        if expected is None or expected - covered:
            return None
        return end or End.of(self.header.timebase, [])

    def make_room_for(self, waiting: int) -> None:
        """Let the spool hold `waiting` + 1 chunks whatever its limit, since acks need that many."""
        self._spool.min_chunks = waiting + 1

    def resume(self, have: ChunkSet) -> None:
        """Note which chunks a newly connected receiver has, and tell upstream if that is news."""
        before = self.have()
        self._set_delivered(have)
        self._has_resumed = True
        if self.have() != before:
            self._request_missing()

    def ack(self, index: int) -> None:
        """Delete a chunk that is acked downstream from the spool, and report the progress."""
        self._set_delivered(self._delivered | ChunkSet.of(index))
        total = self.header.timebase.n_chunks if self.header else 0
        self._report(len(self._delivered), max(total, self.have().extent))

    def close(self) -> None:
        """Close the two wake events. The spool stays open."""
        super().close()
        self.receiver_wakeup.close()

    def _set_header(self, header: Header) -> None:
        self.header = replace(header, placement=header.placement | self._cpu_sets)

    def _final_end(self) -> End | None:
        """Return the stream's end if no chunk can be received after it, and otherwise None.

        That is so for a live stream, because its producer keeps nothing that has been acked.
        """
        is_live = self.header is not None and self.header.timebase.is_live
        return self._spool.end if is_live and not self._can_ask_again else None

    def _set_delivered(self, delivered: ChunkSet) -> None:
        """Note which chunks the downstream receiver has, and delete them from the spool."""
        with self._lock:
            self._delivered = delivered
            self._spool.discard(delivered)
        self.receiver_wakeup.set()

    def _request_missing(self) -> None:
        """Make the receiving side ask upstream for exactly the chunks that `have` now lacks."""
        self._resync_upstream()
        self.receiver_wakeup.set()
