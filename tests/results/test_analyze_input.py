"""`delta.analyze` takes samples in every usual form, with what a DataArray says of them."""

import numpy as np
import pytest
import xarray as xr
from scipy import signal
from scipy.io import loadmat, savemat

import delta
from tests.support.oracle import mixed_noise

FS = 1e6
SAMPLES = mixed_noise(4, 2000)
TIME = 2 + np.arange(2000) / FS
ARRAY = xr.DataArray(SAMPLES, {"channel": list("abcd"), "time": TIME}, ("channel", "time"))
IN_MS = ARRAY.assign_coords(time=1e3 * TIME)


def power(samples, *args, **options):
    return delta.analyze(
        samples, *args, **{"nfft": 128, "analyses": "auto_power"} | options
    ).auto_power


def check(found, samples=SAMPLES, fs=FS, window="hann", nfft=128):
    frequency, expected = signal.welch(samples, fs, window, nfft)
    np.testing.assert_allclose(found.frequency, frequency)
    np.testing.assert_allclose(found, np.atleast_2d(expected), rtol=1e-4)


@pytest.mark.parametrize(
    ("samples", "fs"),
    [
        (ARRAY, None),
        (ARRAY, FS),
        (ARRAY.T, None),
        (
            ARRAY.T.rename(time="t_fast", channel="coil").assign_attrs(fs=FS).drop_vars("t_fast"),
            None,
        ),
        (ARRAY.assign_coords(time=("time", 1e3 * TIME, {"units": "ms"})), None),
        (ARRAY.assign_coords(time=np.arange(2000).astype("m8[us]").astype("m8[ns]")), None),
        (ARRAY.assign_coords(time=TIME.astype("f4")), None),
        (ARRAY.assign_coords(time=np.arange(2000)), FS),
        (ARRAY.assign_coords(channel=np.array(list("abcd"), "S")), None),
        (IN_MS, FS),
        (IN_MS.assign_attrs(time_unit="ms"), None),
        ((ARRAY / 4).assign_attrs(scale_factor=4.0), None),
        (ARRAY.assign_attrs(valid_range=[-1e-3, 1e-3]), None),
        ([ARRAY.sel(channel=name) for name in "abcd"], None),
    ],
)
def test_a_data_array_brings_its_order_names_and_rate(samples, fs):
    found = power(samples, fs)
    check(found)
    assert found.channel.values.tolist() == list("abcd")


def test_the_times_outrank_a_rate_that_slicing_has_left_behind():
    thinned = ARRAY.assign_attrs(fs=FS).assign_coords(time=("time", TIME, {"units": "s"}))[:, ::2]
    check(power(thinned), SAMPLES[:, ::2], FS / 2)
    with pytest.raises(
        delta.InputError, match=r"fs is 1e\+06 Hz, and the samples' time runs at 500000"
    ):
        power(thinned, thinned.fs)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (SAMPLES, "fs is missing"),
        (ARRAY.drop_vars("time"), "no times and no rate: give fs"),
        (IN_MS, "time has no unit.*set the attribute time_unit to ms"),
        (ARRAY.drop_isel(time=range(500, 600)), "not evenly spaced"),
        (ARRAY * 1j, "complex128.*I and Q"),
        (ARRAY.to_dataset(name="x"), "several variables"),
    ],
)
def test_what_has_no_rate_or_no_real_numbers_is_refused(samples, message):
    with pytest.raises(delta.InputError, match=message):
        power(samples)


@pytest.mark.parametrize("wrap", [np.asarray, xr.DataArray])
def test_more_channels_than_samples_are_never_taken_in_silence(wrap):
    samples = wrap(mixed_noise(300, 200))
    with pytest.warns(UserWarning, match="taken as 300 channels of 200 samples"):
        power(samples, FS)
    assert len(power(samples, FS, names=range(300))) == 300


def test_open_shots_own_array(shot_file):
    with delta.open_shot(shot_file, channels="1203-1405") as shot:
        window = shot.sel(time=slice(0.02, 0.03))
        found = power(window, channels="1203-1304")
        check(found, window.sel(channel=["1203", "1204", "1303", "1304"]).values, 5e5)
        check(power(window.sel(channel="1204")), window.sel(channel="1204").values, 5e5)
        assert power(window.sel(channel="1204")).channel.item() == "1204"
        pairs = delta.analyze(window, pairs="vertical", analyses="coherence")
    np.testing.assert_array_equal(found.z, shot.z.sel(channel=found.channel))
    assert (pairs.ref[0], pairs.cmp[0], pairs.sizes["pair"]) == ("1203", "1303", 6)


def test_a_cameras_pixels_and_positions_in_cm():
    coords = {"time": TIME, "z": ("z", [0, 2], {"units": "cm"})}
    camera = xr.DataArray(SAMPLES.reshape(2, 2, -1), coords, ("z", "x", "time")).transpose(
        "time", ...
    )
    found = power(camera)
    check(found)
    assert found.z.values.tolist() == [0, 0, 0.02, 0.02]
    pairs = delta.analyze(camera, pairs="vertical", analyses="coherence")
    assert (pairs.ref.values.tolist(), pairs.cmp.values.tolist()) == (
        ["0101", "0102"],
        ["0201", "0202"],
    )


def test_positions_that_are_no_metres_are_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="positions are not used, since R has no unit"):
        found = power(ARRAY.assign_coords(R=("channel", [180, 181, 182, 183])))
    assert found.channel.values.tolist() == list("abcd")


def test_row_numbers_still_choose_among_named_channels():
    found = power(ARRAY, FS, channels="0-1")
    check(found, SAMPLES[:2])
    assert found.channel.values.tolist() == ["0", "1"]
    from_one = ARRAY.assign_coords(channel=[1, 2, 3, 4])
    check(power(from_one, channels=1), SAMPLES[:1])
    with pytest.warns(UserWarning, match="taken as row numbers from 0"):
        check(power(from_one, channels=[0, 1]), SAMPLES[:2])


@pytest.mark.parametrize("samples", [SAMPLES[0], SAMPLES[0].tolist(), SAMPLES[:1].T])
def test_one_channel(samples):
    check(power(samples, FS), SAMPLES[0])


def test_a_list_of_masked_rows_keeps_its_masks():
    rows = [
        np.ma.masked_array(row, np.arange(2000) < number - 2) for number, row in enumerate(SAMPLES)
    ]
    found = power(rows, FS)
    check(found[:3], SAMPLES[:3])
    assert found[3].isnull().all()


def test_all_that_loadmat_gives(tmp_path):
    rows = np.empty(4, object)
    rows[:] = list(SAMPLES)
    names = ["a", "bb", "c", "d"]
    arrays = {"rows": rows, "fs": FS, "z": [0, 1, 2, 3], "w": signal.windows.kaiser(256, 8)}
    savemat(tmp_path / "a.mat", arrays | {"padded": names, "cells": np.array(names, object)})
    file = loadmat(tmp_path / "a.mat")
    for key in ("padded", "cells"):
        options = {"names": file[key], "z": file["z"], "window": file["w"], "nfft": None}
        found = power(file["rows"], file["fs"], **options)
        check(found, window=arrays["w"], nfft=256)
        assert (found.channel.values.tolist(), found.z.values.tolist()) == (names, [0, 1, 2, 3])


def test_byte_names_are_text():
    assert power(SAMPLES[:2], FS, names=[b"C0", b"C1"]).channel.values.tolist() == ["C0", "C1"]


@pytest.mark.parametrize(
    ("window", "message"), [(np.ones(100), "has 100 values: give 128"), (np.zeros(128), "all zero")]
)
def test_a_window_that_does_not_fit(window, message):
    with pytest.raises(delta.InputError, match=message):
        power(SAMPLES, FS, window=window)
