"""Finds the broadband bursts by which a crash shows in signals that have no level, as of coils."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from delta.physics.events.trace import Trace
from delta.spectral.signal import Floats

NFFT = 128
HOP = 32
# However strong a mode is, this window keeps it within 8 bins. SciPy's is slow to import.
BLACKMAN_HARRIS = np.array([0.35875, -0.48829, 0.14128, -0.01168])
WINDOW = (np.cos(2 * np.pi * np.outer(range(NFFT), range(4)) / NFFT) @ BLACKMAN_HARRIS).astype("f4")
# A segment is loud if this share of its bins have this many times their usual power.
MIN_SHARE_OF_BINS = 1 / 3
MIN_RISE = 30.0
# A spike or a step is loud in up to NFFT / HOP segments.
MIN_SEGMENTS = 7
# Loud segments that are closer than this are one burst, and a longer one than that is no crash.
MAX_PAUSE_S = 1e-3
MAX_LENGTH_S = 10e-3


class Burst(NamedTuple):
    """A burst's start with its error in s, and its largest swing with the row that has it."""

    time_s: float
    error_s: float
    size: float
    row: int


def find_bursts(trace: Trace) -> list[Burst]:
    """Return the bursts that half of the channels show together. The trace has every sample."""
    if trace.values.shape[1] < NFFT + 4 * MIN_SEGMENTS * HOP:
        return []
    is_loud, is_known = np.array([_loud_segments(row) for row in trace.values]).swapaxes(0, 1)
    n_known = is_known.sum(axis=0)
    loud = np.flatnonzero((n_known > 0) & (2 * is_loud.sum(axis=0) >= n_known))
    hop_s = HOP * trace.step_s
    pause = max(round(MAX_PAUSE_S / hop_s), NFFT // HOP)
    bursts = []
    for group in np.split(loud, np.flatnonzero(np.diff(loud) > pause) + 1):
        is_unbroken = group[MIN_SEGMENTS - 1 :] - group[: 1 - MIN_SEGMENTS] == MIN_SEGMENTS - 1
        if not is_unbroken.any() or np.ptp(group) * hop_s > MAX_LENGTH_S:
            continue
        first, last = int(group[is_unbroken.argmax()]), int(group[-1])
        # Without quiet on both sides, its start and its length are unknown.
        if group[0] < pause or last + pause >= len(n_known):
            continue
        if not n_known[group[0] - pause : last + pause].all():
            continue
        during = trace.values[:, first * HOP : last * HOP + NFFT]
        swings = np.abs(during - during[:, :HOP].mean(axis=1, keepdims=True)).max(axis=1)
        row = int(np.argmax(np.nan_to_num(swings)))
        # It starts between its first sign in any channel, and the time from which it is unbroken.
        earliest = first - pause + is_loud[:, first - pause : first + 1].any(axis=0).argmax()
        # A loud burst is first noticed as it enters the window's trailing flank.
        time_s = trace.start_s + (earliest + first) / 2 * hop_s + NFFT * 5 / 8 * trace.step_s
        error_s = np.hypot(first - earliest, 1) / 2 * hop_s
        bursts.append(Burst(float(time_s), float(error_s), float(swings[row]), row))
    return bursts


def _loud_segments(signal: Floats) -> np.ndarray:
    """Return which of one channel's segments are loud, and which have all their samples."""
    segments = sliding_window_view(signal, NFFT)[::HOP]
    segments = segments - segments.mean(axis=1, keepdims=True)
    is_known = np.isfinite(segments[:, 0]) & segments.any(axis=1)
    if not is_known.any():
        return np.array([is_known, is_known])
    scale = np.abs(segments[is_known][:: NFFT // HOP]).max()
    spectra = np.abs(np.fft.rfft((segments / scale).astype("f4") * WINDOW)[:, 1:])
    usual = np.median(spectra[is_known][:: NFFT // HOP], axis=0)
    is_loud = np.mean(spectra > MIN_RISE**0.5 * usual, axis=1) >= MIN_SHARE_OF_BINS
    return np.array([is_loud & is_known, is_known])
