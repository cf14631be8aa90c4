"""In signals without a level, a broadband burst is a crash, and nothing else is."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from delta.results import burst_events
from tests.support.records import array_source, stored_run

FS = 1e6
TIME = np.arange(150_000) / FS
STARTS_S = [0.0213, 0.0747, 0.1199]


def during(start_s, length_s):
    return (start_s <= TIME) & (start_s + length_s > TIME)


def noise(seed, n_channels=4):
    return np.random.default_rng(seed).normal(size=(n_channels, len(TIME)))


def events_in(folder, samples):
    source = array_source(folder, samples.astype("f4"), 10_000, FS)
    return stored_run(folder, source, analysis=["band_rms"]).events()


@pytest.mark.parametrize("n_channels", [1, 20])
def test_each_burst_is_listed_once_with_its_start(tmp_path, monkeypatch, n_channels):
    monkeypatch.setattr(burst_events, "BLOCK_SAMPLES", 75_000)
    envelope = sum(during(start_s, 1e-3) for start_s in STARTS_S)
    events = events_in(tmp_path, noise(0, n_channels) + 30 * envelope * noise(1, n_channels))
    assert events.kind.values.tolist() == ["crash"] * 3
    assert_allclose(events.time, STARTS_S, atol=5e-5)
    assert_allclose(events["size"], 110, rtol=0.3)


OTHERS = {
    "a strong mode": lambda: 3e3 * during(0.05, 2e-3) * np.sin(2e5 * np.pi * TIME),
    "a spike": lambda: 1e3 * during(0.05, 1 / FS),
    "a lasting rise": lambda: 30 * during(0.05, 0.03) * noise(1),
    "one noisy channel": lambda: np.c_[[30, 0, 0, 0]] * during(0.05, 1e-3) * noise(1),
    "turbulence on a level": lambda: 1e3 + 30 * during(0.05, 1e-3) * noise(1),
}


@pytest.mark.parametrize("name", OTHERS)
def test_what_is_no_crash(tmp_path, name):
    assert events_in(tmp_path, noise(0) + OTHERS[name]()).sizes["event"] == 0
