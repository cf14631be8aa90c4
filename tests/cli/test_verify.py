"""The command `verify`: its output and its exit status."""

import shutil

import pytest

from delta.errors import StoreError
from delta.results import verify
from delta.storage import store_at
from delta.storage.local.store import LocalStore
from delta.storage.record import State
from tests.formats.samples import FORMAT_1
from tests.support.harm import flip_bit, shard
from tests.support.records import noise_source, stored_run


@pytest.fixture(scope="module")
def sound_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    source, _ = noise_source(folder, n_channels=2, n_samples=3000)
    stored_run(folder, source, "a", stft={"nfft": 64}, analysis=["coherence"])
    return folder / "runs"


@pytest.fixture
def runs(sound_store, tmp_path):
    return shutil.copytree(sound_store, tmp_path / "runs")


def modification_times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_an_intact_run_is_left_untouched(invoke, runs):
    before = modification_times(runs)
    assert invoke("verify", "runs/a").stdout.startswith("run a: intact (3 of 3 chunks stored; ")
    assert modification_times(runs) == before
    assert "has no run 'b'" in invoke("verify", "runs", "b", status=2).output


@pytest.mark.slow
def test_every_run_is_checked_whatever_is_wrong_with_another(invoke, runs):
    for name in "bc":
        shutil.copytree(runs / "a", runs / name)
    for path in (runs / "a").glob("run*.json"):
        path.write_text("{")
    flip_bit(shard(runs / "b", "coherence", 1))
    output = invoke("verify", "runs", status=1).output
    for phrase in (
        "run a: damaged beyond repair",
        f"run b: damaged\n  coherence, chunk 1: {shard(runs / 'b', 'coherence', 1)}: ",
        "run c: intact",
        "2 of 3 runs did not read back",
    ):
        assert phrase in output
    invoke("verify", "runs", "c")
    assert "failed: damaged in the store: coherence of chunk 1" in invoke("status", "runs/b").output


def test_a_store_that_cannot_be_written_is_checked_all_the_same(invoke, runs, monkeypatch):
    def put_state(*_):
        raise StoreError("read-only")

    monkeypatch.setattr(LocalStore, "put_state", put_state)
    flip_bit(shard(runs / "a", "samples", 0))
    output = invoke("verify", "runs", status=1).output
    assert "samples, chunk 0" in output
    assert "its status may not tell what was found" in output


def test_what_a_processor_is_just_replacing_is_no_damage(invoke, runs, monkeypatch):
    read_everything = verify.read_everything

    def read_while_replaced(checker):
        monkeypatch.setattr(verify, "read_everything", read_everything)
        found = read_everything(checker)
        flip_bit(shard(runs / "a", "coherence", 1))
        return found

    store_at(runs).put_state("a", State.now("running"))
    flip_bit(shard(runs / "a", "coherence", 1))
    monkeypatch.setattr(verify, "read_everything", read_while_replaced)
    assert "intact so far" in invoke("verify", "runs").stdout


@pytest.mark.slow
def test_format_1_is_checked_as_far_as_it_can_be(invoke, tmp_path):
    runs = shutil.copytree(FORMAT_1 / "runs", tmp_path / "runs")
    assert "Format 1 has no checksums" in invoke("verify", "runs").stdout
    min(runs.glob("*/coherence.zarr/coherence/c.*")).unlink()
    assert "coherence, chunk " in invoke("verify", "runs", status=1).stdout
