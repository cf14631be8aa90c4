"""Damage to any file of a local run is found, never read as data, and can be mended."""

import json
import shutil

import numpy as np
import pytest
import xarray as xr
import zarr
from msgspec.structs import replace

import delta
from delta.errors import DamageError, SupersededError
from delta.runtime import files
from delta.storage import PartKey, store_at
from delta.storage.ledger import Entry
from delta.storage.local import metadata
from delta.storage.record import State
from tests.support.records import noise_source, stored_run

SHARD = "coherence.zarr/coherence/c.1.0.0"


def flip(path, position=0, bit=1):
    content = bytearray(path.read_bytes())
    content[position] ^= bit
    path.write_bytes(content)


def replace_by(name):
    return lambda path: shutil.copyfile(path.parents[2] / name, path)


HARMS = {
    "flipped": flip,
    "zeros": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "shorter": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "longer": lambda path: path.write_bytes(path.read_bytes() + b"\0"),
    "deleted": lambda path: path.unlink(),
    "another chunk's": replace_by("coherence.zarr/coherence/c.0.0.0"),
    "another analysis's": replace_by("cross_phase.zarr/cross_phase/c.1.0.0"),
}


@pytest.fixture
def store(run_folder):
    return store_at(run_folder.parent)


def resumed(run_folder, attempt=1):
    """Return a new store that has taken the run over."""
    store = store_at(run_folder.parent)
    assert store.take_over("run", State.now("running", attempt=attempt))
    return store


def fates(store):
    return {entry.chunk: entry.fate for entry in store.entries("run")}


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_shard_is_named_and_never_read(run_folder, store, harm):
    output = store.record("run").outputs[0]
    key = PartKey("run", output, 1, 0)
    values = store.get(key, range(output.n_rows))
    HARMS[harm](run_folder / SHARD)

    named = f"chunk 1 of coherence in run run .*{SHARD}.*verify.*--run-id run"
    with pytest.raises(DamageError, match=named):
        store.check(key)
    if harm != "deleted":
        with pytest.raises(DamageError, match=named):
            store.get(key, range(2, 3))
    has_other_size = harm in ("shorter", "longer", "deleted")
    assert store.missing_chunks("run", output, range(3)) == ({1} if has_other_size else set())
    store.put(key, values)
    store.check(key)


def test_a_shard_of_another_run_is_refused_but_a_run_may_be_renamed(run_folder, store):
    record = store.record("run")
    store.create(replace(record, run_id="twin", started=record.started + 1), State.now("running"))
    (run_folder.with_name("twin") / SHARD).parent.mkdir(exist_ok=True)
    shutil.copyfile(run_folder / SHARD, run_folder.with_name("twin") / SHARD)
    with pytest.raises(DamageError):
        store.check(PartKey("twin", record.outputs[0], 1, 0))
    run_folder.rename(run_folder.with_name("renamed"))
    store.check(PartKey("renamed", record.outputs[0], 1, 0))
    assert store.find_damage("renamed") == []


def test_the_lengths_belong_to_their_chunks_samples(run_folder, store):
    output = store.record("run").samples
    lengths = run_folder / "samples.zarr/length"
    shutil.copyfile(lengths / "c.2.0", lengths / "c.1.0")
    (lengths / "c.0.0").unlink()
    with pytest.raises(DamageError, match=r"chunk 1 of samples.*length/c\.1\.0"):
        store.check(PartKey("run", output, 1, 0))
    assert store.missing_chunks("run", output, range(3)) == {0}


def test_one_channels_samples_are_checked_too(run_folder):
    flip(run_folder / "samples.zarr/samples/c.0.0.0", 3)
    with pytest.raises(DamageError, match="chunk 0 of samples"):
        delta.open_run(run_folder).signal((0, 1e-4), channels="0")


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["flipped", "shorter", "deleted"])
def test_every_other_file_is_checked_and_repaired(run_folder, store, harm):
    paths = [path for path in run_folder.rglob("*") if path.is_file()]
    originals = {path: path.read_bytes() for path in paths if not path.name.startswith("c.")}
    for path, content in originals.items():
        HARMS[harm](path)
        found = [damage.where.partition(",")[0] for damage in store.find_damage("run")]
        assert found == [path.relative_to(run_folder).as_posix()]
        assert store.run_ids() == ["run"]
        path.write_bytes(content)

    for path in originals.keys() - {run_folder / "run.copy.json"}:
        HARMS[harm](path)
    resumed(run_folder).repair("run")
    assert store.find_damage("run") == []
    for path, content in originals.items():
        assert path.name in ("state.json", "ledger.jsonl") or path.read_bytes() == content


@pytest.mark.parametrize("name", ["state.json", "ledger.jsonl", "run.json"])
def test_no_bit_at_the_end_of_a_document_goes_unchecked(run_folder, store, name):
    for position in (-1, -2, -3, -4, -21, -24, -27):
        flip(run_folder / name, position)
        assert store.find_damage("run")
        flip(run_folder / name, position)


def test_a_run_outlives_its_state_and_one_copy_of_its_record(run_folder, store):
    expected = delta.open_run(run_folder)["coherence"].load()
    flip(run_folder / "state.json", 12)
    flip(run_folder / "run.json", len(b'{"version":'))  # It then looks like a newer format.
    assert store.state("run").is_lost
    xr.testing.assert_identical(delta.open_run(run_folder)["coherence"].load(), expected)
    flip(run_folder / "run.copy.json", 100)
    with pytest.raises(DamageError, match=r"run\.json .*no intact copy"):
        delta.open_run(run_folder)


def test_a_damaged_line_takes_only_its_own_chunk(run_folder, store):
    ledger = run_folder / "ledger.jsonl"
    flip(ledger, ledger.read_bytes().index(b'"chunk":1') + 8)  # It then names chunk 0.
    assert fates(store) == {0: "stored", 2: "stored"}
    assert [damage.where for damage in store.find_damage("run")] == ["ledger.jsonl, line 2"]


def test_an_entry_that_a_damaged_line_may_have_replaced_does_not_stand(run_folder, store):
    store.put_entry("run", Entry(1, "failed", "at first", ["coherence"]))
    resumed(run_folder).put_entry("run", Entry(1, "stored", attempt=1))
    ledger = run_folder / "ledger.jsonl"
    flip(ledger, ledger.read_bytes().rindex(b'"chunk":1') + 8)
    assert "failed" not in fates(store).values()
    assert "failed" not in fates(resumed(run_folder, 2)).values()


def test_a_kill_while_the_metadata_grows_is_no_damage(run_folder, store):
    record = store.record("run")
    contents = {
        path: data + b" " for path, data in metadata.sample_files(run_folder, record).items()
    }
    written = []

    def write_until_killed(path, data):
        if len(written) == 3:
            raise KeyboardInterrupt
        written.append(path.write_bytes(data))

    with pytest.raises(KeyboardInterrupt):
        metadata.write_changed(run_folder, record, contents, write_until_killed)
    assert store.find_damage("run") == []


def test_the_highest_attempt_stands_wherever_its_line_is(store):
    store.put_entry("run", Entry(1, "skipped", attempt=1))
    store.put_entry("run", Entry(1, "failed"))
    assert fates(store)[1] == "skipped"


def test_a_resume_outranks_entries_whose_states_are_lost(run_folder, store):
    store.put_entry("run", Entry(1, "failed", attempt=5))
    resumed(run_folder).put_entry("run", Entry(1, "stored", attempt=1))
    assert fates(store)[1] == "stored"


def test_a_superseded_store_writes_nothing(run_folder, store):
    old = resumed(run_folder)
    record = old.record("run")
    resumed(run_folder, 2)
    before = {path: path.read_bytes() for path in run_folder.rglob("*") if path.is_file()}
    output = record.outputs[0]
    for write in (
        lambda: old.put_entry("run", Entry(0, "failed", attempt=1)),
        lambda: old.put_record(replace(record, software={})),
        lambda: old.put(PartKey("run", output, 0, 0), np.zeros(output.shape, output.dtype)),
    ):
        with pytest.raises(SupersededError):
            write()
    assert {path: path.read_bytes() for path in run_folder.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("what", ["entry", "record"])
def test_a_write_that_was_frozen_after_its_check_is_lost(run_folder, store, monkeypatch, what):
    old = resumed(run_folder)
    record, check = old.record("run"), old._require_own_attempt

    def check_and_freeze(run_id):
        check(run_id)
        resumed(run_folder, 2)

    monkeypatch.setattr(old, "_require_own_attempt", check_and_freeze)
    write = {
        "entry": lambda: old.put_entry("run", Entry(0, "failed", attempt=1)),
        "record": lambda: old.put_record(replace(record, software={})),
    }[what]
    with pytest.raises(delta.DeltaError):
        write()
    assert (store.record("run"), fates(store)[0]) == (record, "stored")
    assert store.find_damage("run") == []


@pytest.mark.slow
def test_zarr_reads_and_checks_large_shards_that_were_written_directly(tmp_path, monkeypatch):
    direct, write_direct = [], files._aligned_buffers
    monkeypatch.setattr(
        files, "_aligned_buffers", lambda blocks: direct.append(write_direct(blocks)) or direct[-1]
    )
    source, samples = noise_source(tmp_path, 50, 10_000, 10_000)
    run = stored_run(tmp_path, source, analysis=[{"kind": "cross_spectrum"}])
    assert max(sum(map(len, buffers)) for buffers in direct) > 0.99 * run["cross_spectrum"].nbytes

    for name, expected in [("samples", samples[None]), ("cross_spectrum", run["cross_spectrum"])]:
        folder = tmp_path / f"runs/run/{name}.zarr/{name}"
        np.testing.assert_array_equal(zarr.open_array(folder)[:], expected)
        flip(folder / "c.0.0.0", 1_500_000)
        with pytest.raises(ValueError, match="checksum"):
            zarr.open_array(folder)[:]


def test_names_are_in_the_attributes_for_readers_without_text_arrays(run_folder):
    def attributes(name):
        return json.loads((run_folder / f"{name}.zarr/zarr.json").read_text())["attributes"]

    coherence = delta.open_run(run_folder)["coherence"]
    assert attributes("samples")["channel_names"] == ["0", "1", "2"]
    for end in ("ref", "cmp"):
        assert attributes("coherence")[f"{end}_names"] == coherence[end].values.tolist()
