"""The samples of a chunk as they pass through preprocessing, and their statistics in time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.spectral.builds import kernels
from delta.spectral.stft import kernel_samples, moments

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Signal:
    """A chunk of every channel, with its margins, whose values are (samples - origin) * gain.

    The three are kept apart so that a small fluctuation on a large mean keeps its digits.

    Attributes
    ----------
    samples
        The samples, with shape (channel, time), in any real type.
    origin
        The level to subtract from each channel, in the unit of `samples`.
    gain
        The factor for each channel. It is NaN for a masked channel.
    core
        The columns of `samples` that are the chunk itself. The other columns are its margins,
        which come from the chunks on either side.
    offset
        The number of samples to the core from the start of the recording, or from its latest gap.
    """

    samples: NDArray[Any]
    origin: Floats
    gain: Floats
    core: range
    offset: int = 0

    @classmethod
    def of(cls, samples: NDArray[Any]) -> "Signal":
        """Return a signal whose values are `samples`, of shape (channel, time), with no margins."""
        return cls(samples, np.zeros(len(samples)), np.ones(len(samples)), range(samples.shape[1]))

    @property
    def inner(self) -> NDArray[Any]:
        """A view of the samples without the margins. Origin and gain are not applied."""
        return self.samples[:, self.core.start : self.core.stop]

    def reach(self, margin: int) -> range:
        """Return the columns of the core and of up to `margin` samples on each side of it."""
        stop = min(self.core.stop + margin, self.samples.shape[1])
        return range(max(self.core.start - margin, 0), stop)

    def cut(self, kept: range) -> "Signal":
        """Return the signal with only the columns `kept`, which must include the core."""
        core = range(self.core.start - kept.start, self.core.stop - kept.start)
        return replace(self, samples=self.samples[:, kept.start : kept.stop], core=core)

    def channels(self, rows: NDArray[np.int32]) -> "Signal":
        """Return the signal with only the given channels, in that order."""
        if np.array_equal(rows, np.arange(len(self.samples))):
            return self
        return Signal(
            self.samples[rows], self.origin[rows], self.gain[rows], self.core, self.offset
        )

    def values(self) -> Floats:
        """Return (samples - origin) * gain without the margins, in double precision."""
        with np.errstate(invalid="ignore"):
            values: NDArray[Any] = self.inner - self.origin[:, None]
            values *= self.gain[:, None]
        return values.astype(np.float64, copy=False)


def block_means(samples: NDArray[Any], size: int) -> Floats:
    """Return each channel's means over consecutive blocks of `size` samples.

    `samples` has shape (channel, time), and the result (channel, block). The last block may be
    shorter than the others.
    """
    means = np.empty((len(samples), -(-samples.shape[1] // size)))
    kernels("double").block_means(kernel_samples(samples), size, means)
    return means


def extremes(samples: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Return each row's lowest and highest sample, as (2, channel), and how often each occurs."""
    if samples.dtype != np.int16:  # Only a digitiser's counts come fast enough to need a kernel.
        values = np.stack([samples.min(axis=1), samples.max(axis=1)])
        equal = (samples == each[:, None] for each in values)
        return values, np.array([list(map(np.count_nonzero, each)) for each in equal], np.int64)
    values = np.empty((2, len(samples)), np.int16)
    counts = np.empty(values.shape, np.int64)
    kernels("double").extremes(kernel_samples(samples), values, counts)
    return values, counts


def standard_moment(signal: Signal, order: int) -> Floats:
    """Return each channel's mean of ((x - mean) / deviation) ** order, for order 3 or 4.

    Order 3 is the skewness. Order 4 is Pearson's kurtosis, which is 3 for a Gaussian. The margins
    are left out, and a constant or masked channel gives NaN.
    """
    values = np.empty(len(signal.samples))
    with np.errstate(invalid="ignore", divide="ignore"):
        for i, row in enumerate(signal.inner):  # One channel at a time stays in cache.
            x = row - np.float64(row[0])
            x -= x.mean()
            x /= np.sqrt(np.mean(x * x))
            square = x * x
            values[i] = np.mean(square * (x if order == 3 else square))
    return np.asarray(values * np.sign(signal.gain) ** order)


def central_moments(signal: Signal) -> Floats:
    """Return each channel's count of samples, mean, and central moments 2 to 4, as (5, channel).

    The margins are left out. All five are 0 for a masked channel, and for one that is not finite.
    """
    mean, deviation = moments(signal.inner)
    with np.errstate(invalid="ignore"):
        mean = (mean - signal.origin) * signal.gain
    deviation *= np.abs(signal.gain)
    higher = [np.nan_to_num(standard_moment(signal, n)) * deviation**n for n in (3, 4)]
    count = np.full(len(mean), len(signal.core))
    return np.where(np.isfinite(mean + deviation), [count, mean, deviation**2, *higher], 0)


def pooled_standard_moment(parts: Floats, order: int) -> Floats:
    """Return the `standard_moment` of several signals together, from their `central_moments`."""
    count, mean, m2, m3, m4 = parts.swapaxes(0, 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        weight = count / count.sum(axis=0)
        shift = mean - np.sum(weight * mean, axis=0)
        variance = np.sum(weight * (m2 + shift**2), axis=0)
        if order == 3:
            moment = m3 + 3 * m2 * shift + shift**3
        else:
            moment = m4 + 4 * m3 * shift + 6 * m2 * shift**2 + shift**4
        return np.asarray(np.sum(weight * moment, axis=0) / variance ** (order / 2))
