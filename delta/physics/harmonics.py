"""Find the harmonics of a lasting mode by their phase, which is a multiple of the mode's own.

They add up coherently over the mode's life, so one shows that is too faint to make a ridge.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from delta.physics.modes import Mode, Track
from delta.physics.patterns import CENTRE, CHANCE_IN_A_CHANNEL, Complex, demodulate
from delta.physics.peaks import Floats, surprise

MULTIPLES = (2, 3, 4)
# In a segment of this many periods, a mode leaks under 0.1 % of its amplitude into a harmonic.
SEGMENT_PERIODS = 8
MIN_SEGMENT = 256
MIN_SEGMENTS = 8
# A harmonic must have this share of the mode's amplitude.
MIN_SHARE = 0.01
# The mode's phase, and a harmonic's course in time, are measured in this many channels.
N_CHANNELS = 8


class Visit(NamedTuple):
    """A short part of a mode's life: its middle, the signal (channel, time), and the turns."""

    time_s: float
    signal: Floats
    turns: Floats

    def amplitudes(self, multiple: int) -> Complex:
        """Return the complex amplitudes at a multiple of the frequency, as (channel, segment)."""
        count = len(self.turns)
        wanted = max(SEGMENT_PERIODS * count / (self.turns[-1] - self.turns[0]), MIN_SEGMENT)
        length = count // max(int(count / wanted), 1)
        return demodulate(self.signal, multiple * self.turns, length, CENTRE)[:, :, 0]


def harmonics_of(
    mode: Mode, visits: list[Visit], prominence: Floats, names: list[str], multiples: list[int]
) -> Iterator[Mode]:
    """Yield those of the `multiples` of a mode that are there. `prominence` is the mode's own."""
    parts = [visit.amplitudes(1) for visit in visits]
    fundamental = np.concatenate(parts, axis=1)
    of_visit = np.repeat(np.arange(len(visits)), [part.shape[1] for part in parts])
    is_good = np.isfinite(fundamental).all(axis=1)
    count = len(of_visit)
    if count < MIN_SEGMENTS or not is_good.any():
        return
    clearest = np.flatnonzero(is_good)[np.argsort(-prominence[is_good])[:N_CHANNELS]]
    relative = np.mean(fundamental[clearest] * fundamental[clearest[0]].conj(), axis=1)
    wave = np.sum(relative.conj()[:, None] * fundamental[clearest], axis=0)
    sizes = np.bincount(of_visit, np.abs(wave)) / np.bincount(of_visit)

    for multiple in multiples:
        locked = np.concatenate([visit.amplitudes(multiple) for visit in visits], axis=1)
        locked = np.where(is_good[:, None], locked * np.exp(-1j * multiple * np.angle(wave)), 0)
        mean, variance = locked.mean(axis=1), locked.var(axis=1, ddof=1)
        ratio = np.divide(np.abs(mean) ** 2, variance, np.zeros(len(mean)), where=variance > 0)
        unlikely = surprise(count * ratio, 1, count - 1) + np.log(CHANCE_IN_A_CHANNEL)
        amplitude = np.sqrt(np.maximum(np.abs(mean) ** 2 - variance / count, 0)) * (unlikely > 0)
        if unlikely.max() < np.log(len(mean)) or amplitude.max() < MIN_SHARE * mode.amplitude:
            continue
        rows = np.argsort(-ratio)[: min(N_CHANNELS, np.sum(unlikely > 0))]
        course = np.sum((mean[rows].conj() / variance[rows])[:, None] * locked[rows], axis=0)
        levels, is_there = _levels(course / course.mean(), of_visit)
        times_s = [visit.time_s for visit in visits]
        # Between the visits it is taken to keep its proportion to the mode.
        own = np.interp(times_s, mode.track.time, mode.track.amplitude)
        own = sizes * own.sum() / sizes.sum()
        shares = np.interp(mode.track.time, times_s, amplitude.max() * levels / own)
        edges = [mode.start, *np.convolve(times_s, [0.5, 0.5], "valid"), mode.end]
        first, last = np.flatnonzero(is_there)[[0, -1]]
        start, end = float(edges[first]), float(edges[last + 1])
        if (track := _scaled(mode.track, multiple, shares, start, end)) is None:
            continue
        is_whole = len(track.time) == len(mode.track.time)
        low, high = min(track.frequency), max(track.frequency)
        yield Mode(
            label="harmonic",
            frequency=float(np.clip(multiple * mode.frequency, low, high)),
            lowest_hz=multiple * mode.lowest_hz if is_whole else low,
            highest_hz=multiple * mode.highest_hz if is_whole else high,
            start=start,
            end=end,
            locked_at=None,
            amplitude=float(amplitude.max() * np.sqrt(np.mean(levels[first : last + 1] ** 2))),
            prominence=float(10 * np.log10(1 + ratio.max())),
            n_channels=int(np.sum(unlikely > 0)),
            channel=names[np.argmax(amplitude)],
            clearest=names[np.argmax(ratio)],
            track=track,
        )


def _levels(course: np.ndarray, of_visit: np.ndarray) -> tuple[Floats, np.ndarray]:
    """Return each visit's mean of a course whose mean is 1, and whether the harmonic is there."""
    counts = np.bincount(of_visit)
    levels = np.bincount(of_visit, course.real) / counts
    errors = np.sqrt(np.mean(course.imag**2) / counts)
    is_absent = (levels < np.maximum(2 * errors, 0.1)) & (levels < 1 - 3 * errors)
    return np.maximum(levels, 0), ~is_absent


def _scaled(track: Track, multiple: int, shares: Floats, start: float, end: float) -> Track | None:
    """Return a harmonic's track between two times, or None if the mode's has no point there."""
    columns = np.array([track.time, track.frequency, track.frequency_error, track.amplitude])
    columns[1:3] *= multiple
    columns[3] *= shares
    columns = columns[:, (start <= columns[0]) & (columns[0] <= end)]
    return Track(*columns.tolist()) if columns.size else None
