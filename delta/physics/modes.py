"""A run's modes as plain data: describing them, labelling them, and selecting among them."""

from typing import Literal, get_args

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from delta.physics.locking import SLOWEST, Locking
from delta.physics.patterns import Pattern
from delta.physics.peaks import Floats, Points
from delta.physics.tracks import MAX_POINTS, smooth

# This rises whenever the search changes, so that a list that was kept can be told from a new one.
METHOD_VERSION = 2

Label = Literal["mode", "harmonic", "pickup"]
Interval = tuple[float, float]

MAX_HARMONIC = 8
# A harmonic may be off its multiple of the fundamental by this share, beyond the errors of both.
HARMONIC_TOLERANCE = 0.004
# It must be at that multiple for this share of its life.
HARMONIC_SHARE = 0.6
# Pieces of pick-up are one line if their frequencies differ by less than this share.
SAME_PICKUP = 0.01
# A mode has not begun to slow while it has this share of its top frequency.
BEFORE_SLOWING = 0.85
# The sweep at an end of a track is measured over this many points.
SWEEP_POINTS = 8


class Track(Struct, frozen=True):
    """A mode's frequency, with its error, in Hz and its amplitude, at rising times in s."""

    time: list[float]
    frequency: list[float]
    frequency_error: list[float]
    amplitude: list[float]


class Mode(Struct, frozen=True, omit_defaults=True):
    """One row of `Run.modes`, which describes the fields, with its track."""

    label: Label
    frequency: float
    lowest_hz: float
    highest_hz: float
    start: float
    end: float
    locked_at: float | None
    amplitude: float
    prominence: float
    n_channels: int
    channel: str
    clearest: str
    track: Track
    psi_n: float | None = None
    q: float | None = None
    m: float | None = None
    m_error: float | None = None
    inversion_R: float | None = None
    n: int | None = None  # This comes from a run of coils, and is not stored.

    def range_hz(self, time_s: Interval | None) -> Interval | None:
        """Return the range of frequencies within a window, or None if the mode is not there."""
        start, end = time_s or (self.start, self.end)
        if start <= self.start and self.end <= end:
            return self.lowest_hz, self.highest_hz
        if end <= self.start or self.end <= start:
            return None
        time = np.clip([start, *self.track.time, end], start, end)
        frequency = np.interp(time, self.track.time, self.track.frequency)
        frequency = frequency.clip(self.lowest_hz, self.highest_hz)
        return float(frequency.min()), float(frequency.max())


class ModeList(Struct, frozen=True):
    """All the modes of a run.

    Attributes
    ----------
    modes
        The plasma's modes, then their harmonics, then pick-up, each by falling amplitude.
    unit
        The unit of the amplitudes.
    source
        Whether the samples were searched, or only the summary.
    remarks
        What limited the search, for the user to be warned of.
    has_surfaces
        Whether the run had an equilibrium, in which the modes have been placed.
    """

    modes: list[Mode]
    unit: str
    source: Literal["samples", "summary"]
    remarks: list[str] = []
    has_surfaces: bool = False


def select_modes(found: ModeList, time_s: Interval | None, band_hz: Interval | None) -> list[int]:
    """Return the numbers of the modes that were in a band at some time in a window. None is all."""
    low, high = band_hz or (0, np.inf)
    ranges = (mode.range_hz(time_s) for mode in found.modes)
    return [i for i, hz in enumerate(ranges) if hz and hz[0] <= high and low <= hz[1]]


def describe_mode(
    points: Points,
    pattern: Pattern,
    locking: Locking | None,
    names: list[str],
    label: Label,
    recorded_s: Interval,
) -> Mode:
    """Return a mode, given its track's points. `locking` is measured in its clearest channel.

    `recorded_s` is the unbroken part of the recording in which the mode lies.
    """
    clearest = clearest_channel(points, pattern)
    amplitudes = np.nan_to_num(pattern.amplitude) * pattern.stands_out
    strongest = int(np.argmax(amplitudes)) if amplitudes.any() else clearest
    # Each point is from the channel that showed it best, so its amplitude must be converted.
    gains = np.divide(amplitudes[strongest], amplitudes, np.ones(len(names)), where=amplitudes > 0)
    points = points.copy()
    points["amplitude"] *= gains[points["channel"]]
    start = points["time"][0] - points["step"][0] / 2
    end = points["time"][-1] + points["step"][-1] / 2
    # No spectrum is centred on an end of the recording.
    if start - recorded_s[0] < points["window"][0] - points["step"][0] / 2:
        start = recorded_s[0]
    if recorded_s[1] - end < points["window"][-1] - points["step"][-1] / 4:
        end = recorded_s[1]
    track = smooth(points[points["time"] < locking.time[0]] if locking else points)
    columns = np.array([track[name] for name in ("time", "frequency", "error", "amplitude")])
    if locking:
        end = locking.locked_at
        swings = [locking.time, locking.frequency, locking.frequency / 10, locking.amplitude]
        tail = np.column_stack(
            [swings, [end, 0, locking.frequency[-1] / 10, locking.amplitude[-1]]]
        )
        tail[3] *= gains[clearest]
        columns = np.hstack([columns, tail[:, -MAX_POINTS // 2 + 1 :]])
    time, frequency, error, amplitude = columns
    seconds = np.diff([start, *(time[1:] + time[:-1]) / 2, end])
    typical = _typical_hz(frequency, seconds * amplitude**2)
    # A sweep goes on to the mode's start and end, where no spectrum is centred.
    ends_hz = [typical, *_extrapolated(columns, start)]
    ends_hz += [0.0] if locking else _extrapolated(columns[:, ::-1], end)
    return Mode(
        label=label,
        frequency=typical,
        lowest_hz=min(float(np.min(frequency + 2 * error)), *ends_hz),
        highest_hz=max(float(np.max(frequency - 2 * error)), *ends_hz),
        start=float(start),
        end=float(end),
        locked_at=float(end) if locking else None,
        amplitude=float(np.sqrt(np.average(amplitude**2, weights=seconds))),
        prominence=float(10 * np.log10(np.average(track["prominence"], weights=track["step"]))),
        n_channels=max(int(pattern.stands_out.sum()), 1),
        channel=names[strongest],
        clearest=names[clearest],
        track=Track(*columns.tolist()),
    )


def _extrapolated(columns: Floats, to_s: float) -> list[float]:
    """Return the frequency just beyond the first points of a track, if these clearly sweep."""
    time, frequency, error, _ = columns[:, :SWEEP_POINTS]
    if len(time) < 3:
        return []
    weights = error**-2.0
    mean_s, mean_hz = (np.average(each, weights=weights) for each in (time, frequency))
    spread = np.sum(weights * (time - mean_s) ** 2)
    slope = np.sum(weights * (time - mean_s) * frequency) / spread
    is_clear = abs(slope) * np.sqrt(spread) > 4
    return [max(float(mean_hz + slope * (to_s - mean_s)), 0.0)] if is_clear else []


def clearest_channel(points: Points, pattern: Pattern) -> int:
    """Return the channel in which a track stands highest above the background."""
    if pattern.stands_out.any():
        return int(np.nanargmax(pattern.prominence))
    return int(points["channel"][np.argmax(points["prominence"])])


def _typical_hz(frequency: Floats, weights: Floats) -> float:
    """Return a track's median frequency, or that before its slowing if it all but stops."""
    top_hz = np.quantile(frequency, 0.9)
    is_used = frequency >= BEFORE_SLOWING * top_hz * (frequency[-1] < SLOWEST * top_hz)
    return _weighted_median(frequency[is_used], weights[is_used])


def _weighted_median(values: Floats, weights: Floats) -> float:
    order = np.argsort(values)
    middles = np.cumsum(weights[order]) - weights[order] / 2
    return float(np.interp(weights.sum() / 2, middles, values[order]))


def labelled_and_ordered(modes: list[Mode]) -> list[Mode]:
    """Label the harmonics among the modes, and return them all in the order of a `ModeList`.

    The pieces of one faint harmonic, or of one line of pick-up, become one entry.
    """
    modes = sorted(modes, key=lambda mode: mode.frequency)
    starts, ends = np.array([[mode.start, mode.end] for mode in modes]).reshape(-1, 2).T
    multiples = [
        [
            (i, multiple)
            for i in np.flatnonzero((starts < mode.end) & (mode.start < ends)).tolist()
            if (multiple := _multiple(mode, modes[i]))
        ]
        for mode in modes
    ]
    groups: dict[tuple[Label, int, int], list[Mode]] = {}
    lines: list[Mode] = []
    for number, (mode, options) in enumerate(zip(modes, multiples, strict=True)):
        base, multiple = max(options, key=lambda each: each[1], default=(number, 1))
        if mode.label == "pickup" or modes[base].label == "pickup":
            if not lines or mode.frequency - lines[-1].frequency > SAME_PICKUP * mode.frequency:
                lines.append(mode)
            groups.setdefault(("pickup", len(lines), 1), []).append(mode)
        else:
            label = "harmonic" if options else mode.label
            groups.setdefault((label, base, multiple), []).append(mode)
    labelled = [_as_one(parts, label) for (label, _, _), parts in groups.items()]
    return sorted(labelled, key=lambda mode: (get_args(Label).index(mode.label), -mode.amplitude))


def _as_one(parts: list[Mode], label: Label) -> Mode:
    """Return one entry for the pieces of a line. It has the place and size of the longest."""
    longest = max(parts, key=lambda part: part.end - part.start)
    mode = replace(longest, label=label, locked_at=longest.locked_at if label == "mode" else None)
    if len(parts) == 1:
        return mode
    columns = np.hstack([astuple(part.track) for part in parts])
    is_beyond = (columns[0] < longest.start) | (longest.end < columns[0])
    columns = np.hstack([astuple(longest.track), columns[:, is_beyond]])
    columns = columns[:, np.unique(columns[0], return_index=True)[1]]
    return replace(
        mode,
        lowest_hz=min(part.lowest_hz for part in parts),
        highest_hz=max(part.highest_hz for part in parts),
        start=min(part.start for part in parts),
        end=max(part.end for part in parts),
        track=Track(*columns[:, :: -(-columns.shape[1] // MAX_POINTS)].tolist()),
    )


def is_harmonic(mode: Mode, others: list[Mode]) -> bool:
    """Return whether a mode is a harmonic of any of the others."""
    return any(_multiple(mode, other) for other in others)


def _multiple(mode: Mode, fundamental: Mode) -> int | None:
    """Return the multiple of another's frequency that a mode keeps to, if it does."""
    life = mode.end - mode.start
    start, end = max(mode.start, fundamental.start), min(mode.end, fundamental.end)
    if end - start < HARMONIC_SHARE * life or mode.highest_hz < 1.5 * fundamental.lowest_hz:
        return None
    # A harmonic that shows only briefly is a faint one. Any other burst is there by chance.
    is_brief = life < (fundamental.end - fundamental.start) / 4
    if is_brief and (fundamental.label == "pickup" or mode.amplitude > fundamental.amplitude / 3):
        return None
    time, hz, error, _ = np.array(astuple(mode.track))
    base = fundamental.track
    base_hz = np.interp(time, base.time, base.frequency)
    base_error = np.interp(time, base.time, base.frequency_error)
    is_used = (start <= time) & (time <= end) & (base_hz > 0)
    if not is_used.any():
        return None
    multiple = round(np.median(hz[is_used] / base_hz[is_used]))
    apart = (hz - multiple * base_hz)[is_used]
    error = np.hypot(error, multiple * base_error)[is_used]
    tolerance = HARMONIC_TOLERANCE * hz[is_used].mean()
    follows = np.mean(np.abs(apart) <= tolerance + 3 * error) >= HARMONIC_SHARE
    is_centred = abs(np.median(apart)) <= tolerance + 3 * np.median(error) / np.sqrt(len(apart))
    return multiple if 2 <= multiple <= MAX_HARMONIC and follows and is_centred else None
