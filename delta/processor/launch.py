"""How this process was started, and so which executors it has."""

import atexit
import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from delta.config.placement import CrewSettings
from delta.errors import InputError
from delta.machine import LOCAL_RANK_VARIABLES, launcher_number, workers_that_fit
from delta.placement.crews import Crew, own_cpus

COMMAND = "python -m mpi4py.futures -m delta.processor --config FILE"
MOST_THREAD_WORKERS = 8  # each holds a chunk's results
# Where launchers give the number of ranks that they started.
SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
SEATED = 4  # a message tag, after those of remote.py


@dataclass(frozen=True)
class Launch:
    under_mpi: bool
    n_workers: int
    n_worker_ranks: int  # none, if the workers are threads of this process
    seating: CrewSettings

    @contextmanager
    def pools(
        self, initializer: Callable[..., None], *arguments: Any
    ) -> Iterator[tuple[Executor, Executor]]:
        """The STFT pool and the kernel pool. `initializer` has run once on every worker rank."""
        if not self.under_mpi:
            with (
                ThreadPoolExecutor(self.n_workers, "stft", self.crew().bind_next) as stft,
                ThreadPoolExecutor(self.n_workers, "kernels", self.crew().bind_next) as kernels,
            ):
                yield stft, kernels
            return

        from mpi4py.futures import MPIPoolExecutor

        # Both draw on all the worker ranks, so one initializer reaches them all.
        setup = {"initializer": initializer, "initargs": (self.seating, *arguments)}
        if not self.n_worker_ranks:
            setup = {"initializer": self.crew().bind_next}
        with MPIPoolExecutor(main=False, **setup) as stft_pool:  # type: ignore[arg-type]
            stft_pool.bootup()
            with MPIPoolExecutor(main=False, **{} if self.n_worker_ranks else setup) as kernel_pool:  # type: ignore[arg-type]
                yield stft_pool, kernel_pool

    def crew(self) -> Crew:
        return Crew(self.seating, self.n_workers)

    def workers_cpus(self) -> list[str]:
        """Call it once, when the pools have started."""
        if not self.n_worker_ranks:
            return self.crew().survey()
        from mpi4py import MPI

        ranks = range(1, self.n_worker_ranks + 1) if self.seating.cores else ()
        return [MPI.COMM_WORLD.recv(None, rank, SEATED) for rank in ranks]


def seat_worker_rank(seating: CrewSettings) -> None:
    """Before OpenMP starts the threads that inherit it. Rank 0 hears what it got."""
    from mpi4py import MPI

    if seating.cores:
        world = MPI.COMM_WORLD
        Crew(seating).bind(launcher_number(LOCAL_RANK_VARIABLES, default=world.rank) - 1)
        # Rank 0 receives only once all have started, so this cannot wait for it.
        atexit.register(world.isend(own_cpus(), 0, SEATED).wait)


def _under_futures() -> bool:
    return any(word.removeprefix("-m") == "mpi4py.futures" for word in sys.orig_argv)


def detect_launch(threads: int, seating: CrewSettings) -> Launch:
    started = launcher_number(SIZE_VARIABLES, default=1)
    if not _under_futures():
        if started > 1:
            raise InputError(
                f"each of {started} ranks would be a processor: launch them as {COMMAND}"
            )
        n_workers = seating.count or min(workers_that_fit(threads), MOST_THREAD_WORKERS)
        return Launch(False, n_workers, 0, seating)

    from mpi4py import MPI

    size = MPI.COMM_WORLD.size
    if size == 1 and started > 1:
        raise InputError(
            f"{started} ranks were started, but MPI sees each alone: give srun --mpi=pmi2 "
            "(or pmix), or use the mpiexec that belongs to mpi4py's MPI"
        )
    if size > 1 and MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        raise InputError(
            "MPI was started without MPI_THREAD_MULTIPLE: unset MPI4PY_RC_THREAD_LEVEL, "
            "or use an MPI that supports it"
        )
    return Launch(True, max(size - 1, 1), size - 1, seating)


def unname_mpich_memory() -> None:
    """Once every rank has started. MPICH keeps a name in /dev/shm that a killed job would leave."""
    with suppress(OSError):  # outside Linux, or another rank of this node came first
        for name in set(
            re.findall(r"/dev/shm/mpich_\w+$", Path("/proc/self/maps").read_text(), re.M)
        ):
            Path(name).unlink(missing_ok=True)


def exit_without_abort() -> None:
    """mpi4py follows a non-zero exit with a noisy MPI_Abort, though the workers have ended."""
    if _under_futures():
        from mpi4py import MPI

        # The public mpi4py.run.set_abort_status ignores a 0.
        if hasattr(MPI, "_set_abort_status"):
            atexit.register(MPI._set_abort_status, 0)
