"""What a shot has been like so far, against which each new chunk is measured."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from delta.spectral.signal import Floats

Mask = NDArray[np.bool_]

# Each chunk makes up this share of the running average.
NEW_SHARE = 0.25
# A channel whose level rises by this share within a chunk sees the plasma being formed.
MAX_RISE = 0.25
# A step is the change between two stretches of this length.
STEP_S = 5e-4
MIN_STEP_STRETCHES = 8
# What has happened this often in so many chunks is routine.
ROUTINE_COUNT = 3
RECENT_CHUNKS = 24


class Background:
    """The running average of a positive quantity with a row for each channel, such as its power."""

    def __init__(self) -> None:
        self._average: Floats | None = None
        self._last: Floats = np.empty(0)

    def ratio(self, values: Floats, is_usable: Mask) -> Floats:
        """Return a chunk's values over the background, and then add them to it.

        The background is at least the last chunk's, so a change counts only once. A channel that
        was not usable before gets 1, and one that is not usable now gets 0.
        """
        values = np.where(is_usable[:, None], values, np.nan)
        average = values if self._average is None else self._average
        is_new = np.isnan(average)
        average = np.where(is_new, values, average)
        background = average if self._average is None else np.fmax(average, self._last)
        self._average = average + NEW_SHARE * (values - average)
        self._last = values
        ratio: Floats = np.divide(
            values, background, out=np.zeros_like(values), where=background > 0
        )
        ratio[~is_usable] = 0
        return ratio


class Routine:
    """The level that some numbers have reached again and again of late, as at each sawtooth."""

    def __init__(self) -> None:
        self._recent: deque[Floats] = deque(maxlen=RECENT_CHUNKS)

    def level(self, values: Floats) -> Floats | None:
        """Return the level before these values, or None if none came. Then remember them."""
        recent = np.array(self._recent)
        self._recent.append(values)
        place = min(ROUTINE_COUNT, (len(recent) + 1) // 2)  # Of a few, it is the median.
        return np.asarray(np.sort(recent, axis=0)[-place]) if place else None


class Steps:
    """Finds sudden changes of each channel's level, in traces with points `point_s` apart."""

    def __init__(self, point_s: float, n_points: int) -> None:
        longest = max(n_points // MIN_STEP_STRETCHES, 1)
        self._width = min(max(round(STEP_S / point_s), 1), longest)
        self.delay = 2 * self._width - 1
        self._background = Background()
        self._tail: Floats | None = None

    def __call__(self, trace: Floats, is_usable: Mask, *, follows_on: bool) -> Floats:
        """Return the squared step at each time over its usual size, as (channel, time).

        There is a time for each of the trace's points, and a step shows `delay` points late.
        `follows_on` says whether the trace continues the previous one.
        """
        width = self._width
        trace = np.where(is_usable[:, None], trace, np.nan)
        tail, self._tail = self._tail, trace[:, 1 - 4 * width :]
        n_points = trace.shape[1]
        if follows_on and tail is not None:
            trace = np.hstack([tail, trace])
        if trace.shape[1] < 4 * width:
            return np.zeros((len(trace), n_points))
        centred = np.nan_to_num(trace - trace[:, -1:])
        sums = np.cumsum(np.pad(centred, ((0, 0), (1, 0))), axis=1)
        stretches = sums[:, width:] - sums[:, :-width]
        n_steps = stretches.shape[1] - 3 * width
        a, b, c, d = (stretches[:, i * width : i * width + n_steps] for i in range(4))
        # The outer stretches take out the trend, so a ramp or slow hum is no step.
        squares = np.square(c - b - (d - a) / 3)
        squares[np.isnan(trace[:, 0]), : 4 * width] = 0
        mean = squares.mean(axis=1, keepdims=True)
        ratio = self._background.ratio(mean, is_usable)
        squares *= np.divide(ratio, mean, out=np.zeros_like(mean), where=mean > 0)
        return np.pad(squares, ((0, 0), (max(n_points - n_steps, 0), 0)))


def is_forming(trace: Floats) -> Mask:
    """Return for each channel whether its level, which is measured from zero, is still rising."""
    n_points = max(trace.shape[1] // MIN_STEP_STRETCHES, 1)
    start, end = trace[:, :n_points].mean(axis=1), trace[:, -n_points:].mean(axis=1)
    return np.asarray(np.abs(end) - np.abs(start) > MAX_RISE * np.abs(end))
