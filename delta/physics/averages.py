"""Average cross-spectra over time, and derive coherence, phase and correlation from the mean.

The order matters, because a mean of coherences or of phases is biased.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from delta.analysis.signal_info import bins_in_band
from delta.model.channels import Channels, Indices
from delta.model.segments import MIN_SEGMENTS, Segmenting, autocorrelation, significance
from delta.physics.segment_counts import SegmentCounter, SegmentRun
from delta.physics.usable_bins import NO_SPECTRUM, UsableBins
from delta.registry.analyses import DENSITY
from delta.spectral.cross import all_lags
from delta.spectral.signal import Floats, Mask
from delta.spectral.stft import sidedness

# The index of each pair's ref channel, and that of its cmp channel.
Pairs = tuple[Indices, Indices]

# Large arrays are worked through in pieces of this many values, to keep temporary arrays in cache.
PIECE_VALUES = 2**15
RANDOM_PHASE_RAD = np.pi / np.sqrt(3)  # The standard deviation of a uniformly random phase.


class BlockSpectra(NamedTuple):
    """The one-sided spectral densities of a chunk or other block, as means over its segments."""

    cross: NDArray[Any]  # (pair, frequency), with NaN for a pair that has a bad channel
    power: Floats  # (channel, frequency), perhaps over more frequencies than `cross`
    segments: Sequence[SegmentRun]
    scale: Floats | float = 1.0  # Each pair's S is its row of `cross` times this.


@dataclass(frozen=True, eq=False)
class Average:
    """The mean spectra of pairs of channels over one or more time windows.

    Attributes
    ----------
    channels
        The diagnostic's channels.
    ref, cmp
        The indices in `channels` of each pair's two channels.
    bins, bin_hz
        The numbers of the FFT bins that the spectra cover, and the width of a bin.
    segmenting
        How the samples were cut into segments.
    S, Sxx, Syy
        The cross-spectrum, and the auto-power of `ref` and of `cmp`. Each is (pair, frequency).
    n_segments
        For each pair, the number of segments in which both of its channels were good.
    n_effective
        For each pair, how many independent segments those overlapping segments are worth.
    usable
        Which bins of each channel passed the filters and stand above leakage.
    parts
        What separate stretches of time added to S, as (part, pair, frequency), if that was kept.
    whole
        The average over more frequencies that this one was cut from, if any.
    attributes
        What the spectra came from. Everything that is derived from them gets these as `attrs`.
    """

    channels: Channels
    ref: Indices
    cmp: Indices
    bins: range
    bin_hz: float
    segmenting: Segmenting
    S: NDArray[Any]
    Sxx: Floats
    Syy: Floats
    n_segments: NDArray[np.int64]
    n_effective: Floats
    usable: UsableBins
    parts: NDArray[Any] | None = None
    whole: "Average | None" = None
    attributes: dict[str, Any] = field(default_factory=dict)

    def within(self, band_hz: tuple[float, float] | None) -> Self:
        """Return the same average with only the frequencies in a band. None keeps all."""
        bins = bins_in_band(self.bins, self.bin_hz, band_hz, "band_hz")
        band = np.s_[:, bins.start - self.bins.start : bins.stop - self.bins.start]
        S, Sxx, Syy = self.S[band], self.Sxx[band], self.Syy[band]
        return replace(self, bins=bins, S=S, Sxx=Sxx, Syy=Syy, parts=None, whole=self.whole or self)

    @cached_property
    def is_usable(self) -> Mask:
        """Which bins passed the filters and stand above leakage, as (pair, frequency)."""
        is_usable = self.usable.alone(self.bins)
        return np.asarray(is_usable[self.ref] & is_usable[self.cmp])

    @cached_property
    def summed(self) -> NDArray[np.float32]:
        """Each bin's weight in a sum over the band: 1 or 0, or NaN for a pair that has no sum."""
        is_summed = self.usable.in_a_sum(self.bins)
        has_sum = np.where(self.reasons(in_a_sum=True) == "", 1, np.nan).astype(np.float32)
        return np.asarray((is_summed[self.ref] & is_summed[self.cmp]) * has_sum[:, None])

    def reasons(self, *, in_a_sum: bool = False) -> NDArray[np.str_]:
        """Return for each pair why the band has no bin to use, alone or in a sum, or else ""."""
        is_used = (self.usable.in_a_sum if in_a_sum else self.usable.alone)(self.bins)
        reasons = self.usable.reasons(self.bins, self.ref, self.cmp, is_used)
        return np.where(self.n_segments < MIN_SEGMENTS, NO_SPECTRUM, reasons)

    @property
    def gain(self) -> Floats:
        """The share of S that the preprocessing passed, as (pair, frequency)."""
        gain = self.usable.passed(self.bins)
        return np.asarray(np.sqrt(gain[self.ref] * gain[self.cmp]))

    @property
    def has_phase(self) -> Mask:
        """Which bins are far enough from 0 and Nyquist's frequency for their phase to be free."""
        bins = np.array(self.bins)
        return np.asarray(np.minimum(bins, self.segmenting.nfft / 2 - bins) >= self.segmenting.lobe)

    @property
    def shared(self) -> Floats:
        """The factor by which a delay of 0 to nfft samples lowers the coherence."""
        return autocorrelation(self.usable.window)

    @property
    def frequency(self) -> Floats:
        """The frequency of each bin, in Hz."""
        return np.array(self.bins) * self.bin_hz

    @property
    def cross_power(self) -> Floats:
        """The magnitude of S, as (pair, frequency)."""
        return np.asarray(np.abs(self.S))

    @property
    def ref_rms(self) -> Floats:
        """For each pair, the RMS of the part of `ref` that lies within the band."""
        return np.asarray(np.sqrt(self.Sxx.sum(axis=1) * self.bin_hz))

    @cached_property
    def coherence(self) -> Floats:
        """The coherence, not squared, as (pair, frequency)."""
        return _in_pieces(coherence_of, len(self.bins), self.S, self.Sxx, self.Syy)

    @property
    def phase(self) -> Floats:
        """The phase in rad, as (pair, frequency). It is positive where `cmp` lags `ref`."""
        return _in_pieces(phase_of, len(self.bins), self.S, self.coherence)

    @property
    def phase_error(self) -> Floats:
        """The phase's error in rad, as (pair, frequency). It is NaN in bins that are not usable."""
        error = _in_pieces(phase_error, len(self.bins), self.coherence, self.n_effective[:, None])
        error[~self.is_usable] = np.nan
        return error

    @property
    def significance(self) -> Floats:
        """For each pair, the coherence that unrelated signals stay below 95 % of the time."""
        return np.where(self.n_segments > 0, significance(self.n_effective), np.nan)

    @property
    def lag(self) -> Floats:
        """The lags of the correlation, in s."""
        return np.array(all_lags(self.segmenting.nfft)) / (self.bin_hz * self.segmenting.nfft)

    @property
    def correlation(self) -> Floats:
        """The cross-correlation of the signals' parts within the band, as (pair, lag)."""
        nfft = self.segmenting.nfft
        bins = self.bins
        factor = self.bin_hz / sidedness(bins, nfft) ** 2

        def transform(S: NDArray[Any], summed: Floats) -> Floats:
            two_sided = np.zeros((len(S), nfft // 2 + 1), complex)
            two_sided[:, bins.start : bins.stop] = S * (factor * summed)
            return np.fft.fftshift(np.fft.irfft(two_sided, nfft, norm="forward"), -1)

        return _in_pieces(transform, nfft, self.S, self.summed)

    @property
    def correlation_coefficient(self) -> Floats:
        """The correlation divided by the two signals' standard deviations within the band."""
        Sxx, Syy = (np.einsum("ij,ij->i", each, self.summed) for each in (self.Sxx, self.Syy))
        deviations = np.sqrt(Sxx) * np.sqrt(Syy) * self.bin_hz
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(self.correlation / deviations[:, None])

    def to_dataset(self, unit: str, ref_unit: str | None = None) -> xr.Dataset:
        """Return the spectra and all that follows from them, for signals that are in `unit`.

        `ref_unit` is that of a reference from outside the run, which has no position either.
        """
        dims = ("pair", "frequency")
        product = f"({unit})^2" if ref_unit is None else f"({ref_unit})({unit})"
        density = {"units": f"{product}/Hz"}
        names = np.array(self.channels.names)
        first = self.ref if ref_unit is None else self.cmp
        R, z = (self.channels.positions[:, first] + self.channels.positions[:, self.cmp]) / 2
        return xr.Dataset(
            {
                "cross_spectrum": (dims, self.S, density),
                "cross_power": (dims, self.cross_power, density),
                "coherence": (dims, self.coherence, {"units": "1"}),
                "cross_phase": (dims, self.phase, {"units": "rad"}),
                "phase_error": (dims, self.phase_error, {"units": "rad"}),
                "cross_correlation": (("pair", "lag"), self.correlation, {"units": product}),
                "ref_power": (dims, self.Sxx, {"units": DENSITY.format(ref_unit or unit)}),
                "cmp_power": (dims, self.Syy, {"units": DENSITY.format(unit)}),
            },
            {
                "frequency": ("frequency", self.frequency, {"units": "Hz"}),
                "lag": ("lag", self.lag, {"units": "s"}),
                "ref": ("pair", names[self.ref]),
                "cmp": ("pair", names[self.cmp]),
                "R": ("pair", R, {"units": "m"}),
                "z": ("pair", z, {"units": "m"}),
                "segments": ("pair", self.n_segments),
                "significance": ("pair", self.significance),
                "reason": ("pair", self.reasons(in_a_sum=True)),
            },
            self.attributes,
        )


def average_spectra(
    blocks: Iterable[BlockSpectra],
    channels: Channels,
    pairs: Pairs,
    bins: range,
    bin_hz: float,
    segmenting: Segmenting,
    window: Floats,
    order: NDArray[np.intp],
    *,
    power_bins: range | None = None,
    max_parts: int = 1,
) -> Average:
    """Average spectra over blocks, with each block's number of segments as its weight.

    Parameters
    ----------
    blocks
        The spectra of each block. They are taken one at a time, and are not kept.
    channels, pairs
        The diagnostic's channels, and the pairs of them that the result shall have.
    bins, bin_hz
        The numbers of the FFT bins that the spectra cover, and the width of a bin.
    segmenting, window
        How the samples were cut into segments, and the STFT's window.
    order
        For each row of a block's cross-spectra, the index of its pair in `pairs`. The rows may
        thus come in the order that is quickest to read, and pairs may be left out.
    power_bins
        The bins of the blocks' auto-powers, if they reach beyond `bins`. That shows what leaks in.
    max_parts
        The blocks are dealt out to this many `parts`, which are kept if there are several.

    Returns
    -------
    Average
        The mean of each pair over the blocks in which it is finite. It is NaN if those hold
        fewer than two segments, whose coherence would be 1. It knows of no filter.
    """
    ref, cmp = pairs
    power_bins = power_bins or bins
    band = slice(bins.start - power_bins.start, bins.stop - power_bins.start)
    cross_sums = np.zeros((max_parts, len(order), len(bins)), complex)
    n_blocks = 0
    power = MeanPower(len(channels), len(power_bins))
    Sxx, Syy = np.zeros((2, len(ref), len(bins)))
    counter = SegmentCounter(len(ref), segmenting, window)

    def good_rows(block: BlockSpectra) -> bytes:
        return np.isfinite(block.cross[:, 0] * block.scale).tobytes()

    # The set of good pairs seldom changes. While it stays the same, the powers are summed by
    # channel, which is far less work than summing them by pair.
    for mask, group in groupby(blocks, good_rows):
        is_good_row = np.frombuffer(mask, bool)
        good = order[is_good_row]
        power_sum = np.zeros((len(channels), len(power_bins)))
        runs: list[SegmentRun] = []
        for block in group:
            count = sum(run.n_segments for run in block.segments)
            weights = np.broadcast_to(block.scale * np.float64(count), len(order))
            for rows in _pieces(len(order), len(bins)):
                weighted = block.cross[rows] * weights[rows, None]
                weighted[~is_good_row[rows]] = 0
                cross_sums[n_blocks % max_parts, rows] += weighted
            n_blocks += 1
            power_sum += block.power * count
            runs += block.segments
        for rows in _pieces(len(good), len(bins)):
            Sxx[good[rows]] += power_sum[ref[good[rows]], band]
            Syy[good[rows]] += power_sum[cmp[good[rows]], band]
        is_good_pair = np.zeros(len(ref), bool)
        is_good_pair[good] = True
        counter.add(runs, is_good_pair)
        count = sum(run.n_segments for run in runs)
        power.add(power_sum / max(count, 1), count)

    parts = cross_sums = cross_sums[: max(n_blocks, 1)]
    if not np.array_equal(order, np.arange(len(ref))):
        parts = np.zeros((len(cross_sums), *Sxx.shape), complex)
        parts[:, order] = cross_sums
    n_segments, n_effective = counter.totals()
    weight = 1 / np.where(n_segments >= MIN_SEGMENTS, n_segments, np.nan)[:, None]
    for spectrum in (parts, Sxx, Syy):
        spectrum *= weight
    return Average(
        *(channels, ref, cmp, bins, bin_hz, segmenting),
        S=parts.sum(axis=0) if len(parts) > 1 else parts[0],
        Sxx=Sxx,
        Syy=Syy,
        n_segments=n_segments,
        n_effective=n_effective,
        usable=UsableBins(power_bins, power.mean(), np.ones((1, 1)), window, segmenting.lobe),
        parts=parts if len(parts) > 1 else None,
    )


class MeanPower:
    """Each channel's auto-power, as a mean over the blocks in which it is finite."""

    def __init__(self, n_channels: int, n_bins: int) -> None:
        self._total = np.zeros((n_channels, n_bins))
        self._n_segments = np.zeros((n_channels, 1))

    def add(self, power: Floats, n_segments: int) -> None:
        """Add a block's mean auto-power, as (channel, frequency)."""
        is_good = np.isfinite(power[:, :1])
        np.add(self._total, power * n_segments, out=self._total, where=is_good)
        self._n_segments += is_good * n_segments

    def mean(self) -> Floats:
        """Return the mean as (channel, frequency), with NaN for a channel that was never good."""
        return self._total / np.where(self._n_segments > 0, self._n_segments, np.nan)


def mean_power(blocks: Iterable[tuple[Floats, int]], shape: tuple[int, ...]) -> Floats:
    """Return the mean of blocks' auto-powers, each of which comes with its number of segments."""
    power = MeanPower(*shape)
    for block in blocks:
        power.add(*block)
    return power.mean()


def coherence_of(S: NDArray[Any], Sxx: Floats, Syy: Floats) -> Floats:
    """Return the coherence, not squared. It is NaN where a channel has no power."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(np.minimum(np.abs(S) / np.sqrt(Sxx) / np.sqrt(Syy), 1))


def phase_of(S: NDArray[Any], coherence: Floats) -> Floats:
    """Return the angle of a cross-spectrum in rad, with NaN where its coherence is undefined."""
    return np.where(np.isnan(coherence), np.nan, np.angle(S))


def phase_error(coherence: Floats, n_effective: Floats) -> Floats:
    """Return the error of one bin's cross-phase in rad, which covers the truth 68 % of the time."""
    return phase_interval(coherence, 1 - coherence**2, n_effective)


def phase_interval(coherence: Floats, noise: Floats, n_effective: Floats) -> Floats:
    """Return half the width of a phase's 68 % confidence interval, in rad.

    `noise` is the share of the power that is incoherent. For many segments the result is the usual
    sqrt(noise / 2n) / coherence. With few, the noise is itself uncertain, so Student's t applies.
    Where the coherence is not significant, the result is the spread of a random phase.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        freedom = 2 * np.maximum(n_effective - 1, 0.1)
        t = 1 + 1 / (2 * freedom) + 1 / (4 * freedom**2)  # Student's, at one normal deviation.
        sine = np.sqrt(noise) * (t / np.sqrt(freedom)) / coherence
        is_random = (coherence < significance(n_effective)) | (sine > 1)
        return np.where(is_random, RANDOM_PHASE_RAD, np.arcsin(sine))


def _pieces(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Yield slices that divide the rows of an array into pieces of about `PIECE_VALUES` values."""
    step = max(PIECE_VALUES // n_columns, 1)
    return (slice(first, first + step) for first in range(0, n_rows, step))


def _in_pieces(function: Callable[..., Floats], n_columns: int, *arrays: NDArray[Any]) -> Floats:
    """Return a function's result for each row of the arrays, computed a few rows at a time."""
    result = np.empty((len(arrays[0]), n_columns))
    for rows in _pieces(len(result), n_columns):
        result[rows] = function(*(array[rows] for array in arrays))
    return result
