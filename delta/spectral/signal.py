"""A chunk's samples on their way through the preprocessing."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.spectral.builds import kernels
from delta.spectral.stft import kernel_samples

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Signal:
    """It is (samples - origin) * gain, so a small fluctuation on a large mean keeps its digits.

    A masked channel's gain is NaN. `core` is the chunk itself, and the rest of the samples are its
    margins, from the chunks on either side.
    """

    samples: NDArray[Any]
    origin: Floats
    gain: Floats
    core: range
    offset: int = 0  # of the core, from the start of the recording or its latest gap

    @classmethod
    def of(cls, samples: NDArray[Any]) -> "Signal":
        return cls(samples, np.zeros(len(samples)), np.ones(len(samples)), range(samples.shape[1]))

    @property
    def inner(self) -> NDArray[Any]:
        return self.samples[:, self.core.start : self.core.stop]

    def reach(self, margin: int) -> range:
        """The core, and as much of that margin as there is."""
        stop = min(self.core.stop + margin, self.samples.shape[1])
        return range(max(self.core.start - margin, 0), stop)

    def cut(self, kept: range) -> "Signal":
        core = range(self.core.start - kept.start, self.core.stop - kept.start)
        return replace(self, samples=self.samples[:, kept.start : kept.stop], core=core)

    def channels(self, rows: NDArray[np.int32]) -> "Signal":
        if np.array_equal(rows, np.arange(len(self.samples))):
            return self
        return Signal(
            self.samples[rows], self.origin[rows], self.gain[rows], self.core, self.offset
        )

    def values(self) -> Floats:
        with np.errstate(invalid="ignore"):
            found: NDArray[Any] = self.inner - self.origin[:, None]
            found *= self.gain[:, None]
        return found.astype(np.float64, copy=False)


def block_means(samples: NDArray[Any], size: int) -> Floats:
    means = np.empty((len(samples), -(-samples.shape[1] // size)))
    kernels("double").block_means(kernel_samples(samples), size, means)
    return means


def standard_moment(signal: Signal, order: int) -> Floats:
    """Each channel's mean of ((x - mean) / deviation) ** order, for order 3 or 4."""
    found = np.empty(len(signal.samples))
    with np.errstate(invalid="ignore", divide="ignore"):
        for i, row in enumerate(signal.inner):  # one at a time, which stays in cache
            x = row - np.float64(row[0])
            x -= x.mean()
            x /= np.sqrt(np.mean(x * x))
            square = x * x
            found[i] = np.mean(square * (x if order == 3 else square))
    return np.asarray(found * np.sign(signal.gain) ** order)
