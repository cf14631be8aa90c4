"""Follow a slowing mode from one swing to the next, and find when it stops turning.

The last few periods before a mode locks are too unequal to make a peak in any spectrum.
"""

from typing import NamedTuple

import numpy as np

from delta.physics.peaks import Floats, Points

# A swing may be this much smaller than the last. A coil's signal shrinks with the frequency.
MIN_SWING_SHARE = 0.4
# A swing must exceed the noise by this many standard deviations.
MIN_SWING_SIGMAS = 4.0
# Each half period may be up to this many times as long as the last.
MAX_SLOWING = 2.6
MIN_SWINGS = 5
# The slowing is measured over this many swings.
FIT_SWINGS = 8
# Swings that stray further from a steady slowing are those of noise, or of another mode.
MAX_MISFIT_TURNS = 0.2
# The swings' frequency may differ by this factor from that of the track which they continue.
MAX_JUMP = 1.4
# A mode has locked if, at that rate, it had no more than this many turns left when last seen.
MAX_TURNS_LEFT = 1.5
# By then it must be under this share of its highest frequency, unlike a chirp that ends in noise.
SLOWEST = 0.35


class Locking(NamedTuple):
    """The time at which a mode stops, and its frequency and amplitude at each swing until then."""

    locked_at: float
    time: Floats
    frequency: Floats
    amplitude: Floats

    def continues(self, track: Points) -> bool:
        """Return whether a track ends with these swings' frequency, and well before they stop.

        Otherwise the swings are another mode's, such as the fundamental of a harmonic.
        """
        time, hz = track["time"][-4:], track["frequency"][-4:]
        # A long spectrum cannot follow the last of a slowing, so the trend before it counts too.
        trend = np.polyfit(time[:-1] - time[-1], hz[:-1], 1)[1] if len(time) > 2 else hz[-1]
        ratios = np.array([hz[-1], trend]) / np.interp(time[-1], self.time, self.frequency)
        is_near = np.any((ratios > 1 / MAX_JUMP) & (ratios < MAX_JUMP))
        return bool(is_near and self.locked_at > time[-1] + 1 / hz[-1])


def follow_to_lock(
    signal: Floats, fs: float, start_s: float, hz: float, highest_hz: float
) -> Locking | None:
    """Return how a mode locks that has the frequency `hz` at the start of one channel's signal.

    Return None if it fades while it still turns, or if the signal ends or is masked first.
    `highest_hz` is the highest frequency that it has ever had.
    """
    signal = signal[: np.argmin(np.append(np.isfinite(signal), False))]
    if not len(signal):
        return None
    extremes, swings = _swings(signal, fs / hz / 2)
    if len(swings) < MIN_SWINGS or fs / np.diff(extremes)[-2:].sum() > SLOWEST * highest_hz:
        return None
    # Under a steady slowing, the phase is a parabola in time whose top is the locking.
    last = extremes[-FIT_SWINGS - 1 :] - extremes[-1]
    counted = np.arange(1 - len(last), 1) / 2
    curvature, rate, turns = parabola = np.polyfit(last, counted, 2)
    if np.std(counted - np.polyval(parabola, last)) > MAX_MISFIT_TURNS:
        return None
    if curvature >= 0 or turns - rate**2 / (4 * curvature) > MAX_TURNS_LEFT:
        return None
    stop = extremes[-1] + max(-rate / (2 * curvature), 0)
    if stop - last[-2] > len(signal):
        return None
    time = start_s + (extremes[1:] + extremes[:-1]) / (2 * fs)
    return Locking(start_s + stop / fs, time, fs / np.diff(extremes) / 2, swings / 2)


def _swings(signal: Floats, half_period: float) -> tuple[Floats, Floats]:
    """Return the positions of successive maxima and minima, and the differences between them."""
    sums = np.append(0, np.cumsum(signal - signal[0]))
    extremes: list[float] = []
    values: list[float] = []
    position, sign = 0.0, 1
    while True:
        # A mean over 0.6 of a half period passes 86 % of the mode, and little of its harmonics.
        width = max(round(0.6 * half_period), 1)
        first = round(position + 0.4 * half_period)
        # The next extreme of the same sign lies three half periods on, unless the mode speeds up.
        stop = min(round(position + MAX_SLOWING * half_period), len(signal) - width)
        if stop - first < 3:
            break
        starts = np.arange(max(first - width // 2, 0), stop - width // 2)
        means = sign * (sums[starts + width] - sums[starts]) / width
        top = _first_top(means, abs(values[-1] - values[-2]) / 3 if len(values) > 1 else np.inf)
        if top in (0, len(means) - 1) and extremes:
            break
        value = sign * means[top] / np.sinc(0.3)
        if len(values) > 1:
            swing = sign * (value - values[-1])
            noise = _noise(signal[first:stop], width)
            if swing < max(
                MIN_SWING_SHARE * abs(values[-1] - values[-2]), MIN_SWING_SIGMAS * noise
            ):
                break
        position = starts[top] + (width - 1) / 2
        if len(extremes) > 1:
            half_period = (half_period + 2 * (position - extremes[-1])) / 3
        extremes.append(position)
        values.append(value)
        sign = -sign
    return np.array(extremes), np.abs(np.diff(values))


def _first_top(values: Floats, drop: float) -> int:
    """Return where the values are highest, before they first fall back by `drop`."""
    fallen = np.flatnonzero(np.maximum.accumulate(values) - values > drop)
    return int(np.argmax(values[: fallen[0]] if len(fallen) else values))


def _noise(signal: Floats, width: int) -> float:
    """Return the error of a difference of two means of `width` samples, from their scatter."""
    part = max(width // 4, 1)
    means = signal[: len(signal) // part * part].reshape(-1, part).mean(axis=1)
    if len(means) < 6:
        return 0.0
    # Third differences hold little of the mode, and 20 times the variance of the noise.
    return float(1.48 * np.median(np.abs(np.diff(means, 3))) * np.sqrt(2 * part / width / 20))
