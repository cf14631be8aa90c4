"""Reads a source's chunks when the sender asks for them, at the rate that the user has chosen."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from delta.errors import InputError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End, Gap, Header
from delta.model.reduction import LEFT_AT_SITE
from delta.runtime.progress import ProgressCallback
from delta.sources.checked import CheckedSource, SourceChangedError
from delta.transport.sender import ChunkSupplier
from delta.transport.sending_order import SendingOrder

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.1  # A source that is being written is looked at this often.


@dataclass(frozen=True)
class Pacing:
    """The limits on how fast a generator sends. By default, chunks go as fast as they are acked.

    Attributes
    ----------
    delay_s
        The pause after each chunk, in seconds. This is the value of `--slow`.
    realtime
        Whether each chunk waits for as long as its samples took to record.
    """

    delay_s: float = 0.0
    realtime: bool = False


class SourceSupplier(ChunkSupplier):
    """Supplies a sender with the chunks of a recorded source, in the order of its header.

    `transform` is applied to each chunk before it is sent.

    Attributes
    ----------
    read_errors
        The error message of each chunk that could not be read. Such a chunk is not tried again.
        Once the source has changed, no chunk can be read.
    withheld
        The chunks that triage leaves at the site.
    started_at
        The value of `time.monotonic` when the first receiver connected, or None before that.
    """

    header: Header

    def __init__(
        self,
        source: CheckedSource,
        header: Header,
        pacing: Pacing,
        report: ProgressCallback,
        transform: Callable[[ChunkData], ChunkData] | None = None,
    ) -> None:
        super().__init__()
        self.header = header
        self.read_errors: dict[int, str] = {}
        self.started_at: float | None = None
        self._source = source
        self._pacing = pacing
        self._report = report
        self._all_chunks = ChunkSet.below(header.timebase.n_chunks)
        self.withheld = header.ranking.withheld if header.ranking else NO_CHUNKS
        self._order = SendingOrder(header)
        self._transform = transform
        self._unreadable = NO_CHUNKS
        self._n_acked = 0
        self._paused_until = 0.0
        self._recorded_at = 0.0
        # Adding this to a time in the recording gives a value of `time.monotonic`.
        self._clock_offset_s: float | None = None

    @property
    def n_chunks(self) -> int:
        """The number of the source's chunks."""
        return len(self._all_chunks)

    def resume(self, have: ChunkSet) -> None:
        """Note that a receiver has connected, and count the chunks that it has as acked."""
        self.started_at = self.started_at or time.monotonic()
        self._n_acked = len(have)

    def ack(self, index: int) -> None:
        """Count an acked chunk, and report the progress."""
        self._n_acked += 1
        self._report(self._n_acked, max(self.n_chunks - len(self.withheld), self._n_acked))

    def next(self, covered: ChunkSet) -> ChunkData | End | None:
        """Return the first chunk outside `covered`, None if it is not due yet, or else the end."""
        timebase = self.header.timebase
        while remaining := self._all_chunks - covered - self._unreadable - self.withheld:
            index = self._order.first_of(remaining)
            span = timebase.chunk(index)
            if self._pacing.realtime:  # A chunk exists once its last sample has been taken.
                self._clock_offset_s = self._clock_offset_s or time.monotonic() - span.start_s
                self._recorded_at = self._clock_offset_s + span.end_s(timebase.fs)
            if self.due_in_s():
                return None
            try:
                chunk_data = self._source.read(index)
            except SourceChangedError as error:
                self._leave_out(self._all_chunks - self.withheld, error)
                continue
            except InputError as error:  # The other chunks are still worth sending.
                log.warning("chunk %d is left out: %s", index, error)
                self._leave_out(ChunkSet.of(index), error)
                continue
            delay_s = self._pacing.delay_s if chunk_data else POLL_INTERVAL_S
            self._paused_until = time.monotonic() + delay_s
            return chunk_data and self._as_sent(chunk_data)
        reasons = {index: self.read_errors[index] for index in self._unreadable - covered}
        return End.of(timebase, Gap.by_reason(reasons) + self._withheld_gaps(covered))

    def due_in_s(self) -> float:
        """Return the seconds until the pacing allows the next chunk, or 0 if it does now."""
        return max(max(self._paused_until, self._recorded_at) - time.monotonic(), 0.0)

    def _as_sent(self, chunk_data: ChunkData) -> ChunkData:
        chunk_data = self._transform(chunk_data) if self._transform else chunk_data
        if ranking := self.header.ranking:
            return chunk_data.with_score(ranking.scores[chunk_data.chunk.index])
        return chunk_data

    def _withheld_gaps(self, covered: ChunkSet) -> list[Gap]:
        ranking = self.header.ranking
        if not (ranking and (left := self.withheld - covered)):
            return []
        reason = f"{LEFT_AT_SITE}, for a low score: resume with a larger triage.send to fetch them"
        return [Gap(left.ranges(), reason, {index: ranking.scores[index] for index in left})]

    def _leave_out(self, chunks: ChunkSet, error: InputError) -> None:
        self.read_errors |= dict.fromkeys(chunks - self._unreadable, str(error))
        self._unreadable |= chunks
