"""The command `reanalyze`, on runs that came through a hop."""

import signal
import sys

import numpy as np
import pytest
import xarray as xr

import delta
from delta.errors import DeltaError
from tests.support.gate import GATED_ANALYSES
from tests.support.oracle import mixed_noise
from tests.support.parts import program
from tests.support.processes import hop
from tests.support.reanalysis import OTHER_SETTINGS, assert_identical, reanalyzed
from tests.support.records import FS, array_source, check_noise_run, stored_run
from tests.support.roles import run_under_way

pytestmark = pytest.mark.slow

LAUNCHES = {"alone": None, "ranks": ["-m"], "futures": ["-m", "mpi4py.futures", "-m"]}


def start(launch, way, *words):
    """Start the command in one of the ways of `LAUNCHES`. Under MPI, it has two workers."""
    if LAUNCHES[way] is None:
        return launch.delta("reanalyze", *words)
    python = program("mpiexec"), "-n", 3, sys.executable, *LAUNCHES[way]
    return launch.start(*python, "delta", "reanalyze", *words)


@pytest.mark.parametrize(
    ("way", "fault"), [("ranks", "kill"), ("futures", "kill"), ("alone", "stop")]
)
def test_a_run_that_ends_with_a_chunk_in_flight_resumes(launch, noise, gate, tmp_path, way, fault):
    source, samples = noise
    stored_run(tmp_path, source, stft={"nfft": 128}, analysis=["auto_power"])
    source["path"].unlink()
    config = launch.config(analysis=GATED_ANALYSES, processor={"kernel_workers": 2})
    words = "runs", "run", "--config", config, "--set", "stft.nfft=64", "--run-id", "new"
    gate.hold_workers(2)
    first = start(launch, way, *words)
    run = run_under_way(tmp_path / "runs", 2, "new")
    gate.wait_until_held()
    if fault == "kill":
        gate.kill(first)
        gate.wait_until_workers_died()
        launch.leaves_nothing()  # Rank 0 may outlive the workers by a moment.
        gate.open()
    else:
        first.signal(signal.SIGTERM)
        gate.open()
        first.ends_with(1, "interrupted by SIGTERM", "start again with --run-id new")
    assert run.status == "incomplete"
    earlier = run.ledger[:2]

    assert start(launch, way, *words).ends_with(0, "resuming").out == "new\n"
    launch.leaves_nothing()
    check_noise_run(run, samples)
    assert run.ledger[:2] == earlier
    # One worker does all the work on a chunk, and under MPI that is never rank 0.
    ranks = [{timing.rank for timing in entry.timings} for entry in run.ledger]
    assert all(len(each) == 1 for each in ranks)
    assert set.union(*ranks) <= ({0} if way == "alone" else {1, 2})


def test_ranks_report_a_fault_once(launch, noise, tmp_path):
    stored_run(tmp_path, noise[0], stft={"nfft": 64}, storage={"samples": False})
    command = start(launch, "ranks", "runs", "run", "--config", launch.config()).ends_with(2)
    assert command.log.count("was made with storage.samples false") == 1


def test_into_within_and_out_of_mongodb(launch, noise, tmp_path, mongo_uri):
    source, _ = noise
    stored_run(tmp_path, source, stft={"nfft": 64}, analysis=["auto_power"])
    streamed = stored_run(tmp_path, source, "streamed", **OTHER_SETTINGS)
    source["path"].unlink()
    mongo = {"backend": "mongo", "uri": mongo_uri}
    with reanalyzed(tmp_path, "run", "copy", storage=mongo, **OTHER_SETTINGS) as run:
        assert_identical(run, streamed)

    config = launch.config(**OTHER_SETTINGS)
    command = start(launch, "futures", mongo_uri, "copy", "--config", config).ends_with(0)
    assert "of samples" not in command.log
    run_id = command.out.strip()
    with delta.open_run(mongo_uri, run_id) as run:
        assert_identical(run, streamed)
        xr.testing.assert_equal(*(each.spectrogram("1", (0.013, 0.04)) for each in (run, streamed)))

    back = reanalyzed(tmp_path, run_id, where=mongo_uri, storage={"path": "back"}, **OTHER_SETTINGS)
    assert_identical(back, streamed)
    assert (tmp_path / "back/new/samples.zarr").exists()


def test_a_run_with_its_arrays_in_files_beside_mongodb(noise, tmp_path, mongo_uri):
    source, samples = noise
    storage = {"backend": "mongo", "uri": mongo_uri, "datastore": "files", "path": "arrays"}
    stored_run(
        tmp_path, source, stft={"nfft": 128}, analysis=["auto_power"], storage=storage
    ).close()
    with reanalyzed(tmp_path, where=mongo_uri, stft={"nfft": 64}, analysis=["coherence"]) as run:
        check_noise_run(run, samples)
        np.testing.assert_array_equal(run.signal((0.015, 0.025)), samples[:, 1500:2500])
    assert (tmp_path / "arrays/new/coherence").exists()
    assert not (tmp_path / "arrays/new/samples").exists()

    (tmp_path / "arrays").rename(tmp_path / "moved")
    with pytest.raises(DeltaError, match=r"arrays/run does not exist.*\?path=FOLDER"):
        reanalyzed(tmp_path, "new", "newer", mongo_uri, analysis=["coherence"])
    assert not (tmp_path / "arrays").exists()
    where = f"{mongo_uri}?path={tmp_path / 'moved'}"
    settings = {"stft": {"nfft": 64}, "analysis": ["coherence"]}
    with reanalyzed(tmp_path, "new", "newer", where, **settings) as run:
        check_noise_run(run, samples)
    assert (tmp_path / "moved/newer/coherence").exists()


def test_a_live_run_is_followed_to_its_end(launch, configure, tmp_path):
    samples = mixed_noise(5, 5400).astype(np.float32)
    config = configure(source={"chunk_size": 1000}, **OTHER_SETTINGS)
    processor = launch.role("processor", config, "--run-id", "run", "--set", "preprocess=[]")
    with delta.open_stream(config, fs=FS, channels=5, linger_s=None) as stream:
        stream.write(samples[:, :3200])
        run_under_way(tmp_path / "runs", 3, "run")
        with pytest.raises(DeltaError, match="the live stream of run run has not ended"):
            reanalyzed(tmp_path, **OTHER_SETTINGS)
        run = delta.open_run(tmp_path / "runs", "new")
        assert (run.status, run.counts["stored"]) == ("incomplete", 3)
        stream.write(samples[:, 3200:])
    processor.ends_with(0)

    reanalyzed(tmp_path, **OTHER_SETTINGS)
    assert run.status == "complete"
    source = array_source(tmp_path, samples, 1000)
    assert_identical(run, stored_run(tmp_path, source, "streamed", **OTHER_SETTINGS))
    cut = {"time_s": [0.0123, 0.06], "channels": "1-3"}
    part = reanalyzed(tmp_path, "new", "part", source={"kind": "live"} | cut, stft={"nfft": 32})
    np.testing.assert_array_equal(part.signal((0.02, 0.054)), samples[1:4, 2000:])


def test_an_absent_sender_is_filled_in_once_the_original_has_it(launch, noise, tmp_path):
    senders = {
        name: {"source": {"channels": block}, "transport": hop("BP5")}
        for name, block in (("A", "0-2"), ("B", "3-4"))
    }
    settings = {"source": noise[0], "senders": senders} | OTHER_SETTINGS
    config = launch.config(processor={"late_s": 1}, **settings)
    launch.role("generator", config, "--sender", "A").ends_with(0)
    launch.role("processor", config, "--run-id", "run").ends_with(1, "without the sender B")
    streamed = delta.open_run(tmp_path / "runs", "run")
    stores = {"runs": OTHER_SETTINGS, "elsewhere": settings | {"storage": {"path": "elsewhere"}}}
    for store, again in stores.items():
        with pytest.raises(DeltaError, match="chunks 0-7 went without the sender B"):
            reanalyzed(tmp_path, **again)
        assert_identical(delta.open_run(tmp_path / store, "new"), streamed)

    launch.role("generator", config, "--sender", "B").ends_with(0)
    launch.role("processor", config, "--run-id", "run", "--set=processor.late_s=300").ends_with(0)
    whole = stored_run(tmp_path, noise[0] | {"chunk_size": 1500}, "whole", **OTHER_SETTINGS)
    noise[0]["path"].unlink()
    for again in stores.values():
        run = reanalyzed(tmp_path, **again)
        assert_identical(run, streamed)
        np.testing.assert_array_equal(run.signal((0, 0.08), preprocess=[]), noise[1])
    longer = reanalyzed(tmp_path, "run", "longer", source={"chunk_size": 1500}, **OTHER_SETTINGS)
    np.testing.assert_array_equal(longer["cross_power"], whole["cross_power"])

    with pytest.raises(delta.InputError, match="cannot choose among the senders"):
        reanalyzed(tmp_path, "run", "other", source={"channels": "0-1"})
    senders["B"]["source"]["channels"] = "3"
    with pytest.raises(delta.InputError, match=r"senders\.B\.source\.channels cannot change"):
        reanalyzed(tmp_path, "run", "other", **settings)
