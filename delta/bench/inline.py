"""Runs the processor's work on a source in this process, with no transport in between."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from delta.analysis.shot_plan import plan_shot
from delta.config.settings import Config
from delta.model.chunkset import NO_CHUNKS
from delta.model.messages import ChunkData, Header
from delta.processor import run_setup
from delta.processor.arena import Arena
from delta.processor.executors import Pools
from delta.processor.job import Job
from delta.processor.ledger_writer import LedgerWriter
from delta.processor.margins import MarginBuffer
from delta.processor.pipeline import Pipeline
from delta.processor.worker import Worker
from delta.processor.worker_pools import WorkerPools
from delta.runtime.stop import Stop
from delta.sources import Source
from delta.storage import store_for
from delta.storage.ledger import Entry


def read_chunks(source: Source) -> Iterable[ChunkData]:
    """Yield every chunk of a source, as a generator would send it."""
    for index, span in enumerate(source.header.timebase.chunks()):
        yield ChunkData.pack(source.header, index, source.read(span))


@contextmanager
def start_worker_threads(n_threads: int) -> Iterator[WorkerPools]:
    """Start threads that serve both pools, without looking for MPI or binding them to CPUs."""
    with (
        closing(Arena()) as arena,
        closing(Worker(arena, rank=0)) as worker,
        ThreadPoolExecutor(n_threads) as pool,
    ):
        yield WorkerPools(arena, worker, Pools(pool, pool, []), n_threads, {})


def run_inline(
    config: Config, header: Header, chunks: Iterable[ChunkData], run_id: str
) -> list[Entry]:
    """Store a run of these chunks, one at a time on one worker, and return its ledger entries."""
    shot = plan_shot(config, header)
    entries = []
    margin_buffer = MarginBuffer(header.timebase, shot.margin, NO_CHUNKS, lambda _index: None)

    def settle(entry: Entry, _may_ack: bool) -> None:
        entries.append(entry)
        ledger_writer.add_entry(entry, settles=True)
        margin_buffer.settle(entry.chunk)

    with (
        closing(Stop()) as stop,
        closing(store_for(config.storage)) as store,
        start_worker_threads(1) as workers,
    ):
        job = Job.of(run_id, shot, store, config)
        store.require_writable()
        record = run_setup.create_run(job, config)
        with (
            LedgerWriter(job, record, 0, lambda _done, _total: None, stop) as ledger_writer,
            Pipeline(job, workers, 1, stop, settle) as pipeline,
        ):
            for chunk_data in chunks:
                pipeline.put(margin_buffer.put(chunk_data))
            pipeline.put(margin_buffer.finish(None))
    return entries
