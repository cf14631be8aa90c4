"""The commands that made a run repair it, from its samples or from the source."""

import signal

import numpy as np
import pytest

import delta
from tests.support.harm import array_files, differing_files, flip_bit, keep_lines, shard
from tests.support.processes import hop, wait_for
from tests.support.records import FS, stored_run

pytestmark = pytest.mark.slow

MINE = "--run-id", "mine"
FILTER = [{"kind": "bandpass", "band_hz": [3000, 20000], "order": 2}]


def test_damaged_samples_come_again_through_a_middleman(launch, configure, tmp_path):
    config = configure(relay=hop(), preprocess=FILTER)
    launch.run(config, *MINE).ends_with(0)
    folder = tmp_path / "runs/mine"
    files = array_files(folder)
    flip_bit(shard(folder, "samples", 2))
    shard(folder, "coherence", 3).unlink()
    keep_lines(folder / "ledger.jsonl", 6)
    launch.run(config, *MINE).ends_with(0, "chunks 6-7 again", "needs chunks 2-3 from its source")
    assert differing_files(folder, files) == []
    launch.delta("verify", "runs").ends_with(0)


def test_a_live_run_is_repaired_without_a_sender_as_far_as_it_can_be(
    launch, configure, noise, tmp_path
):
    config = configure(
        source={"chunk_size": 1000}, transport=hop(dead_after_s=1), preprocess=FILTER
    )
    processor = launch.role("processor", config, *MINE)
    with delta.open_stream(config, fs=FS, channels=5, linger_s=120) as stream:
        stream.write(noise[1][:, :7500])
    processor.ends_with(0)
    folder = tmp_path / "runs/mine"
    files = array_files(folder)
    flip_bit(shard(folder, "samples", 1))
    keep_lines(folder / "ledger.jsonl", 5)
    launch.role("processor", config, *MINE).ends_with(1, "chunk 1: damaged in the store: samples")
    assert differing_files(folder, files) == ["samples.zarr/samples/c.1.0.0"]
    assert delta.open_run(folder).counts == {"stored": 7, "skipped": 0, "failed": 1, "missing": 0}


def test_the_lost_entries_of_several_senders_are_rebuilt(launch, noise, tmp_path):
    senders = {
        name: {"source": {"channels": block}, "transport": hop(dead_after_s=1)}
        for name, block in {"A": "0-2", "B": "3-4"}.items()
    }
    config = launch.config(source=noise[0], senders=senders, stft={"nfft": 64})
    launch.run(config, *MINE).ends_with(0)
    folder = tmp_path / "runs/mine"
    files = array_files(folder)
    run = delta.open_run(folder)
    checksums = [(entry.checksum, entry.sender_samples) for entry in run.ledger]
    (folder / "ledger.jsonl").unlink()
    noise[0]["path"].unlink()
    launch.run(config, *MINE).ends_with(0, "only the processor")
    assert differing_files(folder, files) == []
    assert [(entry.checksum, entry.sender_samples) for entry in run.ledger] == checksums


def test_a_watching_processor_repairs_earlier_runs_when_it_starts(
    launch, configure, noise, tmp_path
):
    runs = [
        stored_run(tmp_path, noise[0], f"{shot}", shot=shot, stft={"nfft": 64}) for shot in (7, 8)
    ]
    coherence = runs[0]["coherence"].to_numpy()
    flip_bit(shard(tmp_path / "runs/7", "coherence", 1))
    shard(tmp_path / "runs/8", "samples", 2).unlink()
    processor = launch.role("processor", configure(stft={"nfft": 32}), "--watch")
    processor.wait_for_log("run 8 is not whole until its shot is sent again")
    wait_for(lambda: "run 7 is complete" in processor.log, "the repair")
    processor.signal(signal.SIGTERM)
    processor.process.wait()
    np.testing.assert_array_equal(runs[0]["coherence"], coherence)
    assert [run.status for run in runs] == ["complete", "failed"]
