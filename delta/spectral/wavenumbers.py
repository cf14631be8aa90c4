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
    """Fill `out` (wavenumber, frequency), whose middle is k = 0. Bad pairs are left out."""
    layout, scale, columns = spectra.layout, spectra.scale, spectra.columns(bins)
    spectra.require_channels(ref, cmp)
    good = (scale[ref] > 0) & (scale[cmp] > 0)
    if not good.any():
        out[...] = np.nan
        return
    ref, cmp = ref[good], cmp[good]
    used = np.union1d(ref, cmp)
    peak = spectra.peak_amplitude(bins)[used].max(keepdims=True)
    require_range("skw", peak**2, layout.precision)
    unit = scale[used].max()
    power = np.zeros(spectra.amplitude.shape, REAL[layout.precision])
    power[used] = (spectra.amplitude[used] * (scale[used, None] / unit)) ** 2

    first, skipped = divmod(columns.start, layout.lanes)
    sums = np.zeros((-(-columns.stop // layout.lanes) - first, layout.lanes, len(out)))
    spectra.kernels.wavenumber_spectrum(
        spectra.coefficients, power, ref, cmp, bins_per_rad[good], first, sums, threads
    )
    out[...] = (
        sums.reshape(-1, len(out))[skipped : skipped + len(bins)].T * unit**2 / (2 * len(ref))
    )
