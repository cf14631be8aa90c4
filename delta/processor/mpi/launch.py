"""Detects how this process was started: alone, under `-m mpi4py.futures`, or as an MPI rank."""

import atexit
import sys
from collections.abc import Callable
from dataclasses import dataclass

from delta.config.placement import AffinitySettings
from delta.config.settings import Config
from delta.errors import InputError
from delta.processor.mpi.pool_sizes import (
    PoolSizes,
    divide_ranks,
    share_ranks,
    warn_of_size_mismatch,
)
from delta.runtime.machine import launcher_number, workers_that_fit

MAX_THREAD_WORKERS = 8  # Each holds a chunk's results in memory.
# The environment variables in which launchers give the number of ranks that they started.
SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


@dataclass(frozen=True)
class Launch:
    """The workers that this launch provides, and how they are divided between the two pools."""

    n_workers: int
    n_worker_ranks: int  # It is 0 if the workers are threads of this process.
    sizes: PoolSizes
    affinity: AffinitySettings
    has_separate_pools: bool = False  # Whether each rank serves one pool only.
    is_one_pool: bool = False  # Whether the workers are not divided at all.


def is_under_mpi4py_futures() -> bool:
    """Return whether Python was started with `-m mpi4py.futures`."""
    return any(word.removeprefix("-m") == "mpi4py.futures" for word in sys.orig_argv)


def join_launch(count_receivers: Callable[[], int] = lambda: 1) -> bool:
    """Return True on rank 0. On a worker rank, serve tasks until the end, and then return False.

    Every rank must call this before it does anything else. A plain launch is divided into as many
    processors as `count_receivers` says, each with a rank 0 of its own.
    """
    if is_under_mpi4py_futures():  # Its worker ranks never run the main program.
        _exit_without_abort()
    elif (n_ranks := _world_size()) > 1:
        from delta.processor.mpi import ranks

        def count_checked() -> int:
            if (count := count_receivers()) > n_ranks:
                raise InputError(
                    f"receivers is {count}, and {n_ranks} ranks were started: start at least one "
                    "for each, or give each launch its --receiver"
                )
            return count

        return ranks.join(count_checked)
    return True


def launched_receiver() -> int | None:
    """Return this processor's number if `join_launch` has divided the launch, or else None."""
    if is_under_mpi4py_futures() or launcher_number(SIZE_VARIABLES, default=1) == 1:
        return None
    from delta.processor.mpi.world import receiver_number

    return receiver_number()


def detect_launch(config: Config, *, as_one_pool: bool = False) -> Launch:
    """Return the workers that this process has, with the pools' sizes fitted to their number.

    With `as_one_pool`, that pool has every rank, or as many threads as the larger of the two.
    """
    settings = config.processor
    affinity = config.placement.processor.workers
    requested = settings.stft_workers, settings.kernel_workers
    n_ranks = _world_size() - 1
    if n_ranks:
        _require_thread_support()
        if as_one_pool:
            return Launch(n_ranks, n_ranks, PoolSizes(n_ranks, n_ranks), affinity, is_one_pool=True)
        has_separate_pools = n_ranks > 1 and not is_under_mpi4py_futures()
        choose_sizes = divide_ranks if has_separate_pools else share_ranks
        sizes = choose_sizes(n_ranks, *requested)
        warn_of_size_mismatch(n_ranks, sizes, *requested)
        return Launch(n_ranks, n_ranks, sizes, affinity, has_separate_pools)

    default_size = affinity.count or min(workers_that_fit(settings.threads), MAX_THREAD_WORKERS)
    if is_under_mpi4py_futures():  # The launcher was requested for a single rank.
        default_size = 1
    if as_one_pool:
        size = max(filter(None, requested), default=default_size)
        return Launch(size, 0, PoolSizes(size, size), affinity, is_one_pool=True)
    sizes = PoolSizes(*(size or default_size for size in requested))
    return Launch(max(sizes), 0, sizes, affinity)


def _world_size() -> int:
    """Return the number of MPI ranks. MPI is loaded only if a launcher started this process."""
    started = launcher_number(SIZE_VARIABLES, default=1)
    if started == 1 and not is_under_mpi4py_futures():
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
    from delta.processor.mpi.world import world

    return world().size


def _require_thread_support() -> None:
    from mpi4py import MPI

    if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        raise InputError(
            "MPI was started without MPI_THREAD_MULTIPLE: unset MPI4PY_RC_THREAD_LEVEL, "
            "or use an MPI that supports it"
        )


def _exit_without_abort() -> None:
    """Keep mpi4py from a noisy MPI_Abort after a non-zero exit, when the workers have ended."""
    from mpi4py import MPI

    # The public mpi4py.run.set_abort_status ignores a 0.
    if hasattr(MPI, "_set_abort_status"):
        atexit.register(MPI._set_abort_status, 0)
