"""An autoregressive filter that whitens the noise of a short trace, and so removes its modes."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from delta.physics.events.candidates import RESOLUTION
from delta.spectral.signal import Floats, Mask

FILTER_ORDER = 11
N_TAPS = FILTER_ORDER + 1


class Whitened(NamedTuple):
    """The differences between a trace's neighbouring points, after the filter.

    Attributes
    ----------
    values
        (channel, difference) in units of `noise`, without the first `FILTER_ORDER` differences.
    taps
        The filter's weights, the latest last. All channels share them.
    noise
        Each channel's standard deviation after the filter, in the trace's unit.
    step_noise
        The white noise that would disturb the height of a step as much. It differs from `noise` in
        a channel whose spectrum is unlike the others'.
    """

    values: Floats
    taps: Floats
    noise: Floats
    step_noise: Floats


def whiten(trace: Floats, is_quiet: Mask) -> Whitened:
    """Fit the filter to the quiet points of a trace, (channel, point), and apply it to all."""
    differences = np.diff(trace)
    least = RESOLUTION * abs(trace).max(axis=1)
    quiet = np.flatnonzero(sliding_window_view(is_quiet, N_TAPS + 1).all(axis=1))
    is_enough = len(quiet) >= N_TAPS
    # Those other taps whiten the differences of white noise.
    taps = _fit_taps(differences, quiet, least) if is_enough else np.arange(1, N_TAPS + 1) / N_TAPS
    values = differences @ filter_matrix(taps, differences.shape[1]).T
    if is_enough:
        noise = values[:, quiet].std(axis=1)
    else:  # For white noise, this median is 0.95 standard deviations.
        noise = np.median(abs(differences - np.median(differences, axis=1)[:, None]), axis=1)
    step_noise = noise = np.maximum(noise, least)
    calm = quiet[:-FILTER_ORDER][quiet[FILTER_ORDER:] - quiet[:-FILTER_ORDER] == FILTER_ORDER]
    if len(calm) >= 2 * N_TAPS:
        matched = filter_matrix(taps[::-1] / np.linalg.norm(taps), values.shape[1])[calm]
        step_noise = np.maximum((values @ matched.T).std(axis=1), noise / 2)
    return Whitened(values / noise[:, None], taps, noise, step_noise)


def filter_matrix(taps: Floats, n_inputs: int) -> Floats:
    """Return the matrix that weights each run of consecutive inputs by the taps."""
    padding = np.zeros(n_inputs - len(taps))
    return sliding_window_view(np.concatenate([padding, taps, padding]), n_inputs)[::-1].copy()


def _fit_taps(differences: Floats, firsts: np.ndarray, least: Floats) -> Floats:
    """Return the taps that best predict the last of each run of differences that starts there."""
    runs = firsts[:, None] + np.arange(N_TAPS)
    used = differences[:, np.unique(runs)]
    scaled = (differences - used.mean(axis=1)[:, None]) / (used.std(axis=1) + least)[:, None]
    scaled = scaled.astype(np.float32)
    covariance = (scaled.T @ scaled)[runs[:, :, None], runs[:, None, :]].mean(axis=0, dtype=float)
    # A little white noise keeps the solution regular, and the notch of a pure mode wide.
    white = 2 * np.eye(N_TAPS) - np.eye(N_TAPS, k=1) - np.eye(N_TAPS, k=-1)
    taps = np.linalg.inv(covariance + 1e-3 * len(differences) * white)[-1]
    return np.asarray(taps / taps[-1])
