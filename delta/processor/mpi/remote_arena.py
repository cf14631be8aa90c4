"""Gives ranks on other nodes access to rank 0's shared memory, through blocking MPI messages.

Arrays stay out of the executors' own messages, which are polled for once a millisecond and can
take a second over 15 MB.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from mpi4py import MPI

from delta.processor.arena import Arena, Bytes, Handle
from delta.processor.mpi.world import world
from delta.processor.scratch import Scratch

log = logging.getLogger(__name__)

ROOT = 0
REQUEST_TAG = 1
DATA_TAG = 2
RECEIPT_TAG = 3
POLL_EVERY_S = 5e-4
PIECE_BYTES = 2**30  # An MPI count is a 32-bit integer, so larger arrays are sent in pieces.


def _pieces(data: Bytes) -> list[Bytes]:
    return [data[start : start + PIECE_BYTES] for start in range(0, len(data), PIECE_BYTES)]


class RemoteArena:
    """Reads and writes regions of rank 0's shared memory from a rank that cannot map it."""

    def __init__(self) -> None:
        self._incoming = Scratch()
        self._outgoing = Scratch()

    def read(self, handle: Handle) -> Bytes:
        """Fetch a copy of a region. The next call overwrites it."""
        data = self._incoming.take(handle.nbytes)
        world().ssend((handle, False), ROOT, REQUEST_TAG)
        for piece in _pieces(data):
            world().Recv(piece, ROOT, DATA_TAG)
        return data

    @contextmanager
    def write(self, handle: Handle) -> Iterator[Bytes]:
        """Give a buffer to fill, and send it to the region when the context ends."""
        data = self._outgoing.take(handle.nbytes)
        yield data
        world().ssend((handle, True), ROOT, REQUEST_TAG)
        for piece in _pieces(data):
            world().Send(piece, ROOT, DATA_TAG)
        # The task must not end before its data are in place.
        world().recv(None, ROOT, RECEIPT_TAG)


@contextmanager
def serve_arena(arena: Arena) -> Iterator[None]:
    """On rank 0, answer the remote ranks in a thread. Leave the context after the last task."""
    done = threading.Event()

    def serve() -> None:
        try:
            while not done.is_set():
                if not _serve_one(arena):
                    done.wait(POLL_EVERY_S)  # A blocking receive would busy-wait.
        except Exception:
            log.exception("cannot pass arrays between ranks")
            MPI.COMM_WORLD.Abort(1)  # Otherwise the workers would wait for ever.

    server = threading.Thread(target=serve, name="arena")
    server.start()
    try:
        yield
    finally:
        done.set()
        server.join()


def _serve_one(arena: Arena) -> bool:
    """Answer one request to read or write, and return whether there was one."""
    status = MPI.Status()
    if not world().iprobe(MPI.ANY_SOURCE, REQUEST_TAG, status):
        return False
    worker = status.source
    handle, is_write = world().recv(None, worker, REQUEST_TAG)
    for piece in _pieces(arena.read(handle)):
        if is_write:
            world().Recv(piece, worker, DATA_TAG)
        else:
            world().Send(piece, worker, DATA_TAG)
    if is_write:
        world().send(None, worker, RECEIPT_TAG)
    return True
