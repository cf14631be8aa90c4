"""Sum several channels with the weights that show one mode most clearly.

This is the minimum-variance beamformer of array processing. It keeps a wave with the mode's
pattern, and cancels what the channels share otherwise: turbulence, crashes and other modes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.physics.patterns import Complex, demodulate
from delta.physics.peaks import Floats

# The noise of a burst is measured this many bins from its frequency.
NOISE_OFFSETS = np.array([0, -1.5, 1.5])
# Each channel is given this share of extra noise, since the covariance is itself noisy.
LOADING = 0.05


class Beam(NamedTuple):
    """A sum of channels, in which a mode is as large as in the one numbered `row`.

    Its noise power is less than that channel's by the factor `gain`.
    """

    signal: Floats
    row: int
    gain: float


def burst_beam(signal: Floats, turns: Floats, length: int, life: slice) -> Beam | None:
    """Return the beam for a burst, or None if too few samples lie outside it to show the noise.

    `signal` is (channel, time) without NaN, and `turns` is the burst's phase at those times. The
    burst is in the samples `life`, and is resolved by segments of `length` samples.
    """
    inside = demodulate(signal[:, life], turns[life], length, NOISE_OFFSETS[:1])[:, :, 0]
    amplitudes = demodulate(signal, turns, length, NOISE_OFFSETS)
    starts = length * np.arange(amplitudes.shape[1])
    is_outside: NDArray[np.bool_] = (starts + length <= life.start) | (life.stop <= starts)
    noise = amplitudes[:, is_outside].reshape(len(signal), -1)
    covariance = np.einsum("as,bs->ab", noise, noise.conj()) / max(noise.shape[1], 1)
    variances = covariance.diagonal().real.copy()
    if noise.shape[1] < 4 * len(signal) or not inside.size or not variances.all():
        return None
    root = np.linalg.cholesky(covariance + LOADING * np.diag(variances))
    direction = np.linalg.svd(np.linalg.solve(root, inside), full_matrices=False)[0][:, 0]
    pattern = root @ direction
    row = int(np.argmax(np.abs(pattern) ** 2 / variances))
    weights = np.linalg.solve(root.conj().T, direction).conj() * pattern[row]
    return Beam(_shifted_sum(signal, weights), row, float(variances[row] / abs(pattern[row]) ** 2))


def _shifted_sum(signal: Floats, weights: Complex) -> Floats:
    """Return the sum of the rows, each scaled and shifted in phase by its weight."""
    parts = np.einsum("pc,ct->pt", np.array([weights.real, weights.imag], signal.dtype), signal)
    # The shift would turn the step between the two ends into a peak.
    parts -= np.linspace(parts[:, 0], parts[:, -1], parts.shape[1], axis=1)
    size = -(-parts.shape[1] // 512) * 512  # The FFT is slow for most other lengths.
    real, imaginary = np.fft.rfft(parts, size)
    return np.asarray(np.fft.irfft(real + 1j * imaginary, size)[: parts.shape[1]])


def slow_beam(signal: Floats, pattern: Floats, n_fitted: int) -> Floats:
    """Return a sum with real weights, which holds down to zero frequency.

    `signal` is (channel, time), and `pattern` each channel's amplitude in phase with the first.
    The weights are fitted to the first `n_fitted` samples. A channel masked there is left out.
    """
    is_used = np.isfinite(signal[:, :n_fitted]).all(axis=1)
    if not is_used[0]:
        return np.asarray(signal[0], float)
    scale = pattern[0]
    signal, pattern = signal[is_used] / scale, pattern[is_used] / scale
    fitted = signal[:, :n_fitted] - signal[:, :n_fitted].mean(axis=1, keepdims=True)
    covariance = np.einsum("at,bt->ab", fitted, fitted) / fitted.shape[1]
    # With as much extra noise as the mode has power, an error in the pattern cannot cancel it.
    weights = np.linalg.solve(covariance + np.eye(len(signal)) / 2, pattern)
    return np.asarray(np.einsum("c,ct->t", weights * scale / (weights @ pattern), signal))
