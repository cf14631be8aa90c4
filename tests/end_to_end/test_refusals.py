"""What is wrong is refused with one message, before anything connects."""

import numpy as np
import pytest

import delta
from tests.support.parts import program
from tests.support.processes import hop
from tests.support.records import FS, check_noise_run

pytestmark = pytest.mark.slow


def refused(command, *phrases):
    command.ends_with(2, *phrases)
    assert "waiting for" not in command.log
    assert command.log.count("error:") == 1


@pytest.mark.parametrize("command", ["generator", "middleman", "processor", "run", "check"])
def test_a_wrong_key(launch, configure, command):
    config = configure(stft={"nftt": 64}, relay=hop())
    refused(launch.delta(command, "--config", config), "shot.json", "stft.nftt", "mean 'nfft'")


@pytest.mark.parametrize("command", ["generator", "processor", "run", "check"])
def test_a_channel_that_the_shot_lacks(launch, configure, command):
    config = configure(analysis=[{"kind": "coherence", "ref": "9"}])
    refused(launch.delta(command, "--config", config), "analysis[0].ref: '9'", "from 0 to 4")


@pytest.mark.parametrize("command", ["generator", "run", "check"])
def test_an_unreadable_file(launch, configure, noise, tmp_path, command):
    config = configure()
    noise[0]["path"].write_bytes(b"PK not an archive")
    refused(launch.delta(command, "--config", config), "noise.npz: cannot be read", "check")
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("apart", [False, True], ids=["shared", "apart"])
def test_under_mpi_the_message_comes_once(launch, tmp_path, apart):
    processor = launch.role("processor", tmp_path / "none.json", ranks=3, apart=apart)
    refused(processor, "none.json: cannot read it")


def test_tasks_that_mpi_does_not_join(launch, configure):
    launch.environment["SLURM_STEP_NUM_TASKS"] = "4"
    words = ["-m", "mpi4py.futures", "-m", "delta.processor", "--config", configure()]
    refused(launch.start(program("python"), *words), "4 ranks were started", "--mpi=pmi2")


def test_a_middleman_without_a_relay(launch, configure):
    refused(launch.role("middleman", configure()), "relay is missing")


@pytest.mark.parametrize(
    ("storage", "phrase"),
    [
        ({"path": "noise.npz/runs"}, "is a file, not a folder"),
        ({"backend": "mongo"}, "DELTA_MONGO_URI"),
        ({"backend": "mongo", "uri": "mongodb://me:hunter2@@127.0.0.1:1"}, "percent-encoded"),
    ],
)
def test_a_store_that_cannot_work(launch, configure, storage, phrase):
    command = launch.role("processor", configure(storage=storage))
    refused(command, phrase)
    assert "hunter2" not in command.log


def test_results_that_do_not_fit(launch, tmp_path):
    np.lib.format.open_memmap(tmp_path / "wide.npy", "w+", "i1", (4096, 10**6))  # a sparse file
    source = {"kind": "array", "path": "wide.npy", "fs": 1e6, "chunk_size": 1000}
    config = launch.config(source=source, transport={"engine": "BP5"})
    refused(launch.delta("check", "--config", config), "TB", "band_hz")


def test_a_used_run_id_leaves_its_run_alone(launch, configure, noise, tmp_path):
    config = configure()
    launch.run(config, "--run-id", "once").ends_with(0)
    np.savez(tmp_path / "other.npz", data=noise[1][::-1], fs=FS)
    for command in ("run", "processor"):
        for change, phrase in [
            ("stft.nfft=32", "was begun with stft.nfft 64, not 32"),
            ("source.path=other.npz", "another source (other.npz, not noise.npz)"),
        ]:
            again = launch.delta(command, "--config", config, "--run-id", "once", "--set", change)
            refused(again, "run once exists", phrase, "another --run-id")
    refused(launch.run(config, "--run-id", "../up"), "cannot be a run id")
    (tmp_path / "runs/notes").mkdir()
    refused(launch.run(config, "--run-id", "notes"), "notes is taken")
    check_noise_run(delta.open_run(tmp_path / "runs", "once"), noise[1])


@pytest.mark.parametrize("command", ["generator", "check"])
def test_listening_beyond_loopback_without_a_secret(launch, configure, command):
    config = configure(transport={"params": {"IPAddress": "0.0.0.0", "Port": 1}})
    refused(launch.delta(command, "--config", config), "beyond loopback", "transport.insecure")


def test_a_processor_far_from_the_file_tells_the_generator_why_it_refuses(launch, configure, noise):
    transport = hop()
    generator = launch.role("generator", configure(transport=transport))
    far = configure(
        "far.json",
        source=noise[0] | {"path": "at/the/experiment.npz"},
        transport=transport,
        analysis=[{"kind": "coherence", "ref": "9"}],
    )
    launch.role("processor", far).ends_with(2, "analysis[0].ref")
    generator.wait_for_log("left before it took a chunk: analysis[0].ref")
    launch.role("processor", far, "--set", "analysis.0.ref=4").ends_with(0)
    generator.ends_with(0)


@pytest.mark.parametrize("command", ["runs", "status"])
def test_a_store_that_is_not_there(launch, command):
    refused(launch.delta(command, "nowhere"), "nowhere: no such folder")
