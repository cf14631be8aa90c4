"""Fits steps to a trace around each candidate, and keeps those that are crashes."""

from dataclasses import dataclass

import numpy as np

from delta.physics.events.candidates import MIN_SIGMAS, Candidates, find_candidates
from delta.physics.events.steps import DEAD_TIME, MARGIN, SWING_REACH, StepFit
from delta.physics.events.trace import Trace
from delta.physics.events.whitening import FILTER_ORDER, filter_matrix, whiten
from delta.spectral.signal import Floats, Mask

# The method is made for a trace with points about this far apart. The lengths below count points.
STEP_S = 80e-6
# Steps are fitted this far on either side of a candidate, and the noise is taken from this far.
FIT_REACH = 28
NOISE_REACH = 80
# The trace must reach this far beyond a crash for the result not to depend on where it was cut.
CONTEXT = 640
# A step of this length or more may be a swing of a slow mode.
SLOW_LENGTH = 7
# This window averages a level over the periods of a precursor.
MEAN_WINDOW = np.hanning(16)[1:-1] / np.hanning(16).sum()
# This one averages over those of a slow mode. A crash moves that mean by this share of its size,
# even if the level recovers within 1 ms.
LEVEL_WINDOW = np.hanning(34)[1:-1] / np.hanning(34).sum()
MIN_LASTING_SHARE = 0.15

# At a known time, a channel's fall is significant from the first of these. Several channels that
# reach the second can add up to a fall.
MIN_FALL_SIGMAS = 3.0
HINT_SIGMAS = 2.5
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
    is_witness
        Whether a channel by itself shows a clear step, which is no swing of an oscillation.
    """

    start_s: float
    length_s: float
    change: Floats
    error: Floats
    level: Floats
    is_witness: Mask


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


def _crashes_near(trace: Trace, candidates: Candidates, point: int) -> dict[float, Crash]:
    """Return the crashes around a candidate, by the point at which each is half done."""
    quorum = candidates.quorum
    origin = max(point - NOISE_REACH, 0)
    around = slice(origin, point + NOISE_REACH + 1)
    rows = np.flatnonzero(_is_usable(trace.values[:, around].astype(float)))
    values = trace.values[rows, around].astype(float)
    # From here on, points count from the origin.
    first = max(point - origin - FIT_REACH - FILTER_ORDER, 0)
    last = min(point - origin + FIT_REACH, values.shape[1] - 1)
    if len(rows) < quorum or last - first <= FILTER_ORDER + 2 * MARGIN:
        return {}
    white = whiten(values, candidates.is_quiet[around])
    fit = StepFit(white.values[:, first : last - FILTER_ORDER], white.values[:, :first], white.taps)
    jumps = candidates.jumps_at(origin + np.arange(first, last + 1))[rows]
    jumps = jumps[:, (fit.shapes.middle + 0.5).astype(int)]
    chosen = fit.choose(jumps, quorum)

    def far_from(shape: int) -> list[int]:
        return [other for other in chosen if not fit.are_near(shape, other)]

    # Several steps together could follow any oscillation, so each must hold without those near it.
    witnesses = {}
    for shape in chosen:
        height, _, is_step = fit.heights([shape, *far_from(shape)])[0]
        is_step = is_step & jumps[:, shape]
        if is_step.sum() >= quorum:
            start, length = first + fit.shapes.first[shape], fit.shapes.length[shape]
            swings = fit.swings_before(shape, height) | _swings_slowly(values, start, length)
            swings |= _swings_on(values, start, length, height * white.noise)
            witnesses[shape] = is_step & ~swings
    steps = [shape for shape in witnesses if witnesses[shape].sum() >= quorum]

    crashes = {}
    for shape in steps:
        near = [other for other in steps if other != shape and fit.are_near(shape, other)]
        heights = fit.heights([shape, *far_from(shape), *near])[0]
        start, length = first + int(fit.shapes.first[shape]), int(fit.shapes.length[shape])
        measured = heights.height * white.noise, heights.error * white.step_noise
        change, error, level = np.full((3, len(trace.values)), np.nan)
        level[rows] = values[:, start - DEAD_TIME : start].mean(axis=1)
        change[rows], error[rows] = (
            measured if len(steps) > 1 else _through_precursor(values, start, length, *measured)
        )
        change[_has_died(change, level)] = np.nan
        is_witness = np.isin(np.arange(len(change)), rows[witnesses[shape]]) & np.isfinite(change)
        if is_witness.sum() >= quorum and _falls(change, error, quorum):
            start_s = trace.start_s + (origin + start + 0.5) * trace.step_s
            crash = Crash(start_s, length * trace.step_s, change, error, level, is_witness)
            crashes[origin + start + 0.5 + length / 2] = crash
    return crashes


def _swings_slowly(values: Floats, start: int, length: int) -> Mask:
    """Return the channels whose level swung before a slow step by half as much as in it.

    One swing of a mode that is about to lock looks like such a step. Its frequency changes too
    quickly for the whitening to remove it.
    """
    if length < SLOW_LENGTH:
        return np.zeros(len(values), bool)
    earlier = values[:, max(start - SWING_REACH, 0) : start + 1]
    window = np.hanning(SLOW_LENGTH + 2)
    smooth = earlier @ filter_matrix(window / window.sum(), earlier.shape[1]).T
    change = values[:, start + length : start + length + MARGIN].mean(axis=1) - smooth[:, -1]
    return np.asarray(np.ptp(smooth, axis=1) > abs(change) / 2)


def _swings_on(values: Floats, start: int, length: int, change: Floats) -> Mask:
    """Return the channels that oscillate by more than a step's change, about an unchanged mean.

    A mode that slows quickly drifts out of the whitening filter's notch, and leaves such steps.
    """
    before = values[:, max(start - len(LEVEL_WINDOW), 0) : start]
    after = values[:, start + length + 1 :][:, : len(LEVEL_WINDOW)]
    if min(before.shape[1], after.shape[1]) < len(LEVEL_WINDOW):
        return np.zeros(len(values), bool)
    is_swinging = np.minimum(np.ptp(before, axis=1), np.ptp(after, axis=1)) > abs(change)
    shift = np.sign(change) * ((after - before) @ LEVEL_WINDOW)
    return np.asarray(is_swinging & (shift < MIN_LASTING_SHARE * abs(change)))


def _through_precursor(
    values: Floats, start: int, length: int, change: Floats, error: Floats
) -> tuple[Floats, Floats]:
    """Return a step's change and error, from plain means in the channels where those are better.

    A large oscillation that ends with the crash, as before a sawtooth, defeats the whitening.
    """
    kernel = np.concatenate([-MEAN_WINDOW, np.zeros(length + 1), MEAN_WINDOW])
    at = start - len(MEAN_WINDOW)
    if start < len(kernel) + DEAD_TIME or at + len(kernel) > values.shape[1]:
        return change, error
    earlier = values[:, :start] @ filter_matrix(kernel, start).T
    plain = values[:, at : at + len(kernel)] @ kernel - earlier.mean(axis=1)
    # So few earlier values could by chance give far too small an error.
    plain_error = np.maximum(earlier.std(axis=1), error / 4)
    is_better = (plain_error < error / 2) & (abs(plain) > HINT_SIGMAS * plain_error)
    is_better &= abs(change) < MIN_SIGMAS * error  # Plain means miss a quick recovery.
    return np.where(is_better, plain, change), np.where(is_better, plain_error, error)


def _is_usable(values: Floats) -> Mask:
    """Return which channels have all their values, and neither are stuck nor get stuck."""
    is_steady_before = (values[:, :DEAD_TIME] == values[:, :1]).all(axis=1)
    is_steady_after = (values[:, -DEAD_TIME:] == values[:, -1:]).all(axis=1)
    is_stuck = is_steady_after & (~is_steady_before | (values[:, 0] == values[:, -1]))
    return np.asarray(np.isfinite(values).all(axis=1) & ~is_stuck)


def _has_died(change: Floats, level: Floats) -> Mask:
    """Return the channels that lose all of their level, unless that is a collapse of most."""
    is_lost = abs(change + level) < (1 - DEAD_SHARE) * level
    is_collapse = is_lost.sum() > max(np.isfinite(change).sum() / 2, 2)
    return np.asarray(is_lost & ~is_collapse)


def _falls(change: Floats, error: Floats, quorum: int) -> bool:
    """Return whether enough channels fall, and not merely by a trace of the others' rise."""
    sigmas = change / error
    largest_rise = np.max(change, where=sigmas > MIN_FALL_SIGMAS, initial=0)
    falls = -sigmas[(-change > MIN_FALL_PER_RISE * largest_rise) & (-sigmas > HINT_SIGMAS)]
    return bool(np.sum(np.minimum(falls, MIN_SIGMAS) ** 2) >= quorum * MIN_SIGMAS**2)
