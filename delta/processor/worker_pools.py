"""Starts the worker pools and the memory that they share with rank 0. Both serve many shots."""

import faulthandler
import logging
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

import numpy as np

from delta.config.settings import Config
from delta.model.messages import CpuSets
from delta.placement.affinity import report_placement
from delta.processor.arena import Arena, Handle
from delta.processor.executors import Pools, open_pools
from delta.processor.gpu_workers import require_gpu_workers
from delta.processor.isolation import START_UP_S
from delta.processor.mpi.launch import detect_launch
from delta.processor.task_monitor import MonitoredExecutor, TaskMonitor
from delta.processor.worker import SharedJob, Worker, start_worker_rank
from delta.runtime.watchdog import WATCHDOG, Step

log = logging.getLogger(__name__)

# Two more chunks than workers keep every worker busy. The limit keeps rank 0's memory small.
SPARE_IN_FLIGHT = 2
MAX_IN_FLIGHT = 32


class WorkerPools(NamedTuple):
    """The STFT pool and the kernel pool, with what rank 0 needs to give them tasks."""

    arena: Arena  # The memory for the chunks in flight.
    local_worker: Worker  # The state of the workers that are threads of this process.
    pools: Pools
    n_workers: int
    cpu_sets: CpuSets  # Where the processor's parts run, for the run's record.
    n_kernel_ranks: int = 0  # The ranks that may get a task of the kernel pool.
    monitor: TaskMonitor | None = None

    def in_flight(self, config: Config) -> int:
        """Return the number of chunks that may be worked on at once."""
        enough = min(self.n_workers + SPARE_IN_FLIGHT, MAX_IN_FLIGHT)
        return config.processor.chunks_in_flight or enough

    def share_job(self, job: SharedJob) -> tuple[int, Handle]:
        """Clear the shared memory, and put a job in it. Return the job's number and its place."""
        pickled = np.frombuffer(pickle.dumps(job), np.uint8)
        self.arena.rewind()
        handle = self.arena.allocate(len(pickled))
        self.arena.read(handle)[:] = pickled
        return self.arena.generation, handle

    def require_device(self, config: Config) -> None:
        """Raise InputError if the config asks for a GPU and one of the workers' does not work."""
        if config.device == "gpu":
            n_threads = 1 if self.n_kernel_ranks else self.n_workers
            require_gpu_workers(
                self.pools.kernels, self.local_worker, self.n_kernel_ranks or 1, n_threads
            )


@contextmanager
def start_worker_pools(config: Config, *, as_one_pool: bool = False) -> Iterator[WorkerPools]:
    """Start the pools as threads or as MPI ranks, depending on how this process was launched.

    With `as_one_pool`, both pools are the same executor, which has all the workers.
    """
    launch = detect_launch(config, as_one_pool=as_one_pool)
    if sys.__stderr__ and not faulthandler.is_enabled():
        faulthandler.enable(sys.__stderr__, all_threads=False)  # A crash shows where it was.
    if launch.n_worker_ranks:
        from delta.processor.mpi.ranks import abort

        WATCHDOG.abort = abort
    with ExitStack() as stack:
        monitor = stack.enter_context(TaskMonitor(config.processor.task_timeout_s))
        stack.callback(WATCHDOG.begin, None)
        arena = stack.enter_context(closing(Arena()))
        local_worker = stack.enter_context(closing(Worker(arena, rank=0)))
        address = arena.address if config.processor.arrays == "auto" else None
        with WATCHDOG.during(Step("the start", "waiting for every worker rank", START_UP_S)):
            pools = stack.enter_context(open_pools(launch, start_worker_rank, address))
        if launch.n_worker_ranks:
            from delta.processor.mpi.roll_call import RollCall

            monitor.roll_call = RollCall()
        n_attached = arena.count_attached()
        n_remote = launch.n_worker_ranks - n_attached
        if n_remote:
            from delta.processor.mpi.remote_arena import serve_arena

            stack.enter_context(serve_arena(arena))
        if launch.n_worker_ranks and not as_one_pool:
            log.info("worker ranks: %d by shared memory, %d by MPI messages", n_attached, n_remote)
        cpu_sets = report_placement("processor", config.placement.processor, pools.workers_cpus)
        # A pool that shares its ranks may give a task to any of them.
        n_ranks = launch.sizes.kernels if launch.has_separate_pools else launch.n_worker_ranks
        stft, kernels = (MonitoredExecutor(pool, monitor) for pool in (pools.stft, pools.kernels))
        pools = pools._replace(stft=stft, kernels=kernels)
        try:
            yield WorkerPools(
                arena, local_worker, pools, launch.n_workers, cpu_sets, n_ranks, monitor
            )
        finally:
            WATCHDOG.exit_if_given_up()  # A pool cannot shut down while a worker is stuck.
            WATCHDOG.begin(Step("the end", "waiting for every worker", START_UP_S))
