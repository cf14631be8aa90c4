"""Takes one chunk through the STFT pool and the kernel pool, and makes its ledger entry."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from delta.errors import DeltaError, MachineError, StoppedError, StoreError, describe
from delta.model.output import Output
from delta.processor import tasks
from delta.processor.arena import Handle
from delta.processor.isolation import LostTaskError
from delta.processor.job import Job
from delta.processor.margins import PaddedChunk
from delta.processor.task_monitor import NamedTask
from delta.processor.tasks import Outcome
from delta.processor.worker import TaskArgs
from delta.processor.worker_pools import WorkerPools
from delta.runtime.watchdog import WATCHDOG, Step
from delta.storage import PartKey
from delta.storage.ledger import Entry, Fate, Timing
from delta.storage.samples import Checksums, put_samples

log = logging.getLogger(__name__)

# In a ledger entry's reason, these words come before the missing neighbours of the chunk.
FILTERED_WITHOUT = "filtered without"


class QueuedChunk(NamedTuple):
    """A chunk that waits in the queue, with the Unix time at which it was put there."""

    padded: PaddedChunk
    queued_at: float


class ChunkRunner:
    """Runs a chunk's tasks in the pools, and makes its ledger entry. Threads may share one.

    Parameters
    ----------
    job : Job
        The run's plan and store.
    workers : WorkerPools
        The pools, and the memory that they share with this process.
    earlier_entries : mapping of int to Entry
        An earlier attempt's entries of the chunks that may be processed again.
    on_fatal_error : callable, optional
        It is called with any error that ends the run, such as a failure of the store.

    Attributes
    ----------
    fatal_error : BaseException or None
        The first such error. After it, no further chunk is worked on.
    """

    def __init__(
        self,
        job: Job,
        workers: WorkerPools,
        earlier_entries: Mapping[int, Entry],
        on_fatal_error: Callable[[BaseException], None] = lambda _error: None,
    ) -> None:
        self._lost_tasks = workers.local_worker.lost_tasks
        if self._lost_tasks:  # The next shot may well crash too.
            job = replace(job, is_isolated=True)
        self._job = job
        self._workers = workers
        self._earlier_entries = earlier_entries
        self._on_fatal_error = on_fatal_error
        self.fatal_error: BaseException | None = None
        self._logged_errors: set[str] = set()
        self._job_number, self._job_handle = workers.share_job(job)

    def allocate_slot(self) -> tuple[Handle, ...]:
        """Reserve the shared memory for one chunk at a time."""
        shot = self._job.shot
        sizes = self._job.slot_bytes(shot.header.timebase.longest_chunk, 2 * shot.margin)
        return tuple(map(self._workers.arena.allocate, sizes))

    def run(self, queued: QueuedChunk, slot: tuple[Handle, ...]) -> Entry:
        """Analyse and store a chunk in this slot, and return its ledger entry.

        Raise MachineError or StoppedError if the work was not done, through no fault of the chunk.
        """
        if isinstance(self.fatal_error, MachineError | StoppedError):
            raise self.fatal_error
        return self._make_entry(queued.padded, self._run_tasks(queued, slot))

    def end_run(self, error: BaseException) -> None:
        """Note an error that ends the run, and report it."""
        self.fatal_error = self.fatal_error or error
        self._on_fatal_error(error)

    def _run_tasks(self, queued: QueuedChunk, slot: tuple[Handle, ...]) -> list[Outcome]:
        """Run a chunk's STFT task and then its batches, and return all their outcomes."""
        shot = self._job.shot
        span = self._job.span(queued.padded.chunk)
        skipped = shot.skipped_outputs(span, None) if shot.is_too_short(span) else {}
        outcomes = [Outcome(skipped=skipped)]
        wanted = [output for output in shot.outputs if output.name not in skipped]
        if not wanted:
            return [*outcomes, self._store_samples(queued.padded)]
        if self.fatal_error is not None:
            unstored = [*wanted, self._job.samples] if self._job.samples else wanted
            return [*outcomes, _failed_outcome(unstored, self.fatal_error)]

        task_args = self._share(queued.padded, slot)
        waited_s = time.time() - queued.queued_at
        outcomes[0].timings.append(
            Timing("queue", task_args.worker.rank, queued.queued_at, waited_s)
        )
        transforming = self._submit(task_args)
        outcomes.append(self._store_samples(queued.padded))
        transformed = self._wait_for(transforming, wanted)
        outcomes.append(transformed)
        if self.fatal_error is not None and transformed.store_error:
            wanted = [output for output in wanted if output.name not in transformed.skipped]
            outcomes.append(_failed_outcome(wanted, self.fatal_error))

        left_out = {name for outcome in outcomes for name in (*outcome.skipped, *outcome.failures)}
        batches = shot.plan.batches
        running = [
            (self._submit(task_args, numbers), [o for n in numbers for o in batches[n].outputs])
            for numbers in self._job.kernel_tasks(left_out)
        ]
        wait([future for future, _ in running])  # No task may still use the slot after an error.
        return outcomes + [self._wait_for(future, outputs) for future, outputs in running]

    def _submit(self, task_args: TaskArgs, numbers: Sequence[int] = ()) -> Future[Outcome]:
        """Start the task of some batches, or else the STFT's, unless it would crash or hang."""
        chunk = task_args.chunk.index
        pools = self._workers.pools
        batches = [self._job.shot.plan.batches[number] for number in numbers]
        if batches:
            pool, task = pools.kernels, partial(tasks.analyse, task_args, *numbers)
        else:
            pool, task = pools.stft, partial(tasks.transform, task_args)
        output = batches[0].outputs[0].name if batches else "the STFT"
        if error := self._lost_tasks.find(self._job, chunk, output):
            failed: Future[Outcome] = Future()
            failed.set_exception(error)
            return failed

        def note_if_lost(future: Future[Outcome]) -> None:
            if isinstance(error := future.exception(), LostTaskError):
                log.error("%s", error)
                self._lost_tasks.add(self._job, chunk, output, error)

        name = tasks.task_name(chunk, *batches)
        future: Future[Outcome] = pool.submit(NamedTask(name, tasks.run), name, task, task_args)
        future.add_done_callback(note_if_lost)
        return future

    def _store_samples(self, padded: PaddedChunk) -> Outcome:
        """Store a chunk's samples if the run keeps them, and give their checksums either way.

        This thread does so itself, because it would otherwise only wait for the STFT task. A
        failure ends the run, so a chunk is never acked without its samples.
        """
        job = self._job
        if job.samples is None:
            return Outcome(checksums=Checksums(padded.chunk.checksum or None, padded.chunk.senders))
        start = time.time()
        key = PartKey(job.run_id, job.samples, padded.chunk.index, 0)
        earlier = self._earlier_entries.get(key.chunk)
        try:
            with WATCHDOG.during(Step(f"chunk {key.chunk}, samples", "writing to the store")):
                checksums = put_samples(job.store, key, job.shot.header, padded.data, earlier)
        except StoreError as error:
            self.end_run(error)
            return _failed_outcome([job.samples], error)
        rank = self._workers.local_worker.rank
        return Outcome([Timing("store", rank, start, time.time() - start)], checksums=checksums)

    def _share(self, padded: PaddedChunk, slot: tuple[Handle, ...]) -> TaskArgs:
        """Put a chunk with its margins in the shared memory, and return its tasks' arguments."""
        chunk = padded.chunk
        n_margin_samples = sum(piece.shape[1] for piece in padded.pieces) - chunk.n_samples
        sizes = self._job.slot_bytes(chunk.n_samples, n_margin_samples)
        handles = [Handle(region.offset, size) for region, size in zip(slot, sizes, strict=True)]
        arena = self._workers.arena
        if not n_margin_samples and (in_place := arena.find(padded.data.samples)):
            handles[0] = in_place
        else:
            samples = self._job.shot.header.samples_in(arena.read(handles[0]))
            np.concatenate(padded.pieces, axis=1, out=samples)
        worker = self._workers.local_worker
        return TaskArgs(
            worker, self._job_number, self._job_handle, chunk, padded.n_before, *handles
        )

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
            neighbours = padded.missing_neighbours
            reasons.append(f"{FILTERED_WITHOUT} {neighbours}, as at a gap in the recording")
        return Entry(
            chunk=chunk.index,
            fate=fate,
            reason="; ".join(dict.fromkeys(reasons)) or None,
            failed_analyses=list(total.failures),
            bad_channels=total.bad_channels,
            timings=total.timings,
            skipped_analyses=list(total.skipped),
            absent_senders=list(chunk.absent),
            score=chunk.score,
            **(total.checksums._asdict() if total.checksums else {}),
        )

    def _wait_for(self, future: Future[Outcome], outputs: list[Output]) -> Outcome:
        """Return the outcome of a task that computes these outputs.

        If the task raises an error, only those outputs of this chunk fail. If the store or the
        machine fails, the run ends.
        """
        error = future.exception()
        if error is None:
            outcome = future.result()
            if outcome.store_error is not None:
                self.end_run(outcome.store_error)
            return outcome
        if isinstance(error, MachineError | StoppedError):
            raise error
        if not isinstance(error, DeltaError) and describe(error) not in self._logged_errors:
            self._logged_errors.add(describe(error))
            log.error("a task raised an error", exc_info=error)
        return _failed_outcome(outputs, error)


def _failed_outcome(outputs: list[Output], error: BaseException) -> Outcome:
    return Outcome(failures={output.name: describe(error) for output in outputs})
