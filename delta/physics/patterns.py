"""Measure a track in every channel: its power there, and whether the channels are in phase."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.physics.peaks import FLANK_BINS, Floats, Points, median, median_over_mean, surprise

Complex = NDArray[np.complexfloating[Any, Any]]

# A line stands out in a channel if noise would reach it with less than this chance.
CHANCE_IN_A_CHANNEL = 1e-4
# Fewer channels are in phase too often by chance.
MIN_CHANNELS_IN_PHASE = 4
# "Everywhere" is this share of the good channels, which leaves room for a few faulty ones.
EVERYWHERE = 0.85
# Channels are in phase if they differ by no more than this many rad, beyond their noise.
PHASE_TOLERANCE = 0.1
# The background is measured this many bins from the line.
OFFSETS = np.array([0, -6, -4.5, -3, 3, 4.5, 6])
CENTRE = OFFSETS[:1]
# A steady line's power in segments of this length has under this many times the variance that noise
# gives it, apart from changes by this share.
STEADY_SEGMENT = 512
MAX_EXCESS_VARIANCE = 1.5
STEADY_SHARE = 0.1
LOWEST_STEADY = 8 / STEADY_SEGMENT  # A slower line, in turns a sample, has no flank on one side.
# A line is made by crashes if it keeps less than this share of its amplitude without them.
MIN_SHARE_WITHOUT_CRASHES = 0.4
STEP_SEGMENT_PERIODS = 12


class Pattern(NamedTuple):
    """A line in each channel. The arrays are NaN for a masked channel.

    Attributes
    ----------
    amplitude
        That of a sine with the line's power above the background.
    prominence
        The power at the line over that of the background.
    n_effective
        The number of independent segments that were measured.
    is_in_phase
        Whether all the channels have the line, with one phase.
    """

    amplitude: Floats
    prominence: Floats
    n_effective: float
    is_in_phase: bool

    @property
    def stands_out(self) -> NDArray[np.bool_]:
        """For each channel, whether the line is significant there."""
        unlikely = surprise(self.prominence, self.n_effective, 6 * self.n_effective)
        return np.asarray(unlikely > -np.log(CHANCE_IN_A_CHANNEL))


def turns_along(track: Points, time: Floats) -> Floats:
    """Return the phase of a track in turns, at evenly spaced times."""
    frequency = np.interp(time, track["time"], track["frequency"])
    return np.asarray(np.cumsum(frequency) * (time[1] - time[0]))


def demodulate(signal: Floats, turns: Floats, length: int, offsets: Floats = OFFSETS) -> Complex:
    """Return the complex amplitudes of a track and of its flanks, as (channel, segment, offset).

    `signal` is (channel, time), and `turns` the track's phase at those times. The segments have
    `length` samples, and do not overlap. The `offsets` from the track are in bins.
    """
    n_segments = len(turns) // length
    window = np.hanning(length + 2)[1:-1]
    shifts = np.exp(-2j * np.pi * np.outer(np.arange(length) / length, offsets))
    carrier = np.exp(-2j * np.pi * turns[: n_segments * length]).reshape(n_segments, length, 1)
    kernel = carrier * (shifts * 2 * window[:, None] / window.sum())
    kernel -= kernel.sum(axis=1, keepdims=True) * window[:, None] / window.sum()  # Ignore the mean.
    segments = signal[:, : n_segments * length].reshape(len(signal), n_segments, length)
    # A matrix product would wake the threads of BLAS, which then spin.
    rows = np.ascontiguousarray(kernel.view(float).transpose(0, 2, 1), signal.dtype)
    parts = np.einsum("cst,sot->cso", segments, rows)
    return np.ascontiguousarray(parts, float).view(complex)


def pattern_of_amplitudes(amplitudes: Complex) -> Pattern:
    """Return the pattern of what `demodulate` gives."""
    is_good = np.isfinite(amplitudes[:, :, 0])
    amplitudes = np.where(is_good[..., None], amplitudes, 0)
    counts = np.where(is_good.any(axis=1), is_good.sum(axis=1), np.nan)
    power = np.sum(np.abs(amplitudes) ** 2, axis=1) / counts[:, None]
    n_segments = amplitudes.shape[1]
    background = median(power[:, 1:]) / median_over_mean(n_segments)
    background[background == 0] = np.nan
    is_used = np.isfinite(background)

    line = amplitudes[is_used, :, 0] / np.sqrt(background[is_used, None])
    # Each channel is compared with the sum of the others, which shares none of its noise.
    weighted = line / np.sqrt(power[is_used, :1] / background[is_used, None])
    others = weighted.sum(axis=0) - weighted
    with np.errstate(divide="ignore", invalid="ignore"):
        cross = np.sum(line * others.conj(), axis=1) / np.linalg.norm(others, axis=1)
    is_in_phase = _are_in_phase(cross * np.sqrt(2), PHASE_TOLERANCE)
    amplitude = np.sqrt(np.maximum(power[:, 0] - background, 0))
    return Pattern(amplitude, power[:, 0] / background, n_segments, is_in_phase)


def in_phase_with(amplitudes: Complex, channel: int) -> Floats:
    """Return the part of each channel's amplitude in what `demodulate` gives that follows one's."""
    line = np.nan_to_num(amplitudes[:, :, 0])
    cross = np.mean(line * line[channel].conj(), axis=1).real
    return np.asarray(cross / np.sqrt(cross[channel] or 1))


def _are_in_phase(cross: Complex, tolerance: float) -> bool:
    """Return whether nearly all values are real and positive. Their parts have errors of 1."""
    is_real = (cross.real > 1.5) & (np.abs(cross.imag) < 2.5 + tolerance * cross.real)
    return len(cross) >= MIN_CHANNELS_IN_PHASE and bool(is_real.mean() >= EVERYWHERE)


def line_in_spectra(spectra: NDArray[Any], bins: range, lobe: int) -> NDArray[Any]:
    """Return a line's sum over `bins`, and the background in those, from spectra as (row, bin)."""
    offsets = lobe + np.arange(FLANK_BINS // 2)
    flanks = np.append(bins.start + lobe - 1 - offsets, bins.stop - lobe + offsets)
    flanks = flanks.clip(1, spectra.shape[1] - 1)
    level = median(spectra[:, flanks].real)
    if np.iscomplexobj(spectra):
        level = level + 1j * median(spectra[:, flanks].imag)
    return np.stack([spectra[:, bins].sum(axis=1), level * len(bins)])


def pattern_of_spectra(
    power: Floats, cross: NDArray[Any] | None, pairs: NDArray[Any], n_effective: float
) -> Pattern:
    """Return the pattern of a line, from the means of what `line_in_spectra` gives, times a bin.

    `cross` is that of the cross-spectra of the channels in `pairs`, which is (2, pair).
    """
    total, background = power
    with np.errstate(divide="ignore", invalid="ignore"):
        prominence = total / background
        is_in_phase = False
        if cross is not None:
            first, second = total[pairs]
            line = cross[0] - cross[1]
            variance = np.maximum(first * second - np.abs(line) ** 2, 0) / (2 * n_effective)
            scaled = line / np.sqrt(variance + 1e-6 * first * second)
            scaled = scaled[np.isfinite(scaled)]
            # Neighbours are nearly in phase in any long wave, so the whole row must be as well.
            is_level = abs(np.angle(np.sum(scaled))) < PHASE_TOLERANCE / 5
            is_in_phase = is_level and _are_in_phase(scaled, PHASE_TOLERANCE / 2)
    amplitude = np.sqrt(2 * np.maximum(total - background, 0))
    return Pattern(amplitude, prominence, n_effective, bool(is_in_phase))


def is_steady(signal: Floats, turns_per_sample: float) -> bool:
    """Return whether a line in one channel's signal varies no more than its noise explains."""
    length = STEADY_SEGMENT
    segments = signal[: len(signal) // length * length].reshape(-1, length)
    turns = turns_per_sample * np.arange(length)
    power = np.abs(demodulate(segments, turns, length, np.array([0, -4, 4]))[:, 0]) ** 2
    line, noise = power[:, 0], np.median(power[:, 1:]) / np.log(2)
    expected = noise * max(2 * line.mean() - noise, noise)
    return bool(line.var() < MAX_EXCESS_VARIANCE * expected + (STEADY_SHARE * line.mean()) ** 2)


def is_made_by_steps(signal: Floats, turns: Floats) -> bool:
    """Return whether a line in one channel's signal vanishes once its sudden steps are removed.

    Crashes that repeat make lines too, at their rate and its multiples.
    """
    size = max(int(len(turns) / (turns[-1] - turns[0]) / 8), 1)
    count = len(turns) // size
    means, turns = (each[: count * size].reshape(-1, size).mean(axis=1) for each in (signal, turns))
    steps = np.diff(means)
    steps -= np.median(steps)
    # This is 4 standard deviations of noise, and 4 amplitudes of a sine.
    is_sudden = np.abs(steps) > 6 * np.median(np.abs(steps))
    # A track's phase drifts off the line's, so the powers of shorter segments are added.
    length = len(steps) // max(int((turns[-1] - turns[0]) / STEP_SEGMENT_PERIODS), 1)
    both = np.array([np.where(is_sudden, 0, steps), steps])
    remaining, whole = np.linalg.norm(demodulate(both, turns[1:], length, CENTRE), axis=(1, 2))
    return bool(remaining < MIN_SHARE_WITHOUT_CRASHES * whole)
