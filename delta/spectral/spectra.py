"""A chunk's segment spectra, laid out for the kernels in one buffer that ranks can share."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from math import prod
from types import ModuleType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from delta.errors import DeltaError, PrecisionError
from delta.runtime.machine import PAGE_BYTES
from delta.spectral.builds import REAL, Precision, kernels


def round_up_to_pages(nbytes: int) -> int:
    """Round a size in bytes up to a whole number of memory pages."""
    return -(-nbytes // PAGE_BYTES) * PAGE_BYTES


def aligned_bytes(nbytes: int) -> NDArray[np.uint8]:
    """Return an uninitialised array of bytes that starts on a page boundary."""
    memory = np.empty(nbytes + PAGE_BYTES, np.uint8)
    start = -memory.ctypes.data % PAGE_BYTES
    return memory[start : start + nbytes]


@dataclass(frozen=True)
class SpectraLayout:
    """The sizes of a chunk's spectra, from which any rank can find them in a shared buffer.

    Attributes
    ----------
    n_channels, n_segments
        The number of channels, and of segments in each.
    nfft
        The number of samples in a segment.
    fs
        The sample rate in Hz.
    bins
        The frequency bins that are held.
    precision
        The precision of the coefficients and the amplitudes.
    lanes
        The number of values in one SIMD vector, in the build of the kernels that is used.
    """

    n_channels: int
    n_segments: int
    nfft: int
    fs: float
    bins: range
    precision: Precision
    lanes: int

    @property
    def n_blocks(self) -> int:
        """The number of SIMD vectors that the bins fill."""
        return -(-len(self.bins) // self.lanes)

    @property
    def arrays(self) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
        """The shape and type of the coefficients, the amplitude and the scale, in that order."""
        real = REAL[self.precision]
        return [
            ((self.n_channels, self.n_blocks, self.n_segments, 2, self.lanes), real),
            # There is one spare vector, because a band's last load may pass the last bin.
            ((self.n_channels, (self.n_blocks + 1) * self.lanes), real),
            ((self.n_channels,), np.dtype(np.float64)),
        ]

    @property
    def nbytes(self) -> int:
        """The size of the buffer, in which each array starts on a new page."""
        return sum(round_up_to_pages(prod(shape) * dtype.itemsize) for shape, dtype in self.arrays)


class Amplitudes:
    """Each channel's amplitude spectrum, sqrt(Sxx) = amplitude * scale, in unit/sqrt(Hz).

    This is the base of the spectra on the CPU and on the GPU.

    Attributes
    ----------
    layout
        The sizes of the spectra.
    amplitude
        The shape of each spectrum, as (channel, bin), with unit norm over the bins. Padding may
        follow the last bin.
    scale
        Each channel's factor. It is 0 for a constant channel, and NaN for a masked or non-finite
        one.
    """

    layout: SpectraLayout
    amplitude: NDArray[Any]
    scale: NDArray[np.float64]

    def columns(self, bins: range) -> slice:
        """Return the columns of `amplitude` that hold `bins`, or raise ValueError if none do."""
        available = self.layout.bins
        if not bins or bins.start < available.start or bins.stop > available.stop:
            raise ValueError(f"these spectra hold bins {available}, not {bins}")
        return slice(bins.start - available.start, bins.stop - available.start)

    def peak_amplitude(self, bins: range) -> NDArray[np.float64]:
        """Return each channel's largest sqrt(Sxx) in `bins`."""
        peak: NDArray[np.float64] = self.amplitude[:, self.columns(bins)].max(axis=1) * self.scale
        return peak

    def auto_power(self, channels: NDArray[np.int32], bins: range, out: NDArray[Any]) -> None:
        """Fill `out` (channel, bin) with Sxx in unit²/Hz, the density that SciPy's `welch` gives.

        Raise PrecisionError if the precision cannot hold it.
        """
        require_range("auto_power", self.peak_amplitude(bins)[channels] ** 2, self.layout.precision)
        amplitude = self.amplitude[channels, self.columns(bins)] * self.scale[channels, None]
        np.square(amplitude, out=out, casting="same_kind")

    def band_rms(self, channels: NDArray[np.int32], bins: range, out: NDArray[Any]) -> None:
        """Fill `out` (channel,) with sqrt(sum of Sxx over `bins` * bin width), the band's RMS.

        Raise PrecisionError if the precision cannot hold it.
        """
        band_power = np.sum(self.amplitude[channels, self.columns(bins)] ** 2, axis=1, dtype=float)
        rms = self.scale[channels] * np.sqrt(band_power * self.layout.fs / self.layout.nfft)
        require_range("band_rms", rms, self.layout.precision)
        out[...] = rms

    def rescaled(self, scale: NDArray[np.float64]) -> Self:
        """Return spectra that share these arrays, but have another scale for each channel."""
        other = copy(self)
        other.scale = scale
        return other

    def with_unit_variance(self) -> Self:
        """Return these spectra scaled so that every channel has a variance of 1.

        Their cross-correlation is the correlation coefficient, Rxy / sqrt(Rxx(0) Ryy(0)). The
        spectra must hold every bin. A constant channel becomes NaN.
        """
        inverse_bin_hz = self.layout.nfft / self.layout.fs
        return self.rescaled(np.where(self.scale > 0, np.sqrt(inverse_bin_hz), np.nan))


class Spectra(Amplitudes):
    """The segment spectra of a chunk, as X = coefficients * amplitude * scale.

    X is scaled so that the sum of X conj(Y) over segments is S. The coefficients have unit power
    in every bin, so their sums of products are the coherency S / sqrt(Sxx Syy) itself. Only
    `scale`, a double for each channel, carries the unit. So nothing overflows on the way to a
    result that the precision can hold.

    Parameters
    ----------
    layout
        The sizes of the spectra.
    buffer
        `layout.nbytes` bytes to use as they are, without a copy, or None to allocate them.

    Attributes
    ----------
    coefficients
        An array of shape (channel, block of bins, segment, real or imaginary, lane).
    """

    def __init__(self, layout: SpectraLayout, buffer: NDArray[np.uint8] | None = None) -> None:
        self.layout = layout
        memory = aligned_bytes(layout.nbytes) if buffer is None else buffer
        views: list[NDArray[Any]] = []
        offset = 0
        for shape, dtype in layout.arrays:
            views.append(np.ndarray(shape, dtype, memory, offset))
            offset += round_up_to_pages(views[-1].nbytes)
        self.coefficients, self.amplitude, self.scale = views

    @property
    def kernels(self) -> ModuleType:
        """The compiled module for these spectra, which must have the vector width of the layout."""
        compiled = kernels(self.layout.precision)
        if compiled.lanes != self.layout.lanes:
            raise DeltaError(
                "the ranks of this job use different instruction sets: "
                "set DELTA_INSTRUCTION_SET=portable for all of them"
            )
        return compiled

    def require_channels(self, ref: NDArray[np.int32], cmp: NDArray[np.int32]) -> None:
        """Raise ValueError unless these spectra hold both channels of every pair."""
        both = np.stack([ref, cmp])
        if not 0 <= both.min() <= both.max() < self.layout.n_channels:
            raise ValueError(f"these pairs do not fit {self.layout}")

    def phases_only(self) -> Self:
        """Return spectra whose segments have equal moduli, so their coherence is phase locking.

        The phase locking is abs(mean of X conj(Y) / abs(X Y)), which lies in [0, 1].
        """
        other = copy(self)
        memory = aligned_bytes(self.coefficients.nbytes).view(self.coefficients.dtype)
        other.coefficients = memory.reshape(self.coefficients.shape)
        self.kernels.unit_phasors(self.coefficients, other.coefficients)
        return other

    def segments(self) -> NDArray[np.complex128]:
        """Return X as a complex array (channel, segment, bin), in unit/sqrt(Hz).

        Here X is scaled so that the mean of X conj(Y) over segments is S.
        """
        layout = self.layout
        n_bins = len(layout.bins)
        re_and_im = self.coefficients.transpose(3, 0, 2, 1, 4)
        re, im = re_and_im.reshape(2, layout.n_channels, layout.n_segments, -1)[..., :n_bins]
        amplitude = self.amplitude[:, :n_bins] * self.scale[:, None] * np.sqrt(layout.n_segments)
        return np.asarray((re + 1j * im) * amplitude[:, None])

    def segment_power(self) -> NDArray[np.float64]:
        """Return abs(X)² as (channel, segment, bin), in unit²/Hz. Its mean over segments is Sxx."""
        layout = self.layout
        n_bins = len(layout.bins)
        squares = np.square(self.coefficients)
        shares = (squares[..., 0, :] + squares[..., 1, :]).swapaxes(1, 2)
        shares = shares.reshape(layout.n_channels, layout.n_segments, -1)[..., :n_bins]
        total = (self.amplitude[:, :n_bins] * self.scale[:, None]) ** 2 * layout.n_segments
        return np.asarray(shares * total[:, None])


def join_spectra(parts: Sequence[Spectra]) -> Spectra:
    """Return the spectra of all the parts' segments, whose S is the weighted mean of theirs."""
    if len(parts) == 1:
        return parts[0]
    counts = np.array([part.layout.n_segments for part in parts])
    joined = Spectra(replace(parts[0].layout, n_segments=int(counts.sum())))
    # Each part's sqrt(Sxx) is weighted so that the squares add up to the mean power.
    scales = np.array([part.scale for part in parts]) * np.sqrt(counts / counts.sum())[:, None]
    joined.scale[:] = np.hypot.reduce(scales)
    shares = np.divide(scales, joined.scale, out=np.zeros_like(scales), where=joined.scale > 0)
    amplitudes = np.array([part.amplitude for part in parts]) * shares[..., None]
    amplitude = np.sqrt(np.sum(amplitudes**2, axis=0))
    joined.amplitude[:] = amplitude
    factors = np.divide(amplitudes, amplitude, out=np.zeros_like(amplitudes), where=amplitude > 0)

    n_channels, n_blocks, _, _, lanes = joined.coefficients.shape
    factors = factors[..., : n_blocks * lanes].astype(joined.coefficients.dtype)
    factors = np.repeat(factors.reshape(len(parts), n_channels, n_blocks, 1, 1, lanes), 2, axis=4)
    targets = np.split(joined.coefficients, np.cumsum(counts)[:-1], axis=2)
    for part, factor, target in zip(parts, factors, targets, strict=True):
        np.multiply(part.coefficients, factor, out=target)
    return joined


def in_range(peaks: NDArray[np.float64], precision: Precision) -> bool:
    """Return whether results that peak at `peaks` neither overflow nor lose their digits."""
    peaks = peaks[peaks > 0]
    limits = np.finfo(np.float32)
    # Accuracy is promised down to 40 dB below a peak.
    lowest = 1e4 * float(limits.smallest_normal)
    highest = float(limits.max)
    return precision == "double" or bool(np.all((peaks >= lowest) & (peaks <= highest)))


def require_range(quantity: str, peaks: NDArray[np.float64], precision: Precision) -> None:
    """Raise PrecisionError, naming the quantity, unless `peaks` are `in_range`."""
    if not in_range(peaks, precision):
        peaks = peaks[peaks > 0]
        raise PrecisionError(
            f"{quantity} is of order {peaks[np.argmax(np.abs(np.log(peaks)))]:.0e}, which single "
            'precision cannot hold: set "precision": "double"'
        )
