"""A pool that reuses the memory of result arrays once nothing refers to them any more.

The operating system zeroes every fresh page. For the 110 MB of a chunk's results, that takes a
third as long as the analysis itself.
"""

import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from delta.spectral.spectra import aligned_bytes

Buffer = NDArray[np.uint8]


class BufferPool:
    """Allocates arrays, and takes their memory back when they are garbage collected.

    It keeps at most `max_buffers` unused buffers of at most `max_buffer_bytes` each, which by
    default is 400 MB in all. Several threads may use it at once.
    """

    def __init__(self, max_buffers: int = 10, max_buffer_bytes: int = 40 * 10**6) -> None:
        self._max_buffer_bytes = max_buffer_bytes
        # The garbage collector could not safely take a lock, but append and popleft are atomic.
        self._unused: deque[Buffer] = deque(maxlen=max_buffers)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Return an uninitialised array, as np.empty does, that starts on a memory page."""
        nbytes = prod(shape) * np.dtype(dtype).itemsize
        buffer = self._take_buffer(nbytes)
        if nbytes <= self._max_buffer_bytes:
            buffer = np.asarray(_BufferOwner(buffer, self._unused.append))
        return buffer.view(dtype).reshape(shape)

    def _take_buffer(self, nbytes: int) -> Buffer:
        """Return an unused buffer of exactly this size, or else a new one."""
        with suppress(IndexError):  # Another thread took the last buffer.
            for _ in range(len(self._unused)):
                buffer = self._unused.popleft()
                if len(buffer) == nbytes:
                    return buffer
                self._unused.append(buffer)
        return aligned_bytes(nbytes)


class _BufferOwner:
    """The base object of an array and all its views. When it is collected, it calls `release`."""

    def __init__(self, buffer: Buffer, release: Callable[[Buffer], None]) -> None:
        self.__array_interface__ = buffer.__array_interface__
        weakref.finalize(self, release, buffer)
