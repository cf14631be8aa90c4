"""The delay between two channels, from the slope of their phase against frequency."""

import numpy as np

from delta.model.segments import Segmenting, significance
from delta.spectral.signal import Floats

# A bin counts if it is this sure to be coherent, in a run of so many that are.
CONFIDENCE, SHORTEST_RUN = 0.99, 3
FEWEST_BINS = 5
# A delay within so many deviations of zero would allow any speed above some least one.
LEAST_DEVIATIONS = 3
LEAST_INCOHERENCE = 1e-6  # 1 - coherence², below which rounding decides
OVERSAMPLING = 8
# A mode in the band has a phase of its own, and so much weight that it would tilt the line.
OUTLIER_DEVIATIONS, OUTLIER_ROUNDS = 4, 3
MEDIAN_DEVIATION = 0.6745  # of a normal variable's size


def delay(
    coherence: Floats, phase: Floats, n_effective: float, bin_hz: float, segmenting: Segmenting
) -> tuple[float, float]:
    """In s, with one standard deviation; or NaN. It is positive if the phase rises."""
    is_coherent = coherence > significance(n_effective, CONFIDENCE)
    edges = np.flatnonzero(np.diff(is_coherent, prepend=False, append=False)).reshape(-1, 2)
    for start, stop in edges[edges[:, 1] - edges[:, 0] < SHORTEST_RUN]:
        is_coherent[start:stop] = False
    # One line leaks into its neighbours, whose phases say nothing new.
    fewest = max(FEWEST_BINS, 2 * segmenting.lobe + 1)
    if is_coherent.sum() < fewest:
        return np.nan, np.nan
    squared, phase = np.where(is_coherent, coherence, 0) ** 2, np.where(is_coherent, phase, 0)
    weight = 2 * n_effective * squared / np.maximum(1 - squared, LEAST_INCOHERENCE)

    # Lines far from a broad band would have great leverage, so the first fit is to that alone.
    start, stop = max(edges.tolist(), key=lambda run: run[1] - run[0])
    k, size = np.arange(len(weight)), OVERSAMPLING * len(weight)
    is_broad = 2 * (stop - start) > is_coherent.sum()
    is_kept = (start <= k) & (k < stop) if is_broad else is_coherent

    # The best line through wrapped phases is the peak of a transform, so nothing is unwrapped.
    fits = np.fft.fft(is_kept * squared * np.exp(1j * phase), size)
    best = int(np.argmax(np.abs(fits)))
    rough = 2 * np.pi * np.fft.fftfreq(size)[best]
    residual = np.angle(np.exp(1j * (phase - rough * k)) * fits[best].conj())

    even = np.minimum(weight, np.median(weight[is_coherent]))
    for _ in range(OUTLIER_ROUNDS):
        off = np.abs(_fit(residual, even * is_kept)[2]) * np.sqrt(weight)
        usual = max(np.median(off[is_coherent]) / MEDIAN_DEVIATION, 1)
        is_kept = is_coherent & (off < OUTLIER_DEVIATIONS * usual)
    if (n_bins := int(is_kept.sum())) < fewest:
        return np.nan, np.nan

    correction, lever, residual = _fit(residual, weight := weight * is_kept)
    spread = np.sum(weight * lever**2)
    misfit = np.sum(weight * residual**2) / (n_bins - 2)
    error = np.sqrt(segmenting.band_variance(np.sqrt(weight) * lever) * max(misfit, 1)) / spread
    if abs(slope := rough + correction) < LEAST_DEVIATIONS * error:
        return np.nan, np.nan
    return float(slope / (2 * np.pi * bin_hz)), float(error / (2 * np.pi * bin_hz))


def _fit(y: Floats, weight: Floats) -> tuple[float, Floats, Floats]:
    """The slope against the bin, each bin's distance from their centre, and what is left."""
    k, share = np.arange(len(y)), weight / weight.sum()
    lever = k - share @ k
    slope = (share * lever) @ y / (share @ lever**2)
    return float(slope), lever, y - share @ y - slope * lever
