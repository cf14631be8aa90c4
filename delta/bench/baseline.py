"""The benchmarks' baseline: the four default quantities from tuned NumPy, SciPy and BLAS."""

from typing import Any

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.linalg.blas import cherk

from delta.spectral.windows import make_window


def baseline(samples: NDArray[np.float32], fs: float, nfft: int) -> dict[str, NDArray[Any]]:
    """Return the cross-power, coherence, cross-phase and cross-correlation of all pairs.

    `samples` has shape (channel, time), and `fs` is in Hz. The segments overlap by half, lose
    their mean and get a Hann window, as by default in `delta.analyze`. Each result is in single
    precision, with shape (pair, frequency or lag).
    """
    window = make_window("hann", nfft).astype(np.float32)
    segments = sliding_window_view(samples, nfft, axis=1)[:, :: nfft - nfft // 2]
    segments = segments - segments.mean(axis=2, keepdims=True)
    segments *= window
    n_channels, n_segments, _ = segments.shape
    by_frequency = np.ascontiguousarray(scipy.fft.rfft(segments).transpose(2, 0, 1))

    # A one-sided density doubles every bin except zero and, if nfft is even, the last.
    sides = np.full(len(by_frequency), 2, np.float32)
    sides[0] = 1
    sides[-1] = 1 + nfft % 2
    scale = 1 / (fs * n_segments * float(window @ window))
    ref, cmp = np.triu_indices(n_channels)
    triangle = ref * n_channels + cmp
    product = np.zeros((n_channels, n_channels), np.complex64, order="F")
    S = np.empty((len(by_frequency), len(ref)), np.complex64)
    for X, side, packed in zip(by_frequency, sides, S, strict=True):
        # BLAS sees X transposed, so its lower triangle is our upper one, with no copy.
        cherk(scale * side, X.T, c=product, trans=2, lower=1, overwrite_c=1)
        np.take(product.T.reshape(-1), triangle, out=packed, mode="clip")

    power = np.abs(S)
    inverse_amplitude = 1 / np.sqrt(power[:, ref == cmp])
    coherence = np.take(inverse_amplitude, ref, axis=1)
    coherence *= np.take(inverse_amplitude, cmp, axis=1)
    coherence *= power
    phase = np.angle(S)
    # Make S two-sided and, by the shift theorem, start the lags at -(nfft // 2).
    shift = np.exp(-2j * np.pi * np.arange(len(S)) * (nfft // 2) / nfft)
    S *= (fs / sides * shift).astype(np.complex64)[:, None]
    return {
        "cross_power": power.T,
        "coherence": coherence.T,
        "cross_phase": phase.T,
        "cross_correlation": scipy.fft.irfft(S.T, nfft, axis=1),
    }
