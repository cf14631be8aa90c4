"""The processor's main loop on MPI rank 0, which receives chunks and feeds them to the workers."""

import logging
from contextlib import closing

from msgspec.structs import replace

from delta.analysis.shot_plan import plan_shot
from delta.config.settings import Config
from delta.model.chunkset import ChunkSet
from delta.model.messages import Header
from delta.processor import run_setup
from delta.processor.detector import Detector
from delta.processor.intake import open_input, pipeline_factory, receive
from delta.processor.job import Job
from delta.processor.ledger_writer import LedgerWriter
from delta.processor.multi_receiver.shared_run import SharedRun, read_header
from delta.processor.multi_receiver.shares import require_shareable
from delta.processor.repair import Rebuilder
from delta.processor.worker_pools import WorkerPools, start_worker_pools
from delta.runtime.progress import progress
from delta.runtime.stop import Stop
from delta.storage import Store, store_for
from delta.storage.record import Record, new_run_id
from delta.transport.chunk_receiver import ChunkReceiver

log = logging.getLogger(__name__)


def run_processor(config: Config, run_id: str | None, stop: Stop) -> str:
    """Analyse one stream as a new or a resumed run, and return the run's id when it is complete."""
    # The pools start first, so that the workers ignore signals as early as possible.
    with (
        Detector(stop) as detector,
        start_worker_pools(config) as workers,
        closing(store_for(config.storage)) as store,
    ):
        require_shareable(config, store)
        record, local_header = run_setup.check_before_connecting(config, store, run_id, stop)
        workers.require_device(config)
        store.preload()
        if config.receivers > 1:
            header = record.header if record else read_header(config, workers, stop)
            run_setup.warn_if_source_differs(header, None if record else local_header)
            return SharedRun(config, workers, store, detector, stop).take_part(header, run_id)
        with open_input(config, workers, stop) as receiver:
            if record is None:
                header = run_setup.with_default_shot(receiver.connect(), config)
                run_setup.warn_if_source_differs(header, local_header)
                record = run_setup.find_unfinished_live_run(header, receiver, store, run_id, config)
            run_id = record.run_id if record else run_id or new_run_id(header.shot)
            with detector.searching_after(config, run_id):
                analyse_stream(config, workers, store, receiver, run_id, record or header, stop)
    return run_id


def analyse_stream(
    config: Config,
    workers: WorkerPools,
    store: Store,
    receiver: ChunkReceiver,
    run_id: str,
    start: Record | Header,
    stop: Stop,
) -> None:
    """Analyse and store a stream's missing chunks, and then let its sender leave.

    `start` is the record of a run to resume, or the header of a stream for a new run.
    """
    if isinstance(start, Record):
        _resume_run(config, workers, store, receiver, start, stop)
        return
    header = replace(start, placement=start.placement | workers.cpu_sets)
    job = Job.of(run_id, plan_shot(config, header), store, config)
    receiver.require_archivable(job.shot.header)
    record = run_setup.create_run(job, config)
    with progress("stored") as report, LedgerWriter(job, record, 0, report, stop) as ledger_writer:
        new_pipeline = pipeline_factory(job, config, workers, stop)
        receive(job, receiver, ledger_writer, new_pipeline)
        Rebuilder(job, ledger_writer, new_pipeline, has_lost_state=False, stop=stop).refilter()
    # This comes after the ledger is closed, so a sender that has left means a closed run.
    receiver.finish(ledger_writer.failure)
    ledger_writer.require_completeness()


def repair_run(
    config: Config, workers: WorkerPools, store: Store, record: Record, stop: Stop
) -> None:
    """Repair what can be repaired of a run without a sender. Raise an error if that is not all."""
    _resume_run(config, workers, store, None, record, stop)


def _resume_run(
    config: Config,
    workers: WorkerPools,
    store: Store,
    receiver: ChunkReceiver | None,
    record: Record,
    stop: Stop,
) -> None:
    """Find a run's damage, rebuild what its samples allow, and receive what it then lacks."""
    run_id = record.run_id
    checked = run_setup.check_run(store, run_id, stop)
    if checked.is_done(config):
        if receiver:  # An earlier processor may have died before it told the sender.
            run_setup.release_sender(record, receiver)
        return
    job = Job.of(run_id, plan_shot(config, record.header), store, config, record)
    if receiver:
        receiver.require_archivable(job.shot.header)
    record, attempt = run_setup.take_over_run(job, checked, stop)
    run_setup.warn_if_samples_differ(record, config)
    new_pipeline = pipeline_factory(job, config, workers, stop)
    # `flush` may offer an older stream first, and goes on to the next if it is turned away.
    is_strict = not (receiver and run_setup.is_unrepeatable(record.header, receiver))

    with (
        progress("stored") as report,
        LedgerWriter(job, record, attempt, report, stop) as ledger_writer,
    ):
        rebuilder = Rebuilder(job, ledger_writer, new_pipeline, checked.checker.state.is_lost, stop)
        rebuilder.rebuild(may_gaps_fill=True)
        has_received = False
        if receiver and _can_gain_from(receiver, ledger_writer):
            if checked.findings and ledger_writer.unsettled:
                log.info("run %s needs %s from its source", run_id, ledger_writer.unsettled)
            receive(job, receiver, ledger_writer, new_pipeline, is_strict=is_strict)
            has_received = True
        if ledger_writer.unsettled:  # These may have lacked only a neighbour for their margins.
            rebuilder.rebuild(may_gaps_fill=False)
        rebuilder.refilter()
    if receiver and has_received:
        receiver.finish(ledger_writer.failure)
    elif receiver:
        run_setup.release_sender(record, receiver, ledger_writer.failure, is_strict=is_strict)
    ledger_writer.require_completeness()


def _can_gain_from(receiver: ChunkReceiver, ledger_writer: LedgerWriter) -> bool:
    """Return whether a resumed run lacks anything that a sender could give."""
    record = ledger_writer.record
    if record.header.timebase.is_live and record.end is None:
        return True
    is_lacking = (
        ChunkSet.below(record.n_chunks) - ledger_writer.not_needed or ledger_writer.unsettled
    )
    return bool(is_lacking) and not run_setup.is_unrepeatable(record.header, receiver)
