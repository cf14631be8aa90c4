"""Find the ridges in some chunks, from their spectra and a few channels' samples."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np

from delta.model.segments import Segmenting
from delta.physics.chunk_spectra import ChunkSpectra
from delta.physics.octaves import Excerpts, octave_peaks
from delta.physics.peaks import (
    FLANK_BINS,
    Floats,
    Integers,
    Points,
    joined,
    median,
    peaks_in_mean_spectra,
    running_median,
)
from delta.physics.ridges import link, without_blurred_bursts

# A frequency is searched if the filters pass at least this share of their peak power there.
MIN_POWER_GAIN = 0.5
# The score that makes a ridge a mode. Each unit more makes a false one e times as rare.
MIN_SCORE = 14.0
# A ridge with less than this is not even used to lengthen a mode.
WEAK_SCORE = 4.0
# The number of points that noise gives in one mean spectrum of all the channels, on average.
POINTS_BY_CHANCE = 0.1
# A line that is this many standard deviations high is found in every chunk that has it.
CLEAR_LINE = 12.0
# A chunk whose power is uneven in time, as on the plasma's ramps, has a rougher spectrum than its
# segments promise. So a line that no other chunk has keeps only this share of its score.
LONE_LINE_SHARE = 0.5
# A hump that is this far above the median of so many lobes on either side is no background, but a
# mode whose frequency wanders.
MAX_HUMP = 3.0
HUMP_LOBES = 10
MAX_CHUNKS_MISSED = 2
MAX_SEGMENTS_MISSED = 6


@dataclass(frozen=True)
class RidgeSearch:
    """The search for ridges in the spectra and the samples of one run.

    Attributes
    ----------
    segmenting, bin_hz
        How the samples were cut into segments for the chunks' spectra, and the width of a bin.
    power_gain
        The share of the power that the filters pass, for each bin from zero to Nyquist.
    """

    segmenting: Segmenting
    bin_hz: float
    power_gain: Floats

    @cached_property
    def bands(self) -> list[range]:
        """The ranges of bins that pass the filters, and are wide enough to have a background."""
        is_passed = self.power_gain >= MIN_POWER_GAIN * self.power_gain.max()
        # The detrending empties zero frequency, and the Nyquist frequency has half the power.
        is_passed[[0, -1]] = False
        edges = np.flatnonzero(np.diff(is_passed, prepend=False, append=False)).reshape(-1, 2)
        return [range(start, stop) for start, stop in edges if stop - start > FLANK_BINS]

    def lines(self, spectra: ChunkSpectra, chunks: slice) -> Points:
        """Return the peaks in each of some chunks' spectra, in order of time and frequency."""
        parts = []
        # Only a stretch's last chunk can be shorter than the others.
        for n_effective, group in groupby(
            range(chunks.start, chunks.stop), spectra.n_effective.item
        ):
            first, *others = group
            power = spectra.power[first : first + 1 + len(others)]
            points = self._peaks(power, spectra.usual, n_effective)
            chunk = first + points["time"].astype(int)
            points["time"] = (spectra.start_s[chunk] + spectra.end_s[chunk]) / 2
            points["step"] = points["window"] = spectra.end_s[chunk] - spectra.start_s[chunk]
            parts.append(points[np.argsort(chunk, kind="stable")])
        return joined(parts)

    def faint_lines(self, spectra: ChunkSpectra, chunks: slice) -> Points:
        """Return the peaks in the mean spectrum of several chunks, each with the time it lasts."""
        power, n_effective = spectra.power[chunks], spectra.n_effective[chunks]
        # A noisy chunk must not outweigh the others, so each is divided by its own level.
        level = median(power[:, :, np.concatenate(self.bands)[::4]])
        is_good = level > 0
        counts = n_effective @ is_good
        # Only channels that are good for most of the time count, so that one number of segments
        # serves for all of them.
        is_good &= counts > counts.max() / 2
        if not is_good.any():
            return joined([])
        weights = np.divide(n_effective[:, None], level, np.zeros(level.shape), where=is_good)
        power = np.where(is_good[..., None], power, 0)
        with np.errstate(invalid="ignore"):
            mean = np.einsum("tc,tcb->cb", weights / weights.sum(axis=0), power)
        points = self._peaks(mean[None], mean, float(counts[is_good.any(axis=0)].min()))
        # A higher line shows in single chunks, which tell its times better.
        points = points[(points["prominence"] - 1) * np.sqrt(n_effective.max()) < CLEAR_LINE]
        for point in points:
            peak = power[:, point["channel"], round(point["frequency"] / self.bin_hz)]
            background = np.sum(peak * weights[:, point["channel"]]) / point["prominence"]
            shares = n_effective * is_good[:, point["channel"]] / counts[point["channel"]]
            ratio = peak * weights[:, point["channel"]] / background
            # The line lasts for the run of chunks in which it has over a third of its height.
            sums = np.append(0, np.cumsum(ratio - shares * (point["prominence"] + 2) / 3))
            first, stop = divmod(int(np.argmax(np.triu(sums - sums[:, None]))), len(sums))
            start_s, end_s = spectra.start_s[chunks][first], spectra.end_s[chunks][stop - 1]
            point["time"] = (start_s + end_s) / 2
            point["step"] = point["window"] = end_s - start_s
            point["amplitude"] /= np.sqrt(shares[first:stop].sum())
        return np.asarray(points)

    def _peaks(self, power: Floats, usual: Floats, n_effective: float) -> Points:
        return joined(
            [
                peaks_in_mean_spectra(
                    self._unfiltered(power[:, :, band.start : band.stop], band),
                    usual[:, band.start : band.stop],
                    n_effective,
                    self.segmenting.lobe,
                    self.bin_hz,
                    band.start,
                    POINTS_BY_CHANCE,
                )
                for band in self.bands
            ]
        )

    def _unfiltered(self, power: Floats, band: range) -> Floats:
        gain = self.power_gain[band]
        return power if (gain == 1).all() else power / gain

    def background(self, spectra: ChunkSpectra, channels: Integers) -> Floats:
        """Return the usual density of some channels without their lines, as (channel, bin)."""
        usual = spectra.usual[channels] / np.maximum(self.power_gain, MIN_POWER_GAIN / 2)
        usual, lobe = np.nan_to_num(usual), self.segmenting.lobe
        widely = running_median(usual[:, :: 2 * lobe], HUMP_LOBES // 2).repeat(2 * lobe, axis=1)
        widely = widely[:, : usual.shape[1]]
        return np.asarray(np.minimum(running_median(usual, 2 * lobe + 1), MAX_HUMP * widely))

    def ridges_in_samples(
        self, excerpts: list[Excerpts], fs: float, start_s: float, n_channels: int
    ) -> list[Points]:
        """Return the ridges in unfiltered samples. The arguments are those of `octave_peaks`."""
        ridges: list[Points] = []
        for points in octave_peaks(excerpts, fs, start_s, self.bin_hz, n_channels):
            points = points[self.is_passed(points["frequency"])]
            points = without_blurred_bursts(points, strong(ridges))
            for is_burst in (False, True):
                ridges += _ridges_of(points[points["is_burst"] == is_burst], MAX_SEGMENTS_MISSED)
        return ridges

    def is_passed(self, frequency: Floats) -> np.ndarray:
        """Return whether each frequency passes the filters, and is below the Nyquist frequency."""
        is_passed = np.zeros(len(self.power_gain) + 1, bool)
        for band in self.bands:
            is_passed[band] = True
        is_passed[0] = is_passed[1] and self.power_gain[0] >= MIN_POWER_GAIN * self.power_gain.max()
        return np.asarray(
            is_passed[np.rint(frequency / self.bin_hz).astype(int).clip(0, len(self.power_gain))]
        )


def strong(ridges: list[Points]) -> list[Points]:
    """Return the ridges that make a mode by themselves."""
    return [ridge for ridge in ridges if ridge["score"].sum() >= MIN_SCORE]


def ridges_of_lines(lines: Points) -> list[Points]:
    """Return the ridges that the lines of successive chunks form."""
    ridges = _ridges_of(lines, MAX_CHUNKS_MISSED)
    for ridge in ridges:
        if len(ridge) == 1:
            ridge["score"] *= LONE_LINE_SHARE
    return ridges


def _ridges_of(points: Points, max_missed: int) -> list[Points]:
    return [ridge for ridge in link(points, max_missed) if ridge["score"].sum() >= WEAK_SCORE]
