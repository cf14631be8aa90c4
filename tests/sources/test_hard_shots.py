"""The samples of a hard shot hold what its truth says, as NumPy and SciPy measure them."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import h5py
import numpy as np
import pytest
from scipy import signal

from delta.errors import InputError
from delta.sources.kstar.hard_shots.description import describe
from delta.sources.kstar.hard_shots.family import draw_shot
from delta.sources.kstar.hard_shots.geometry import Geometry
from delta.sources.kstar.hard_shots.plasma import HardPlasma, write_hard_shot
from delta.sources.kstar.hard_shots.truth import (
    Crash,
    Fault,
    HardShot,
    Mode,
    Pickup,
    Turbulence,
    read_truth,
)
from delta.sources.kstar.hard_shots.turbulence import Eddies
from delta.sources.kstar.simulator import FS, simulate

R, Z = Geometry().positions()
MIDPLANE_r = R[0] - 1.8


def temperature(t, **features):
    return HardPlasma(HardShot(20, **features)).temperature(t) - 1


@pytest.mark.slow
@pytest.mark.parametrize("falloff", [1, 2])
def test_turbulence_has_its_level_velocities_and_correlation_lengths(falloff):
    planted = Turbulence(falloff=falloff)
    eddies = Eddies(planted, Geometry(), 0)
    x = np.concatenate([eddies.chunk(index)[11:14] for index in range(1, 9)], axis=-1)
    assert x.std() == pytest.approx(planted.rms, rel=0.02)
    assert x.reshape(3, 8, 8, -1)[..., :800].std() == pytest.approx(planted.rms, rel=0.03)

    def coherency(one, other):
        f, cross = signal.csd(one, other, FS, nperseg=512)
        power = signal.welch(one, FS, nperseg=512)[1] * signal.welch(other, FS, nperseg=512)[1]
        band = np.abs(f - planted.hz) < planted.width_hz
        return f[band], (cross.conj() / np.sqrt(power))[..., band]

    f, vertical = coherency(x[0], x[2])
    dz = (Z[13] - Z[11])[:, None]
    aligned = vertical * np.exp(-2j * np.pi * f * dz / np.c_[list(planted.velocities)])
    expected = np.exp(-((dz[:, 0] / planted.vertical_length) ** falloff))
    assert aligned.mean(axis=1) == pytest.approx(expected, abs=0.03)
    horizontal = np.abs(coherency(x[0, :-1], x[0, 1:])[1]).mean(axis=1)
    expected = np.exp(-((-np.diff(R[0]) / planted.horizontal_length) ** falloff))
    assert horizontal == pytest.approx(expected, abs=0.03)


def test_a_chirp_has_its_frequency_and_travels_upwards():
    chirp = Mode("chirp", (0.001, 0.004), (150e3, 90e3), amplitude=0.02, r=MIDPLANE_r[3], m=5)
    t = np.arange(2500) / FS
    x = temperature(t, modes=(chirp,))
    below, above = signal.hilbert(x[11:13, 3])[:, 700:1800]
    hz = np.diff(np.unwrap(np.angle(below))) * FS / (2 * np.pi)
    assert hz == pytest.approx(170e3 - 2e7 * t[701:1800], abs=200)
    assert np.abs(below) == pytest.approx(0.02, rel=0.01)
    lag = 5 * (Z[12, 3] - Z[11, 3]) / 1.7 / chirp.r
    assert np.angle(below / above) == pytest.approx(lag, rel=0.01)
    assert not x[..., (t < 0.001) | (t > 0.004)].any()


def test_a_tearing_mode_is_odd_has_its_harmonic_and_stays_once_locked():
    r = MIDPLANE_r[3]
    width = r - MIDPLANE_r[4]
    mode = Mode("tearing", (0, 0.011, 0.02), (5e3, 5e3, 0), 0.04, r, width, harmonics=(0.25,))
    x = temperature(np.arange(500, 12_000) / FS, modes=(mode,))[11]
    first, second = np.fft.rfft(x[:, :5000])[:, [50, 100]].T / 2500
    assert first[[2, 3, 4]] / first[4] * abs(first[4]) == pytest.approx([-0.04, 0, 0.04], abs=1e-3)
    assert abs(second[3]) == pytest.approx(0.01, rel=0.01)
    assert np.ptp(x[:, -1900:], axis=1).max() < 1e-6
    assert np.abs(x[:, -1]).max() > 0.01


def test_each_kind_of_crash_has_its_profile_and_begins_at_its_time():
    t = 0.1 + np.array([-1e-6, 50e-6, 100e-6])
    falls = {}
    for kind in ("sawtooth", "elm", "crash"):
        before, half, after = temperature(t, crashes=(Crash(kind, 0.1, 0.1, r=0.3),))[11].T
        assert not before.any()
        assert half == pytest.approx(after / 2, abs=1e-6)
        assert after.min() == pytest.approx(-0.1, rel=0.02)
        falls[kind] = after
    assert np.array_equal(falls["sawtooth"] < 0, MIDPLANE_r < 0.3)
    assert np.array_equal(falls["elm"] < 0, MIDPLANE_r > 0.3)
    assert falls["crash"].max() < -0.05


def test_the_electronics_and_the_faults_are_as_planted():
    faults = (
        Fault("dead", "0101"),
        Fault("stuck", "0102"),
        Fault("clipped", "0103"),
        Fault("dies", "0104", 0.03),
        Fault("polarity", "0105"),
    )
    plasma = HardPlasma(HardShot(3, pickup=(Pickup(50e3, 0.01),), faults=faults, noise_v=0.02))
    before, during = (plasma.counts(index)[0] * 1e-4 for index in (0, 2))
    assert np.fft.rfft(before[5:])[:, 1000] / 5000 == pytest.approx([-0.01j] * 3, abs=1e-3)
    assert before[5:].std(axis=1) == pytest.approx(np.sqrt(0.02**2 + 0.01**2 / 2), rel=0.03)
    levels = during.reshape(8, 2, -1).mean(axis=2) - before.mean(axis=1, keepdims=True)
    assert np.sign(levels.round(1)).tolist()[:6] == [
        [0, 0],
        [0, 0],
        [1, 1],
        [1, 0],
        [-1, -1],
        [1, 1],
    ]
    assert np.mean(during > 3.27665, axis=1)[:4] == pytest.approx([0, 1, 0.5, 0], abs=0.03)


@pytest.mark.slow
def test_the_file_keeps_its_truth_and_any_chunk_can_be_computed_alone(tmp_path):
    truth = replace(draw_shot(1), n_chunks=4)
    write_hard_shot(tmp_path / "hard.h5", truth)
    assert read_truth(tmp_path / "hard.h5") == truth
    with h5py.File(tmp_path / "hard.h5") as file:
        stored = file["ECEI/ECEI_GT0203/Voltage"][30_000:]
    assert np.array_equal(stored, HardPlasma(truth).counts(3)[1, 2])

    simulate(tmp_path / "plain.h5", 2)
    with pytest.raises(InputError, match="not a hard shot"):
        read_truth(tmp_path / "plain.h5")


def test_the_family_is_seeded_and_has_every_kind_of_feature_in_some_shots_only():
    shots = [draw_shot(seed, (10, 20, 45)[seed % 3]) for seed in range(60)]
    assert draw_shot(1) == shots[1] != draw_shot(61)
    assert [shot.is_quiet for shot in shots] == [False, False, False, True] * 15
    kinds = Counter(
        kind
        for shot in shots
        for kind in {each.kind for each in shot.modes + shot.crashes + shot.faults}
    )
    assert len(kinds) == 12
    assert 5 < min(kinds.values()) <= max(kinds.values()) < 45
    assert any(mode.locked_at for shot in shots for mode in shot.modes)
    crashes = [crash for shot in shots for crash in shot.crashes]
    assert np.mean([-crash.time_s % 0.02 < crash.length_s for crash in crashes]) > 0.05
    for shot in shots:
        first_s, last_s = shot.flat_top_s
        assert all(first_s < crash.time_s < last_s for crash in shot.crashes)
        assert all(first_s < mode.times_s[0] < mode.times_s[-1] <= last_s for mode in shot.modes)
        assert all(b.time_s - a.time_s > 3e-3 for a, b in pairwise(shot.crashes))
        assert ("bad channels" in dict(describe(shot))) == bool(shot.faults)


def test_impossible_shots_are_refused():
    with pytest.raises(InputError, match="10 chunks"):
        draw_shot(0, 9)
    with pytest.raises(InputError, match="rising times_s"):
        Mode("chirp", (0.2, 0.1), (1e3, 2e3))
