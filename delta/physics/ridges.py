"""Link the peaks of successive spectra into ridges."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from delta.physics.peaks import Integers, Points

# The furthest that a ridge moves from one spectrum to the next, in bins.
MAX_STEP_BINS = 3.0
# How far a ridge may be from where its slope leads, in bins.
TOLERANCE_BINS = 1.2
# A ridge's slope is measured over this many points at its end.
SLOPE_POINTS = 8


@dataclass
class _End:
    """One end of a ridge, in units of spectra and bins. A single point has no slope."""

    spectrum: float
    centre: float
    slope: float | None

    @classmethod
    def of(cls, spectra: list[float], centres: list[float]) -> "_End":
        """Return the end that is the first of these points, which lead into the ridge."""
        if len(spectra) < 2:
            return cls(spectra[0], centres[0], None)
        return cls(spectra[0], centres[0], (centres[-1] - centres[0]) / (spectra[-1] - spectra[0]))

    def misfit(self, later: "_End") -> float:
        """Return how badly a later ridge continues this one. Up to 1 it may be the same."""
        gap = later.spectrum - self.spectrum
        change = later.centre - self.centre
        slopes = [slope for slope in (self.slope, later.slope) if slope is not None] or [0.0]
        misfits = (abs(change - s * gap) / (TOLERANCE_BINS + abs(s * gap) / 4) for s in slopes)
        return sum(misfits) / len(slopes)


def link(points: Points, max_missed: int) -> list[Points]:
    """Return the ridges that points form, each in order of time.

    The points have one resolution, and are in order of time and then of frequency. A ridge may be
    absent from `max_missed` spectra in a row.
    """
    if not len(points):
        return []
    spectra = np.rint((points["time"] - points["time"][0]) / points["step"].max())
    centres = points["frequency"] / points["bin_hz"]
    numbers, positions = spectra.tolist(), centres.tolist()

    def end_of(indices: list[int]) -> _End:
        return _End.of([numbers[i] for i in indices], [positions[i] for i in indices])

    ridges: list[list[int]] = []
    active: dict[int, _End] = {}
    for fragment in _fragments(spectra, centres):
        head = end_of(fragment[:SLOPE_POINTS])
        active = {
            i: end for i, end in active.items() if head.spectrum - end.spectrum <= max_missed + 1
        }
        misfits = [
            (end.misfit(head), i) for i, end in active.items() if end.spectrum < head.spectrum
        ]
        misfit, number = min(misfits, default=(np.inf, 0))
        if misfit > 1:
            number = len(ridges)
            ridges.append([])
        ridges[number] += fragment
        active[number] = end_of(ridges[number][: -SLOPE_POINTS - 1 : -1])
    return [points[ridge] for ridge in ridges]


def _fragments(spectra: np.ndarray, centres: np.ndarray) -> list[list[int]]:
    """Return the chains of points whose links leave no doubt, in order of their first points."""
    stride = centres.max() + 4 * MAX_STEP_BINS
    keys = spectra * stride + centres

    def only_neighbour(shift: float) -> Integers:
        first = np.searchsorted(keys, keys + shift - MAX_STEP_BINS)
        stop = np.searchsorted(keys, keys + shift + MAX_STEP_BINS)
        return np.where(stop - first == 1, first, -1)

    own = np.arange(len(keys))
    before, after = only_neighbour(-stride), only_neighbour(stride)
    first = np.where((before >= 0) & (after[before] == own), before, own)
    while (first[first] != first).any():
        first = first[first]
    order = np.argsort(first, kind="stable")
    edges = [0, *(np.flatnonzero(np.diff(first[order])) + 1).tolist(), len(order)]
    indices = order.tolist()
    return [indices[start:stop] for start, stop in pairwise(edges)]


def without_blurred_bursts(points: Points, finer: list[Points]) -> Points:
    """Mark the points whose power is in ridges from shorter spectra, and drop those of bursts.

    A long spectrum shows a burst as if it lasted throughout, which would join it to the next one.
    """
    if not finer or not len(points):
        return points
    power, duty = np.zeros((2, len(points)))
    times, half = points["time"], points["window"] / 2
    for ridge in finer:
        first = np.searchsorted(times, ridge["time"][0] - half.max())
        near = slice(first, np.searchsorted(times, ridge["time"][-1] + half.max()))
        if near.start == near.stop:
            continue
        sharp = np.where(ridge["is_blurred"], 0, ridge["step"])
        edges = np.searchsorted(ridge["time"], [times[near] - half[near], times[near] + half[near]])
        weights = [sharp, sharp * ridge["amplitude"] ** 2]
        sums = np.pad(np.cumsum(weights, axis=1), ((0, 0), (1, 0)))
        seconds, energy = sums[:, edges[1]] - sums[:, edges[0]]
        frequency = np.interp(times[near], ridge["time"], ridge["frequency"])
        reach = ridge["bin_hz"][0] / 2 + 1.5 * points["bin_hz"][near]
        is_same = np.abs(frequency - points["frequency"][near]) < reach
        power[near] += is_same * energy / (2 * half[near])
        duty[near] += is_same * seconds / (2 * half[near])
    points = points.copy()
    points["is_blurred"] = (power > 0.4 * points["amplitude"] ** 2) | (duty > 0.7)
    return points[~points["is_blurred"] | (duty > 0.5)]


def without_smeared_sweeps(points: Points, finer: list[Points]) -> Points:
    """Drop the points whose spectrum is so long that a finer ridge sweeps through them in it."""
    is_smeared = np.zeros(len(points), bool)
    start, end = points["time"] - points["window"] / 2, points["time"] + points["window"] / 2
    for ridge in finer:
        first, stop = np.searchsorted(ridge["time"], [start, end])
        for i in np.flatnonzero(stop - first > 1):
            part, point = ridge[first[i] : stop[i]], points[i]
            # Means over a quarter at each end keep noise from looking like a sweep.
            count = -(-len(part) // 4)
            low, high = sorted(
                [part["frequency"][:count].mean(), part["frequency"][-count:].mean()]
            )
            is_crossed = low - point["bin_hz"] < point["frequency"] < high + point["bin_hz"]
            least = 1.5 * point["bin_hz"] + 4 * part["error"].max() / np.sqrt(count)
            is_smeared[i] |= is_crossed and high - low > least
    return points[~is_smeared]
