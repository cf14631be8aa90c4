"""The delay between two channels, from the slope of their phase against frequency."""

import numpy as np

from delta.model.segments import Segmenting, significance
from delta.spectral.signal import Floats

# A bin is used if it is coherent with this confidence, and so are enough bins in a row.
CONFIDENCE = 0.99
MIN_RUN_BINS = 3
MIN_BINS = 5
# A delay within this many standard deviations of zero gives only a lower bound on the speed.
MIN_DEVIATIONS = 3
MIN_INCOHERENCE = 1e-6  # Below this value, 1 - coherence² is only rounding error.
OVERSAMPLING = 8
# A mode in the band has a phase of its own, and so much weight that it would tilt the line.
# So bins that lie this many standard deviations from the line are dropped, in a few rounds.
OUTLIER_DEVIATIONS = 4
OUTLIER_ROUNDS = 3
NORMAL_MEDIAN_ABS = 0.6745  # This is the median of |x| for a standard normal x.


def delay(
    coherence: Floats, phase: Floats, n_effective: float, bin_hz: float, segmenting: Segmenting
) -> tuple[float, float]:
    """Estimate the delay between two channels by fitting a line to their cross-phase.

    The delay is the slope of the phase against frequency, divided by 2 pi. It is positive if the
    phase rises with frequency, which means that `cmp` lags `ref`.

    Parameters
    ----------
    coherence
        The pair's coherence, not squared, in consecutive bins.
    phase
        The pair's cross-phase in rad in the same bins. It need not be unwrapped.
    n_effective
        The effective number of independent segments in the average.
    bin_hz
        The width of a bin in Hz.
    segmenting
        How the segments were cut, which says how much noise neighbouring bins share.

    Returns
    -------
    delay, error : float
        The delay and its standard deviation, in s. Both are NaN if too few bins are coherent, or
        if the delay cannot be told from zero.
    """
    is_coherent = coherence > significance(n_effective, CONFIDENCE)
    runs = np.flatnonzero(np.diff(is_coherent, prepend=False, append=False)).reshape(-1, 2)
    for start, stop in runs[runs[:, 1] - runs[:, 0] < MIN_RUN_BINS]:
        is_coherent[start:stop] = False
    # One line leaks into its neighbours, whose phases say nothing new.
    min_bins = max(MIN_BINS, 2 * segmenting.lobe + 1)
    if is_coherent.sum() < min_bins:
        return np.nan, np.nan
    squared = np.where(is_coherent, coherence, 0) ** 2
    phase = np.where(is_coherent, phase, 0)
    # The weight is the inverse of the phase's variance.
    weight = 2 * n_effective * squared / np.maximum(1 - squared, MIN_INCOHERENCE)

    # Lines far from a broad band would have great leverage, so the first fit is to the band alone.
    start, stop = max(runs.tolist(), key=lambda run: run[1] - run[0])
    k = np.arange(len(weight))
    fft_size = OVERSAMPLING * len(weight)
    is_broad = 2 * (stop - start) > is_coherent.sum()
    is_kept = (start <= k) & (k < stop) if is_broad else is_coherent

    # The best line through wrapped phases is the peak of a transform, so nothing is unwrapped.
    fits = np.fft.fft(is_kept * squared * np.exp(1j * phase), fft_size)
    best = int(np.argmax(np.abs(fits)))
    rough_slope = 2 * np.pi * np.fft.fftfreq(fft_size)[best]
    residual = np.angle(np.exp(1j * (phase - rough_slope * k)) * fits[best].conj())

    capped_weight = np.minimum(weight, np.median(weight[is_coherent]))
    for _ in range(OUTLIER_ROUNDS):
        deviations = np.abs(_fit_line(residual, capped_weight * is_kept)[2]) * np.sqrt(weight)
        scatter = max(np.median(deviations[is_coherent]) / NORMAL_MEDIAN_ABS, 1)
        is_kept = is_coherent & (deviations < OUTLIER_DEVIATIONS * scatter)
    n_bins = int(is_kept.sum())
    if n_bins < min_bins:
        return np.nan, np.nan

    weight *= is_kept
    correction, from_centre, residual = _fit_line(residual, weight)
    spread = np.sum(weight * from_centre**2)
    reduced_chi2 = np.sum(weight * residual**2) / (n_bins - 2)
    variance = segmenting.band_variance(np.sqrt(weight) * from_centre)
    error = np.sqrt(variance * max(reduced_chi2, 1)) / spread
    slope = rough_slope + correction
    if abs(slope) < MIN_DEVIATIONS * error:
        return np.nan, np.nan
    return float(slope / (2 * np.pi * bin_hz)), float(error / (2 * np.pi * bin_hz))


def _fit_line(y: Floats, weight: Floats) -> tuple[float, Floats, Floats]:
    """Fit a line to `y` against the bin number, by weighted least squares.

    Return the slope, each bin's distance from the weighted centre, and the residuals.
    """
    k = np.arange(len(y))
    fraction = weight / weight.sum()
    from_centre = k - fraction @ k
    slope = (fraction * from_centre) @ y / (fraction @ from_centre**2)
    return float(slope), from_centre, y - fraction @ y - slope * from_centre
