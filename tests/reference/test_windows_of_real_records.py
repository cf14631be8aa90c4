"""Windows of real records, and of a hard simulated shot, answered from the stored samples."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import scipy.signal

from tests.support.oracle import Oracle
from tests.support.records import stored_run

KINDS = ["cross_spectrum", "coherence", "cross_phase", "cross_correlation"]
LIGHT = [{"kind": "auto_power"}]

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("backend", ["local", "mongo"])
@pytest.mark.parametrize(
    ("name", "chunk_size"),
    [("aug_25091_ece", 500), ("aug_30951_sxr", 700), ("aug_23418_mirnov", 3000)],
)
def test_windows_agree_with_scipy(shared, tmp_path, request, backend, name, chunk_size):
    path = shutil.copy(shared / "data" / f"{name}.npz", tmp_path / "record.npz")
    with np.load(path) as record:
        data, fs = record["data"], float(record["fs"])
    storage = {"backend": backend}
    if backend == "mongo":
        storage["uri"] = request.getfixturevalue("mongo_uri")
    source = {"kind": "array", "path": path, "chunk_size": chunk_size}
    run = stored_run(tmp_path, source, stft={"nfft": 64}, analysis=LIGHT, storage=storage)
    path.unlink()

    with run:
        whole = run.signal()
        is_good = whole.notnull().all("time").values
        np.testing.assert_array_equal(whole[is_good], data[is_good])
        assert not is_good[np.ptp(data, axis=1) == 0].any()
        rng = np.random.default_rng(0)
        for _ in range(8):
            first = rng.integers(data.shape[1] - 301)
            stop = rng.integers(first + 300, data.shape[1])
            rows = rng.choice(np.flatnonzero(is_good), 2, replace=False)
            ref, cmp = whole.channel.values[rows]
            time_s = whole.time.values[[first, stop]]
            samples = data[rows, first:stop].astype(float)

            result = run.analyze(time_s, 100, ref=ref, cmp=cmp, analyses=KINDS)
            oracle = Oracle(samples, [0], [1], run.signal(time_s, ref).fs, 100)
            for kind in KINDS:
                oracle.check(kind, result[kind])
            expected = scipy.signal.spectrogram(samples[0], fs, "hann", 64, 32)[2].T
            power = run.spectrogram(ref, time_s)
            assert (abs(power.values - expected) <= 1e-4 * expected.max(axis=1)[:, None]).all()


def test_the_hard_shots_precursor_chirp_and_locked_island(shared, tmp_path):
    subprocess.run([sys.executable, shared / "cases/physics/hard_shot.py", tmp_path], check=True)
    truth = json.loads((tmp_path / "truth.22289.json").read_text())
    path = tmp_path / "ECEI.022289.GT.h5"
    source = {"kind": "kstar_ecei", "path": path, "channels": "1101-1808"}
    run = stored_run(tmp_path, source, analysis=LIGHT)
    path.unlink()

    crashes = np.array(truth["elms"]["crash_s"])
    before = np.column_stack([crashes - 1e-3, crashes])
    result = run.analyze(before, 128, ref="1201", cmp="1301")
    phase = result.cross_phase.sel(frequency=25e3, method="nearest").item()
    assert phase / truth["dz_columns"][0] == pytest.approx(45, rel=0.1)

    chirp = run.spectrogram("1806", (0.2268, 0.2292), nfft=128, band_hz=(8e4, 16e4))
    expected_hz = 150e3 - 2e7 * (chirp.time - truth["chirp"]["start_s"])
    assert abs(chirp.idxmax("frequency") - expected_hz).median() < 4e3

    # The island stands still from 0.56 s on. Beside it dT/T stays raised or lowered, by up to 4 %.
    slow = [{"kind": "lowpass", "cutoff_hz": 1e3}]
    signal = run.signal((0.32, 0.68), "1204-1206", preprocess=slow)
    while_rotating = signal.sel(time=slice(0.32, 0.42)).median("time")
    while_locked = signal.sel(time=slice(0.57, 0.68)).median("time")
    assert abs(while_locked - while_rotating).max() > 0.02
    steps = abs(signal.diff("time")).values
    assert steps[:, 9999::10_000].max() < np.quantile(steps, 0.9999)
