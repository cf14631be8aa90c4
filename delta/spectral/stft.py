"""The short-time Fourier transform of every channel of a chunk."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.spectral.builds import REAL, Precision, kernels
from delta.spectral.fft_tables import fft_tables
from delta.spectral.spectra import Spectra, SpectraLayout

DETRENDS = ("none", "constant", "linear")  # The order must match the enum in kernels/stft.pxi.


def kernel_samples(samples: NDArray[Any]) -> NDArray[Any]:
    """Return the samples as a C-ordered array of a type that the kernels read.

    The type is the first of int16 and float32 that loses nothing, or else float64. Nothing is
    copied if the samples are in that form already.
    """
    dtype = next((t for t in (np.int16, np.float32) if np.can_cast(samples.dtype, t)), np.float64)
    return np.require(samples, dtype, ["C", "ALIGNED"])


def moments(samples: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the mean and the standard deviation of each row of `samples` (channel, time).

    The deviation of a constant channel is exactly 0.
    """
    if not samples.shape[1]:
        raise ValueError("no samples to average")
    mean = np.empty(len(samples))
    deviation = np.empty(len(samples))
    kernels("double").moments(kernel_samples(samples), mean, deviation)
    return mean, deviation


@dataclass(frozen=True)
class Stft:
    """The settings of a short-time Fourier transform. Call it on samples to get their spectra.

    Each channel is cut into whole segments, with no padding. Each segment is detrended, windowed
    and Fourier transformed, with NumPy's sign convention.

    Attributes
    ----------
    fs
        The sample rate in Hz.
    window
        The window, whose length is the length of a segment.
    hop
        The number of samples from the start of one segment to the start of the next.
    detrend
        What to remove from each segment, as one of `DETRENDS`.
    channels
        The rows of the samples to transform.
    bins
        The frequency bins to keep.
    precision
        The precision of the transform and of its results.
    """

    fs: float
    window: NDArray[np.float64]
    hop: int
    detrend: str
    channels: NDArray[np.int32]
    bins: range
    precision: Precision

    @property
    def nfft(self) -> int:
        """The number of samples in a segment."""
        return len(self.window)

    def n_segments(self, n_samples: int) -> int:
        """Return the number of whole segments in a chunk of `n_samples`."""
        return max(0, (n_samples - self.nfft) // self.hop + 1)

    def layout(self, n_samples: int) -> SpectraLayout:
        """Return the sizes of the spectra of a chunk of `n_samples`."""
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
        """Return the segment spectra of (samples - origin) * gain.

        Parameters
        ----------
        samples
            An array of shape (channel, time), at least one segment long.
        origin
            The level to subtract from each row of `samples`. None means 0.
        gain
            The factor for each row of `samples`. NaN masks a channel, and None means 1.
        buffer
            The memory for the result, of the layout's `nbytes`. None allocates it.
        threads
            The number of OpenMP threads.

        Returns
        -------
        Spectra
            The spectra, with a row for each of `channels`, scaled as a one-sided density.
        """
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
        """Return the factor on amplitudes that turns a sum over segments into a mean density."""
        return float(1 / np.sqrt(self.fs * layout.n_segments * np.sum(self.window**2)))


def sidedness(bins: range, nfft: int) -> NDArray[np.float64]:
    """Return the factor on each bin's amplitude that makes a density one-sided.

    The power doubles, so the factor is sqrt(2), except at zero and at the Nyquist frequency.
    """
    k = np.arange(bins.start, bins.stop)
    return np.where((k > 0) & (2 * k < nfft), np.sqrt(2), 1.0)
