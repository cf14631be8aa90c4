"""The bounded queue, and the threads that see each chunk through the two pools."""

import logging
import pickle
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from delta.analysis.shot import FEWEST_SEGMENTS
from delta.errors import DeltaError, describe
from delta.messages import Chunk
from delta.processor import tasks
from delta.processor.arena import Arena, Handle
from delta.processor.tasks import Job, Outcome, Ticket
from delta.stop import Stop
from delta.storage.ledger import Entry, Timing
from delta.storage.output import Output

log = logging.getLogger(__name__)

QUEUE_LENGTH = 4


class Queued(NamedTuple):
    chunk: Chunk
    samples: NDArray[Any]
    since: float  # Unix time


class Pipeline:
    """Each thread owns one slot of the arena, which bounds the chunks in flight and the memory."""

    def __init__(
        self,
        job: Job,
        arena: Arena,
        pools: tuple[Executor, Executor],
        n_threads: int,
        stop: Stop,
        settle: Callable[[Entry, bool], None],
    ) -> None:
        """`settle` gets each chunk's entry, and whether the chunk may be acked."""
        self._job, self._arena, self._stop, self._settle = job, arena, stop, settle
        self._stft_pool, self._kernel_pool = pools
        self._queue: queue.Queue[Queued | None] = queue.Queue(QUEUE_LENGTH)
        self._fault: BaseException | None = None
        self._logged: set[str] = set()

        pickled = np.frombuffer(pickle.dumps(job), np.uint8)
        self._job_handle = arena.allocate(len(pickled))
        arena.read(self._job_handle)[:] = pickled
        sizes = job.slot_bytes(job.shot.header.timebase.longest_chunk)
        self._threads = [
            threading.Thread(target=self._serve, args=[arena.allocate(size) for size in sizes])
            for _ in range(n_threads)
        ]

    def put(self, chunk: Chunk, samples: NDArray[Any]) -> None:
        self._queue.put(Queued(chunk, samples.copy(), time.time()))

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Whatever has arrived is finished, whyever no more will."""
        for _thread in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join()
        if self._fault is not None:
            raise self._fault

    def _serve(self, *slot: Handle) -> None:
        while (queued := self._queue.get()) is not None:
            try:
                entry = self._process(queued, slot)
                self._settle(entry, entry.fate != "failed" or self._fault is None)
            except Exception as error:  # noqa: BLE001  (the reader's thread raises it)
                self._give_up(error)

    def _give_up(self, fault: BaseException) -> None:
        self._fault = self._fault or fault
        self._stop.trip(fault)

    def _process(self, queued: Queued, slot: tuple[Handle, ...]) -> Entry:
        chunk, plan = queued.chunk, self._job.shot.plan
        if plan.stft.n_segments(chunk.n_samples) < FEWEST_SEGMENTS:
            reason = f"too short: {chunk.n_samples} samples hold fewer than two segments"
            return Entry(chunk.index, "skipped", reason)
        if self._fault is not None:
            return _entry(chunk, [_failed(plan.outputs, self._fault)])

        sizes = zip(slot, self._job.slot_bytes(chunk.n_samples), strict=True)
        ticket = Ticket(self._job_handle, chunk, *(Handle(h.offset, size) for h, size in sizes))
        self._job.shot.header.samples_in(self._arena.read(ticket.samples))[...] = queued.samples
        outcomes = [Outcome([Timing("queue", 0, queued.since, time.time() - queued.since)])]
        outcomes.append(self._await(self._stft_pool.submit(tasks.transform, ticket), plan.outputs))
        if not outcomes[-1].failures:
            running = [
                (self._kernel_pool.submit(tasks.analyse, ticket, number), batch.outputs)
                for number, batch in enumerate(plan.batches)
            ]
            outcomes += [self._await(*task) for task in running]
        return _entry(chunk, outcomes)

    def _await(self, future: Future[Outcome], outputs: list[Output]) -> Outcome:
        """A task that raises fails its own chunk and analyses. A store that fails ends the run."""
        error = future.exception()
        if error is None:
            outcome = future.result()
            if outcome.store_error is not None:
                self._give_up(outcome.store_error)
            return outcome
        if not isinstance(error, DeltaError) and describe(error) not in self._logged:
            self._logged.add(describe(error))
            log.error("a task raised an error", exc_info=error)
        return _failed(outputs, error)


def _failed(outputs: list[Output], error: BaseException) -> Outcome:
    return Outcome(failures={output.name: describe(error) for output in outputs})


def _entry(chunk: Chunk, outcomes: list[Outcome]) -> Entry:
    failures = {name: why for outcome in outcomes for name, why in outcome.failures.items()}
    return Entry(
        chunk.index,
        "failed" if failures else "stored",
        "; ".join(dict.fromkeys(failures.values())) or None,
        list(failures),
        {name: why for outcome in outcomes for name, why in outcome.bad_channels.items()},
        [timing for outcome in outcomes for timing in outcome.timings],
    )
