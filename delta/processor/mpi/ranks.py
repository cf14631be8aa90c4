"""Sets up the MPI worker ranks: assigns them to pools, binds them to CPUs, and ends them."""

import atexit
import os
import re
import signal
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from mpi4py import MPI
from mpi4py.futures import MPICommExecutor, MPIPoolExecutor
from mpi4py.run import set_abort_status

from delta.config.placement import AffinitySettings
from delta.placement.affinity import AffinityGroup, current_cpus
from delta.processor.mpi.remote_arena import ROOT
from delta.processor.mpi.world import split_world, world
from delta.runtime.machine import LOCAL_RANK_VARIABLES, launcher_number
from delta.runtime.stop import STOP_SIGNALS

# These message tags follow those of remote_arena.py.
PLACEMENT_TAG = 4
POOL_TAG = 5
COMMUNICATOR_TAG = 6

POLL_EVERY_S = 0.005


class RankPlacement(NamedTuple):
    """The host on which a rank runs, and its CPUs as a list such as "0-3"."""

    host: str
    cpus: str


def join(count_receivers: Callable[[], int]) -> bool:
    """Return True on a processor's rank 0. On any other, serve pools until that exits.

    This is for a launch without `-m mpi4py.futures`. Only the launch's first rank reads the config,
    and calls `count_receivers`, so that a fault in the config is reported once.
    """
    if world().rank == ROOT:
        atexit.register(_send_to_workers, None)
        if (n_receivers := count_receivers()) > 1:
            _send_to_workers(n_receivers)
            split_world(n_receivers)
        return True
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    _ignore_stop_signals()
    try:
        while (order := _wait_for_order()) is not None:
            if isinstance(order, range):
                with _communicator(order) as pool, MPICommExecutor(pool):
                    pass  # The rank gets here once rank 0 has shut the pool down.
                continue
            split_world(order)
            if world().rank == ROOT:
                for number, handler in handlers.items():
                    signal.signal(number, handler)
                return join(lambda: 1)
    except BaseException:
        set_abort_status(1)  # Otherwise the other ranks would wait for this one for ever.
        raise
    return False


@contextmanager
def start_executors(groups: Sequence[range], **setup: Any) -> Iterator[list[MPIPoolExecutor]]:
    """On rank 0, start one executor for each group of worker ranks, which wait in `join`."""
    with ExitStack() as stack:
        executors: list[Any] = []  # mpi4py's stubs give them the wrong type.
        for group in groups:
            for rank in group:
                world().send(group, rank, POOL_TAG)
            pool = stack.enter_context(_communicator(group))
            executors.append(stack.enter_context(MPICommExecutor(pool, **setup)))
        yield [executor.bootup() for executor in executors]


def set_up_worker_rank(affinity: AffinitySettings) -> None:
    """Bind this worker rank to its CPUs, and send its placement to rank 0.

    Call this before OpenMP starts its threads, because they inherit the CPUs.
    """
    _ignore_stop_signals()
    _unlink_mpich_memory()
    if affinity.cores:
        local_rank = launcher_number(LOCAL_RANK_VARIABLES, default=world().rank)
        AffinityGroup(affinity).bind(local_rank - 1)
    # Rank 0 receives only once all have started, so the send must not block.
    request = world().isend(
        RankPlacement(socket.gethostname(), current_cpus()), ROOT, PLACEMENT_TAG
    )
    atexit.register(request.wait)


def receive_placements() -> dict[int, RankPlacement]:
    """Return each worker rank's placement. Call this once, on rank 0, after the pools start."""
    _unlink_mpich_memory()  # Rank 0's node may have no worker rank to do this.
    return {rank: world().recv(None, rank, PLACEMENT_TAG) for rank in range(1, world().size)}


def abort() -> None:
    """End every rank with status 1, including those that are stuck."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # The cause is logged, and MPI adds only noise.
    MPI.COMM_WORLD.Abort(1)


def _unlink_mpich_memory() -> None:
    """Remove MPICH's files from /dev/shm, where a killed job would leave them.

    The memory stays mapped. Call this only when every rank has started MPI.
    """
    with suppress(OSError):  # This is not Linux, or another rank of this node came first.
        mappings = Path("/proc/self/maps").read_text()
        for name in set(re.findall(r"/dev/shm/mpich_\w+$", mappings, re.M)):
            Path(name).unlink(missing_ok=True)


def _ignore_stop_signals() -> None:
    """Ignore stop signals. Launchers send them to every rank, and rank 0 ends the run."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _wait_for_order() -> range | int | None:
    """Wait for the ranks of this rank's pool, or a number of receivers. None means to exit."""
    while not world().iprobe(ROOT, POOL_TAG):
        time.sleep(POLL_EVERY_S)  # A blocking receive would busy-wait.
    order: range | int | None = world().recv(None, ROOT, POOL_TAG)
    return order


def _send_to_workers(order: int | None) -> None:
    for rank in range(1, world().size):
        world().send(order, rank, POOL_TAG)


@contextmanager
def _communicator(group: range) -> Iterator[MPI.Intracomm]:
    """Create the communicator of rank 0 and a group of ranks, all of which must call this."""
    communicator = world().Create_group(world().group.Incl([ROOT, *group]), COMMUNICATOR_TAG)
    yield communicator
    communicator.Free()
