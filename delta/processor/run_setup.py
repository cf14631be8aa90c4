"""Finds the run that a processor works on, and begins or resumes it."""

import logging
from typing import NamedTuple

from msgspec.structs import replace

from delta.analysis.resume import (
    find_run_to_resume,
    find_unfinished_run,
    require_same_source,
    wait_until_free,
)
from delta.analysis.shot_plan import check_config, plan_shot
from delta.config.senders import sender_configs
from delta.config.settings import Config
from delta.errors import InputError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.formatting import format_bytes, format_chunk_count
from delta.model.messages import End, Gap, Header
from delta.processor.isolation import START_UP_S
from delta.processor.job import Job
from delta.processor.run_record import new_record
from delta.results.parallel import stopped_by
from delta.results.verify import read_everything
from delta.runtime.path_patterns import matching_paths
from delta.runtime.stop import Stop
from delta.runtime.watchdog import WATCHDOG, Step
from delta.sources import open_source
from delta.sources.factory import scan_header
from delta.sources.joined_header import join_headers, scan_source_header
from delta.storage import Store
from delta.storage.damage import Findings, RunChecker
from delta.storage.ledger import Entry, is_withheld
from delta.storage.record import Record, State
from delta.storage.samples import sample_bytes, samples_to_keep
from delta.storage.withheld import asks_for_withheld
from delta.transport.chunk_receiver import ChunkReceiver
from delta.transport.legacy.identity import identifies_samples

log = logging.getLogger(__name__)

RECORD_STEP = Step("the run's record", "writing to the store", START_UP_S)

# A smaller run is read so quickly that nobody wonders about the wait.
ANNOUNCE_CHECK_FROM_BYTES = 10**8
MAX_PARTS_LOGGED = 5


class CheckedRun(NamedTuple):
    """A run that no processor is writing, with the damage that reading all of it has shown."""

    checker: RunChecker
    findings: Findings

    @property
    def is_complete(self) -> bool:
        """Whether the run is complete and undamaged."""
        return self.checker.state.status == "complete" and not self.findings

    def is_done(self, config: Config) -> bool:
        """Return whether a resume from a stream with this config has nothing to do, and log it."""
        entries = self.checker.entries.values()
        if not self.is_complete or asks_for_withheld(config, entries):
            return False
        n_withheld = sum(map(is_withheld, entries))
        rest = f"; a larger triage.send fetches {n_withheld} more chunks" if n_withheld else ""
        log.info("run %s is complete already%s", self.checker.run_id, rest)
        return True


def check_before_connecting(
    config: Config, store: Store, run_id: str | None, stop: Stop
) -> tuple[Record | None, Header | None]:
    """Check the config, the run to resume and the disk space, before connecting to a sender.

    Return the run to resume, if any, and the source's header if this machine can read the source.
    """
    check_config(config)
    record = find_run_to_resume(store, run_id, config)
    local_header = _read_joined_local_header(config)
    if local_header and record is None:
        shot = plan_shot(config, local_header)
        shot.require_room(store, samples_to_keep(local_header, shot.outputs, config.storage, None))
    # For an unfinished run the stream decides, because the local file need not be its source.
    if (
        local_header
        and record
        and store.state(record.run_id).status == "complete"
        and not record.header.timebase.is_live
    ):
        require_same_source(store, record, scan_source_header(config, stop))
    return record, local_header


def is_unrepeatable(header: Header, receiver: ChunkReceiver) -> bool:
    """Return whether acked chunks can never be had again, as with a live producer."""
    return header.timebase.is_live and not header.is_followed and receiver.sender_drops_acked


def with_default_shot(header: Header, config: Config) -> Header:
    """Return the header, with the config's shot number if it has none."""
    return replace(header, shot=config.shot) if header.shot is None else header


def warn_if_source_differs(header: Header, local_header: Header | None) -> None:
    """Log a warning if the stream's samples are not those of the local source file."""
    if local_header and header.parts:
        for name, part in header.parts.items():
            warn_if_source_differs(part, local_header.parts[name])
    elif (
        local_header
        and not header.rounding  # That changes the identity.
        and header.settings == local_header.settings
        and header.identity != local_header.identity
    ):
        log.warning(
            "the stream's samples are not those of the %s that is here: it may come from a spool "
            "or a stream file that was left earlier",
            local_header.source,
        )


def find_unfinished_live_run(
    header: Header, receiver: ChunkReceiver, store: Store, run_id: str | None, config: Config
) -> Record | None:
    """Return the unfinished run of the same live stream, which a new run would split in two.

    For any other stream, only log that an unfinished run could be resumed, and return None.
    """
    if (unfinished_id := find_unfinished_run(store, header)) is None:
        return None
    may_be_another = run_id is not None and not identifies_samples(header)
    if may_be_another or not is_unrepeatable(header, receiver):
        log.info(
            "run %s has part of this source, and --run-id %s would resume it",
            unfinished_id,
            unfinished_id,
        )
        return None
    if run_id is not None:
        raise InputError(
            f"run {unfinished_id} has part of this live stream, which cannot be sent again: "
            f"go on with --run-id {unfinished_id}"
        )
    return find_run_to_resume(store, unfinished_id, config)


def create_run(job: Job, config: Config, record: Record | None = None) -> Record:
    """Create a new run in the store, and return its record, which by default is made here."""
    shot = job.shot
    store = job.store
    record = record or new_record(job, config)
    shot.require_room(store, job.samples)
    with WATCHDOG.during(RECORD_STEP):
        store.create(record, State.now("running"))
    timebase = shot.header.timebase
    size = f"{format_chunk_count(timebase.n_chunks)}, {shot.size_in_words()} of results"
    if job.samples:
        size += f" and {format_bytes(sample_bytes(job.samples, shot.header))} of samples"
    where = f"into {store}" if store.keeps_arrays else "discarded by the null store"
    log.info("run %s: %s, %s", job.run_id, "a live stream" if timebase.is_live else size, where)
    header = shot.header
    log.info("run %s: %s: %s", job.run_id, header.in_words(), header.details_in_words())
    for warning in (*shot.header.caveats, *shot.plan.warnings):
        log.warning("run %s: %s", job.run_id, warning)
    return record


def check_run(store: Store, run_id: str, stop: Stop) -> CheckedRun:
    """Wait until no other processor has a run, and then read all of it to find any damage."""
    state = wait_until_free(store, run_id, stop)
    checker = RunChecker.read(store, run_id, state)
    if checker.nbytes >= ANNOUNCE_CHECK_FROM_BYTES:
        size = format_bytes(checker.nbytes)
        log.info("run %s: reading the %s that are stored, to find any damage", run_id, size)
    with stopped_by(stop):
        findings, lines = read_everything(checker)
    for line in lines[:MAX_PARTS_LOGGED]:
        log.warning("run %s is damaged: %s", run_id, line)
    if len(lines) > MAX_PARTS_LOGGED:
        log.warning("run %s has %d damaged parts in all", run_id, len(lines))
    return CheckedRun(checker, findings)


def take_over_run(job: Job, checked: CheckedRun, stop: Stop) -> tuple[Record, int]:
    """Take over a run, mend its metadata, and enter its other damage in the ledger.

    Return the run's record and the attempt's number.
    """
    store = job.store
    run_id = job.run_id
    while True:
        checker, findings = checked
        attempt = checker.state.attempt + 1
        # What replaces a lost entry's arrays takes no more room than they do.
        lost = (Entry(chunk, "stored") for chunk in findings.lost_entries)
        job.shot.require_room(store, job.samples, [*checker.entries.values(), *lost])
        entered = ChunkSet.of(*checker.entries) | findings.lost_entries
        state = replace(State.now("running", None, attempt), entered=entered.ranges())
        with WATCHDOG.during(RECORD_STEP):
            if store.take_over(run_id, state):
                break
        checked = check_run(store, run_id, stop)

    if findings.has_damaged_metadata:
        store.repair(run_id)
    corrected = findings.corrected_entries(checker.record, checker.entries)
    for entry in corrected.values():
        store.put_entry(run_id, replace(entry, attempt=attempt))
    entries = {**checker.entries, **corrected}.values()
    n_stored = sum(entry.fate == "stored" for entry in entries)
    log.info("run %s: resuming in %s, with %s stored", run_id, store, format_chunk_count(n_stored))
    return replace(store.record(run_id), run_id=run_id), attempt


def warn_if_samples_differ(record: Record, config: Config) -> None:
    """Warn if a resumed run goes against `storage.samples`, since it keeps all samples or none."""
    if config.storage.keeps_samples and (cause := record.why_no_samples):
        log.warning(
            "run %s %s, so it goes on without its samples: start a new run to keep them",
            *(record.run_id, cause),
        )
    elif record.samples and not config.storage.samples:
        log.warning(
            "run %s was begun with storage.samples true, so it goes on keeping them", record.run_id
        )


def release_sender(
    record: Record,
    receiver: ChunkReceiver,
    failure: str | None = None,
    *,
    is_strict: bool = True,
    lacking: ChunkSet = NO_CHUNKS,
) -> None:
    """Tell a sender that the run needs nothing from it. One that is not there gets a moment.

    `lacking` are chunks that it has been asked for, and could not give.
    """
    have = ChunkSet.below(record.n_chunks) - lacking
    end = End.of(record.header.timebase, [Gap(lacking.ranges(), "")]) if lacking else record.end
    receiver.expect(record.header, lambda: have, end, is_strict=is_strict and not lacking)
    # No chunk is missing from the run, but an archive may still take some.
    for _ in receiver.chunks():
        pass
    receiver.finish(failure)


def _read_joined_local_header(config: Config) -> Header | None:
    if not config.senders:
        return read_local_header(config)
    parts = {
        sender_config.sender or "": read_local_header(sender_config)
        for sender_config in sender_configs(config)
    }
    readable = {name: header for name, header in parts.items() if header}
    return join_headers(readable) if len(readable) == len(parts) else None


def read_local_header(config: Config) -> Header | None:
    """Return the header of the config's source file, or None if this machine cannot read it."""
    if not (config.source.path and matching_paths(config.source.path)):  # It is often elsewhere.
        return None
    try:
        with open_source(config) as source:
            return source.header_with_identity()
    except InputError as error:
        log.warning("the config is checked once the stream starts, since %s", error)
        return None


def scan_local_header(config: Config, stop: Stop) -> Header | None:
    """Return that header with its checksums, for which the whole source is read."""
    return read_local_header(config) and scan_header(config, stop)
