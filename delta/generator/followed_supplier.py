"""Reads the chunks of a shot that is still being written, as soon as each is whole."""

import logging
import time

from delta.errors import InputError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End, Gap, Header
from delta.runtime.progress import ProgressCallback
from delta.sources.followed import FollowedSource
from delta.transport.sender import ChunkSupplier
from delta.transport.sending_order import read_oldest
from delta.triage.ranking import LiveRanking

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.05


class FollowedSupplier(ChunkSupplier):
    """Supplies a sender with the chunks of a followed source, in order or as `ranking` picks them.

    Attributes
    ----------
    read_errors
        The error message of each chunk that could not be read. Such a chunk is not tried again.
    started_at
        The value of `time.monotonic` when the first receiver connected, or None before that.
    """

    header: Header

    def __init__(
        self,
        source: FollowedSource,
        header: Header,
        report: ProgressCallback,
        ranking: LiveRanking | None = None,
    ) -> None:
        super().__init__()
        self.header = header
        self.read_errors: dict[int, str] = {}
        self.started_at: float | None = None
        self._source = source
        self._report = report
        self._ranking = ranking
        self.withheld = NO_CHUNKS
        self._n_acked = 0
        self._poll_at = 0.0

    @property
    def n_chunks(self) -> int:
        """The number of chunks that the shot has so far."""
        return self._source.n_chunks

    def resume(self, have: ChunkSet) -> None:
        """Note that a receiver has connected, and count the chunks that it has as acked."""
        self.started_at = self.started_at or time.monotonic()
        self._n_acked = len(have)

    def ack(self, index: int) -> None:
        """Count an acked chunk, and report the progress."""
        self._n_acked += 1
        self._report(self._n_acked, max(self.n_chunks, self._n_acked))

    def next(self, covered: ChunkSet) -> ChunkData | End | None:
        """Return the first chunk outside `covered`, None if none is whole yet, or else the end."""
        if (self._ranking or not self._unsent(covered)) and not self.due_in_s():
            self._source.poll()
            self._poll_at = time.monotonic() + POLL_INTERVAL_S
        pick = self._ranking.pick if self._ranking else read_oldest
        while unsent := self._unsent(covered):
            if chunk_data := pick(unsent, self._read):
                return chunk_data
        growth = self._source.growth
        if not growth.has_ended:
            return None
        gaps = Gap.by_reason({i: text for i, text in self.read_errors.items() if i not in covered})
        return End.of(self.header.timebase.with_length(growth.n_samples), gaps, growth.fault)

    def due_in_s(self) -> float:
        """Return the seconds until the source is asked again."""
        return max(self._poll_at - time.monotonic(), 0.0)

    def _read(self, index: int) -> ChunkData | None:
        try:
            return self._source.read(index)
        except InputError as error:
            log.warning("chunk %d is left out: %s", index, error)
            self.read_errors[index] = str(error)
            return None

    def _unsent(self, covered: ChunkSet) -> ChunkSet:
        return ChunkSet.below(self.n_chunks) - covered - ChunkSet.of(*self.read_errors)
