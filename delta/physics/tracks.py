"""Merge the ridges of all resolutions into one track for each mode."""

from dataclasses import dataclass

import numpy as np

from delta.physics.peaks import Floats, Points, joined
from delta.physics.riding_bursts import split_off_bursts

MAX_POINTS = 1000
# Points are averaged until their frequency is known to this share, if the track is long enough.
PRECISION = 0.003
MIN_POINTS = 8
# Unless another mode crosses it, a mode may be hidden for only this share of the time on one side.
MAX_GAP_SHARE = 0.25
# That may also be for no more than this many of its longest spectra.
MAX_GAP_WINDOWS = 12
# The amplitude of a point that is this far above the background owes nothing to noise.
CLEAR_PROMINENCE = 40.0
# Noise on a faint line passes for a burst more easily than noise alone, and needs this much more.
BURST_SCORES = 2


@dataclass(frozen=True, eq=False)
class _Outline:
    """A ridge or a track as a line, with `reach`: how far off it the same mode may appear in Hz."""

    time: Floats
    frequency: Floats
    reach: Floats
    start: float
    end: float
    window: float

    @classmethod
    def of(cls, ridge: Points) -> "_Outline":
        firsts = np.arange(0, len(ridge), 1 + min(len(ridge) // 16, 7))
        counts = np.diff(firsts, append=len(ridge))
        time, frequency, error = (
            np.add.reduceat(ridge[name], firsts) / counts for name in ("time", "frequency", "error")
        )
        first, last = ridge[0], ridge[-1]
        start, end = first["time"] - first["step"] / 2, last["time"] + last["step"] / 2
        return cls(time, frequency, 0.4 * first["bin_hz"] + 2 * error, start, end, first["window"])

    def agreement(self, other: "_Outline") -> float:
        """Return the share of their common time in which two outlines have the same frequency."""
        time = np.linspace(max(self.start, other.start), min(self.end, other.end), 16)
        return float(np.mean(self.is_on(time, *other.at(time))))

    def at(self, time: Floats) -> tuple[Floats, Floats]:
        """Return the frequency and the reach at some times."""
        return np.interp(time, self.time, self.frequency), np.interp(time, self.time, self.reach)

    def is_on(self, time: Floats, frequency: Floats, reach: Floats) -> np.ndarray:
        """Return whether each of some points, with their own reach, lies on the line."""
        own_frequency, own_reach = self.at(time)
        return np.abs(frequency - own_frequency) < reach + own_reach

    def extended(self, other: "_Outline") -> "_Outline":
        """Return the outline, lengthened by those parts of another that lie beyond its ends."""
        before, after = other.time < self.time[0], other.time > self.time[-1]
        time, frequency, reach = (
            np.concatenate([new[before], own, new[after]])
            for own, new in (
                (self.time, other.time),
                (self.frequency, other.frequency),
                (self.reach, other.reach),
            )
        )
        start, end = min(self.start, other.start), max(self.end, other.end)
        return _Outline(time, frequency, reach, start, end, max(self.window, other.window))

    def misfit(self, later: "_Outline", others: list["_Outline"]) -> float:
        """Return how badly a later outline continues this one. Up to 1 it is the same mode.

        A longer gap is allowed if one of the `others` crosses it.
        """
        if later.end < self.end and self.agreement(later) > 0.5:
            return 0.0  # It lies in a gap that has been bridged.
        gap = later.start - self.end
        lives = self.end - self.start, later.end - later.start
        if not -min(lives) / 2 < gap <= min(lives):
            return np.inf
        longest = min(MAX_GAP_SHARE * max(lives), MAX_GAP_WINDOWS * max(self.window, later.window))
        if gap > longest and not any(other._crosses(self, later) for other in others):
            return np.inf
        seconds = max(2 * gap, min(lives) / 4)
        before, slope_before = self._line_at_end(seconds, -1)
        after, slope_after = later._line_at_end(seconds, 0)
        slope = slope_before if lives[0] > lives[1] else slope_after
        change = slope * (later.time[0] - self.time[-1])
        return float(
            abs(after - before - change) / (self.reach[-1] + later.reach[0] + abs(change) / 3)
        )

    def _crosses(self, earlier: "_Outline", later: "_Outline") -> bool:
        """Return whether the outline lasts through the gap between two others, and crosses it."""
        if not self.start < earlier.end < later.start < self.end:
            return False
        own_hz, _ = self.at(np.array([earlier.end, later.start]))
        return bool(np.prod(own_hz - [earlier.frequency[-1], later.frequency[0]]) < 0)

    def _line_at_end(self, seconds: float, side: int) -> tuple[float, float]:
        """Return the frequency and the slope at the start (0) or at the end (-1)."""
        is_used = np.abs(self.time - self.time[side]) <= seconds
        time, frequency = self.time[is_used] - self.time[side], self.frequency[is_used]
        slope, at_end = np.polyfit(time, frequency, 1) if len(time) > 2 else (0, frequency[side])
        return at_end, slope


def merge_ridges(ridges: list[Points], min_score: float) -> list[Points]:
    """Return the points of each mode that the ridges of one unbroken recording show.

    A mode grows from the clearest ridge that is left, which must have a score of `min_score`. Each
    ridge that lies on it is taken in, the clearest first, and may lengthen it. A burst on
    a lasting line is a mode of its own.
    """
    bursts, others = split_off_bursts(ridges, BURST_SCORES * min_score)
    # Pieces that the first pass has joined may be long enough to bridge a wider gap.
    modes = _grow(bursts, min_score) + _bridge_gaps(_bridge_gaps(_grow(others, min_score)))
    return [_sharpest(*mode, min_score) for mode in modes]


def _grow(ridges: list[Points], min_score: float) -> list[tuple[_Outline, list[Points]]]:
    """Return the outline and the ridges of each mode."""
    ridges = sorted(ridges, key=lambda ridge: -_clarity(ridge))
    outlines = [_Outline.of(ridge) for ridge in ridges]
    boxes = np.array([_box(outline) for outline in outlines]).reshape(-1, 4).T
    is_free = np.ones(len(ridges), bool)
    modes: list[tuple[_Outline, list[Points]]] = []
    for seed, ridge in enumerate(ridges):
        if not is_free[seed] or ridge["score"].sum() < min_score:
            continue
        is_free[seed] = False
        outline, members = outlines[seed], [ridge]
        is_untried = is_free.copy()
        while True:
            start, end, low, high = _box(outline)
            is_near = (boxes[0] < end) & (start < boxes[1]) & (boxes[2] < high) & (low < boxes[3])
            for i in np.flatnonzero(is_untried & is_near):
                other = outlines[i]
                is_beyond = other.start < start or other.end > end
                # A faint line that passes through a burst must not lengthen it.
                is_passing = is_beyond and _is_faint_line(ridges[i], ridge, min_score)
                if is_passing or outline.agreement(other) <= 0.5:
                    is_untried[i] = is_beyond  # A longer outline may agree with it.
                    continue
                is_free[i] = is_untried[i] = False
                members.append(ridges[i])
                if is_beyond:
                    outline = outline.extended(other)
                    break
            else:
                break
        modes.append((outline, members))
    return modes


def _is_faint_line(ridge: Points, seed: Points, min_score: float) -> bool:
    """Return whether the `seed` is a burst, and the other ridge a faint and lasting one."""
    is_lasting = not ridge["is_burst"][0] and ridge["window"][0] <= seed["window"][0]
    return bool(seed["is_burst"][0] and is_lasting and ridge["score"].sum() < min_score)


def _clarity(ridge: Points) -> float:
    """Return a ridge's rank. Its peaks are highest at the resolution that suits the mode."""
    is_short = ridge["step"].sum() <= ridge["window"][0]
    return float(np.mean(np.log(ridge["prominence"])) - 3 * is_short)


def _box(outline: _Outline) -> tuple[float, float, float, float]:
    low, high = np.min(outline.frequency - outline.reach), np.max(outline.frequency + outline.reach)
    return outline.start, outline.end, low, high


def _bridge_gaps(modes: list[tuple[_Outline, list[Points]]]) -> list[tuple[_Outline, list[Points]]]:
    """Join each mode to the earlier one that it continues, if there is one."""
    bridged: list[tuple[_Outline, list[Points]]] = []
    outlines = [outline for outline, _ in modes]
    ends = np.zeros(len(modes))
    for outline, members in sorted(modes, key=lambda mode: mode[0].start):
        earliest_s = outline.start - (outline.end - outline.start)
        recent = np.flatnonzero(ends[: len(bridged)] >= earliest_s).tolist()
        misfits = ((bridged[i][0].misfit(outline, outlines), i) for i in recent)
        misfit, i = min(misfits, default=(np.inf, 0))
        if misfit <= 1:
            bridged[i] = bridged[i][0].extended(outline), bridged[i][1] + members
        else:
            i = len(bridged)
            bridged.append((outline, members))
        ends[i] = bridged[i][0].end
    return bridged


def _sharpest(outline: _Outline, ridges: list[Points], min_score: float) -> Points:
    """Return for each time the point from the shortest spectrum that shows the mode well."""
    scores = [ridge["score"].sum() for ridge in ridges]
    enough = min(min_score, max(scores) / 2)
    groups: dict[tuple[bool, float], list[Points]] = {}
    on_line = []
    for ridge, score in zip(ridges, scores, strict=True):
        reach = 0.4 * ridge["bin_hz"] + 2 * ridge["error"]
        is_on = outline.is_on(ridge["time"], ridge["frequency"], reach)
        # The outline is level beyond its last point, where a chirp goes on.
        is_on |= (ridge["time"] < outline.time[0]) | (ridge["time"] > outline.time[-1])
        if is_on.any():
            on_line.append(ridge[is_on])
            groups.setdefault((score < enough, ridge["window"][0]), []).append(on_line[-1])
    kept = joined([])
    for _, group in sorted(groups.items()):
        new = joined(group)
        steps = np.rint((new["time"] - new["time"][0]) / new["step"][0])
        new = new[np.unique(steps, return_index=True)[1]]
        half = new["window"] / 2
        if len(kept):
            half = np.maximum(half, np.interp(new["time"], kept["time"], kept["step"]) / 2)
        before, after = np.searchsorted(kept["time"], [new["time"] - half, new["time"] + half])
        kept = joined([kept, new[before == after]])
        kept = kept[np.argsort(kept["time"])]
    times = kept["time"].copy()  # NumPy would copy the field for each search.
    for ridge in sorted(on_line, key=lambda ridge: ridge["window"][0]):
        half = ridge["window"][0] / 2
        first, stop = np.searchsorted(times, [ridge["time"][0] + half, ridge["time"][-1] - half])
        if first < stop:
            _refine(kept[first:stop], ridge)
    return kept


def _refine(part: Points, ridge: Points) -> None:
    """Give points the values of a ridge from longer spectra, wherever its peaks are higher."""
    window = ridge["window"][0]

    def along(name: str) -> Floats:
        return np.asarray(np.interp(part["time"], ridge["time"], ridge[name]))

    # Single points are not compared, because keeping only the high ones would bias the amplitude.
    sums = np.append(0, np.cumsum(part["prominence"]))
    reach = max(2 * window, 8 * part["window"].min())
    before, after = np.searchsorted(part["time"], [part["time"] - reach, part["time"] + reach])
    usual = (sums[after] - sums[before]) / (after - before)
    is_better = (along("prominence") > usual) & (part["window"] < window)
    is_faint = is_better & (usual < CLEAR_PROMINENCE)
    nearest = np.searchsorted(ridge["time"], part["time"][is_faint])
    for name in ("amplitude", "channel"):
        part[name][is_faint] = ridge[name][nearest]
    for name in ("frequency", "error", "prominence", "window"):
        part[name][is_better] = along(name)[is_better]


def smooth(points: Points) -> Points:
    """Average a track's points, until their frequency is precise and there are not too many."""
    step = points["step"]
    # Points that overlap share their noise.
    information = np.minimum(2 * step / points["window"], 1) / points["error"] ** 2
    precise = information * (PRECISION * np.median(points["frequency"])) ** 2
    elapsed = np.diff(points["time"], prepend=points["time"][0] - step[0])
    elapsed /= elapsed.sum()
    progress = np.cumsum(np.clip(precise, MIN_POINTS * elapsed, (MAX_POINTS // 2) * elapsed))
    firsts = np.unique(np.floor(progress), return_index=True)[1]

    def mean(values: Floats, weights: Floats) -> Floats:
        sums = np.add.reduceat([values * weights, weights], firsts, axis=1)
        return np.asarray(sums[0] / sums[1])

    smoothed = points[firsts]
    smoothed["time"] = mean(points["time"], information)
    smoothed["frequency"] = mean(points["frequency"], information)
    smoothed["amplitude"] = np.sqrt(mean(points["amplitude"] ** 2, step))
    smoothed["prominence"] = mean(points["prominence"], step)
    smoothed["error"] = np.add.reduceat(information, firsts) ** -0.5
    smoothed["step"] = np.add.reduceat(step, firsts)
    return smoothed
