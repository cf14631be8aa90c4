"""Find the peaks in a signal's spectrograms, whose segments double in length from one to the next.

The shortest segments resolve a fast chirp, and the longest a mode of a few hundred hertz.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from delta.physics.peaks import (
    FLANK_WORTH,
    POINT,
    Floats,
    Points,
    as_points,
    flank_level,
    highest_of_each_line,
    measure_lines,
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
# Flanks that are this far above the steady background show a crash or a broadband burst.
DISTURBED = 3.0


def octave_peaks(
    signal: Floats, fs: float, start_s: float, background: Floats, bin_hz: float
) -> Iterator[Points]:
    """Yield the peaks of each spectrogram in order of time, beginning with the shortest segments.

    `signal` is (channel, time) in single precision, and NaN where a channel is masked. `background`
    is its usual density as (channel, bin). With its bins of `bin_hz`, it tells a band of turbulence
    from a line where the shortest segments cannot.
    """
    is_masked = np.isnan(signal)
    has_masks = is_masked.any()
    if has_masks:
        signal = np.where(is_masked, np.float32(0), signal)
    for octave in range(N_OCTAVES):
        if octave:
            signal = _halve_rate(signal)
            is_masked = is_masked[:, ::2]
            fs /= 2
        if signal.shape[1] < NFFT:
            return
        bins = range(1, 1 + (TOP_FLAT_BIN if octave else NFFT // 2))
        power = _spectrogram(signal, fs, bins)
        if has_masks:
            ends = sliding_window_view(is_masked, NFFT, axis=1)[:, ::HOP, :: HOP // 2 - 1]
            power[ends.any(axis=2)] = 0
        nearest = np.rint(np.array(bins) * fs / NFFT / bin_hz).astype(int)
        least = background[:, nearest.clip(0, background.shape[1] - 1)] * (fs / NFFT > 1.5 * bin_hz)
        yield _peaks(power, fs, start_s, least.astype("f4"))


def _halve_rate(signal: Floats) -> Floats:
    """Return every second sample, after a half-band filter that has no delay."""
    count = (signal.shape[1] + 1) // 2
    reach = len(HALF_BAND)
    halved = signal[:, ::2] / 2
    odd = np.empty(count + 2 * reach, signal.dtype)
    pair = np.empty(count, signal.dtype)
    for row, out in zip(signal, halved, strict=True):  # One row at a time stays in cache.
        odd[:reach], odd[count:] = row[0], row[-1]
        odd[reach : reach + len(row) // 2] = row[1::2]
        for k, weight in enumerate(HALF_BAND):
            np.add(odd[reach + k :][:count], odd[reach - 1 - k :][:count], out=pair)
            pair *= weight
            out += pair
    return halved


def _spectrogram(signal: Floats, fs: float, bins: range) -> Floats:
    """Return the one-sided density of each segment without its mean, as (channel, segment, bin)."""
    rows = np.arange(len(signal), dtype=np.int32)
    stft = Stft(fs, np.hanning(NFFT + 1)[:-1], HOP, "constant", rows, bins, "single")
    spectra = stft(signal)
    n_segments = spectra.layout.n_segments
    power = np.empty((len(signal), n_segments, spectra.layout.n_blocks, spectra.layout.lanes), "f4")
    np.einsum("cbskl,cbskl->csbl", spectra.coefficients, spectra.coefficients, out=power)
    power = power.reshape(len(signal), n_segments, -1)[:, :, : len(bins)]
    total = n_segments * (spectra.amplitude[:, : len(bins)] * spectra.scale[:, None]) ** 2
    power *= total[:, None].astype("f4")
    return np.ascontiguousarray(power)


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


def _peaks(power: Floats, fs: float, start_s: float, least_background: Floats) -> Points:
    """Return the peaks in a spectrogram that is (channel, segment, bin), from bin 1 on."""
    n_channels, n_segments, n_bins = power.shape
    floor = np.log(n_channels * n_bins / POINTS_BY_CHANCE)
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
    points = as_points(lines, 1, fs / NFFT)
    points["time"] = start_s + (segments[found] * HOP + NFFT / 2) / fs
    points["step"] = HOP / fs
    points["window"] = NFFT / fs
    points["prominence"] = ratio[found]
    points["score"] = INDEPENDENT_SHARE * score[found]
    points["channel"] = rows[found]
    return points[highest_of_each_line(segments[found], lines.centre, ratio[found])]
