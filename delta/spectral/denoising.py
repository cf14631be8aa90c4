"""Steps that tell signal from noise by the samples themselves: wavelet shrinkage, and the SVD."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from threadpoolctl import threadpool_limits

from delta.spectral.signal import Floats, Signal

# The median of |x| for a standard normal x.
MEDIAN_DEVIATION = 0.6744897501960817


@dataclass(frozen=True)
class Shrinkage:
    """BayesShrink (Chang, Yu and Vetterli, 2000) or VisuShrink (Donoho and Johnstone, 1994)."""

    wavelet: str
    levels: int
    method: Literal["BayesShrink", "VisuShrink"]
    mode: Literal["soft", "hard"]
    sigma: float | None  # of the noise, in the signal's unit
    decimation = 1

    @property
    def margin(self) -> int:
        """The coarsest wavelet's length, and what it takes to keep all chunks on one grid."""
        import pywt

        return int(pywt.Wavelet(self.wavelet).dec_len << self.levels)

    def __call__(self, signal: Signal, keep: int, threads: int = 1) -> Signal:
        import pywt

        wanted = signal.reach(keep + self.margin)
        off_grid = (signal.core.start - signal.offset - wanted.start) % 2**self.levels
        is_spare = wanted.start + off_grid <= signal.reach(keep).start
        signal = signal.cut(wanted[off_grid * is_spare :])
        centre = signal.inner.mean(axis=1, dtype=float)
        with np.errstate(invalid="ignore", divide="ignore"):
            x = signal.samples - centre[:, None]
            levels = min(self.levels, pywt.dwt_max_level(x.shape[1], self.wavelet))
            coarse, *details = pywt.wavedec(x, self.wavelet, level=levels)
            if details:
                sigma = self._noise(details[-1], signal.gain)
                details = [self._shrunk(each, sigma, len(signal.core)) for each in details]
            x = pywt.waverec([coarse, *details], self.wavelet)[:, : x.shape[1]]
            denoised = replace(signal, samples=x, origin=signal.origin - centre)
        return denoised.cut(denoised.reach(keep))

    def _noise(self, finest: Floats, gain: Floats) -> Floats:
        if self.sigma is not None:
            return np.asarray(self.sigma / np.abs(gain[:, None]))
        # As in scikit-image, without the exact zeros that a digitiser's equal samples give.
        medians = [np.median(row[row != 0]) if row.any() else 0 for row in np.abs(finest)]
        return np.array(medians, float)[:, None] / MEDIAN_DEVIATION

    def _shrunk(self, detail: Floats, sigma: Floats, n_samples: int) -> Floats:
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
    """Keeps the strongest patterns across channels: so many, or enough to hold that much energy."""

    rank: int | None
    energy: float
    decimation, margin = 1, 0

    def __call__(self, signal: Signal, keep: int, threads: int = 1) -> Signal:
        signal = signal.cut(signal.reach(keep))
        with np.errstate(invalid="ignore"), threadpool_limits(threads):
            centre = signal.inner.mean(axis=1, dtype=float)
            x = (signal.samples - centre[:, None]) * signal.gain[:, None]
            origin = (signal.origin - centre) * signal.gain
            good = np.isfinite(x.sum(axis=1))  # so that a bad channel spoils no other
            if good.any():
                usable = x if good.all() else x[good]
                patterns = self._patterns(usable[:, signal.core.start : signal.core.stop])
                x[good] = patterns @ (patterns.T @ usable)
        return replace(signal, samples=x, origin=origin, gain=np.where(good, 1.0, np.nan))

    def _patterns(self, x: Floats) -> Floats:
        """The left singular vectors, from the small matrix x xT."""
        energies, patterns = np.linalg.eigh(x @ x.T)
        held = np.cumsum(energies[::-1])
        rank = self.rank or int(np.searchsorted(held, self.energy * held[-1])) + 1
        return np.ascontiguousarray(patterns[:, ::-1][:, :rank])
