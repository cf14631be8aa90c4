"""`Run.signal`, `spectrogram` and `analyze` against SciPy, for windows that lie anywhere."""

import numpy as np
import pytest
import scipy.signal
import scipy.stats
from hypothesis import example, given, settings
from hypothesis import strategies as st

import delta
from delta.results.samples import block_analysis, window_reader
from tests.support.oracle import correlation
from tests.support.pulsed import (
    FILTERS,
    assert_close,
    expected_parts,
    expected_segments,
    pulsed_run,
    seconds,
    storage_in,
    windows,
)
from tests.support.records import FS

pytestmark = pytest.mark.filterwarnings("ignore:.*over the missing chunk")

filters = st.sampled_from(list(FILTERS))
# An edge lies on a sample, up to rounding, or this share of a sample before it.
offsets = st.sampled_from([0, 1e-9, -1e-9, 0.5, 0.9999])


@pytest.fixture(
    scope="module",
    params=["local", *(pytest.param(each, marks=pytest.mark.slow) for each in ("gridfs", "files"))],
)
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pulsed")
    with pulsed_run(folder, storage=storage_in(folder, request, "windows")) as opened:
        yield opened


@pytest.fixture(autouse=True)
def _short_blocks(monkeypatch):
    """Make even these windows take several blocks, and so several threads."""
    monkeypatch.setattr(window_reader, "MAX_BLOCK_LENGTH", 700)


@given(window=windows, name=filters, offset=offsets)
@example(window=[0, 5330], name="decimate", offset=0)
@example(window=[3600, 4000], name="none", offset=0)
def test_the_signal(run, window, name, offset):
    steps, process, decimation = FILTERS[name]
    parts = expected_parts(*window, process, decimation)
    if not parts:
        with pytest.raises(delta.InputError, match=r"missing chunk 8|that the decimation keeps"):
            run.signal(seconds(window, offset), preprocess=steps)
        return
    signal = run.signal(seconds(window, offset), preprocess=steps)
    time, values = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    np.testing.assert_array_equal(signal.time, time)
    assert_close(signal.values, values, 0.05, 1e-4 if steps else 1e-12)


@settings(max_examples=30)
@given(
    window=windows,
    name=filters,
    nfft=st.sampled_from([16, 33, 128]),
    overlap=st.sampled_from([0, 0.5, 0.8]),
    row=st.sampled_from([0, 3, 4]),
)
@pytest.mark.filterwarnings("ignore:.*masked as bad throughout")
def test_the_spectrogram(run, window, name, nfft, overlap, row):
    steps, process, decimation = FILTERS[name]
    parts = expected_parts(*window, process, decimation)
    time, X = expected_segments(parts, nfft, FS / decimation, overlap)
    arguments = run.channels.channel.values[row], seconds(window)
    options = {"nfft": nfft, "overlap": overlap, "preprocess": steps}
    if len(time) < 2:
        with pytest.raises(delta.InputError, match=r"two segments|missing chunk 8"):
            run.spectrogram(*arguments, **options)
        return
    power = run.spectrogram(*arguments, **options)
    np.testing.assert_allclose(power.time, time, rtol=0, atol=1e-12)
    np.testing.assert_allclose(power.frequency, np.fft.rfftfreq(nfft, decimation / FS))
    expected = np.abs(X[row].T) ** 2
    assert_close(power.values, expected, expected.max(axis=1, keepdims=True))


@pytest.mark.slow
@settings(max_examples=30)
@given(
    windows=st.lists(windows, min_size=1, max_size=3),
    name=st.sampled_from(["none", "lowpass"]),
    nfft=st.sampled_from([16, 33]),
)
@example(windows=[[0, 5330]], name="none", nfft=16)
@example(windows=[[300, 900]], name="lowpass", nfft=33)
def test_the_analyses(run, windows, name, nfft):
    steps, process, _ = FILTERS[name]
    parts = [expected_parts(*window, process) for window in windows]
    spectra = [expected_segments(each, nfft)[1] for each in parts]
    kinds = ["cross_spectrum", "coherence", "cross_correlation", "phase_locking", "auto_power"]
    options = {"analyses": [*kinds, "skewness", "kurtosis"], "preprocess": steps}
    time_s = np.array([seconds(window) for window in windows])
    if min(each.shape[-1] for each in spectra) < 2:
        with pytest.raises(delta.InputError, match=r"two segments|missing chunk 8"):
            run.analyze(time_s, nfft, **options)
        return
    result = run.analyze(time_s, nfft, **options)

    X = np.concatenate(spectra, axis=-1)
    is_good = np.isfinite(X[:, 0])
    for pair, (ref, cmp) in enumerate(zip(*np.triu_indices(len(X)), strict=True)):
        found = result.isel(pair=pair, channel=ref)
        x, y = X[[ref, cmp]][..., is_good[ref] & is_good[cmp]]
        if x.shape[-1] < 2:
            assert found.coherence.isnull().all()
            continue
        assert found.segments == x.shape[-1]
        S = np.mean(x * y.conj(), axis=-1)
        norm = np.sqrt(np.mean(abs(x) ** 2, axis=-1) * np.mean(abs(y) ** 2, axis=-1))
        strong = norm > 1e-3 * norm.max()
        locking = abs(np.mean(np.exp(1j * np.angle(x * y.conj())), axis=-1))
        assert_close(found.cross_spectrum.values, S, norm.max())
        assert_close(found.coherence.values[strong], (abs(S) / norm)[strong], 1)
        assert_close(found.phase_locking.values[strong], locking[strong], 1, 1e-3)
        assert_close(found.cross_correlation.values, correlation(S, FS, nfft), norm.max() * FS)
        if ref == cmp:
            assert_close(found.auto_power.values, S.real, norm.max())
            values = np.concatenate([part[ref] for each in parts for _, part in each])
            values = values[np.isfinite(values)]
            assert found.skewness == pytest.approx(scipy.stats.skew(values), abs=1e-4)
            assert found.kurtosis == pytest.approx(scipy.stats.kurtosis(values), abs=1e-4)


@pytest.mark.parametrize(
    "arguments",
    [
        {"analyses": ["cross_power", "cross_phase", "band_rms"], "band_hz": (1e4, 3e4)},
        {"analyses": ["coherence", "cross_correlation"], "band_hz": (1e4, 3e4), "max_lag_s": 5e-5},
        {"analyses": "correlation_coefficient", "ref": "c", "cmp": ["b", "a"]},
        {"analyses": "bicoherence", "ref": "c"},
        {"analyses": "skw", "band_hz": (1e4, 3e4)},
        {"analyses": "signal", "channels": ["c", "a"]},
        {"precision": "double", "window": "hamming", "overlap": 0.25, "detrend": "linear"},
    ],
    ids=str,
)
@pytest.mark.parametrize("run", ["local"], indirect=True)
@pytest.mark.parametrize("block_length", [200, 10_000])
def test_every_kind_is_that_of_the_windows_array(run, monkeypatch, arguments, block_length):
    """`delta.analyze` is checked against SciPy in tests/spectral."""
    monkeypatch.setattr(window_reader, "MAX_BLOCK_LENGTH", block_length)
    monkeypatch.setattr(block_analysis, "MAX_SUMMED_VALUES", 100)
    monkeypatch.setattr(block_analysis, "MAX_COPIED_BYTES", 100)
    ((time, signal),) = expected_parts(2101, 3477)
    channels = run.channels
    geometry = {"names": channels.channel.values, "R": channels.R, "z": channels.z}
    expected = delta.analyze(signal, FS, 32, **geometry, **arguments)
    result = run.analyze(seconds([2101, 3477]), 32, **arguments)

    assert list(result) == list(expected)
    for name, values in expected.items():
        assert (result[name].dims, result[name].dtype) == (values.dims, values.dtype)
        assert result[name].units == values.units.replace("a.u.", "dx/x")
        found, wanted = result[name].values, values.values
        if name == "cross_phase":
            found, wanted = np.exp(1j * found), np.exp(1j * wanted)
        assert_close(found, wanted, np.nanmax(abs(wanted)))
    for name, values in expected.coords.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(result[name], time if name == "time" else values)
        else:
            np.testing.assert_array_equal(result[name], values)
