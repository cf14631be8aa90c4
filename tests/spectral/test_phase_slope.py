"""The delay that is fitted to a given coherence and cross-phase."""

import numpy as np
import pytest

from delta.model.segments import Segmenting
from delta.spectral.phase_slope import delay
from delta.spectral.windows import make_window

BIN_HZ = 1e3
FREQUENCY = BIN_HZ * np.arange(20, 80)
SEGMENTING = Segmenting.of(make_window("hann", 512), 256, 10_000)


def fit(coherence, phase):
    wrapped = np.angle(np.exp(1j * phase))
    return delay(np.broadcast_to(coherence, phase.shape), wrapped, 100, BIN_HZ, SEGMENTING)


@pytest.mark.parametrize("delay_s", [5e-6, -5e-6, 2e-4])
def test_the_delay_is_the_slope_however_often_the_phase_wraps(delay_s):
    fitted_s, error_s = fit(0.9, 2 * np.pi * FREQUENCY * delay_s + 1)
    assert fitted_s == pytest.approx(delay_s)
    assert 0 < error_s < 2e-7


def test_a_coherent_mode_in_the_band_does_not_tilt_the_line():
    coherence = np.full(len(FREQUENCY), 0.8)
    phase = 2 * np.pi * FREQUENCY * 1e-5
    coherence[50:53] = 0.999
    phase[50:53] += 1.5
    assert fit(coherence, phase)[0] == pytest.approx(1e-5)


@pytest.mark.parametrize(
    ("coherence", "delay_s"),
    [(0.05, 1e-5), (np.resize([0.9, 0.9, 0.05], len(FREQUENCY)), 1e-5), (0.9, 1e-9)],
    ids=["incoherent", "short runs", "nearly zero"],
)
def test_a_delay_that_cannot_be_measured_is_nan(coherence, delay_s):
    assert np.isnan(fit(coherence, 2 * np.pi * FREQUENCY * delay_s)).all()
