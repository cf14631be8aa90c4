"""Runs the parts of a long question on threads, with bounded memory and a progress display."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

from delta.runtime.machine import allowed_cpus
from delta.runtime.progress import ProgressCallback, progress

# Each thread holds one part of the question in memory.
MAX_THREADS = 8
SHOW_PROGRESS_AFTER_S = 1.0

Item = TypeVar("Item")
Result = TypeVar("Result")


def question_threads() -> int:
    """Return the number of threads that one question may use."""
    return min(len(allowed_cpus()), MAX_THREADS)


def map_in_threads(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    label: str,
    threads: int | None = None,
) -> Iterator[Result]:
    """Yield the function's result for each item, in order, and show progress if that takes long.

    At most one result more than there are threads exists at a time.
    """
    if len(items) < 2:
        yield from map(function, items)
        return
    threads = threads or question_threads()
    started = time.monotonic()
    report: ProgressCallback | None = None
    running: deque[Future[Result]] = deque()
    with ExitStack() as stack:
        pool = ThreadPoolExecutor(threads)
        stack.callback(pool.shutdown, cancel_futures=True)
        for done in range(len(items)):
            for item in items[done + len(running) : done + threads + 1]:
                running.append(pool.submit(function, item))
            yield running.popleft().result()
            if report is None and time.monotonic() - started > SHOW_PROGRESS_AFTER_S:
                report = stack.enter_context(progress(label, None))
            if report:
                report(done + 1, len(items))
