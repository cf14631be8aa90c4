"""Rank 0: reads the stream, and feeds the pipeline."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from msgspec.structs import replace

from delta.analysis.shot import plan_shot
from delta.config.hops import hops
from delta.config.settings import Config
from delta.errors import LinkError, StoppedError
from delta.placement.crews import survey
from delta.processor import starting
from delta.processor.arena import Arena
from delta.processor.bookkeeper import Bookkeeper
from delta.processor.joiner import Joiner
from delta.processor.launch import Launch, detect_launch
from delta.processor.neighbours import Neighbourhood
from delta.processor.pipeline import QUEUE_LENGTH, Pipeline
from delta.processor.pools import Pools, open_pools
from delta.processor.tasks import Job, Worker, start_worker_rank
from delta.progress import progress
from delta.spectral.card import require_gpu
from delta.stop import Stop
from delta.storage import store_for
from delta.storage.ledger import Entry
from delta.storage.record import new_run_id
from delta.transport import Receiver, open_receiver

log = logging.getLogger(__name__)

# Two more chunks than workers keep every worker fed; the limit keeps rank 0's memory small.
SPARE_IN_FLIGHT, MOST_IN_FLIGHT = 2, 32


def run_processor(config: Config, run_id: str | None, stop: Stop) -> str:
    """Returns the id of the run, once that is complete."""
    launch = detect_launch(config)
    in_flight = config.processor.chunks_in_flight or min(
        launch.n_workers + SPARE_IN_FLIGHT, MOST_IN_FLIGHT
    )
    with ExitStack() as stack:
        # First, so that the workers ignore signals from as early on as can be.
        arena, pools = stack.enter_context(_workers(launch, config))
        seats = survey("processor", config.placement.processor, pools.workers_cpus)
        store = stack.enter_context(closing(store_for(config.storage)))
        record, visible = starting.check(config, store, run_id)
        if config.device == "gpu":
            pools.kernels.submit(require_gpu).result()  # rank 0 itself needs none
        receiver = _listen(config, in_flight + QUEUE_LENGTH, stop, stack)

        if record and starting.is_complete(store, record):
            starting.confirm(record, receiver)
            return record.run_id
        if record is None:
            header = starting.with_shot(receiver.connect(), config)
            header = replace(header, placement=header.placement | seats)
            starting.compare(header, visible)
            record = starting.run_begun_with(header, receiver, store, run_id, config)
        shot = plan_shot(config, record.header if record else header)
        run_id = record.run_id if record else run_id or new_run_id(shot.header.shot)
        job = Job(run_id, shot, store, config.processor.threads, config.device)
        receiver.require_archivable(shot.header)
        record, attempt = starting.resume(job, stop) if record else (starting.begin(job, config), 0)

        # `flush` may offer an older stream first, and goes on to the next if it is turned away.
        receiver.is_strict = not (attempt and starting.is_sent_once(record.header, receiver))

        def settle(entry: Entry, may_ack: bool) -> None:
            bookkeeper.enter(entry, settles=may_ack)
            if may_ack:
                neighbourhood.settle(entry.chunk)

        with (
            progress("stored") as report,
            Bookkeeper(job, record, attempt, report, stop) as bookkeeper,
        ):
            timebase = record.header.timebase
            neighbourhood = Neighbourhood(timebase, shot.margin, bookkeeper.settled, receiver.ack)
            receiver.expect(
                record.header, lambda: neighbourhood.have, record.end, neighbourhood.most_waiting
            )
            with Pipeline(job, arena, pools[:2], in_flight, stop, settle) as pipeline:
                _feed(receiver, neighbourhood, pipeline, bookkeeper)
            if receiver.end:
                bookkeeper.note_end(receiver.end)
        receiver.finish(bookkeeper.failure)  # so a sender that has left means a run that is closed
    bookkeeper.require_completeness()
    return run_id


def _listen(config: Config, window: int, stop: Stop, stack: ExitStack) -> Receiver | Joiner:
    if config.senders:
        return stack.enter_context(Joiner(config, stop, window, starting.header_from_here))
    return stack.enter_context(open_receiver(hops(config)[-1], stop, config.shot, window))


def _feed(
    receiver: Receiver | Joiner,
    neighbourhood: Neighbourhood,
    pipeline: Pipeline,
    bookkeeper: Bookkeeper,
) -> None:
    try:
        for parcel in receiver.chunks():
            bookkeeper.note_chunk(parcel.chunk)
            pipeline.put(neighbourhood.put(parcel))
    except (LinkError, StoppedError):
        # Any other sender keeps the chunks that still wait for their neighbours.
        if receiver.is_plain_network:
            pipeline.put(neighbourhood.finish(None))
        raise
    pipeline.put(neighbourhood.finish(receiver.end.n_chunks if receiver.end else None))


@contextmanager
def _workers(launch: Launch, config: Config) -> Iterator[tuple[Arena, Pools]]:
    with ExitStack() as stack:
        arena = stack.enter_context(closing(Arena()))
        Worker.current = stack.enter_context(closing(Worker(arena, rank=0)))
        address = arena.address if config.processor.arrays == "auto" else None
        pools = stack.enter_context(open_pools(launch, start_worker_rank, address))
        n_near = arena.count_attached()
        n_far = launch.n_worker_ranks - n_near
        if n_far:
            from delta.processor.remote import serving

            stack.enter_context(serving(arena))
        if launch.n_worker_ranks:
            log.info("worker ranks: %d by shared memory, %d by MPI messages", n_near, n_far)
        yield arena, pools
