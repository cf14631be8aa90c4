"""Find the peaks in a signal's spectrograms, whose segments double in length from one to the next.

The shortest segments resolve a fast chirp, and the longest a mode of a few hundred hertz.
"""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from delta.physics.peaks import (
    FLANK_WORTH,
    POINT,
    Floats,
    Integers,
    Lines,
    Points,
    as_points,
    flank_level,
    highest_of_each_line,
    joined,
    measure_lines,
    median,
    running_median,
    surprise,
)
from delta.spectral.stft import Stft

NFFT = 128
HOP = NFFT // 4
LOBE = 2  # that of the Hann window
N_OCTAVES = 7
LONGEST_SEGMENT = NFFT << (N_OCTAVES - 1)
# A peak below this bin has no flank on its low side.
LOWEST_BIN = 4
# The weights of the samples 1, 3, 5... places away in a filter that halves the band. A decimated
# signal is flat up to the bin below, where what is aliased is still 57 dB down.
HALF_BAND = (np.sinc(np.arange(1, 16, 2) / 2) / 2 * np.kaiser(33, 6.5)[17::2]).astype("f4")
TOP_FLAT_BIN = 48
# The number of points that noise gives in one segment of all the channels, on average.
POINTS_BY_CHANCE = 0.1
# Segments overlap, so a ridge has about this many independent points for each that it holds.
INDEPENDENT_SHARE = 0.5
# The steady background is measured in at most this many segments.
BACKGROUND_SEGMENTS = 96
# The chunks' spectra overstate the background up to this bin, where slow changes leak in.
LEAKY_BINS = 16
# Flanks that are this far above the steady background show a crash or a broadband burst.
DISTURBED = 3.0
# In this many octaves, a burst is told from a lasting line at the same frequency.
BURST_OCTAVES = 2
# Such a line's level is the median of this many segments, which span this many samples.
LEVEL_SEGMENTS = 8
LEVEL_SAMPLES = 2048
# A line is there if that is this far above the background. A burst is this far above the line.
LINE_LEVEL = 2.0
BURST_LEVEL = 8.0


class Excerpts(NamedTuple):
    """Equally long pieces of some channels' signals.

    Attributes
    ----------
    signal
        The pieces as (row, time). They are NaN where a channel is masked.
    channels
        Each row's channel.
    firsts
        Each row's first sample, counted from a common origin. It is a multiple of the hop of the
        last of the `octaves`.
    background
        Each row's usual density as (row, bin). With its finer bins, it tells a band of turbulence
        from a line where the shortest segments cannot.
    octaves
        The spectrograms to search. In octave k, a segment lasts `NFFT` << k samples.
    """

    signal: Floats
    channels: Integers
    firsts: Integers
    background: Floats
    octaves: range


def octave_peaks(
    excerpts: list[Excerpts], fs: float, start_s: float, bin_hz: float, n_channels: int
) -> Iterator[Points]:
    """Yield the peaks of each spectrogram in order of time, beginning with the shortest segments.

    `start_s` is the time of the excerpts' origin, and `bin_hz` the spacing of their background.
    Noise gives as few peaks as it should if up to `n_channels` of them cover the same time.
    """
    searches = (_peaks_of(each, fs, bin_hz, n_channels) for each in excerpts)
    for found in zip_longest(*searches, fillvalue=joined([])):
        points = joined(list(found))
        # A burst in some channels and a line in others must not hide each other.
        groups = 2 * np.rint(points["time"] / points["step"]).astype(int) + points["is_burst"]
        centres = points["frequency"] / points["bin_hz"]
        points = points[highest_of_each_line(groups, centres, points["prominence"])]
        points["time"] += start_s
        yield points


def _peaks_of(excerpts: Excerpts, fs: float, bin_hz: float, n_channels: int) -> Iterator[Points]:
    """Yield every row's peaks for each octave, with times from the origin."""
    signal = excerpts.signal
    is_masked = np.isnan(signal)
    has_masks = is_masked.any()
    if has_masks:
        signal = np.where(is_masked, 0, signal)
    # Single precision holds the squares of any signal once it is of order one.
    scale = np.maximum(signal.max(axis=1), -signal.min(axis=1))
    scale[scale == 0] = 1
    signal = (signal / scale[:, None]).astype("f4", copy=False)
    background = (excerpts.background / scale[:, None].astype(float) ** 2).astype("f4")
    first_s = excerpts.firsts / fs
    for octave in range(excerpts.octaves.stop):
        if octave:
            signal = _halve_rate(signal)
            is_masked = is_masked[:, ::2]
            fs /= 2
        if signal.shape[1] < NFFT:
            return
        if octave not in excerpts.octaves:
            yield joined([])
            continue
        bins = range(1, 1 + (TOP_FLAT_BIN if octave else NFFT // 2))
        power = _spectrogram(signal, fs, bins)
        if has_masks:
            ends = sliding_window_view(is_masked, NFFT, axis=1)[:, ::HOP, :: HOP // 2 - 1]
            power[ends.any(axis=2)] = 0
        nearest = np.rint(np.array(bins) * fs / NFFT / bin_hz).astype(int)
        is_known = (fs / NFFT > 1.5 * bin_hz) | (nearest > LEAKY_BINS)
        least = background[:, nearest.clip(0, background.shape[1] - 1)] * is_known
        stride = LEVEL_SAMPLES // LEVEL_SEGMENTS // (HOP << octave) * (octave < BURST_OCTAVES)
        points = _peaks(power, fs, np.log(n_channels * len(bins) / POINTS_BY_CHANCE), least, stride)
        rows = points["channel"]
        points["time"] += first_s[rows]
        points["amplitude"] *= scale[rows]
        points["channel"] = excerpts.channels[rows]
        yield points


def _halve_rate(signal: Floats) -> Floats:
    """Return every second sample, after a half-band filter that has no delay."""
    count = (signal.shape[1] + 1) // 2
    reach = len(HALF_BAND)
    halved = signal[:, ::2] / 2
    odd = np.empty(count + 2 * reach, signal.dtype)
    windows = sliding_window_view(odd[:-1], count)
    weights = np.append(HALF_BAND[::-1], HALF_BAND)
    for row, out in zip(signal, halved, strict=True):
        odd[:reach], odd[count:] = row[0], row[-1]
        odd[reach : reach + len(row) // 2] = row[1::2]
        out += np.einsum("kt,k->t", windows, weights)
    return halved


def _spectrogram(signal: Floats, fs: float, bins: range) -> Floats:
    """Return the one-sided density of each segment without its mean, as (channel, segment, bin)."""
    rows = np.arange(len(signal), dtype=np.int32)
    stft = Stft(fs, np.hanning(NFFT + 1)[:-1], HOP, "constant", rows, bins, "single")
    spectra = stft(signal)
    _, n_blocks, n_segments, _, lanes = spectra.coefficients.shape
    total = n_segments * (spectra.amplitude[:, : len(bins)] * spectra.scale[:, None]) ** 2
    power = np.empty((len(signal), n_segments, len(bins)), "f4")
    sums = np.empty(spectra.coefficients[0].size, "f4")
    # NumPy is slow over rows as short as a vector, so each vector is moved as a single item.
    vectors = sums.view(f"V{4 * lanes}").reshape(n_blocks, n_segments, 2)[:, :, 0].T
    for parts, scale, out in zip(spectra.coefficients, total.astype("f4"), power, strict=True):
        squares = np.square(parts.ravel())
        np.add(squares[:-lanes], squares[lanes:], out=sums[:-lanes])
        np.multiply(vectors.copy().view("f4")[:, : len(bins)], scale, out=out)
    return power


def _steady_background(power: Floats) -> tuple[Floats, float]:
    """Return the background as (channel, bin), and how many independent powers it is worth.

    A median over time ignores bursts, and one over frequency then ignores lasting lines.
    """
    stride = max(power.shape[1] // BACKGROUND_SEGMENTS, 2)
    some = np.sort(power[:, ::stride], axis=1)
    n_masked = np.count_nonzero(some[:, :, 0] == 0, axis=1)
    level = some[np.arange(len(some)), (n_masked + some.shape[1] - 1) // 2] / np.float32(np.log(2))
    smooth = running_median(level, 2 * LOBE)
    return np.where(smooth > 0, smooth, np.inf), 1.5 * some.shape[1]


def _lasting_level(power: Floats, stride: int, at: tuple[Integers, Integers, Integers]) -> Floats:
    """Return the power before or after some places in (channel, segment, bin), whichever is more.

    It is a median of every `stride`th segment, so a burst does not count but a lasting line does.
    """
    rows, segments, bins = at
    n_tiles = power.shape[1] // stride // LEVEL_SEGMENTS
    if n_tiles < 3:
        return np.zeros(len(rows))
    some = power[:, : n_tiles * LEVEL_SEGMENTS * stride : stride]
    tiles = median(some.reshape(len(power), n_tiles, LEVEL_SEGMENTS, -1).swapaxes(2, 3))
    tiles[:, :, 1:-1] = np.maximum(np.maximum(tiles[:, :, :-2], tiles[:, :, 2:]), tiles[:, :, 1:-1])
    own = segments // (stride * LEVEL_SEGMENTS)
    before, after = (tiles[rows, (own + side).clip(0, n_tiles - 1), bins] for side in (-1, 1))
    return np.asarray(np.maximum(before, after))


def _peaks(
    power: Floats, fs: float, floor: float, least_background: Floats, level_stride: int
) -> Points:
    """Return the peaks in a spectrogram that is (channel, segment, bin), from bin 1 on.

    A peak must have a `surprise` above `floor`. Bursts are marked unless
    `level_stride`, which is for `_lasting_level`, is zero.
    """
    n_channels, n_segments, n_bins = power.shape
    steady, n_steady = _steady_background(power)
    steady = np.maximum(steady, least_background)
    limit = np.float32(floor) * steady
    limit[:, : LOWEST_BIN - 1] = limit[:, -LOBE:] = np.inf
    spectra, bins = np.divmod(np.flatnonzero(power > limit[:, None]), n_bins)
    power = power.reshape(-1, n_bins)
    peak = power[spectra, bins]
    is_top = (peak >= power[spectra, bins - 1]) & (peak > power[spectra, bins + 1])
    spectra, bins, peak = spectra[is_top], bins[is_top], peak[is_top].astype(float)
    if not len(peak):
        return np.zeros(0, POINT)

    rows, segments = np.divmod(spectra, n_segments)
    flank = flank_level(power, spectra, bins, LOBE)
    is_disturbed = flank > DISTURBED * steady[rows, bins]
    background = np.maximum(steady[rows, bins], flank)
    worth = np.where(is_disturbed, 2 * FLANK_WORTH, max(n_steady, 2 * FLANK_WORTH))
    ratio = peak / background
    score = surprise(ratio, 1, worth) - floor
    found = np.flatnonzero(score > 0)
    lines = measure_lines(power, spectra[found], bins[found], background[found], LOBE)
    # Noise on the skirt of a lower line makes peaks too, whose centre is drawn towards it.
    is_line = 1 + lines.centre > LOWEST_BIN - 0.2
    found, lines = found[is_line], Lines(*(column[is_line] for column in lines))
    points = as_points(lines, 1, fs / NFFT)
    points["time"] = (segments[found] * HOP + NFFT / 2) / fs
    points["step"] = HOP / fs
    points["window"] = NFFT / fs
    points["prominence"] = ratio[found]
    points["score"] = INDEPENDENT_SHARE * score[found]
    points["channel"] = rows[found]
    if level_stride and len(found):
        at = rows[found], segments[found], bins[found]
        level = _lasting_level(power.reshape(n_channels, n_segments, n_bins), level_stride, at)
        is_on_line = level > LINE_LEVEL * steady[rows[found], bins[found]]
        points["is_burst"] = ~is_on_line | (peak[found] > BURST_LEVEL * level)
        on_line = is_on_line & points["is_burst"]  # The line is such a burst's background.
        points["prominence"][on_line] = peak[found][on_line] / level[on_line]
    return points
