"""Runs users' code in a thread of its own, which a worker can leave behind if the code hangs."""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any, TypeVar

from delta.runtime.stopwatch import Stopwatch
from delta.runtime.watchdog_process import TICK_S

T = TypeVar("T")
Calls = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]


class PluginThread:
    """A thread that makes one call after another. It does not hold up the process's exit."""

    def __init__(self) -> None:
        self._calls: Calls = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="plug-in", daemon=True)
        self._thread.start()

    def call(self, function: Callable[[], T], timeout_s: float) -> Future[T] | None:
        """Return the finished call, or None if its time ran out. The thread is then of no use."""
        future: Future[T] = Future()
        stopwatch = Stopwatch()
        self._calls.put((function, future))
        while not wait([future], TICK_S).done:
            if stopwatch.read() > timeout_s:
                # This ends a loop in Python, which would compete for the GIL, but not a wait.
                thread_id = ctypes.c_ulong(self._thread.ident or 0)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(SystemExit))
                self.close()
                return None
        return future

    def close(self) -> None:
        """Let the thread end after its present call."""
        self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            function, future = call
            try:
                future.set_result(function())
            except BaseException as error:  # noqa: BLE001  (The caller gets it from the future.)
                future.set_exception(error)
            del call, function, future  # They hold the chunk's memory.
