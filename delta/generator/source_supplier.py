"""A file's chunks, read when they are asked for, at the pace that the user has chosen."""

import logging
import time
from collections import defaultdict
from dataclasses import dataclass

from delta.errors import InputError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End, Gap, Header
from delta.runtime.progress import ProgressCallback
from delta.sources import Source
from delta.transport.sender import ChunkSupplier

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pacing:
    """Without either, chunks go as fast as they are acked."""

    slow_s: float = 0.0
    realtime: bool = False


class SourceSupplier(ChunkSupplier):
    header: Header

    def __init__(
        self, source: Source, header: Header, pace: Pacing, report: ProgressCallback
    ) -> None:
        super().__init__()
        self._source, self.header, self._pace, self._report = source, header, pace, report
        self._all = ChunkSet.below(header.timebase.n_chunks)
        self.unreadable: dict[int, str] = {}
        self.started: float | None = None
        self._given_up = NO_CHUNKS
        self._n_acked = 0
        self._not_before = 0.0
        self._zero_s: float | None = None  # the clock's reading at the recording's time 0

    def resume(self, have: ChunkSet) -> None:
        self.started = self.started or time.monotonic()
        self._n_acked = len(have)

    def ack(self, index: int) -> None:
        self._n_acked += 1
        self._report(self._n_acked, len(self._all))

    def next(self, covered: ChunkSet) -> ChunkData | End | None:
        timebase = self.header.timebase
        while left := self._all - covered - self._given_up:
            span = timebase.chunk(left.first)
            if self._pace.realtime:  # a chunk exists once its last sample is taken
                self._zero_s = self._zero_s or time.monotonic() - span.start_s
                self._not_before = max(self._not_before, self._zero_s + span.end_s(timebase.fs))
            if self.due_in_s():
                return None
            try:
                samples = self._source.read(span)
            except InputError as error:  # the other chunks are still worth having
                log.warning("chunk %d is left out: %s", left.first, error)
                self.unreadable[left.first] = str(error)
                self._given_up |= ChunkSet.of(left.first)
                continue
            self._not_before = time.monotonic() + self._pace.slow_s
            return ChunkData.pack(self.header, left.first, samples)
        return End.of(timebase, self._gaps())

    def due_in_s(self) -> float:
        return max(self._not_before - time.monotonic(), 0.0)

    def _gaps(self) -> list[Gap]:
        by_cause = defaultdict(list)
        for index, cause in self.unreadable.items():
            by_cause[cause].append(index)
        return [Gap(ChunkSet.of(*chunks).ranges(), cause) for cause, chunks in by_cause.items()]
