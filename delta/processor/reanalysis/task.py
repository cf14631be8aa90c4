"""The task of `reanalyze`, in which one worker reads a chunk from the store and does all its work.

Every worker rank imports this module, so it must not import SciPy, xarray or ADIOS2.
"""

import threading
import time
from collections.abc import Mapping
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace

from delta.errors import StoreError
from delta.processor.arena import Arena, Handle
from delta.processor.chunk_runner import ChunkRunner, QueuedChunk
from delta.processor.executors import Pools
from delta.processor.job import Job
from delta.processor.stored_chunks import read_with_margins
from delta.processor.worker import Worker
from delta.processor.worker_pools import WorkerPools
from delta.runtime.watchdog import WATCHDOG, Step
from delta.storage.holder import read_if_same
from delta.storage.ledger import Entry
from delta.storage.record import RunReference
from delta.storage.selection import SampleSelection


class ChunkResult(NamedTuple):
    """A chunk's ledger entry, and the error that must end the run if there is one."""

    entry: Entry
    fatal_error: BaseException | None = None


class InlineExecutor(Executor):
    """Runs each task at once, in the thread that submits it."""

    def submit(self, fn: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Run a task, and return a future that is done."""
        future: Future[Any] = Future()
        try:
            future.set_result(fn(*args, **kwargs))
        except BaseException as error:  # noqa: BLE001  (The caller gets it from the future.)
            future.set_exception(error)
        return future


class ThreadWorkspace(NamedTuple):
    """What one worker thread needs to take chunks through both stages in memory of its own."""

    pools: WorkerPools
    runner: ChunkRunner
    slot: tuple[Handle, ...]


@dataclass
class ReanalysisJob:
    """A job together with the stored samples that it works on. Each worker process has a copy.

    Attributes
    ----------
    job : Job
        The new run's plan and store.
    selection : SampleSelection
        The samples, in the new run's chunks.
    holder : RunReference
        The run under whose name they are stored.
    is_borrowing : bool
        Whether the new run refers to those samples, in place of storing or discarding them.
    earlier_entries : mapping of int to Entry
        An earlier attempt's entries of the chunks that may be processed again.
    """

    job: Job
    selection: SampleSelection
    holder: RunReference
    is_borrowing: bool
    earlier_entries: Mapping[int, Entry]
    _workspaces: dict[int, ThreadWorkspace] = field(default_factory=dict)

    def analyse(self, chunk: int, rank: int) -> ChunkResult:
        """Read, analyse and store one chunk in the calling thread."""
        started = time.time()
        try:
            with WATCHDOG.during(Step(f"chunk {chunk}, samples", "reading from the store")):
                padded = read_with_margins(self.selection, chunk, self.job.shot.margin)
        except StoreError as error:
            return self._unread(chunk, error)
        _, runner, slot = self._workspace(rank)
        entry = runner.run(QueuedChunk(padded, started), slot)
        if self.is_borrowing:
            meta = padded.chunk
            entry = replace(entry, checksum=meta.checksum, sender_samples=meta.senders)
        return ChunkResult(entry, runner.fatal_error)

    def close(self) -> None:
        """Release this process's memory for the chunks, and its connections to the stores."""
        while self._workspaces:
            _, (pools, _, _) = self._workspaces.popitem()
            pools.local_worker.close()
            pools.arena.close()
        self.job.close()
        self.selection.held.store.close()

    def _unread(self, chunk: int, error: StoreError) -> ChunkResult:
        """Fail a chunk that cannot be read. If the whole of its run cannot be, end the new one."""
        store = self.selection.held.store
        is_there = read_if_same(store, self.holder.run_id, self.holder) is not None
        if not is_there:
            error = StoreError(f"{self.holder} can no longer be read: {error}")
        names = [output.name for output in self.job.shot.outputs]
        return ChunkResult(Entry(chunk, "failed", str(error), names), None if is_there else error)

    def _workspace(self, rank: int) -> ThreadWorkspace:
        thread = threading.get_ident()
        if thread not in self._workspaces:
            arena = Arena()
            inline = InlineExecutor()
            pools = WorkerPools(arena, Worker(arena, rank), Pools(inline, inline, []), 1, {})
            runner = ChunkRunner(self.job, pools, self.earlier_entries)
            self._workspaces[thread] = ThreadWorkspace(pools, runner, runner.allocate_slot())
        return self._workspaces[thread]


def analyse_stored_chunk(worker: Worker, job_number: int, job: Handle, chunk: int) -> ChunkResult:
    """Do all the work on one chunk of the job that lies in rank 0's shared memory."""
    reanalysis: ReanalysisJob = worker.load_job(job_number, job)
    return reanalysis.analyse(chunk, worker.rank)
