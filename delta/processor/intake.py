"""Opens the processor's input, and passes its chunks to the pipeline and the ledger."""

from functools import partial

from delta.analysis.resume import header_with_ledger_checksums
from delta.config.hops import hops
from delta.config.settings import Config
from delta.errors import LinkError, StoppedError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.processor import run_setup
from delta.processor.job import Job
from delta.processor.ledger_writer import LedgerWriter
from delta.processor.margins import MarginBuffer
from delta.processor.multi_sender.joiner import Joiner
from delta.processor.pipeline import QUEUE_LENGTH, Pipeline
from delta.processor.repair import PipelineFactory
from delta.processor.stored_chunks import StoredNeighbours
from delta.processor.worker_pools import WorkerPools
from delta.runtime.stop import Stop
from delta.storage.ledger import Entry
from delta.transport.accounting import Sharing
from delta.transport.chunk_receiver import ChunkReceiver
from delta.transport.endpoints import open_receiver
from delta.transport.helper_pool import HelperPool
from delta.transport.receiver import ReceiverPolicy


def open_input(
    config: Config,
    workers: WorkerPools,
    stop: Stop,
    helper_pool: HelperPool | None = None,
    *,
    has_met_sender: bool = False,
) -> ChunkReceiver:
    """Open the hop into the processor, or join those of several senders.

    Under `--watch`, `helper_pool` holds the idle helper processes.
    """
    window = workers.in_flight(config) + QUEUE_LENGTH
    policy = ReceiverPolicy(
        helper_pool=helper_pool, has_met_sender=has_met_sender, allocate=workers.arena.lend
    )
    if config.senders:
        local_header = partial(run_setup.scan_local_header, stop=stop)
        return Joiner(config, stop, window, local_header, policy)
    return open_receiver(hops(config)[-1], stop, config.shot, window, policy)


def pipeline_factory(job: Job, config: Config, workers: WorkerPools, stop: Stop) -> PipelineFactory:
    """Return a function that makes a pipeline for this job."""
    return partial(Pipeline, job, workers, workers.in_flight(config), stop)


def receive(
    job: Job,
    receiver: ChunkReceiver,
    ledger_writer: LedgerWriter,
    new_pipeline: PipelineFactory,
    *,
    is_strict: bool = True,
    left_out: ChunkSet = NO_CHUNKS,
    sharing: Sharing | None = None,
) -> None:
    """Receive, analyse and store the chunks that are not settled, until the stream ends.

    One of several receivers has its `sharing`, and the chunks that are not its own as `left_out`.
    """
    record = ledger_writer.record
    timebase = record.header.timebase
    neighbours = StoredNeighbours(job, lambda: ledger_writer.record)
    settled = ledger_writer.not_needed | left_out
    margin_buffer = MarginBuffer(timebase, job.shot.margin, settled, receiver.ack, neighbours.read)

    def settle(entry: Entry, may_ack: bool) -> None:
        ledger_writer.add_entry(entry, settles=may_ack)
        neighbours.note(entry)
        if may_ack:
            margin_buffer.settle(entry.chunk)

    receiver.expect(
        header_with_ledger_checksums(job.store, record),
        lambda: margin_buffer.have,
        record.end,
        margin_buffer.max_waiting,
        is_strict=is_strict,
        stored_without=ledger_writer.absent_senders,
        sharing=sharing,
    )
    with new_pipeline(settle, ledger_writer.unfinished_entries) as pipeline:
        _feed_pipeline(receiver, margin_buffer, pipeline, ledger_writer)
    if isinstance(receiver, Joiner):
        ledger_writer.amend_absences(receiver.with_causes)
    if receiver.end:
        ledger_writer.note_end(receiver.end.without_gaps_at(left_out))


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
