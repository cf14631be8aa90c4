"""The processor's work on a source, in this process and without a hop."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from delta.analysis.shot_plan import plan_shot
from delta.config.settings import Config
from delta.model.chunkset import NO_CHUNKS
from delta.model.messages import ChunkData, Header
from delta.processor import run_setup
from delta.processor.arena import Arena
from delta.processor.ledger_writer import LedgerWriter
from delta.processor.margins import MarginBuffer
from delta.processor.pipeline import Pipeline
from delta.processor.tasks import Job, Worker
from delta.runtime.stop import Stop
from delta.sources import Source
from delta.storage import store_for
from delta.storage.ledger import Entry


def read_chunks(source: Source) -> Iterable[ChunkData]:
    for index, span in enumerate(source.header.timebase.chunks()):
        yield ChunkData.pack(source.header, index, source.read(span))


def run_inline(
    config: Config, header: Header, parcels: Iterable[ChunkData], run_id: str
) -> list[Entry]:
    """One chunk at a time, on one worker."""
    shot, entries = plan_shot(config, header), []
    margin_buffer = MarginBuffer(header.timebase, shot.margin, NO_CHUNKS, lambda _index: None)

    def settle(entry: Entry, _may_ack: bool) -> None:
        entries.append(entry)
        ledger_writer.enter(entry, settles=True)
        margin_buffer.settle(entry.chunk)

    with (
        closing(Stop()) as stop,
        closing(store_for(config.storage)) as store,
        closing(Arena()) as arena,
        closing(Worker(arena, 0)) as Worker.current,
        ThreadPoolExecutor(1) as pool,
    ):
        job = Job(run_id, shot, store, config.processor.threads, config.device)
        store.require_writable()
        record = run_setup.begin(job, config)
        with (
            LedgerWriter(job, record, 0, lambda _done, _total: None, stop) as ledger_writer,
            Pipeline(job, arena, (pool, pool), 1, stop, settle) as pipeline,
        ):
            for chunk_data in parcels:
                pipeline.put(margin_buffer.put(chunk_data))
            pipeline.put(margin_buffer.finish(None))
    return entries
