"""Memory that a worker reuses from task to task, since fresh pages cost as much as an analysis."""

import threading

import numpy as np
from numpy.typing import NDArray

from delta.spectral.spectra import aligned_bytes


class Scratch(threading.local):
    """One reusable buffer for each thread, which grows to the largest size that is asked for."""

    def __init__(self) -> None:
        self._memory = aligned_bytes(0)

    def release(self) -> None:
        """Leave the thread's buffer to those who still have a part of it."""
        self._memory = aligned_bytes(0)

    def take(self, nbytes: int) -> NDArray[np.uint8]:
        """Return this many bytes of the thread's buffer. The thread's next call reuses them."""
        if nbytes > len(self._memory):
            self._memory = aligned_bytes(nbytes)
        return self._memory[:nbytes]
