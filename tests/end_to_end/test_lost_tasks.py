"""Tasks that crash or never return, frozen ranks, and faults of the machine, in whole runs."""

import os
import signal
import sys

import numpy as np
import pytest

import delta
from tests.support.faulty_analysis import Fault
from tests.support.parts import program
from tests.support.processes import hop, wait_for

RUN = "--run-id", "r"
# With this limit a sound task has a thousand times what it needs.
LIMIT = {"task_timeout_s": 3}
# The real waits of up to half a minute are shortened in the role's own process.
IMPATIENT = """
from delta.processor import task_monitor
from delta.runtime import watchdog
task_monitor.OVERDUE_AFTER_S = 2.5
watchdog.FINISH_WITHIN_S = 1
from delta.cli import main
main()
"""


@pytest.fixture
def fault(tmp_path):
    return Fault(tmp_path)


def failures(folder, run_id="r"):
    """Return the failed analyses by chunk, once every other result is found to be stored."""
    run = delta.open_run(folder / "runs", run_id)
    assert run.counts["missing"] == 0
    assert np.isfinite(run["coherence"].values[..., 1:]).all()
    assert all(entry.checksum for entry in run.ledger)
    return {entry.chunk: entry.failed_analyses for entry in run.ledger if entry.fate == "failed"}


def impatient_processor(launch, config, ranks=None):
    launcher = [program("mpiexec"), "-n", ranks] if ranks else []
    words = "processor", "--config", config, *RUN
    return launch.start(*launcher, sys.executable, "-c", IMPATIENT, *words)


def test_run_restarts_once_for_any_number_of_crashes_and_a_mended_resume_completes(
    launch, configure, fault, noise, tmp_path
):
    config = configure(**fault.settings, processor={"arrays": "mpi"})
    fault.set("exit", [3, 6])
    first = launch.run(config, *RUN).ends_with(1, "chunk 3, analysis mean on rank 1 crashed")
    assert first.log.count("starting the processor again") == 1
    assert "(exit status 0)" in first.log
    assert failures(tmp_path) == {3: ["mean"], 6: ["mean"]}

    fault.mend()
    launch.run(config, *RUN).ends_with(0)
    means = noise[1].reshape(len(noise[1]), -1, 1000).mean(axis=2).T
    np.testing.assert_allclose(delta.open_run(tmp_path / "runs")["mean"], means, atol=1e-6)
    launch.leaves_nothing()


def test_a_chunk_that_is_in_flight_at_every_kill_is_not_blamed(launch, configure, fault, tmp_path):
    config = configure(**fault.settings)
    launch.role("generator", config)
    for _ in range(3):
        fault.set("sleep")
        processor = launch.role("processor", config, *RUN)
        wait_for(lambda: fault.struck, "the chunk to be in flight")
        processor.kill()
        assert delta.open_run(tmp_path / "runs").counts["failed"] == 0
    fault.mend()
    launch.role("processor", config, *RUN).ends_with(0)
    launch.leaves_nothing()


def test_compiled_code_that_holds_the_gil_ends_the_processor_and_a_resume_passes_it(
    launch, configure, fault, tmp_path
):
    config = configure(**fault.settings, processor=LIMIT)
    fault.set("hold the GIL")
    launch.role("generator", config)
    processor = launch.role("processor", config, *RUN)
    processor.ends_with(-signal.SIGKILL, "chunk 3, analysis mean on rank 0 (computing)")
    launch.role("processor", config, *RUN).ends_with(1, "did not finish within")
    assert failures(tmp_path) == {3: ["mean"]}


def test_a_frozen_rank_is_named_and_ends_the_processor_without_failing_a_chunk(
    launch, configure, fault, tmp_path
):
    config = configure(**fault.settings, processor=LIMIT)
    fault.set("freeze")
    launch.role("generator", config)
    named = "chunk 3, analysis mean on rank 2, which does not answer"
    impatient_processor(launch, config, ranks=3).ends_with(1, f" s: {named}", f"out for {named}")
    run = delta.open_run(tmp_path / "runs")
    assert (run.status, run.counts["failed"]) == ("failed", 0)
    fault.mend()
    launch.role("processor", config, *RUN).ends_with(0)
    launch.leaves_nothing()


def test_a_hung_task_is_named_and_one_sigterm_ends_its_processor(
    launch, configure, fault, tmp_path
):
    config = configure(**fault.settings)
    fault.set("sleep")
    generator = launch.role("generator", config)
    processor = impatient_processor(launch, config)
    processor.wait_for_log("chunk 3, analysis mean on rank 0 (computing)")
    processor.signal(signal.SIGTERM)
    processor.ends_with(1, "interrupted by SIGTERM; the work in progress was given up")
    run = delta.open_run(tmp_path / "runs")
    assert (run.status, run.ledger[3].fate, run.counts["failed"]) == ("incomplete", "missing", 0)
    generator.kill()
    launch.leaves_nothing()


def test_a_second_sigterm_ends_a_role_in_which_python_cannot_run(launch, configure, fault):
    config = configure(**fault.settings)
    fault.set("hold the GIL")
    launch.role("generator", config)
    processor = launch.role("processor", config, *RUN)
    wait_for(lambda: fault.struck and len(processor.processes()) > 3, "the GIL to be held")

    def has_ended_after_a_signal():
        os.kill(processor.process.pid, signal.SIGTERM)
        return processor.process.poll() is not None

    wait_for(has_ended_after_a_signal, "the processor to end", min_interval_s=0.3)
    assert processor.process.returncode in (1, -signal.SIGKILL)


def test_a_missing_library_leaves_the_shot_in_the_spool(launch, configure, fault, tmp_path):
    config = configure(**fault.settings, relay=hop())
    fault.set("import", range(8))
    launch.role("middleman", config)
    launch.role("generator", config).ends_with(0)
    launch.role("processor", config, *RUN).ends_with(1, "No module named", "mend that")
    assert delta.open_run(tmp_path / "runs").counts["missing"] == 8
    fault.mend()
    launch.role("processor", config, *RUN).ends_with(0)


def test_reanalyze_passes_a_crash_when_it_is_resumed(launch, configure, fault, tmp_path):
    launch.run(configure(), "--run-id", "origin").ends_with(0)
    config = launch.config("again.json", **fault.settings)
    fault.set("segfault")
    words = "reanalyze", "runs", "origin", "--config", config, *RUN
    launch.delta(*words).ends_with(-signal.SIGSEGV, "faulty_analysis.py")
    launch.delta(*words).ends_with(1, "SIGSEGV")
    assert failures(tmp_path) == {3: ["mean"]}
