"""Several receivers, one run."""

import signal

import numpy as np
import pytest
import xarray as xr

import delta
from tests.end_to_end.test_watch import WatchedFolder, samples_of
from tests.support.gate import GATED_ANALYSES
from tests.support.processes import free_port, hop, wait_for
from tests.support.records import check_noise_run, check_samples, noise_source, stored_run

pytestmark = pytest.mark.slow

FILTERS = [{"kind": "bandpass", "band_hz": [5000, 20000], "order": 2}]


def start_receivers(launch, config, count, *words):
    return [launch.role("processor", config, "--receiver", k, *words) for k in range(count)]


def test_run_shares_a_shot_over_dataman(launch, configure, noise, tmp_path):
    config = configure(transport={}, receivers=2)
    log = launch.run(config, "--run-id", "r").ends_with(0, "receiver 1 has finished its").log
    assert "warning" not in log
    assert "sent 8 chunks" in log  # No chunk went to both.
    check_noise_run(delta.open_run(tmp_path / "runs"), noise[1])
    stored_run(tmp_path, noise[0], "alone", stft={"nfft": 64})
    shared, alone = ({p.name for p in (tmp_path / "runs" / n).iterdir()} for n in ("r", "alone"))
    assert shared - {"overview.json", "detections.json"} == alone - {
        "overview.json",
        "detections.json",
    }


def test_two_senders_through_small_spools_to_three_receivers(launch, tmp_path, mongo_uri):
    source, samples = noise_source(tmp_path, n_samples=60_000)
    settings = {"stft": {"nfft": 64}, "preprocess": FILTERS, "analysis": ["cross_spectrum"]}
    config = launch.config(
        source=source,
        senders={
            "A": {"source": {"channels": "0-2"}, "transport": hop("TCP"), "relay": hop("TCP")},
            "B": {"source": {"channels": "3-4"}, "transport": hop("TCP")},
        },
        spool={"max_gb": 1e-5},
        receivers=3,
        storage={"backend": "mongo", "uri": mongo_uri},
        **settings,
    )
    roles = start_receivers(launch, config, 3)  # They have no --run-id, and must find one run.
    roles += [launch.role("generator", config, "--sender", name) for name in "AB"]
    roles.append(launch.role("middleman", config, "--sender", "A"))
    for role in roles:
        role.ends_with(0)
    assert len(delta.list_runs(mongo_uri)) == 1
    expected = stored_run(tmp_path, source, **settings)["cross_spectrum"].values
    with delta.open_run(mongo_uri) as run:
        assert (run.status, [entry.reason for entry in run.ledger]) == ("complete", [None] * 60)
        np.testing.assert_array_equal(run["cross_spectrum"].values, expected)
        check_samples(run, samples)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_dead_receivers_share_is_taken_over(launch, configure, gate, tmp_path, victim):
    source, samples = noise_source(tmp_path, n_samples=40_000)
    config = configure(
        source=source,
        transport=hop("TCP"),
        relay=hop("TCP"),
        spool={"max_gb": 1e-4},
        receivers=2,
        analysis=GATED_ANALYSES,
    )
    gate.hold_workers(4)
    senders = [launch.role(role, config) for role in ("generator", "middleman")]
    receivers = start_receivers(launch, config, 2, "--run-id", "r")
    wait_for(lambda: {chunk % 2 for chunk in gate.held_chunks()} == {0, 1}, "both to have chunks")
    gate.kill(receivers.pop(victim))
    gate.open()
    receivers[0].ends_with(0, f"receiver {victim} is absent, so its share is taken over")
    for sender in senders:
        sender.ends_with(0)
    check_noise_run(delta.open_run(tmp_path / "runs"), samples)
    launch.delta("verify", "runs").ends_with(0)


def test_a_stopped_run_resumes_with_another_number(launch, configure, gate, tmp_path):
    source, _ = noise_source(tmp_path, n_samples=60_000)
    settings = {"preprocess": FILTERS, "analysis": GATED_ANALYSES, "stft": {"nfft": 64}}
    config = configure(source=source, transport=hop("TCP"), receivers=2, **settings)
    gate.hold_workers(3)
    generator = launch.role("generator", config)
    receivers = start_receivers(launch, config, 2, "--run-id", "r")
    wait_for(lambda: {chunk // 16 for chunk in gate.held_chunks()} == {0, 1}, "both to have chunks")
    twin = launch.role("processor", config, "--receiver", 1, "--run-id", "r")
    twin.ends_with(2, "has its receiver 1 already")
    for receiver in receivers:
        receiver.signal(signal.SIGTERM)
    gate.open()
    for receiver in receivers:
        receiver.ends_with(1, "interrupted by SIGTERM")
    run = delta.open_run(tmp_path / "runs")
    assert run.status == "incomplete"
    assert "SIGTERM" in next(entry.reason for entry in run.ledger if entry.fate == "missing")

    # One launch is divided into three receivers. The generator is not told of the change.
    words = "--run-id", "r", "--set", "receivers=3"
    launch.role("processor", config, *words, ranks=4, apart=True).ends_with(
        0, "resuming", "processor 2: run r: joining it as receiver 2"
    )
    generator.ends_with(0)
    alone = stored_run(tmp_path, source, **settings)
    run = delta.open_run(tmp_path / "runs", "r")
    assert run.status == "complete"
    xr.testing.assert_equal(run["coherence"], alone["coherence"])


def test_a_receiver_that_never_comes_is_not_waited_for(launch, configure, noise, tmp_path):
    config = configure(transport={"engine": "HDF5"}, receivers=2, processor={"late_s": 0.5})
    launch.role("generator", config).ends_with(0)
    launch.role("processor", config, "--receiver", 1).ends_with(0, "receiver 0 is absent")
    check_noise_run(delta.open_run(tmp_path / "runs"), noise[1])


def test_watching_receivers_make_one_run_of_each_shot(launch):
    transport = {"engine": "DataMan", "params": {"Port": free_port(n_streams=25)}}
    watched = WatchedFolder(launch, transport=transport, receivers=2)
    receivers = [watched.start("processor", "--receiver", number) for number in range(2)]
    for receiver in receivers:
        receiver.wait_for_log("watching")
    generator = watched.start("generator")
    for shot in (1, 2):
        watched.write_shot(shot)
        check_noise_run(watched.run(shot), samples_of(shot))
    wait_for(lambda: generator.log.count("sent 4 chunks") == 2, "the generator to be released")
    for number, receiver in enumerate(receivers):
        assert receiver.log.count(f"receiver {number} has finished its share") == 2
    assert sorted(path.name for path in (launch.folder / "runs").iterdir()) == ["1", "2"]
