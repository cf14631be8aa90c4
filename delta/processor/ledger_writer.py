"""Rank 0 alone writes a run's record, its ledger and its state."""

import logging
import threading
import time
from collections import defaultdict
from typing import Self

from msgspec.structs import replace

from delta.errors import (
    DeltaError,
    InputError,
    LinkError,
    PeerError,
    StoppedError,
    StoreError,
    describe,
)
from delta.model.chunkset import ChunkSet
from delta.model.messages import ChunkMeta, End
from delta.processor.tasks import Job
from delta.runtime import metrics
from delta.runtime.progress import ProgressCallback
from delta.runtime.stop import Stop
from delta.storage.ledger import FINAL_FATES, Entry, Fate, format_counts
from delta.storage.record import HEARTBEAT_EVERY_S, Record, State, Status

log = logging.getLogger(__name__)


class SupersededError(StoreError):
    """A later attempt has begun."""


class LedgerWriter:
    """Entering starts the heartbeat. Leaving gives the run the status that it has earned."""

    def __init__(
        self, job: Job, record: Record, attempt: int, report: ProgressCallback, stop: Stop
    ) -> None:
        """The attempt has begun in the store."""
        entries, self._stop = job.store.entries(job.run_id) if attempt else [], stop
        self._job, self._record, self._attempt, self._report = job, record, attempt, report
        self._final = {
            fate: ChunkSet.of(*(entry.chunk for entry in entries if entry.fate == fate))
            for fate in FINAL_FATES
        }
        self._failed = {entry.chunk: entry for entry in entries if entry.fate == "failed"}
        # What is not asked for again. An earlier attempt's failures are.
        self.settled = self._final["stored"] | self._final["skipped"]
        self._partial = {entry.chunk: entry for entry in entries if entry.absent_senders}
        if not record.header.timebase.is_live:  # the other senders can give theirs again
            self.settled -= ChunkSet.of(*self._partial)
        self._n_chunks = record.extended_to_cover(entries).n_chunks
        self._shortfall = _shortfall(record.end, self.settled) if record.end else None
        self._always_bad: dict[str, list[str]] | None = None
        self._store_error: StoreError | None = None
        self._writing = threading.RLock()
        self._closing = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="heartbeat")

    def __enter__(self) -> Self:
        self._started = time.monotonic()
        self._heart.start()
        return self

    def enter(self, entry: Entry, *, settles: bool) -> None:
        """Returns once the entry is durable. Safe from any thread."""
        with self._writing:
            if (earlier := self._failed.get(entry.chunk)) and entry.fate == "failed":
                entry = _second_try(earlier, entry)
            self._write(entry)
            self._count(entry)
            if settles:
                self.settled |= ChunkSet.of(entry.chunk)
            self._report(len(self.settled), self._n_chunks)

    def note_chunk(self, chunk: ChunkMeta) -> None:
        timebase = self._record.header.timebase
        if timebase.is_live and chunk.n_samples < timebase.chunk_size:  # the last
            self.note_length(chunk.first_sample + chunk.n_samples)

    def note_length(self, n_samples: int, end: End | None = None) -> None:
        """Of a live stream, as far as it is known."""
        with self._writing:
            self._require_latest()
            header = self._record.header.with_length(n_samples)
            self._record = replace(self._record, header=header, end=end)
            self._job.store.put_record(self._record)
            self._n_chunks = header.timebase.n_chunks

    def note_end(self, end: End) -> None:
        """Names each chunk that will not come."""
        for gap in end.gaps:
            lost = ChunkSet.from_ranges(gap.chunks) & ChunkSet.below(end.n_chunks)
            for chunk in lost - self.settled - ChunkSet.of(*self._failed, *self._partial):
                self._write(Entry(chunk, "missing", gap.reason))
        if (timebase := self._record.header.timebase).is_live:
            # The original Delta's stream does not know what an earlier attempt was sent.
            is_short = end.n_chunks < self._n_chunks
            self.note_length(
                self._n_chunks * timebase.chunk_size if is_short else end.n_samples, end
            )
        self._shortfall = _shortfall(end, self.settled)

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._closing.set()
        self._heart.join()
        status, reason = self._verdict(error)
        job, seconds = self._job, time.monotonic() - self._started
        try:
            job.store.put_state(job.run_id, State.now(status, reason, self._attempt))
            if self._n_chunks > self._record.n_chunks:  # a live run that stops midway
                self.note_length(self._n_chunks * self._record.header.timebase.chunk_size)
        except StoreError as unwritten:
            if error is None:
                raise
            if unwritten is not error:
                log.warning("the run's status could not be stored: %s", unwritten)
        if isinstance(error, SupersededError):
            return
        self._tell_of_bad_channels()
        counts = format_counts(self._counts()) + ("" if job.store.keeps_arrays else " (null store)")
        verb = "has" if status == "failed" else "is"
        log.info("run %s %s %s: %s, in %.1f s", job.run_id, verb, status, counts, seconds)
        if error is not None and status != "complete" and job.store.keeps_ledger:
            log.info("to go on, start again with --run-id %s", job.run_id)

    @property
    def absent_senders(self) -> dict[int, list[str]]:
        return {chunk: entry.absent_senders for chunk, entry in self._partial.items()}

    @property
    def failure(self) -> str | None:
        if not self._failed:
            return None
        first = self._failed[min(self._failed)]
        count = f"{len(self._failed)} of {self._n_chunks} chunks failed"
        return f"{count}; chunk {first.chunk}: {first.reason}"

    def require_completeness(self) -> None:
        if self.failure:
            raise DeltaError(self.failure)
        if self._lack:
            raise PeerError(self._lack)

    @property
    def _lack(self) -> str | None:
        without: dict[str, ChunkSet] = defaultdict(ChunkSet)
        for entry in self._partial.values():
            for name in entry.absent_senders:
                without[name] |= ChunkSet.of(entry.chunk)
        causes = [f"{chunks} went without the sender {name}" for name, chunks in without.items()]
        return "; ".join(filter(None, [*causes, self._shortfall])) or None

    def _write(self, entry: Entry) -> None:
        if self._store_error:  # a line may be cut, and each further try may wait out a time-out
            raise self._store_error
        try:
            self._require_latest()
            self._job.store.put_entry(self._job.run_id, entry)
        except StoreError as error:
            self._store_error = error
            raise
        metrics.CHUNKS.count(entry.fate)
        for timing in entry.timings:
            metrics.STAGES.observe(timing.stage, timing.seconds)

    def _require_latest(self) -> None:
        if not self._job.store.is_latest(self._job.run_id, self._attempt):
            raise SupersededError(
                f"another processor has taken over run {self._job.run_id}, because this one was "
                "silent: leave the run to that one"
            )

    def _count(self, entry: Entry) -> None:
        self._n_chunks = max(self._n_chunks, entry.chunk + 1)
        if self._partial.pop(entry.chunk, None):
            self._final = {fate: of - ChunkSet.of(entry.chunk) for fate, of in self._final.items()}
        if entry.absent_senders:
            self._partial[entry.chunk] = entry
        if entry.fate == "failed":
            self._failed[entry.chunk] = entry
            return
        self._failed.pop(entry.chunk, None)
        self._final[entry.fate] |= ChunkSet.of(entry.chunk)
        if entry.fate == "stored":
            so_far = entry.bad_channels if self._always_bad is None else self._always_bad
            self._always_bad = {n: why for n, why in entry.bad_channels.items() if n in so_far}

    def _counts(self) -> dict[Fate, int]:
        counts = {fate: len(chunks) for fate, chunks in self._final.items()}
        counts["failed"] = len(self._failed)
        return counts | {"missing": self._n_chunks - sum(counts.values())}

    def _verdict(self, error: BaseException | None) -> tuple[Status, str | None]:
        if error is not None and not isinstance(error, StoppedError | LinkError | InputError):
            return "failed", describe(error)
        if self.failure:
            return "failed", self.failure + (f"; then {describe(error)}" if error else "")
        runs_on = self._record.header.timebase.is_live and self._record.end is None
        if error is not None and (self._counts()["missing"] or runs_on):
            return "incomplete", describe(error)
        return ("incomplete", self._lack) if self._lack else ("complete", None)

    def _beat(self) -> None:
        """Lets another machine tell a live run from one whose processor was killed."""
        job, is_failing = self._job, False
        while not self._closing.wait(HEARTBEAT_EVERY_S):
            try:
                job.store.put_state(job.run_id, State.now("running", None, self._attempt))
                self._require_latest()
                is_failing = False
            except SupersededError as error:
                self._stop.trip(error)
            except StoreError as error:  # the next result to be stored decides what follows
                if not is_failing:
                    log.warning("%s", error)
                is_failing = True

    def _tell_of_bad_channels(self) -> None:
        bad, names = self._always_bad or {}, self._job.shot.header.channels.names
        reasons = ", ".join(sorted({reason for each in bad.values() for reason in each}))
        if len(bad) == len(names):
            log.warning(
                "every channel is bad in every chunk (%s): check source.time_s and "
                "source.offset_window_s, or set source.mask_bad to false",
                reasons,
            )
        elif bad:
            log.info("%d of %d channels are bad in every chunk: %s", len(bad), len(names), reasons)


def _second_try(earlier: Entry, entry: Entry) -> Entry:
    """What the earlier attempt did store still stands."""
    still = [name for name in entry.failed_analyses if name in earlier.failed_analyses]
    entry = replace(
        entry,
        failed_analyses=still,
        skipped_analyses=sorted({*earlier.skipped_analyses, *entry.skipped_analyses}),
        bad_channels=entry.bad_channels or earlier.bad_channels,
    )
    return entry if still else replace(entry, fate="stored", reason=None)


def _shortfall(end: End, settled: ChunkSet) -> str | None:
    lost = ((ChunkSet.from_ranges(gap.chunks) - settled, gap.reason) for gap in end.gaps)
    causes = [f"{chunks} did not come: {reason}" for chunks, reason in lost if chunks]
    return "; ".join([*filter(None, [end.reason]), *causes[:3]]) or None
