"""The state that a worker process keeps from task to task, and the arguments of a task."""

import faulthandler
import pickle
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np

from delta.analysis.families.base import Arrays, Batch, BatchInputs, Failures
from delta.analysis.plugins.thread import PluginThread
from delta.config.placement import AffinitySettings
from delta.model.messages import ChunkMeta
from delta.processor.arena import Address, Arena, Handle, SharedMemory
from delta.processor.isolation import Isolation
from delta.processor.job import Job
from delta.processor.lost_tasks import LostTasks
from delta.processor.scratch import Scratch
from delta.runtime.machine import reuse_freed_memory
from delta.runtime.progress import start_logging
from delta.runtime.watchdog import WATCHDOG, Step
from delta.spectral.gpu import worker_gpu
from delta.spectral.gpu_spectra import GpuSpectra
from delta.spectral.signal import Signal
from delta.spectral.spectra import Spectra, round_up_to_pages


class TaskArgs(NamedTuple):
    """The arguments of a task: one chunk, and where its arrays lie in rank 0's shared memory."""

    worker: "Worker"  # On an MPI rank, this is unpickled as that rank's own worker.
    job_number: int  # The handle does not identify a job, because the next shot's takes its place.
    job: Handle
    chunk: ChunkMeta
    n_before: int  # The number of samples of margin before the chunk.
    samples: Handle
    signal: Handle
    spectra: Handle


class SharedJob(Protocol):
    """What rank 0 pickles into the shared memory once a run, for all of the run's tasks."""

    def close(self) -> None:
        """Release what this process's copy holds, such as a connection to the store."""


class Worker:
    """A process's access to the shared memory, its copy of the job, and its memory for results.

    All the worker threads of a process share one.

    Attributes
    ----------
    is_isolated : bool
        Whether this is the child process in which another worker runs its tasks.
    lost_tasks : LostTasks
        On rank 0, the tasks that have crashed or hung since the process started.
    """

    is_isolated = False

    def __init__(self, memory: SharedMemory, rank: int) -> None:
        self.memory = memory
        self.rank = rank
        self.lost_tasks = LostTasks()
        self._job: SharedJob | None = None
        self._job_number = -1
        self._job_lock = threading.Lock()
        self._result_memory = Scratch()
        # Each of the process's worker threads has its own, under its identifier.
        self._isolations: dict[int, Isolation] = {}
        self._plugin_threads: dict[int, PluginThread] = {}

    def __reduce__(self) -> tuple[Callable[[], "Worker"], tuple[()]]:
        """Pickle as "the worker of the rank that unpickles this", since each rank has its own."""
        return _get_rank_worker, ()

    def load_job(self, number: int, handle: Handle) -> Any:
        """Return a `SharedJob`, which is read from the shared memory only for its first task."""
        with self._job_lock:
            if self._job is None or number != self._job_number:
                self.close()
                self._job = pickle.loads(self.memory.read(handle).data)
                self._job_number = number
            return self._job

    def begin(self, step: Step) -> None:
        """Note the next step of the calling thread's task."""
        WATCHDOG.begin(step)

    def isolation(self) -> Isolation:
        """Return the child process of the calling thread."""
        return self._isolations.setdefault(threading.get_ident(), Isolation(self.memory, self.rank))

    def compute(
        self, batch: Batch, inputs: BatchInputs, arrays: Arrays, timeout_s: float
    ) -> Failures | None:
        """Compute a batch. Return None if it is a user's, and has been left after `timeout_s`."""
        if self.is_isolated or not batch.is_users_code:
            return batch.compute(inputs, arrays)
        signal = inputs.signal()  # A slow transfer must not count against the user's code.
        compute = partial(batch.compute, replace(inputs, signal=lambda: signal), arrays)
        thread = self._plugin_threads.pop(threading.get_ident(), None) or PluginThread()
        finished = thread.call(compute, timeout_s)
        if finished is None:
            self._result_memory.release()  # The thread may yet write to these arrays.
            return None
        self._plugin_threads[threading.get_ident()] = thread
        return finished.result()

    def batch_inputs(self, job: Job, task_args: TaskArgs) -> BatchInputs:
        """Return access to the signal and spectra that the STFT pool left in the shared memory."""
        stft = job.shot.plan.stft
        n_samples = job.n_decimated(task_args.chunk.n_samples)

        def read_signal() -> Signal:
            (origin, gain), samples = job.signal_views(self.memory.read(task_args.signal))
            return Signal(samples, origin, gain, range(n_samples))

        def read_spectra() -> Spectra:
            return Spectra(stft.layout(n_samples), self.memory.read(task_args.spectra))

        @cache
        def transform_on_gpu() -> GpuSpectra:
            # The STFT is repeated, because the samples are a quarter of the spectra's size.
            signal = read_signal()
            return GpuSpectra(worker_gpu(), stft, signal.samples, signal.origin, signal.gain)

        return BatchInputs(
            start_s=job.span(task_args.chunk).start_s,
            threads=job.threads,
            signal=read_signal,
            spectra=read_spectra,
            gpu_spectra=transform_on_gpu if job.device == "gpu" else None,
        )

    def result_arrays(self, job: Job, batch: Batch) -> Arrays:
        """Return an uninitialised array for each output, valid until this thread's next batch."""
        if job.is_on_gpu(batch):
            return {
                output.name: worker_gpu().host_array(batch.shape(output), output.dtype)
                for output in batch.outputs
            }
        sizes = (round_up_to_pages(output.part_rows * output.row_bytes) for output in batch.outputs)
        *offsets, total_bytes = accumulate(sizes, initial=0)
        memory = self._result_memory.take(total_bytes)
        return {
            output.name: np.ndarray(batch.shape(output), output.dtype, memory, offset)
            for output, offset in zip(batch.outputs, offsets, strict=True)
        }

    def close(self) -> None:
        """Close this process's connection to the job's store, and end the job's children."""
        for helpers in self._isolations, self._plugin_threads:
            while helpers:
                helpers.popitem()[1].close()
        if self._job:
            self._job.close()


# This is process-wide, and set on MPI worker ranks only. mpi4py calls the initializer and then the
# tasks as unrelated functions, so a module variable is the only way from the one to the others.
_rank_worker: Worker | None = None


def start_worker_rank(affinity: AffinitySettings, address: Address | None) -> None:
    """Set up an MPI worker rank before any task, and map the memory at `address` if it can."""
    from delta.processor.mpi.ranks import set_up_worker_rank
    from delta.processor.mpi.remote_arena import RemoteArena
    from delta.processor.mpi.roll_call import answer_roll_calls
    from delta.processor.mpi.world import world

    set_up_worker_rank(affinity)
    reuse_freed_memory()
    start_logging(f"worker {world().rank}")
    arena = Arena.attach(address) if address else None
    set_rank_worker(Worker(arena or RemoteArena(), world().rank))
    answer_roll_calls()
    faulthandler.enable(all_threads=False)


def set_rank_worker(worker: Worker) -> None:
    """Make this the worker of every task that this process unpickles."""
    global _rank_worker
    _rank_worker = worker


def _get_rank_worker() -> Worker:
    assert _rank_worker is not None, "a task came before start_worker_rank"
    return _rank_worker
