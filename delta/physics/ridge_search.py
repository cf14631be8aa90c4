"""Find the ridges in some chunks, from their spectra and a few channels' samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from delta.model.segments import Segmenting
from delta.physics.octaves import NFFT, octave_peaks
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
MAX_CHUNKS_MISSED = 2
MAX_SEGMENTS_MISSED = 6
# A channel's samples are worth reading if its power rises by this many standard deviations.
MIN_RISE = 4.5
# A rise is seen well enough in a channel that has this many, or this share of the best channel's.
CLEAR_RISE = 20.0
CLEAR_SHARE = 0.8


@dataclass(frozen=True)
class ChunkSpectra:
    """The mean spectra of successive chunks.

    Attributes
    ----------
    power
        The density as (chunk, channel, bin), from zero frequency on. A masked channel is NaN.
    start_s, end_s
        Each chunk's times.
    n_effective
        The number of independent segments in each chunk.
    """

    power: Floats
    start_s: Floats
    end_s: Floats
    n_effective: Floats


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

    def lines(self, spectra: ChunkSpectra, chunk: int) -> Points:
        """Return the peaks in one chunk's spectra, in order of frequency."""
        points = self._peaks(spectra.power[chunk], spectra.n_effective[chunk])
        points["time"] = (spectra.start_s[chunk] + spectra.end_s[chunk]) / 2
        points["step"] = points["window"] = spectra.end_s[chunk] - spectra.start_s[chunk]
        return points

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
        points = self._peaks(mean, counts[is_good.any(axis=0)].min())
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
        return points

    def _peaks(self, power: Floats, n_effective: float) -> Points:
        return joined(
            [
                peaks_in_mean_spectra(
                    power[:, band.start : band.stop] / self.power_gain[band].astype(power.dtype),
                    n_effective,
                    self.segmenting.lobe,
                    self.bin_hz,
                    band.start,
                    POINTS_BY_CHANCE,
                )
                for band in self.bands
            ]
        )

    def background(self, spectra: ChunkSpectra, channels: Integers) -> Floats:
        """Return the usual density of some channels without their lines, as (channel, bin)."""
        power = spectra.power[:, channels] / np.maximum(self.power_gain, MIN_POWER_GAIN / 2)
        ordered = np.sort(power, axis=0)  # A masked chunk's NaN comes last.
        middle = np.maximum(np.isfinite(power[:, :, 0]).sum(axis=0) - 1, 0) // 2
        usual = np.nan_to_num(ordered[middle, np.arange(len(channels))])
        return running_median(usual, 2 * self.segmenting.lobe + 1)

    def channels_to_read(self, spectra: ChunkSpectra, lines: Points, count: int) -> Integers:
        """Return at most `count` channels that between them show all that stands out.

        That is each of the `lines`, and each band in which a chunk has more power than the others.
        """
        is_good = np.isfinite(spectra.power[:, :, 0]).any(axis=0)
        if is_good.sum() <= count // 2:
            return np.flatnonzero(is_good)
        rises = np.concatenate(list(self._rises(spectra)), axis=1)
        rises = rises[:, rises.max(axis=0) > MIN_RISE]
        wanted = np.minimum(CLEAR_SHARE * rises.max(axis=0, initial=0), CLEAR_RISE)
        is_clear = rises >= wanted

        chosen = [self._reddest(spectra)]
        # Half of the places are kept for bursts.
        lines = lines[lines["score"] > WEAK_SCORE]
        seen: list[float] = []
        for line in lines[np.argsort(-lines["prominence"])]:
            is_new = all(abs(line["frequency"] - other) > 2 * self.bin_hz for other in seen)
            if is_new and len(set(chosen)) < count // 2:
                chosen.append(line["channel"])
                seen.append(line["frequency"])
        is_open = ~is_clear[chosen].any(axis=0)
        while is_open.any() and len(set(chosen)) < count:
            chosen.append(int(np.argmax(rises[:, np.argmax(wanted * is_open)])))
            is_open &= ~is_clear[chosen[-1]]
        return np.unique(chosen)

    def _rises(self, spectra: ChunkSpectra) -> Iterator[Floats]:
        """Yield by how many standard deviations bands of some widths exceed their usual power.

        Each array is (channel, chunk and band).
        """
        for band in self.bands:
            power = spectra.power[:, :, band.start : band.stop]
            is_good = np.isfinite(power[:, :, :1])
            power = np.where(is_good, power, 0)
            with np.errstate(divide="ignore", invalid="ignore"):
                if len(power) > 1:
                    ratio = power / (power.sum(axis=0) - power) * (is_good.sum(axis=0) - 1)
                else:
                    shape = power / np.median(power, axis=2, keepdims=True)
                    ratio = shape / np.median(shape[:, is_good[0, :, 0]], axis=1, keepdims=True)
            ratio = ratio.astype("f4")
            ratio[~np.isfinite(ratio)] = 0
            # A change of a channel's gain or level is no burst.
            typical = np.sort(ratio[:, :, ::4], axis=2)[:, :, [len(band) // 12]]
            ratio /= np.maximum(typical, 1)
            for octave in range(1, 6):
                if ratio.shape[2] < 2:
                    break
                sums = (ratio[:, :, :-1] + ratio[:, :, 1:]) / 2
                # The cube root of a mean power is nearly Gaussian.
                n_powers = spectra.n_effective[:, None, None] * (2**octave + 1) / 2.2
                if octave % 2:
                    rises = (np.cbrt(sums) - 1) * (3 * np.sqrt(n_powers)).astype(sums.dtype)
                    yield rises.transpose(1, 0, 2).reshape(rises.shape[1], -1)
                ratio = sums[:, :, ::2]

    def _reddest(self, spectra: ChunkSpectra) -> int:
        """Return the best channel for a lasting mode that is too slow to be a line here."""
        lobe = self.segmenting.lobe
        low = spectra.power[:, :, 1 : lobe + 2].sum(axis=2)
        higher = spectra.power[:, :, 2 * lobe + 2 : 2 * lobe + 2 + FLANK_BINS].sum(axis=2)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = np.nan_to_num(low / higher, posinf=0)
        return int(np.argmax(np.median(ratio, axis=0)))

    def ridges_in_samples(
        self, signal: Floats, fs: float, start_s: float, channels: Integers, spectra: ChunkSpectra
    ) -> list[Points]:
        """Return the ridges in some channels' unfiltered `signal`, which is (channel, time)."""
        if signal.shape[1] < NFFT or not len(channels):
            return []
        # Single precision holds the squares of any signal once it is of order one.
        scale = np.fmax.reduce(np.abs(signal), axis=1, initial=0)
        scale[scale == 0] = 1
        ridges: list[Points] = []
        scaled = (signal / scale[:, None]).astype("f4", copy=False)
        background = self.background(spectra, channels) / scale[:, None].astype(float) ** 2
        for points in octave_peaks(scaled, fs, start_s, background, self.bin_hz):
            points["amplitude"] *= scale[points["channel"]]
            points["channel"] = channels[points["channel"]]
            points = points[self._is_passed(points["frequency"])]
            ridges += _ridges_of(
                without_blurred_bursts(points, strong(ridges)), MAX_SEGMENTS_MISSED
            )
        return ridges

    def _is_passed(self, frequency: Floats) -> np.ndarray:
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
    return _ridges_of(lines, MAX_CHUNKS_MISSED)


def _ridges_of(points: Points, max_missed: int) -> list[Points]:
    return [ridge for ridge in link(points, max_missed) if ridge["score"].sum() >= WEAK_SCORE]
