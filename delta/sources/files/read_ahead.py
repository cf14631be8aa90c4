"""Reads far ahead of the chunks, from formats in which each read has a cost of its own.

A chunk is a short piece of every channel, and a file may compress each channel in long pieces.
Chunk by chunk, each of those would be decompressed many times over.
"""

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.sources.conventions.samples import Samples

log = logging.getLogger(__name__)

BLOCK_BYTES = 2**24
MAX_BLOCK_BYTES = 2**28


class ReadAhead:
    """Holds one block of a record of `n_samples`, which ends where the stored pieces do."""

    def __init__(self, samples: Samples, n_samples: int) -> None:
        assert samples.grain
        self._samples = samples
        self._n_samples = n_samples
        nbytes = samples.n_channels * samples.dtype.itemsize
        length = samples.grain * max(BLOCK_BYTES // nbytes // samples.grain, 1)
        self._length = min(length, MAX_BLOCK_BYTES // nbytes, n_samples)
        self._block = np.empty((samples.n_channels, self._length), samples.dtype)
        self._held: int | None = None
        self._damaged: int | None = None

    def read(self, first: int, out: NDArray[Any]) -> None:
        """Fill `out`, of shape (channel, time), from the sample number `first` on."""
        stop = first + out.shape[1]
        for start in range(first - first % self._length, stop, self._length):
            low, high = max(first, start), min(stop, start + self._length)
            part = out[:, low - first : high - first]
            if self._hold(start):
                part[...] = self._block[:, low - start : high - start]
            else:
                self._samples.read(low, part)

    def _hold(self, start: int) -> bool:
        """Have the block from `start` on in memory, or return False if it cannot be read whole."""
        if start not in (self._held, self._damaged):
            self._held = None
            try:
                self._samples.read(start, self._block[:, : self._n_samples - start])
                self._held = start
            except Exception as error:  # noqa: BLE001  (the damaged chunk's own read raises it)
                log.debug("reading the samples from %d on chunk by chunk, since %s", start, error)
                self._damaged = start
        return start == self._held
