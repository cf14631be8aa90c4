"""Find the peaks in a signal's spectrograms, whose segments double in length from one to the next.

The shortest segments resolve a fast chirp, and the longest a mode of a few hundred hertz.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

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

NFFT = 128
HOP = NFFT // 4
LOBE = 2  # that of the Hann window
N_OCTAVES = 7
LONGEST_SEGMENT = NFFT << (N_OCTAVES - 1)
# A peak below this bin has no flank on its low side.
LOWEST_BIN = 4
# A decimated signal is flat up to this share of its Nyquist frequency.
FLAT_SHARE = 0.85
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
    from scipy import fft

    is_masked = np.isnan(signal)
    signal = np.where(is_masked, np.float32(0), signal)
    n_samples = signal.shape[1]
    # A mirror image on each end keeps the decimation from joining the two with a step.
    unit = 1 << N_OCTAVES
    length = unit * fft.next_fast_len(n_samples // unit + 17, real=True)
    before = (length - n_samples) // (2 * unit) * unit
    padded = np.pad(signal, ((0, 0), (before, length - n_samples - before)), "reflect")
    spectrum = fft.rfft(padded, norm="forward")
    for octave in range(N_OCTAVES):
        count = n_samples >> octave
        if count < NFFT:
            return
        if octave:
            n_bins = (length >> octave) // 2 + 1
            taper = np.interp(np.linspace(0, 1, n_bins), [FLAT_SHARE, 1], [1, 0]).astype("f4")
            signal = fft.irfft(spectrum[:, :n_bins] * taper, norm="forward")
            signal = signal[:, before >> octave :][:, :count]
        rate = fs / (1 << octave)
        power = _spectrogram(signal, rate)
        if is_masked.any():
            power[_segments(is_masked[:, :: 1 << octave][:, :count]).any(axis=2)] = 0
        top_bin = int(FLAT_SHARE * NFFT / 2) if octave else NFFT // 2
        bins = np.rint(np.arange(1, top_bin + 1) * rate / NFFT / bin_hz).astype(int)
        least = background[:, bins.clip(0, background.shape[1] - 1)] * (rate / NFFT > 1.5 * bin_hz)
        yield _peaks(power[:, :, 1 : top_bin + 1], rate, start_s, least.astype("f4"))


def _segments(signal: NDArray[Any]) -> NDArray[Any]:
    return sliding_window_view(signal, NFFT, axis=1)[:, ::HOP]


def _spectrogram(signal: Floats, fs: float) -> Floats:
    """Return the one-sided density of each segment without its mean, as (channel, segment, bin)."""
    from scipy import fft

    window = np.hanning(NFFT + 1)[:-1]
    window *= np.sqrt(2 / (fs * (window @ window)))
    spectra = fft.rfft(_segments(signal) * window.astype("f4"))
    spectra[..., 1] += spectra[..., 0] / 2  # Under this window a mean reaches bins 0 and 1 alone.
    power: Floats = np.abs(spectra)
    return np.square(power, out=power)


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
