"""Each form of an array gives what the clean one does, and a package can add its own."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import delta
from delta.errors import InputError
from delta.sources import open_source
from delta.sources.conventions import time_axis
from tests.support.oracle import mixed_noise
from tests.support.records import FS, check_noise_run, load

SAMPLES = mixed_noise(3, 2000).astype(np.float32)
PLUGIN = """
import contextlib, numpy

@contextlib.contextmanager
def read(path, shot, *, gain=1):
    yield {"data": gain * numpy.load(path / f"{shot}.npy"), "fs": 1e5}
"""


def read(folder, **source):
    config = load(folder, source={"kind": "array", "chunk_size": 700} | source, stft={"nfft": 64})
    with open_source(config) as opened:
        return opened.header, np.hstack([*map(opened.read, opened.header.timebase.chunks())])


def write(path, data):
    if path.suffix == ".npy":
        np.save(path, data)
    elif path.suffix == ".npz":
        np.savez_compressed(path, data=data)
    else:
        with h5py.File(path, "w") as file:
            file["data"] = data
    return path


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".h5"])
@pytest.mark.parametrize("order", "CF")
def test_either_axis_order_when_it_is_stated(tmp_path, suffix, order):
    path = write(tmp_path / f"a{suffix}", np.asarray(SAMPLES.T, ">f4", order))
    _, samples = read(tmp_path, path=path, fs=FS, axes=["Time", "channel"], channels=[2, 0])
    np.testing.assert_array_equal(samples, SAMPLES[[2, 0]])
    with pytest.raises(InputError, match=r"would be 2000 channels.*source\.axes"):
        read(tmp_path, path=path, fs=FS)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".h5"])
def test_one_channel_needs_no_channel_axis(tmp_path, suffix):
    _, samples = read(
        tmp_path, path=write(tmp_path / f"a{suffix}", SAMPLES[0]), fs=FS, max_chunks=2
    )
    np.testing.assert_array_equal(samples, SAMPLES[:1, :1400])


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Installed as pip would: a module, and the metadata that names it."""
    (dist_info := tmp_path / "site/coils-1.0.dist-info").mkdir(parents=True)
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: coils\nVersion: 1.0\n")
    (dist_info / "entry_points.txt").write_text("[delta.sources]\nmirnov_coils = coils:read\n")
    (dist_info.parent / "coils.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(dist_info.parent)
    monkeypatch.setenv("PYTHONPATH", str(dist_info.parent), prepend=":")
    np.save(tmp_path / "7.npy", SAMPLES)
    return {"kind": "Mirnov-Coils", "path": ".", "chunk_size": 1000}


@pytest.mark.slow
def test_a_package_adds_a_source(launch, plugin, tmp_path):
    source = plugin | {"options": {"gain": 2}}
    config = launch.config(shot=7, source=source, stft={"nfft": 64}, transport={"engine": "BP5"})
    launch.run(config).ends_with(0)
    check_noise_run(delta.open_run(tmp_path / "runs"), 2 * SAMPLES)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"kind": "mirnov_coil"}, "did you mean 'mirnov_coils'"),
        ({"kind": "kstar_eci"}, "did you mean 'kstar_ecei'"),
        ({"options": {"gane": 2}}, "its reader failed.*gane"),
    ],
)
def test_a_source_that_is_not_there_or_fails(plugin, tmp_path, change, phrase):
    with pytest.raises(InputError, match=phrase):
        read(tmp_path, **plugin | change)


@given(st.floats(1e2, 1e6), st.floats(-1, 1), st.integers(100, 3000), st.data())
def test_rounding_is_accepted_and_a_dropped_sample_is_not(fs, start_s, n_samples, data):
    time = start_s + np.arange(n_samples) / fs
    for rounded in (time, time.astype("f4"), time.astype("f4").astype(float)):
        rate, first = time_axis.fit_rate_and_start(rounded, None)
        assert first + (n_samples - 1) / rate == pytest.approx(
            time[-1], abs=1e-6 * max(1, time[-1])
        )
    with pytest.raises(InputError, match="not evenly spaced"):
        time_axis.fit_rate_and_start(
            np.delete(time, data.draw(st.integers(1, n_samples - 2))), None
        )


def test_single_precision_hides_no_gap_that_it_can_show():
    time = (-0.1 + np.arange(5_000_000) / 5e5).astype("f4")
    assert time_axis.fit_rate_and_start(time, None) == (5e5, -0.1)
    with pytest.raises(InputError, match="not evenly spaced"):
        time_axis.fit_rate_and_start(np.delete(time, 1000), None)
    spans = time_axis.split_at_pauses(np.delete(time, range(10**6, 10**6 + 5)), 5e5)
    assert [(span.first_sample, span.start_s) for span in spans] == [(0, -0.1), (10**6, 1.90001)]


def test_the_rate_of_a_short_or_jittery_axis():
    assert time_axis.fit_rate_and_start((59.9 + np.arange(1000) / 1e6).astype("f4"), None)[0] == 1e6
    jitter = np.random.default_rng(0).uniform(-0.2, 0.2, 5000)
    assert time_axis.fit_rate_and_start((np.arange(5000) + jitter) / 31_250, None) == pytest.approx(
        (31_250, 0), abs=1e-6
    )
    assert time_axis.fit_rate_and_start(np.arange(100) / 31_253.7, None)[0] == pytest.approx(
        31_253.7, rel=1e-11
    )


def test_what_lies_beside_the_samples_is_found_or_refused(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["shot/coils"], file["Time"] = SAMPLES, 3 + np.arange(2000)[None] / FS
        file["names"], file["shot/Z"] = ["of another record"] * 7, [1, 2, 3]
        file["shot"].attrs.update(time="2026-01-01", fs=h5py.Empty("f"))
    header, _ = read(tmp_path, path=path, dataset="shot/coils")
    assert (header.timebase.fs, header.timebase.spans[0].start_s) == (FS, 3)
    assert [channel.z for channel in header.channels.streamed] == [1, 2, 3]
    with h5py.File(path, "r+") as file:
        file["Time"].attrs["units"] = "ms"
    assert read(tmp_path, path=path, dataset="shot/coils")[0].timebase.fs == 1e3 * FS
    with h5py.File(path, "r+") as file:
        file["Time"].attrs["units"] = "ticks"
    with pytest.raises(InputError, match="Time is in 'ticks'"):
        read(tmp_path, path=path, dataset="shot/coils")


@given(st.lists(st.floats(), min_size=2, max_size=12), st.floats(1e-3, 1e9))
def test_any_time_axis_gives_a_time_base_or_a_refusal(values, fs):
    time = np.array(values)
    spans = time_axis.split_at_pauses(time, fs)
    assert spans is None or sum(span.n_samples for span in spans) == len(time)
    try:
        rate, first = time_axis.fit_rate_and_start(time, None)
    except InputError:
        return
    assert 0 < rate < np.inf
    assert first == pytest.approx(time[0], abs=0.25 / rate + 1e-6 * abs(first))
