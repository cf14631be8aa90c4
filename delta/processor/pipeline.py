"""The bounded queue of chunks, and the threads that take each chunk through the two pools."""

import logging
import pickle
import queue
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import NamedTuple, Self

import numpy as np

from delta.analysis.families.base import InputForm
from delta.errors import DeltaError, StoreError, describe
from delta.model.output import Output
from delta.processor import tasks
from delta.processor.arena import Handle
from delta.processor.job import Job
from delta.processor.margins import PaddedChunk
from delta.processor.tasks import Outcome
from delta.processor.worker import TaskArgs
from delta.processor.worker_pools import WorkerPools
from delta.runtime import metrics
from delta.runtime.stop import Stop
from delta.storage import PartKey
from delta.storage.ledger import Entry, Fate, Timing
from delta.storage.samples import put_samples

log = logging.getLogger(__name__)

QUEUE_LENGTH = 4


class QueuedChunk(NamedTuple):
    """A chunk that waits in the queue, with the Unix time at which it was put there."""

    padded: PaddedChunk
    queued_at: float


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
        self._job = job
        self._workers = workers
        self._stop = stop
        self._settle = settle
        self._earlier_entries = earlier_entries or {}
        self._queue: queue.Queue[QueuedChunk | None] = queue.Queue(QUEUE_LENGTH)
        self._fatal_error: BaseException | None = None
        self._logged_errors: set[str] = set()
        metrics.QUEUE.set_function("processor", self._queue.qsize)

        arena = workers.arena
        pickled = np.frombuffer(pickle.dumps(job), np.uint8)
        arena.rewind()
        self._job_number = arena.generation
        self._job_handle = arena.allocate(len(pickled))
        arena.read(self._job_handle)[:] = pickled
        sizes = job.slot_bytes(job.shot.header.timebase.longest_chunk, 2 * job.shot.margin)
        self._threads = [
            threading.Thread(target=self._serve, args=[arena.allocate(size) for size in sizes])
            for _ in range(n_threads)
        ]

    def put(self, chunks: list[PaddedChunk]) -> None:
        """Add chunks to the queue, waiting while it is full."""
        for padded in chunks:
            self._queue.put(QueuedChunk(padded, time.time()))

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Finish the queued chunks, even after an error. Then raise the fatal error, if any."""
        for _thread in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join()
        if self._fatal_error is not None:
            raise self._fatal_error

    def _serve(self, *slot: Handle) -> None:
        """Process chunks from the queue in this slot of the shared memory, until None comes."""
        while (queued := self._queue.get()) is not None:
            try:
                entry = self._make_entry(queued.padded, self._run_tasks(queued, slot))
                # A chunk that failed in a run that is ending stays with its sender, for the resume.
                may_ack = entry.fate != "failed" or self._fatal_error is None
                self._settle(entry, may_ack)
            except Exception as error:  # noqa: BLE001  (__exit__ raises it in the reader's thread.)
                self._end_run(error)

    def _end_run(self, error: BaseException) -> None:
        self._fatal_error = self._fatal_error or error
        self._stop.trip(error)

    def _run_tasks(self, queued: QueuedChunk, slot: tuple[Handle, ...]) -> list[Outcome]:
        """Run a chunk's STFT task and then its batches, and return all their outcomes."""
        shot = self._job.shot
        pools = self._workers.pools
        span = self._job.span(queued.padded.chunk)
        skipped = shot.skipped_outputs(span, None) if shot.is_too_short(span) else {}
        outcomes = [Outcome(skipped=skipped)]
        wanted = [output for output in shot.outputs if output.name not in skipped]
        if not wanted:
            return [*outcomes, self._store_samples(queued.padded)]
        if self._fatal_error is not None:
            unstored = [*wanted, self._job.samples] if self._job.samples else wanted
            return [*outcomes, _failed_outcome(unstored, self._fatal_error)]

        task_args = self._copy_to_slot(queued.padded, slot)
        waited_s = time.time() - queued.queued_at
        outcomes[0].timings.append(Timing("queue", 0, queued.queued_at, waited_s))
        transforming = pools.stft.submit(tasks.transform, task_args)
        outcomes.append(self._store_samples(queued.padded))
        transformed = self._wait_for(transforming, wanted)
        outcomes.append(transformed)
        if self._fatal_error is not None and transformed.store_error:
            wanted = [output for output in wanted if output.name not in transformed.skipped]
            outcomes.append(_failed_outcome(wanted, self._fatal_error))

        left_out = {name for outcome in outcomes for name in (*outcome.skipped, *outcome.failures)}
        running = [
            (pools.kernels.submit(tasks.analyse, task_args, number), batch.outputs)
            for number, batch in enumerate(shot.plan.batches)
            if batch.input_form is not InputForm.SIGNAL_WITH_MARGINS
            and batch.outputs[0].name not in left_out
        ]
        return outcomes + [self._wait_for(future, outputs) for future, outputs in running]

    def _store_samples(self, padded: PaddedChunk) -> Outcome:
        """Store a chunk's samples, if the run keeps them.

        This thread does so itself, because it would otherwise only wait for the STFT task. A
        failure ends the run, so a chunk is never acked without its samples.
        """
        job = self._job
        if job.samples is None:
            return Outcome()
        start = time.time()
        key = PartKey(job.run_id, job.samples, padded.chunk.index, 0)
        earlier = self._earlier_entries.get(key.chunk)
        try:
            checksums = put_samples(job.store, key, job.shot.header, padded.data, earlier)
        except StoreError as error:
            self._end_run(error)
            return _failed_outcome([job.samples], error)
        return Outcome([Timing("store", 0, start, time.time() - start)], checksums=checksums)

    def _copy_to_slot(self, padded: PaddedChunk, slot: tuple[Handle, ...]) -> TaskArgs:
        """Copy a chunk with its margins into the shared memory, and return its tasks' arguments."""
        chunk = padded.chunk
        n_margin_samples = sum(piece.shape[1] for piece in padded.pieces) - chunk.n_samples
        sizes = self._job.slot_bytes(chunk.n_samples, n_margin_samples)
        handles = (Handle(region.offset, size) for region, size in zip(slot, sizes, strict=True))
        worker = self._workers.local_worker
        task_args = TaskArgs(
            worker, self._job_number, self._job_handle, chunk, padded.n_before, *handles
        )
        samples = self._job.shot.header.samples_in(self._workers.arena.read(task_args.samples))
        np.concatenate(padded.pieces, axis=1, out=samples)
        return task_args

    def _make_entry(self, padded: PaddedChunk, outcomes: list[Outcome]) -> Entry:
        """Return the ledger entry that sums up the outcomes of a chunk's tasks."""
        shot = self._job.shot
        chunk = padded.chunk
        total = Outcome()
        for outcome in outcomes:
            total.timings += outcome.timings
            total.bad_channels |= outcome.bad_channels
            total.failures |= outcome.failures
            total.skipped |= outcome.skipped
            total.checksums = total.checksums or outcome.checksums

        fate: Fate = "stored"
        is_all_skipped = all(output.name in total.skipped for output in shot.plan.outputs)
        if total.failures:
            fate = "failed"
        elif is_all_skipped or shot.is_too_short(self._job.span(chunk)):
            fate = "skipped"
        reasons = list((total.failures or total.skipped).values())
        reasons += [f"without the sender {name}: {why}" for name, why in chunk.absent.items()]
        reasons += [f"the sender {name} was {late} s late" for name, late in chunk.late_s.items()]
        if padded.missing_neighbours:
            reasons.append(
                f"filtered without {padded.missing_neighbours}, as at a gap in the recording"
            )
        return Entry(
            chunk=chunk.index,
            fate=fate,
            reason="; ".join(dict.fromkeys(reasons)) or None,
            failed_analyses=list(total.failures),
            bad_channels=total.bad_channels,
            timings=total.timings,
            skipped_analyses=list(total.skipped),
            absent_senders=list(chunk.absent),
            **(total.checksums._asdict() if total.checksums else {}),
        )

    def _wait_for(self, future: Future[Outcome], outputs: list[Output]) -> Outcome:
        """Return the outcome of a task that computes these outputs.

        If the task raises an error, only those outputs of this chunk fail. If the store fails, the
        run ends.
        """
        error = future.exception()
        if error is None:
            outcome = future.result()
            if outcome.store_error is not None:
                self._end_run(outcome.store_error)
            return outcome
        if not isinstance(error, DeltaError) and describe(error) not in self._logged_errors:
            self._logged_errors.add(describe(error))
            log.error("a task raised an error", exc_info=error)
        return _failed_outcome(outputs, error)


def _failed_outcome(outputs: list[Output], error: BaseException) -> Outcome:
    return Outcome(failures={output.name: describe(error) for output in outputs})
