"""The quantities of pairs of channels, all from one pass over the cross-spectrum S."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.spectral.builds import COMPLEX, REAL
from delta.spectral.fft_tables import fft_tables
from delta.spectral.spectra import Amplitudes, Spectra, in_range, require_range
from delta.spectral.tiling import Tiling

# In the order of kernels/quantities.pxi.
QUANTITIES = ("cross_spectrum", "cross_power", "coherence", "cross_phase", "cross_correlation")


class QuantityRequest(NamedTuple):
    quantity: str
    span: range  # frequency bins; for cross_correlation, lags in samples
    out: NDArray[Any]  # (pair, len(span))


def all_bins(nfft: int) -> range:
    return range(nfft // 2 + 1)


def all_lags(nfft: int) -> range:
    return range(-(nfft // 2), nfft - nfft // 2)


def bins_needed(quantity: str, span: range, nfft: int) -> range:
    return all_bins(nfft) if quantity == "cross_correlation" else span


def enclosing_range(spans: Sequence[range]) -> range:
    return range(min(span.start for span in spans), max(span.stop for span in spans))


def check_range(spectra: Amplitudes, pairs: Tiling, request: QuantityRequest) -> None:
    """Raise PrecisionError unless the precision can hold sqrt(Sxx Syy), which bounds the result."""
    layout = spectra.layout
    if request.quantity == "cross_correlation":
        peak = spectra.scale * np.sqrt(layout.fs / layout.nfft)
    elif request.quantity in ("cross_spectrum", "cross_power"):
        peak = spectra.peak_amplitude(request.span)
    else:
        return
    if not in_range(peak**2, layout.precision):  # if every channel's own is, so is every pair's
        require_range(request.quantity, peak[pairs.ref] * peak[pairs.cmp], layout.precision)


def cross_pass(
    spectra: Spectra, pairs: Tiling, requests: Sequence[QuantityRequest], threads: int = 1
) -> None:
    """Fill every request's array. S is computed once, and only for the bins that they need."""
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
    """Different quantities over the same band go together."""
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
    """Also refuses what would make the kernel write out of bounds."""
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
