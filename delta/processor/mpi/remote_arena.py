"""The arena as ranks on other nodes reach it: by blocking sends to and from rank 0.

Arrays stay out of the executors' own messages, which are polled for once a millisecond and can
take a second over 15 MB.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from mpi4py import MPI

from delta.processor.arena import Arena, Bytes, Handle
from delta.processor.scratch import Scratch

log = logging.getLogger(__name__)

ROOT = 0
REQUEST, DATA, RECEIPT = 1, 2, 3  # message tags
POLL_EVERY_S = 5e-4
PIECE_BYTES = 2**30  # an MPI count is a 32-bit integer


def _pieces(data: Bytes) -> list[Bytes]:
    return [data[start : start + PIECE_BYTES] for start in range(0, len(data), PIECE_BYTES)]


class RemoteArena:
    def __init__(self) -> None:
        self._incoming, self._outgoing = Scratch(), Scratch()

    def read(self, handle: Handle) -> Bytes:
        """A copy, which lasts until the next."""
        data = self._incoming.take(handle.nbytes)
        MPI.COMM_WORLD.ssend((handle, False), ROOT, REQUEST)
        for piece in _pieces(data):
            MPI.COMM_WORLD.Recv(piece, ROOT, DATA)
        return data

    @contextmanager
    def write(self, handle: Handle) -> Iterator[Bytes]:
        data = self._outgoing.take(handle.nbytes)
        yield data
        MPI.COMM_WORLD.ssend((handle, True), ROOT, REQUEST)
        for piece in _pieces(data):
            MPI.COMM_WORLD.Send(piece, ROOT, DATA)
        # The task must not end before its data are in place.
        MPI.COMM_WORLD.recv(None, ROOT, RECEIPT)


@contextmanager
def serving(arena: Arena) -> Iterator[None]:
    """On rank 0. Leave only when no task is left."""
    done = threading.Event()

    def serve() -> None:
        try:
            while not done.is_set():
                if not _serve_one(arena):
                    done.wait(POLL_EVERY_S)  # a blocking receive would spin
        except Exception:
            log.exception("cannot pass arrays between ranks")
            MPI.COMM_WORLD.Abort(1)  # the workers would wait for ever

    server = threading.Thread(target=serve, name="arena")
    server.start()
    try:
        yield
    finally:
        done.set()
        server.join()


def _serve_one(arena: Arena) -> bool:
    world, status = MPI.COMM_WORLD, MPI.Status()
    if not world.iprobe(MPI.ANY_SOURCE, REQUEST, status):
        return False
    worker = status.source
    handle, is_write = world.recv(None, worker, REQUEST)
    for piece in _pieces(arena.read(handle)):
        if is_write:
            world.Recv(piece, worker, DATA)
        else:
            world.Send(piece, worker, DATA)
    if is_write:
        world.send(None, worker, RECEIPT)
    return True
