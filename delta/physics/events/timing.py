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
# A slow mode that the channels cannot cancel bends the background. A polynomial of this degree
# then takes the straight line's place, if it leaves less than this share of the noise power.
CURVED_DEGREE = 5
CURVED_SHARE = 0.25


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

    fit = _fit_ramps(signal, 1)
    # Noise alone has this variance, and no curve can lower that.
    is_bent = np.var(np.diff(signal, 2)) / 6 < CURVED_SHARE * fit.noise_power
    if n_points >= 4 * MIN_POINTS and is_bent:
        curved = _fit_ramps(signal, CURVED_DEGREE)
        fit = curved if curved.noise_power < CURVED_SHARE * fit.noise_power else fit
    return Onset(trace.start_s + fit.start * trace.step_s, fit.error * trace.step_s)


class _Fit(NamedTuple):
    """The start of a fall and its error, in points, and the noise power that the fit leaves."""

    start: float
    error: float
    noise_power: float


def _fit_ramps(signal: Floats, degree: int) -> _Fit:
    """Try every ramp on a background that is a polynomial of this degree."""
    n_points = len(signal)
    ramps = _ramps(n_points, degree)
    signal = signal - ramps.background @ (ramps.background.T @ signal)
    steps, bends = (ramps.shapes @ signal.astype(np.float32)).astype(float)
    explained = np.maximum(steps, 0) ** 2 + bends**2
    best = explained.argmax()
    residual = signal - steps[best] * ramps.shapes[0, best] - bends[best] * ramps.shapes[1, best]
    noise_power = _noise_power(residual, degree + 5)
    likelihood = np.exp((explained - explained[best]) / (2 * noise_power))
    mean = np.average(ramps.starts, weights=likelihood)
    variance = np.average((ramps.starts - mean) ** 2, weights=likelihood)
    # The starts and the lengths that are tried are this coarse.
    variance += ((n_points / N_STARTS) ** 2 + (ramps.length_spacing[best] / 2) ** 2) / 12
    variance = max(variance, 1 / 12)  # A fall may lie anywhere between two samples.
    return _Fit(float(mean), float(variance**0.5), noise_power)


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


def _noise_power(residual: Floats, n_parameters: int) -> float:
    """Return the variance of the white noise that would move a fit as much as this residual."""
    n_points = len(residual)
    variance = residual @ residual / (n_points - n_parameters)
    smoothed = np.convolve(residual, np.ones(ceil(n_points / 24)), "valid")
    return max(float(variance), float(np.mean(smoothed**2)) / ceil(n_points / 24), 1e-10)


class _Ramps(NamedTuple):
    """The fits that are tried on a window. Times count points from the start of the first."""

    starts: Floats
    length_spacing: Floats
    background: Floats  # This is an orthonormal basis of polynomials, (point, degree + 1).
    shapes: NDArray[np.float32]  # These are each fit's step and bend, orthonormal: (2, fit, point).


@lru_cache(maxsize=16)
def _ramps(n_points: int, degree: int) -> _Ramps:
    """Return the ramps that start in the middle of a window, as means over each of its points."""
    lengths = n_points / 2 * np.linspace(0.05, 1, N_LENGTHS) ** 2
    grid = np.meshgrid(np.arange(0.2, 0.65, 1 / N_STARTS) * n_points, lengths)
    spacing = np.broadcast_to(np.gradient(lengths)[:, None], grid[0].shape)
    fits = grid[0] + grid[1] < 0.85 * n_points
    start, length = (each[fits, None] for each in grid)

    def rising_from(time: Floats) -> Floats:
        return np.diff(np.maximum(np.arange(n_points + 1) - time, 0) ** 2 / 2)

    background, _ = np.linalg.qr(np.vander(np.linspace(-1, 1, n_points), degree + 1))
    bend = rising_from(start + length)
    step = (rising_from(start) - bend) / length
    bend -= bend @ background @ background.T
    bend /= np.linalg.norm(bend, axis=1, keepdims=True)
    step -= step @ background @ background.T + bend * np.sum(bend * step, axis=1, keepdims=True)
    step /= np.linalg.norm(step, axis=1, keepdims=True)
    return _Ramps(start[:, 0], spacing[fits], background, np.array([step, bend], np.float32))
