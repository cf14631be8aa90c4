"""The STFT and the quantities of pairs as whole-array operations, which CuPy runs on a GPU.

This module uses only what NumPy and CuPy share. Its scaling is that of `Spectra` on the CPU, so
its accuracy is the same. `delta.spectral.cross` defines the quantities.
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

# The limit on pairs x bins is small enough that most copying overlaps computing, and large enough
# to hide the cost of launching kernels. The other limit is on ref channels x cmp channels x bins.
MAX_VALUES_PER_BLOCK = 2**21
MAX_PRODUCTS_PER_BLOCK = 2**25


class PairBlock(NamedTuple):
    """Consecutive pairs that one matrix product computes.

    Attributes
    ----------
    rows
        The pairs' rows in the results.
    unique_refs, unique_cmps
        The distinct channels on each side, which are the product's rows and columns.
    flat_indices
        Each pair's index in the flattened product.
    ref, cmp
        Each pair's two channels.
    """

    rows: slice
    unique_refs: GpuArray
    unique_cmps: GpuArray
    flat_indices: GpuArray
    ref: GpuArray
    cmp: GpuArray


class GpuSpectra(Amplitudes):
    """The segment spectra of (samples - origin) * gain, computed and held on a GPU.

    Only the amplitudes and scales are copied to the host. `samples`, `origin` and `gain` are as
    for calling an `Stft`.
    """

    def __init__(
        self,
        gpu: Gpu,
        stft: Stft,
        samples: NDArray[Any],
        origin: NDArray[np.float64] | None = None,
        gain: NDArray[np.float64] | None = None,
    ) -> None:
        self._gpu = gpu
        self.layout = stft.layout(samples.shape[1])
        xp = gpu.xp
        n_rows = len(samples)
        origin = np.zeros(n_rows) if origin is None else origin
        gain = np.ones(n_rows) if gain is None else gain
        with gpu.activated(), np.errstate(invalid="ignore"):
            used = samples if len(stft.channels) == n_rows else samples[stft.channels]
            recorded = xp.asarray(kernel_samples(used))
            tapered, spread = _taper(xp, stft, recorded, xp.asarray(origin[stft.channels]))
            # A channel's sign matters to its phases, and its magnitude only to its scale.
            factor = xp.asarray(gain[stft.channels])
            tapered *= xp.where(factor < 0, -1.0, 1.0).astype(tapered.dtype)[:, None, None]
            spectrum = xp.fft.rfft(tapered)[..., stft.bins.start : stft.bins.stop]
            self._coefficients, self._amplitude, norm = _whiten(xp, stft, spectrum)
            scale = spread * xp.abs(factor) * norm * stft.density_factor(self.layout)
            self._scale = xp.where(xp.isfinite(scale), scale, np.nan)
            self.amplitude = xp.asnumpy(self._amplitude)
            self.scale = xp.asnumpy(self._scale)

    def rescaled(self, scale: NDArray[np.float64]) -> Self:
        """Return these spectra with another scale for each channel, on the host and the GPU."""
        other = super().rescaled(scale)
        with self._gpu.activated():
            other._scale = self._gpu.xp.asarray(scale)
        return other

    def phases_only(self) -> Self:
        """Return spectra whose segments have equal moduli, so their coherence is phase locking."""
        other = copy(self)
        X = self._coefficients
        with self._gpu.activated(), np.errstate(invalid="ignore"):
            other._coefficients = X / (self._gpu.xp.abs(X) * self.layout.n_segments**0.5)
        return other

    def cross_pass(self, pairs: Tiling, requests: Sequence[QuantityRequest]) -> None:
        """Compute the requested quantities of every pair, as `cross.cross_pass` does on a CPU."""
        gpu = self._gpu
        xp = gpu.xp
        bins = enclosing_range(
            [bins_needed(r.quantity, r.span, self.layout.nfft) for r in requests]
        )
        columns = self.columns(bins)
        with gpu.activated():
            X = self._coefficients[columns]
            amplitude = self._amplitude[:, columns]
            for block in _pair_blocks(gpu, pairs, len(bins)):
                refs = block.unique_refs
                cmps = block.unique_cmps
                products = X[:, refs] @ X[:, cmps].conj().transpose(0, 2, 1)
                products = products.reshape(len(bins), -1).T  # The shape is (ref x cmp, bin).
                coherency = xp.ascontiguousarray(products[block.flat_indices])
                # A self-pair is real, but rounding can leave it an imaginary part.
                is_self = (block.ref == block.cmp)[:, None]
                coherency = xp.where(is_self, coherency.real.astype(coherency.dtype), coherency)
                amplitudes = amplitude[block.ref] * amplitude[block.cmp]
                for request in requests:
                    values = self._quantity(request, bins, block, coherency, amplitudes)
                    gpu.download(values, request.out[block.rows])

    def _quantity(
        self,
        request: QuantityRequest,
        bins: range,
        block: PairBlock,
        coherency: GpuArray,
        amplitudes: GpuArray,
    ) -> GpuArray:
        """Derive a quantity from the coherency S / sqrt(Sxx Syy), of shape (pair, len(bins))."""
        xp = self._gpu.xp
        nfft = self.layout.nfft
        real = REAL[self.layout.precision]
        ref_scale = self._scale[block.ref][:, None]
        cmp_scale = self._scale[block.cmp][:, None]
        if request.quantity == "cross_correlation":
            halves = xp.asarray((1 / sidedness(bins, nfft) ** 2).astype(real))
            lags = xp.arange(request.span.start, request.span.stop) % nfft
            circular = xp.fft.irfft(coherency * (amplitudes * halves), nfft, norm="forward")
            scale = ref_scale * cmp_scale * (self.layout.fs / nfft)
            return circular[:, lags] * scale.astype(real)

        band = slice(request.span.start - bins.start, request.span.stop - bins.start)
        coherency = coherency[:, band]
        amplitudes = amplitudes[:, band]
        if request.quantity in ("cross_spectrum", "cross_power"):
            S = coherency if request.quantity == "cross_spectrum" else xp.abs(coherency)
            # Apply one scale after the other, because their product can overflow where S does not.
            return S * (amplitudes * ref_scale.astype(real) * cmp_scale.astype(real))
        defined = (amplitudes > 0) & (ref_scale > 0) & (cmp_scale > 0)
        if request.quantity == "coherence":
            values = xp.minimum(xp.abs(coherency), 1)
        else:
            values = xp.angle(coherency)
            defined &= coherency != 0
        return xp.where(defined, values, real.type(np.nan))


def _taper(xp: Any, stft: Stft, samples: GpuArray, origin: GpuArray) -> tuple[Any, Any]:
    """Return the detrended, windowed segments divided by each channel's RMS, and that RMS.

    The segments have shape (channel, segment, nfft). A channel that is not finite has segments
    of zeros, and an RMS that is not finite.
    """
    n_segments = stft.n_segments(samples.shape[1])
    nfft = stft.nfft
    indices = xp.arange(n_segments)[:, None] * stft.hop + xp.arange(nfft)
    segments = samples[:, indices].astype(np.float64)
    if stft.detrend == "none":
        segments -= origin[:, None, None]
    else:
        # Subtract the first sample before the mean, so that a constant leaves exactly zero.
        segments -= segments[:, :, :1].copy()
        segments -= segments.mean(axis=2, keepdims=True)
    if stft.detrend == "linear":
        ramp = xp.arange(nfft) - (nfft - 1) / 2
        segments -= (segments @ ramp)[..., None] * (ramp * (12 / (nfft * (nfft**2 - 1.0))))
    spread = xp.sqrt((segments * segments).mean(axis=(1, 2)))
    usable = (xp.isfinite(spread) & (spread > 0))[:, None, None]
    segments *= xp.asarray(stft.window) / xp.where(usable, spread[:, None, None], 1.0)
    return xp.where(usable, segments, 0.0).astype(REAL[stft.precision]), spread


def _whiten(xp: Any, stft: Stft, spectrum: GpuArray) -> tuple[Any, Any, Any]:
    """Split a spectrum of shape (channel, segment, bin) into the factors that `Spectra` has.

    Return coefficients (bin, channel, segment) with unit power in every bin, amplitudes
    (channel, bin) with unit norm, and each channel's norm.
    """
    real = REAL[stft.precision]
    root_power = xp.sqrt((xp.abs(spectrum) ** 2).sum(axis=1, dtype=np.float64))
    inverse = (1 / xp.where(root_power > 0, root_power, 1.0)).astype(real)
    coefficients = (spectrum * inverse[:, None]).transpose(2, 0, 1)
    amplitude = root_power * xp.asarray(sidedness(stft.bins, stft.nfft))
    norm = xp.sqrt((amplitude * amplitude).sum(axis=1))
    amplitude /= xp.where(norm > 0, norm, 1.0)[:, None]
    return xp.ascontiguousarray(coefficients, COMPLEX[stft.precision]), amplitude.astype(real), norm


@lru_cache(maxsize=64)
def _pair_blocks(gpu: Gpu, pairs: Tiling, n_bins: int) -> list[PairBlock]:
    """Halve the list of pairs until each block is within the limits on its size."""

    def split(start: int, stop: int) -> Iterator[PairBlock]:
        ref = pairs.ref[start:stop]
        cmp = pairs.cmp[start:stop]
        unique_refs, i = np.unique(ref, return_inverse=True)
        unique_cmps, j = np.unique(cmp, return_inverse=True)
        too_many = len(ref) * n_bins > MAX_VALUES_PER_BLOCK
        too_sparse = len(unique_refs) * len(unique_cmps) * n_bins > MAX_PRODUCTS_PER_BLOCK
        if len(ref) > 1 and (too_many or too_sparse):
            yield from split(start, (start + stop) // 2)
            yield from split((start + stop) // 2, stop)
        else:
            indices = unique_refs, unique_cmps, i * len(unique_cmps) + j, ref, cmp
            yield PairBlock(slice(start, stop), *map(gpu.xp.asarray, indices))

    return list(split(0, len(pairs.ref)))
