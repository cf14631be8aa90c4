"""Preprocessing steps that estimate the noise from the samples: wavelet shrinkage and the SVD."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from threadpoolctl import threadpool_limits

from delta.spectral.signal import Floats, Signal

# This is the median of |x| for a standard normal x.
NORMAL_MEDIAN_ABS = 0.6744897501960817


@dataclass(frozen=True)
class Shrinkage:
    """A step that denoises each channel by thresholding its wavelet coefficients.

    Attributes
    ----------
    wavelet
        The wavelet's name in PyWavelets.
    levels
        The depth of the decomposition. It is reduced if the samples are too few for it.
    method
        The rule for the threshold. BayesShrink (Chang, Yu and Vetterli, 2000) uses
        sigma² / sqrt(mean(detail²) - sigma²) at each level. VisuShrink (Donoho and Johnstone,
        1994) uses sigma * sqrt(2 ln n), where n is the number of samples in the chunk.
    mode
        Both modes zero a coefficient below the threshold. "soft" also moves the others towards
        zero by the threshold.
    sigma
        The noise's standard deviation in the signal's unit, or None to estimate it for each
        channel from the finest details.
    """

    wavelet: str
    levels: int
    method: Literal["BayesShrink", "VisuShrink"]
    mode: Literal["soft", "hard"]
    sigma: float | None
    decimation = 1

    @property
    def margin(self) -> int:
        """The number of samples that this step needs on each side of a chunk.

        It covers the coarsest wavelet's length, and the shift that keeps all chunks on one grid.
        """
        import pywt

        return int(pywt.Wavelet(self.wavelet).dec_len << self.levels)

    def __call__(self, signal: Signal, keep: int, threads: int = 1) -> Signal:
        """Return the denoised signal, with up to `keep` samples of margin for later steps."""
        import pywt

        wanted = signal.reach(keep + self.margin)
        off_grid = (signal.core.start - signal.offset - wanted.start) % 2**self.levels
        can_align = wanted.start + off_grid <= signal.reach(keep).start
        # Start on the grid that all chunks share, unless that drops samples that must be kept.
        signal = signal.cut(wanted[off_grid:] if can_align else wanted)
        centre = signal.inner.mean(axis=1, dtype=float)
        with np.errstate(invalid="ignore", divide="ignore"):
            x = signal.samples - centre[:, None]
            levels = min(self.levels, pywt.dwt_max_level(x.shape[1], self.wavelet))
            coarse, *details = pywt.wavedec(x, self.wavelet, level=levels)
            if details:
                sigma = self._noise_sigma(details[-1], signal.gain)
                details = [self._shrink(detail, sigma, len(signal.core)) for detail in details]
            x = pywt.waverec([coarse, *details], self.wavelet)[:, : x.shape[1]]
            denoised = replace(signal, samples=x, origin=signal.origin - centre)
        return denoised.cut(denoised.reach(keep))

    def _noise_sigma(self, finest: Floats, gain: Floats) -> Floats:
        """Return the noise's deviation in the unit of the raw samples, with shape (channel, 1)."""
        if self.sigma is not None:
            return np.asarray(self.sigma / np.abs(gain[:, None]))
        # Like scikit-image, leave out the exact zeros that a digitiser's equal samples give.
        medians = [np.median(row[row != 0]) if row.any() else 0 for row in np.abs(finest)]
        return np.array(medians, float)[:, None] / NORMAL_MEDIAN_ABS

    def _shrink(self, detail: Floats, sigma: Floats, n_samples: int) -> Floats:
        """Threshold the detail coefficients of one level, which have shape (channel, time)."""
        if self.method == "VisuShrink":
            threshold = sigma * np.sqrt(2 * np.log(n_samples))
        else:
            excess = np.maximum(np.mean(detail**2, axis=1, keepdims=True) - sigma**2, 0)
            threshold = np.where(sigma > 0, sigma**2 / np.sqrt(excess), 0)
        if self.mode == "hard":
            return np.where(np.abs(detail) < threshold, 0, detail)
        return np.asarray(detail - np.clip(detail, -threshold, threshold))


@dataclass(frozen=True)
class SvdFilter:
    """A step that keeps only the strongest patterns across channels, found by a truncated SVD.

    Each channel's mean over the chunk is removed first, and is restored afterwards.

    Attributes
    ----------
    rank
        The number of patterns to keep, or None to choose it by `energy`.
    energy
        The fraction of the sum of squared singular values that the kept patterns must hold.
    """

    rank: int | None
    energy: float
    decimation = 1
    margin = 0

    def __call__(self, signal: Signal, keep: int, threads: int = 1) -> Signal:
        """Return the filtered signal, with up to `keep` samples of margin for later steps."""
        signal = signal.cut(signal.reach(keep))
        with np.errstate(invalid="ignore"), threadpool_limits(threads):
            centre = signal.inner.mean(axis=1, dtype=float)
            x = (signal.samples - centre[:, None]) * signal.gain[:, None]
            origin = (signal.origin - centre) * signal.gain
            good = np.isfinite(x.sum(axis=1))  # A bad channel must spoil no other.
            if good.any():
                usable = x if good.all() else x[good]
                patterns = self._strongest_patterns(usable[:, signal.core.start : signal.core.stop])
                x[good] = patterns @ (patterns.T @ usable)
        return replace(signal, samples=x, origin=origin, gain=np.where(good, 1.0, np.nan))

    def _strongest_patterns(self, x: Floats) -> Floats:
        """Return the left singular vectors of `x` to keep, with shape (channel, rank).

        They come from x @ x.T, which is much smaller than `x`.
        """
        energies, patterns = np.linalg.eigh(x @ x.T)
        cumulative = np.cumsum(energies[::-1])
        rank = self.rank or int(np.searchsorted(cumulative, self.energy * cumulative[-1])) + 1
        return np.ascontiguousarray(patterns[:, ::-1][:, :rank])
