"""Link the peaks of successive spectra into ridges."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from delta.physics.peaks import Floats, Integers, Points, joined

# The furthest that a ridge moves from one spectrum to the next, in bins.
MAX_STEP_BINS = 3.0
# How far a ridge may be from where its slope leads, in bins.
TOLERANCE_BINS = 1.2
# A ridge's slope is measured over this many points at its end.
SLOPE_POINTS = 8
# Most chains of points with less than this score are noise.
NEGLIGIBLE_SCORE = 1.0
# So is a detached end of a ridge that has less than this share of the score of an average point.
STRAY_SHARE = 0.5
# A spectrum grazes a mode if it has under this share of the amplitude half a spectrum further in.
FRINGE_SHARE = 0.35
# The least errors of the first and last points of a ridge, and of the next two, in bins.
END_ERRORS = np.array([0.5, 0.5, 0.12, 0.12])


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
    for fragment in _fragments(spectra, centres, points["score"]):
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
    return [_without_fringes(_without_strays(points[ridge], spectra[ridge])) for ridge in ridges]


def _without_fringes(ridge: Points) -> Points:
    """Drop the points at either end whose spectra only graze the mode, and misplace it."""
    if len(ridge) < 5 or ridge["step"][0] == ridge["window"][0]:
        return ridge
    amplitude = ridge["amplitude"]
    first, n_last = (
        int(np.sum(ends[:2] < FRINGE_SHARE * ends[2:4])) for ends in (amplitude, amplitude[::-1])
    )
    ridge = ridge[first : len(ridge) - n_last]
    if len(ridge) > 3:  # The mode may still fill only a part of the outermost spectra.
        ends = [0, -1, 1, -2]
        ridge["error"][ends] = np.maximum(ridge["error"][ends], END_ERRORS * ridge["bin_hz"][0])
    return ridge


def _without_strays(ridge: Points, spectra: Floats) -> Points:
    """Drop the faint end that a gap parts from a clear ridge, since noise has put it there."""
    if spectra[-1] - spectra[0] < len(ridge):
        return ridge
    gaps = np.flatnonzero(np.diff(spectra) > 2) + 1
    least = STRAY_SHARE * ridge["score"].mean()
    first = gaps[0] if len(gaps) and ridge["score"][: gaps[0]].sum() < least else 0
    stop = gaps[-1] if len(gaps) and ridge["score"][gaps[-1] :].sum() < least else len(ridge)
    return ridge[first:stop]


def _fragments(spectra: Floats, centres: Floats, scores: Floats) -> list[list[int]]:
    """Return the chains of points whose links leave no doubt, in order of their first points."""
    stride = float(centres.max()) + 4 * MAX_STEP_BINS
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
    order = order[np.bincount(first, scores)[first[order]] > NEGLIGIBLE_SCORE]
    edges = [0, *(np.flatnonzero(np.diff(first[order])) + 1).tolist(), len(order)]
    indices = order.tolist()
    return [indices[start:stop] for start, stop in pairwise(edges) if start < stop]


def without_blurred_bursts(points: Points, finer: list[Points]) -> Points:
    """Mark the points whose power is in ridges from shorter spectra, and drop those of bursts.

    A long spectrum shows a burst as if it lasted throughout, which would join it to the next one.
    """
    if not finer or not len(points):
        return points
    sharp = joined(finer)
    sharp = sharp[~sharp["is_blurred"]]
    # Sorted by bin and then by time, the finer points of each window and bin lie side by side.
    origin_s = points["time"].min() - points["window"].max()
    length_s = 2 * (points["time"].max() - origin_s)
    bin_hz = points["bin_hz"][0]
    share = ((sharp["time"] - origin_s) / length_s).clip(-0.01, 0.98)
    keys = np.rint(sharp["frequency"] / bin_hz) + share
    order = np.argsort(keys)
    sums = np.zeros((2, len(keys) + 1))
    sums[:, 1:] = np.cumsum(
        [sharp["step"][order], (sharp["step"] * sharp["amplitude"] ** 2)[order]], axis=1
    )
    bins = np.rint(points["frequency"] / bin_hz) + np.arange(-2, 3)[:, None]
    first, stop = (
        np.searchsorted(
            keys[order], bins + (points["time"] + side * points["window"] - origin_s) / length_s
        )
        for side in (-0.5, 0.5)
    )
    duty, power = np.sum(sums[:, stop] - sums[:, first], axis=1) / points["window"]
    points = points.copy()
    points["is_blurred"] = (power > 0.4 * points["amplitude"] ** 2) | (duty > 0.7)
    return np.asarray(points[~points["is_blurred"] | (duty > 0.5)])


def without_smeared_sweeps(points: Points, finer: list[Points]) -> Points:
    """Drop the points whose spectrum is so long that a finer ridge sweeps through them in it."""
    is_smeared = np.zeros(len(points), bool)
    start, end = points["time"] - points["window"] / 2, points["time"] + points["window"] / 2
    for ridge in finer:
        # No ridge that stays within the least sweep can have made one.
        if (
            not len(points)
            or np.ptp(ridge["frequency"]) < 1.5 * points["bin_hz"][0] + 2 * ridge["error"][0]
        ):
            continue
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
