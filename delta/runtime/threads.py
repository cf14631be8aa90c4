"""Calls a function on several items at once, so that their waits overlap."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def call_together(work: Callable[[T], object], items: Sequence[T], max_threads: int) -> None:
    """Call `work` on each item. After an error, start no more, and raise it once all have ended."""
    if len(items) <= 1:
        list(map(work, items))
        return
    with ThreadPoolExecutor(max_threads, "writer") as pool:
        list(pool.map(work, items))
