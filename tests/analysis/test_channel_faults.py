"""The reasons `clipped`, `dies` and `polarity`, against planted faults and their look-alikes."""

import numpy as np
import pytest

from delta.analysis.screening import Screen
from delta.model.messages import Calibration

N = 4000
N_CHANNELS = 16
NAMES = [str(i) for i in range(N_CHANNELS)]
NONE = np.array([], np.int32)
RNG = np.random.default_rng(0)
NOISE = RNG.standard_normal((N_CHANNELS, N))
WHITE = NOISE[0]
T = np.arange(N)
SQUARE = np.where(T // 50 % 2, 1, -1)
OFFSET_V = -0.5
NOISE_V = 0.012


def screen_array(row, dtype):
    samples = np.rint([row, 60 + 10 * NOISE[1], 60 + 10 * NOISE[2]]).astype(dtype)
    return Screen(NAMES[:3], None, NONE, True, "none")(samples).bad_channels


def screen_radiometer(levels, offset_window_s=(-0.1, -0.09), absent=None):
    """Screen channels whose levels above the offset, in V, broadcast to (channel, time)."""
    counts = np.rint((levels + OFFSET_V + NOISE_V * NOISE) / 1e-4).clip(-32768, 32767)
    offsets = [OFFSET_V] * N_CHANNELS
    calibration = Calibration(1e-4, offset_window_s, offsets, [NOISE_V] * N_CHANNELS)
    return Screen(NAMES, calibration, NONE, True)(counts.astype("i2"), absent=absent).bad_channels


def screen_normalised(levels, normalise="chunk"):
    """Screen an array of counts without offsets, whose levels are given as for a radiometer."""
    counts = np.rint((levels + NOISE_V * NOISE) / 1e-4).astype("i4")
    return Screen(NAMES, None, NONE, True, normalise)(counts).bad_channels


def plasma(first_channel=None):
    levels = np.linspace(1.0, 1.8, N_CHANNELS)[:, None] * (1 + 0.02 * np.sin(T / 9))
    if first_channel is not None:
        levels[0] = first_channel
    return levels


@pytest.mark.parametrize(
    ("dtype", "low", "high", "step"),
    [
        ("i1", -128, 127, 1),
        ("u1", 0, 255, 1),
        ("i2", -32768, 32767, 1),
        ("u2", 0, 65535, 1),
        ("i2", -2048, 2047, 1),
        ("i2", 0, 4095, 1),
        ("i2", -8192, 8191, 1),
        ("i2", -32768, 32752, 16),
        ("i4", -(2**23), 2**23 - 1, 1),
        ("i4", -2_500_000, 2_500_000, 100),
        ("u8", 0, 65535, 1),
    ],
)
@pytest.mark.parametrize("sigmas_inside", [-1, 0.3, 2])
def test_either_rail_of_any_digitiser_is_found(dtype, low, high, step, sigmas_inside):
    sigma = (high - low) / 10
    for centre in (low + sigmas_inside * sigma, high - sigmas_inside * sigma):
        row = np.clip(np.rint((centre + sigma * WHITE) / step) * step, low, high)
        assert screen_array(row, dtype) == {"0": ["clipped"]}


@pytest.mark.parametrize(
    "row",
    [
        np.clip(1e6 * np.sin(T / 7.3), -2048, 2047),
        np.clip(45000 * np.sin(2 * np.pi * T / 64), -32768, 32767),
        np.where(T > 3000, 32767, 1000 * WHITE),
    ],
    ids=["overdriven", "clean sine", "goes to the rail and stays"],
)
def test_other_shapes_of_clipping(row):
    assert screen_array(row, "i2") == {"0": ["clipped"]}


@pytest.mark.parametrize(
    "row",
    [
        *(100 + sigma * WHITE for sigma in (0.2, 0.3, 0.5, 1, 3)),
        1000 * SQUARE,
        32767 * SQUARE,
        1000 * SQUARE + 0.3 * WHITE,
        1000 * SQUARE + 30 * WHITE,
        np.convolve(1000 * SQUARE, [0.25, 0.5, 0.25], "same"),
        4095 * (T > 2000),
        *(size * np.sin(T / 37.1) for size in (3.49, 20.49, 127, 1000.49, 32767)),
        32767 * np.cos(2 * np.pi * T / 16),
        RNG.integers(-2048, 2048, N),
        T % 256,
        RNG.poisson(0.05, N),
        RNG.poisson(0.1 + 40 * np.exp(-(((T - 2000) / 300) ** 2))),
        np.where(T < 1500, 0, 500 + 30 * WHITE),
        np.where(T % 1000 == 0, 32767, 1000 * WHITE),
    ],
)
def test_what_only_looks_like_clipping_is_left_alone(row):
    assert screen_array(row, "i2") == {}


@pytest.mark.parametrize(("dtype", "rail"), [("i1", 127), ("i1", -128), ("u1", 255), ("u1", 0)])
def test_noise_of_a_few_counts_is_clipped_too(dtype, rail):
    limits = np.iinfo(dtype)
    centre = rail - 6 if rail > 0 else rail + 6
    assert screen_array(np.clip(centre + 4 * WHITE, limits.min, limits.max), dtype) == {
        "0": ["clipped"]
    }


@pytest.mark.parametrize("mean", [0.05, 0.7, 1.5, 3, 5])
def test_counts_of_events_are_not_clipped_at_zero(mean):
    assert screen_array(np.random.default_rng(1).poisson(mean, N), "u2") == {}


def test_real_numbers_have_no_rails():
    assert screen_array(np.clip(2000 * WHITE, -2048, 2047), "f4") == {}


def test_a_radiometer_at_its_rail_is_clipped():
    assert screen_radiometer(plasma(3.76)) == {"0": ["clipped"]}


@pytest.mark.parametrize("at", [20, 500, 2000, 3500, N - 17, N - 3, N - 1])
@pytest.mark.parametrize("level", [1.2, 0.3])
def test_a_channel_dies_at_any_time_in_the_chunk(at, level):
    assert screen_radiometer(plasma(level * (at > T))) == {"0": ["dies"]}


@pytest.mark.parametrize(
    "level",
    [np.interp(T, [1000, 3000], [1.2, 0]), 1.2 * (abs(T - 2000) > 300)],
    ids=["fades", "drops out"],
)
def test_other_ways_to_die(level):
    assert screen_radiometer(plasma(level)) == {"0": ["dies"]}


def test_several_channels_die_together_during_a_crash():
    levels = plasma() * np.where(T > 3000, 0.8, 1)
    levels[:3, 3000:] = 0
    assert screen_radiometer(levels) == {name: ["dies"] for name in "012"}


@pytest.mark.parametrize(
    "levels",
    [
        plasma() * (T < 3000),
        plasma() * (T < N - 2),
        plasma() * np.interp(T, [500, 3900], [1, 0]),
        plasma() * (np.linspace(2500, 3500, N_CHANNELS)[:, None] > T),
        plasma() * np.interp(T, [100, 3000], [0, 1]),
        plasma(1.2 * np.where(T > 3000, 0.2, 1)),
        plasma(1.2 * (1 - (T > 2000) * np.exp(-abs(T - 2000) / 1000))),
        plasma(0.06 + 0.03 * np.sin(T / 300)),
    ],
    ids=["end", "late end", "ramp-down", "cold front", "start", "ELM", "deep ELM", "weak"],
)
def test_what_the_plasma_does_is_no_death(levels):
    assert {reason for each in screen_radiometer(levels).values() for reason in each} <= {
        "low signal"
    }
    assert screen_normalised(levels) == {}


def test_absent_channels_do_not_outlive_the_plasma():
    levels = plasma()
    levels[0, 3000:] = 0
    assert "0" not in screen_radiometer(levels, absent=np.arange(N_CHANNELS) > 0)


@pytest.mark.parametrize("value", [0, 517, 512, 2048])
def test_a_channel_of_any_integer_source_dies_by_freezing(value):
    row = np.where(T < 3000, 500 + 30 * WHITE, value)
    assert screen_array(row, "i2") == {"0": ["dies"]}


def test_padding_at_the_end_of_all_channels_is_no_death():
    samples = np.where(T < 3000, 300 * NOISE, 0).astype("i2")
    assert Screen(NAMES, None, NONE, True, "none")(samples).bad_channels == {}


@pytest.mark.parametrize("level", [-1.2, -0.25, np.interp(T, [0, N], [0, -1.2])])
def test_a_swapped_channel_has_that_reason_alone(level):
    assert screen_radiometer(plasma(level)) == {"0": ["polarity"]}


@pytest.mark.parametrize("level", [0, -0.08, -0.02 + 0.4 * NOISE[1], 0.6 * np.sin(T / 400 + 3)])
def test_a_dead_channel_is_not_swapped_however_it_drifts_or_hums(level):
    assert screen_radiometer(plasma(level)) == {"0": ["low signal"]}


def test_all_channels_are_swapped_only_if_the_offsets_are_from_before_the_plasma():
    assert screen_radiometer(-plasma()) == {name: ["polarity"] for name in NAMES}
    assert screen_radiometer(-plasma(), (1.0, 1.01)) == {name: ["low signal"] for name in NAMES}
    assert screen_radiometer(plasma(-1.2), (9.0, 9.01)) == {"0": ["polarity"]}


@pytest.mark.parametrize(
    ("level", "reason"),
    [
        *((1.2 * (at > T), "dies") for at in (20, 500, 3900, N - 40)),
        (np.interp(T, [1000, 3000], [1.2, 0]), "dies"),
        (np.where(T < 2000, 1.2, 0.02), "dies"),
        (0, "low signal"),
        (0.05 * np.sin(T / 100), "low signal"),
        (-1.2, "polarity"),
    ],
)
def test_an_array_has_faults_of_its_level_only_if_it_is_normalised(level, reason):
    assert screen_normalised(plasma(level)) == {"0": [reason]}
    assert screen_normalised(plasma(level), "none") == {}


@pytest.mark.parametrize(
    "levels",
    [
        -plasma(),
        0.001 * plasma(),
        plasma(0.3 + 9 * np.exp(-T / 900)),
        plasma(1 + np.cos(T * 9 * np.pi / N)),
    ],
    ids=["all negative", "all weak", "a burst ends", "fully modulated"],
)
def test_what_is_no_fault_of_a_normalised_array(levels):
    assert screen_normalised(levels) == {}
