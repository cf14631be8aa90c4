"""The STFT and the quantities as whole-array operations, which CuPy runs on a GPU.

It uses only what NumPy and CuPy share. The scaling is that of spectra.py, so the accuracy is too.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from delta.spectral.builds import COMPLEX, REAL
from delta.spectral.cross import QuantityRequest, bins_needed, enclosing_range
from delta.spectral.gpu import Gpu, GpuArray
from delta.spectral.spectra import Amplitudes
from delta.spectral.stft import Stft, kernel_samples, sidedness
from delta.spectral.tiling import Tiling

# Pairs x bins. Small enough that most copying overlaps work; large enough to hide kernel launches.
MAX_VALUES_PER_PIECE = 2**21
MAX_PRODUCTS_PER_PIECE = 2**25


class Piece(NamedTuple):
    """Consecutive pairs, as places in the product of their ref channels and their cmp channels."""

    rows: slice
    refs: GpuArray
    cmps: GpuArray
    places: GpuArray
    ref: GpuArray
    cmp: GpuArray


class GpuSpectra(Amplitudes):
    """The spectra of (samples - origin) * gain. Only the amplitudes and scales come down."""

    def __init__(
        self,
        card: Gpu,
        stft: Stft,
        samples: NDArray[Any],
        origin: NDArray[np.float64] | None = None,
        gain: NDArray[np.float64] | None = None,
    ) -> None:
        self._card, self.layout = card, stft.layout(samples.shape[1])
        xp, n_rows = card.xp, len(samples)
        origin = np.zeros(n_rows) if origin is None else origin
        gain = np.ones(n_rows) if gain is None else gain
        with card.working(), np.errstate(invalid="ignore"):
            used = samples if len(stft.channels) == n_rows else samples[stft.channels]
            recorded = xp.asarray(kernel_samples(used))
            tapered, spread = _tapered(xp, stft, recorded, xp.asarray(origin[stft.channels]))
            # A channel's sign matters to its phases, and its magnitude only to its scale.
            factor = xp.asarray(gain[stft.channels])
            tapered *= xp.where(factor < 0, -1.0, 1.0).astype(tapered.dtype)[:, None, None]
            spectrum = xp.fft.rfft(tapered)[..., stft.bins.start : stft.bins.stop]
            self._coefficients, self._amplitude, norm = _whitened(xp, stft, spectrum)
            scale = spread * xp.abs(factor) * norm * stft.density_factor(self.layout)
            self._scale = xp.where(xp.isfinite(scale), scale, np.nan)
            self.amplitude, self.scale = xp.asnumpy(self._amplitude), xp.asnumpy(self._scale)

    def rescaled(self, scale: NDArray[np.float64]) -> Self:
        other = super().rescaled(scale)
        with self._card.working():
            other._scale = self._card.xp.asarray(scale)
        return other

    def phases_only(self) -> Self:
        """Their coherence is the phase locking of these."""
        other, X = copy(self), self._coefficients
        with self._card.working(), np.errstate(invalid="ignore"):
            other._coefficients = X / (self._card.xp.abs(X) * self.layout.n_segments**0.5)
        return other

    def cross_pass(self, pairs: Tiling, requests: Sequence[QuantityRequest]) -> None:
        """Fill every request's array."""
        card, xp = self._card, self._card.xp
        bins = enclosing_range(
            [bins_needed(r.quantity, r.span, self.layout.nfft) for r in requests]
        )
        columns = self.columns(bins)
        with card.working():
            X, amplitude = self._coefficients[columns], self._amplitude[:, columns]
            for piece in _pieces(card, pairs, len(bins)):
                products = X[:, piece.refs] @ X[:, piece.cmps].conj().transpose(0, 2, 1)
                coherency = xp.ascontiguousarray(products.reshape(len(bins), -1).T[piece.places])
                is_self = (piece.ref == piece.cmp)[:, None]
                coherency = xp.where(is_self, coherency.real.astype(coherency.dtype), coherency)
                amplitudes = amplitude[piece.ref] * amplitude[piece.cmp]
                for request in requests:
                    values = self._quantity(request, bins, piece, coherency, amplitudes)
                    card.download(values, request.out[piece.rows])

    def _quantity(
        self,
        request: QuantityRequest,
        bins: range,
        piece: Piece,
        coherency: GpuArray,
        amplitudes: GpuArray,
    ) -> GpuArray:
        xp, nfft, real = self._card.xp, self.layout.nfft, REAL[self.layout.precision]
        ref_scale, cmp_scale = self._scale[piece.ref][:, None], self._scale[piece.cmp][:, None]
        if request.quantity == "cross_correlation":
            halves = xp.asarray((1 / sidedness(bins, nfft) ** 2).astype(real))
            lags = xp.arange(request.span.start, request.span.stop) % nfft
            circular = xp.fft.irfft(coherency * (amplitudes * halves), nfft, norm="forward")
            return circular[:, lags] * (ref_scale * cmp_scale * (self.layout.fs / nfft)).astype(
                real
            )

        band = slice(request.span.start - bins.start, request.span.stop - bins.start)
        coherency, amplitudes = coherency[:, band], amplitudes[:, band]
        if request.quantity in ("cross_spectrum", "cross_power"):
            S = coherency if request.quantity == "cross_spectrum" else xp.abs(coherency)
            # One scale after the other, because their product can overflow where S does not.
            return S * (amplitudes * ref_scale.astype(real) * cmp_scale.astype(real))
        is_coherence = request.quantity == "coherence"
        values = xp.minimum(xp.abs(coherency), 1) if is_coherence else xp.angle(coherency)
        defined = (amplitudes > 0) & (ref_scale > 0) & (cmp_scale > 0)
        if not is_coherence:
            defined &= coherency != 0
        return xp.where(defined, values, real.type(np.nan))


def _tapered(xp: Any, stft: Stft, samples: GpuArray, origin: GpuArray) -> tuple[Any, Any]:
    """Windowed segments in units of each channel's spread, and that spread.

    A channel that is not finite comes back as zeros, with a spread that says so.
    """
    n_segments, nfft = stft.n_segments(samples.shape[1]), stft.nfft
    places = xp.arange(n_segments)[:, None] * stft.hop + xp.arange(nfft)
    segments = samples[:, places].astype(np.float64)
    if stft.detrend == "none":
        segments -= origin[:, None, None]
    else:
        segments -= segments[:, :, :1].copy()  # first, so that a constant leaves exactly zero
        segments -= segments.mean(axis=2, keepdims=True)
    if stft.detrend == "linear":
        ramp = xp.arange(nfft) - (nfft - 1) / 2
        segments -= (segments @ ramp)[..., None] * (ramp * (12 / (nfft * (nfft**2 - 1.0))))
    spread = xp.sqrt((segments * segments).mean(axis=(1, 2)))
    usable = (xp.isfinite(spread) & (spread > 0))[:, None, None]
    segments *= xp.asarray(stft.window) / xp.where(usable, spread[:, None, None], 1.0)
    return xp.where(usable, segments, 0.0).astype(REAL[stft.precision]), spread


def _whitened(xp: Any, stft: Stft, spectrum: GpuArray) -> tuple[Any, Any, Any]:
    """Unit-power coefficients (bin, channel, segment), unit-norm amplitudes, and the norms."""
    real = REAL[stft.precision]
    root_power = xp.sqrt((xp.abs(spectrum) ** 2).sum(axis=1, dtype=np.float64))
    inverse = (1 / xp.where(root_power > 0, root_power, 1.0)).astype(real)
    coefficients = (spectrum * inverse[:, None]).transpose(2, 0, 1)
    amplitude = root_power * xp.asarray(sidedness(stft.bins, stft.nfft))
    norm = xp.sqrt((amplitude * amplitude).sum(axis=1))
    amplitude /= xp.where(norm > 0, norm, 1.0)[:, None]
    return xp.ascontiguousarray(coefficients, COMPLEX[stft.precision]), amplitude.astype(real), norm


@lru_cache(maxsize=64)
def _pieces(card: Gpu, pairs: Tiling, n_bins: int) -> list[Piece]:
    def split(start: int, stop: int) -> Iterator[Piece]:
        ref, cmp = pairs.ref[start:stop], pairs.cmp[start:stop]
        (refs, i), (cmps, j) = (np.unique(side, return_inverse=True) for side in (ref, cmp))
        too_many = len(ref) * n_bins > MAX_VALUES_PER_PIECE
        too_sparse = len(refs) * len(cmps) * n_bins > MAX_PRODUCTS_PER_PIECE
        if len(ref) > 1 and (too_many or too_sparse):
            yield from split(start, (start + stop) // 2)
            yield from split((start + stop) // 2, stop)
        else:
            indices = refs, cmps, i * len(cmps) + j, ref, cmp
            yield Piece(slice(start, stop), *map(card.xp.asarray, indices))

    return list(split(0, len(pairs.ref)))
