"""Filters stay continuous through the real roles: after a kill, live, and on a full spool."""

import signal

import numpy as np
import pytest
from scipy.signal import butter, sosfiltfilt

import delta
from tests.support.gate import GATE_ANALYSIS
from tests.support.oracle import worst_error
from tests.support.processes import hop, wait_for
from tests.support.records import FS, noise_source
from tests.support.roles import rank, run_under_way

pytestmark = pytest.mark.slow

# This filter rings for REACH chunks.
FILTERED = {
    "preprocess": [{"kind": "highpass", "cutoff_hz": 400}],
    "analysis": ["signal", GATE_ANALYSIS],
}
REACH = 2


def check(run, samples):
    assert run.status == "complete"
    assert [entry.reason for entry in run.ledger] == [None] * len(run.ledger)
    expected = sosfiltfilt(butter(5, 400, "highpass", output="sos", fs=FS), samples.astype(float))
    assert worst_error(run["signal"], expected) < 1e-3


def kill_and_resume(launch, gate, config, processor):
    assert gate.held_chunks()
    rank(launch, 0).send_signal(signal.SIGKILL)
    processor.process.wait()
    gate.wait_until_workers_died()
    gate.release_workers()
    return launch.role("processor", config, "--run-id", "a", ranks=2)


@pytest.mark.parametrize("engine", ["DataMan", "BP5"])
def test_after_a_kill_and_through_a_spool_that_is_too_small(
    launch, configure, gate, tmp_path, engine
):
    source, samples = noise_source(tmp_path, n_samples=40_500)
    settings = {"relay": hop(engine), "spool": {"max_gb": 1e-9}, "processor": {"arrays": "mpi"}}
    config = configure(source=source, **settings, **FILTERED)
    gate.hold(3, REACH)
    middleman = launch.role("middleman", config)
    processor = launch.role("processor", config, "--run-id", "a", ranks=2)
    generator = launch.role("generator", config)
    run = gate.wait_in_flight(tmp_path / "runs")
    processor = kill_and_resume(launch, gate, config, processor)
    generator.kill()
    gate.open()
    for role in (launch.role("generator", config), processor, middleman):
        role.ends_with(0)
    check(run, samples)


def test_a_live_stream_after_a_kill(launch, configure, gate, noise, tmp_path):
    samples = np.tile(noise[1], 2)[:, :15_300]
    config = configure(source={"chunk_size": 1000}, **FILTERED)
    processor = launch.role("processor", config, "--run-id", "a", ranks=2)
    with delta.open_stream(config, fs=FS, channels=5, linger_s=None) as stream:
        stream.write(samples[:, :9000])
        run = run_under_way(tmp_path / "runs", 7)
        wait_for(lambda: stream.status.delivered == 5, "the chunks that none needs to be acked")
        gate.hold_workers(7)
        stream.write(samples[:, 9000:11_000])
        gate.wait_until_held()
        processor = kill_and_resume(launch, gate, config, processor)
        stream.write(samples[:, 11_000:])
    processor.ends_with(0)
    check(run, samples)
