"""The real processor stores each run's modes and events."""

import signal

import numpy as np
import pytest

import delta
from tests.support.harm import flip_bit
from tests.support.planted import CHUNK, SETTINGS, planted_samples, planted_source
from tests.support.records import FS

FOUND = "found 1 mode (at 8 kHz) and 1 crash"
TRANSPORT = {"engine": "HDF5"}


def test_a_run_its_repair_and_its_reanalysis_have_them(launch, tmp_path):
    source = planted_source(tmp_path, 8e3, has_crash=True)
    config = launch.config(source=source, transport=TRANSPORT, **SETTINGS)
    launch.run(config, "--run-id", "a", ranks=2).ends_with(0, f"run a: {FOUND}")
    assert "There was one crash at 0.07 s" in launch.delta("status", "runs").ends_with(0).out

    flip_bit(tmp_path / "runs/a/detections.json")
    source["path"].unlink()
    launch.run(config, "--run-id", "a").ends_with(0, "detections.json", f"run a: {FOUND}")

    again = launch.config("again.json", stft={"nfft": 256}, analysis=["auto_power"])
    command = launch.delta("reanalyze", "runs", "a", "--config", again, "--run-id", "b").ends_with(
        0
    )
    assert f"run b: {FOUND}" in command.log.splitlines()[-1]
    table = delta.list_runs(tmp_path / "runs", (7e3, 9e3), "crash")
    assert table[["id", "status"]].values.tolist() == [["a", "complete"], ["b", "complete"]]


def test_each_watched_shot_has_them(launch, tmp_path):
    for shot, mode_hz in ((1, 8e3), (2, 20e3)):
        np.savez(tmp_path / f"{shot}.npz", data=planted_samples(mode_hz), fs=FS)
    source = {"kind": "array", "path": "{shot}.npz", "chunk_size": CHUNK}
    config = launch.config(source=source, transport=TRANSPORT, watch={"still_s": 0.1}, **SETTINGS)
    launch.role("generator", config, "--watch")
    processor = launch.role("processor", config, "--watch")
    processor.wait_for_log("run 2: found")
    assert delta.list_runs(tmp_path / "runs").mode_hz.tolist() == pytest.approx([8e3, 20e3], abs=50)

    # A processor that starts makes up for a search that never finished.
    processor.signal(signal.SIGTERM)
    processor.ends_with(0)
    for name in ("detections.json", "overview.json"):
        (tmp_path / "runs/1" / name).unlink()
    launch.role("processor", config, "--watch").wait_for_log("run 1: found")
