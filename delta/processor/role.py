"""The processor's main loop on MPI rank 0, which receives chunks and feeds them to the workers."""

import logging
from contextlib import closing
from functools import partial

from msgspec.structs import replace

from delta.analysis.resume import header_with_ledger_checksums
from delta.analysis.shot_plan import plan_shot
from delta.config.hops import hops
from delta.config.settings import Config
from delta.errors import LinkError, StoppedError
from delta.model.messages import Header
from delta.processor import run_setup
from delta.processor.detector import Detector
from delta.processor.job import Job
from delta.processor.ledger_writer import LedgerWriter
from delta.processor.margins import MarginBuffer
from delta.processor.multi_sender.joiner import Joiner
from delta.processor.pipeline import QUEUE_LENGTH, Pipeline
from delta.processor.repair import PipelineFactory, Rebuilder
from delta.processor.worker_pools import WorkerPools, start_worker_pools
from delta.runtime.progress import progress
from delta.runtime.stop import Stop
from delta.storage import Store, store_for
from delta.storage.ledger import Entry
from delta.storage.record import Record, new_run_id
from delta.transport.chunk_receiver import ChunkReceiver
from delta.transport.endpoints import open_receiver
from delta.transport.helper_pool import HelperPool
from delta.transport.receiver import ReceiverPolicy

log = logging.getLogger(__name__)


def run_processor(config: Config, run_id: str | None, stop: Stop) -> str:
    """Analyse one stream as a new or a resumed run, and return the run's id when it is complete."""
    # The pools start first, so that the workers ignore signals as early as possible.
    with (
        Detector(stop) as detector,
        start_worker_pools(config) as workers,
        closing(store_for(config.storage)) as store,
    ):
        record, local_header = run_setup.check_before_connecting(config, store, run_id, stop)
        workers.require_device(config)
        store.preload()
        with open_input(config, workers, stop) as receiver:
            if record is None:
                header = run_setup.with_default_shot(receiver.connect(), config)
                run_setup.warn_if_source_differs(header, local_header)
                record = run_setup.find_unfinished_live_run(header, receiver, store, run_id, config)
            run_id = record.run_id if record else run_id or new_run_id(header.shot)
            with detector.searching_after(config, run_id):
                analyse_stream(config, workers, store, receiver, run_id, record or header, stop)
    return run_id


def open_input(
    config: Config, workers: WorkerPools, stop: Stop, helper_pool: HelperPool | None = None
) -> ChunkReceiver:
    """Open the hop into the processor, or join those of several senders.

    Under `--watch`, `helper_pool` holds the idle helper processes.
    """
    window = workers.in_flight(config) + QUEUE_LENGTH
    policy = ReceiverPolicy(helper_pool=helper_pool, allocate=workers.arena.lend)
    if config.senders:
        local_header = partial(run_setup.scan_local_header, stop=stop)
        return Joiner(config, stop, window, local_header, policy)
    return open_receiver(hops(config)[-1], stop, config.shot, window, policy)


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
        new_pipeline = _pipeline_factory(job, config, workers, stop)
        _receive(job, receiver, ledger_writer, new_pipeline)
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
    if checked.is_complete:
        log.info("run %s is complete already", run_id)
        if receiver:  # An earlier processor may have died before it told the sender.
            run_setup.release_sender(record, receiver)
        return
    job = Job.of(run_id, plan_shot(config, record.header), store, config, record)
    if receiver:
        receiver.require_archivable(job.shot.header)
    record, attempt = run_setup.take_over_run(job, checked, stop)
    run_setup.warn_if_samples_differ(record, config)
    new_pipeline = _pipeline_factory(job, config, workers, stop)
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
            _receive(job, receiver, ledger_writer, new_pipeline, is_strict=is_strict)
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
    return bool(ledger_writer.unsettled) and not run_setup.is_unrepeatable(record.header, receiver)


def _pipeline_factory(
    job: Job, config: Config, workers: WorkerPools, stop: Stop
) -> PipelineFactory:
    return partial(Pipeline, job, workers, workers.in_flight(config), stop)


def _receive(
    job: Job,
    receiver: ChunkReceiver,
    ledger_writer: LedgerWriter,
    new_pipeline: PipelineFactory,
    *,
    is_strict: bool = True,
) -> None:
    """Receive, analyse and store the chunks that are not settled, until the stream ends."""
    record = ledger_writer.record
    timebase = record.header.timebase
    margin_buffer = MarginBuffer(timebase, job.shot.margin, ledger_writer.settled, receiver.ack)

    def settle(entry: Entry, may_ack: bool) -> None:
        ledger_writer.add_entry(entry, settles=may_ack)
        if may_ack:
            margin_buffer.settle(entry.chunk)

    receiver.expect(
        header_with_ledger_checksums(job.store, record),
        lambda: margin_buffer.have,
        record.end,
        margin_buffer.max_waiting,
        is_strict=is_strict,
        stored_without=ledger_writer.absent_senders,
    )
    with new_pipeline(settle, ledger_writer.unfinished_entries) as pipeline:
        _feed_pipeline(receiver, margin_buffer, pipeline, ledger_writer)
    if isinstance(receiver, Joiner):
        ledger_writer.amend_absences(receiver.with_causes)
    if receiver.end:
        ledger_writer.note_end(receiver.end)


def _feed_pipeline(
    receiver: ChunkReceiver,
    margin_buffer: MarginBuffer,
    pipeline: Pipeline,
    ledger_writer: LedgerWriter,
) -> None:
    """Pass each chunk through the margin buffer to the pipeline, until the stream ends."""
    try:
        for chunk_data in receiver.chunks():
            ledger_writer.note_chunk(chunk_data.chunk)
            pipeline.put(margin_buffer.put(pipeline.hold(chunk_data)))
    except (LinkError, StoppedError):
        # Chunks that still wait for their neighbours would be lost if they are not sent again.
        if not receiver.sender_keeps_unacked:
            pipeline.put(margin_buffer.finish(None))
        raise
    pipeline.put(margin_buffer.finish(receiver.end.n_chunks if receiver.end else None))
