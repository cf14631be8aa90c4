"""The kernels that look for a chunk's extremes and its bursts, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import signal

from delta.spectral.bursts import excess_power
from delta.spectral.signal import extremes
from delta.spectral.stft import Stft


@pytest.mark.parametrize("n_samples", [1, 33, 70_001])
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_extremes(dtype, n_samples):
    samples = np.random.default_rng(0).integers(-(2**15), 2**15, (3, n_samples)).astype(dtype)
    samples[1] = samples[1].clip(-5, 100)
    samples[2] = 7
    values, counts = extremes(samples)
    np.testing.assert_array_equal(values, [samples.min(axis=1), samples.max(axis=1)])
    np.testing.assert_array_equal(counts, (samples == values[..., None]).sum(axis=2))


def test_excess_power():
    rng = np.random.default_rng(0)
    samples, ratio = rng.standard_normal((5, 1280)), rng.uniform(0.5, 3, (5, 31))
    window, rows = signal.get_window("hann", 64), np.arange(5, dtype=np.int32)
    spectra = Stft(1.0, window, 64, "constant", rows, range(1, 32), "single")(samples)
    (found,) = excess_power(spectra, ratio, [3], [4.0])

    power = signal.spectrogram(samples, window=window, noverlap=0)[2][:, 1:32]
    power *= (ratio / power.mean(axis=2))[..., None]
    excess = np.maximum(power[..., :-2] + power[..., 1:-1] + power[..., 2:] - 4, 0)
    np.testing.assert_allclose(found[:, :18], excess.sum(axis=0) - excess.max(axis=0), atol=1e-3)
