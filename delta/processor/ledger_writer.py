"""Writes a run's ledger, its status and its heartbeat. Only rank 0 does this."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Self

from msgspec.structs import replace

from delta.errors import (
    DeltaError,
    InputError,
    LinkError,
    PeerError,
    StoppedError,
    StoreError,
    SupersededError,
    describe,
)
from delta.model.chunkset import ChunkSet
from delta.model.messages import ChunkMeta, End
from delta.processor.heartbeat import send_heartbeats
from delta.processor.job import Job
from delta.runtime import metrics
from delta.runtime.progress import ProgressCallback
from delta.runtime.stop import Stop
from delta.runtime.watchdog import WATCHDOG, Step
from delta.storage.damage import reports_damage
from delta.storage.ledger import FINAL_FATES, Entry, Fate, format_counts, is_withheld
from delta.storage.record import HEARTBEAT_EVERY_S, Record, State, Status

log = logging.getLogger(__name__)

# A live run is published again once it has grown by this factor, since the work grows with it.
MIN_GROWTH = 1.001
STATUS_STEP = Step("the run's status", "writing to the store")


class LedgerWriter:
    """Records each chunk's fate in the store, and gives the run its final status.

    It is a context manager. Entering it starts the heartbeat, and leaving it stores the status:
    "complete", "incomplete" or "failed".

    Parameters
    ----------
    job : Job
        The run's id and store.
    record : Record
        The run's record, as it is stored.
    attempt : int
        How often the run has been resumed. This attempt must already have begun in the store.
    report : callable
        It is called after each entry, with the number of settled chunks and that of all chunks.
    stop : Stop
        It is tripped if the heartbeat finds that another processor has taken the run over.

    Attributes
    ----------
    settled : ChunkSet
        The chunks that need not be sent again. An earlier attempt's failures are not among them.
    withheld : ChunkSet
        Those of them that an earlier attempt's triage has left at the site.
    started : float
        When the work began, on the monotonic clock.
    """

    def __init__(
        self, job: Job, record: Record, attempt: int, report: ProgressCallback, stop: Stop
    ) -> None:
        self._job = job
        self._record = record
        self._attempt = attempt
        self._report = report
        self._stop = stop
        entries = job.store.entries(job.run_id) if job.store.keeps_ledger else []
        self._chunks_by_fate = {
            fate: ChunkSet.of(*(entry.chunk for entry in entries if entry.fate == fate))
            for fate in FINAL_FATES
        }
        self._failed_entries = {entry.chunk: entry for entry in entries if entry.fate == "failed"}
        self._missing_reasons = {e.chunk: e.reason for e in entries if e.fate == "missing"}
        self._scores = {entry.chunk: entry.score for entry in entries}
        self.withheld = ChunkSet.of(*(entry.chunk for entry in entries if is_withheld(entry)))
        self._entered = ChunkSet.of(*(entry.chunk for entry in entries))
        self.settled = self._chunks_by_fate["stored"] | self._chunks_by_fate["skipped"]
        # These chunks were stored without the channels of some of their senders.
        self._partial_entries = {entry.chunk: entry for entry in entries if entry.absent_senders}
        if not record.header.timebase.is_live:  # The other senders can send their parts again.
            self.settled -= ChunkSet.of(*self._partial_entries)
        self._n_chunks = record.extended_to_cover(entries).n_chunks
        self._n_published = record.n_chunks
        self._gap_reasons = _describe_gaps(record.end, self.settled) if record.end else None
        # The channels that were bad in every chunk that this attempt has stored, with the reasons.
        self._always_bad: dict[str, list[str]] | None = None
        self._store_error: StoreError | None = None
        self.started = time.monotonic()
        self._write_lock = threading.RLock()
        self._stop_heartbeat = threading.Event()
        self._heartbeat_thread = threading.Thread(target=self._send_heartbeats, name="heartbeat")

    def __enter__(self) -> Self:
        self._heartbeat_thread.start()
        return self

    @property
    def record(self) -> Record:
        """The run's record, as it is stored."""
        return self._record

    @property
    def unsettled(self) -> ChunkSet:
        """The chunks that are not settled, of those that the run is known to have."""
        return ChunkSet.below(self._n_chunks) - self.settled

    @property
    def missing(self) -> ChunkSet:
        """The chunks that the run is known to have, and that have not been processed."""
        return self.unsettled - ChunkSet.of(*self.unfinished_entries)

    @property
    def not_needed(self) -> ChunkSet:
        """The settled chunks, without those that were left at the site if the job asks for more."""
        return self.settled - self.withheld if self._job.asks_for_withheld else self.settled

    def add_entry(self, entry: Entry, *, settles: bool) -> None:
        """Write a chunk's entry, and return once it is durable. Any thread may call this.

        With `settles`, the chunk is added to `settled`.
        """
        with self._write_lock:
            if entry.score is None:  # A chunk that is computed again keeps its score.
                entry = replace(entry, score=self._scores.get(entry.chunk))
            self._scores[entry.chunk] = entry.score
            self.withheld -= ChunkSet.of(entry.chunk)
            earlier_failure = self._failed_entries.get(entry.chunk)
            earlier = earlier_failure or self._partial_entries.get(entry.chunk)
            if earlier and earlier.checksum and not entry.checksum:
                return  # The run is ending, and this entry would hide the samples that it has.
            if earlier_failure and entry.fate == "failed":
                entry = _merge_with_earlier_failure(earlier_failure, entry)
            self._write_entry(entry)
            self._update_totals(entry)
            if settles:
                self.settled |= ChunkSet.of(entry.chunk)
            self._report(len(self.settled), self._n_chunks)

    def settle_tried(self) -> None:
        """Count as settled the chunks that this attempt has stored in part, or failed at."""
        self.settled |= ChunkSet.of(
            *(
                entry.chunk
                for entry in self.unfinished_entries.values()
                if entry.attempt == self._attempt and not reports_damage(entry)
            )
        )

    def note_chunk(self, chunk: ChunkMeta) -> None:
        """Store a live stream's length if this chunk is short, which only the last one is."""
        timebase = self._record.header.timebase
        if timebase.is_live and chunk.n_samples < timebase.chunk_size:
            self.note_length(chunk.first_sample + chunk.n_samples)

    def note_length(self, n_samples: int, end: End | None = None) -> None:
        """Store a live stream's length so far in the record, with its end if that has come."""
        with self._write_lock:
            self._require_latest_attempt()
            header = self._record.header.with_length(n_samples)
            self._record = replace(self._record, header=header, end=end)
            self._job.store.put_record(self._record)
            self._n_chunks = header.timebase.n_chunks

    def note_end(self, end: End) -> None:
        """Record the end of the stream, with a "missing" entry for each chunk that it gave up."""
        self.note_gaps(end)
        timebase = self._record.header.timebase
        if timebase.is_live:
            # The original Delta's stream does not know what an earlier attempt was sent.
            is_short = end.n_chunks < self._n_chunks
            n_samples = self._n_chunks * timebase.chunk_size if is_short else end.n_samples
            self.note_length(n_samples, end)

    def note_gaps(self, end: End) -> None:
        """Enter each chunk in the gaps as missing, or as skipped if triage has left it out."""
        entered = self.settled | ChunkSet.of(*self._failed_entries, *self._partial_entries)
        for gap in end.gaps:
            lost = ChunkSet.from_ranges(gap.chunks) & ChunkSet.below(end.n_chunks)
            for chunk in lost - entered:
                if chunk in gap.scores:
                    outputs = [output.name for output in self._job.shot.outputs]
                    entry = Entry(chunk, "skipped", gap.reason, skipped_analyses=outputs)
                    self.add_entry(replace(entry, score=gap.scores[chunk]), settles=True)
                else:
                    self._write_entry(Entry(chunk, "missing", gap.reason))
        self._gap_reasons = _describe_gaps(end, self.settled)

    def amend_absences(self, amend: Callable[[int, str], str]) -> None:
        """Give each chunk that lacks a sender the reason that `amend` makes of its present one."""
        with self._write_lock:
            for entry in list(self._partial_entries.values()):
                if entry.reason and (reason := amend(entry.chunk, entry.reason)) != entry.reason:
                    amended = replace(entry, reason=reason)
                    self._put_entry(amended)
                    self._update_totals(amended)

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._stop_heartbeat.set()
        with WATCHDOG.during(STATUS_STEP):
            self._heartbeat_thread.join()
        status, reason = self._final_status(error)
        job = self._job
        seconds = time.monotonic() - self.started
        try:
            with WATCHDOG.during(STATUS_STEP):
                self._put_state(status, reason)
            if self._n_chunks > self._record.n_chunks:  # A live run has stopped before its end.
                self.note_length(self._n_chunks * self._record.header.timebase.chunk_size)
        except StoreError as store_error:
            if error is None:
                raise
            if store_error is not error:
                log.warning("the run's status could not be stored: %s", store_error)
        if isinstance(error, SupersededError):
            return
        if isinstance(self._store_error, SupersededError):
            # The new processor removes half-written files, so a write may have failed first.
            raise self._store_error from None
        self.log_bad_channels()
        counts = format_counts(self._count_fates()) + (
            "" if job.store.keeps_arrays else " (null store)"
        )
        verb = "has" if status == "failed" else "is"
        log.info("run %s %s %s: %s, in %.1f s", job.run_id, verb, status, counts, seconds)
        if error is not None and status != "complete" and job.store.keeps_ledger:
            log.info("to go on, start again with --run-id %s", job.run_id)

    @property
    def absent_senders(self) -> dict[int, list[str]]:
        """The senders whose channels are missing, for each chunk that is stored in part."""
        # What is left of a damaged chunk must not give way to a version with fewer senders.
        damaged = filter(reports_damage, self._failed_entries.values())
        entries = [*self._partial_entries.values(), *damaged]
        return {entry.chunk: entry.absent_senders for entry in entries}

    @property
    def unfinished_entries(self) -> dict[int, Entry]:
        """The entries of the chunks that have failed, or that were stored without some senders."""
        return self._partial_entries | self._failed_entries

    @property
    def failure(self) -> str | None:
        """A message that counts the failed chunks and gives the first's reason, or None."""
        if not self._failed_entries:
            return None
        first = self._failed_entries[min(self._failed_entries)]
        count = f"{len(self._failed_entries)} of {self._n_chunks} chunks failed"
        return f"{count}; chunk {first.chunk}: {first.reason}"

    def require_completeness(self) -> None:
        """Raise DeltaError if a chunk failed, and PeerError if a sender left anything out."""
        if self.failure:
            raise DeltaError(self.failure)
        if self._incomplete_reason:
            raise PeerError(self._incomplete_reason)

    @property
    def _incomplete_reason(self) -> str | None:
        """A message that says what the senders left out, or None."""
        chunks_without: dict[str, ChunkSet] = defaultdict(ChunkSet)
        for entry in self._partial_entries.values():
            for name in entry.absent_senders:
                chunks_without[name] |= ChunkSet.of(entry.chunk)
        causes = [
            f"{chunks} went without the sender {name}" for name, chunks in chunks_without.items()
        ]
        return "; ".join(filter(None, [*causes, self._gap_reasons])) or self._missing_reason

    @property
    def _missing_reason(self) -> str | None:
        """A message that names the missing chunks and gives the first's reason, or None."""
        if not (missing := self.missing):
            return None
        reason = self._missing_reasons.get(missing.first) or "it has not been received"
        return f"the run lacks {missing}; chunk {missing.first}: {reason}"

    def _put_state(self, status: Status, reason: str | None) -> None:
        state = State.now(status, reason, self._attempt)
        self._job.store.put_state(self._job.run_id, replace(state, entered=self._entered.ranges()))

    def _write_entry(self, entry: Entry) -> None:
        self._put_entry(entry)
        self._entered |= ChunkSet.of(entry.chunk)
        metrics.CHUNKS.inc(entry.fate)
        for timing in entry.timings:
            metrics.STAGES.observe(timing.stage, timing.seconds)

    def _put_entry(self, entry: Entry) -> None:
        # After one failure nothing more is written. The ledger may end in a partial line, and each
        # further try could wait for a time-out.
        if self._store_error:
            raise self._store_error
        try:
            self._require_latest_attempt()
            self._job.store.put_entry(self._job.run_id, replace(entry, attempt=self._attempt))
            # A successor that has read the ledger by now may lack the entry, so no ack may follow.
            self._require_latest_attempt()
        except StoreError as error:
            self._store_error = error
            raise

    def _require_latest_attempt(self) -> None:
        if not self._job.store.is_latest(self._job.run_id, self._attempt):
            raise self._job.store.superseded_error(self._job.run_id)

    def _update_totals(self, entry: Entry) -> None:
        """Update the sets of chunks by fate, and the bad channels, with a new entry."""
        self._n_chunks = max(self._n_chunks, entry.chunk + 1)
        self._partial_entries.pop(entry.chunk, None)
        for fate in self._chunks_by_fate:
            self._chunks_by_fate[fate] -= ChunkSet.of(entry.chunk)
        if entry.absent_senders:
            self._partial_entries[entry.chunk] = entry
        if entry.fate == "failed":
            self._failed_entries[entry.chunk] = entry
            return
        self._failed_entries.pop(entry.chunk, None)
        self._chunks_by_fate[entry.fate] |= ChunkSet.of(entry.chunk)
        if entry.fate == "stored":
            so_far = entry.bad_channels if self._always_bad is None else self._always_bad
            self._always_bad = {
                name: reasons for name, reasons in entry.bad_channels.items() if name in so_far
            }

    def _count_fates(self) -> dict[Fate, int]:
        """Return the number of chunks with each fate."""
        counts = {fate: len(chunks) for fate, chunks in self._chunks_by_fate.items()}
        counts["failed"] = len(self._failed_entries)
        return counts | {"missing": self._n_chunks - sum(counts.values())}

    def _final_status(self, error: BaseException | None) -> tuple[Status, str | None]:
        """Return the run's status and its reason, given the error that ended the attempt."""
        if error is not None and not isinstance(error, StoppedError | LinkError | InputError):
            return "failed", describe(error)
        if self.failure:
            return "failed", self.failure + (f"; then {describe(error)}" if error else "")
        lacks_end = self._record.header.timebase.is_live and self._record.end is None
        if error is not None and (self._count_fates()["missing"] or lacks_end):
            return "incomplete", describe(error)
        reason = self._incomplete_reason
        return ("incomplete" if reason else "complete"), reason

    def _send_heartbeats(self) -> None:
        """Renew the run's state regularly, so that others can tell that its processor is alive."""

        def write() -> None:
            self._put_state("running", None)
            self._require_latest_attempt()
            self._publish_growth()

        send_heartbeats(write, HEARTBEAT_EVERY_S, self._stop_heartbeat, self._stop)

    def _publish_growth(self) -> None:
        """Let the store show the samples that a live run has gained to readers other than Delta."""
        with self._write_lock:
            record = self._record
            if self._n_chunks > max(record.n_chunks, MIN_GROWTH * self._n_published):
                n_samples = self._n_chunks * record.header.timebase.chunk_size
                header = record.header.with_length(n_samples)
                self._job.store.publish_growth(replace(record, header=header))
                self._n_published = self._n_chunks

    def log_bad_channels(self) -> None:
        """Log the channels that were bad in every chunk that this attempt stored."""
        bad = self._always_bad or {}
        names = self._job.shot.header.channels.names
        reasons = ", ".join(sorted({reason for each in bad.values() for reason in each}))
        if len(bad) == len(names):
            log.warning(
                "every channel is bad in every chunk (%s): check source.time_s and "
                "source.offset_window_s, or set source.mask_bad to false",
                reasons,
            )
        elif bad:
            log.info("%d of %d channels are bad in every chunk: %s", len(bad), len(names), reasons)


def _merge_with_earlier_failure(earlier: Entry, entry: Entry) -> Entry:
    """Return the entry of a chunk that has failed again, merged with its earlier entry.

    What the earlier attempt stored is still there, so only an analysis that failed twice is failed.
    """
    failed_twice = [name for name in entry.failed_analyses if name in earlier.failed_analyses]
    entry = replace(
        entry,
        failed_analyses=failed_twice,
        skipped_analyses=sorted({*earlier.skipped_analyses, *entry.skipped_analyses}),
        bad_channels=entry.bad_channels or earlier.bad_channels,
    )
    return entry if failed_twice else replace(entry, fate="stored", reason=None)


def _describe_gaps(end: End, settled: ChunkSet) -> str | None:
    """Return why a stream ended early and which unsettled chunks it gave up, or None."""
    lost = ((ChunkSet.from_ranges(gap.chunks) - settled, gap.reason) for gap in end.gaps)
    causes = [f"{chunks} did not come: {reason}" for chunks, reason in lost if chunks]
    return "; ".join([*filter(None, [end.reason]), *causes[:3]]) or None
