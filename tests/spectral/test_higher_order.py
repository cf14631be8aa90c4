"""The quantities beyond S, against their definitions in plain NumPy and SciPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats

import delta
from delta.spectral.stft import moments
from tests.support.oracle import correlation, cross_spectra, mixed_noise, segment_spectra

FS = 1e5
X = mixed_noise(4, 3000)
X += 0.3 * X**2
PAIRS = np.triu_indices(len(X))


def bicoherence(x, y):
    n_bins = x.shape[1]
    squared = np.full((n_bins, n_bins), np.nan)
    for f1 in range(n_bins):
        product, third = x[:, [f1]] * x[:, : n_bins - f1], y[:, f1:]
        norm = np.mean(np.abs(product) ** 2, axis=0) * np.mean(np.abs(third) ** 2, axis=0)
        squared[f1, : n_bins - f1] = np.abs(np.mean(product * third.conj(), axis=0)) ** 2 / norm
    return squared


@settings(max_examples=25)
@given(
    st.integers(8, 140),
    st.floats(0, 0.2),
    st.floats(0.15, 0.5),
    st.sampled_from(["single", "double"]),
)
def test_bicoherence_and_its_sum(every_build, nfft, low, width, precision):
    band = (low * FS, (low + width) * FS) if nfft > 30 else None
    options = {"ref": 1, "cmp": "0-2", "band_hz": band, "precision": precision, "threads": 2}
    results = delta.analyze(1e19 * X, FS, nfft, analyses="bicoherence", **options)
    spectra = segment_spectra(X, nfft)
    bins, sums = (
        np.rint(results[axis].values * nfft / FS).astype(int) for axis in ("f1", "frequency")
    )
    for pair in range(3):
        expected = bicoherence(spectra[1], spectra[pair])
        np.testing.assert_allclose(
            results.bicoherence[pair], expected[np.ix_(bins, bins)], atol=1e-4
        )
        terms = [
            [expected[f - f2, f2] for f2 in bins if 0 < f2 <= f - f2 <= bins[-1]] for f in sums
        ]
        np.testing.assert_allclose(
            results.bicoherence_sum[pair], list(map(np.mean, terms)), atol=1e-4
        )


def test_phase_locking_and_the_correlation_coefficient(every_build):
    kinds = ["phase_locking", "correlation_coefficient", "coherence"]
    results = delta.analyze(1e-9 * X, FS, 100, analyses=kinds)
    spectra = segment_spectra(X, 100)
    products = spectra[PAIRS[0]] * spectra[PAIRS[1]].conj()
    expected = np.abs(np.mean(products / np.abs(products), axis=1))
    np.testing.assert_allclose(results.phase_locking, expected, atol=1e-4)
    S, power = cross_spectra(X, *PAIRS, FS, 100)
    deviation = np.sqrt(correlation(power, FS, 100)[:, 50])
    expected = correlation(S, FS, 100) / (deviation[PAIRS[0]] * deviation[PAIRS[1]])[:, None]
    np.testing.assert_allclose(results.correlation_coefficient, expected, atol=1e-4)
    np.testing.assert_allclose(
        results.coherence, np.abs(S) / np.sqrt(power[PAIRS[0]] * power[PAIRS[1]]), atol=1e-4
    )


@pytest.mark.parametrize("kind", ["phase_locking", "correlation_coefficient", "bicoherence"])
@pytest.mark.parametrize("value", [3.0, np.nan])
def test_a_dead_channel_spoils_its_own_pairs_alone(every_build, kind, value):
    x = X.copy()
    x[2] = value
    results = delta.analyze(x, FS, 32, analyses=kind, pairs="all")[kind]
    has_dead_channel = (results.ref == "2") | (results.cmp == "2")
    assert results[has_dead_channel].isnull().all()
    assert results[~has_dead_channel].values.reshape(6, -1)[:, :17].max() <= 1 + 1e-5


@pytest.mark.parametrize("band_hz", [None, (17e3, 41e3)])
def test_skw_bins_each_segments_power_by_its_wavenumber(every_build, band_hz):
    z, x = np.array([0, 0.02, 0.05, 0.06, 0.09]), np.vstack([X, np.full(3000, np.nan)])
    options = {"z": z, "band_hz": band_hz, "precision": "double"}
    results = delta.analyze(x, FS, 63, analyses="skw", **options).skw
    spectra, (_, power) = segment_spectra(X, 63), signal.welch(X, FS, nperseg=63)
    shares = (
        np.abs(spectra) ** 2 / np.sum(np.abs(spectra) ** 2, axis=1, keepdims=True) * power[:, None]
    )
    k = np.angle(spectra[:-1] * spectra[1:].conj()) / np.diff(z[:4])[:, None, None]
    step = results.wavenumber.values[1] - results.wavenumber.values[0]
    edges = np.append(results.wavenumber - step / 2, results.wavenumber[-1] + step / 2)
    assert edges[-1] == pytest.approx(np.pi / 0.01, rel=1e-4)
    for f in np.rint(results.frequency.values * 63 / FS).astype(int)[1:]:
        expected = np.histogram(k[..., f], edges, weights=(shares[:-1] + shares[1:])[..., f] / 6)[0]
        np.testing.assert_allclose(
            results.sel(frequency=f * FS / 63, method="nearest"), expected, atol=1e-14
        )


@pytest.mark.parametrize("along", ["R", "z"])
@pytest.mark.parametrize("pairs", [{}, {"ref": 1, "cmp": [0, 2]}, {"ref": 2, "cmp": 1}])
def test_a_wave_has_one_wavenumber_whichever_way_its_pairs_point(along, pairs):
    positions = np.array([1.82, 1.81, 1.80])
    wave = np.cos(2 * np.pi * 2e4 * np.arange(3000) / FS - 100 * positions[:, None])
    skw = delta.analyze(wave, FS, 100, analyses="skw", **{along: positions}, **pairs).skw
    assert skw.sel(wavenumber=slice(95, 105)).sum() > 0.999 * skw.sum()


@pytest.mark.parametrize(
    ("window", "scipy_name"),
    [("hamming_periodic", "hamming"), (["general_cosine", 0.42, 0.5, 0.08], "blackman")],
)
def test_scipys_other_ways_to_name_a_window(window, scipy_name):
    results = delta.analyze(X, FS, 100, window=window, analyses="auto_power").auto_power
    np.testing.assert_allclose(results, signal.welch(X, FS, scipy_name, 100)[1], rtol=1e-4)


def test_each_channels_moments():
    kinds = ["band_rms", "skewness", "kurtosis"]
    results = delta.analyze(1e19 * (1 + 1e-4 * X), FS, 100, analyses=kinds, band_hz=(5e3, 2e4))
    np.testing.assert_allclose(results.skewness, stats.skew(X, axis=1), rtol=1e-5)
    np.testing.assert_allclose(results.kurtosis, stats.kurtosis(X, axis=1), rtol=1e-5)
    power = signal.welch(1e15 * X, FS, nperseg=100)[1][:, 5:21]
    np.testing.assert_allclose(results.band_rms, np.sqrt(power.sum(axis=1) * 1e3), rtol=1e-4)


def test_the_deviation_of_counts_is_exact_at_the_ends_of_their_range():
    samples = np.full((4, 70_001), [[-32768], [32767], [32767], [0]], np.int16)
    samples[1, 7] = 32766
    samples[2, ::2] = -32768
    samples[3] = np.random.default_rng(0).integers(-32768, 32768, samples.shape[1])
    mean, deviation = moments(samples)
    np.testing.assert_allclose(mean, samples.mean(axis=1), rtol=0, atol=1e-10)
    np.testing.assert_allclose(deviation, samples.std(axis=1), rtol=1e-10)


def test_skw_needs_positions():
    with pytest.raises(delta.InputError, match="known and different places"):
        delta.analyze(X, FS, analyses="skw")
