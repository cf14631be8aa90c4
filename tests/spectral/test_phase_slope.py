"""The delay that is fitted to a given coherence and cross-phase."""

import numpy as np
import pytest

from delta.model.segments import Segmenting, autocorrelation
from delta.spectral.phase_slope import DelayFit
from delta.spectral.windows import make_window

BIN_HZ = 1e3
FREQUENCY = BIN_HZ * np.arange(20, 80)
WINDOW = make_window("hann", 512)
FIT = DelayFit(BIN_HZ, Segmenting.of(WINDOW, 256, 10_000), autocorrelation(WINDOW))


def fit(coherence, phase, n_effective=100):
    every = np.ones(len(phase))
    return FIT(coherence * np.exp(1j * phase), every, every > 0, n_effective)


@pytest.mark.parametrize("delay_s", [5e-6, -5e-6, 2e-4])
def test_the_delay_is_the_slope_however_often_the_phase_wraps(delay_s):
    fitted_s, error_s, _ = fit(0.9, 2 * np.pi * FREQUENCY * delay_s + 1)
    assert fitted_s == pytest.approx(delay_s)
    assert 0 < error_s < 2e-7


def test_a_coherent_mode_in_the_band_does_not_tilt_the_line():
    coherence = np.full(len(FREQUENCY), 0.8)
    phase = 2 * np.pi * FREQUENCY * 1e-5
    coherence[50:53] = 0.999
    phase[50:53] += 1.5
    assert fit(coherence, phase)[0] == pytest.approx(1e-5)


@pytest.mark.parametrize(
    ("coherence", "delay_s", "reason"),
    [
        (0.015, 1e-5, "too few frequencies are coherent"),
        (np.where(abs(FREQUENCY - 50e3) < 2e3, 0.9, 0.01), 1e-5, "too few frequencies"),
        (0.8, np.where(FREQUENCY < 50e3, 1e-4, -1e-4), "different delays"),
        (0.12, 0.51 / BIN_HZ, "raise nfft"),
    ],
    ids=["incoherent", "one line", "two features", "half a segment"],
)
def test_a_delay_that_cannot_be_measured_is_nan_with_the_reason(coherence, delay_s, reason):
    found = fit(coherence, 2 * np.pi * FREQUENCY * delay_s, n_effective=1000)
    assert np.isnan([found.seconds, found.error_s]).all()
    assert reason in found.reason
