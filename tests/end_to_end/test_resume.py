"""A run that was cut short goes on from its ledger, with the same source and one processor."""

import json
import signal
import sys

import numpy as np
import pytest

import delta
from delta.errors import InputError
from tests.support.gate import GATED_ANALYSES
from tests.support.processes import hop, wait_for
from tests.support.records import FS, check_noise_run, noise_source
from tests.support.roles import adios_helper, named_shared_memory, rank, scrape

pytestmark = pytest.mark.slow

MINE = "--run-id", "mine"


def test_sigterm_drains_and_the_same_command_fills_just_the_gaps(launch, configure, tmp_path):
    source, samples = noise_source(tmp_path, n_samples=30_000)
    config = configure(source=source, transport=hop(window_mb=0))
    processor = launch.role("processor", config, *MINE, "--metrics", 0, ranks=2)
    processor.wait_for_log("waiting for")
    (worker := rank(launch, 1)).suspend()  # so that a whole window is in flight
    generator = launch.role("generator", config)
    processor.wait_for_log("run mine: 30 chunks")
    received = "delta_chunks_total", "received"
    wait_for(lambda: scrape(processor).get(received) == 7, "the window to be taken")
    helper = adios_helper(processor)
    wait_for(lambda: helper.status() == "stopped", "the idle helper to be suspended")
    assert not named_shared_memory(launch)
    for process in processor.processes():  # as Slurm does
        if process.name().startswith("python"):
            process.terminate()
    worker.resume()
    processor.ends_with(1, "interrupted by SIGTERM", "--run-id mine")
    run = delta.open_run(tmp_path / "runs", "mine")
    before = [entry for entry in run.ledger if entry.fate == "stored"]
    assert (run.status, len(before)) == ("incomplete", 7)  # three in flight, and the queue of four

    launch.role("processor", config, *MINE, ranks=2).ends_with(0, "with 7 chunks stored")
    generator.ends_with(0, "interrupted by SIGTERM", "sent 3")
    launch.leaves_nothing()
    check_noise_run(run, samples)
    assert run.ledger[:7] == before


def test_run_is_resumed_after_kill_9(launch, configure, gate, noise, tmp_path):
    words = configure(relay=hop(), analysis=GATED_ANALYSES), *MINE
    gate.hold(1)
    launch.run(*words)
    run = gate.wait_in_flight(tmp_path / "runs")
    launch.end_all()
    launch.leaves_nothing()
    gate.open()
    first = run.ledger[0]
    launch.run(*words).ends_with(0, "with 1 chunk stored")
    check_noise_run(run, noise[1])
    assert run.ledger[0] == first
    launch.run(*words).ends_with(0, "complete already")
    assert not (tmp_path / "spool").exists()
    assert not launch.survivors()


@pytest.mark.parametrize("backend", ["local", "mongo"])
def test_a_kill_loses_no_samples_that_the_sender_has_forgotten(
    launch, configure, gate, noise, tmp_path, request, backend
):
    where = request.getfixturevalue("mongo_uri") if backend == "mongo" else tmp_path / "runs"
    storage = {"backend": backend, "uri" if backend == "mongo" else "path": where}
    config = configure(relay=hop(), storage=storage, analysis=GATED_ANALYSES)
    gate.hold(2)
    roles = [launch.role(name, config) for name in ("generator", "middleman")]
    processor = launch.role("processor", config, *MINE)
    with gate.wait_in_flight(where) as run:
        wait_for(lambda: not list(tmp_path.glob("spool/*/00000[01]-*")), "two chunks to be acked")
        gate.kill(processor)
        gate.open()
        roles[0].ends_with(0)
        noise[0]["path"].unlink()
        spooled = {int(path.name[:6]) for path in tmp_path.glob("spool/*/*.samples")}
        assert spooled == set(range(2, 8))
        np.testing.assert_array_equal(run.signal((0, 0.02)), noise[1][:, :2000])
        with pytest.raises(InputError):  # The chunk in flight does not count until it is entered.
            run.signal((0.021, 0.029))

        resumed = launch.role("processor", config, *MINE, "--set", "storage.samples=false")
        resumed.ends_with(0, "was begun with storage.samples true, so it goes on keeping them")
        roles[1].ends_with(0)
        check_noise_run(run, noise[1])


def test_another_source_is_refused_at_either_end(launch, configure, gate, noise, tmp_path):
    config = configure(analysis=GATED_ANALYSES)
    (tmp_path / "elsewhere").mkdir()
    np.savez(tmp_path / "elsewhere/noise.npz", data=noise[1] + 1, fs=FS)
    other = "--set", "source.path=elsewhere/noise.npz"
    gate.hold(1)
    generator = launch.role("generator", config)
    processor = launch.role("processor", config, *MINE)
    run = gate.wait_in_flight(tmp_path / "runs")
    gate.kill(generator)

    launch.role("generator", config, *other).ends_with(2, "this noise.npz holds other samples")
    assert run.status == "running"
    gate.kill(processor)
    gate.open()
    generator = launch.role("generator", config, "--set", "source.time_s=[0, 0.05]")
    launch.role("processor", config, *MINE).ends_with(2, "source.time_s is [0.0, 0.05], not None")
    generator.kill()
    for change in ("analysis.1.band_hz=[0, 100]", "precision=double", "source.mask_bad=false"):
        refused = launch.role("processor", config, *MINE, "--set", change)
        refused.ends_with(2, "was begun with " + change.partition("=")[0].replace(".1", "[1]"))
    assert run.counts["stored"] == 1

    noise[0]["path"].rename(tmp_path / "renamed.npz")
    generator = launch.role("generator", config, "--set", "source.path=renamed.npz")
    launch.role("processor", config, *MINE).ends_with(0)
    generator.ends_with(0, "sent 7 chunks")
    check_noise_run(run, noise[1])


def test_a_second_processor_is_refused_while_the_first_lives(
    launch, configure, gate, noise, tmp_path
):
    config = configure(analysis=GATED_ANALYSES)
    gate.hold(1)
    generator = launch.role("generator", config)
    processor = launch.role("processor", config, *MINE)
    run = gate.wait_in_flight(tmp_path / "runs")
    second = launch.role("processor", config, *MINE)
    second.ends_with(2, f"run mine is being written by process {processor.process.pid}")
    gate.open()
    generator.ends_with(0)
    processor.ends_with(0)
    check_noise_run(run, noise[1])


@pytest.mark.parametrize("backend", ["local", "mongo"])
def test_a_processor_taken_for_dead_cannot_write_when_it_wakes(
    launch, configure, gate, noise, tmp_path, request, backend
):
    where = request.getfixturevalue("mongo_uri") if backend == "mongo" else tmp_path / "runs"
    storage = {"backend": backend, "uri" if backend == "mongo" else "path": where}
    config = configure(transport=hop(dead_after_s=2), storage=storage, analysis=GATED_ANALYSES)
    gate.hold(1)
    generator = launch.role("generator", config)
    sleeper = launch.role("processor", config, *MINE)
    with gate.wait_in_flight(where) as run:
        sleeper.signal(signal.SIGSTOP)
        gate.kill(generator)
        wait_for(lambda: sleeper.processes()[0].status() == "stopped", "the processor to stop")
        gate.open()  # When it wakes, it finishes the chunks that it holds.
        launch.role("generator", config)
        quick_takeover = (
            "import delta.analysis.resume as r, delta.cli; r.SILENT_FOR_S = 1; delta.cli.main()"
        )
        words = "processor", "--config", config, *MINE
        launch.start(sys.executable, "-c", quick_takeover, *words).ends_with(
            0, "to see if it lives"
        )
        ledger = run.ledger
        sleeper.signal(signal.SIGCONT)
        sleeper.ends_with(1, "another processor has taken over")
        assert run.ledger == ledger
        check_noise_run(run, noise[1])


def test_a_full_disk_stops_the_run_and_nothing_unstored_is_acked(
    launch, configure, gate, tmp_path, small_disk
):
    source, samples = noise_source(tmp_path, n_samples=40_000)
    config = configure(
        source=source,
        relay=hop(),
        storage={"path": small_disk.path / "runs"},
        analysis=GATED_ANALYSES,
    )
    gate.hold(1)
    generator = launch.role("generator", config)
    middleman = launch.role("middleman", config)
    processor = launch.role("processor", config, *MINE, ranks=3)
    run = gate.wait_in_flight(small_disk.path / "runs")
    small_disk.fill()
    gate.open()
    generator.ends_with(0)
    processor.ends_with(1, "No space left on device")
    assert run.status == "failed"
    assert "No space left on device" in run.reason
    spooled = {int(path.name[:6]) for path in tmp_path.glob("spool/*/*.samples")}
    assert spooled >= {entry.chunk for entry in run.ledger if entry.fate != "stored"} != set()

    small_disk.clear()
    launch.role("processor", config, *MINE, ranks=3).ends_with(0)
    middleman.ends_with(0, "No space left on device")
    check_noise_run(run, samples)
    lines = (small_disk.path / "runs/mine/ledger.jsonl").read_text().splitlines()
    assert [json.loads(line)["fate"] for line in lines].count("stored") == 40


def test_a_chunk_that_a_task_failed_on_is_tried_again(launch, configure, noise, tmp_path):
    config = configure(analysis=[{"kind": "coherence"}, {"kind": "cross_phase", "ref": "0"}])
    faulty = """
import delta.cli
from delta.processor import tasks
sound = tasks.analyse
tasks.analyse = lambda t, batch: 1 / 0 if (t.chunk.index, batch) == (3, 1) else sound(t, batch)
delta.cli.main()
"""
    generator = launch.role("generator", config)
    processor = launch.start(sys.executable, "-c", faulty, "processor", "--config", config, *MINE)
    assert processor.process.wait() == 1
    generator.ends_with(1, "1 of 8 chunks failed; chunk 3: ZeroDivisionError")
    run = delta.open_run(tmp_path / "runs")
    assert (run.status, run.ledger[3].failed_analyses) == ("failed", ["cross_phase"])
    assert run["coherence"].notnull().all()

    launch.role("processor", config, *MINE).ends_with(0, "chunk 3 again from the kept samples")
    check_noise_run(run, noise[1])
