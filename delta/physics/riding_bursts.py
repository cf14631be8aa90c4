"""Tell a burst from a lasting line at the same frequency, such as a precursor from pick-up."""

import numpy as np

from delta.physics.peaks import Points, joined

# The line must be there this many times the burst's length before it, and after it.
LENGTHS_AWAY = 4
# Frequencies within this many of the burst's bins are the same to its short spectra.
SAME_BINS = 1.0


def split_off_bursts(ridges: list[Points], min_score: float) -> tuple[list[Points], list[Points]]:
    """Return the ridges of the bursts that lie on lasting lines, and all the others without them.

    Such a burst must have a ridge with a score of `min_score`.
    """
    lasting = joined([ridge for ridge in ridges if not ridge["is_burst"][0]])
    if not len(lasting):
        return [], ridges
    columns = np.array([lasting[name] for name in ("time", "frequency", "window")])
    columns = columns[:, np.argsort(columns[0])]
    longest_s = columns[2].max()
    riding = [
        ridge
        for ridge in ridges
        if ridge["is_burst"][0]
        and ridge["score"].sum() >= min_score
        and _is_on_line(ridge, columns, longest_s)
    ]
    starts, ends = np.array([ridge["time"][[0, -1]] for ridge in ridges]).T
    windows = np.array([ridge["window"][0] for ridge in ridges])
    bursts, others = [], list(ridges)
    for burst in riding:
        start, end = burst["time"][[0, -1]]
        low, high = burst["frequency"].min(), burst["frequency"].max()
        for i in np.flatnonzero((starts < end + windows / 2) & (start - windows / 2 < ends)):
            ridge = others[i]
            reach_hz = 2 * ridge["bin_hz"]
            is_in = (low - reach_hz < ridge["frequency"]) & (ridge["frequency"] < high + reach_hz)
            is_brief = ends[i] - starts[i] < 2 * (end - start) + 2 * burst["window"][0]
            if not is_brief or windows[i] > 4 * (end - start + burst["window"][0]):
                # This is the line, whose frequency the burst must not disturb.
                is_in &= np.abs(ridge["time"] - (start + end) / 2) < (end - start + windows[i]) / 2
                others[i] = ridge[~is_in]
            elif is_in.any():
                bursts.append(ridge)
                others[i] = ridge[:0]
    return bursts, [ridge for ridge in others if len(ridge)]


def _is_on_line(burst: Points, lasting: np.ndarray, longest_s: float) -> bool:
    """Return whether a line is there both before and after a burst.

    `lasting` has the rising times, the frequencies and the windows of all the lines' points.
    """
    start, end = burst["time"][[0, -1]]
    away_s = LENGTHS_AWAY * max(end - start, 4 * burst["window"][0])
    reach_s = 1.5 * (away_s + longest_s)
    first, stop = np.searchsorted(lasting[0], [start - reach_s, end + reach_s])
    time, frequency, window = lasting[:, first:stop]
    is_same = np.abs(frequency - burst["frequency"].mean()) < SAME_BINS * burst["bin_hz"][0]
    time, window = time[is_same], window[is_same]
    # A long spectrum that holds the burst is no evidence of the line.
    before, after = start - time - window / 2, time - window / 2 - end
    return all(
        np.any((gap > 0) & (np.abs(gap - away_s) < away_s / 2 + window)) for gap in (before, after)
    )
