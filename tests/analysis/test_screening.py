import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from delta.analysis.screening import Screen
from delta.model.messages import Calibration

NOISE = np.random.default_rng(0).standard_normal(1001)
NONE = np.array([], np.int32)


def screen_one(volts, offset=0.2, noise=0.004, **options):
    calibration = Calibration(1e-4, (0, 1), [offset], [noise])
    settings = {"listed": NONE, "mask_bad": True} | options
    return Screen(["a"], calibration, **settings)(np.array([volts]) / 1e-4)


def test_a_good_channel_becomes_its_relative_fluctuation():
    volts = 1.2 + 0.01 * NOISE
    origin, gain, bad = screen_one(volts)
    assert bad == {}
    np.testing.assert_allclose(
        (volts / 1e-4 - origin) * gain, (volts - 0.2) / np.mean(volts - 0.2) - 1
    )


@pytest.mark.parametrize(
    ("volts", "options", "reasons"),
    [
        (0.205 + 0.004 * NOISE, {}, ["low signal"]),
        (0.5 + 0.1 * NOISE, {"noise": 0.1}, ["low signal"]),
        (1.2 + 0.01 * NOISE, {"noise": 0.0009}, ["saturated offset"]),
        (1.2 + 0.0009 * NOISE, {}, ["saturated signal"]),
        (1.2 + 0.01 * NOISE, {"offset": None}, ["offset not finite"]),
        (np.append(1.2 + 0.01 * NOISE, np.nan), {}, ["not finite"]),
        (1.2 + 0.01 * NOISE, {"listed": np.array([0], np.int32)}, ["listed"]),
    ],
)
def test_a_bad_channel_is_masked_with_its_reason(volts, options, reasons):
    _, gain, bad = screen_one(volts, **options)
    assert bad == {"a": reasons}
    assert np.isnan(gain[0])


def test_a_bad_channel_can_be_kept():
    _, gain, bad = screen_one(0.205 + 0.004 * NOISE, mask_bad=False)
    assert bad == {"a": ["low signal"]}
    assert np.isfinite(gain[0])


@given(st.floats(-0.05, 0.1), st.floats(-1, 1), st.integers(0, 500), st.floats(0.002, 0.02))
def test_low_signal_goes_by_the_median_however_skewed_the_samples(level, step, n_stepped, noise):
    volts = 0.2 + level + 0.002 * NOISE + step * (np.arange(len(NOISE)) < n_stepped)
    median = np.median(volts - 0.2)
    reasons = screen_one(volts, noise=noise).bad_channels.get("a", [])
    assert ("low signal" in reasons) == (median <= 0.01 or noise > 0.3 * median)
