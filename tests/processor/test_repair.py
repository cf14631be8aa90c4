"""Damage to a stored run shows in its status and in `verify`, and a resume repairs it."""

import shutil
from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace
from pymongo import MongoClient

import delta
from delta.bench.inline import read_chunks, run_inline
from delta.errors import DamageError, DeltaError
from delta.model.timebase import Timebase
from delta.results.provenance import provenance
from delta.results.run import snapshot_of
from delta.results.run_list import summarise_runs
from delta.results.verify import verify_run
from delta.runtime.stop import Stop
from delta.sources import open_source
from delta.sources.factory import scan_header
from delta.storage import store_at
from delta.storage.record import State
from tests.support.harm import (
    array_files,
    differing_files,
    flip_bit,
    halve,
    keep_lines,
    repair,
    shard,
)
from tests.support.reanalysis import assert_identical, reanalyzed
from tests.support.records import load, noise_source, stored_run

# The filter needs margins, one analysis skips chunks, and the last chunk is too short for spectra.
SETTINGS = {
    "stft": {"nfft": 64},
    "preprocess": [{"kind": "bandpass", "band_hz": [3000, 20000], "order": 2}],
    "analysis": ["coherence", {"kind": "cross_power", "when": {"time_s": [0.01, 0.03]}}],
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    source, _ = noise_source(folder, n_channels=3, n_samples=5020)
    stored_run(folder, source, **SETTINGS)
    source["path"].unlink()
    return folder, source


class Copy:
    """A copy of the original store, with the run "run", whose source is gone."""

    def __init__(self, original, folder):
        shutil.copytree(original[0] / "runs", folder / "runs")
        self.config = load(folder, source=original[1], **SETTINGS)
        self.folder = folder / "runs/run"
        self.ledger = self.folder / "ledger.jsonl"
        self.files = array_files(self.folder)
        self.run = delta.open_run(self.folder)
        self.sound = delta.open_run(original[0] / "runs")

    def verify(self):
        return verify_run(store_at(self.folder.parent), "run")

    def shard(self, name, chunk):
        return shard(self.folder, name, chunk)

    def check_repaired(self):
        assert (self.run.status, self.verify().remedy) == ("complete", None)
        assert differing_files(self.folder, self.files) == []
        for entry, sound in zip(self.run.ledger, self.sound.ledger, strict=True):
            assert replace(entry, timings=[], attempt=0) == replace(sound, timings=[])


@pytest.fixture
def copy(original, tmp_path):
    return Copy(original, tmp_path)


def summary_name(copy):
    return snapshot_of(copy.run).record.summary[0].name


# Each harm comes with what `verify` must name, and with whether the status shows it unasked.
HARMS = {
    "deleted result": (lambda c: c.shard("coherence", 2).unlink(), "coherence, chunk 2", True),
    "short result": (lambda c: halve(c.shard("cross_power", 1)), "cross_power, chunk 1", True),
    "flipped result": (lambda c: flip_bit(c.shard("coherence", 0)), "coherence, chunk 0", False),
    "flipped summary": (lambda c: flip_bit(c.shard(summary_name(c), 4), 3), "summary.", False),
    "half a ledger": (lambda c: halve(c.ledger), "-5: the entry is lost", True),
    "whole lines lost": (lambda c: keep_lines(c.ledger, 4), "ledger, chunks 4-5", True),
    "flipped line": (lambda c: flip_bit(c.ledger), "ledger, chunk 0", True),
    "no ledger": (lambda c: c.ledger.unlink(), "ledger, chunks 0-5", True),
    "flipped state": (lambda c: flip_bit(c.folder / "state.json"), "state.json", True),
    "flipped record": (lambda c: flip_bit(c.folder / "run.json"), "run.json", False),
    "metadata": (lambda c: (c.folder / "coherence.zarr/zarr.json").unlink(), "zarr.json", False),
    "a whole group": (lambda c: shutil.rmtree(c.folder / "coherence.zarr"), "chunk 4", True),
}
QUICK = ("deleted result",)


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in HARMS],
)
def test_damage_is_named_and_repaired_without_the_source(copy, name):
    harm, named, shows_at_once = HARMS[name]
    harm(copy)
    assert (copy.run.status != "complete") == shows_at_once
    verdict = copy.verify()
    assert named in "\n".join(verdict.parts)
    assert verdict.remedy.endswith("--run-id run")
    (listed,) = summarise_runs(str(copy.folder.parent))
    assert listed["status"] == copy.run.status != "complete"
    assert "damaged" in listed["reason"]
    assert "damaged" in provenance(snapshot_of(copy.run))["status"]
    repair(copy.config)
    copy.check_repaired()


@pytest.mark.slow
def test_a_resume_finds_a_flipped_bit_by_itself_and_redoes_only_that_chunk(copy):
    flip_bit(copy.shard("coherence", 3))
    repair(copy.config)
    copy.check_repaired()
    assert [entry.attempt for entry in copy.run.ledger] == [0, 0, 0, 1, 0, 0]


@pytest.mark.slow
def test_a_run_without_state_and_ledger_is_rebuilt(copy):
    copy.ledger.unlink()
    (copy.folder / "state.json").unlink()
    repair(copy.config)
    copy.check_repaired()


def test_a_damaged_chunk_counts_as_failed_and_still_raises_on_reading(copy):
    copy.shard("coherence", 2).unlink()
    keep_lines(copy.ledger, 4)
    assert copy.run.counts == {"stored": 3, "skipped": 0, "failed": 1, "missing": 2}
    assert copy.run.reason == "damaged in the store: coherence of chunk 2; the ledger of chunks 4-5"
    ledger = copy.run.ledger
    assert (ledger[2].failed_analyses, ledger[2].has("cross_power")) == (["coherence"], True)
    assert ledger[5].reason == "damaged in the store: its ledger entry"
    with pytest.raises(DamageError, match="chunk 2 of coherence"):
        copy.run["coherence"].load()


def test_what_verify_found_is_forgotten_once_the_file_is_restored(copy):
    flip_bit(copy.shard("coherence", 2))
    copy.verify()
    assert copy.run.ledger[2].fate == "failed"
    flip_bit(copy.shard("coherence", 2))
    assert copy.run.status == "complete"


def test_lost_entries_of_an_interrupted_run_are_told_from_chunks_that_never_came(copy):
    keep_lines(copy.ledger, 2)
    state = replace(State.now("incomplete", "interrupted"), entered=[(0, 3)])
    store_at(copy.folder.parent).put_state("run", state)
    reasons = [entry.reason for entry in copy.run.ledger[2:]]
    assert reasons == ["damaged in the store: its ledger entry"] * 2 + ["interrupted"] * 2
    assert copy.verify().parts == ["ledger, chunks 2-3: the entry is lost"]


@pytest.mark.slow
def test_no_chunk_is_rebuilt_without_the_samples_of_its_margins(copy):
    flip_bit(copy.shard("samples", 2))
    for chunk in 0, 3:
        copy.shard("coherence", chunk).unlink()
    assert "A generator must send chunk 2 again" in copy.verify().remedy
    with pytest.raises(DeltaError, match=r"2 of 6 chunks failed; chunk 2: damaged .*: samples"):
        repair(copy.config)
    failed = [entry.failed_analyses for entry in copy.run.ledger[:4]]
    assert failed == [[], [], ["samples"], ["coherence"]]
    assert copy.run.status == "failed"
    np.testing.assert_array_equal(copy.run["coherence"][:3], copy.sound["coherence"][:3])
    assert "chunk 2, not repaired so far" in copy.verify().parts[0]


@pytest.mark.slow
def test_a_killed_live_run_regains_the_length_that_only_its_ledger_knew(tmp_path):
    source, _ = noise_source(tmp_path, n_samples=4000)
    config = load(tmp_path, source=source, stft={"nfft": 64})
    with open_source(config) as opened:
        header = replace(opened.header, timebase=Timebase.live(1e5, 1000, 0.0))
        run_inline(config, header, read_chunks(opened), "run")
    run = delta.open_run(tmp_path / "runs")
    coherence = run["coherence"].to_numpy()
    store = store_at(tmp_path / "runs")
    store.put_record(replace(store.record("run"), header=header))
    store.put_state("run", State.now("incomplete", "killed"))
    keep_lines(tmp_path / "runs/run/ledger.jsonl", 1)
    repair(config)
    np.testing.assert_array_equal(delta.open_run(tmp_path / "runs")["coherence"], coherence)


@pytest.mark.slow
def test_reanalyze_repairs_its_run_and_verify_follows_it_to_the_samples(copy, tmp_path):
    run = reanalyzed(tmp_path, **SETTINGS)
    store = store_at(tmp_path / "runs")
    files = array_files(tmp_path / "runs/new")
    flip_bit(shard(tmp_path / "runs/new", "coherence", 1))
    keep_lines(tmp_path / "runs/new/ledger.jsonl", 4)
    assert "repeat the reanalyze command" in verify_run(store, "new").remedy
    assert_identical(reanalyzed(tmp_path, **SETTINGS), copy.sound)
    assert (run.status, differing_files(tmp_path / "runs/new", files)) == ("complete", [])

    flip_bit(copy.shard("samples", 3))
    _, (part,), remedy = verify_run(store, "new")
    assert part.startswith("samples of run run, chunk 3")
    assert remedy == "resume run run, which holds the samples"
    shutil.rmtree(copy.folder)
    assert "put run run back" in verify_run(store, "new").remedy


@pytest.mark.slow
def test_a_run_in_mongodb_is_repaired(tmp_path, mongo_uri):
    source, _ = noise_source(tmp_path, n_channels=3, n_samples=5020)
    settings = SETTINGS | {"storage": {"backend": "mongo", "uri": mongo_uri}}
    with (
        stored_run(tmp_path, source, "sound", **settings) as sound,
        stored_run(tmp_path, source, **settings) as run,
        MongoClient(mongo_uri) as client,
        closing(store_at(mongo_uri)) as store,
    ):
        database = client.get_default_database()
        database.results.delete_one({"run": "run", "analysis": "coherence", "chunk": 1})
        database.ledger.delete_one({"run": "run", "chunk": 3})
        assert run.counts == {"stored": 3, "skipped": 1, "failed": 1, "missing": 1}
        assert len(verify_run(store, "run").parts) == 2
        repair(load(tmp_path, source=source, **settings))
        assert (run.status, verify_run(store, "run").remedy) == ("complete", None)
        assert_identical(run, sound)


@pytest.mark.slow
def test_chunks_next_to_a_gap_are_filtered_again_once_it_is_filled(launch, tmp_path):
    source, _ = noise_source(tmp_path, n_channels=3, n_samples=5020)
    sound = stored_run(tmp_path, source, "sound", **SETTINGS)
    config = load(tmp_path, source=source, transport={"engine": "HDF5"}, **SETTINGS)
    with closing(Stop()) as stop, open_source(config) as opened:
        header = scan_header(config, stop)
        run_inline(config, header, (c for c in read_chunks(opened) if c.chunk.index != 2), "run")
    run = delta.open_run(tmp_path / "runs", "run")
    assert "filtered without chunk 2" in run.ledger[3].reason
    launch.run(tmp_path / "config.json", "--run-id", "run").ends_with(0)
    assert [entry.reason for entry in run.ledger] == [entry.reason for entry in sound.ledger]
    for name in sound:
        np.testing.assert_array_equal(run[name], sound[name])
