"""Averages over windows of real records, and over the ELM precursors of a hard simulated shot."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.support.oracle import cross_spectra
from tests.support.pulsed import assert_close, storage_in
from tests.support.records import stored_run

BETWEEN_SHOTS = [{"kind": "coherence", "pairs": "vertical"}]

pytestmark = pytest.mark.slow


@pytest.fixture(params=["local", "gridfs"])
def storage(request, tmp_path):
    return storage_in(tmp_path, request, request.node.callspec.params["name"] + "_averages")


@pytest.mark.parametrize("name", ["aug_25091_ece", "aug_30951_sxr", "aug_23418_mirnov"])
def test_lists_of_windows_agree_with_scipy(shared, tmp_path, storage, name):
    path = shutil.copy(shared / "data" / f"{name}.npz", tmp_path / "record.npz")
    with np.load(path) as record:
        data = record["data"]
    source = {"kind": "array", "path": path, "chunk_size": data.shape[1] // 7}
    run = stored_run(tmp_path, source, stft={"nfft": 64}, analysis=BETWEEN_SHOTS, storage=storage)
    path.unlink()

    with run:
        whole = run.signal()
        is_good = whole.notnull().all("time").values
        rng = np.random.default_rng(0)
        for n_windows in (1, 2, 5):
            firsts = rng.integers(data.shape[1] - 301, size=n_windows)
            windows = np.column_stack([firsts, rng.integers(firsts + 300, data.shape[1])])
            ref = rng.choice(np.flatnonzero(is_good))
            rows = np.arange(len(data))
            parts = [
                cross_spectra(data[:, first:stop], np.full_like(rows, ref), rows, whole.fs, 100)
                for first, stop in windows
            ]
            counts = (np.diff(windows)[:, 0] - 100) // 50 + 1
            S, power = (np.average(each, 0, counts) for each in zip(*parts, strict=True))

            time_s = whole.time.values[windows]
            found = run.average(time_s, ref=whole.channel.values[ref], stft={"nfft": 100})
            assert (found.segments[is_good] == counts.sum()).all()
            assert found.coherence[np.ptp(data, axis=1) == 0].isnull().all()
            # The tolerance holds within 40 dB of each channel's peak.
            floor = np.sqrt(np.maximum(power, 1e-4 * power.max(axis=1, keepdims=True)))
            scale = floor[ref] * floor[is_good]
            assert_close(found.cross_spectrum.values[is_good], S[is_good], scale)
            band_power = run.power_map(time_s, stft={"nfft": 100}).values[is_good, 0]
            np.testing.assert_allclose(band_power, power[is_good].sum(1) * whole.fs / 100, 1e-4)


@pytest.mark.parametrize("seed", [2, 3])
def test_one_call_gives_the_wavenumber_of_the_hard_shots_precursor(shared, tmp_path, seed):
    script = shared / "cases/physics/hard_shot.py"
    subprocess.run([sys.executable, script, tmp_path, "--seed", str(seed)], check=True)
    crashes = np.array(json.loads((tmp_path / "truth.22289.json").read_text())["elms"]["crash_s"])
    path = tmp_path / "ECEI.022289.GT.h5"
    source = {"kind": "kstar_ecei", "path": path, "channels": "0101-2401"}
    run = stored_run(tmp_path, source, analysis=BETWEEN_SHOTS)
    path.unlink()

    before = np.column_stack([crashes - 1e-3, crashes])
    for time_s in (before, *before):
        edge = run.images("1201", time_s, (20e3, 30e3), stft={"nfft": 128}).isel(column=0)
        assert np.polyfit(edge.z, np.unwrap(edge.cross_phase), 1)[0] == pytest.approx(45, rel=0.1)
    pair = run.average(before, (20e3, 30e3), ref="1201", cmp="1301", stft={"nfft": 128})
    phase = pair.cross_phase.sel(frequency=25e3, method="nearest").item()
    assert phase / (edge.z[12] - edge.z[11]) == pytest.approx(45, rel=0.1)
