"""Memory that a worker reuses from task to task, since fresh pages cost as much as the kernels."""

import threading

import numpy as np
from numpy.typing import NDArray

from delta.spectral.spectra import aligned_bytes


class Scratch(threading.local):
    def __init__(self) -> None:
        self._memory = aligned_bytes(0)

    def take(self, nbytes: int) -> NDArray[np.uint8]:
        """The same memory at each call from one thread."""
        if nbytes > len(self._memory):
            self._memory = aligned_bytes(nbytes)
        return self._memory[:nbytes]
