"""`doctor`, with the real parts there, and with each taken away."""

import json
import os
import signal
import sys

import pytest

import delta
from delta.config.hops import hops
from delta.config.loading import ConfigFile
from delta.config.storage_settings import StorageSettings
from delta.doctor import access, machine
from delta.spectral.builds import instruction_set
from delta.watch.shot_files import ANY_SHOT
from tests.support.parts import has_dataman, program
from tests.support.processes import free_port, hop
from tests.support.records import check_noise_run
from tests.support.roles import ONE_CHUNK_ONLY, run_under_way

SECRET = "a secret of enough letters"


def findings(command, status):
    return {finding["topic"]: finding for finding in json.loads(command.ends_with(status).out)}


@pytest.mark.slow
def test_one_screen_tells_of_this_machine(launch):
    program("mpiexec")
    lines = launch.delta("doctor").ends_with(0).out.splitlines()
    assert len(lines) < 24
    assert has_dataman() != any("no DataMan" in line for line in lines)
    for phrase in ("BP5, BP4, HDF5", "joins 2 ranks", instruction_set(), "CPUs allowed", "GPU"):
        assert any(phrase in line for line in lines)


@pytest.mark.slow
def test_it_calls_a_sender_and_disturbs_nobody(launch, configure, noise, tmp_path, stop):
    (tmp_path / "secret").write_text(SECRET)
    (tmp_path / "other").write_text(SECRET.upper())
    config = configure(shot=7, transport=hop(secret_file="secret"))

    def called(*overrides, shot=7):
        (only_hop,) = hops(ConfigFile(config, overrides).load())
        return access.check_receiving_end("transport", only_hop, shot, stop)

    assert (called().verdict, called().remedy[:19]) == ("gap", "start the generator")
    assert called(shot=ANY_SHOT).verdict == "note"  # between the shots of a day
    generator = launch.role("generator", config, *ONE_CHUNK_ONLY)
    generator.wait_for_log("waiting for a receiver")
    assert called().found.endswith("knows the secret and waits for a receiver")
    processor = launch.role("processor", config)
    run_under_way(tmp_path / "runs", n_stored=1)

    doctor = launch.delta("doctor", "--config", config, "--role", "processor", "--json")
    found = findings(doctor, 0)
    assert found["transport"]["found"].endswith("has a receiver")
    assert found["store"]["verdict"] == "ok"
    assert SECRET not in doctor.out + doctor.log
    assert "shot 8 was asked for, and it has 7" in called(shot=8).found
    assert "but with 'DataMan'" in called("transport.engine=SST").found
    for phrase in ("turned away", "lost the"):
        assert phrase not in generator.log + processor.log
    assert "the secrets differ" in called("transport.secret_file=other").found

    generator.signal(signal.SIGTERM)
    generator.ends_with(1)
    launch.role("generator", config).ends_with(0)
    processor.ends_with(0)
    check_noise_run(delta.open_run(tmp_path / "runs"), noise[1])


@pytest.mark.slow
def test_a_sender_is_checked_for_what_it_needs_alone(launch, configure):
    relay = {"engine": "BP5", "path": "noise.npz/streams"}
    config = configure(transport={"engine": "BP5"}, relay=relay, device="gpu")
    found = findings(launch.delta("doctor", "--config", config, "--role=middleman", "--json"), 1)
    assert {
        topic: finding["verdict"] for topic, finding in found.items() if topic != "engines"
    } == {
        **dict.fromkeys(["Delta", "threads", "spool"], "ok"),
        **{"transport": "note", "relay": "gap"},
    }
    assert found["relay"]["remedy"] == "choose another path"


@pytest.mark.slow
def test_a_store_answers_or_not_and_no_password_is_shown(mongo_uri):
    assert access.check_store(StorageSettings(backend="mongo", uri=mongo_uri)).verdict == "ok"
    uri = f"mongodb://me:hunter2@127.0.0.1:{free_port()}/?serverSelectionTimeoutMS=50"
    down = access.check_store(StorageSettings(backend="mongo", uri=uri))
    assert (down.verdict, down.remedy[:18]) == ("gap", "check that it runs")
    assert "hunter2" not in repr(down)


@pytest.mark.slow
def test_an_mpi_without_threads(monkeypatch):
    program("mpiexec")
    monkeypatch.setenv("MPI4PY_RC_THREAD_LEVEL", "single")
    assert (found := machine.check_mpi()).verdict == "gap"
    assert "without MPI_THREAD_MULTIPLE" in found.found


@pytest.mark.slow
def test_the_mpiexec_of_another_mpi(monkeypatch, tmp_path):
    program("mpiexec")
    (other := tmp_path / "mpiexec").write_text('#!/bin/sh\nshift 2; "$@"; "$@"\n')
    other.chmod(0o700)
    monkeypatch.setattr(machine, "find_program", {"mpiexec": str(other)}.get)
    assert (found := machine.check_mpi()).verdict == "gap"
    assert f"each rank of {other} is alone" in found.found


@pytest.mark.parametrize(("module", "phrase"), [("mpi4py", '"mpich"'), ("adios2", "conda-forge")])
def test_a_library_that_does_not_load(monkeypatch, tmp_path, module, phrase):
    (tmp_path / f"{module}.py").write_text("raise ImportError('no such library')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    found = machine.check_mpi() if module == "mpi4py" else machine.check_engines([])
    assert "no such library" in found.found
    assert phrase in found.remedy


def test_a_wrong_instruction_set(monkeypatch):
    monkeypatch.setenv("DELTA_INSTRUCTION_SET", "z80")
    assert (found := machine.check_kernels(1)).verdict == "gap"
    assert found.remedy.startswith("unset it")


def test_a_gpu_is_a_gap_only_where_it_is_needed(monkeypatch, stand_in_gpu):
    monkeypatch.setenv("DELTA_TEST_N_GPUS", "4")
    assert machine.check_gpu(is_needed=True).found.endswith(": 4")
    monkeypatch.setenv("DELTA_TEST_N_GPUS", "0")
    assert [machine.check_gpu(is_needed=need).verdict for need in (True, False)] == ["gap", "note"]
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert "CuPy cannot be imported" in machine.check_gpu(is_needed=True).found


@pytest.mark.slow
def test_each_sender_has_its_line(launch, configure):
    config = configure(transport={"engine": "BP5", "path": "{shot}"}, senders=["GT", "GR"])
    words = ["doctor", "--config", config, "--role=generator", "--watch", "--json"]
    found = findings(launch.delta(*words), 0)
    assert all("/{shot} can be" in found[f"transport {name}"]["found"] for name in ("GT", "GR"))
    assert "transport GT" not in findings(launch.delta(*words, "--sender=GR"), 0)
