"""No failure is silent, and none leaves anything behind."""

import signal
from pathlib import Path

import h5py
import numpy as np
import pytest

import delta
from tests.support.oracle import mixed_noise
from tests.support.processes import hop, wait_for
from tests.support.records import FS, check_chunk, noise_source

NAMES = list("01234")


@pytest.fixture
def noise(tmp_path):
    """Long enough, when paced, to outlast any test."""
    return noise_source(tmp_path, n_samples=1_000_000)


def run_under_way(folder):
    def stored():
        return list(folder.glob("*/run.json")) and delta.open_run(folder).counts["stored"] >= 2

    wait_for(stored, "two chunks to be stored")
    return delta.open_run(folder)


def check_cut_short(run, samples, reason):
    assert run.status == "incomplete"
    assert reason in run.reason
    ledger = run.ledger
    assert (ledger[-1].fate, ledger[-1].reason) == ("missing", run.reason)
    assert run["coherence"][-1].isnull().all()
    for entry in ledger:
        if entry.fate == "stored":
            check_chunk(run, entry.chunk, samples[:, entry.chunk * 1000 :][:, :1000], NAMES, FS, 64)


def start_roles(launch, config):
    return {
        "generator": launch.role("generator", config, "--slow", 0.2),
        "middleman": launch.role("middleman", config),
        "processor": launch.role("processor", config, ranks=3),
    }


def named_shared_memory(launch):
    """Only what has a name can outlive its processes."""
    mapped = {m.path for process in launch.survivors() for m in process.memory_maps()}
    return [path for path in mapped if path.startswith("/dev/shm") and Path(path).exists()]


def rank(launch, number):
    def is_it(process):
        return (
            process.environ().get("PMI_RANK") == str(number)
            and "delta.processor" in process.cmdline()
        )

    return next(filter(is_it, launch.survivors()), None)


def test_ctrl_c_while_mpi_starts(launch, configure):
    command = launch.delta("run", "--config", configure(relay=hop()), "--slow", 0.2)
    wait_for(lambda: len(launch.survivors()) >= 5, "the roles to be launched")
    command.signal(signal.SIGINT)
    command.ends_with(1, "interrupted by Ctrl-C")
    assert not launch.survivors()


def test_a_second_ctrl_c_gives_up_on_a_stuck_worker(launch, configure, tmp_path):
    command = launch.delta("run", "--config", configure(), "--slow", 0.2, "--ranks", 2)
    run = run_under_way(tmp_path / "runs")
    rank(launch, 1).suspend()
    command.signal(signal.SIGINT)
    command.wait_for_log("a second Ctrl-C")
    command.signal(signal.SIGINT)
    command.ends_with(1, "Ctrl-C")
    launch.leaves_nothing()
    assert run.status == "incomplete"


@pytest.mark.parametrize(
    ("number", "reason"), [(signal.SIGINT, "by Ctrl-C"), (signal.SIGTERM, "by SIGTERM")]
)
def test_interrupting_run(launch, configure, noise, tmp_path, number, reason):
    command = launch.delta("run", "--config", configure(relay=hop()), "--slow", 0.2)
    run = run_under_way(tmp_path / "runs")
    assert run.status == "running"
    assert not named_shared_memory(launch)
    command.signal(number)
    command.ends_with(1, reason)
    assert command.log.count("error:") == 1
    assert not launch.survivors()
    check_cut_short(run, noise[1], reason)


def test_killing_run_ends_its_roles(launch, configure, tmp_path):
    command = launch.delta("run", "--config", configure(), "--slow", 0.2)
    run = run_under_way(tmp_path / "runs")
    command.process.kill()
    launch.leaves_nothing()
    assert run.status == "incomplete"


@pytest.mark.parametrize("role", ["generator", "middleman", "processor"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_when_one_role_ends_the_others_say_so(launch, configure, noise, tmp_path, role, number):
    roles = start_roles(launch, configure(relay=hop()))
    run = run_under_way(tmp_path / "runs")
    victim = roles.pop(role)
    if number == signal.SIGINT:
        victim.signal(number)
        victim.ends_with(1, "Ctrl-C")
    elif role == "processor":
        rank(launch, 0).kill()
    else:
        victim.signal(number)
    for other in roles.values():
        other.ends_with(1, "Ctrl-C" if number == signal.SIGINT else "lost the")
    victim.process.wait()
    launch.leaves_nothing()
    killed = "without closing it" if role == "processor" else "lost the sender"
    check_cut_short(run, noise[1], "Ctrl-C" if number == signal.SIGINT else killed)


@pytest.mark.parametrize("role", ["generator", "middleman", "processor"])
def test_ctrl_c_while_waiting(launch, configure, tmp_path, role):
    command = launch.role(
        role,
        configure(relay=hop("BP5" if role == "middleman" else "DataMan")),
        ranks=2 if role == "processor" else None,
    )
    command.wait_for_log("waiting for")
    command.signal(signal.SIGINT)
    command.ends_with(1, "interrupted by Ctrl-C")
    launch.leaves_nothing()
    assert not (tmp_path / "runs").exists()
    assert not (tmp_path / "streams").exists()


@pytest.mark.parametrize("engine", ["BP5", "BP4"])
@pytest.mark.parametrize(
    ("number", "reason"), [(signal.SIGINT, "Ctrl-C"), (signal.SIGKILL, "died")]
)
def test_a_stream_file_whose_writer_stops(
    launch, configure, noise, tmp_path, engine, number, reason
):
    config = configure(transport={"engine": engine})
    generator = launch.role("generator", config, "--slow", 0.2)
    processor = launch.role("processor", config)
    run = run_under_way(tmp_path / "runs")
    generator.signal(number)
    processor.ends_with(1, reason)
    check_cut_short(run, noise[1], reason)


def test_a_failed_analysis_fails_its_own_chunk_alone(launch, configure, tmp_path):
    samples = mixed_noise(5, 4000)
    samples[:, 2000:3000] *= 1e25
    np.savez(tmp_path / "huge.npz", data=samples, fs=FS)
    config = configure(
        source={"kind": "array", "path": "huge.npz", "chunk_size": 1000}, relay=hop()
    )
    for role in start_roles(launch, config).values():
        role.ends_with(1, "1 of 4 chunks")
    run = delta.open_run(tmp_path / "runs")
    assert run.status == "failed"
    assert [entry.fate for entry in run.ledger] == ["stored", "stored", "failed", "stored"]
    assert run.ledger[2].failed_analyses == ["cross_power", "cross_correlation"]
    assert '"precision": "double"' in run.ledger[2].reason
    assert run["cross_power"][2].isnull().all()
    assert run["coherence"][2].notnull().all()

    launch.delta("run", "--config", config, "--set", "precision=double").ends_with(0)
    check_chunk(delta.open_run(tmp_path / "runs"), 2, samples[:, 2000:3000], NAMES, FS, 64)


def test_a_store_that_fails_ends_the_run(launch, configure, tmp_path):
    roles = start_roles(launch, configure(relay=hop()))
    run = run_under_way(tmp_path / "runs")
    doomed = run.counts["stored"] + 25
    (tmp_path / "runs" / run.id / f"coherence.zarr/coherence/c.{doomed}.0.0").mkdir()
    for role in roles.values():
        role.ends_with(1, "cannot write")
    launch.leaves_nothing()
    assert run.status == "failed"
    assert (run.ledger[doomed].fate, run.ledger[-1].fate) == ("failed", "missing")
    assert "cannot write" in run.ledger[doomed].reason


@pytest.mark.parametrize("engine", ["DataMan", "BP5"])
def test_what_was_read_before_a_corrupt_chunk_is_stored(launch, configure, tmp_path, engine):
    samples = mixed_noise(5, 6000)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        data = file.create_dataset("data", data=samples, chunks=(5, 1000), fletcher32=True)
        offset = data.id.get_chunk_info(3).byte_offset
    with (tmp_path / "a.h5").open("r+b") as file:
        file.seek(offset)
        file.write(b"garbage")
    source = {"kind": "array", "path": "a.h5", "fs": FS, "chunk_size": 1000}
    launch.delta(
        "run", "--config", configure(source=source, transport=hop(engine), relay=hop(engine))
    ).ends_with(2, "a.h5")
    run = delta.open_run(tmp_path / "runs")
    assert run.counts["stored"] == 3
    check_cut_short(run, samples, "a.h5: cannot be read")
