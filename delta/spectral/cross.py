"""The quantities of pairs of channels, all computed in one pass over the cross-spectrum S.

cross_spectrum
    S, the mean of X conj(Y) over segments, as a one-sided density in unit²/Hz. It is complex, and
    is the conjugate of SciPy's `csd(x, y)`.
cross_power
    abs(S), in unit²/Hz.
coherence
    abs(S) / sqrt(Sxx Syy), in [0, 1]. It is not squared.
cross_phase
    The angle of S in rad, in [-pi, pi]. It is positive when y lags x.
cross_correlation
    fs times the inverse FFT of the two-sided S, in unit². A self-pair gives the variance at lag 0.
    If y is x delayed by 5 samples, the peak is at lag -5, as in SciPy's `correlate(x, y)`.

Coherence and phase are NaN where a channel has no power. Every quantity is NaN for a pair with a
masked or non-finite channel.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.spectral.builds import COMPLEX, REAL
from delta.spectral.fft_tables import fft_tables
from delta.spectral.spectra import Amplitudes, Spectra, in_range, require_range
from delta.spectral.tiling import Tiling

# The order must match the enum in kernels/quantities.pxi.
QUANTITIES = ("cross_spectrum", "cross_power", "coherence", "cross_phase", "cross_correlation")


class QuantityRequest(NamedTuple):
    """A quantity to compute, with the array that receives it.

    Attributes
    ----------
    quantity
        One of `QUANTITIES`.
    span
        The frequency bins, or for the cross-correlation the lags in samples.
    out
        The result, with shape (pair, len(span)), in the precision of the spectra. It is complex
        for the cross-spectrum, and real otherwise.
    """

    quantity: str
    span: range
    out: NDArray[Any]


def all_bins(nfft: int) -> range:
    """Return the frequency bins from zero to the Nyquist frequency."""
    return range(nfft // 2 + 1)


def all_lags(nfft: int) -> range:
    """Return the `nfft` lags of a cross-correlation, in samples, from -(nfft // 2) upwards."""
    return range(-(nfft // 2), nfft - nfft // 2)


def bins_needed(quantity: str, span: range, nfft: int) -> range:
    """Return the bins of S that a quantity needs. A correlation needs all, whatever its lags."""
    return all_bins(nfft) if quantity == "cross_correlation" else span


def enclosing_range(spans: Sequence[range]) -> range:
    """Return the smallest range that contains all of `spans`."""
    return range(min(span.start for span in spans), max(span.stop for span in spans))


def check_range(spectra: Amplitudes, pairs: Tiling, request: QuantityRequest) -> None:
    """Raise PrecisionError if the requested quantity would overflow or lose its digits.

    The test is on sqrt(Sxx Syy), which bounds the result, so S need not be computed first.
    """
    layout = spectra.layout
    if request.quantity == "cross_correlation":
        peak = spectra.scale * np.sqrt(layout.fs / layout.nfft)
    elif request.quantity in ("cross_spectrum", "cross_power"):
        peak = spectra.peak_amplitude(request.span)
    else:
        return
    # If every channel's auto-power is in range, then so is every pair's cross-power.
    if not in_range(peak**2, layout.precision):
        require_range(request.quantity, peak[pairs.ref] * peak[pairs.cmp], layout.precision)


def cross_pass(
    spectra: Spectra, pairs: Tiling, requests: Sequence[QuantityRequest], threads: int = 1
) -> None:
    """Compute the requested quantities of every pair, into the requests' arrays.

    S is computed once, and only for the bins that the requests need.

    Parameters
    ----------
    spectra
        The segment spectra. They must hold the `bins_needed` of every request.
    pairs
        The pairs, from `tile_pairs`. Results have a row for each, in the order given there.
    requests
        The quantities, at least one. The module's docstring defines them.
    threads
        The number of OpenMP threads.
    """
    layout = spectra.layout
    if pairs.n_channels != layout.n_channels:
        raise ValueError(f"pairs among {pairs.n_channels} channels do not fit {layout}")
    needed = spectra.columns(
        enclosing_range([bins_needed(r.quantity, r.span, layout.nfft) for r in requests])
    )
    spectra.kernels.cross(
        spectra.coefficients,
        spectra.amplitude,
        spectra.scale,
        pairs.quads,
        pairs.members,
        pairs.member_starts,
        pairs.quads_per_tile,
        needed.start,
        needed.stop,
        _kernel_outputs(spectra, len(pairs.ref), requests),
        fft_tables(layout.nfft, layout.precision),
        layout.fs / layout.nfft,
        threads,
    )


def _kernel_outputs(
    spectra: Spectra, n_pairs: int, requests: Sequence[QuantityRequest]
) -> list[tuple[int, int, dict[int, NDArray[Any]]]]:
    """Group the requests as the kernel takes them: (first column, count, {quantity: array}).

    Different quantities over the same band share a group, and so share work. A quantity that is
    requested twice over one band goes into a second group.
    """
    groups: dict[object, tuple[int, int, dict[int, NDArray[Any]]]] = {}
    repeats: Counter[tuple[str, range]] = Counter()
    for request in requests:
        quantity, span, out = request
        first = _first_column(spectra, n_pairs, request)
        repeats[quantity, span] += 1
        key = quantity == "cross_correlation", span, repeats[quantity, span]
        arrays = groups.setdefault(key, (first, len(span), {}))[2]
        arrays[QUANTITIES.index(quantity)] = out.view(REAL[spectra.layout.precision])
    return list(groups.values())


def _first_column(spectra: Spectra, n_pairs: int, request: QuantityRequest) -> int:
    """Return a request's first lag, or the column of its first bin in the spectra.

    Raise ValueError for a request that would make the kernel write out of bounds.
    """
    quantity, span, out = request
    layout = spectra.layout
    dtype = (COMPLEX if quantity == "cross_spectrum" else REAL)[layout.precision]
    if out.shape != (n_pairs, len(span)) or out.dtype != dtype:
        raise ValueError(f"{quantity} needs a {dtype} array of shape {(n_pairs, len(span))}")
    if quantity == "cross_correlation":
        lags = all_lags(layout.nfft)
        if not span or enclosing_range([span, lags]) != lags:
            raise ValueError(f"nfft {layout.nfft} gives lags {lags}, not {span}")
        return span.start
    return int(spectra.columns(span).start)
