"""Triage and lossy samples, through the real roles."""

import json

import numpy as np
import pytest
import xarray as xr

import delta
from tests.support.processes import hop, wait_for
from tests.support.records import FS, array_source, check_noise_run, stored_run
from tests.support.triage import CHUNK_SIZE, N_CHANNELS, N_CHUNKS, add_burst, quiet_samples

pytestmark = pytest.mark.slow

ONE_AT_A_TIME = {"chunks_in_flight": 1}


def order_of_work(run):
    stored = [entry for entry in run.ledger if entry.timings]
    return [e.chunk for e in sorted(stored, key=lambda e: min(t.start for t in e.timings))]


def test_the_best_come_first_through_a_middleman(launch, configure, tmp_path):
    samples = add_burst(quiet_samples(), 13)
    source = array_source(tmp_path, samples, CHUNK_SIZE)
    config = configure(source=source, relay=hop("TCP"), triage={}, processor=ONE_AT_A_TIME)
    middleman = launch.role("middleman", config)
    launch.role("generator", config).ends_with(0, "the first are 13, ")
    launch.role("processor", config).ends_with(0)  # The whole shot has waited in the spool.
    middleman.ends_with(0)
    run = delta.open_run(tmp_path / "runs")
    check_noise_run(run, samples, CHUNK_SIZE)
    assert order_of_work(run) == np.argsort([-entry.score for entry in run.ledger]).tolist()


def test_a_resume_fetches_what_was_left(launch, configure, tmp_path):
    source = array_source(tmp_path, add_burst(quiet_samples(), 13), CHUNK_SIZE)
    settings = {
        "preprocess": [{"kind": "highpass", "cutoff_hz": 5000}],
        "analysis": [{"kind": "cross_spectrum", "ref": "3"}],
    }
    whole = stored_run(tmp_path, source, "whole", stft={"nfft": 64}, **settings)["cross_spectrum"]
    config = configure(source=source, transport=hop("TCP"), triage={"send": 0.05}, **settings)
    launch.run(config, "--run-id", "r").ends_with(0)
    run = delta.open_run(tmp_path / "runs", "r")
    assert run.status == "complete"
    left = [entry for entry in run.ledger if entry.chunk not in (12, 13, 14)]
    assert {entry.fate for entry in left} == {"skipped"}
    assert all("left at the site" in e.reason and e.score < run.ledger[13].score for e in left)
    np.testing.assert_array_equal(run["cross_spectrum"][13], whole[13])
    assert "Triage left 17 of its 20 chunks" in launch.delta("status", "runs").ends_with(0).out

    launch.run(config, "--run-id", "r", "--set", "triage.send=1").ends_with(0)
    run = delta.open_run(tmp_path / "runs", "r")
    assert [(entry.fate, entry.reason) for entry in run.ledger] == [("stored", None)] * N_CHUNKS
    np.testing.assert_array_equal(run["cross_spectrum"], whole)


def test_a_live_stream_ranks_what_waits(launch, configure, tmp_path):
    samples = add_burst(quiet_samples(), 13)
    config = configure(
        source={"chunk_size": CHUNK_SIZE}, transport=hop("TCP"), triage={}, processor=ONE_AT_A_TIME
    )
    with delta.open_stream(config, fs=FS, channels=N_CHANNELS, linger_s=None) as stream:
        stream.write(samples)
        processor = launch.role("processor", config)
        wait_for(lambda: stream.status.delivered == N_CHUNKS, "every chunk to arrive")
    processor.ends_with(0)
    run = delta.open_run(tmp_path / "runs")
    check_noise_run(run, samples, CHUNK_SIZE)
    assert order_of_work(run)[0] == 13 == np.argmax([entry.score for entry in run.ledger])


def test_a_lossy_run_says_so_and_is_not_mixed_with_exact_samples(launch, configure, tmp_path):
    samples = quiet_samples()[:, : 4 * CHUNK_SIZE]
    source = array_source(tmp_path, samples, CHUNK_SIZE)
    config = configure(source=source, transport=hop(tolerance=0.1), relay=hop("TCP"))
    launch.run(config, "--run-id", "r").ends_with(0, "lossy")
    run = delta.open_run(tmp_path / "runs")
    change = np.abs(run.signal(None, preprocess=[]).values - samples).max(axis=1)
    steps = run.channels.step.values
    assert np.all((change > 0.05) & (change <= steps / 2) & (steps <= 0.2))

    status = launch.delta("status", "runs")
    export = launch.delta("export", "runs", "--analysis=samples", "--out", "out.nc")
    launch.delta("verify", "runs").ends_with(0)
    assert "the samples are lossy" in status.ends_with(0).out
    export.ends_with(0)
    with xr.open_dataset(tmp_path / "out.nc") as file:
        assert "lossy" in file.attrs["remarks"]
        assert list(json.loads(file.attrs["rounding_steps"]).values()) == steps.tolist()

    exact = launch.run(config, "--run-id", "r", "--set", "transport.tolerance=0")
    exact.ends_with(2, "transport.tolerance is 0, not 0.1")
