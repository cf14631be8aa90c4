"""A mode's track, range, label and locking time are those that were planted, on any time scale."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from delta.errors import InputError
from tests.support.records import array_source, stored_run

pytestmark = pytest.mark.slow


class Record:
    """Channels in a column with noise of RMS 1, to which waves are added."""

    def __init__(self, length_s, fs=2e5, n_channels=6, seed=0):
        self.fs = fs
        self.t = np.arange(round(length_s * fs)) / fs
        self.samples = np.random.default_rng(seed).normal(size=(n_channels, len(self.t)))

    def wave(self, times_s, hz, amplitude, *, order=1, step_rad=0.7, stays=False):
        """Add a wave whose frequency is linear between some times. It ends unless it `stays`."""
        phase = 2 * np.pi * np.cumsum(np.interp(self.t, times_s, hz)) / self.fs
        is_on = (times_s[0] <= self.t) & (stays | (self.t < times_s[-1]))
        lag = step_rad * np.arange(len(self.samples))[:, None]
        self.samples += np.c_[amplitude] * is_on * np.cos(order * (phase - lag))
        return self

    def run(self, folder, chunk_size=4000, **settings):
        z = 0.02 * np.arange(len(self.samples))
        source = array_source(folder, self.samples.astype("f4"), chunk_size, self.fs, z=z)
        return stored_run(folder, source, analysis=["band_rms"], **settings)


def only(modes, label="mode"):
    (number,) = np.flatnonzero(modes.label == label)
    return modes.isel(mode=number)


@pytest.mark.parametrize("n_channels", [1, 6])
@pytest.mark.parametrize(("hz", "scale"), [(8e3, 1), (1.5e3, 1), (300, 10)])
def test_a_mode_is_followed_until_it_locks(tmp_path, hz, scale, n_channels):
    times_s = scale * np.array([0.05, 0.17, 0.31])
    record = Record(0.4 * scale, 2e5 / scale, n_channels)
    run = record.wave(times_s, [hz, hz, 0], 3, stays=True).run(tmp_path)
    mode = only(run.modes())
    assert mode.frequency == pytest.approx(hz, rel=0.01)
    assert (mode.lowest_hz, mode.highest_hz) == (0, pytest.approx(hz, rel=0.02))
    assert_allclose([mode.start, mode.locked_at], times_s[::2], atol=5e-3 * scale)
    track = run.track(0)
    assert track.frequency[-1] == 0
    planted = np.interp(track.time, times_s, [hz, hz, 0])
    assert np.quantile(abs(track.frequency - planted), 0.95) < 0.03 * hz
    assert track.amplitude.median() == pytest.approx(3, rel=0.1)


def test_a_locking_is_found_without_the_samples(tmp_path):
    course = [0.05, 0.17, 0.31], [4e3, 4e3, 0]
    record = Record(0.4).wave(*course, 5, stays=True).wave(*course, 1, order=2, stays=True)
    mode = record.run(tmp_path, storage={"samples": False}).modes().isel(mode=0)
    assert mode.frequency == pytest.approx(4e3, rel=0.02)
    assert mode.locked_at == pytest.approx(0.31, abs=5e-3)


def test_a_band_selects_a_mode_that_was_ever_in_it(tmp_path):
    run = Record(0.4).wave([0.05, 0.17, 0.31], [8e3, 8e3, 0], 3, stays=True).run(tmp_path)

    def count(*arguments):
        return run.modes(*arguments).sizes["mode"]

    assert [count(None, band) for band in [(7e3, 9e3), (1e3, 2e3), (9e3, 12e3)]] == [1, 1, 0]
    assert [count(window, (1e3, 2e3)) for window in [(0.06, 0.16), (0.26, 0.3)]] == [0, 1]
    with pytest.raises(InputError, match="choose from 0 to 0"):
        run.track(1)


@pytest.mark.parametrize("hz", [(8e3, 8e3, 8e3), (8e3, 8e3, 4e3), (8e3, 8e3, 2e3)])
def test_a_mode_that_vanishes_while_it_turns_has_not_locked(tmp_path, hz):
    mode = only(Record(0.4).wave([0.05, 0.17, 0.31], hz, 3).run(tmp_path).modes())
    assert np.isnan(mode.locked_at)
    assert mode.lowest_hz == pytest.approx(hz[-1], rel=0.1)


@pytest.mark.parametrize("start_s", [0.031, 0.0398], ids=["within a chunk", "over its edge"])
@pytest.mark.parametrize(("length_s", "hz"), [(3e-3, (150e3, 90e3)), (4e-4, (60e3, 80e3))])
def test_a_chirp(tmp_path, start_s, length_s, hz):
    times_s = [start_s, start_s + length_s]
    run = Record(0.1, 5e5).wave(times_s, hz, 4).run(tmp_path, 10_000)
    mode = only(run.modes())
    assert_allclose([mode.start, mode.end], times_s, atol=1.5e-4)
    assert_allclose([mode.lowest_hz, mode.highest_hz], sorted(hz), atol=5e3)
    track = run.track(0)
    assert_allclose(track.frequency, np.interp(track.time, times_s, hz), atol=4e3)


def test_bursts_that_repeat_are_listed_one_by_one(tmp_path):
    record = Record(0.2, 5e5)
    ends_s = np.arange(0.02, 0.19, 0.0137)
    for end_s in ends_s:
        record.wave([end_s - 1e-3, end_s], [25e3, 25e3], 3)
    modes = record.run(tmp_path, 10_000).modes().sortby("end")
    assert_allclose(modes.end, ends_s, atol=2e-4)
    assert_allclose(modes.frequency, 25e3, rtol=0.02)


@pytest.mark.parametrize("has_samples", [True, False])
def test_harmonics_and_pickup_are_labelled_and_come_last(tmp_path, has_samples):
    course = [0.02, 0.1, 0.18], [9e3, 9e3, 9.5e3]
    record = Record(0.2).wave(*course, 1.5).wave(*course, 0.7, order=2)
    record.wave([0, 0.2], [47.3e3] * 2, 5 + np.arange(6), step_rad=0)
    modes = record.run(tmp_path, storage={"samples": has_samples}).modes()
    assert modes.label.values.tolist() == ["mode", "harmonic", "pickup"]
    assert_allclose(modes.frequency, [9e3, 18e3, 47.3e3], rtol=0.01)


def test_modes_that_cross_stay_two(tmp_path):
    record = Record(0.2).wave([0.02, 0.18], [20e3, 40e3], 2).wave([0.02, 0.18], [38e3, 22e3], 3)
    run = record.run(tmp_path)
    assert run.modes().label.values.tolist() == ["mode", "mode"]
    ends_hz = [run.track(i).frequency[[0, -1]] for i in range(2)]
    assert_allclose(ends_hz, [[38e3, 22e3], [20e3, 40e3]], rtol=0.03)


@pytest.mark.parametrize("seed", range(3))
def test_noise_whose_power_changes_has_no_modes(tmp_path, seed):
    record = Record(0.4, seed=seed)
    record.samples *= np.interp(record.t, [0.03, 0.045, 0.3, 0.31], [0.05, 1, 1, 0.05])
    assert record.run(tmp_path).modes().sizes["mode"] == 0


def test_a_train_of_crashes_is_no_mode(tmp_path):
    record = Record(1.0)
    record.samples += 30 * (record.t % 0.004 / 0.004) * np.c_[[1, 1, 0.5, -0.5, -0.5, -0.2]]
    assert record.run(tmp_path).modes().sizes["mode"] == 0
