"""A chunk's segment spectra, laid out for the kernels in one buffer that ranks can share."""

from copy import copy
from dataclasses import dataclass
from math import prod
from types import ModuleType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from delta.errors import DeltaError, PrecisionError
from delta.runtime.machine import PAGE_BYTES
from delta.spectral.builds import REAL, Precision, kernels


def round_up_to_pages(nbytes: int) -> int:
    return -(-nbytes // PAGE_BYTES) * PAGE_BYTES


def aligned_bytes(nbytes: int) -> NDArray[np.uint8]:
    memory = np.empty(nbytes + PAGE_BYTES, np.uint8)
    start = -memory.ctypes.data % PAGE_BYTES
    return memory[start : start + nbytes]


@dataclass(frozen=True)
class SpectraLayout:
    n_channels: int
    n_segments: int
    nfft: int
    fs: float
    bins: range
    precision: Precision
    lanes: int

    @property
    def n_blocks(self) -> int:
        return -(-len(self.bins) // self.lanes)

    @property
    def parts(self) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
        """Shape and type of the coefficients, the amplitude and the scale."""
        real = REAL[self.precision]
        return [
            ((self.n_channels, self.n_blocks, self.n_segments, 2, self.lanes), real),
            # One vector more, since a band's last load may pass the last bin.
            ((self.n_channels, (self.n_blocks + 1) * self.lanes), real),
            ((self.n_channels,), np.dtype(np.float64)),
        ]

    @property
    def nbytes(self) -> int:
        return sum(round_up_to_pages(prod(shape) * dtype.itemsize) for shape, dtype in self.parts)


class Amplitudes:
    """Each channel's sqrt(Sxx), as amplitude * scale."""

    layout: SpectraLayout
    amplitude: NDArray[Any]
    scale: NDArray[np.float64]

    def columns(self, bins: range) -> slice:
        """Where the given frequency bins lie along `amplitude`."""
        held = self.layout.bins
        if not bins or bins.start < held.start or bins.stop > held.stop:
            raise ValueError(f"these spectra hold bins {held}, not {bins}")
        return slice(bins.start - held.start, bins.stop - held.start)

    def peak_amplitude(self, bins: range) -> NDArray[np.float64]:
        """Each channel's largest sqrt(Sxx)."""
        peak: NDArray[np.float64] = self.amplitude[:, self.columns(bins)].max(axis=1) * self.scale
        return peak

    def auto_power(self, channels: NDArray[np.int32], bins: range, out: NDArray[Any]) -> None:
        require_range("auto_power", self.peak_amplitude(bins)[channels] ** 2, self.layout.precision)
        amplitude = self.amplitude[channels, self.columns(bins)] * self.scale[channels, None]
        np.square(amplitude, out=out, casting="same_kind")

    def band_rms(self, channels: NDArray[np.int32], bins: range, out: NDArray[Any]) -> None:
        share = np.sum(self.amplitude[channels, self.columns(bins)] ** 2, axis=1, dtype=float)
        rms = self.scale[channels] * np.sqrt(share * self.layout.fs / self.layout.nfft)
        require_range("band_rms", rms, self.layout.precision)
        out[...] = rms

    def rescaled(self, scale: NDArray[np.float64]) -> Self:
        other = copy(self)
        other.scale = scale
        return other

    def with_unit_variance(self) -> Self:
        """They must hold every bin. A constant channel becomes NaN."""
        per_bin = self.layout.nfft / self.layout.fs
        return self.rescaled(np.where(self.scale > 0, np.sqrt(per_bin), np.nan))


class Spectra(Amplitudes):
    """X = coefficients * amplitude * scale, scaled so that the sum of X conj(Y) is S.

    The coefficients have unit power in every bin, so their sums of products are the coherency
    itself. The amplitude has unit norm over the bins. Only `scale`, a double for each channel,
    carries the unit, so nothing overflows on the way to a result that can be held.
    A constant channel has scale 0; a masked or non-finite one has NaN.
    """

    def __init__(self, layout: SpectraLayout, buffer: NDArray[np.uint8] | None = None) -> None:
        self.layout = layout
        memory = aligned_bytes(layout.nbytes) if buffer is None else buffer
        views: list[NDArray[Any]] = []
        offset = 0
        for shape, dtype in layout.parts:
            views.append(np.ndarray(shape, dtype, memory, offset))
            offset += round_up_to_pages(views[-1].nbytes)
        self.coefficients, self.amplitude, self.scale = views

    @property
    def kernels(self) -> ModuleType:
        compiled = kernels(self.layout.precision)
        if compiled.lanes != self.layout.lanes:
            raise DeltaError(
                "the ranks of this job use different instruction sets: "
                "set DELTA_INSTRUCTION_SET=portable for all of them"
            )
        return compiled

    def require_channels(self, ref: NDArray[np.int32], cmp: NDArray[np.int32]) -> None:
        both = np.stack([ref, cmp])
        if not 0 <= both.min() <= both.max() < self.layout.n_channels:
            raise ValueError(f"these pairs do not fit {self.layout}")

    def phases_only(self) -> Self:
        """Their coherence is the phase locking of these."""
        other = copy(self)
        memory = aligned_bytes(self.coefficients.nbytes).view(self.coefficients.dtype)
        other.coefficients = memory.reshape(self.coefficients.shape)
        self.kernels.unit_phasors(self.coefficients, other.coefficients)
        return other

    def segments(self) -> NDArray[np.complex128]:
        """(channel, segment, bin), such that the mean of X conj(Y) over segments is S."""
        layout, n_bins = self.layout, len(self.layout.bins)
        parts = self.coefficients.transpose(3, 0, 2, 1, 4)
        re, im = parts.reshape(2, layout.n_channels, layout.n_segments, -1)[..., :n_bins]
        amplitude = self.amplitude[:, :n_bins] * self.scale[:, None] * np.sqrt(layout.n_segments)
        return np.asarray((re + 1j * im) * amplitude[:, None])


def in_range(peaks: NDArray[np.float64], precision: Precision) -> bool:
    """Whether results whose largest values are `peaks` neither overflow nor lose their digits."""
    peaks, limits = peaks[peaks > 0], np.finfo(np.float32)
    # Accuracy is promised down to 40 dB below a peak.
    lowest, highest = 1e4 * float(limits.smallest_normal), float(limits.max)
    return precision == "double" or bool(np.all((peaks >= lowest) & (peaks <= highest)))


def require_range(quantity: str, peaks: NDArray[np.float64], precision: Precision) -> None:
    if not in_range(peaks, precision):
        peaks = peaks[peaks > 0]
        raise PrecisionError(
            f"{quantity} is of order {peaks[np.argmax(np.abs(np.log(peaks)))]:.0e}, which single "
            'precision cannot hold: set "precision": "double"'
        )
