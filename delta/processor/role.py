"""Rank 0: reads the stream, and feeds the pipeline."""

import logging
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from delta.analysis.resuming import earlier_run, require_same_source, wait_until_free
from delta.analysis.shot import check_config, plan_shot
from delta.chunkset import ChunkSet
from delta.config.hops import hops
from delta.config.settings import Config
from delta.errors import InputError
from delta.messages import Header
from delta.processor.arena import Arena
from delta.processor.bookkeeper import Bookkeeper
from delta.processor.launch import Launch, detect_launch
from delta.processor.pipeline import QUEUE_LENGTH, Pipeline
from delta.processor.recording import new_record
from delta.processor.tasks import Job, Worker, start_worker_rank
from delta.progress import format_bytes, progress
from delta.sources import open_source
from delta.spectral.card import require_gpu
from delta.stop import Stop
from delta.storage import Store, store_for
from delta.storage.ledger import Entry
from delta.storage.record import Record, State, new_run_id
from delta.transport import Receiver, open_receiver

log = logging.getLogger(__name__)

# Two more chunks than workers keep every worker fed; the limit keeps rank 0's memory small.
SPARE_IN_FLIGHT, MOST_IN_FLIGHT = 2, 32


def run_processor(config: Config, run_id: str | None, stop: Stop) -> None:
    launch = detect_launch(config.processor.threads)
    in_flight = config.processor.chunks_in_flight or min(
        launch.n_workers + SPARE_IN_FLIGHT, MOST_IN_FLIGHT
    )
    with ExitStack() as stack:
        # First, so that the workers ignore signals from as early on as can be.
        arena, pools = stack.enter_context(_workers(launch, config))
        store = stack.enter_context(closing(store_for(config.storage)))
        record = _check(config, store, run_id)
        if config.device == "gpu":
            pools[-1].submit(require_gpu).result()  # rank 0 itself needs none
        hop, window = hops(config)[-1], in_flight + QUEUE_LENGTH
        receiver = stack.enter_context(open_receiver(hop, stop, config.shot, window))

        if record and _is_complete(store, record):
            _confirm(record, receiver)
            return
        shot = plan_shot(config, record.header if record else receiver.connect())
        run_id = run_id or new_run_id(shot.header.shot)
        job = Job(run_id, shot, store, config.processor.threads, config.device)
        receiver.require_archivable(shot.header)
        record, attempt = _resume(job, stop) if record else (_begin(job, config), 0)

        def settle(entry: Entry, may_ack: bool) -> None:
            bookkeeper.enter(entry, settles=may_ack)
            if may_ack:
                receiver.ack(entry.chunk)

        with (
            progress("stored") as report,
            Bookkeeper(job, record, attempt, report, stop) as bookkeeper,
        ):
            receiver.expect(record.header, lambda: bookkeeper.settled, record.end)
            timebase = record.header.timebase
            with Pipeline(job, arena, pools, in_flight, stop, settle) as pipeline:
                for chunk, samples in receiver.chunks():
                    if timebase.is_live and chunk.n_samples < timebase.chunk_size:  # the last
                        bookkeeper.note_length(chunk.first_sample + chunk.n_samples)
                    pipeline.put(chunk, samples)
            if receiver.end:
                bookkeeper.note_end(receiver.end)
        receiver.finish(bookkeeper.failure)  # so a sender that has left means a run that is closed
    bookkeeper.require_completeness()


def _check(config: Config, store: Store, run_id: str | None) -> Record | None:
    """Refuse what can be refused before connecting. Returns the run to resume, if there is one."""
    check_config(config)
    record = earlier_run(store, run_id, config)
    if record is None:
        if header := _header_from_here(config):
            plan_shot(config, header).require_room(store)
    elif _is_complete(store, record) and not record.header.timebase.is_live:  # noqa: SIM102
        # Otherwise the stream has the last word, since the file here need not be its source.
        if header := _header_from_here(config, identified=True):
            require_same_source(record, header)
    return record


def _is_complete(store: Store, record: Record) -> bool:
    return store.state(record.run_id).status == "complete"


def _header_from_here(config: Config, *, identified: bool = False) -> Header | None:
    if not Path(config.source.path).is_file():  # often it is at the experiment alone
        return None
    try:
        with open_source(config) as source:
            return source.identified() if identified else source.header
    except InputError as error:
        log.warning("the config is checked once the stream starts, since %s", error)
        return None


def _begin(job: Job, config: Config) -> Record:
    shot, store, record = job.shot, job.store, new_record(job, config)
    shot.require_room(store)
    store.create(record, State.now("running"))
    timebase = shot.header.timebase
    size = f"{timebase.n_chunks} chunks, {format_bytes(shot.result_bytes)} of results"
    where = f"into {store}" if store.keeps_arrays else "discarded by the null store"
    log.info("run %s: %s, %s", job.run_id, "a live stream" if timebase.is_live else size, where)
    return record


def _resume(job: Job, stop: Stop) -> tuple[Record, int]:
    store, run_id = job.store, job.run_id
    while True:
        attempt = wait_until_free(store, run_id, stop).attempt + 1
        n_stored = sum(entry.fate == "stored" for entry in store.entries(run_id))
        job.shot.require_room(store, n_stored)
        if store.take_over(run_id, State.now("running", None, attempt)):
            log.info("run %s: resuming in %s, with %d chunks stored", run_id, store, n_stored)
            return store.record(run_id), attempt


def _confirm(record: Record, receiver: Receiver) -> None:
    """The processor that completed the run may have died before it told its sender."""
    log.info("run %s is complete already", record.run_id)
    everything = ChunkSet.below(len(record.segments))
    receiver.expect(record.header, lambda: everything, record.end)
    for _ in receiver.chunks():  # there are none, but an archive may still take some
        pass
    receiver.finish()


@contextmanager
def _workers(launch: Launch, config: Config) -> Iterator[tuple[Arena, tuple[Executor, Executor]]]:
    with ExitStack() as stack:
        arena = stack.enter_context(closing(Arena()))
        Worker.current = stack.enter_context(closing(Worker(arena, rank=0)))
        address = arena.address if config.processor.arrays == "auto" else None
        pools = stack.enter_context(launch.pools(start_worker_rank, address))
        n_near = arena.count_attached()
        n_far = launch.n_worker_ranks - n_near
        if n_far:
            from delta.processor.remote import serving

            stack.enter_context(serving(arena))
        if launch.n_worker_ranks:
            log.info("worker ranks: %d by shared memory, %d by MPI messages", n_near, n_far)
        else:
            log.info("worker threads in each pool: %d", launch.n_workers)
        yield arena, pools
