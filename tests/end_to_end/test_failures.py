"""No failure is silent, and none leaves anything behind."""

import signal
from functools import partial

import h5py
import numpy as np
import pytest

import delta
from tests.support.gate import GATED_ANALYSES
from tests.support.oracle import mixed_noise
from tests.support.processes import command_line, hop, wait_for
from tests.support.records import FS, check_chunk, check_noise_run
from tests.support.roles import ONE_CHUNK_ONLY, named_shared_memory, rank, start_roles

pytestmark = pytest.mark.slow

NAMES = list("01234")


@pytest.fixture
def gated(configure, gate):
    """Return a function that writes a config whose run stops with chunk 2 in flight."""
    gate.hold(2)
    return partial(configure, analysis=GATED_ANALYSES)


def check_cut_short(run, samples, reason):
    assert run.status == "incomplete"
    assert reason in run.reason
    ledger = run.ledger
    assert (ledger[-1].fate, ledger[-1].reason) == ("missing", run.reason)
    assert run["coherence"][-1].isnull().all()
    for entry in ledger:
        if entry.fate == "stored":
            check_chunk(run, entry.chunk, samples[:, entry.chunk * 1000 :][:, :1000], NAMES, FS, 64)


def test_ctrl_c_while_mpi_starts(launch, configure):
    command = launch.delta("run", "--config", configure(relay=hop()), *ONE_CHUNK_ONLY)
    wait_for(lambda: len(launch.survivors()) >= 5, "the roles to be launched")
    command.signal(signal.SIGINT)
    command.ends_with(1, "interrupted by Ctrl-C")
    assert not launch.survivors()


def test_a_second_ctrl_c_gives_up_on_a_stuck_worker(launch, gated, gate, tmp_path):
    command = launch.run(gated())
    run = gate.wait_in_flight(tmp_path / "runs")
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
def test_interrupting_run(launch, gated, gate, noise, tmp_path, number, reason):
    command = launch.delta("run", "--config", gated(relay=hop()))
    run = gate.wait_in_flight(tmp_path / "runs")
    assert run.status == "running"
    assert not named_shared_memory(launch)
    command.signal(number)
    gate.release_workers()
    command.ends_with(1, reason)
    assert command.log.count("error:") == 1
    assert not launch.survivors()
    check_cut_short(run, noise[1], reason)
    assert run.ledger[2].fate == "stored"  # What was in flight is finished.
    assert f"--run-id {run.id}" in command.log
    assert not (tmp_path / "spool").exists()


def test_killing_run_ends_its_roles(launch, gated, gate, tmp_path):
    command = launch.run(gated())
    run = gate.wait_in_flight(tmp_path / "runs")
    command.process.kill()
    gate.release_workers()
    launch.leaves_nothing()
    assert run.status == "incomplete"


def test_run_ends_when_one_of_its_roles_is_killed(launch, gated, gate, noise, tmp_path):
    command = launch.run(gated(relay=hop()))
    run = gate.wait_in_flight(tmp_path / "runs")
    next(p for p in launch.survivors() if "delta.middleman" in command_line(p)).kill()
    gate.release_workers()
    command.ends_with(1, "the middleman died with status -9")
    launch.leaves_nothing()
    check_cut_short(run, noise[1], "SIGTERM")


@pytest.mark.parametrize("role", ["generator", "middleman"])
def test_roles_give_up_on_a_peer_that_stays_away(launch, gated, gate, noise, tmp_path, role):
    roles = start_roles(launch, gated(transport=hop(redial_s=1), relay=hop(redial_s=1)))
    run = gate.wait_in_flight(tmp_path / "runs")
    gate.kill(roles.pop(role))
    gate.release_workers()
    for other in roles.values():
        other.ends_with(1, "lost the", "gave up after 1 s", "redial_s")
    launch.leaves_nothing()
    check_cut_short(run, noise[1], "lost the sender")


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
    assert not (tmp_path / "spool").exists()


@pytest.mark.parametrize(
    ("engine", "number", "reason"),
    [("BP4", signal.SIGINT, "Ctrl-C"), ("BP5", signal.SIGKILL, "no heartbeat")],
)
def test_a_stream_file_whose_writer_stays_away(
    launch, gated, gate, noise, tmp_path, engine, number, reason
):
    config = gated(transport={"engine": engine, "dead_after_s": 3, "redial_s": 1})
    generator = launch.role("generator", config)
    processor = launch.role("processor", config)
    run = gate.wait_in_flight(tmp_path / "runs")
    generator.signal(number)
    gate.release_workers()
    processor.ends_with(1, reason)
    check_cut_short(run, noise[1], reason)


def test_a_failed_analysis_fails_its_own_chunk_alone(launch, configure, tmp_path):
    samples = mixed_noise(5, 4000)
    samples[:, 2000:3000] *= 1e25
    np.savez(tmp_path / "huge.npz", data=samples, fs=FS)
    config = configure(
        source={"kind": "array", "path": "huge.npz", "chunk_size": 1000}, relay=hop()
    )
    roles = start_roles(launch, config)
    roles.pop("generator").ends_with(0)  # its chunks are safe with the middleman
    for role in roles.values():
        role.ends_with(1, "1 of 4 chunks")
    run = delta.open_run(tmp_path / "runs")
    assert run.status == "failed"
    assert [entry.fate for entry in run.ledger] == ["stored", "stored", "failed", "stored"]
    assert run.ledger[2].failed_analyses == ["cross_power", "cross_correlation"]
    assert '"precision": "double"' in run.ledger[2].reason
    assert run["cross_power"][2].isnull().all()
    assert run["coherence"][2].notnull().all()

    launch.run(config, "--set", "precision=double").ends_with(0)
    check_chunk(delta.open_run(tmp_path / "runs"), 2, samples[:, 2000:3000], NAMES, FS, 64)


@pytest.mark.parametrize("engine", ["DataMan", "BP5"])
def test_an_unreadable_chunk_is_named_and_filled_in_later(launch, configure, tmp_path, engine):
    samples = mixed_noise(5, 6000)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        data = file.create_dataset("data", data=samples, chunks=(5, 1000), fletcher32=True)
        offset = data.id.get_chunk_info(3).byte_offset
    whole = (tmp_path / "a.h5").read_bytes()
    (tmp_path / "a.h5").write_bytes(whole[:offset] + b"garbage" + whole[offset + 7 :])
    source = {"kind": "array", "path": "a.h5", "fs": FS, "chunk_size": 1000}
    config = configure(source=source, transport=hop(engine), relay=hop(engine))
    words = config, "--run-id", "mine"
    launch.run(*words).ends_with(2, "chunk 3 could not be sent", "a.h5")
    run = delta.open_run(tmp_path / "runs")
    before = run.ledger
    assert run.status == "incomplete"
    assert [entry.fate for entry in before] == ["stored"] * 3 + ["missing"] + ["stored"] * 2
    assert "a.h5: cannot be read" in before[3].reason
    assert run["coherence"][3].isnull().all()

    (tmp_path / "a.h5").write_bytes(whole)
    launch.run(*words).ends_with(0)
    check_noise_run(run, samples)
    assert [a == b for a, b in zip(before, run.ledger, strict=True)].count(False) == 1
