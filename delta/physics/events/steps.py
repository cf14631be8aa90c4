"""The least-squares fit of steps to a short, whitened trace of many channels.

A step is a linear change of the level, with a slope of its own before and after. All channels share
its start and its length, and each has its own height. Times and lengths count the trace's points.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from delta.physics.events.candidates import MIN_SIGMAS, RESOLUTION
from delta.physics.events.whitening import FILTER_ORDER, N_TAPS, filter_matrix
from delta.spectral.signal import Floats, Mask

LENGTHS = (1, 2, 4, 7, 12)
# A step needs this many points on either side of it.
MARGIN = 3
# Steps that are closer than this are one, unless each is the larger in channels of its own.
DEAD_TIME = 12
# Further away, a step must still be this share of another, or it may be that one's recovery.
MIN_SHARE_NEARBY = 0.25
MAX_STEPS = 5
# A step's time and length are chosen by up to this many of the channels that jump.
MAX_ROWS = 48
GOLDEN_RATIO = (1 + 5**0.5) / 2
# An oscillation swings the other way first. A crash does so by less than this share of its height.
MAX_SWING = 0.7
SWING_REACH = 48


class Shapes(NamedTuple):
    """All steps that fit into a window, as the differences between its neighbouring points."""

    first: np.ndarray  # This is the last point before each step.
    length: np.ndarray
    middle: Floats
    step: Floats  # This is (difference, shape), for a step of height 1.
    bend: Floats  # This is the same for a change of the slope, in the middle of the step.
    is_within: Mask  # This is (point, shape), for the points that a step may have cut in two.


class Heights(NamedTuple):
    """Each channel's height of one step and its error, in units of the channel's noise."""

    height: Floats
    error: Floats
    is_step: Mask  # Whether the change is significant, abrupt and lasting.


class StepFit:
    """Chooses the steps in a window, and measures them. A step is named by its index in `shapes`.

    Parameters
    ----------
    whitened
        The whitened differences in the window, as (channel, difference).
    earlier
        Those before the window.
    taps
        The filter that whitened them.
    """

    def __init__(self, whitened: Floats, earlier: Floats, taps: Floats) -> None:
        whitening = filter_matrix(taps, whitened.shape[1] + FILTER_ORDER)
        self.shapes = _shapes(whitening.shape[1])
        self._data = whitened
        self._earlier = earlier
        self._slope = whitening.sum(axis=1)
        self._step = whitening @ self.shapes.step
        self._bend = whitening @ self.shapes.bend
        self._spike = np.diff(whitening, prepend=0)
        self._fits: dict[tuple[int, ...], list[Heights]] = {}

    def choose(self, may_count: Mask, quorum: int) -> list[int]:
        """Return the steps that are significant in `quorum` channels, the largest first.

        `may_count` says which channels count for each shape, as (channel, shape).
        """
        chosen: list[int] = []
        while len(chosen) < MAX_STEPS:
            if (best := self._best_beside(chosen, may_count, quorum)) is None:
                break
            chosen.append(best)
        if len(chosen) > 1:  # The first may have been a compromise between two.
            for i, shape in enumerate(chosen):
                best = self._best_beside(chosen[:i] + chosen[i + 1 :], may_count, quorum)
                chosen[i] = shape if best is None else best
        return chosen

    def are_near(self, one: int, other: int) -> bool:
        """Return whether less than the dead time lies between two steps."""
        return bool(self._gaps(one)[other] < DEAD_TIME)

    def heights(self, chosen: list[int]) -> list[Heights]:
        """Fit these steps together, and return the result for each."""
        if tuple(chosen) not in self._fits:
            self._fits[tuple(chosen)] = self._fit(chosen) if chosen else []
        return self._fits[tuple(chosen)]

    def swings_before(self, shape: int, height: Floats) -> Mask:
        """Return the channels that moved the other way just before a step, nearly as far."""
        row = self.shapes.first[shape] - FILTER_ORDER
        template = self._step[row : row + self.shapes.length[shape] + FILTER_ORDER, shape]
        before = np.concatenate([self._earlier, self._data[:, :row]], axis=1)[:, -SWING_REACH:]
        if before.shape[1] < len(template) + N_TAPS:
            return np.zeros(len(height), bool)
        moves = before @ filter_matrix(template / (template @ template), before.shape[1]).T
        moves *= -np.sign(height)[:, None]
        return np.asarray(moves.max(axis=1) - moves.mean(axis=1) > MAX_SWING * abs(height))

    def _gaps(self, shape: int) -> Floats:
        """Return the number of points between one step and each shape."""
        middle, length = self.shapes.middle, self.shapes.length
        return np.asarray(abs(middle - middle[shape]) - (length + length[shape]) / 2)

    def _best_beside(self, others: list[int], may_count: Mask, quorum: int) -> int | None:
        """Return the shape that explains most beside `others`, or None if none is significant."""
        is_open = may_count.sum(axis=0) >= quorum
        for other in others:
            is_open &= self._gaps(other) >= 2
        tried = np.flatnonzero(is_open)
        if not len(tried):
            return None
        rows = np.flatnonzero(may_count.any(axis=1))
        rows = rows[_some_of(len(rows))]
        data = self._data[rows]
        basis, _ = np.linalg.qr(self._design(others))
        bend, step = self._bend[:, tried], self._step[:, tried]
        bend -= basis @ (basis.T @ bend)
        bend /= np.linalg.norm(bend, axis=0) + RESOLUTION
        step -= basis @ (basis.T @ step) + bend * np.sum(bend * step, axis=0)
        norm = np.linalg.norm(step, axis=0) + RESOLUTION
        sigmas = abs(data @ (step / norm))
        counts = may_count[rows][:, tried]
        for other, fit in zip(others, self.heights(others), strict=True):
            share = np.where(self._gaps(other)[tried] < DEAD_TIME, 1, MIN_SHARE_NEARBY)
            counts &= sigmas > abs(fit.height[rows, None]) * (share * norm)
        is_significant = np.sum(counts & (sigmas > MIN_SIGMAS), axis=0) >= quorum
        if not is_significant.any():
            return None
        explained = counts * (sigmas**2 + (data @ bend) ** 2)
        # Without its strongest channel, a shape cannot win by a fault of that one.
        score = explained.sum(axis=0) - (quorum - 1) * explained.max(axis=0)
        return int(tried[np.argmax(score * is_significant)])

    def _fit(self, chosen: list[int]) -> list[Heights]:
        design = self._design(chosen)
        inverse = np.linalg.pinv(design, RESOLUTION)
        fitted = self._data @ inverse.T
        squares = (self._data - fitted @ design.T) ** 2
        bends = fitted[:, 1 + len(chosen) : 1 + 2 * len(chosen)]
        results = []
        for i, shape in enumerate(chosen):
            first, length = self.shapes.first[shape], self.shapes.length[shape]
            row = first - FILTER_ORDER
            near = squares[:, max(row - DEAD_TIME, 0) : row + length + DEAD_TIME]
            misfit = np.maximum(near.mean(axis=1), 1)
            height, noise = fitted[:, 1 + i], np.linalg.norm(inverse[1 + i]) + RESOLUTION
            # A spike or a burst leaves more unexplained than a step explains.
            is_lasting = (height / noise) ** 2 > MIN_SIGMAS**2 + 2 * (misfit - 1) * near.shape[1]
            before = fitted[:, 0] + bends[:, self.shapes.first[chosen] < first].sum(axis=1)
            onwards = np.sign(height) * np.array([before, before + bends[:, i]])
            is_abrupt = abs(height) > 2 * (length + 1) * onwards.max(axis=0)
            is_abrupt &= abs(height) > 2 * abs(bends[:, i])
            is_step = is_lasting & is_abrupt & (row >= MARGIN)
            results.append(Heights(height, noise * np.sqrt(misfit), is_step))
        return results

    def _design(self, chosen: list[int]) -> Floats:
        """Return the slope, the steps, their bends, and a spike for each point within a step.

        The spikes leave a step's course free, since only its height is wanted.
        """
        within = self.shapes.is_within[:, chosen].any(axis=1)
        columns = [self._step[:, chosen], self._bend[:, chosen], self._spike[:, within]]
        return np.column_stack([self._slope, *columns])


def _some_of(count: int) -> np.ndarray:
    """Return up to `MAX_ROWS` rising numbers below a count, spread over a camera's columns too."""
    if count <= MAX_ROWS:
        return np.arange(count)
    return np.unique((np.arange(MAX_ROWS) * GOLDEN_RATIO % 1 * count).astype(int))


@lru_cache(maxsize=16)
def _shapes(n_differences: int) -> Shapes:
    """Return the steps that can be fitted. The earliest serve only to take up the filter's echo."""
    first, length = np.array(
        [
            (first, length)
            for length in LENGTHS
            for first in range(MARGIN, n_differences - length - MARGIN + 1)
        ]
    ).T
    since = np.arange(n_differences)[:, None] - first
    step = ((since >= 0) & (since < length)) / length
    bend = np.clip(since + 1 - length / 2, 0, 1)
    return Shapes(first, length, first + length / 2, step, bend, (since >= 0) & (since <= length))
