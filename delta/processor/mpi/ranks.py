"""What rank 0 and the worker ranks say to each other before there are tasks."""

import atexit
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

SEATED, ENLIST, GROUP = 4, 5, 6  # message tags, after those of remote.py
POLL_EVERY_S = 0.005


class RankPlacement(NamedTuple):
    host: str
    cpus: str


def join() -> bool:
    """For a plain launch. A worker reads no config, so that a fault in that is told once."""
    world = MPI.COMM_WORLD
    if world.rank == ROOT:
        atexit.register(_dismiss)
        return True
    _leave_signals_to_rank_0()
    try:
        while (group := _await_group()) is not None:
            with _communicator(group) as pool, MPICommExecutor(pool):
                pass  # it has served until rank 0 shut the pool down
    except BaseException:
        set_abort_status(1)  # or the others would wait for this rank for ever
        raise
    return False


@contextmanager
def executors_of(groups: Sequence[range], **setup: Any) -> Iterator[list[MPIPoolExecutor]]:
    """On rank 0: one for each group of ranks, which wait in `join`."""
    with ExitStack() as stack:
        executors: list[Any] = []  # mpi4py's stubs give them the wrong type
        for group in groups:
            for rank in group:
                MPI.COMM_WORLD.send(group, rank, ENLIST)
            pool = stack.enter_context(_communicator(group))
            executors.append(stack.enter_context(MPICommExecutor(pool, **setup)))
        yield [executor.bootup() for executor in executors]


def take_seat(affinity: AffinitySettings) -> None:
    """On a worker rank, before OpenMP starts the threads that inherit its cores."""
    world = MPI.COMM_WORLD
    _leave_signals_to_rank_0()
    _unname_mpich_memory()
    if affinity.cores:
        AffinityGroup(affinity).bind(launcher_number(LOCAL_RANK_VARIABLES, default=world.rank) - 1)
    # Rank 0 receives only once all have started, so this cannot wait for it.
    atexit.register(
        world.isend(RankPlacement(socket.gethostname(), current_cpus()), ROOT, SEATED).wait
    )


def cpu_sets() -> dict[int, RankPlacement]:
    """On rank 0, once, when the pools have started."""
    world = MPI.COMM_WORLD
    _unname_mpich_memory()  # its node may have no worker
    return {rank: world.recv(None, rank, SEATED) for rank in range(1, world.size)}


def _unname_mpich_memory() -> None:
    """Once every rank has started. MPICH keeps a name in /dev/shm that a killed job would leave."""
    with suppress(OSError):  # outside Linux, or another rank of this node came first
        for name in set(
            re.findall(r"/dev/shm/mpich_\w+$", Path("/proc/self/maps").read_text(), re.M)
        ):
            Path(name).unlink(missing_ok=True)


def _leave_signals_to_rank_0() -> None:
    for number in STOP_SIGNALS:  # launchers signal every rank
        signal.signal(number, signal.SIG_IGN)


def _await_group() -> range | None:
    while not MPI.COMM_WORLD.iprobe(ROOT, ENLIST):
        time.sleep(POLL_EVERY_S)  # a blocking receive would spin
    group: range | None = MPI.COMM_WORLD.recv(None, ROOT, ENLIST)
    return group


def _dismiss() -> None:
    for rank in range(1, MPI.COMM_WORLD.size):
        MPI.COMM_WORLD.send(None, rank, ENLIST)


@contextmanager
def _communicator(group: range) -> Iterator[MPI.Intracomm]:
    world = MPI.COMM_WORLD
    communicator = world.Create_group(world.group.Incl([ROOT, *group]), GROUP)
    yield communicator
    communicator.Free()
