"""The wavenumber-frequency spectrum from pairs of channels (Beall, Kim and Powers, 1982)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.spectral.builds import REAL
from delta.spectral.spectra import Spectra, require_range


def wavenumber_spectrum(
    spectra: Spectra,
    ref: NDArray[np.int32],
    cmp: NDArray[np.int32],
    bins_per_rad: NDArray[np.float64],
    bins: range,
    out: NDArray[Any],
    threads: int = 1,
) -> None:
    """Compute S(k, f), the power by wavenumber and frequency, in unit²/Hz.

    In each segment, a pair's (Sxx + Syy) / 2 goes to the bin of k = phase / distance, where the
    phase is the angle of X conj(Y). The result is the mean over segments and pairs, so its sum
    over k is their mean auto-power, less any power beyond the outermost bins. Pairs with a
    constant, masked or non-finite channel are left out. If that leaves none, the result is NaN.

    Parameters
    ----------
    spectra
        The segment spectra.
    ref, cmp
        The channels x and y of each pair, as rows of `spectra`.
    bins_per_rad
        For each pair, 1 / (distance * the width of a wavenumber bin). Where it is positive, k is
        positive for a wave that reaches x before y.
    bins
        The frequency bins.
    out
        Receives the result, with shape (wavenumber, frequency). Its middle row is k = 0.
    threads
        The number of OpenMP threads.
    """
    layout = spectra.layout
    scale = spectra.scale
    columns = spectra.columns(bins)
    spectra.require_channels(ref, cmp)
    good = (scale[ref] > 0) & (scale[cmp] > 0)
    if not good.any():
        out[...] = np.nan
        return
    ref = ref[good]
    cmp = cmp[good]
    used = np.union1d(ref, cmp)
    peak = spectra.peak_amplitude(bins)[used].max(keepdims=True)
    require_range("skw", peak**2, layout.precision)
    max_scale = scale[used].max()  # Powers relative to the largest scale cannot overflow.
    power = np.zeros(spectra.amplitude.shape, REAL[layout.precision])
    power[used] = (spectra.amplitude[used] * (scale[used, None] / max_scale)) ** 2

    first_block, first_lane = divmod(columns.start, layout.lanes)
    sums = np.zeros((-(-columns.stop // layout.lanes) - first_block, layout.lanes, len(out)))
    spectra.kernels.wavenumber_spectrum(
        spectra.coefficients, power, ref, cmp, bins_per_rad[good], first_block, sums, threads
    )
    band = sums.reshape(-1, len(out))[first_lane : first_lane + len(bins)]
    out[...] = band.T * max_scale**2 / (2 * len(ref))
