"""The events of real records, and of a hard simulated shot. The real ones are model-labelled."""

import json
import subprocess
import sys

import numpy as np
import pytest

from tests.support.records import stored_run

SETTINGS = {"stft": {"nfft": 64}, "analysis": [{"kind": "auto_power"}]}

pytestmark = pytest.mark.slow


def events_of(shared, folder, name, chunk_size):
    source = {"kind": "array", "path": shared / "data" / f"{name}.npz", "chunk_size": chunk_size}
    return stored_run(folder, source, **SETTINGS).events()


@pytest.mark.parametrize("chunk_size", [256, 500, 1664])
def test_the_two_sawteeth_of_the_ece_record(shared, tmp_path, chunk_size):
    """The times are those at which the channels just outside the inversion jump."""
    events = events_of(shared, tmp_path, "aug_25091_ece", chunk_size)
    assert events.kind.values.tolist() == ["sawtooth", "sawtooth"]
    np.testing.assert_allclose(events.time, [2.44155, 2.48303], atol=1e-4)
    assert ((events.inversion_R > 1.82) & (events.inversion_R < 1.86)).all()
    assert (events.R < 1.82).all()


@pytest.mark.parametrize("chunk_size", [700, 2500])
@pytest.mark.parametrize("name", ["aug_30951_sxr", "aug_23418_mirnov"])
def test_lines_and_bursts_are_no_crashes(shared, tmp_path, name, chunk_size):
    assert events_of(shared, tmp_path, name, chunk_size).sizes["event"] == 0


def test_the_hard_shot(shared, tmp_path):
    script = shared / "cases/physics/hard_shot.py"
    subprocess.run([sys.executable, script, tmp_path, "--seed=2", "--tearing-hz=5300"], check=True)
    truth = json.loads((tmp_path / "truth.22289.json").read_text())
    source = {"kind": "kstar_ecei", "path": tmp_path / "ECEI.022289.GT.h5"}
    run = stored_run(tmp_path, source, **SETTINGS)
    sawteeth, elms = run.events(kind="sawtooth"), run.events(kind=["elm", "crash"])
    np.testing.assert_allclose(sawteeth.time, truth["sawteeth"]["crash_s"], atol=2e-5)
    radius = truth["sawteeth"]["inversion_R_midplane"]
    np.testing.assert_allclose(sawteeth.inversion_R, radius, atol=2e-3)
    np.testing.assert_allclose(elms.time, truth["elms"]["crash_s"], atol=2e-5)
    np.testing.assert_allclose(elms["size"], truth["elms"]["drop"], rtol=0.1)
    assert (elms.kind == "elm").all()
