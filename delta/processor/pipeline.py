"""The bounded queue of chunks, and the threads that take each chunk through the two pools."""

import queue
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Self

from delta.model.messages import ChunkData
from delta.processor.arena import Handle
from delta.processor.chunk_runner import ChunkRunner, QueuedChunk
from delta.processor.faults import FailureStreak
from delta.processor.job import Job
from delta.processor.margins import PaddedChunk
from delta.processor.worker_pools import WorkerPools
from delta.runtime import metrics
from delta.runtime.stop import Stop
from delta.runtime.watchdog import WATCHDOG, Step
from delta.runtime.watchdog_process import TICK_S
from delta.storage.ledger import Entry

QUEUE_LENGTH = 4


class Pipeline:
    """Takes chunks through the STFT pool and the kernel pool, and makes their ledger entries.

    Each of its threads handles one chunk at a time, in its own slot of the shared memory. So the
    number of threads bounds both the chunks in flight and the memory. Entering starts the threads.

    Parameters
    ----------
    job : Job
        The run's plan and store.
    workers : WorkerPools
        The pools, and the memory that they share with this process.
    n_threads : int
        The number of chunks that may be in flight.
    stop : Stop
        It is tripped by an error that ends the run, such as a failure of the store.
    settle : callable
        Any of the threads calls it with a chunk's entry, and whether the chunk may be acked.
    earlier_entries : mapping of int to Entry, optional
        An earlier attempt's entries of the chunks that may be processed again.
    """

    def __init__(
        self,
        job: Job,
        workers: WorkerPools,
        n_threads: int,
        stop: Stop,
        settle: Callable[[Entry, bool], None],
        earlier_entries: Mapping[int, Entry] | None = None,
    ) -> None:
        self._runner = ChunkRunner(job, workers, earlier_entries or {}, stop.trip)
        self._arena = workers.arena
        self._settle = settle
        self._failures = FailureStreak(job.shot, earlier_entries or {})
        if workers.monitor:  # Under --watch, the limit may change from shot to shot.
            workers.monitor.set_timeout(job.timeout_s)
        self._queue: queue.Queue[QueuedChunk | None] = queue.Queue(QUEUE_LENGTH)
        metrics.QUEUE.set_function("processor", self._queue.qsize)
        self._threads = [
            threading.Thread(target=self._serve, args=self._runner.allocate_slot())
            for _ in range(n_threads)
        ]

    def hold(self, chunk_data: ChunkData) -> ChunkData:
        """Return a received chunk in the workers' memory, where the next cannot overwrite it."""
        return ChunkData(chunk_data.chunk, self._arena.hold(chunk_data.samples))

    def put(self, chunks: list[PaddedChunk]) -> None:
        """Add chunks to the queue, waiting while it is full."""
        for padded in chunks:
            self._enqueue(QueuedChunk(padded, time.time()))

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Finish the queued chunks, even after an error. Then raise the fatal error, if any."""
        for _thread in self._threads:
            self._enqueue(None)
        for thread in self._threads:
            while thread.is_alive():
                WATCHDOG.check()
                thread.join(TICK_S)
        if self._runner.fatal_error is not None:
            raise self._runner.fatal_error

    def _enqueue(self, queued: QueuedChunk | None) -> None:
        while True:
            WATCHDOG.check()
            with suppress(queue.Full):
                return self._queue.put(queued, timeout=TICK_S)

    def _serve(self, *slot: Handle) -> None:
        """Process chunks from the queue in this slot of the shared memory, until None comes."""
        while (queued := self._queue.get()) is not None:
            try:
                entry = self._runner.run(queued, slot)
                if self._runner.fatal_error is None:
                    self._failures.judge(entry)
                # A chunk that failed in a run that is ending stays with its sender, for the resume.
                may_ack = entry.fate != "failed" or self._runner.fatal_error is None
                with WATCHDOG.during(Step(f"chunk {entry.chunk}", "writing to the ledger")):
                    self._settle(entry, may_ack)
            except Exception as error:  # noqa: BLE001  (__exit__ raises it in the reader's thread.)
                self._runner.end_run(error)
