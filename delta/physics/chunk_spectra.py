"""The mean spectra of successive chunks, and which channels' samples they say are worth reading."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from delta.physics.peaks import FLANK_BINS, Floats, Integers, Points, median

# A rise in power is followed up if it comes within this many standard deviations of the highest
# that noise gives.
BELOW_NOISE = 0.7
# A rise is seen well enough in a channel that has this many, or this share of the best channel's.
CLEAR_RISE = 20.0
CLEAR_SHARE = 0.75
# So is a line that is this far above its flanks, which lie this many lobes away.
CLEAR_LINE = 30.0
FLANKS = np.array([0, -3, -2, 2, 3])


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

    @cached_property
    def usual(self) -> Floats:
        """The median over the chunks, as (channel, bin). It is NaN for a channel that has none."""
        ordered = np.sort(self.power, axis=0)  # A masked chunk's NaN comes last.
        counts = np.isfinite(self.power[:, :, 0]).sum(axis=0)
        channels = np.arange(len(counts))
        return np.asarray(ordered[(counts - 1) // 2, channels] + ordered[counts // 2, channels]) / 2


def channels_of_lines(
    spectra: ChunkSpectra, lobe: int, lines: Points, chosen: list[int], count: int
) -> Integers:
    """Return the `chosen` channels, with up to `count` more so that they show each of the lines.

    The FFT window spreads a line over `lobe` bins to either side.
    """
    chosen, count = list(chosen), len(chosen) + count
    while len(lines) and len(chosen) < count:
        line = lines[np.argmax(lines["prominence"])]
        # A channel that is chosen already will do, if it has a fair share of the line.
        around = (round(line["frequency"] / line["bin_hz"]) + FLANKS * lobe).clip(
            0, spectra.usual.shape[1] - 1
        )
        power = spectra.power[spectra.start_s.searchsorted(line["time"]) - 1][chosen][:, around]
        enough = min(line["prominence"] * CLEAR_SHARE, CLEAR_LINE)
        if (
            not np.any(power[:, 0] > enough * median(power[:, 1:]))
            and line["channel"] not in chosen
        ):
            chosen.append(int(line["channel"]))
        lines = lines[np.abs(lines["frequency"] - line["frequency"]) > 2 * line["bin_hz"]]
    return np.array(sorted(chosen), int)


def places_of_bursts(
    spectra: ChunkSpectra, chunks: slice, bands: list[range], count: int
) -> list[tuple[int, int]]:
    """Return at most `count` pairs of a chunk and a channel, which may hold bursts.

    Between them they show each part of the `bands` of bins in which one of the `chunks` has more
    power than usual.
    """
    found = [each for band in bands for each in _rises(spectra, chunks, band)]
    rises, beyond_noise, chunk = (np.concatenate(each, -1) for each in zip(*found, strict=True))
    is_clear = rises >= np.minimum(CLEAR_SHARE * rises.max(axis=0), CLEAR_RISE)
    is_open = np.ones(len(chunk), bool)
    chosen: list[tuple[int, int]] = []
    while is_open.any() and len(chosen) < count:
        rise = np.argmax(np.where(is_open, beyond_noise, -np.inf))
        channel = int(np.argmax(rises[:, rise]))
        chosen.append((chunks.start + int(chunk[rise]), channel))
        is_open &= ~(is_clear[channel] & (chunk == chunk[rise]))
    return sorted(chosen)


def reddest_channel(usual: Floats, lobe: int) -> int:
    """Return the best channel for a lasting mode that is too slow to be a line in these spectra."""
    low = usual[:, 1 : lobe + 2].sum(axis=1)
    higher = usual[:, 2 * lobe + 2 : 2 * lobe + 2 + FLANK_BINS].sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return int(np.argmax(np.nan_to_num(low / higher, nan=-1, posinf=0)))


def _rises(
    spectra: ChunkSpectra, chunks: slice, band: range
) -> Iterator[tuple[Floats, Floats, Integers]]:
    """Yield the places in time and frequency with unusual power, for widths of 2, 8 and 32 bins.

    The first array is the rise in standard deviations, as (channel, place). The second is by how
    much each place's highest rise exceeds what noise gives, and the third is its chunk.
    """
    power = spectra.power[chunks, :, band.start : band.stop]
    usual = spectra.usual[:, band.start : band.stop]
    with np.errstate(divide="ignore", invalid="ignore"):
        if len(spectra.power) < 3:  # The other channels must then say what is usual.
            level = median(usual)[:, None]
            usual = level * np.nanmedian(usual / level, axis=0)
        ratio = (power / usual).astype("f4", copy=False)
    ratio[~np.isfinite(ratio)] = 0
    # A change of a channel's gain or level is no burst.
    ratio /= np.maximum(np.sort(ratio[:, :, ::4], axis=2)[:, :, [len(band) // 12]], 1)
    for octave in range(1, 6):
        if ratio.shape[2] < 2:
            return
        means = (ratio[:, :, :-1] + ratio[:, :, 1:]) / 2
        if octave % 2:
            # The cube root of a mean power is nearly Gaussian.
            scale = 3 * np.sqrt(spectra.n_effective[chunks, None] * (2**octave + 1) / 2.6)
            beyond_noise = (np.cbrt(means.max(axis=1)) - 1) * scale - _highest_of(means.size)
            chunk, place = np.nonzero(beyond_noise > -BELOW_NOISE)
            # A crash adds less power the higher the frequency, so its lowest place speaks for all.
            channel, lower = np.argmax(means[chunk, :, place], axis=1), np.maximum(place - 2, 0)
            own, below = (
                (means[chunk, channel, at] - 1) * usual[channel, (2 * at + 2) << octave >> 2]
                for at in (place, lower)
            )
            is_kept = (own > below) | ((place == 0) & (octave == 1))
            chunk, place = chunk[is_kept], place[is_kept]
            rises = (np.cbrt(means[chunk, :, place]) - 1) * scale[chunk]
            yield rises.T, beyond_noise[chunk, place], chunk
        ratio = means[:, :, ::2]


def _highest_of(count: int) -> float:
    """Return about the highest of this many values of Gaussian noise, in standard deviations."""
    return float(np.sqrt(2 * np.log(count) - np.log(4 * np.pi * np.log(count))))
