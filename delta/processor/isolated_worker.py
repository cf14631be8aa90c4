"""The program of the child process in which a worker runs its tasks. See `isolation.py`."""

import faulthandler
import os
import resource
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

from delta.errors import DeltaError, describe
from delta.processor.arena import Arena, Bytes, Handle, SharedMemory
from delta.processor.scratch import Scratch
from delta.processor.worker import Worker, set_rank_worker
from delta.runtime.child_processes import end_with_parent
from delta.runtime.progress import start_logging
from delta.runtime.stop import STOP_SIGNALS
from delta.runtime.watchdog import Step


class ParentMemory:
    """Reads and writes rank 0's shared memory through a parent that cannot map it either."""

    def __init__(self, parent: Connection) -> None:
        self._parent = parent
        self._incoming = Scratch()
        self._outgoing = Scratch()

    def read(self, handle: Handle) -> Bytes:
        """Fetch a copy of a region. The next call overwrites it."""
        data = self._incoming.take(handle.nbytes)
        self._parent.send(("read", handle))
        self._parent.recv_bytes_into(data.data)
        return data

    @contextmanager
    def write(self, handle: Handle) -> Iterator[Bytes]:
        """Give a buffer to fill, and send it to the region when the context ends."""
        data = self._outgoing.take(handle.nbytes)
        yield data
        self._parent.send(("write", handle))
        self._parent.send_bytes(data.data)


class IsolatedWorker(Worker):
    """A worker whose parent follows its steps and keeps their time."""

    is_isolated = True

    def __init__(self, memory: SharedMemory, rank: int, parent: Connection) -> None:
        super().__init__(memory, rank)
        self._parent = parent

    def begin(self, step: Step) -> None:
        """Tell the parent of the task's next step."""
        self._parent.send(("step", step))


def serve(parent_pid: int, rank: int, connection: int, arena_file: int | None = None) -> None:
    """Run the tasks that the parent sends, until it closes the connection or ends."""
    end_with_parent(parent_pid, signal.SIGKILL)
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    faulthandler.enable(all_threads=False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Every chunk may crash.
    start_logging(f"worker {rank}")
    parent = Connection(connection)
    memory = Arena(os.fdopen(arena_file, "r+b", 0)) if arena_file else ParentMemory(parent)
    set_rank_worker(IsolatedWorker(memory, rank, parent))
    with suppress(EOFError, ConnectionError):
        sys.path[:] = parent.recv()
        while True:
            task = parent.recv()
            try:
                reply = "return", task()
            except DeltaError as error:
                reply = "raise", error
            except BaseException as error:  # noqa: BLE001  (It may not survive being pickled.)
                traceback.print_exc()
                reply = "raise", DeltaError(describe(error))
            sys.stdout.flush()  # This process ends by being killed.
            parent.send(reply)


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
