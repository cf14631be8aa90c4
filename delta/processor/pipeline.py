"""The bounded queue, and the threads that see each chunk through the two pools."""

import logging
import pickle
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from itertools import count
from typing import NamedTuple, Self

import numpy as np

from delta.errors import DeltaError, describe
from delta.model.output import Output
from delta.processor import tasks
from delta.processor.arena import Arena, Handle
from delta.processor.margins import PaddedChunk
from delta.processor.tasks import Job, Outcome, TaskArgs
from delta.runtime import metrics
from delta.runtime.stop import Stop
from delta.storage.ledger import Entry, Fate, Timing

log = logging.getLogger(__name__)

QUEUE_LENGTH = 4
_job_numbers = count()


class Queued(NamedTuple):
    block: PaddedChunk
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
        metrics.QUEUE.follow("processor", self._queue.qsize)

        pickled = np.frombuffer(pickle.dumps(job), np.uint8)
        arena.rewind()
        self._job_handle = next(_job_numbers), arena.allocate(len(pickled))
        arena.read(self._job_handle[1])[:] = pickled
        sizes = job.slot_bytes(job.shot.header.timebase.longest_chunk, 2 * job.shot.margin)
        self._threads = [
            threading.Thread(target=self._serve, args=[arena.allocate(size) for size in sizes])
            for _ in range(n_threads)
        ]

    def put(self, blocks: list[PaddedChunk]) -> None:
        for block in blocks:
            self._queue.put(Queued(block, time.time()))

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
        block, shot = queued.block, self._job.shot
        chunk, span = block.chunk, self._job.span(block.chunk)
        skipped = shot.skipped(span, None) if shot.is_too_short(span) else {}
        due = [output for output in shot.outputs if output.name not in skipped]
        if not due:
            return self._entry(block, [Outcome(skipped=skipped)])
        if self._fault is not None:
            return self._entry(block, [Outcome(skipped=skipped), _failed(due, self._fault)])

        n_margins = sum(piece.shape[1] for piece in block.pieces) - chunk.n_samples
        sizes = zip(slot, self._job.slot_bytes(chunk.n_samples, n_margins), strict=True)
        handles = (Handle(handle.offset, size) for handle, size in sizes)
        task_args = TaskArgs(self._job_handle, chunk, block.n_before, *handles)
        np.concatenate(block.pieces, 1, shot.header.samples_in(self._arena.read(task_args.samples)))
        waited = Timing("queue", 0, queued.since, time.time() - queued.since)
        outcomes = [Outcome([waited], skipped=skipped)]
        outcomes.append(
            first := self._await(self._stft_pool.submit(tasks.transform, task_args), due)
        )
        if self._fault is not None and first.store_error:
            outcomes.append(_failed([o for o in due if o.name not in first.skipped], self._fault))
        left_out = {name for outcome in outcomes for name in (*outcome.skipped, *outcome.failures)}
        running = [
            (self._kernel_pool.submit(tasks.analyse, task_args, number), batch.outputs)
            for number, batch in enumerate(shot.plan.batches)
            if not batch.needs_margins and batch.outputs[0].name not in left_out
        ]
        return self._entry(block, outcomes + [self._await(*task) for task in running])

    def _entry(self, block: PaddedChunk, outcomes: list[Outcome]) -> Entry:
        shot = self._job.shot
        failures = {name: why for outcome in outcomes for name, why in outcome.failures.items()}
        skipped = {name: why for outcome in outcomes for name, why in outcome.skipped.items()}
        has_none = all(output.name in skipped for output in shot.plan.outputs)
        is_skipped = has_none or shot.is_too_short(self._job.span(block.chunk))
        fate: Fate = "failed" if failures else "skipped" if is_skipped else "stored"
        reasons = [*(failures or skipped).values()]
        chunk = block.chunk
        reasons += [f"without the sender {name}: {why}" for name, why in chunk.absent.items()]
        reasons += [f"the sender {name} was {s} s late" for name, s in chunk.late_s.items()]
        if block.lacks:
            reasons.append(f"filtered without {block.lacks}, as at a gap in the recording")
        return Entry(
            block.chunk.index,
            fate,
            "; ".join(dict.fromkeys(reasons)) or None,
            list(failures),
            {name: why for outcome in outcomes for name, why in outcome.bad_channels.items()},
            [timing for outcome in outcomes for timing in outcome.timings],
            list(skipped),
            list(chunk.absent),
        )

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
