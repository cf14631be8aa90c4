import numpy as np
import pytest
import scipy.signal

import delta
from delta.spectral.builds import instruction_set

FS = 5e5
T = np.arange(10_000) / FS


def noise(*shape):
    return np.random.default_rng(1).standard_normal(shape)


@pytest.mark.parametrize("lag", [0.3, 3.0, -3.0])
def test_the_phase_is_positive_when_cmp_lags_even_near_pi(lag):
    f = 20 * FS / 512
    samples = np.cos(2 * np.pi * f * T - np.array([[0], [lag]])) + noise(2, len(T))
    phase = delta.analyze(samples, FS, ref=0, cmp=1).cross_phase.sel(frequency=f)
    assert phase.item() == pytest.approx(lag, abs=0.08)


def test_coherence_is_not_squared():
    common, x, y = noise(3, 400_000)
    results = delta.analyze([2 * common + x, 2 * common + y], FS, ref=0, cmp=1)
    assert results.coherence.mean() == pytest.approx(0.8, abs=0.005)


def test_a_self_pair_gives_the_variance():
    results = delta.analyze([np.cos(2 * np.pi * 31_000 * T)], FS).isel(pair=0)
    assert results.cross_power.sum() * FS / 512 == pytest.approx(0.5, rel=1e-3)
    assert results.cross_correlation.sel(lag=0) == pytest.approx(0.5, rel=1e-3)
    assert (results.cross_phase == 0).all()


def test_a_delay_of_five_samples_peaks_at_minus_five():
    x = noise(len(T))
    y = np.roll(x, 5)
    lags = scipy.signal.correlation_lags(len(x), len(y))
    assert lags[scipy.signal.correlate(x, y).argmax()] == -5
    results = delta.analyze([x, y], FS, ref=0, cmp=1).cross_correlation
    assert results.idxmax("lag").item() == pytest.approx(-5 / FS)


@pytest.mark.parametrize("overlap", [0.0, 0.5, 0.75])
def test_unrelated_signals_pass_the_significance_level_one_time_in_twenty(overlap):
    results = delta.analyze(noise(40, 10_000), FS, overlap=overlap, analyses="coherence")
    unrelated = results.coherence.isel(pair=results.ref != results.cmp, frequency=slice(2, -2))
    assert (unrelated > results.significance).mean() == pytest.approx(0.05, abs=0.006)
    if overlap == 0.5:
        assert unrelated.mean() == pytest.approx(0.147, abs=0.003)


def test_an_instruction_set_that_is_not_there_is_refused(monkeypatch):
    monkeypatch.setenv("DELTA_INSTRUCTION_SET", "sve")
    with pytest.raises(delta.InputError, match=r"DELTA_INSTRUCTION_SET.*portable"):
        instruction_set()
