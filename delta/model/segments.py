"""How chunks are cut into segments, and how much unrelated signals then agree by chance."""

from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

CONFIDENCE = 0.95
# One segment makes coherence 1 everywhere.
MIN_SEGMENTS = 2
# Of a squared correlation that is worth keeping.
NEGLIGIBLE = 1e-6
MAX_BINS_APART, LOBE_LEAK = 32, 0.01

Floats = NDArray[np.float64]


class Segmenting(Struct, frozen=True):
    nfft: int
    hop: int
    decimation: int  # recorded samples for each that is analysed
    # For white noise: the squared correlation of segments 1, 2, ... hops apart, and of bins.
    overlaps: list[float]
    leaks: list[float]

    @classmethod
    def of(cls, window: Floats, hop: int, longest_chunk: int, decimation: int = 1) -> "Segmenting":
        nfft, energy = len(window), window @ window
        reach = min(nfft - 1, longest_chunk // decimation - nfft)
        shared = np.fft.irfft(np.abs(np.fft.rfft(window, 2 * nfft)) ** 2)[hop : reach + 1 : hop]
        leaked = np.abs(np.fft.rfft(window**2)[1 : MAX_BINS_APART + 1])
        return cls(nfft, hop, decimation, *(_leading((c / energy) ** 2) for c in (shared, leaked)))

    @property
    def lobe(self) -> int:
        """How many bins to either side a line leaks into."""
        return max(sum(leak > LOBE_LEAK for leak in self.leaks), 2)

    def count(self, n_recorded: int) -> int:
        return max(0, (-(-n_recorded // self.decimation) - self.nfft) // self.hop + 1)

    def effective(self, n_segments: int) -> float:
        """Overlapping segments share samples, so they count as fewer independent ones (Welch)."""
        shared = np.array(self.overlaps[: max(n_segments - 1, 0)])
        apart = np.arange(1, len(shared) + 1)
        return float(n_segments / (1 + 2 * np.sum((1 - apart / n_segments) * shared)))

    def significance(self, n_segments: int) -> float:
        is_defined = n_segments >= MIN_SEGMENTS
        return float(significance(self.effective(n_segments))) if is_defined else np.nan

    def band_variance(self, weights: NDArray[Any]) -> NDArray[Any]:
        """Of the sum of bins with these deviations, along the last axis. Neighbours share noise."""
        variance: NDArray[Any] = np.sum(weights**2, axis=-1)
        for apart, leak in enumerate(self.leaks, 1):
            variance += 2 * leak * np.sum(weights[..., apart:] * weights[..., :-apart], axis=-1)
        return variance


def significance(n_effective: ArrayLike, confidence: float = CONFIDENCE) -> Floats:
    """The coherence that unrelated Gaussian signals stay below, with that probability."""
    spare = np.maximum(np.asarray(n_effective, float) - 1, 1e-9)
    return np.asarray(np.sqrt(1 - (1 - confidence) ** (1 / spare)))


def _leading(values: Floats) -> list[float]:
    kept = values[: np.flatnonzero(values > NEGLIGIBLE).max(initial=-1) + 1]
    return [float(value) for value in kept]
