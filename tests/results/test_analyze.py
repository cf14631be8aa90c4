from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr

import delta
from delta.results.buffer_pool import BufferPool
from tests.support.oracle import mixed_noise

SAMPLES = mixed_noise(3, 2000)


def test_the_dataset_is_labelled():
    found = delta.analyze(SAMPLES, fs=1e3, nfft=np.int64(100), names=["a", "b", "c"])
    assert list(found) == ["cross_power", "coherence", "cross_phase", "cross_correlation"]
    assert found.coherence.dims == ("pair", "frequency")
    assert found.cross_correlation.dims == ("pair", "lag")
    pairs = [ref + cmp for ref, cmp in zip(found.ref.values, found.cmp.values, strict=True)]
    assert pairs == ["aa", "ab", "ac", "bb", "bc", "cc"]
    np.testing.assert_allclose(found.lag[[0, -1]], [-0.05, 0.049])
    assert (found.frequency.units, found.lag.units, found.cross_phase.units) == ("Hz", "s", "rad")


def test_masked_samples_count_as_nan():
    masked = np.ma.masked_array(SAMPLES, mask=False)
    masked[1, 5] = np.ma.masked
    spoilt = delta.analyze(masked, 1e3, 100).coherence.isnull().all("frequency")
    assert spoilt.values.tolist() == [False, True, False, True, True, False]


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (SAMPLES[None], {}, r"shape \(1, 3, 2000\).*\(channel, time\)"),
        (SAMPLES * 1j, {}, "complex128.*real numbers"),
        ([[1, 2, 3], [1]], {}, "differ in length"),
        (np.zeros((5000, 3)), {}, r"over 4096 channels.*\(channel, time\)"),
        (SAMPLES, {"nfft": 4096}, "nfft 4096 exceeds the 2000 samples.*lower"),
        (SAMPLES, {"nfft": 1500}, "coherence 1 everywhere"),
        (SAMPLES, {"nfft": 4}, "nfft cannot.*at least 8"),
        (SAMPLES, {"fs": 0}, "fs cannot.*above 0"),
        (SAMPLES, {"fs": np.nan}, "fs cannot"),
        (SAMPLES, {"threads": 0}, "threads cannot"),
        (SAMPLES, {"precision": "half"}, "precision cannot be 'half'"),
        (SAMPLES, {"window": "hnn"}, "window 'hnn' is not usable"),
        (SAMPLES, {"analyses": ["coherense"]}, "did you mean 'coherence'"),
        (SAMPLES, {"analyses": []}, "use one of"),
        (SAMPLES, {"analyses": "auto_power", "ref": 0}, "ref does not apply to auto_power"),
        (SAMPLES, {"analyses": "cross_correlation", "band_hz": (1, 9)}, "band_hz does not apply"),
        (SAMPLES.T, {}, r"2000 channels of 3 samples.*\(channel, time\)"),
        (SAMPLES, {"ref": 7}, "ref: '7' is neither a channel"),
        (SAMPLES, {"names": ["a"]}, "1 names do not fit 3 channels"),
        (SAMPLES, {"names": ["a", "b", "a"]}, "two channels are named 'a'"),
        (SAMPLES, {"band_hz": (600, 700)}, "holds no frequency.*0 to 500 Hz"),
    ],
)
def test_bad_arguments(samples, options, message):
    with pytest.raises(delta.InputError, match=message):
        delta.analyze(samples, **{"fs": 1e3} | options)


def test_later_calls_leave_whatever_is_kept_of_a_result_alone():
    first = delta.analyze(SAMPLES, 1e3, 100)
    row, copy = first.coherence.values[1, 3:], first.coherence.values[1, 3:].copy()
    first.ref.values[0] = "x"
    level = first.significance.item()
    first["significance"] **= 2
    del first
    later = [delta.analyze(mixed_noise(3, 2000, seed), 1e3, 100) for seed in range(1, 15)]
    np.testing.assert_array_equal(row, copy)
    assert later[0].ref.values[0] == "0"
    assert later[0].significance == level


def test_memory_is_reused_once_nothing_refers_to_it():
    pool = BufferPool()
    view = pool.empty((12_345,), "f4")[10:]
    address = view.ctypes.data - 40
    held = pool.empty((12_345,), "f4")
    assert held.ctypes.data != address
    del view
    assert pool.empty((12_345,), "f4").ctypes.data == address


def test_calls_from_many_threads_do_not_mix():
    records = [mixed_noise(12, 3000, seed) for seed in range(8)]
    alone = [delta.analyze(record, 1e3, 128).copy(deep=True) for record in records]
    with ThreadPoolExecutor(4) as pool:
        together = pool.map(lambda record: delta.analyze(record, 1e3, 128), records * 5)
        for found, expected in zip(together, alone * 5, strict=True):
            xr.testing.assert_identical(found, expected)
