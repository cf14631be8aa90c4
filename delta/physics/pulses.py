"""Finds the peaks of a signal that rests at a level between them, as D-alpha does between ELMs."""

from typing import NamedTuple

import numpy as np

from delta.spectral.signal import Floats

# The signal is smoothed over this long, so that the ripples on a peak are none of their own.
SMOOTHING_S = 1e-4
# A peak stands this many times the noise above its surroundings, and has this share of a usual one.
MIN_SIGMAS = 10
MIN_SHARE = 0.15
# A peak's surroundings reach this far, so a slow swell is none.
REACH_S = 0.02
MIN_SPACING_S = 1e-3
ONSET_SHARE = 0.1
MAD_TO_SIGMA = 1.4826


class Peaks(NamedTuple):
    """The sample of each peak, the fractional sample at which its rise begins, and its height."""

    samples: Floats
    onsets: Floats
    heights: Floats


def find_pulses(values: Floats, fs: float, min_height: float | None) -> Peaks:
    """Return the peaks of an unbroken signal. By default their least height suits its noise."""
    from scipy.ndimage import uniform_filter1d
    from scipy.signal import find_peaks, peak_widths

    width = 2 * int(SMOOTHING_S * fs / 2) + 1
    smooth = uniform_filter1d(values, width)
    steps = smooth[width:] - smooth[:-width]
    if len(steps) < 2:
        return Peaks(*np.empty((3, 0)))
    noise = MAD_TO_SIGMA * np.median(abs(steps - np.median(steps))) / np.sqrt(2)
    least = MIN_SIGMAS * noise if min_height is None else min_height
    window = max(int(2 * REACH_S * fs), 3)
    peaks, found = find_peaks(
        smooth,
        prominence=max(least, np.finfo(float).tiny),
        wlen=window,
        distance=max(MIN_SPACING_S * fs, 1),
    )
    bases = found["prominences"], found["left_bases"], found["right_bases"]
    onsets = peak_widths(smooth, peaks, 1 - ONSET_SHARE, bases)[2]
    heights = bases[0]
    is_kept = np.ones(len(peaks), bool)
    if min_height is None and len(peaks):
        # The mean that is weighted by height is not lowered by many small peaks.
        is_kept = heights >= MIN_SHARE * np.average(heights, weights=heights)
    return Peaks(peaks[is_kept].astype(float), onsets[is_kept], heights[is_kept])
