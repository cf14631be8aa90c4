"""The two tasks that workers run on a chunk: `transform` in the STFT pool, and then `analyse`.

Every worker rank imports this module, so it must not import SciPy, xarray or ADIOS2.
"""

import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from delta.analysis.families.base import Arrays, Batch, BatchInputs, InputForm
from delta.analysis.shot_plan import PreparedChunk
from delta.analysis.summary import LEVEL, TRACE
from delta.errors import MachineError, StoreError, describe
from delta.model.output import Output
from delta.processor.faults import is_machine_fault, machine_error
from delta.processor.isolation import COMPUTING, START_UP_S, timeout_error
from delta.processor.job import Job
from delta.processor.worker import TaskArgs
from delta.runtime.watchdog import WATCHDOG, Step
from delta.spectral.stft import Stft
from delta.storage import PartKey
from delta.storage.ledger import Timing
from delta.storage.samples import Checksums


@dataclass
class Outcome:
    """What a task reports to rank 0 for the ledger. The results themselves go to the store."""

    timings: list[Timing] = field(default_factory=list)
    bad_channels: dict[str, list[str]] = field(default_factory=dict)  # Reasons, by channel name.
    failures: dict[str, str] = field(default_factory=dict)  # The reason, by output name.
    skipped: dict[str, str] = field(default_factory=dict)  # The reason, by output name.
    store_error: StoreError | None = None
    checksums: Checksums | None = None  # This is set once the chunk's samples are stored.


def task_name(chunk: int, *batches: Batch) -> str:
    """Return the name in messages of a chunk's task for some batches, or else of its STFT task."""
    names = dict.fromkeys(output.name for batch in batches for output in batch.outputs)
    return f"chunk {chunk}, analysis {', '.join(names)}" if names else f"chunk {chunk}, STFT"


def run(name: str, task: Callable[[], Outcome], task_args: TaskArgs) -> Outcome:
    """Run one of the two tasks, in this worker or in its child process if the job asks for that.

    Raise MachineError if the task fails for a fault of the machine.
    """
    worker = task_args.worker
    try:
        worker.begin(Step(name, "loading the plan", START_UP_S))
        job: Job = worker.load_job(task_args.job_number, task_args.job)
        if job.is_isolated and not worker.is_isolated:
            in_child = partial(run, name, task, task_args)
            outcome: Outcome = worker.isolation().run(name, in_child, job.timeout_s)
            return outcome
        return task()
    except Exception as error:
        if not isinstance(error, MachineError) and is_machine_fault(error):
            cause = f"rank {worker.rank} on {socket.gethostname()} cannot do {name}"
            raise machine_error(f"{cause} ({describe(error)})") from None
        raise
    finally:
        WATCHDOG.begin(None)


def transform(task_args: TaskArgs) -> Outcome:
    """Screen, preprocess, transform and summarise a chunk, and decide which analyses it gets.

    The batches that need the chunk's margins run here too.
    """
    task = _Task(task_args)
    shot = task.job.shot
    span = task.job.span(task_args.chunk)
    task.begin(COMPUTING)
    with task.timed("stft"):
        samples = shot.header.samples_in(task_args.worker.memory.read(task_args.samples))
        samples.flags.writeable = False  # Rank 0 may be storing these very bytes.
        prepared = shot.prepare_chunk(
            task_args.chunk, samples, task_args.n_before, task.job.threads
        )
        summary = None if shot.is_too_short(span) else task.share_and_summarise(prepared)
        task.outcome.bad_channels = prepared.bad_channels
        task.outcome.skipped = shot.skipped_outputs(span, summary)
    if summary:
        task.store(shot.summary.outputs, 0, summary)

    inputs = task_args.worker.batch_inputs(task.job, task_args)
    inputs = replace(inputs, signal=lambda: prepared.signal)
    for batch in shot.plan.batches:
        is_skipped = batch.outputs[0].name in task.outcome.skipped
        if batch.input_form is InputForm.SIGNAL_WITH_MARGINS and not is_skipped:
            task.compute_and_store(batch, inputs)
    return task.outcome


def analyse(task_args: TaskArgs, *batch_numbers: int) -> Outcome:
    """Compute batches of analyses on a chunk that has been transformed, and store the results."""
    task = _Task(task_args)
    inputs = task_args.worker.batch_inputs(task.job, task_args)
    for number in batch_numbers:
        task.compute_and_store(task.job.shot.plan.batches[number], inputs)
    return task.outcome


class _Task:
    """One task while it runs: its job, its outcome so far, and the steps that both tasks use."""

    def __init__(self, task_args: TaskArgs) -> None:
        self._args = task_args
        self._worker = task_args.worker
        self.job: Job = self._worker.load_job(task_args.job_number, task_args.job)
        self.outcome = Outcome()
        self._name = task_name(task_args.chunk.index)

    def begin(self, action: str, extra_s: float = 0.0) -> None:
        """Note the task's next step, by which it is named if it is overdue."""
        self._worker.begin(Step(self._name, action, extra_s))

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        """Add the duration of the block to the outcome's timings."""
        start = time.time()
        start_counter = time.perf_counter()
        yield
        seconds = time.perf_counter() - start_counter
        self.outcome.timings.append(Timing(stage, self._worker.rank, start, seconds))

    def share_and_summarise(self, prepared: PreparedChunk) -> Arrays:
        """Put the signal and its spectra in the shared memory, and return the chunk's summary."""
        shot = self.job.shot
        threads = self.job.threads
        signal = prepared.signal
        samples = np.ascontiguousarray(signal.inner)
        if self.job.signal_dtype is not None:
            with self._worker.memory.write(self._args.signal) as buffer:
                shared_scaling, shared_samples = self.job.signal_views(buffer)
                shared_scaling[...] = signal.origin, signal.gain
                shared_samples[...] = samples
        apply_stft = partial(Stft.__call__, origin=signal.origin, gain=signal.gain, threads=threads)
        with self._worker.memory.write(self._args.spectra) as buffer:
            spectra = apply_stft(shot.plan.stft, samples, buffer=buffer)
            if shot.summary.stft is not shot.plan.stft:
                spectra = apply_stft(shot.summary.stft, samples)
            summary = shot.summary.compute(prepared.recorded, shot.screen, spectra, threads)
        summary[LEVEL][prepared.is_absent] = np.nan
        summary[TRACE][prepared.is_absent] = np.nan
        return summary

    def compute_and_store(self, batch: Batch, inputs: BatchInputs) -> None:
        """Compute a batch, and store those of its outputs that did not fail."""
        self._name = task_name(self._args.chunk.index, batch)
        timeout_s = self.job.timeout_s
        with self.timed("kernels"):
            self.begin("importing", START_UP_S)
            batch.load()
            self.begin(COMPUTING)
            arrays = self._worker.result_arrays(self.job, batch)
            inputs = inputs.limited_to(batch.input_form)
            failures = self._worker.compute(batch, inputs, arrays, timeout_s)
        if failures is None:
            raise timeout_error(self._name, self._worker.rank, timeout_s)
        for error in filter(is_machine_fault, failures.values()):
            raise error
        self.outcome.failures |= {name: describe(error) for name, error in failures.items()}
        succeeded = [output for output in batch.outputs if output.name not in failures]
        self.store(succeeded, batch.part, arrays)

    def store(self, outputs: Sequence[Output], part: int, arrays: Arrays) -> None:
        """Store one part of each output. Once the store has failed, they fail without a try."""
        outcome = self.outcome
        self.begin("writing to the store")
        keys = [PartKey(self.job.run_id, each, self._args.chunk.index, part) for each in outputs]
        with self.timed("store"):
            if keys and outcome.store_error is None:
                try:
                    self.job.store.put_many([(key, arrays[key.output.name]) for key in keys])
                except StoreError as error:
                    outcome.store_error = error
        if outcome.store_error is not None:
            outcome.failures |= {each.name: describe(outcome.store_error) for each in outputs}
