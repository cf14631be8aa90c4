"""Find narrow peaks in auto-power spectra, and join them into tracks from chunk to chunk."""

from dataclasses import dataclass, field
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from delta.spectral.signal import Floats

Integers = NDArray[np.intp]

# The expected number of false modes in a whole search through noise.
FALSE_ALARMS = 0.01
# The chance that noise in one bin continues a track. It is far higher than the chance of starting
# one, because the mode is already known to be there.
FALSE_CONTINUATION_CHANCE = 1e-3
# A peak must exceed the background by this factor, however well the background is known.
MIN_PROMINENCE = 1.5
# A peak must exceed the lowest bin close by, on either side, by this factor.
MIN_RISE = 1.25
# The background is the median over this many main lobes on either side of a bin.
BACKGROUND_LOBES = 4
MAX_CHUNKS_MISSED = 2


@dataclass(frozen=True)
class Peaks:
    """The local maxima of the channels' auto-power spectra, measured against their background.

    Attributes
    ----------
    excess
        The power minus the background, as (channel, bin).
    prominence
        The power over the background at each peak, and 0 elsewhere, as (channel, bin).
    n_effective
        The number of independent segments that the spectra are a mean of.
    lobe
        How many bins to either side the FFT window spreads a line.
    """

    excess: Floats
    prominence: Floats
    n_effective: float
    lobe: int

    @classmethod
    def find(cls, power: Floats, n_effective: float, lobe: int) -> Self:
        """Find the peaks in (channel, bin) spectra. A channel that is NaN has none."""
        from scipy.ndimage import median_filter, minimum_filter1d

        power = np.where(np.isfinite(power), power, 0)
        margin = BACKGROUND_LOBES * lobe
        padded = np.pad(power, ((0, 0), (margin, margin)), "reflect")
        # The channels are filtered as one long row, for which SciPy has a far quicker method.
        background = median_filter(padded.ravel(), 2 * margin + 1).reshape(padded.shape)
        background = background[:, margin:-margin]
        size = lobe + 2
        side_minima = [
            minimum_filter1d(power, size, mode="nearest", origin=origin)
            for origin in (-(size // 2), (size - 1) // 2)
        ]
        is_peak = (power > MIN_RISE * np.maximum(*side_minima)) & (background > 0)
        is_peak[:, 1:-1] &= (power[:, 1:-1] >= power[:, :-2]) & (power[:, 1:-1] > power[:, 2:])
        prominence = np.divide(power, background, np.zeros_like(power), where=is_peak)
        return cls(power - background, prominence, n_effective, lobe)

    def significant(self, chance: float) -> NDArray[np.bool_]:
        """Return a mask of the peaks that noise would reach with less than the given chance."""
        return self.prominence > _threshold(chance, self.n_effective, self.lobe)

    def measure_lines(self, channels: Integers, bins: Integers) -> tuple[Floats, Floats]:
        """Return the excess power, summed over bins, and the centre bin of each given peak."""
        lobes = bins[:, None] + np.arange(-self.lobe, self.lobe + 1)
        clipped = lobes.clip(0, self.excess.shape[1] - 1)
        excess = np.maximum(self.excess[channels[:, None], clipped], 0) * (lobes == clipped)
        return excess.sum(axis=1), np.average(lobes, axis=1, weights=excess)


@cache
def _threshold(chance: float, n_effective: float, lobe: int) -> float:
    """Return the prominence that noise exceeds with the given chance.

    The ratio of noise to its own running median is nearly F-distributed.
    """
    from scipy.special import fdtri, gammaincinv

    n_background = n_effective * (2 * BACKGROUND_LOBES) * 2 / np.pi
    median = gammaincinv(n_effective, 0.5) / n_effective
    ratio = 1 / fdtri(2 * n_background, 2 * n_effective, chance) / median
    return float(max(ratio, MIN_PROMINENCE))


class Track:
    """One spectral line, followed over chunks.

    Each channel has its own sums, over the chunks in which the line stood out in that channel.
    """

    def __init__(self, chunk: int, n_channels: int) -> None:
        self.first_chunk = self.last_chunk = chunk
        self.last_bin = 0
        self.n_missed = 0  # chunks since the line was last seen
        self._bins: set[int] = set()
        self._power, self._weighted_bin, self._counts, self._prominence = np.zeros((4, n_channels))

    @property
    def strongest(self) -> int:
        """The index of the channel in which the line has most power."""
        return int(np.argmax(self._power))

    @property
    def mean_power(self) -> float:
        """The line's excess power in the strongest channel, summed over bins, in a mean chunk."""
        return float(self._power[self.strongest] / self._counts[self.strongest])

    @property
    def clearest(self) -> int:
        """The index of the channel in which the line stands highest above the background."""
        return int(np.argmax(self._prominence))

    @property
    def centre_bin(self) -> float:
        """The line's mean centre in the clearest channel, as a fractional bin."""
        return float(self._weighted_bin[self.clearest] / self._power[self.clearest])

    @property
    def prominence(self) -> float:
        """The mean ratio of the peak to the background, in the clearest channel."""
        return float(self._prominence[self.clearest] / self._counts[self.clearest])

    @property
    def n_channels(self) -> int:
        """The number of channels in which the line has stood out."""
        return int(np.count_nonzero(self._counts))

    def covers(self, peak_bin: int, lobe: int) -> bool:
        """Return whether a bin is within `lobe` bins of the range that the line has moved over."""
        return min(self._bins) - lobe <= peak_bin <= max(self._bins) + lobe

    def add(
        self, chunk: int, peaks: Peaks, peak_bin: int, channels: Integers, bins: Integers
    ) -> None:
        """Extend the track by a line at `peak_bin`, which peaks at `bins` in `channels`."""
        power, centre = peaks.measure_lines(channels, bins)
        self._power[channels] += power
        self._weighted_bin[channels] += power * centre
        self._counts[channels] += 1
        self._prominence[channels] += peaks.prominence[channels, bins]
        self._bins.add(peak_bin)
        self.last_chunk = chunk
        self.last_bin = peak_bin
        self.n_missed = 0


@dataclass
class Tracker:
    """A builder of tracks from the peaks of successive chunks.

    `n_spectra` is the number of channels times the number of chunks that will be searched. It sets
    the threshold at which a peak starts a track.
    """

    n_spectra: int
    tracks: list[Track] = field(default_factory=list)
    _active: list[Track] = field(default_factory=list)

    def add(self, chunk: int, peaks: Peaks) -> None:
        """Give each line of the next chunk to the nearest active track, or start a new track."""
        n_channels, n_bins = peaks.prominence.shape
        is_accepted = peaks.significant(FALSE_ALARMS / (self.n_spectra * n_bins))
        may_continue = peaks.significant(FALSE_CONTINUATION_CHANCE)
        for track in self._active:
            track.n_missed += 1
            nearby = track.clearest, slice(max(track.last_bin - 1, 0), track.last_bin + 2)
            is_accepted[nearby] |= may_continue[nearby]

        # The most prominent peak that remains makes one line with all peaks within a lobe of it.
        remaining = np.where(is_accepted, peaks.prominence, 0)
        while remaining.any():
            peak_bin = int(np.argmax(remaining.max(axis=0)))
            first_bin = max(peak_bin - peaks.lobe, 0)
            line = remaining[:, first_bin : peak_bin + peaks.lobe + 1]
            channels = np.flatnonzero(line.any(axis=1))
            bins = first_bin + np.argmax(line[channels], axis=1)
            line[...] = 0
            # A track takes one line in each chunk, and has missed none once it has taken it.
            distances = {t: abs(t.last_bin - peak_bin) for t in self._active if t.n_missed}
            nearest = min(distances, key=distances.__getitem__, default=None)
            if nearest is None or distances[nearest] > peaks.lobe:
                nearest = Track(chunk, n_channels)
                self.tracks.append(nearest)
                self._active.append(nearest)
            nearest.add(chunk, peaks, peak_bin, channels, bins)
        self._active = [track for track in self._active if track.n_missed <= MAX_CHUNKS_MISSED]

    def end_tracks(self) -> None:
        """End all active tracks, so that later peaks start new ones."""
        self._active = []
