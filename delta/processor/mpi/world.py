"""The ranks that make one processor: all of the launch, or one receiver's part of them."""

import socket

from mpi4py import MPI

# This is process-wide, as MPI's own world is. It changes at most once, before any pool starts.
_world = MPI.COMM_WORLD
_receiver: int | None = None


def world() -> MPI.Intracomm:
    """Return the communicator of this processor's ranks."""
    return _world


def receiver_number() -> int | None:
    """Return the receiver to which `split_world` has given this rank, or None."""
    return _receiver


def split_world(n_receivers: int) -> None:
    """Divide the launch into receivers. Every rank must call this.

    Each host is one receiver if their numbers agree. Otherwise each gets as many consecutive ranks.
    """
    global _world, _receiver
    launch = MPI.COMM_WORLD
    hosts = list(dict.fromkeys(launch.allgather(socket.gethostname())))
    if len(hosts) == n_receivers:
        _receiver = hosts.index(socket.gethostname())
    else:
        _receiver = launch.rank * n_receivers // launch.size
    _world = MPI.Intracomm(launch.Split(_receiver, launch.rank))
