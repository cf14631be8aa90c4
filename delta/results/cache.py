"""A cache for the arrays of a run's summary, which most questions and views read again."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from numpy.typing import NDArray

DEFAULT_BYTES = 64 * 2**20


class SummaryCache:
    """A thread-safe cache of arrays, which drops the least recently used ones when it is full."""

    def __init__(self, max_bytes: int = DEFAULT_BYTES) -> None:
        self._arrays: OrderedDict[Hashable, NDArray[Any]] = OrderedDict()
        self._free_bytes = max_bytes
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        # A lazy result may be pickled with its cache, but a lock cannot be. The copy starts empty.
        return SummaryCache, ()

    def get(self, key: Hashable) -> NDArray[Any] | None:
        """Return the array that is kept under a key, or None if there is none."""
        with self._lock:
            if key in self._arrays:
                self._arrays.move_to_end(key)
            return self._arrays.get(key)

    def put(self, key: Hashable, values: NDArray[Any]) -> None:
        """Keep an array under a key, unless the key already has one."""
        with self._lock:
            if key not in self._arrays:
                self._arrays[key] = values
                self._free_bytes -= values.nbytes
            while self._free_bytes < 0:
                _, oldest = self._arrays.popitem(last=False)
                self._free_bytes += oldest.nbytes
