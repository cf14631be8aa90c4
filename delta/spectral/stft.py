"""The short-time Fourier transform of every channel of a chunk."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.spectral.builds import REAL, Precision, kernels
from delta.spectral.fft_tables import fft_tables
from delta.spectral.spectra import Spectra, SpectraLayout

DETRENDS = ("none", "constant", "linear")  # in the order of kernels/stft.pxi


def kernel_samples(samples: NDArray[Any]) -> NDArray[Any]:
    """The samples in the smallest type that the kernels read and that loses nothing."""
    dtype = next((t for t in (np.int16, np.float32) if np.can_cast(samples.dtype, t)), np.float64)
    return np.require(samples, dtype, ["C", "ALIGNED"])


def moments(samples: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each channel's mean and standard deviation; the latter is exactly 0 for a constant."""
    if not samples.shape[1]:
        raise ValueError("no samples to average")
    mean, deviation = np.empty(len(samples)), np.empty(len(samples))
    kernels("double").moments(kernel_samples(samples), mean, deviation)
    return mean, deviation


@dataclass(frozen=True)
class Stft:
    """Which rows and frequency bins to transform, and how to cut them into segments."""

    fs: float
    window: NDArray[np.float64]
    hop: int
    detrend: str
    channels: NDArray[np.int32]
    bins: range
    precision: Precision

    @property
    def nfft(self) -> int:
        return len(self.window)

    def n_segments(self, n_samples: int) -> int:
        return max(0, (n_samples - self.nfft) // self.hop + 1)

    def layout(self, n_samples: int) -> SpectraLayout:
        return SpectraLayout(
            n_channels=len(self.channels),
            n_segments=self.n_segments(n_samples),
            nfft=self.nfft,
            fs=self.fs,
            bins=self.bins,
            precision=self.precision,
            lanes=kernels(self.precision).lanes,
        )

    def __call__(
        self,
        samples: NDArray[Any],
        *,
        origin: NDArray[np.float64] | None = None,
        gain: NDArray[np.float64] | None = None,
        buffer: NDArray[np.uint8] | None = None,
        threads: int = 1,
    ) -> Spectra:
        """The spectra of (samples - origin) * gain. A gain of NaN masks its channel."""
        n_rows, n_samples = samples.shape
        origin = np.zeros(n_rows) if origin is None else origin
        gain = np.ones(n_rows) if gain is None else gain
        layout = self.layout(n_samples)
        if not (
            layout.n_segments > 0
            and len(origin) == len(gain) == n_rows
            and 0 <= self.channels.min() <= self.channels.max() < n_rows
            and 0 <= self.bins.start < self.bins.stop <= self.nfft // 2 + 1
        ):
            raise ValueError(f"samples of shape {samples.shape} do not fit {layout}")
        spectra = Spectra(layout, buffer)
        spectra.amplitude[:] = 0
        padded_bins = range(self.bins.start, self.bins.start + layout.n_blocks * layout.lanes)
        kernels(self.precision).stft(
            kernel_samples(samples),
            self.channels,
            origin,
            gain,
            self.window,
            self.hop,
            DETRENDS.index(self.detrend),
            fft_tables(self.nfft, self.precision),
            self.bins.start,
            len(self.bins),
            sidedness(padded_bins, self.nfft).astype(REAL[self.precision]),
            spectra.coefficients,
            spectra.amplitude,
            spectra.scale,
            threads,
        )
        spectra.scale *= self.density_factor(layout)
        return spectra

    def density_factor(self, layout: SpectraLayout) -> float:
        """On each channel's amplitude, to make a sum over segments a mean density."""
        return float(1 / np.sqrt(self.fs * layout.n_segments * np.sum(self.window**2)))


def sidedness(bins: range, nfft: int) -> NDArray[np.float64]:
    """On each bin's amplitude: a one-sided density doubles all power but at zero and Nyquist."""
    k = np.arange(bins.start, bins.stop)
    return np.where((k > 0) & (2 * k < nfft), np.sqrt(2), 1.0)
