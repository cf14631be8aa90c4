"""Whose fault a failed task is: the chunk's, which the run passes, or the machine's."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from delta.analysis.shot_plan import plan_shot
from delta.bench.inline import start_worker_threads
from delta.errors import MachineError, StalledError
from delta.model.messages import ChunkMeta
from delta.processor import isolation, task_monitor, tasks
from delta.processor.job import Job
from delta.processor.margins import PaddedChunk
from delta.processor.pipeline import Pipeline
from delta.processor.task_monitor import TaskMonitor
from delta.runtime import stopwatch
from delta.runtime.watchdog import WATCHDOG, Step
from delta.sources import open_source
from delta.storage.null import NullStore
from tests.support.faulty_analysis import Fault
from tests.support.records import load, noise_source


@pytest.fixture
def fault(tmp_path):
    return Fault(tmp_path)


@pytest.fixture
def entries():
    """The entries of the chunks that have been acked."""
    return {}


@pytest.fixture
def process(tmp_path, stop, fault, entries):
    """Return a function that takes eight chunks through a pipeline, and gives the failed ones."""
    config = load(tmp_path, source=noise_source(tmp_path)[0], **fault.settings)

    def settle(entry, may_ack):
        if may_ack:
            entries[entry.chunk] = entry

    def run(**job_settings):
        job = replace(Job("run", plan_shot(config, source.header), NullStore(), 1), **job_settings)
        with Pipeline(job, workers, 3, stop, settle) as pipeline:
            for index, span in enumerate(source.header.timebase.chunks()):
                chunk = ChunkMeta(index, span.first_sample, span.n_samples)
                pipeline.put([PaddedChunk(chunk, [source.read(span)], 0)])
        assert len(entries) == 8
        failed = [entry for entry in entries.values() if entry.fate == "failed"]
        assert all(entry.failed_analyses == ["mean"] for entry in failed)
        return {entry.chunk: entry.reason for entry in failed}

    with open_source(config) as source, start_worker_threads(1) as workers:
        yield run


@pytest.mark.parametrize("kind", ["import", "load", "full disk", "gpu", "memory"])
def test_a_fault_of_the_machine_stops_the_run_and_acks_nothing(process, fault, entries, kind):
    fault.set(kind, range(8))
    with pytest.raises(MachineError, match="mend that, and resume"):
        process()
    assert not entries


def test_an_unknown_error_in_every_stft_stops_the_run(process, entries, monkeypatch):
    monkeypatch.setattr(tasks, "transform", lambda _: 1 / 0)
    with pytest.raises(MachineError, match=r"3 chunks in a row have failed \(ZeroDivisionError"):
        process()
    assert not entries


@pytest.mark.parametrize(
    ("kind", "chunks"), [("bug", range(8)), ("no file", range(8)), ("memory", [0, 4])]
)
def test_a_bad_analysis_or_a_bad_chunk_does_not_stop_the_run(process, fault, kind, chunks):
    fault.set(kind, chunks)
    assert sorted(process()) == list(chunks)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sleep", "spin"])
def test_a_hung_plugin_is_left_behind_and_not_tried_again_by_that_processor(process, fault, kind):
    fault.set(kind)
    for _ in range(2):
        ((chunk, reason),) = process(timeout_s=1.5).items()
        assert chunk == 3
        assert reason.startswith("chunk 3, analysis mean on rank 0 did not finish within")
    assert fault.struck == [3]


@pytest.mark.slow
def test_a_plugin_that_always_hangs_is_given_up(process, fault):
    fault.set("sleep", range(8))
    reasons = process(timeout_s=0.1)
    assert len(reasons) == 8
    assert "mean was not tried" in reasons[7]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "cause", "n_tries"), [("exit", "exit status 0", 1), ("kill", "3 times in a row", 3)]
)
def test_an_isolated_task_that_dies_fails_alone(process, fault, monkeypatch, kind, cause, n_tries):
    monkeypatch.setattr(isolation, "MAX_KILLS", 3)
    monkeypatch.setattr(isolation, "count_out_of_memory_kills", lambda: 0)
    fault.set(kind)
    ((chunk, reason),) = process(is_isolated=True).items()
    assert chunk == 3
    assert cause in reason
    assert fault.struck == [3] * n_tries


@pytest.mark.slow
def test_the_kernels_count_tells_a_lack_of_memory_from_a_kill(process, fault, monkeypatch):
    monkeypatch.setattr(isolation, "count_out_of_memory_kills", lambda: len(fault.struck))
    fault.set("kill")
    assert "lack of memory" in process(is_isolated=True)[3]
    assert fault.struck == [3, 3]


def test_a_write_that_never_returns_is_given_up(monkeypatch):
    errors = []
    given_up = threading.Event()
    monkeypatch.setattr(task_monitor, "GRACE_S", 0)
    monkeypatch.setattr(task_monitor, "TICK_S", 0.01)
    monkeypatch.setattr(WATCHDOG, "give_up", lambda error: (errors.append(error), given_up.set()))
    with TaskMonitor(0.01), WATCHDOG.during(Step("chunk 2, samples", "writing to the store")):
        assert given_up.wait(360)
    assert isinstance(errors[0], StalledError)
    assert "chunk 2, samples on rank 0 (writing to the store)" in str(errors[0])


@pytest.mark.parametrize(("gap_s", "cpu_s", "counted_s"), [(0.5, 0, 0.5), (90, 0, 0), (9, 9, 9)])
def test_a_suspension_does_not_count_towards_a_time_limit(monkeypatch, gap_s, cpu_s, counted_s):
    clocks = SimpleNamespace(
        monotonic=iter([0, gap_s]).__next__, process_time=iter([0, cpu_s]).__next__
    )
    monkeypatch.setattr(stopwatch, "time", clocks)
    assert stopwatch.Stopwatch().read() == counted_s
