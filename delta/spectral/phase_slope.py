"""The delay between two channels, from the slope of their phase against frequency.

docs/maths.md describes the method. Within this module a slope is in rad per frequency bin, so a
slope of 2 pi is a delay of one segment.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.model.segments import Segmenting
from delta.spectral.broadband import (
    MIN_SHARE_OF_PEAK,
    broadest_feature,
    peak_of,
    running_median,
    widen,
)
from delta.spectral.signal import Floats, Mask

OVERSAMPLING = 8
# The coherence that weights a bin is smoothed over about this many segments times bins.
SMOOTHED_VALUES = 200
MIN_REACH = 3
# All the bins together must be this far above the noise, since many delays and bands are tried.
FEATURE_DEVIATIONS = 5.5
MIN_INCOHERENCE = 1e-6  # Below this value, 1 - coherence² is only rounding error.
OUTLIER_DEVIATIONS = 4
BEND_DEVIATIONS = 3.5
MAX_TRIMS = 3
# These shares of two corrections are added to the error: of trimming, and of the window's bias.
TRIM_UNCERTAINTY = 0.5
BIAS_UNCERTAINTY = 0.06
# In a single bin the bias is less sure, above all at a sharp edge of the spectrum.
BIN_BIAS_UNCERTAINTY = 0.25
MAX_LAG_SHARE = 0.28  # The bias is taken from lags of up to about this share of a segment.
MIN_KEPT_WEIGHT = 0.5
# For each bin on the line, at most this many coherent ones may lie off it.
MAX_DISCORDANT = 0.6
NORMAL_MEDIAN_ABS = 0.6745  # This is the median of |x| for a standard normal x.
MEDIAN_VARIANCE = np.pi / 2  # A median's variance is this many times that of a mean.

NOT_COHERENT = "too few frequencies are coherent"
NOT_A_LINE = "parts of the band have different delays: narrow it"
TOO_LONG = "the delay is too long for the segments: raise nfft"


class Delay(NamedTuple):
    """A delay and its standard deviation in s, or NaN and the reason."""

    seconds: float = np.nan
    error_s: float = np.nan
    reason: str = ""


@dataclass(frozen=True, eq=False)
class DelayFit:
    """Fits delays to spectra that were computed with one STFT.

    Attributes
    ----------
    bin_hz
        The width of a frequency bin.
    segmenting
        How the segments were cut, which says how much noise neighbouring bins share.
    shared
        The autocorrelation of the STFT's window at lags of 0 to nfft samples. A delay lowers the
        coherence by this factor.
    first_bin
        The number of the FFT bin with which the spectra begin.
    """

    bin_hz: float
    segmenting: Segmenting
    shared: Floats
    first_bin: int = 0

    def __call__(
        self,
        S: NDArray[Any],
        norm: Floats,
        is_usable: Mask,
        n_effective: float,
        parts: NDArray[Any] | None = None,
        is_broadband: Mask | None = None,
    ) -> Delay:
        """Return the delay of `cmp` behind `ref`, which is the phase's slope divided by 2 pi.

        Parameters
        ----------
        S, norm
            The pair's mean cross-spectrum and sqrt(Sxx Syy), in consecutive bins.
        is_usable
            Which of the bins may be used.
        n_effective
            The effective number of independent segments in the mean.
        parts
            What separate stretches of time added to S, as (part, frequency). If they disagree
            about the delay, as when one holds a burst, the error says so.
        is_broadband
            Which of the bins hold no line, usable or not. The window spreads all of those into
            the fit, which is corrected. By default only the usable ones are known.
        """
        k = np.flatnonzero(is_usable)
        if len(k) < self._min_bins:
            return Delay(reason=NOT_COHERENT)
        coherency = S[k] / norm[k]
        line = _Line.through(k, coherency)
        expected, smoothed_noise = self._smoothed_coherence(line, coherency, n_effective)
        is_along = (expected > 0) & (line.align(coherency).real > np.abs(coherency) / 2)
        if is_along.sum() < self._min_bins:
            return Delay(reason=NOT_COHERENT)
        variance = np.maximum(1 - expected**2, MIN_INCOHERENCE) / (2 * n_effective)
        line = line.refined(coherency, expected, is_along * expected**2 / variance, n_steps=1)
        bias = self._window_bias(line, S, is_usable if is_broadband is None else is_broadband)
        bias *= (expected > 0) / norm[k]
        coherency = coherency - 1j * bias * np.exp(1j * line.phase)
        variance += (BIN_BIAS_UNCERTAINTY * bias) ** 2
        fit = self._fit_robustly(line, coherency, expected, variance, smoothed_noise)
        if fit is None:
            return Delay(reason=NOT_COHERENT)
        line, is_kept, error, influence = fit

        aligned = line.align(coherency)
        noise = np.sqrt(self._variance_of_sum(line, is_kept.astype(float)) / (2 * n_effective))
        if aligned.real @ is_kept < FEATURE_DEVIATIONS * noise:
            return Delay(reason=NOT_COHERENT)
        off_line = np.abs(aligned - np.maximum(aligned.real, 0))
        threshold = max(3 / np.sqrt(2 * n_effective), MIN_SHARE_OF_PEAK * expected.max())
        if np.sum(~is_kept & (off_line > threshold)) > MAX_DISCORDANT * is_kept.sum():
            return Delay(reason=NOT_A_LINE)
        # A delay that is longer by one segment has the same phases, but loses more coherence.
        if expected[is_kept].mean() < self._shared_at(2 * np.pi - abs(line.slope)):
            return Delay(reason=TOO_LONG)
        if parts is not None and len(parts) > 1:
            error = _jackknife(line.align(parts[:, k] / norm[k]), influence, is_kept, error)
        error = float(np.hypot(error, BIAS_UNCERTAINTY * influence @ bias))
        seconds_per_slope = 1 / (2 * np.pi * self.bin_hz)
        return Delay(line.slope * seconds_per_slope, error * seconds_per_slope)

    @property
    def _min_bins(self) -> int:
        """One more than a single line covers, since its bins all have one phase."""
        return 2 * self.segmenting.lobe + 1

    def _shared_at(self, slope: float) -> float:
        nfft = self.segmenting.nfft
        lag, rest = divmod(min(abs(slope) / (2 * np.pi) * nfft, nfft - 1), 1)
        return float((1 - rest) * self.shared[int(lag)] + rest * self.shared[int(lag) + 1])

    def _variance_of_sum(self, line: "_Line", deviations: Floats) -> float:
        """Return the variance of a sum of the line's bins, after their phases were aligned."""
        in_place = np.zeros(line.k[-1] + 1)
        in_place[line.k] = deviations
        variance = deviations @ deviations
        for apart, leak in enumerate(self.segmenting.leaks, 1):
            shared = leak * max(np.cos(apart * line.slope), 0)
            variance += 2 * shared * (in_place[apart:] @ in_place[:-apart])
        return float(variance)

    def _smoothed_coherence(
        self, line: "_Line", coherency: NDArray[Any], n: float
    ) -> tuple[Floats, float]:
        """Return the coherence along the line (0 outside the broadest feature), and its error.

        A bin's own coherence would be too noisy a weight, and would favour modes.
        """
        reach = max(min(round(SMOOTHED_VALUES / n / 2), len(coherency) // 4), MIN_REACH)
        smoothed = running_median(line.align(coherency).real, reach)
        redundancy = 1 + 2 * sum(self.segmenting.leaks)
        noise = np.sqrt(MEDIAN_VARIANCE * redundancy / (2 * n * (2 * reach + 1)))
        is_in = broadest_feature(smoothed, noise)
        ceiling = min(peak_of(smoothed[is_in]), 1) if is_in.any() else 0
        return np.minimum(smoothed, ceiling) * is_in, float(noise)

    def _window_bias(self, line: "_Line", S: NDArray[Any], is_broadband: Mask) -> Floats:
        """Return what the window has added to the line's bins of S, in quadrature to the line.

        The true cross-correlation is even about the delay. The window tapers it, which adds an odd
        part, and so moves its peak towards zero lag. That part follows from the even one.
        """
        nfft = self.segmenting.nfft
        k = np.flatnonzero(is_broadband)
        phase = line.phase[0] + line.slope * (k - line.k[0])
        along = (S[k] * np.exp(-1j * phase)).real
        even = np.fft.irfft(np.interp(np.arange(nfft // 2 + 1), self.first_bin + k, along), nfft)
        lags = np.fft.fftfreq(nfft, 1 / nfft)
        delay = line.slope / (2 * np.pi) * nfft
        before, after = (
            np.interp(np.abs(lags + each), np.arange(len(self.shared)), self.shared)
            for each in (-delay, delay)
        )
        # Long lags hold only noise, and would spread each bin's over all the others.
        taper = np.exp(-((lags / (MAX_LAG_SHARE * nfft)) ** 4))
        odd = even * taper * (before - after) / np.maximum(before + after, MIN_INCOHERENCE)
        return np.fft.rfft(odd).imag[self.first_bin + line.k]

    def _fit_robustly(
        self,
        line: "_Line",
        coherency: NDArray[Any],
        expected: Floats,
        variance: Floats,
        noise: float,
    ) -> "tuple[_Line, Mask, float, Floats] | None":
        """Fit the line without the bins that stray from it, or return None if too few remain.

        Return the line, its bins, the slope's error, and the slope's change per unit of each
        bin's aligned imaginary part.
        """
        is_kept = expected > 0
        weight = expected**2 / variance
        line = line.refined(coherency, expected, weight)
        for _ in range(2):
            deviations = np.abs(line.align(coherency).imag) / np.sqrt(variance)
            typical = np.sort(deviations[is_kept])[is_kept.sum() // 2] / NORMAL_MEDIAN_ABS
            is_outlier = is_kept & (deviations > OUTLIER_DEVIATIONS * max(typical, 1))
            if not is_outlier.any():
                break
            is_kept &= ~widen(is_outlier, 1)
            if is_kept.sum() < self._min_bins:
                return None
            line = line.refined(coherency, expected, weight * is_kept)

        # A weak second feature at one end of the band bends the phase, and no single bin shows it.
        redundancy = self._variance_of_sum(line, is_kept.astype(float)) / is_kept.sum()
        untrimmed = line.slope
        for trims_left in range(MAX_TRIMS, -1, -1):
            residual = line.residual(coherency, expected)
            bend, is_beyond = _largest_bend(line.k, residual, weight * is_kept)
            bend /= np.sqrt(redundancy)
            rest = is_kept & ~is_beyond
            is_heavy = weight @ rest > MIN_KEPT_WEIGHT * weight.sum()
            is_enough = is_heavy and rest.sum() >= 2 * self._min_bins
            if bend < BEND_DEVIATIONS or not trims_left or not is_enough:
                break
            is_kept = rest
            line = line.refined(coherency, expected, weight * is_kept)

        weight = weight * is_kept
        from_centre = line.k - weight @ line.k / weight.sum()
        influence = from_centre * is_kept * expected / variance
        # Noise that happens to lie along the line has raised its own weight, but tells nothing.
        strength = np.minimum(line.align(coherency).real, 2 * expected) - noise**2 / np.maximum(
            expected, noise
        )
        curvature = influence * from_centre @ strength
        if curvature <= 0:
            return None
        influence /= curvature
        chi2 = weight @ residual**2 / max(is_kept.sum() - 2 * redundancy, 1)
        scale = max(chi2, bend**2 if bend >= BEND_DEVIATIONS else 1)
        error = np.sqrt(scale * self._variance_of_sum(line, influence * np.sqrt(variance)))
        return (
            line,
            is_kept,
            float(np.hypot(error, TRIM_UNCERTAINTY * (line.slope - untrimmed))),
            influence,
        )


class _Line(NamedTuple):
    """A phase that rises by `slope` from bin to bin, given at the bin numbers `k`."""

    k: NDArray[np.intp]
    slope: float
    phase: Floats

    @classmethod
    def through(cls, k: NDArray[np.intp], coherency: NDArray[Any]) -> "_Line":
        """Return the line along which the bins add up best. Nothing needs to be unwrapped."""
        in_place = np.zeros(OVERSAMPLING << int(k[-1]).bit_length(), complex)
        in_place[k] = coherency
        sums = np.fft.fft(in_place)
        best = int(np.argmax(np.abs(sums)))
        slope = 2 * np.pi * ((best / len(sums) + 0.5) % 1 - 0.5)
        return cls(k, slope, np.angle(sums[best]) + slope * k)

    def align(self, coherency: NDArray[Any]) -> NDArray[Any]:
        """Return the bins with the line's phase taken off, so that those on it are real."""
        return np.asarray(coherency * np.exp(-1j * self.phase))

    def residual(self, coherency: NDArray[Any], expected: Floats) -> Floats:
        """Return each bin's phase above the line, to first order."""
        return np.asarray(self.align(coherency).imag / np.where(expected > 0, expected, np.inf))

    def refined(
        self, coherency: NDArray[Any], expected: Floats, weight: Floats, n_steps: int = 3
    ) -> "_Line":
        """Return the line after some Newton steps of weighted least squares."""
        share = weight / weight.sum()
        from_centre = self.k - share @ self.k
        leverage = share * from_centre / (share @ from_centre**2)
        line = self
        for _ in range(n_steps):
            relative = line.align(coherency) / np.where(expected > 0, expected, np.inf)
            residual = relative.imag
            curvature = float(leverage * from_centre @ relative.real)
            tilt = float(leverage @ residual) / max(curvature, 0.7)
            phase = line.phase + share @ residual + tilt * from_centre
            line = _Line(self.k, line.slope + tilt, phase)
        return line


def _largest_bend(k: NDArray[np.intp], residual: Floats, weight: Floats) -> tuple[float, Mask]:
    """Find the end of the band whose bins together stray farthest from the fitted line.

    Return that distance in standard deviations of independent bins, and the bins of that end.
    """
    total = weight.sum()
    from_centre = k - weight @ k / total
    below = np.cumsum(weight)
    variance = below - below**2 / total
    variance -= np.cumsum(weight * from_centre) ** 2 / (weight @ from_centre**2)
    bends = np.abs(np.cumsum(weight * residual)) / np.sqrt(np.maximum(variance, 1e-4 * total))
    last = int(np.argmax(bends))
    is_below = np.arange(len(k)) <= last
    return float(bends[last]), is_below if 2 * below[last] < total else ~is_below


def _jackknife(aligned: NDArray[Any], influence: Floats, is_kept: Mask, error: float) -> float:
    """Return the error from leaving out each part in turn, if that is larger beyond its noise."""
    shares = aligned.real @ is_kept
    pulls = aligned.imag @ influence
    pulls -= pulls.sum() * shares / shares.sum()
    freedom = max(int(np.count_nonzero(shares)) - 1, 1)
    variance = pulls @ pulls * (freedom + 1) / freedom
    is_larger = variance > error**2 * (1 + np.sqrt(2 / freedom))
    return float(np.sqrt(variance)) if is_larger else error
