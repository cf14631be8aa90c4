"""The squared bicoherence of pairs of channels, and the summed bicoherence."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.spectral.cross import all_bins
from delta.spectral.spectra import Spectra


def sum_bins(bins: range, nfft: int) -> range:
    """Return the bins f1 + f2, up to the Nyquist frequency, for non-zero f1 and f2 in `bins`."""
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
    """Compute the squared bicoherence of each pair, its sum along f1 + f2, or both.

    With means over segments, the squared bicoherence b²(f1, f2) is::

        abs(mean X(f1) X(f2) conj(Y(f1 + f2)))² / (mean abs(X(f1) X(f2))² mean abs(Y(f1 + f2))²)

    It has no unit and lies in [0, 1]. It is near 1 for a phase-coupled triad, and near
    1 / segments for an uncoupled one.

    Parameters
    ----------
    spectra
        The segment spectra. They must hold every bin.
    ref, cmp
        The channels x and y of each pair, as rows of `spectra`.
    bins
        The bins that f1 and f2 both run over.
    squares
        Receives b², with shape (pair, f1, f2), or is None if that is not wanted. It is NaN where
        f1 + f2 exceeds the Nyquist frequency.
    sums
        Receives the mean of b² over f1 >= f2 > 0 for each f1 + f2 in `sum_bins`, with shape
        (pair, f1 + f2), or is None if that is not wanted.
    threads
        The number of OpenMP threads.
    """
    layout = spectra.layout
    spectra.require_channels(ref, cmp)
    spectra.columns(bins)  # This raises if the spectra lack one of the bins.
    shapes = (len(bins), len(bins)), (len(sum_bins(bins, layout.nfft)),)
    if layout.bins != all_bins(layout.nfft) or any(
        array is not None and (array.shape != (len(ref), *shape) or not array.size)
        for array, shape in zip((squares, sums), shapes, strict=True)
    ):
        raise ValueError(f"the bicoherence of {bins} does not fit its arrays, or {layout}")
    spectra.kernels.bicoherence(
        spectra.coefficients, spectra.amplitude, ref, cmp,
        bins.start, len(bins), layout.nfft // 2, squares, sums, threads,
    )  # fmt: skip
