"""Runs the parts of a long question on threads, with bounded memory and a progress display."""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from delta.errors import InputError
from delta.model.formatting import format_bytes
from delta.runtime.machine import allowed_cpus, available_memory
from delta.runtime.progress import ProgressCallback, progress
from delta.runtime.status_channel import is_supervised
from delta.runtime.stop import Stop

# Each thread holds one part of the question in memory.
MAX_THREADS = 8
SHOW_PROGRESS_AFTER_S = 1.0
THREAD_NAME = "question"

Item = TypeVar("Item")
Result = TypeVar("Result")

_is_quiet = ContextVar("is_quiet", default=False)
_stop: ContextVar[Stop | None] = ContextVar("stop", default=None)


def question_threads() -> int:
    """Return the number of threads that a question may use, which is 1 within one of its parts."""
    if threading.current_thread().name.startswith(THREAD_NAME):
        return 1
    return min(len(allowed_cpus()), MAX_THREADS)


@contextmanager
def without_progress() -> Iterator[None]:
    """Show no progress of questions in this block, for a caller that shows its own."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


@contextmanager
def stopped_by(stop: Stop) -> Iterator[None]:
    """Let `stop` end the questions in this block, which then raise its reason between two parts."""
    token = _stop.set(stop)
    try:
        yield
    finally:
        _stop.reset(token)


def map_in_threads(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    label: str,
    threads: int | None = None,
) -> Iterator[Result]:
    """Yield the function's result for each item, in order, and show progress if that takes long.

    At most one result more than there are threads exists at a time. After an error or Ctrl-C, no
    further item is started.
    """
    threads = min(threads or MAX_THREADS, question_threads(), len(items))
    results = _map_in_pool(function, items, threads) if threads > 1 else map(function, items)
    with progress_if_long(label) as report:
        for done, result in enumerate(results, 1):
            if stop := _stop.get():
                stop.check()
            yield result
            report(done, len(items))


@contextmanager
def progress_if_long(label: str) -> Iterator[ProgressCallback]:
    """Yield a progress callback whose display appears only once the work has taken a while."""
    may_show = _may_show_progress()
    started = time.monotonic()
    show: ProgressCallback | None = None
    with ExitStack() as stack:

        def report(done: int, total: int) -> None:
            nonlocal show
            is_long = time.monotonic() - started > SHOW_PROGRESS_AFTER_S and done < total
            if show is None and is_long and may_show:
                is_notebook = "ipykernel" in sys.modules and not sys.stderr.isatty()
                display = _notebook_progress(label) if is_notebook else progress(label, None)
                show = stack.enter_context(display)
            if show:
                show(done, total)

        yield report


def require_memory(nbytes: int, what: str, remedy: str) -> None:
    """Raise InputError if a result of this size cannot fit in the memory that is free."""
    free = available_memory()
    if nbytes > free:
        raise InputError(
            f"{what} takes {format_bytes(nbytes)}, and {format_bytes(free)} of memory is free: "
            f"{remedy}"
        )


def _map_in_pool(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Iterator[Result]:
    running: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads, THREAD_NAME)
    try:
        for done in range(len(items)):
            for item in items[done + len(running) : done + threads + 1]:
                running.append(pool.submit(function, item))
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _may_show_progress() -> bool:
    """Return whether the caller is the user, and not a server's thread or a supervised role."""
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and not _is_quiet.get() and not is_supervised()


@contextmanager
def _notebook_progress(label: str) -> Iterator[ProgressCallback]:
    """Show a percentage on one line of a cell's output, and blank that line at the end."""
    shown = ""

    def report(done: int, total: int) -> None:
        nonlocal shown
        line = f"{label} {done / total:4.0%}"
        if line != shown:
            shown = line
            print(line, end="\r", flush=True)

    try:
        yield report
    finally:
        print(" " * len(shown), end="\r", flush=True)
