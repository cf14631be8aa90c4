import numpy as np
import pytest

import delta
from delta.bench.agreement import require_agreement
from delta.bench.alternatives import coherence_from_csm, scipy_csd
from delta.bench.baseline import baseline
from tests.support.oracle import correlation, cross_spectra, mixed_noise

FS = 5e5
SAMPLES = (mixed_noise(5, 3000) + 3).astype(np.float32)
REF, CMP = np.triu_indices(len(SAMPLES))


@pytest.mark.parametrize("nfft", [64, 63, 500])
def test_the_baseline_agrees_with_scipy(nfft):
    S, power = cross_spectra(SAMPLES, REF, CMP, FS, nfft)
    norm = np.sqrt(power[REF] * power[CMP])
    results = baseline(SAMPLES, FS, nfft)
    assert {values.dtype for values in results.values()} == {np.dtype(np.float32)}
    spectrum = results["cross_power"] * np.exp(1j * results["cross_phase"])
    np.testing.assert_allclose(spectrum / norm, S / norm, atol=1e-5)
    np.testing.assert_allclose(results["coherence"], np.abs(S) / norm, atol=1e-5)
    np.testing.assert_allclose(results["cross_correlation"], correlation(S, FS, nfft), atol=1e-5)


def test_the_contenders_compute_the_same_quantities():
    expected = baseline(SAMPLES, FS, 64)
    ours = delta.analyze(SAMPLES, FS, 64)
    assert set(ours) == set(expected)
    assert require_agreement("ours", ours, expected) < 1e-4
    assert require_agreement("SciPy", scipy_csd(SAMPLES, FS, 64), expected) < 1e-4


def test_the_coherence_of_a_matrix_has_the_baselines_pairs():
    n = len(SAMPLES)
    S, _ = cross_spectra(SAMPLES, *np.divmod(np.arange(n * n), n), FS, 64)
    coherence = coherence_from_csm(S.T.reshape(-1, n, n))
    np.testing.assert_allclose(coherence, baseline(SAMPLES, FS, 64)["coherence"], atol=1e-5)
