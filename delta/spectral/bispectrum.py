"""The bicoherence of pairs of channels, and its sum."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.spectral.cross import all_bins
from delta.spectral.spectra import Spectra


def sum_bins(bins: range, nfft: int) -> range:
    """What two of these bins, but for zero, can add up to."""
    return range(2 * max(bins.start, 1), min(2 * bins[-1], nfft // 2) + 1)


def bicoherence(
    spectra: Spectra,
    ref: NDArray[np.int32],
    cmp: NDArray[np.int32],
    bins: range,
    squares: NDArray[Any] | None,
    sums: NDArray[Any] | None,
    threads: int = 1,
) -> None:
    """Fill `squares` (pair, f1, f2) and `sums` (pair, f1 + f2), where they are given."""
    layout = spectra.layout
    spectra.require_channels(ref, cmp)
    spectra.columns(bins)
    shapes = (len(bins), len(bins)), (len(sum_bins(bins, layout.nfft)),)
    if layout.bins != all_bins(layout.nfft) or any(
        array is not None and (array.shape != (len(ref), *shape) or not array.size)
        for array, shape in zip((squares, sums), shapes, strict=True)
    ):
        raise ValueError(f"the bicoherence of {bins} does not fit its arrays, or {layout}")
    spectra.kernels.bicoherence(
        *(spectra.coefficients, spectra.amplitude, ref, cmp),
        *(bins.start, len(bins), layout.nfft // 2, squares, sums, threads),
    )
