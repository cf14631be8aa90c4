"""The delay between two channels, from the slope of their phase against frequency."""

import numpy as np
from numpy.typing import NDArray

from delta.segments import Segmenting, significance

Floats = NDArray[np.float64]

# A bin counts if it is this sure to be coherent, in a run of so many that are.
CONFIDENCE, SHORTEST_RUN = 0.99, 3
FEWEST_BINS = 5
# A delay within so many deviations of zero would allow any speed above some least one.
LEAST_DEVIATIONS = 3
LEAST_INCOHERENCE = 1e-6  # 1 - coherence², below which rounding decides
OVERSAMPLING = 8


def delay(
    coherence: Floats, phase: Floats, n_effective: float, bin_hz: float, segmenting: Segmenting
) -> tuple[float, float]:
    """In s, with one standard deviation; or NaN. It is positive if the phase rises."""
    is_coherent = coherence > significance(n_effective, CONFIDENCE)
    edges = np.flatnonzero(np.diff(is_coherent, prepend=False, append=False)).reshape(-1, 2)
    for start, stop in edges[edges[:, 1] - edges[:, 0] < SHORTEST_RUN]:
        is_coherent[start:stop] = False
    # One line leaks into its neighbours, whose phases say nothing new.
    if (n_bins := int(is_coherent.sum())) < max(FEWEST_BINS, 2 * segmenting.lobe + 1):
        return np.nan, np.nan
    squared, phase = np.where(is_coherent, coherence, 0) ** 2, np.where(is_coherent, phase, 0)
    weight = 2 * n_effective * squared / np.maximum(1 - squared, LEAST_INCOHERENCE)

    # The best line through wrapped phases is the peak of a transform, so nothing is unwrapped.
    k, size = np.arange(len(weight)), OVERSAMPLING * len(weight)
    fits = np.fft.fft(squared * np.exp(1j * phase), size)
    best = int(np.argmax(np.abs(fits)))
    rough = 2 * np.pi * np.fft.fftfreq(size)[best]
    residual = np.angle(np.exp(1j * (phase - rough * k)) * fits[best].conj())

    lever = k - np.average(k, weights=weight)
    spread = np.sum(weight * lever**2)
    correction = np.sum(weight * lever * residual) / spread
    residual -= np.average(residual, weights=weight) + correction * lever
    misfit = np.sum(weight * residual**2) / (n_bins - 2)
    error = np.sqrt(segmenting.band_variance(np.sqrt(weight) * lever) * max(misfit, 1)) / spread
    if abs(slope := rough + correction) < LEAST_DEVIATIONS * error:
        return np.nan, np.nan
    return float(slope / (2 * np.pi * bin_hz)), float(error / (2 * np.pi * bin_hz))
