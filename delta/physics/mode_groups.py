"""Relates a run's modes to its crashes and to each other: precursors, and bursts that repeat."""

from bisect import bisect_left

from delta.physics.events.event_list import Event
from delta.physics.modes import Mode

MAX_PRECURSOR_S = 0.05
# A precursor ends at its crash, within a quarter of its own length and within these limits.
MIN_TOLERANCE_S = 5e-4
MAX_TOLERANCE_S = 2e-3
# Frequencies within this ratio of each other count as the same.
SAME_FREQUENCY = 1.15
# A mode repeats another only if their lengths are within this ratio.
SAME_LENGTH = 5.0


def find_precursors(modes: list[Mode], events: list[Event]) -> dict[Event, Mode]:
    """Return the strongest short mode that ends at each crash, for the crashes that have one.

    The modes are ordered by falling amplitude, and the events by time.
    """
    times = [event.time for event in events]
    precursors: dict[Event, Mode] = {}
    for mode in modes:
        length_s = mode.end - mode.start
        if mode.locked_at is not None or length_s > MAX_PRECURSOR_S:
            continue
        tolerance_s = min(max(length_s / 4, MIN_TOLERANCE_S), MAX_TOLERANCE_S)
        first = bisect_left(times, max(mode.end - tolerance_s, mode.start + length_s / 2))
        near = events[first : bisect_left(times, mode.end + tolerance_s)]
        if event := min(near, key=lambda event: abs(event.time - mode.end), default=None):
            precursors.setdefault(event, mode)
    return precursors


def group_repeats(modes: list[Mode]) -> list[list[Mode]]:
    """Group the modes that come again at about one frequency, and keep their order."""
    groups: list[list[Mode]] = []
    for mode in modes:
        if group := next((each for each in groups if _repeats(mode, each)), None):
            group.append(mode)
        else:
            groups.append([mode])
    return groups


def is_sweeping(mode: Mode) -> bool:
    """Return whether a mode ends at a clearly different frequency from the one it starts at."""
    low_hz, high_hz = sorted((mode.track.frequency[0], mode.track.frequency[-1]))
    return high_hz > SAME_FREQUENCY * low_hz and mode.highest_hz > SAME_FREQUENCY * mode.lowest_hz


def _repeats(mode: Mode, group: list[Mode]) -> bool:
    first = group[0]
    return (
        mode.locked_at is None
        and first.locked_at is None
        and _are_within(mode.frequency, first.frequency, SAME_FREQUENCY)
        and _are_within(mode.end - mode.start, first.end - first.start, SAME_LENGTH)
        and all(mode.end <= other.start or other.end <= mode.start for other in group)
    )


def _are_within(a: float, b: float, ratio: float) -> bool:
    return max(a, b) <= ratio * min(a, b)
