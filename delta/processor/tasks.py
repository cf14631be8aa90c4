"""What the workers do. Every worker rank imports this, so it keeps clear of xarray and ADIOS2."""

import pickle
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from delta.analysis.batches import Arrays, Batch, BatchInputs, CrossBatch
from delta.analysis.shot_plan import ShotPlan
from delta.analysis.summary import LEVEL, TRACE
from delta.config.placement import AffinitySettings
from delta.config.settings import Device
from delta.errors import StoreError, describe
from delta.model.messages import ChunkMeta
from delta.model.output import Output
from delta.model.timebase import Span
from delta.processor.arena import Address, Arena, Bytes, Handle
from delta.processor.scratch import Scratch
from delta.runtime.progress import start_logging
from delta.spectral.gpu import worker_gpu
from delta.spectral.gpu_spectra import GpuSpectra
from delta.spectral.signal import Signal
from delta.spectral.spectra import Spectra, round_up_to_pages
from delta.spectral.stft import Stft
from delta.storage import PartKey, Store
from delta.storage.ledger import Timing

SCALING_BYTES = 16  # a channel's origin and gain, which come before the signal's samples


@dataclass(frozen=True)
class Job:
    """All that is the same for every chunk. It travels once, through the arena."""

    run_id: str
    shot: ShotPlan
    store: Store
    threads: int
    device: Device = "cpu"

    @property
    def signal_dtype(self) -> np.dtype[Any] | None:
        """As the STFT pool leaves it for the kernel pool, if that needs more than the spectra."""
        shot = self.shot
        if self.device == "cpu" and not any(batch.needs_signal for batch in shot.plan.batches):
            return None
        return np.dtype(float if shot.preprocessing.steps else shot.header.dtype)

    def span(self, chunk: ChunkMeta) -> Span:
        start_s = self.shot.header.timebase.chunk(chunk.index).start_s
        return Span(chunk.first_sample, chunk.n_samples, start_s)

    def n_analysed(self, n_samples: int) -> int:
        return -(-n_samples // self.shot.preprocessing.decimation)

    def slot_bytes(self, n_samples: int, n_margins: int) -> tuple[int, int, int]:
        """Of a chunk's samples, its signal and its spectra."""
        header, dtype, n_analysed = self.shot.header, self.signal_dtype, self.n_analysed(n_samples)
        of_signal = 0 if dtype is None else SCALING_BYTES + n_analysed * dtype.itemsize
        return (
            header.chunk_bytes(n_samples + n_margins),
            len(header.channels) * of_signal,
            self.shot.plan.stft.layout(n_analysed).nbytes,
        )


class TaskArgs(NamedTuple):
    """One chunk, and where its arrays are."""

    job: tuple[int, Handle]  # its number, since the next shot's job takes its place
    chunk: ChunkMeta
    n_before: int  # samples of margin
    samples: Handle
    signal: Handle
    spectra: Handle


@dataclass
class Outcome:
    timings: list[Timing] = field(default_factory=list)
    bad_channels: dict[str, list[str]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)  # analysis: reason
    skipped: dict[str, str] = field(default_factory=dict)
    store_error: StoreError | None = None


class Memory(Protocol):
    def read(self, handle: Handle) -> Bytes: ...
    def write(self, handle: Handle) -> AbstractContextManager[Bytes]: ...


class Worker:
    """What a process keeps between tasks."""

    current: "Worker"

    def __init__(self, memory: Memory, rank: int) -> None:
        self.memory, self.rank = memory, rank
        self._job: Job | None = None
        self._job_number = -1
        self._loading = threading.Lock()
        self._results = Scratch()

    def job(self, which: tuple[int, Handle]) -> Job:
        number, handle = which
        with self._loading:
            if self._job is None or number != self._job_number:
                self.close()
                job: Job = pickle.loads(self.memory.read(handle).data)
                self._job, self._job_number = job, number
            return self._job

    def inputs(self, job: Job, task_args: TaskArgs) -> BatchInputs:
        """What the STFT pool has left."""
        stft, n_samples = job.shot.plan.stft, job.n_analysed(task_args.chunk.n_samples)

        def signal() -> Signal:
            (origin, gain), samples = _signal_in(job, self.memory.read(task_args.signal))
            return Signal(samples, origin, gain, range(n_samples))

        def on_card() -> GpuSpectra:  # spectra cannot pass from one rank's card to another's
            found = signal()
            return GpuSpectra(worker_gpu(), stft, found.samples, found.origin, found.gain)

        def spectra() -> Spectra:
            return Spectra(stft.layout(n_samples), self.memory.read(task_args.spectra))

        start_s, is_gpu = job.span(task_args.chunk).start_s, job.device == "gpu"
        return BatchInputs(start_s, job.threads, signal, spectra, on_card if is_gpu else None)

    def result_arrays(self, job: Job, batch: Batch) -> Arrays:
        outputs = batch.outputs
        if job.device == "gpu" and isinstance(batch, CrossBatch):
            return {o.name: worker_gpu().host_array(batch.shape(o), o.dtype) for o in outputs}
        sizes = (round_up_to_pages(o.part_rows * o.row_bytes) for o in outputs)
        *starts, end = accumulate(sizes, initial=0)
        memory = self._results.take(end)
        places = zip(outputs, starts, strict=True)
        return {o.name: np.ndarray(batch.shape(o), o.dtype, memory, at) for o, at in places}

    @contextmanager
    def timed(self, stage: str, outcome: Outcome) -> Iterator[None]:
        start, clock = time.time(), time.perf_counter()
        yield
        outcome.timings.append(Timing(stage, self.rank, start, time.perf_counter() - clock))

    def close(self) -> None:
        if self._job:
            self._job.store.close()


def start_worker_rank(affinity: AffinitySettings, address: Address | None) -> None:
    from mpi4py import MPI

    from delta.processor.mpi.ranks import take_seat
    from delta.processor.mpi.remote_arena import RemoteArena

    take_seat(affinity)
    start_logging(f"worker {MPI.COMM_WORLD.rank}")
    arena = Arena.attach(address) if address else None
    Worker.current = Worker(arena or RemoteArena(), MPI.COMM_WORLD.rank)


def transform(task_args: TaskArgs) -> Outcome:
    """For the STFT pool: screen, preprocess, transform and summarise, and judge the `when`s."""
    worker, outcome = Worker.current, Outcome()
    job = worker.job(task_args.job)
    shot, span, summary = job.shot, job.span(task_args.chunk), None
    with worker.timed("stft", outcome):
        samples = shot.header.samples_in(worker.memory.read(task_args.samples))
        core = range(task_args.n_before, task_args.n_before + span.n_samples)
        before, recorded, after = np.split(samples, [core.start, core.stop], axis=1)
        recorded = np.ascontiguousarray(recorded)
        absent = np.zeros(len(samples), bool)
        for sender in task_args.chunk.absent:
            absent[shot.header.rows_of(sender)] = True
        origin, gain, outcome.bad_channels = shot.screen(recorded, (before, after), absent)
        offset = shot.header.timebase.offset(task_args.chunk.index)
        signal = shot.preprocessing(Signal(samples, origin, gain, core, offset), job.threads)
        if not shot.is_too_short(span):
            summary = _hand_on(job, task_args, recorded, signal)
            summary[LEVEL][absent] = summary[TRACE][absent] = np.nan
        outcome.skipped = shot.skipped(span, summary)
    if summary:
        _store(job, task_args, shot.summary.outputs, 0, summary, outcome)
    inputs = replace(worker.inputs(job, task_args), signal=lambda: signal)
    for batch in shot.plan.batches:
        if batch.needs_margins and batch.outputs[0].name not in outcome.skipped:
            _compute_and_store(job, task_args, batch, inputs, outcome)
    return outcome


def analyse(task_args: TaskArgs, batch_number: int) -> Outcome:
    """For the kernel pool: compute one batch of analyses, and store it."""
    job, outcome = Worker.current.job(task_args.job), Outcome()
    batch = job.shot.plan.batches[batch_number]
    _compute_and_store(job, task_args, batch, Worker.current.inputs(job, task_args), outcome)
    return outcome


def _hand_on(job: Job, task_args: TaskArgs, recorded: NDArray[Any], signal: Signal) -> Arrays:
    """Leaves the signal and its spectra for the kernel pool, and returns the summary."""
    shot, memory, inner = job.shot, Worker.current.memory, np.ascontiguousarray(signal.inner)
    if job.signal_dtype is not None:
        with memory.write(task_args.signal) as buffer:
            scaling, samples = _signal_in(job, buffer)
            scaling[...], samples[...] = (signal.origin, signal.gain), inner
    run = partial(Stft.__call__, origin=signal.origin, gain=signal.gain, threads=job.threads)
    with memory.write(task_args.spectra) as buffer:
        spectra = run(shot.plan.stft, inner, buffer=buffer)
        if shot.summary.stft is not shot.plan.stft:
            spectra = run(shot.summary.stft, inner)
        return shot.summary.compute(recorded, shot.screen, spectra, job.threads)


def _signal_in(job: Job, buffer: Bytes) -> tuple[NDArray[np.float64], NDArray[Any]]:
    n_channels = len(job.shot.header.channels)
    assert job.signal_dtype is not None
    scaling, samples = np.split(buffer, [n_channels * SCALING_BYTES])
    return scaling.view(float).reshape(2, -1), samples.view(job.signal_dtype).reshape(
        n_channels, -1
    )


def _compute_and_store(
    job: Job, task_args: TaskArgs, batch: Batch, inputs: BatchInputs, outcome: Outcome
) -> None:
    with Worker.current.timed("kernels", outcome):
        arrays = Worker.current.result_arrays(job, batch)
        refused = batch.compute(inputs, arrays)
    outcome.failures |= {name: describe(error) for name, error in refused.items()}
    sound = [output for output in batch.outputs if output.name not in refused]
    _store(job, task_args, sound, batch.part, arrays, outcome)


def _store(
    job: Job,
    task_args: TaskArgs,
    outputs: Sequence[Output],
    part: int,
    arrays: Arrays,
    outcome: Outcome,
) -> None:
    with Worker.current.timed("store", outcome):
        for output in outputs:
            if outcome.store_error is None:
                try:
                    place = PartKey(job.run_id, output, task_args.chunk.index, part)
                    job.store.put(place, arrays[output.name])
                except StoreError as error:
                    outcome.store_error = error
            if outcome.store_error is not None:
                outcome.failures[output.name] = describe(outcome.store_error)
