"""Fits steps to a trace around each candidate, and keeps those that are crashes.

A step is a linear change of the level, with a slope of its own before and after. All channels share
its start and its length, and each has its own height. The trace and the model first pass through an
autoregressive filter that is fitted to the quiet time nearby. That whitens the noise, and removes
modes and pick-up whatever their frequency.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from delta.physics.events.candidates import (
    MIN_SIGMAS,
    RESOLUTION,
    Candidates,
    Mask,
    find_candidates,
)
from delta.physics.events.trace import Trace
from delta.spectral.signal import Floats

# The method is made for a trace with points about this far apart. The lengths below count points.
STEP_S = 80e-6
FILTER_ORDER = 11
LENGTHS = (1, 2, 4, 7, 12)
# Steps are fitted this far on either side of a candidate, and the noise is taken from this far.
FIT_REACH = 28
NOISE_REACH = 80
# A step needs this many points on either side of it.
MARGIN = 4
# Steps that are closer than this are one, unless each is the larger in channels of its own.
DEAD_TIME = 12
MAX_STEPS = 6
# The trace must reach this far beyond a crash for the result not to depend on where it was cut.
CONTEXT = 640

# The time of a crash is known by then, so its fall needs less significance than the search does.
MIN_FALL_SIGMAS = 4.0
MIN_FALL_PER_RISE = 0.1
# A channel that loses this share of its level has died, unless most channels do.
DEAD_SHARE = 0.9


@dataclass(frozen=True)
class Crash:
    """A sudden fall of the level in some channels, and what the others did at that time.

    Attributes
    ----------
    start_s, length_s
        Its start and its length, to about a point of the trace.
    change, error
        Each channel's change of level and its standard error, or NaN for an unusable channel.
    level
        Each channel's level just before.
    """

    start_s: float
    length_s: float
    change: Floats
    error: Floats
    level: Floats


def find_crashes(trace: Trace) -> list[Crash]:
    """Return the crashes in a trace, in the order of time."""
    crashes = []
    for part in trace.between_gaps():
        candidates = find_candidates(part.values, part.step_s)
        done = 0
        for point in candidates.points:
            if point + MARGIN <= done:
                continue
            # Each stretch of the trace is reported by one fit, although the fits overlap.
            found = _crashes_near(part, candidates, point)
            first, done = max(done, point - FIT_REACH // 2), point + FIT_REACH // 2
            while any(abs(middle - done) <= 2 for middle in found):
                done += 1
            crashes += [found[middle] for middle in sorted(found) if first <= middle < done]
    return crashes


class _Shapes(NamedTuple):
    """All steps that fit into a window, as differences from one point to the next."""

    first: Floats  # This is the first difference that a step changes.
    length: Floats
    step: Floats  # This is (difference, shape), for a step of height 1.
    bend: Floats  # This is the same for the change of slope, in the middle of the step.


@lru_cache(maxsize=16)
def _shapes(n_differences: int) -> _Shapes:
    """Return the steps that can be fitted to so many differences."""
    first, length = np.array(
        [
            (first, length)
            for length in LENGTHS
            for first in range(FILTER_ORDER + MARGIN // 2, n_differences - length - MARGIN + 1)
        ],
        float,
    ).T
    since = np.arange(n_differences)[:, None] - first
    step = ((since >= 0) & (since < length)) / length
    return _Shapes(first, length, step, np.clip(since + 1 - length / 2, 0, 1))


class _Heights(NamedTuple):
    """The result of a fit for one step, for each channel and in units of its noise."""

    height: Floats
    error: Floats
    is_step: Mask  # Whether the change is significant, abrupt and lasting.


class _StepFit:
    """The least-squares fit of some steps to whitened differences, (channel, difference)."""

    def __init__(self, whitened: Floats, whitening: Floats) -> None:
        self.shapes = _shapes(whitening.shape[1])
        self._data = whitened
        self._slope = whitening.sum(axis=1)
        self._step = whitening @ self.shapes.step
        self._bend = whitening @ self.shapes.bend

    def best_next(self, others: list[int], may_count: Mask, quorum: int) -> int | None:
        """Return the shape that explains most beside `others`, or None if none is significant.

        `may_count` says which channels count for each shape, as (channel, shape).
        """
        shapes = self.shapes
        middle = shapes.first + shapes.length / 2
        is_open = may_count.sum(axis=0) >= quorum
        for other in others:
            is_open &= abs(middle - middle[other]) >= 2
        tried = np.flatnonzero(is_open)
        rows = np.flatnonzero(may_count.any(axis=1))
        if not len(tried):
            return None
        data = self._data[rows]
        basis, _ = np.linalg.qr(self._design(others))
        bend, step = (each[:, tried] for each in (self._bend, self._step))
        bend = bend - basis @ (basis.T @ bend)
        bend /= np.linalg.norm(bend, axis=0) + RESOLUTION
        step = step - basis @ (basis.T @ step)
        step -= bend * np.sum(bend * step, axis=0)
        norm = np.linalg.norm(step, axis=0) + RESOLUTION
        sigmas = data @ step / norm
        counts = may_count[rows][:, tried]
        for other, fit in zip(others, self.heights(others), strict=True):
            is_near = abs(middle[tried] - middle[other]) < DEAD_TIME + shapes.length[other] / 2
            counts &= ~is_near | (abs(sigmas / norm) > abs(fit.height[rows, None]))
        explained = counts * (sigmas**2 + (data @ bend) ** 2)
        # Without its strongest channel, a shape cannot win by a fault of that one.
        score = explained.sum(axis=0) - (quorum - 1) * explained.max(axis=0)
        score[np.sum(counts & (abs(sigmas) > MIN_SIGMAS), axis=0) < quorum] = 0
        return int(tried[score.argmax()]) if score.max() > 0 else None

    def heights(self, chosen: list[int]) -> list[_Heights]:
        """Fit these shapes together, and return the result for each."""
        if not chosen:
            return []
        design = self._design(chosen)
        inverse = np.linalg.pinv(design)
        fitted = self._data @ inverse.T
        squares = (self._data - fitted @ design.T) ** 2
        bends = fitted[:, 1 + len(chosen) :]
        results = []
        for i, shape in enumerate(chosen):
            first, length = int(self.shapes.first[shape]), int(self.shapes.length[shape])
            row = first - FILTER_ORDER
            near = squares[:, max(row - DEAD_TIME, 0) : row + length + DEAD_TIME]
            misfit = np.maximum(near.mean(axis=1), 1)
            height, noise = fitted[:, 1 + i], np.linalg.norm(inverse[1 + i])
            # A spike or a burst leaves more unexplained than a step explains.
            is_lasting = (height / noise) ** 2 > MIN_SIGMAS**2 + 2 * (misfit - 1) * near.shape[1]
            before = fitted[:, 0] + bends[:, self.shapes.first[chosen] < first].sum(axis=1)
            slopes = np.sign(height) * np.array([before, before + bends[:, i]])
            is_abrupt = abs(height) > 2 * np.maximum(slopes.max(axis=0) * (length + 1), 0)
            is_abrupt &= abs(height) > 2 * abs(bends[:, i])
            results.append(_Heights(height, noise * np.sqrt(misfit), is_lasting & is_abrupt))
        return results

    def _design(self, chosen: list[int]) -> Floats:
        return np.column_stack([self._slope, self._step[:, chosen], self._bend[:, chosen]])


def _crashes_near(trace: Trace, candidates: Candidates, point: int) -> dict[float, Crash]:
    """Return the crashes around a candidate, by the point at which each is half done."""
    n_points = trace.values.shape[1]
    first = max(point - FIT_REACH - FILTER_ORDER, 0)
    stop = min(point + FIT_REACH + 1, n_points)
    around = slice(max(point - NOISE_REACH, 0), point + NOISE_REACH + 1)
    rows = np.flatnonzero(_is_usable(trace.values[:, around]))
    if len(rows) < candidates.quorum or stop - first <= FILTER_ORDER + 2 * MARGIN:
        return {}
    context = trace.values[rows, around].astype(float)
    values = context[:, first - around.start : stop - around.start]
    taps, noise = _fit_noise(context, candidates.is_quiet[around])
    whitening = _filter_matrix(taps, stop - first - 1)
    fit = _StepFit(np.diff(values) @ whitening.T / noise[:, None], whitening)
    middles = first + 0.5 + fit.shapes.first + fit.shapes.length / 2
    jumps = candidates.jumps_at(np.arange(first, stop))[rows][:, middles.astype(int) - first]

    chosen = _choose_steps(fit, jumps, candidates.quorum)
    crashes = {}
    for shape, heights in zip(chosen, fit.heights(chosen), strict=True):
        start, length = int(fit.shapes.first[shape]), int(fit.shapes.length[shape])
        change, error, level = np.full((3, len(trace.values)), np.nan)
        before = start + first - around.start
        level[rows] = context[:, max(before - DEAD_TIME, 0) : before].mean(axis=1)
        change[rows] = heights.height * noise
        error[rows] = heights.error * noise
        change[_has_died(change, level)] = np.nan
        is_step = heights.is_step & jumps[:, shape] & np.isfinite(change[rows])
        if is_step.sum() >= candidates.quorum and _falls(change, error, candidates.quorum):
            start_s = trace.start_s + (first + start + 0.5) * trace.step_s
            crashes[middles[shape]] = Crash(start_s, length * trace.step_s, change, error, level)
    return crashes


def _is_usable(values: Floats) -> Mask:
    """Return which channels have all their values, and neither are stuck nor get stuck."""
    is_steady_before = (values[:, :DEAD_TIME] == values[:, :1]).all(axis=1)
    is_steady_after = (values[:, -DEAD_TIME:] == values[:, -1:]).all(axis=1)
    is_stuck = is_steady_after & (~is_steady_before | (values[:, 0] == values[:, -1]))
    return np.asarray(np.isfinite(values).all(axis=1) & ~is_stuck)


def _fit_noise(values: Floats, is_quiet: Mask) -> tuple[Floats, Floats]:
    """Return the taps that whiten the differences of a trace, and each channel's noise after them.

    Both come from the quiet points. With too few of those, the trace is taken to be white already.
    """
    differences = np.diff(values)
    least = RESOLUTION * abs(values).max(axis=1)
    n_taps = FILTER_ORDER + 1
    quiet = np.flatnonzero(sliding_window_view(is_quiet, n_taps + 1).all(axis=1))
    if len(quiet) < n_taps:
        differences -= np.median(differences, axis=1, keepdims=True)
        spread = np.median(abs(differences), axis=1)  # For white noise, this is 0.95 sigma.
        return np.arange(1, n_taps + 1) / n_taps, np.maximum(spread, least)
    used = quiet[:, None] + np.arange(n_taps)
    inside = np.unique(used)
    differences -= differences[:, inside].mean(axis=1, keepdims=True)
    scaled = differences / (differences[:, inside].std(axis=1) + least)[:, None]
    products = scaled.T @ scaled
    covariance = products[used[:, :, None], used[:, None, :]].mean(axis=0)
    # A little white noise keeps the solution regular, and the notch of a pure mode wide.
    white = 2 * np.eye(n_taps) - np.eye(n_taps, k=1) - np.eye(n_taps, k=-1)
    taps = np.linalg.inv(covariance + 1e-3 * len(values) * white)[-1]
    taps /= taps[-1]
    innovations = differences @ _filter_matrix(taps, differences.shape[1])[quiet].T
    return taps, np.maximum(innovations.std(axis=1), least)


def _filter_matrix(taps: Floats, n_inputs: int) -> Floats:
    """Return the matrix that applies the taps to each run of that many inputs."""
    padding = np.zeros(n_inputs - len(taps))
    return sliding_window_view(np.concatenate([padding, taps, padding]), n_inputs)[::-1].copy()


def _choose_steps(fit: _StepFit, jumps: Mask, quorum: int) -> list[int]:
    """Return the shapes of the steps in a window. They are added one by one, the largest first."""
    chosen: list[int] = []
    while len(chosen) < MAX_STEPS and (best := fit.best_next(chosen, jumps, quorum)) is not None:
        chosen.append(best)
    if len(chosen) > 1:  # The first may have been a compromise between two.
        for i in range(len(chosen)):
            best = fit.best_next(chosen[:i] + chosen[i + 1 :], jumps, quorum)
            chosen[i] = chosen[i] if best is None else best
    return chosen


def _has_died(change: Floats, level: Floats) -> Mask:
    """Return the channels that lose all of their level, unless that is a collapse of most."""
    is_lost = abs(change + level) < (1 - DEAD_SHARE) * level
    is_collapse = is_lost.sum() > max(np.isfinite(change).sum() / 2, 2)
    return np.asarray(is_lost & ~is_collapse)


def _falls(change: Floats, error: Floats, quorum: int) -> bool:
    """Return whether enough channels fall, and not merely by a trace of the others' rise."""
    sigmas = change / error
    largest_rise = np.max(change, where=sigmas > MIN_FALL_SIGMAS, initial=0)
    falls = (sigmas < -MIN_FALL_SIGMAS) & (-change > MIN_FALL_PER_RISE * largest_rise)
    return bool(falls.sum() >= quorum)
