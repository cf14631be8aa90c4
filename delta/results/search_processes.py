"""Shares a search of a long run between this process and a child on each of the other CPUs.

A search is made of many small NumPy calls. Threads would only take turns at those, under the GIL.
The children are started as programs, since multiprocessing would fork under MPI, or run the user's
script again.
"""

import logging
import os
import pickle
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from delta.results.parallel import map_in_threads, question_threads
from delta.results.snapshot import RunSnapshot
from delta.runtime.child_processes import python_module, spawn

log = logging.getLogger(__name__)

# A child takes about as long to start as it takes to search this many samples.
SAMPLES_PER_CHILD = 100_000_000
# A child's answer is awaited for this long once nothing else is left, and then computed here.
MAX_WAIT_S = 5.0

Item = TypeVar("Item")
Result = TypeVar("Result")

_children: ContextVar[list["_Child"] | None] = ContextVar("children", default=None)


@contextmanager
def search_processes(snapshot: RunSnapshot) -> Iterator[None]:
    """Let `map_in_processes` use as many children as this run is worth, within the block."""
    if _children.get() is not None:
        yield
        return
    n_samples = len(snapshot.entries) * snapshot.timebase.chunk_size * len(snapshot.channels)
    count = min(question_threads() - 1, n_samples // SAMPLES_PER_CHILD)
    with ExitStack() as stack:
        children = [stack.enter_context(closing(_Child())) for _ in range(count)]
        stack.callback(_children.reset, _children.set(children))
        yield


def map_in_processes(
    function: Callable[[Item], Result], items: Sequence[Item], label: str
) -> list[Result]:
    """Return the function's result for each item. All of them must be picklable.

    Whatever a child fails to deliver is computed here, so any error is raised in this process.
    """
    waiting = deque(enumerate(items))
    answers: list[Future[Result]] = [Future() for _ in items]
    own: dict[int, Result] = {}
    for child in _children.get() or ():
        child.work_on(function, waiting, answers)

    def result_of(number: int) -> Result:
        with suppress(IndexError):
            while number not in own and not answers[number].done():
                taken, item = waiting.popleft()
                own[taken] = function(item)
        if number in own:
            return own.pop(number)
        with suppress(TimeoutError, ChildProcessError):
            return answers[number].result(MAX_WAIT_S)
        return function(items[number])

    try:
        with threadpool_limits(1):  # The matrices are so small that BLAS's threads would only spin.
            return list(map_in_threads(result_of, range(len(items)), label, threads=1))
    finally:
        waiting.clear()


class _Child:
    """A child process, and the thread that hands it one item at a time."""

    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            command = [*python_module(), __name__, str(theirs.fileno())]
            # A notebook may have found Delta, or a store, by adding to sys.path.
            variables = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
            self._process = spawn(command, pass_fds=[theirs.fileno()], env=os.environ | variables)
        self._lock = threading.Lock()
        self._is_usable = True

    def work_on(
        self, function: Callable[[Any], Any], waiting: deque[Any], answers: list[Future[Any]]
    ) -> None:
        """Start to take the `waiting` items, each with its number among the `answers`."""
        arguments = pickle.dumps(function), waiting, answers
        threading.Thread(target=self._feed, args=arguments, name="feeder", daemon=True).start()

    def close(self) -> None:
        """End the process."""
        self._is_usable = False
        self._process.kill()
        self._process.wait()
        with self._lock:
            self._connection.close()

    def _feed(self, function: bytes, waiting: deque[Any], answers: list[Future[Any]]) -> None:
        with self._lock, suppress(IndexError):
            # No item is taken until the child has started, and has loaded the function.
            if self._is_usable and self._ask(("load", function)) is not None:
                while self._is_usable:
                    number, item = waiting.popleft()
                    if answer := self._ask(("call", item)):
                        answers[number].set_result(answer[0])
                    else:
                        answers[number].set_exception(ChildProcessError())

    def _ask(self, request: tuple[str, Any]) -> tuple[Any] | None:
        """Return the child's answer in a tuple, or None if it has failed."""
        try:
            self._connection.send(request)
            is_done, answer = self._connection.recv()
        except (EOFError, OSError):
            is_done, answer = False, "it has ended"
        if is_done:
            return (answer,)
        if self._is_usable:
            log.warning("a search goes on without one of its processes: %s", answer)
        self._is_usable = False
        return None


def _serve(connection: Connection) -> None:
    """Answer the parent's requests, until it closes the connection or ends."""
    function: Any = None
    with suppress(EOFError, OSError):
        while True:
            verb, argument = connection.recv()
            try:
                if verb == "load":
                    function, answer = pickle.loads(argument), None
                else:
                    answer = function(argument)
            except Exception as error:  # noqa: BLE001  (The parent tries again, and raises it.)
                connection.send((False, f"{type(error).__name__}: {error}"))
            else:
                connection.send((True, answer))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
