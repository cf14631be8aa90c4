"""Rank 0: reads the stream, and feeds the pipeline."""

import logging
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from delta.analysis.shot import check_config, check_store, plan_shot
from delta.config.settings import Config, hops
from delta.errors import InputError
from delta.processor.arena import Arena
from delta.processor.bookkeeper import Bookkeeper
from delta.processor.launch import Launch, detect_launch
from delta.processor.pipeline import QUEUE_LENGTH, Pipeline
from delta.processor.tasks import Job, Worker, start_worker_rank
from delta.progress import format_bytes, progress
from delta.sources import open_source
from delta.spectral.card import require_gpu
from delta.stop import Stop
from delta.storage import Store, store_for
from delta.storage.ledger import Entry
from delta.storage.record import new_run_id
from delta.transport import Ack, open_receiver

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
        _check(config, store, run_id)
        if config.device == "gpu":
            pools[-1].submit(require_gpu).result()  # rank 0 itself needs none
        receiver = stack.enter_context(open_receiver(hops(config)[-1], stop, config.shot))

        header = receiver.connect(window=in_flight + QUEUE_LENGTH)
        shot = plan_shot(config, header)
        shot.require_room(store)
        job = Job(
            run_id or new_run_id(header.shot), shot, store, config.processor.threads, config.device
        )
        log.info(
            "run %s: %d chunks, %s of results, %s",
            *(job.run_id, header.timebase.n_chunks, format_bytes(shot.result_bytes)),
            f"into {store}" if store.keeps_arrays else "discarded by the null store",
        )

        def settle(entry: Entry, may_ack: bool) -> None:
            bookkeeper.enter(entry)
            if may_ack:
                receiver.ack(Ack(entry.chunk, entry.fate == "failed"))

        with progress("stored") as report, Bookkeeper(job, config, report) as bookkeeper:
            with Pipeline(job, arena, pools, in_flight, stop, settle) as pipeline:
                for chunk, samples in receiver.chunks():
                    pipeline.put(chunk, samples)
            if receiver.end.reason:
                receiver.finish()  # raises, and the run records why
        receiver.finish()  # so a sender that has left means a run that is closed
    bookkeeper.require_no_failures()


def _check(config: Config, store: Store, run_id: str | None) -> None:
    """Refuse what can be refused before connecting."""
    check_config(config)
    check_store(store, run_id)
    if Path(config.source.path).is_file():  # often it is at the experiment alone
        try:
            with open_source(config) as source:
                header = source.header
        except InputError as error:
            log.warning("the config is checked once the stream starts, since %s", error)
        else:
            plan_shot(config, header).require_room(store)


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
