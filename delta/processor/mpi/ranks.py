"""Sets up the MPI worker ranks: assigns them to pools, binds them to CPUs, and ends them."""

import atexit
import os
import re
import signal
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from mpi4py import MPI
from mpi4py.futures import MPICommExecutor, MPIPoolExecutor
from mpi4py.run import set_abort_status

from delta.config.placement import AffinitySettings
from delta.placement.affinity import AffinityGroup, current_cpus
from delta.processor.mpi.remote_arena import ROOT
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


def join() -> bool:
    """Return True on rank 0. On any other rank, serve pools until rank 0 exits, and return False.

    This is for a launch without `-m mpi4py.futures`. A worker rank reads no config, so that a fault
    in the config is reported only once.
    """
    world = MPI.COMM_WORLD
    if world.rank == ROOT:
        atexit.register(_tell_workers_to_exit)
        return True
    _ignore_stop_signals()
    try:
        while (group := _wait_for_pool()) is not None:
            with _communicator(group) as pool, MPICommExecutor(pool):
                pass  # The rank gets here once rank 0 has shut the pool down.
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
                MPI.COMM_WORLD.send(group, rank, POOL_TAG)
            pool = stack.enter_context(_communicator(group))
            executors.append(stack.enter_context(MPICommExecutor(pool, **setup)))
        yield [executor.bootup() for executor in executors]


def set_up_worker_rank(affinity: AffinitySettings) -> None:
    """Bind this worker rank to its CPUs, and send its placement to rank 0.

    Call this before OpenMP starts its threads, because they inherit the CPUs.
    """
    world = MPI.COMM_WORLD
    _ignore_stop_signals()
    _unlink_mpich_memory()
    if affinity.cores:
        local_rank = launcher_number(LOCAL_RANK_VARIABLES, default=world.rank)
        AffinityGroup(affinity).bind(local_rank - 1)
    # Rank 0 receives only once all have started, so the send must not block.
    request = world.isend(RankPlacement(socket.gethostname(), current_cpus()), ROOT, PLACEMENT_TAG)
    atexit.register(request.wait)


def receive_placements() -> dict[int, RankPlacement]:
    """Return each worker rank's placement. Call this once, on rank 0, after the pools start."""
    world = MPI.COMM_WORLD
    _unlink_mpich_memory()  # Rank 0's node may have no worker rank to do this.
    return {rank: world.recv(None, rank, PLACEMENT_TAG) for rank in range(1, world.size)}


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


def _wait_for_pool() -> range | None:
    """Wait for rank 0 to name the ranks of this rank's pool. None means that it is exiting."""
    while not MPI.COMM_WORLD.iprobe(ROOT, POOL_TAG):
        time.sleep(POLL_EVERY_S)  # A blocking receive would busy-wait.
    group: range | None = MPI.COMM_WORLD.recv(None, ROOT, POOL_TAG)
    return group


def _tell_workers_to_exit() -> None:
    for rank in range(1, MPI.COMM_WORLD.size):
        MPI.COMM_WORLD.send(None, rank, POOL_TAG)


@contextmanager
def _communicator(group: range) -> Iterator[MPI.Intracomm]:
    """Create the communicator of rank 0 and a group of ranks, all of which must call this."""
    world = MPI.COMM_WORLD
    communicator = world.Create_group(world.group.Incl([ROOT, *group]), COMMUNICATOR_TAG)
    yield communicator
    communicator.Free()
