"""How this process was started: alone, under `-m mpi4py.futures`, or as one of plain MPI ranks."""

import atexit
import sys
from dataclasses import dataclass

from delta.config.placement import AffinitySettings
from delta.config.settings import Config
from delta.errors import InputError
from delta.processor.mpi.pool_sizes import Sizes, capped, divided, warn_of_shortfall
from delta.runtime.machine import launcher_number, workers_that_fit

MAX_THREAD_WORKERS = 8  # each holds a chunk's results
# Where launchers give the number of ranks that they started.
SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


@dataclass(frozen=True)
class Launch:
    n_workers: int
    n_worker_ranks: int  # none, if the workers are threads of this process
    sizes: Sizes
    affinity: AffinitySettings
    is_apart: bool = False  # no rank serves both pools


def under_futures() -> bool:
    return any(word.removeprefix("-m") == "mpi4py.futures" for word in sys.orig_argv)


def join_launch() -> bool:
    """Call it first, on every rank. False on a worker rank, once it has done all its work."""
    if under_futures():  # its workers never come here
        _exit_without_abort()
    elif _world_size() > 1:
        from delta.processor.mpi import ranks

        return ranks.join()
    return True


def detect_launch(config: Config) -> Launch:
    settings, affinity = config.processor, config.placement.processor.workers
    asked = settings.stft_workers, settings.kernel_workers
    if n_ranks := _world_size() - 1:
        _require_threads()
        is_apart = n_ranks > 1 and not under_futures()
        sizes = (divided if is_apart else capped)(n_ranks, *asked)
        warn_of_shortfall(n_ranks, sizes, *asked)
        return Launch(n_ranks, n_ranks, sizes, affinity, is_apart)

    usual = affinity.count or min(workers_that_fit(settings.threads), MAX_THREAD_WORKERS)
    sizes = Sizes(*(size or (1 if under_futures() else usual) for size in asked))
    return Launch(max(sizes), 0, sizes, affinity)


def _world_size() -> int:
    """MPI is loaded only where a launcher has asked for it."""
    started = launcher_number(SIZE_VARIABLES, default=1)
    if started == 1 and not under_futures():
        return 1
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{started} ranks were started, but mpi4py finds no MPI ({cause}): load the site's "
            'MPI, or install the extra "mpich"'
        ) from None
    if MPI.COMM_WORLD.size == 1 and started > 1:
        raise InputError(
            f"{started} ranks were started, but MPI sees each alone: give srun --mpi=pmi2 "
            "(or pmix), or use the mpiexec that belongs to mpi4py's MPI"
        )
    return MPI.COMM_WORLD.size


def _require_threads() -> None:
    from mpi4py import MPI

    if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        raise InputError(
            "MPI was started without MPI_THREAD_MULTIPLE: unset MPI4PY_RC_THREAD_LEVEL, "
            "or use an MPI that supports it"
        )


def _exit_without_abort() -> None:
    """mpi4py follows a non-zero exit with a noisy MPI_Abort, though the workers have ended."""
    from mpi4py import MPI

    # The public mpi4py.run.set_abort_status ignores a 0.
    if hasattr(MPI, "_set_abort_status"):
        atexit.register(MPI._set_abort_status, 0)
