"""How the STFT cuts chunks into segments, and how much unrelated signals then agree by chance."""

from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

CONFIDENCE = 0.95
# One segment makes coherence 1 everywhere.
MIN_SEGMENTS = 2
# A smaller correlation between segments or between bins is neglected.
MIN_SQUARED_CORRELATION = 1e-6
MAX_BINS_APART = 32
# A bin belongs to a line's main lobe if their squared correlation is above this.
MIN_LOBE_LEAKAGE = 0.01

Floats = NDArray[np.float64]


class Segmenting(Struct, frozen=True):
    """The segments of an STFT, and the correlations that its window and overlap cause.

    Attributes
    ----------
    nfft : int
        The samples in a segment.
    hop : int
        The samples from the start of one segment to the start of the next.
    decimation : int
        The recorded samples for each sample that is analysed.
    overlaps : list of float
        For white noise, the squared correlation of segments that are 1, 2, ... hops apart.
    leaks : list of float
        For white noise, the squared correlation of frequency bins that are 1, 2, ... apart.
    """

    nfft: int
    hop: int
    decimation: int
    overlaps: list[float]
    leaks: list[float]

    @classmethod
    def of(cls, window: Floats, hop: int, longest_chunk: int, decimation: int = 1) -> "Segmenting":
        """Compute the correlations of a window. `longest_chunk` counts recorded samples."""
        nfft = len(window)
        energy = window @ window
        max_lag = min(nfft - 1, longest_chunk // decimation - nfft)
        leaked = np.abs(np.fft.rfft(window**2)[1 : MAX_BINS_APART + 1])
        overlaps = _trim_negligible(autocorrelation(window)[hop : max_lag + 1 : hop] ** 2)
        leaks = _trim_negligible((leaked / energy) ** 2)
        return cls(nfft, hop, decimation, overlaps, leaks)

    @property
    def lobe(self) -> int:
        """The number of bins on either side into which a spectral line leaks; at least 2."""
        return max(sum(leak > MIN_LOBE_LEAKAGE for leak in self.leaks), 2)

    def count(self, n_recorded: int) -> int:
        """Return the number of segments in a chunk of `n_recorded` samples."""
        return max(0, (-(-n_recorded // self.decimation) - self.nfft) // self.hop + 1)

    def effective(self, n_segments: int) -> float:
        """Return how many independent segments `n_segments` overlapping ones are worth (Welch)."""
        shared = np.array(self.overlaps[: max(n_segments - 1, 0)])
        hops_apart = np.arange(1, len(shared) + 1)
        return float(n_segments / (1 + 2 * np.sum((1 - hops_apart / n_segments) * shared)))

    def significance(self, n_segments: int) -> float:
        """Return the significance level of coherence, or NaN if there are too few segments."""
        is_defined = n_segments >= MIN_SEGMENTS
        return float(significance(self.effective(n_segments))) if is_defined else np.nan

    def band_variance(self, weights: NDArray[Any], *, of_squares: bool = False) -> NDArray[Any]:
        """Return the variance of a sum of bins, whose standard deviations are `weights`.

        The sum runs along the last axis. It allows for the noise that neighbouring bins share.
        With `of_squares`, the terms are squared coherences of noise, which share less.
        """
        variance: NDArray[Any] = np.sum(weights**2, axis=-1)
        for apart, leak in enumerate(self.leaks, 1):
            shared = leak**2 if of_squares else leak
            variance += 2 * shared * np.sum(weights[..., apart:] * weights[..., :-apart], axis=-1)
        return variance


def autocorrelation(window: Floats) -> Floats:
    """Return a window's correlation with itself at lags of 0 to its length, in samples."""
    shared = np.fft.irfft(np.abs(np.fft.rfft(window, 2 * len(window))) ** 2)[: len(window)]
    return np.append(shared / (window @ window), 0)


def significance(n_effective: ArrayLike, confidence: float = CONFIDENCE) -> Floats:
    """Return the coherence that unrelated Gaussian signals stay below with this `confidence`.

    `n_effective` is the number of independent segments. The coherence is not squared.
    """
    degrees_of_freedom = np.maximum(np.asarray(n_effective, float) - 1, 1e-9)
    return np.asarray(np.sqrt(1 - (1 - confidence) ** (1 / degrees_of_freedom)))


def _trim_negligible(values: Floats) -> list[float]:
    """Return the values up to the last one that is not negligible."""
    kept = values[: np.flatnonzero(values > MIN_SQUARED_CORRELATION).max(initial=-1) + 1]
    return [float(value) for value in kept]
