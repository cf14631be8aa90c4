"""The parts of a run's summary that were read last."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from numpy.typing import NDArray

DEFAULT_BYTES = 64 * 2**20


class SummaryCache:
    """Safe from any thread."""

    def __init__(self, max_bytes: int = DEFAULT_BYTES) -> None:
        self._parts: OrderedDict[Hashable, NDArray[Any]] = OrderedDict()
        self._room, self._lock = max_bytes, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return SummaryCache, ()  # a lazy result may be pickled, and a lock cannot

    def get(self, key: Hashable) -> NDArray[Any] | None:
        with self._lock:
            if key in self._parts:
                self._parts.move_to_end(key)
            return self._parts.get(key)

    def put(self, key: Hashable, values: NDArray[Any]) -> None:
        with self._lock:
            if key not in self._parts:
                self._parts[key] = values
                self._room -= values.nbytes
            while self._room < 0:
                self._room += self._parts.popitem(last=False)[1].nbytes
