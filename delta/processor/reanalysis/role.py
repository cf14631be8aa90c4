"""The main loop of `reanalyze` on MPI rank 0, which hands out chunks and writes the ledger."""

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, suppress
from functools import partial
from itertools import chain, islice

from msgspec.structs import replace

from delta.analysis.resume import find_run_to_resume
from delta.analysis.shot_plan import check_config, plan_shot
from delta.config.loading import ConfigFile
from delta.config.settings import Config
from delta.errors import DamageError, InputError, suggest
from delta.model.chunkset import ChunkSet
from delta.model.messages import End, Gap, Header
from delta.model.reduction import LEFT_AT_SITE
from delta.processor import run_setup
from delta.processor.chunk_runner import FILTERED_WITHOUT
from delta.processor.detector import Detector
from delta.processor.job import Job
from delta.processor.ledger_writer import LedgerWriter
from delta.processor.reanalysis.header import select_header
from delta.processor.reanalysis.settings import config_for
from delta.processor.reanalysis.task import ChunkResult, ReanalysisJob, analyse_stored_chunk
from delta.processor.run_record import new_record
from delta.processor.task_monitor import NamedTask
from delta.processor.worker_pools import WorkerPools, start_worker_pools
from delta.runtime.progress import progress
from delta.runtime.stop import Stop
from delta.runtime.watchdog import WATCHDOG, Step
from delta.storage import Store, store_at, store_for
from delta.storage.holder import find_holder, open_holder, read_if_same
from delta.storage.ledger import Entry, is_withheld
from delta.storage.record import Record, RunReference, new_run_id
from delta.storage.samples import StoredSamples
from delta.storage.selection import SampleSelection

log = logging.getLogger(__name__)

# With a second chunk waiting for it, a worker does not idle while rank 0 writes the ledger.
IN_FLIGHT_PER_WORKER = 2


def reanalyze(
    where: str, origin_id: str, file: ConfigFile, run_id: str | None, stop: Stop
) -> tuple[Config, str]:
    """Analyse a stored run again, as a new or a resumed run. Return its config and its id.

    `where` is the folder or the URI of the store that has the run `origin_id`.
    """
    with closing(store_at(where)) as origin_store:
        origin = _read_origin(origin_store, origin_id)
        holder = find_holder(origin_store, origin_id, origin)
        config = file.load_with(partial(config_for, origin, origin_store))
        check_config(config)
        with (
            Detector(stop) as detector,
            start_worker_pools(config, as_one_pool=True) as workers,
            closing(store_for(config.storage)) as store,
        ):
            workers.require_device(config)
            reference = RunReference(origin_id, str(origin_store), origin.started)
            record = find_run_to_resume(store, run_id, config, reference)
            checked = run_setup.check_run(store, run_id, stop) if run_id and record else None
            if run_id and checked and checked.is_complete:
                log.info("run %s is complete already", run_id)
                detector.search(config, run_id)
                return config, run_id

            # The run itself is looked for, because a store may have several paths or URIs.
            is_same_store = read_if_same(store, holder.run_id, holder) is not None
            held = open_holder(store if is_same_store else origin_store, holder)
            _require_reachable(held)
            header = _header_of(record, held) or select_header(origin, held, config.source)
            if record is None:
                header = run_setup.with_default_shot(header, config)
                header = replace(header, placement=workers.cpu_sets)
            run_id = run_id or new_run_id(header.shot)
            job = Job.of(run_id, plan_shot(config, header), store, config, record)
            _log_selection(reference, header)
            if record and checked:
                find_holder(store, run_id, record)
                run_setup.warn_if_samples_differ(record, config)
                record, attempt = run_setup.take_over_run(job, checked, stop)
            else:
                record = replace(new_record(job, config), origin=reference)
                if is_same_store and job.samples:
                    record = replace(record, holder=holder)
                    job = dataclasses.replace(job, samples=None)
                run_setup.create_run(job, config, record)
                attempt = 0
            selection = SampleSelection(held, header)
            reanalysis = ReanalysisJob(job, selection, holder, record.holder is not None, {})
            with detector.searching_after(config, run_id):
                _analyse_chunks(reanalysis, record, attempt, config, workers, stop)
    return config, run_id


def _read_origin(store: Store, run_id: str) -> Record:
    """Return the record of the run to analyse again, or raise InputError if it has no samples."""
    run_ids = store.run_ids()
    if run_id not in run_ids:
        remedy = suggest(run_id, run_ids) if run_ids else "give the config's storage.path or URI"
        raise InputError(f"{store} has no run {run_id!r}: {remedy}")
    record = replace(store.record(run_id), run_id=run_id)  # Its folder may have been renamed.
    record.require_samples()
    return record


def _require_reachable(held: StoredSamples) -> None:
    """Raise StoreError if no samples can be read, as when their folder is not mounted."""
    for chunk in islice(filter(held.has, held.entries), 1):
        with suppress(DamageError):  # That fails only this chunk.
            held.read([chunk], range(1))


def _header_of(record: Record | None, held: StoredSamples) -> Header | None:
    """Return the header of a run that is resumed. A live one has grown with its samples."""
    if record and record.header.timebase.is_live:
        return replace(record.header, timebase=held.record.header.timebase)
    return record.header if record else None


def _log_selection(origin: RunReference, header: Header) -> None:
    timebase = header.timebase
    log.info("from %s: %d channels, %g to %g s", origin, len(header.channels), *timebase.extent_s)


def _analyse_chunks(
    reanalysis: ReanalysisJob,
    record: Record,
    attempt: int,
    config: Config,
    workers: WorkerPools,
    stop: Stop,
) -> None:
    """Analyse the chunks that the run lacks and the store has, and close the run's ledger."""
    job = reanalysis.job
    selection = reanalysis.selection
    timebase = selection.header.timebase
    end = _end_of(selection)
    entries = job.store.entries(job.run_id) if attempt else []
    # The neighbours that a chunk's filters lacked may have been stored since.
    to_repeat = ChunkSet.of(*(e.chunk for e in entries if FILTERED_WITHOUT in (e.reason or "")))
    with (
        progress("stored") as report,
        LedgerWriter(job, record, attempt, report, stop) as ledger_writer,
    ):
        if timebase.is_live:
            ledger_writer.note_length(timebase.n_samples, selection.held.record.end and end)
        ledger_writer.note_gaps(end)
        reanalysis.earlier_entries = ledger_writer.unfinished_entries
        in_flight = config.processor.chunks_in_flight or IN_FLIGHT_PER_WORKER * workers.n_workers
        unsettled = ChunkSet.below(end.n_chunks) - ledger_writer.settled - to_repeat
        # The repeats go first, so that a run that is stopped cannot be complete without them.
        due = chain(to_repeat - end.lost, unsettled - end.lost)
        _hand_out(due, reanalysis, workers, in_flight, ledger_writer, stop)
    ledger_writer.require_completeness()


def _hand_out(
    chunks: Iterable[int],
    reanalysis: ReanalysisJob,
    workers: WorkerPools,
    in_flight: int,
    ledger_writer: LedgerWriter,
    stop: Stop,
) -> None:
    """Give the chunks to the workers, and enter each result. A stop lets those in flight finish."""
    task = partial(analyse_stored_chunk, workers.local_worker, *workers.share_job(reanalysis))
    waiting = iter(chunks)
    running: set[Future[ChunkResult]] = set()
    fatal_error = None
    try:
        while True:
            if not (stop.reason or fatal_error):
                new_chunks = islice(waiting, in_flight - len(running))
                running |= {
                    workers.pools.kernels.submit(NamedTask(f"chunk {chunk}", task), chunk)
                    for chunk in new_chunks
                }
            if not running:
                break
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            for entry, error in (future.result() for future in finished):
                fatal_error = fatal_error or error
                with WATCHDOG.during(Step(f"chunk {entry.chunk}", "writing to the ledger")):
                    ledger_writer.add_entry(entry, settles=True)
    finally:
        wait(running)  # No worker may write once the run is closed.
    if fatal_error:
        raise fatal_error
    stop.check()


def _end_of(selection: SampleSelection) -> End:
    """Return the end of the selected chunks, with a gap for those whose samples are not stored."""
    held = selection.held
    timebase = selection.header.timebase
    whole = held.record.header.timebase
    state = held.store.state(held.run_id)
    is_running = state.status == "running" and not state.is_abandoned
    why_no_entry = "it is in progress" if is_running else state.reason
    by_reason: dict[str, ChunkSet] = defaultdict(ChunkSet)
    withheld: dict[int, Entry] = {}
    for chunk in range(timebase.n_chunks):
        if not selection.has(chunk):
            lacking = (held.entries.get(i) for i in selection.held_chunks(chunk) if not held.has(i))
            entry = next(lacking, None)
            if entry and is_withheld(entry):
                withheld[chunk] = entry
                continue
            cause = entry.reason if entry else why_no_entry
            reason = f"run {held.run_id} lacks the samples" + (f" ({cause})" if cause else "")
            by_reason[reason] |= ChunkSet.of(chunk)
    gaps = [Gap(chunks.ranges(), reason) for reason, chunks in by_reason.items()]
    if withheld:
        scores = {chunk: entry.score or 0.0 for chunk, entry in withheld.items()}
        reason = f"{LEFT_AT_SITE}, in run {held.run_id}"
        gaps.append(Gap(ChunkSet.of(*withheld).ranges(), reason, scores))

    end = held.record.end
    early_end = None
    if whole.is_live and timebase.stop_sample == whole.stop_sample:
        early_end = end.reason if end else f"the live stream of run {held.run_id} has not ended"
    return End.of(timebase, gaps, early_end)
