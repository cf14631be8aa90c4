"""Finds when a crash starts, and how well that is known, from the finest data around it."""

from functools import lru_cache
from math import ceil
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.physics.events.crashes import Crash
from delta.physics.events.trace import Trace
from delta.spectral.signal import Floats

MAX_CHANNELS = 12
# The fit takes this many points of the search's trace on either side of a crash.
MARGIN_POINTS = 6
# Finer data are averaged down to about this many points.
MAX_POINTS = 128
MIN_POINTS = 8
# The starts that are tried are this many to the window, and the lengths this many.
N_STARTS = 256
N_LENGTHS = 32


class Onset(NamedTuple):
    """The time at which a crash starts, and its standard error, in s."""

    time_s: float
    error_s: float


def clearest_channels(crash: Crash) -> NDArray[np.int_]:
    """Return the channels that show a crash best, in rising order."""
    sigmas = np.nan_to_num(abs(crash.change) / crash.error)
    if sigmas[crash.is_witness].any():
        sigmas *= crash.is_witness
    best = np.argsort(-sigmas)[:MAX_CHANNELS]
    return np.sort(best[sigmas[best] >= sigmas.max() / 4])


def timing_window(crash: Crash, step_s: float) -> tuple[float, float]:
    """Return the times in s between which to fit a crash that was found with this trace step."""
    margin_s = MARGIN_POINTS * step_s + crash.length_s / 2
    return crash.start_s - margin_s, crash.start_s + crash.length_s + margin_s


def find_onset(crash: Crash, trace: Trace, change: Floats) -> Onset:
    """Fit a linear fall between two straight lines, and return its start.

    `trace` has some channels in the `timing_window`, and `change` is the crash's change in each.
    The result is the mean and the spread of the start over all fits, weighted by their likelihood.
    """
    trace = trace.coarser(max(ceil(trace.values.shape[1] / MAX_POINTS), 1))
    is_finite = np.isfinite(trace.values).all(axis=1)
    n_points = trace.values.shape[1]
    if n_points < MIN_POINTS or not is_finite.any():
        return Onset(crash.start_s, crash.length_s)
    values = trace.values[is_finite] / change[is_finite, None]
    start = (crash.start_s - trace.start_s) / trace.step_s
    signal = _combine(values, start, crash.length_s / trace.step_s)

    ramps = _ramps(n_points)
    signal -= ramps.line @ (ramps.line.T @ signal)
    steps, bends = (ramps.shapes @ signal.astype(np.float32)).astype(float)
    explained = np.maximum(steps, 0) ** 2 + bends**2
    best = explained.argmax()
    residual = signal - steps[best] * ramps.shapes[0, best] - bends[best] * ramps.shapes[1, best]
    likelihood = np.exp((explained - explained[best]) / (2 * _noise_power(residual)))
    mean = np.average(ramps.starts, weights=likelihood)
    variance = np.average((ramps.starts - mean) ** 2, weights=likelihood)
    # The starts and the lengths that are tried are this coarse.
    variance += ((n_points / N_STARTS) ** 2 + (ramps.length_spacing[best] / 2) ** 2) / 12
    variance = max(variance, 1 / 12)  # A fall may lie anywhere between two samples.
    return Onset(float(trace.start_s + mean * trace.step_s), float(variance**0.5 * trace.step_s))


def _combine(values: Floats, start: float, length: float) -> Floats:
    """Return the weighted sum of channels, each with a step of 1, that has the least noise.

    The weights cancel what the channels share apart from the step, such as a mode or a precursor.
    """
    n_channels, n_points = values.shape
    time = np.arange(n_points) + 0.5
    is_before, is_after = time < start - length / 2, time > start + 1.5 * length
    design = np.column_stack([is_before, is_after, time])[is_before | is_after]
    outside = values[:, is_before | is_after]
    residual = outside - outside @ np.linalg.pinv(design).T @ design.T
    covariance = residual @ residual.T
    # With few points the covariance is poorly known, so its diagonal counts for more.
    loading = n_channels / max(len(design), 1) * covariance.diagonal() + 1e-12
    weights = np.linalg.solve(covariance + np.diag(loading), np.ones(n_channels))
    return np.asarray(weights @ values / weights.sum())


def _noise_power(residual: Floats) -> float:
    """Return the variance of the white noise that would move a fit as much as this residual."""
    n_points = len(residual)
    variance = residual @ residual / (n_points - 6)
    smoothed = np.convolve(residual, np.ones(ceil(n_points / 24)), "valid")
    return float(max(variance, np.mean(smoothed**2) / ceil(n_points / 24), 1e-10))


class _Ramps(NamedTuple):
    """The fits that are tried on a window. Times count points from the start of the first."""

    starts: Floats
    length_spacing: Floats
    line: Floats  # This is an orthonormal basis of straight lines, (point, 2).
    shapes: NDArray[np.float32]  # These are each fit's step and bend, orthonormal: (2, fit, point).


@lru_cache(maxsize=8)
def _ramps(n_points: int) -> _Ramps:
    """Return the ramps that start in the middle of a window, as means over each of its points."""
    lengths = n_points / 2 * np.linspace(0.05, 1, N_LENGTHS) ** 2
    grid = np.meshgrid(np.arange(0.2, 0.65, 1 / N_STARTS) * n_points, lengths)
    spacing = np.broadcast_to(np.gradient(lengths)[:, None], grid[0].shape)
    fits = grid[0] + grid[1] < 0.85 * n_points
    start, length = (each[fits, None] for each in grid)

    def rising_from(time: Floats) -> Floats:
        return np.diff(np.maximum(np.arange(n_points + 1) - time, 0) ** 2 / 2)

    line, _ = np.linalg.qr(np.vander(np.arange(n_points, dtype=float), 2))
    bend = rising_from(start + length)
    step = (rising_from(start) - bend) / length
    bend -= bend @ line @ line.T
    bend /= np.linalg.norm(bend, axis=1, keepdims=True)
    step -= step @ line @ line.T + bend * np.sum(bend * step, axis=1, keepdims=True)
    step /= np.linalg.norm(step, axis=1, keepdims=True)
    return _Ramps(start[:, 0], spacing[fits], line, np.array([step, bend], np.float32))
