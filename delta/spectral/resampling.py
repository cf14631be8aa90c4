"""Resamples an evenly sampled signal at any times, without aliasing and without a delay."""

from math import ceil

import numpy as np

from delta.spectral.signal import Floats

# This share of the new Nyquist frequency passes. From that frequency on, nothing does.
PASSED_SHARE = 0.8
STOP_DB = 80.0
SPLINE_ORDER = 5
# A spline's response has died away after this many samples.
SPLINE_REACH = 16


def reach(fs: float, new_fs: float) -> int:
    """Return how many samples on either side of a time bear on its new value."""
    return len(_taps(fs, new_fs)) // 2 + SPLINE_REACH


def resample(values: Floats, fs: float, positions: Floats, new_fs: float) -> Floats:
    """Return a signal at `positions`, which count its samples from 0 and lie `1 / new_fs` apart.

    Both the low-pass filter and the spline are symmetric, so no phase is shifted.
    """
    from scipy.ndimage import map_coordinates
    from scipy.signal import oaconvolve

    taps = _taps(fs, new_fs)
    padded = np.pad(values, len(taps) // 2, "reflect", reflect_type="odd")
    filtered = oaconvolve(padded, taps, "valid")
    return np.asarray(map_coordinates(filtered, [positions], order=SPLINE_ORDER, mode="nearest"))


def _taps(fs: float, new_fs: float) -> Floats:
    """Return the low-pass filter that goes before a lower rate. Any other rate needs none."""
    from scipy.signal import firwin, kaiserord

    if fs <= new_fs * (1 + 1e-9):
        return np.ones(1)
    nyquist = new_fs / fs
    n_taps, beta = kaiserord(STOP_DB, (1 - PASSED_SHARE) * nyquist)
    cutoff = (1 + PASSED_SHARE) / 2 * nyquist
    return np.asarray(firwin(2 * ceil(n_taps / 2) + 1, cutoff, window=("kaiser", beta)))
