import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

import delta
from tests.support.oracle import Oracle, mixed_noise
from tests.support.records import array_source, stored_run

pytestmark = pytest.mark.usefixtures("every_build")

FS = 5e5
PAIR_QUANTITIES = ["cross_spectrum", "cross_power", "coherence", "cross_phase", "cross_correlation"]


def check(samples, nfft, *, stft=None, oracle_stft=None, tighten=1.0, **options):
    stft = stft or {}
    results = delta.analyze(samples, FS, nfft, analyses=PAIR_QUANTITIES, **stft, **options)
    ref, cmp = results.ref.values.astype(int), results.cmp.values.astype(int)
    oracle = Oracle(samples, ref, cmp, FS, nfft, tighten=tighten, **(oracle_stft or stft))
    for name in PAIR_QUANTITIES:
        oracle.check(name, results[name])
    return results


@pytest.mark.parametrize("nfft", [8, 9, 34, 64, 273, 500, 509, 512, 1024, 4096])
@pytest.mark.parametrize(("precision", "tighten"), [("single", 1), ("double", 1e-7)])
def test_any_nfft(nfft, precision, tighten):
    results = check(mixed_noise(7, 9 * nfft + 3), nfft, precision=precision, tighten=tighten)
    assert results.coherence.dtype == {"single": np.float32, "double": np.float64}[precision]


@pytest.mark.slow
def test_the_papers_chunk():
    samples = mixed_noise(192, 10_000).astype(np.float32)
    results = delta.analyze(samples, FS, threads=2)
    assert dict(results.sizes) == {"pair": 18_528, "frequency": 257, "lag": 512}
    assert results.segments == 38
    subset = results.isel(pair=np.random.default_rng(0).choice(18_528, 400, replace=False))
    oracle = Oracle(samples, subset.ref.values.astype(int), subset.cmp.values.astype(int), FS, 512)
    for name in results:
        oracle.check(name, subset[name])


@pytest.mark.slow
@given(data=st.data(), n_channels=st.integers(1, 40), nfft=st.integers(8, 100))
def test_any_pairs_band_and_lags(data, n_channels, nfft):
    channels = st.lists(st.integers(0, n_channels - 1), min_size=1, unique=True)
    low = data.draw(st.integers(1, nfft // 2 - 1))
    high = data.draw(st.integers(low + 1, nfft // 2))
    max_lag = data.draw(st.integers(0, (nfft - 1) // 2))
    results = check(
        mixed_noise(n_channels, 6 * nfft),
        nfft,
        ref=data.draw(channels),
        cmp=data.draw(channels),
        band_hz=(low * FS / nfft, high * FS / nfft),
        max_lag_s=max_lag / FS,
        threads=data.draw(st.integers(1, 3)),
    )
    assert (results.sizes["frequency"], results.sizes["lag"]) == (high - low + 1, 2 * max_lag + 1)


@pytest.mark.parametrize("name", PAIR_QUANTITIES[:-1])
def test_a_band_alone_is_computed_without_the_other_bins(name):
    samples = mixed_noise(5, 3000)
    results = delta.analyze(samples, FS, 256, analyses=name, band_hz=(37e3, 151e3))
    ref, cmp = np.triu_indices(5)
    Oracle(samples, ref, cmp, FS, 256).check(name, results[name])


@pytest.mark.parametrize(
    "stft",
    [
        {"overlap": 0.0},
        {"overlap": 0.9},
        {"window": "hamming"},
        {"window": "boxcar"},
        {"window": ("kaiser", 14)},
        {"detrend": "linear"},
        {"detrend": "none"},
    ],
    ids=str,
)
def test_stft_settings(stft):
    check(mixed_noise(4, 3000) + np.linspace(1, 4, 3000), 100, stft=stft)


def test_a_symmetric_window():
    window = scipy.signal.windows.hann(100, sym=True)
    check(
        mixed_noise(3, 2000), 100, stft={"window": "hann_symmetric"}, oracle_stft={"window": window}
    )


@pytest.mark.parametrize("dtype", ["i1", "u2", ">i2", "i4", "i8", "f2", ">f4", "f8"])
def test_any_sample_type_and_memory_order(dtype):
    samples = (mixed_noise(4, 4000) * 8 + 60).astype(dtype)
    check(np.asfortranarray(samples)[:, ::2], 64)


@pytest.mark.parametrize(
    "samples",
    [
        pytest.param(1e4 * (1 + 1e-4 * mixed_noise(4, 10_000)), id="0.01 % on a large mean"),
        pytest.param(1e19 * (1 + 0.01 * mixed_noise(4, 10_000)), id="densities"),
        pytest.param(1e-9 * mixed_noise(4, 10_000), id="nanovolts"),
        pytest.param(mixed_noise(2, 10_000) * [[1e17], [1e-9]], id="both at once"),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_single_precision_holds_at_any_scale(samples, dtype):
    check(samples.astype(dtype), 512)


@pytest.mark.parametrize("n_segments", [7, 8])
def test_a_channel_that_is_nearly_all_drift_among_others(n_segments):
    samples = mixed_noise(6, 32 * (n_segments + 1))
    samples[::2] += np.linspace(0, 1e7, samples.shape[1])
    check(samples, 64, stft={"detrend": "linear"})


def test_the_same_quantity_twice_and_two_bands_in_one_pass(tmp_path):
    samples, bands = mixed_noise(3, 2000), [(0, 1e5), (0, 1e5), (5e4, 2e5)]
    analyses = [{"kind": "coherence", "name": f"c{i}", "band_hz": b} for i, b in enumerate(bands)]
    source = array_source(tmp_path, samples, 2000, FS)
    run = stored_run(tmp_path, source, stft={"nfft": 64}, analysis=analyses)
    assert [run[name].sizes["frequency"] for name in run] == [13, 13, 19]
    for name in run:
        Oracle(samples, *np.triu_indices(3), FS, 64).check("coherence", run[name][0].load())


@pytest.fixture(scope="module")
def long_record():
    samples = mixed_noise(3, 160_000).astype(np.float32)
    return samples, Oracle(samples, *np.triu_indices(3), FS, 16)


@pytest.mark.slow
def test_a_record_of_many_segments(long_record):
    samples, oracle = long_record
    results = delta.analyze(samples, FS, 16, analyses=PAIR_QUANTITIES)
    for name in PAIR_QUANTITIES:
        oracle.check(name, results[name])


def test_auto_power():
    samples = mixed_noise(5, 3000)
    results = delta.analyze(samples, FS, 128, analyses=["auto_power"]).auto_power
    assert results.dims == ("channel", "frequency")
    np.testing.assert_allclose(results, scipy.signal.welch(samples, FS, nperseg=128)[1], rtol=1e-4)


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_undefined_values_spoil_only_their_own_pairs(fault):
    samples = mixed_noise(20, 2000)
    samples[3, 700] = fault
    samples[8] = 0.1
    results = delta.analyze(samples, FS, 64)
    ref, cmp = results.ref.values.astype(int), results.cmp.values.astype(int)
    broken, constant = (ref == 3) | (cmp == 3), (ref == 8) | (cmp == 8)
    good = ~broken & ~constant
    oracle = Oracle(np.nan_to_num(samples, posinf=0), ref[good], cmp[good], FS, 64)
    for name in results:
        oracle.check(name, results[name][good])
        assert results[name][broken].isnull().all()
    for name in ("coherence", "cross_phase"):
        assert results[name][constant].isnull().all()
    for name in ("cross_power", "cross_correlation"):
        assert (results[name][constant & ~broken] == 0).all()


@pytest.mark.parametrize("scale", [1e25, 1e-22])
def test_a_result_beyond_single_precision_is_refused(scale):
    samples = scale * mixed_noise(2, 2000)
    with pytest.raises(delta.InputError, match='"precision": "double"'):
        delta.analyze(samples, FS, 64)
    check(samples, 64, precision="double")
    coherence = delta.analyze(samples, FS, 64, analyses="coherence").coherence
    Oracle(samples, [0, 0, 1], [0, 1, 1], FS, 64).check("coherence", coherence)
