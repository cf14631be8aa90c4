"""The pools, and the memory that they share with rank 0. Both outlast a shot."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from delta.config.settings import Config
from delta.model.messages import CpuSets
from delta.placement.affinity import report_placement
from delta.processor.arena import Arena
from delta.processor.executors import Pools, open_pools
from delta.processor.mpi.launch import detect_launch
from delta.processor.tasks import Worker, start_worker_rank
from delta.spectral.gpu import require_gpu

log = logging.getLogger(__name__)

# Two more chunks than workers keep every worker fed; the limit keeps rank 0's memory small.
SPARE_IN_FLIGHT, MAX_IN_FLIGHT = 2, 32


class WorkerPools(NamedTuple):
    arena: Arena
    pools: Pools
    n_workers: int
    cpu_sets: CpuSets

    def in_flight(self, config: Config) -> int:
        enough = min(self.n_workers + SPARE_IN_FLIGHT, MAX_IN_FLIGHT)
        return config.processor.chunks_in_flight or enough

    def require_device(self, config: Config) -> None:
        if config.device == "gpu":
            self.pools.kernels.submit(require_gpu).result()  # rank 0 itself needs none


@contextmanager
def start_worker_pools(config: Config) -> Iterator[WorkerPools]:
    launch = detect_launch(config)
    with ExitStack() as stack:
        arena = stack.enter_context(closing(Arena()))
        Worker.current = stack.enter_context(closing(Worker(arena, rank=0)))
        address = arena.address if config.processor.arrays == "auto" else None
        pools = stack.enter_context(open_pools(launch, start_worker_rank, address))
        n_near = arena.count_attached()
        n_far = launch.n_worker_ranks - n_near
        if n_far:
            from delta.processor.mpi.remote_arena import serving

            stack.enter_context(serving(arena))
        if launch.n_worker_ranks:
            log.info("worker ranks: %d by shared memory, %d by MPI messages", n_near, n_far)
        cpu_sets = report_placement("processor", config.placement.processor, pools.workers_cpus)
        yield WorkerPools(arena, pools, launch.n_workers, cpu_sets)
