"""What lies between the middleman's two hops: a spool, and what the far end is known to have."""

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

LOOK_FOR_ROOM_EVERY_S = 1.0  # others may free the disk
GONE = "the middleman no longer has the samples: a processor has acked them before"


class Relay(ChunkSupplier):
    """One thread fills it from upstream, and another sends from it."""

    def __init__(
        self,
        spool: Spool,
        report: ProgressCallback,
        renew: Callable[[], None],
        can_ask_again: bool = False,
    ) -> None:
        """`renew` is called when `have` changes in a way that upstream cannot know of."""
        super().__init__()
        self._can_ask_again = can_ask_again
        self._spool, self._report, self._renew = spool, report, renew
        self.header = spool.header
        self._seats: CpuSets = {}
        # Never stored: after a restart the far end may be a new run, which needs them all.
        self._passed = NO_CHUNKS
        self._lock = threading.Lock()
        self.change = WakeEvent()  # for the thread that fills it
        self.is_full = False
        self._has_been_full = False
        metrics.QUEUE.follow("spool", lambda: len(spool.chunks))

    def have(self) -> ChunkSet:
        """What upstream need not send."""
        if end := self._final_end():
            return ChunkSet.below(end.n_chunks)
        with self._lock:
            return self._spool.chunks | self._passed

    def begin(self, header: Header) -> None:
        self._spool.begin(header)
        self._pass_on(header)
        self.wakeup.set()

    def note_seats(self, cpu_sets: CpuSets) -> None:
        """They travel with the header, for the run to record."""
        self._seats = cpu_sets
        if self.header:
            self._pass_on(self.header)

    def put(self, chunk_data: ChunkData, stop: Stop) -> None:
        """Waits for room."""
        while True:
            self.change.clear()
            was_empty = not self._spool.chunks
            try:
                self._spool.put(chunk_data)
                break
            except SpoolFullError as error:
                if was_empty:  # no ack will make room
                    raise
                if not self._has_been_full:
                    log.warning("the generator has to wait, since %s", error)
                self.is_full = self._has_been_full = True
                stop.wait(self.change, seconds=LOOK_FOR_ROOM_EVERY_S)
        self.is_full = False
        with self._lock:
            self._spool.discard(self._passed)  # it may have passed while it was written
        self.wakeup.set()

    def put_end(self, end: End) -> None:
        if end != self._spool.end:
            self._spool.put_end(end)
        self.wakeup.set()

    def next(self, covered: ChunkSet) -> ChunkData | End | None:
        assert self.header
        final_end, end = self._final_end(), self._spool.end  # first, so that no chunk slips between
        while left := self._spool.chunks - covered:
            if chunk_data := self._spool.get(left.first):
                return chunk_data
            self._ask_again()
        if final_end:
            return self._spool.end_with_gaps(final_end, covered, GONE)
        wanted = expected_chunks(self.header, end)
        if wanted is None or wanted - covered:
            return None
        return end or End.of(self.header.timebase, [])

    def make_room_for(self, waiting: int) -> None:
        self._spool.min_chunks = waiting + 1

    def resume(self, have: ChunkSet) -> None:
        before = self.have()
        self._pass(have)
        if self.have() != before:
            self._ask_again()

    def ack(self, index: int) -> None:
        self._pass(self._passed | ChunkSet.of(index))
        total = self.header.timebase.n_chunks if self.header else 0
        self._report(len(self._passed), max(total, self.have().extent))

    def close(self) -> None:
        super().close()
        self.change.close()

    def _pass_on(self, header: Header) -> None:
        self.header = replace(header, placement=header.placement | self._seats)

    def _final_end(self) -> End | None:
        """A live producer keeps nothing that has been acked, so after its end nothing can come."""
        is_live = self.header is not None and self.header.timebase.is_live
        return self._spool.end if is_live and not self._can_ask_again else None

    def _pass(self, passed: ChunkSet) -> None:
        with self._lock:
            self._passed = passed
            self._spool.discard(passed)
        self.change.set()

    def _ask_again(self) -> None:
        self._renew()
        self.change.set()
