"""Events and modes of real records, and of a hard shot. The real ones are model-labelled."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.support.records import stored_run

SETTINGS = {"stft": {"nfft": 64}, "analysis": [{"kind": "auto_power"}]}

pytestmark = pytest.mark.slow


def run_of(shared, folder, name, chunk_size):
    source = {"kind": "array", "path": shared / "data" / f"{name}.npz", "chunk_size": chunk_size}
    return stored_run(folder, source, **SETTINGS)


def events_of(*arguments):
    return run_of(*arguments).events()


@pytest.mark.parametrize("chunk_size", [256, 500, 1664])
def test_the_two_sawteeth_of_the_ece_record(shared, tmp_path, chunk_size):
    """The times are those at which the channels just outside the inversion jump."""
    events = events_of(shared, tmp_path, "aug_25091_ece", chunk_size)
    assert events.kind.values.tolist() == ["sawtooth", "sawtooth"]
    np.testing.assert_allclose(events.time, [2.44155, 2.48303], atol=1e-4)
    assert ((events.inversion_R > 1.82) & (events.inversion_R < 1.86)).all()
    assert (events.R < 1.82).all()


@pytest.mark.parametrize("chunk_size", [500, 1664])
def test_the_mode_of_the_ece_record_slows_to_2_3_khz_and_ends_at_a_crash(
    shared, tmp_path, chunk_size
):
    modes = run_of(shared, tmp_path, "aug_25091_ece", chunk_size).modes()
    first = modes.isel(mode=0)
    assert (first.label, first.frequency) == ("mode", pytest.approx(2.3e3, abs=100))
    assert first.highest_hz > 3.5e3
    assert first.end == pytest.approx(2.483, abs=2e-3)
    assert np.isnan(modes.locked_at).all()
    assert (modes.label[abs(modes.frequency - 4.7e3) < 200] == "harmonic").values.tolist() == [True]


@pytest.mark.parametrize("chunk_size", [700, 2500])
def test_the_lines_of_the_soft_x_ray_record_are_no_crashes(shared, tmp_path, chunk_size):
    assert events_of(shared, tmp_path, "aug_30951_sxr", chunk_size).sizes["event"] == 0


@pytest.mark.parametrize("chunk_size", [2500, 10_000])
def test_the_burst_of_the_mirnov_record(shared, tmp_path, chunk_size):
    events = events_of(shared, tmp_path, "aug_23418_mirnov", chunk_size)
    assert events.kind.values.tolist() == ["crash"]
    np.testing.assert_allclose(events.time, [3.3246], atol=1e-4)


def test_the_hard_shot(shared, tmp_path):
    script = shared / "cases/physics/hard_shot.py"
    subprocess.run([sys.executable, script, tmp_path, "--seed=2", "--tearing-hz=5300"], check=True)
    truth = json.loads((tmp_path / "truth.22289.json").read_text())
    source = {"kind": "kstar_ecei", "path": tmp_path / "ECEI.022289.GT.h5"}
    run = stored_run(tmp_path, source, analysis=SETTINGS["analysis"])
    sawteeth, elms = run.events(kind="sawtooth"), run.events(kind=["elm", "crash"])
    np.testing.assert_allclose(sawteeth.time, truth["sawteeth"]["crash_s"], atol=2e-5)
    radius = truth["sawteeth"]["inversion_R_midplane"]
    np.testing.assert_allclose(sawteeth.inversion_R, radius, atol=2e-3)
    np.testing.assert_allclose(elms.time, truth["elms"]["crash_s"], atol=2e-5)
    np.testing.assert_allclose(elms["size"], truth["elms"]["drop"], rtol=0.1)
    assert (elms.kind == "elm").all()

    modes = run.modes()
    assert modes.label.values.tolist() == ["mode"] * (2 + len(elms.time)) + ["harmonic", "pickup"]
    assert modes.frequency[0] == pytest.approx(5300, rel=0.01)
    assert modes.locked_at[0] == pytest.approx(truth["tearing"]["locks_s"], abs=2e-3)
