"""Whole runs from an MDSplus server: recorded, followed, watched, and through its outages."""

from types import SimpleNamespace

import numpy as np
import pytest

import delta
from delta.bench.mdsip.trees import Trees
from tests.support.mdsplus import SHOT, coil_source, write_coils, write_segments
from tests.support.oracle import mixed_noise
from tests.support.processes import hop, wait_for
from tests.support.records import check_noise_run, check_samples

SAMPLES = mixed_noise(3, 8000).astype(np.float32)
RUN = "--run-id", "r"


@pytest.fixture
def configure(launch, mdsip):
    def write(source=None, **settings):
        source = coil_source(mdsip, SAMPLES, **source or {})
        settings = {"shot": SHOT, "stft": {"nfft": 64}, "transport": hop()} | settings
        return launch.config(source=source, **settings)

    return write


def n_stored(folder, run_id="r"):
    try:
        return delta.open_run(folder / "runs", run_id).counts["stored"]
    except delta.InputError:
        return 0


def test_doctor_and_check_say_what_the_server_has(launch, configure, mdsip):
    write_coils(mdsip, SAMPLES, 1500, unit="T/s", time_unit="s")
    config = configure()
    doctor = "doctor", "--config", config, "--role", "generator"
    commands = [
        (launch.delta(*doctor), 0, f"current shot of KSTAR is {SHOT}", "3 of 3 channels"),
        (launch.delta(*doctor, "--shot", 7), 1, "has no shot 7"),
        (launch.delta("check", "--config", config), 0, "3 channels at 100 kHz", "samples in T/s"),
        (launch.delta("check", "--config", config, "--shot", 7), 2, "has no shot 7"),
    ]
    for command, status, *phrases in commands:
        command.ends_with(status)
        assert all(phrase in " ".join((command.out + command.log).split()) for phrase in phrases)
    mdsip.max_connections = 0
    assert "cannot be reached" in launch.delta(*doctor).ends_with(1).out


def test_a_followed_shot_is_stored_as_it_grows_through_a_drop_and_a_kill(
    launch, configure, mdsip, tmp_path
):
    pulse = write_coils(mdsip, SAMPLES[:, :2500], 1250)
    config = configure({"follow": True, "idle_s": 1e6})
    processor = launch.role("processor", config, *RUN)
    generator = launch.role("generator", config)
    wait_for(lambda: n_stored(tmp_path) == 2, "the first two chunks")
    mdsip.drop_connections()
    write_segments(pulse, SAMPLES, [2500, 5000])
    wait_for(lambda: n_stored(tmp_path) == 5, "three more chunks")
    assert "dialling it again" in generator.log

    generator.kill()
    write_segments(pulse, SAMPLES, [5000, 8000])
    changes = "--set", "source.idle_s=0.3", "--set", "triage.score=activity"
    launch.role("generator", config, *changes).ends_with(0, "sent 3 chunks")
    processor.ends_with(0)
    run = delta.open_run(tmp_path / "runs", "r")
    check_noise_run(run, SAMPLES)
    assert [entry.score is not None for entry in run.ledger] == [False] * 5 + [True] * 3
    launch.delta("reanalyze", "runs", "r", "--config", config, "--run-id", "again").ends_with(0)
    check_noise_run(delta.open_run(tmp_path / "runs", "again"), SAMPLES)


def test_a_run_resumes_once_a_lost_server_is_back(launch, configure, mdsip, tmp_path):
    # The second half comes later, so that the first generator cannot have fetched it.
    pulse = write_coils(mdsip, SAMPLES[:, :4000], 1000)
    config = configure({"follow": True, "idle_s": 1e6, "redial_s": 0.3})
    first = launch.run(config, *RUN)
    wait_for(lambda: n_stored(tmp_path) == 4, "the first half")
    mdsip.max_connections = 0
    mdsip.drop_connections()
    first.ends_with(1, "is lost", "start again once it is back")
    assert delta.open_run(tmp_path / "runs").status == "incomplete"

    write_segments(pulse, SAMPLES, [4000, 8000])
    mdsip.max_connections = 10
    launch.run(config, *RUN, "--set", "source.idle_s=0.3").ends_with(0)
    check_noise_run(delta.open_run(tmp_path / "runs"), SAMPLES)


@pytest.mark.parametrize("follow", [False, True])
def test_watch_takes_each_new_shot_and_one_that_has_grown(
    launch, configure, mdsip, tmp_path, follow
):
    def complete_runs():
        if not (tmp_path / "runs").is_dir():
            return []
        runs = delta.list_runs(tmp_path / "runs")
        return sorted(runs.id[runs.status == "complete"])

    def write(shot, n_samples):
        # A shot appears whole, so that no pause of this test can make it look finished.
        pulse = write_coils(spare, shot * SAMPLES[:, :n_samples], 1000, shot)
        mdsip.trees.pulses.setdefault("KSTAR", {})[shot] = pulse
        mdsip.trees.current_shots["KSTAR"] = max(mdsip.trees.pulses["KSTAR"])

    spare = SimpleNamespace(trees=Trees())
    write(1, 2000)
    write(2, 2000)
    config = configure({"follow": follow, "idle_s": 0.3}, shot=None)
    command = launch.run(config, "--watch")
    wait_for(lambda: len(complete_runs()) == 1, "the current shot")
    write(4, 3000)
    wait_for(lambda: len(complete_runs()) == 2, "the next shot")
    write(4, 5000)
    wait_for(lambda: len(complete_runs()) == 3, "that shot again")
    command.process.terminate()
    command.process.wait()
    runs = [delta.open_run(tmp_path / "runs", name) for name in complete_runs()]
    expected = [(2, 2000), (4, 3000), (4, 5000)]
    for run, (shot, n_samples) in zip(
        sorted(runs, key=lambda r: r.counts["stored"]), expected, strict=True
    ):
        assert run.shot == shot
        check_samples(run, shot * SAMPLES[:, :n_samples])
    launch.require_no_traceback()
