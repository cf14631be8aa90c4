"""Narrow peaks in auto-power spectra, and the modes that they make from chunk to chunk."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numpy.typing import NDArray

from delta.spectral.signal import Floats

Integers = NDArray[np.intp]

FALSE_ALARMS = 0.01  # in a whole search through noise
CHANCE_TO_GO_ON = 1e-3  # that noise passes for a mode that is known to be there
LEAST_PROMINENCE = 1.5  # over the background, however well that is known
LEAST_RISE = 1.25  # over the lowest bin close by, on either side
BACKGROUND_LOBES = 4  # on either side
MAX_CHUNKS_MISSED = 2


@dataclass(frozen=True)
class Peaks:
    """Of (channel, bin) spectra. The window spreads a line `lobe` bins to either side."""

    excess: Floats
    prominence: Floats  # 0 but at a peak
    n_effective: float
    lobe: int

    @classmethod
    def of(cls, power: Floats, n_effective: float, lobe: int) -> "Peaks":
        from scipy.ndimage import median_filter, minimum_filter1d

        power, half = np.where(np.isfinite(power), power, 0), BACKGROUND_LOBES * lobe
        padded = np.pad(power, ((0, 0), (half, half)), "reflect")
        # As one long row, for which SciPy has a far quicker method.
        background = median_filter(padded.ravel(), 2 * half + 1).reshape(padded.shape)
        background = background[:, half:-half]
        size = lobe + 2
        lows = [
            minimum_filter1d(power, size, mode="nearest", origin=origin)
            for origin in (-(size // 2), (size - 1) // 2)
        ]
        is_peak = (power > LEAST_RISE * np.maximum(*lows)) & (background > 0)
        is_peak[:, 1:-1] &= (power[:, 1:-1] >= power[:, :-2]) & (power[:, 1:-1] > power[:, 2:])
        prominence = np.divide(power, background, np.zeros_like(power), where=is_peak)
        return cls(power - background, prominence, n_effective, lobe)

    def above(self, chance: float) -> NDArray[np.bool_]:
        return self.prominence > _threshold(chance, self.n_effective, self.lobe)

    def line(self, channels: Integers, bins: Integers) -> tuple[Floats, Floats]:
        """The power of the lines that peak there, in bins' worth, and the bins of their centres."""
        near = bins[:, None] + np.arange(-self.lobe, self.lobe + 1)
        inside = near.clip(0, self.excess.shape[1] - 1)
        excess = np.maximum(self.excess[channels[:, None], inside], 0) * (near == inside)
        return excess.sum(axis=1), np.average(near, axis=1, weights=excess)


@cache
def _threshold(chance: float, n_effective: float, lobe: int) -> float:
    """Noise over its own running median is nearly F-distributed."""
    from scipy.special import fdtri, gammaincinv

    n_background = n_effective * (2 * BACKGROUND_LOBES) * 2 / np.pi
    median = gammaincinv(n_effective, 0.5) / n_effective
    ratio = 1 / fdtri(2 * n_background, 2 * n_effective, chance) / median
    return float(max(ratio, LEAST_PROMINENCE))


class Track:
    """One mode. Its sums are by channel, over the chunks in which it stood out there."""

    def __init__(self, chunk: int, n_channels: int) -> None:
        self.first_chunk = self.last_chunk = chunk
        self.last_bin = self.n_missed = 0
        self.bins: set[int] = set()
        self._power, self._weighted_bin, self._counts, self._prominence = np.zeros((4, n_channels))

    @property
    def strongest(self) -> int:
        return int(np.argmax(self._power))

    @property
    def mean_power(self) -> float:
        return float(self._power[self.strongest] / self._counts[self.strongest])

    @property
    def clearest(self) -> int:
        return int(np.argmax(self._prominence))

    @property
    def bin(self) -> float:
        return float(self._weighted_bin[self.clearest] / self._power[self.clearest])

    @property
    def prominence(self) -> float:
        return float(self._prominence[self.clearest] / self._counts[self.clearest])

    @property
    def n_channels(self) -> int:
        return int(np.count_nonzero(self._counts))

    def covers(self, k: int, lobe: int) -> bool:
        return min(self.bins) - lobe <= k <= max(self.bins) + lobe

    def add(self, chunk: int, peaks: Peaks, k: int, channels: Integers, bins: Integers) -> None:
        power, centre = peaks.line(channels, bins)
        self._power[channels] += power
        self._weighted_bin[channels] += power * centre
        self._counts[channels] += 1
        self._prominence[channels] += peaks.prominence[channels, bins]
        self.bins.add(k)
        self.last_chunk, self.last_bin, self.n_missed = chunk, k, 0


@dataclass
class Tracker:
    """Takes the chunks in order."""

    n_spectra: int  # to be searched, each of one channel
    tracks: list[Track] = field(default_factory=list)
    _open: list[Track] = field(default_factory=list)

    def add(self, chunk: int, peaks: Peaks) -> None:
        n_channels, n_bins = peaks.prominence.shape
        is_found = peaks.above(FALSE_ALARMS / (self.n_spectra * n_bins))
        may_go_on = peaks.above(CHANCE_TO_GO_ON)
        for track in self._open:
            track.n_missed += 1
            near = track.clearest, slice(max(track.last_bin - 1, 0), track.last_bin + 2)
            is_found[near] |= may_go_on[near]
        left = np.where(is_found, peaks.prominence, 0)
        while left.any():
            k = int(np.argmax(left.max(axis=0)))
            first = max(k - peaks.lobe, 0)
            line = left[:, first : k + peaks.lobe + 1]
            channels = np.flatnonzero(line.any(axis=1))
            bins, line[...] = first + np.argmax(line[channels], axis=1), 0
            close = [t for t in self._open if t.n_missed and abs(t.last_bin - k) <= peaks.lobe]
            if not close:
                close = [Track(chunk, n_channels)]
                self.tracks += close
                self._open += close
            min(close, key=lambda t: abs(t.last_bin - k)).add(chunk, peaks, k, channels, bins)
        self._open = [track for track in self._open if track.n_missed <= MAX_CHUNKS_MISSED]

    def close(self) -> None:
        """At a gap in the recording."""
        self._open = []
