"""The processor's main loop on MPI rank 0, which receives chunks and feeds them to the workers."""

from contextlib import closing

from msgspec.structs import replace

from delta.analysis.shot_plan import plan_shot
from delta.config.hops import hops
from delta.config.settings import Config
from delta.errors import LinkError, StoppedError
from delta.model.messages import Header
from delta.processor import run_setup
from delta.processor.job import Job
from delta.processor.ledger_writer import LedgerWriter
from delta.processor.margins import MarginBuffer
from delta.processor.multi_sender.joiner import Joiner
from delta.processor.pipeline import QUEUE_LENGTH, Pipeline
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


def run_processor(config: Config, run_id: str | None, stop: Stop) -> str:
    """Analyse one stream as a new or a resumed run, and return the run's id when it is complete."""
    # The pools start first, so that the workers ignore signals as early as possible.
    with start_worker_pools(config) as workers, closing(store_for(config.storage)) as store:
        record, local_header = run_setup.check_before_connecting(config, store, run_id)
        workers.require_device(config)
        with open_input(config, workers, stop) as receiver:
            if record is None:
                header = run_setup.with_default_shot(receiver.connect(), config)
                run_setup.warn_if_source_differs(header, local_header)
                record = run_setup.find_unfinished_live_run(header, receiver, store, run_id, config)
            run_id = record.run_id if record else run_id or new_run_id(header.shot)
            analyse_stream(config, workers, store, receiver, run_id, record or header, stop)
    return run_id


def open_input(
    config: Config, workers: WorkerPools, stop: Stop, helper_pool: HelperPool | None = None
) -> ChunkReceiver:
    """Open the hop into the processor, or join those of several senders.

    Under `--watch`, `helper_pool` holds the idle helper processes.
    """
    window = workers.in_flight(config) + QUEUE_LENGTH
    policy = ReceiverPolicy(helper_pool=helper_pool)
    if config.senders:
        return Joiner(config, stop, window, run_setup.read_local_header, policy)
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
    if isinstance(start, Header):
        record = None
        header = replace(start, placement=start.placement | workers.cpu_sets)
    elif run_setup.is_complete(store, start):
        run_setup.tell_sender_run_is_complete(start, receiver)
        return
    else:
        record = start
        header = start.header
    shot = plan_shot(config, header)
    job = Job.of(run_id, shot, store, config, record)
    receiver.require_archivable(shot.header)
    if record:
        record, attempt = run_setup.take_over_run(job, stop)
        run_setup.warn_if_samples_differ(record, config)
    else:
        record = run_setup.create_run(job, config)
        attempt = 0

    # `flush` may offer an older stream first, and goes on to the next if it is turned away.
    is_strict = not (attempt and run_setup.is_unrepeatable(record.header, receiver))

    def settle(entry: Entry, may_ack: bool) -> None:
        ledger_writer.add_entry(entry, settles=may_ack)
        if may_ack:
            margin_buffer.settle(entry.chunk)

    with (
        progress("stored") as report,
        LedgerWriter(job, record, attempt, report, stop) as ledger_writer,
    ):
        timebase = record.header.timebase
        in_flight = workers.in_flight(config)
        margin_buffer = MarginBuffer(timebase, shot.margin, ledger_writer.settled, receiver.ack)
        receiver.expect(
            record.header,
            lambda: margin_buffer.have,
            record.end,
            margin_buffer.max_waiting,
            is_strict=is_strict,
            stored_without=ledger_writer.absent_senders,
        )
        earlier_entries = ledger_writer.unfinished_entries
        with Pipeline(job, workers, in_flight, stop, settle, earlier_entries) as pipeline:
            _feed_pipeline(receiver, margin_buffer, pipeline, ledger_writer)
        if receiver.end:
            ledger_writer.note_end(receiver.end)
    # This comes after the ledger is closed, so a sender that has left means a closed run.
    receiver.finish(ledger_writer.failure)
    ledger_writer.require_completeness()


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
            pipeline.put(margin_buffer.put(chunk_data))
    except (LinkError, StoppedError):
        # Chunks that still wait for their neighbours would be lost if they are not sent again.
        if not receiver.sender_keeps_unacked:
            pipeline.put(margin_buffer.finish(None))
        raise
    pipeline.put(margin_buffer.finish(receiver.end.n_chunks if receiver.end else None))
