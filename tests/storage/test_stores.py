"""One suite for every store."""

import io
import json
import pickle
import shutil
import subprocess
import sys
import time

import gridfs
import numpy as np
import pymongo
import pytest
import xarray as xr
from msgspec.structs import replace

import delta
from delta.analysis.shot_plan import plan_shot
from delta.errors import InputError, StoreError
from delta.results.run_list import summarise_runs
from delta.runtime.machine import Process
from delta.sources import open_source
from delta.storage import PartKey, store_for
from delta.storage.ledger import Entry, Timing
from delta.storage.record import Record, State
from tests.support.records import load, noise_source

# These two are the datastores of MongoDB, and start a server.
GRIDFS = pytest.param("gridfs", marks=pytest.mark.slow)
FILES = pytest.param("files", marks=pytest.mark.slow)
ARRAY_STORES = ["local", GRIDFS, FILES]
with_arrays = pytest.mark.parametrize("backend", ARRAY_STORES)
with_ledger = pytest.mark.parametrize("backend", [*ARRAY_STORES, "null"])


class Case:
    """A store with a run of 4 chunks and 1,891 pairs: two parts, of two blocks of rows each."""

    def __init__(self, folder, storage):
        self.where = storage.get("uri") or storage["path"]
        source, _ = noise_source(folder, 61, 400, 100)
        kinds = ["coherence", "cross_spectrum", "cross_phase", "cross_correlation", "auto_power"]
        analysis = [{"kind": kind} for kind in kinds]
        config = load(
            folder,
            source=source,
            stft={"nfft": 16},
            analysis=analysis,
            storage=storage,
            processor={"batch_mb": 0.3},
        )
        with open_source(config) as opened:
            shot = plan_shot(config, opened.header)
        self.store = store_for(config.storage)
        self.outputs = {output.name: output for output in shot.plan.outputs}
        assert [output.part_rows for output in shot.plan.outputs] == [946] * 4 + [61]
        self.record = Record(
            run_id="first",
            started=time.time(),
            header=replace(shot.header, attributes={"a.b": 1, "$set": "<b>"}),
            config={"dotted.key": 1},
            software={},
            outputs=shot.plan.outputs,
            keeps_arrays=self.store.keeps_arrays,
            segmenting=shot.segmenting,
            summary=[],
            summary_segmenting=shot.summary_segmenting,
        )
        self.store.require_writable()
        self.store.create(self.record, State.now("running"))

    def put(self, name, chunk, run_id="first", entry=None):
        output = self.outputs[name]
        parts = np.random.default_rng(chunk).random((2, *output.shape), np.float32)
        values = parts[0] + 1j * parts[1] if name == "cross_spectrum" else parts[0]
        for part in range(output.n_parts):
            self.store.put(PartKey(run_id, output, chunk, part), values[output.rows(part)])
        self.store.put_entry(run_id, entry or Entry(chunk, "stored"))
        return values


@pytest.fixture
def case(backend, tmp_path, request):
    storage = {"backend": backend, "path": tmp_path / "runs"}
    if backend in ("gridfs", "files"):
        uri = request.getfixturevalue("mongo_uri")
        storage |= {"backend": "mongo", "datastore": backend, "uri": uri}
    case = Case(tmp_path, storage)
    yield case
    case.store.close()


@with_arrays
@pytest.mark.parametrize("name", ["coherence", "cross_spectrum", "auto_power"])
def test_what_was_put_reads_back_and_the_rest_is_nan(case, name):
    values = case.put(name, 2)
    found = delta.open_run(case.where)[name]
    assert found.dtype == values.dtype
    np.testing.assert_array_equal(found[2], values)
    assert found[[0, 1, 3]].isnull().all()
    np.testing.assert_allclose(found.time, [0.0005, 0.0015, 0.0025, 0.0035])
    assert found.segments.values.tolist() == [11] * 4


@with_arrays
def test_any_selection_reads_as_numpy_would(case):
    expected = xr.DataArray([case.put("coherence", chunk) for chunk in range(4)])
    found = delta.open_run(case.where)["coherence"]
    for key in [
        (1, 702, 3),
        (slice(None), 650),
        (slice(None, None, -2), slice(460, 970, 3), slice(2, None)),
        ([3, 0, 0], [1890, 5, 946, 5, 945], [8, 0]),
        (-1, slice(0, 0)),
    ]:
        np.testing.assert_array_equal(found[key], expected[key])


@with_arrays
def test_nothing_is_read_until_it_is_asked_for(case):
    found = delta.open_run(case.where)["coherence"].isel(time=1)
    values = case.put("coherence", 1)
    np.testing.assert_array_equal(found, values)


@with_arrays
def test_a_write_may_be_repeated_from_another_process(case):
    case.put("coherence", 0)
    case.store.close()
    case.store = pickle.loads(pickle.dumps(case.store))
    values = case.put("coherence", 0)
    np.testing.assert_array_equal(delta.open_run(case.where)["coherence"][0], values)


@with_ledger
def test_a_run_is_never_created_twice(case):
    case.store.put_entry("first", Entry(0, "stored"))
    with pytest.raises(InputError, match=r"first is taken.*--run-id"):
        case.store.create(replace(case.record, config={}), State.now("running"))
    run = delta.open_run(case.where, "first")
    assert (run.config, run.counts["stored"]) == ({"dotted.key": 1}, 1)


@with_ledger
def test_one_attempt_takes_over_and_the_one_before_can_write_no_state(case):
    store, second = case.store, State.now("running", attempt=1)
    store.put_entry("first", Entry(0, "failed", "a reason", ["coherence"]))
    assert store.take_over("first", second)
    assert not store.take_over("first", State.now("running", attempt=1))
    store.put_state("first", State.now("failed", "too late"))
    assert (store.state("first"), store.is_latest("first", 0)) == (second, False)
    store.put_entry("first", Entry(0, "stored"))
    assert store.entries("first") == [Entry(0, "stored")]


@pytest.mark.parametrize("backend", ["local"])
def test_taking_over_clears_what_a_kill_left(case):
    run = case.where / "first"
    case.store.put_entry("first", Entry(0, "skipped"))
    with (run / "ledger.jsonl").open("a") as ledger:
        ledger.write('{"chunk": 1, "fa')
    (half := run / "coherence.zarr/coherence/.c.1.0.0.77.partial").write_bytes(b"half")
    case.store.take_over("first", State.now("running", attempt=1))
    case.put("coherence", 2)
    assert [entry.chunk for entry in case.store.entries("first")] == [0, 2]
    assert not half.exists()


@pytest.mark.parametrize("backend", ["local"])
def test_a_run_that_was_killed_while_it_was_created_is_no_run(case):
    shutil.copytree(case.where / "first", half := case.where / ".second.77.partial")
    assert case.store.run_ids() == ["first"]
    case.store.create(replace(case.record, run_id="second"), State.now("running"))
    assert (case.store.run_ids(), half.exists()) == (["first", "second"], False)


@with_arrays
def test_runs_do_not_mix_and_the_latest_is_the_default(case):
    case.store.create(
        replace(case.record, run_id="a-later", started=time.time() + 1), State.now("running")
    )
    case.put("coherence", 0)
    latest = delta.open_run(case.where)
    assert latest.id == "a-later"
    assert latest["coherence"].isnull().all()
    assert [run["run_id"] for run in summarise_runs(str(case.where))] == ["first", "a-later"]


@with_ledger
def test_the_ledger_names_every_chunk(case, monkeypatch):
    # These entries have no arrays, which would count as damage.
    monkeypatch.setattr(type(case.store), "missing_chunks", lambda *_: set())
    stored = Entry(
        2, "stored", bad_channels={"3": ["constant"]}, timings=[Timing("stft", 1, 5, 0.1)]
    )
    failed = Entry(0, "failed", "a reason", ["coherence"])
    run = delta.open_run(case.where)
    for entry in (stored, failed):
        case.store.put_entry("first", entry)
    assert run.status == "running"
    case.store.put_state("first", State.now("incomplete", "a cause"))
    assert (run.status, run.reason) == ("incomplete", "a cause")
    assert run.ledger == [
        failed,
        Entry(1, "missing", "a cause"),
        stored,
        Entry(3, "missing", "a cause"),
    ]
    assert run.counts == {"stored": 1, "skipped": 0, "failed": 1, "missing": 2}
    assert run.channels.reason.sel(channel="3").values.tolist() == ["", "", "constant", ""]
    assert run.source_attributes == {"a.b": 1, "$set": "<b>"}


@with_ledger
def test_a_run_whose_processor_is_gone_is_incomplete(case):
    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        pass
    run, now = delta.open_run(case.where), State.now("running")
    elsewhere = replace(now, processor=Process(ended.pid, "another node"))
    for state, status in [
        (replace(now, processor=replace(now.processor, pid=ended.pid)), "incomplete"),
        (elsewhere, "running"),
        (replace(elsewhere, updated=now.updated - 600), "incomplete"),
    ]:
        case.store.put_state("first", state)
        assert run.status == status


@with_ledger
def test_a_newer_format_is_refused_and_hides_no_other_run(case):
    case.store.create(replace(case.record, run_id="newer", version=99), State.now("running"))
    with pytest.raises(StoreError, match=r"format version 99.*newer release"):
        delta.open_run(case.where, "newer")
    assert [run["status"] for run in summarise_runs(str(case.where))] == ["running", "unreadable"]
    with pytest.warns(UserWarning, match="passed over"):
        assert delta.open_run(case.where).id == "first"


@with_arrays
def test_what_the_ledger_does_not_list_as_stored_reads_as_nan(case):
    failed = Entry(0, "failed", "in one part", ["coherence"])
    case.put("coherence", 0, entry=failed)
    phase = case.put("cross_phase", 0, entry=failed)
    case.put("coherence", 1, entry=failed)
    run = delta.open_run(case.where)
    assert run["coherence"].isnull().all()
    np.testing.assert_array_equal(run["cross_phase"][0], phase)


@with_arrays
def test_a_result_that_was_stored_and_is_gone_does_not_read_as_nan(case):
    case.store.put_entry("first", Entry(1, "stored"))
    with pytest.raises(StoreError, match=r"chunk 1 of coherence .* was stored, and is gone"):
        delta.open_run(case.where)["coherence"].load()


@with_ledger
def test_unknown_names_get_the_nearest(case):
    with pytest.raises(InputError, match="did you mean 'first'"):
        delta.open_run(case.where, "frist")
    with pytest.raises(InputError, match="has no run"):
        delta.open_run(case.where, "../runs/first")
    with pytest.raises(KeyError, match="did you mean 'coherence'"):
        delta.open_run(case.where)["coherense"]


@pytest.mark.parametrize("backend", ["null"])
def test_the_null_store_keeps_no_arrays(case):
    case.put("coherence", 0)
    assert {path.name for path in (case.where / "first").iterdir()} == {
        "run.json",
        "state.json",
        "ledger.jsonl",
    }
    with pytest.raises(InputError, match="null store"):
        delta.open_run(case.where)["coherence"]


@pytest.mark.parametrize("backend", ["local"])
@pytest.mark.parametrize("name", ["coherence", "cross_spectrum", "cross_correlation", "auto_power"])
def test_xarray_opens_a_local_run_without_delta(case, name):
    values = case.put(name, 1)
    with xr.open_zarr(case.where / "first" / f"{name}.zarr", chunks=None) as group:
        found = group[name].load()
    np.testing.assert_array_equal(found[1], values)
    assert found[0].isnull().all()
    ours = delta.open_run(case.where)[name]
    assert (found.dims, found.attrs, set(found.coords)) == (ours.dims, ours.attrs, set(ours.coords))
    for coordinate in ours.coords:
        assert found[coordinate].values.tolist() == ours[coordinate].values.tolist()


@pytest.mark.parametrize("backend", ["local"])
def test_a_half_written_line_is_ignored_and_a_cut_shard_is_not(case):
    case.put("coherence", 0)
    with (case.where / "first/ledger.jsonl").open("a") as ledger:
        ledger.write('{"chunk": 1, "fa')
    run = delta.open_run(case.where / "first")
    assert run.counts["stored"] == 1
    (case.where / "first/coherence.zarr/coherence/c.0.0.0").write_bytes(b"1234")
    with pytest.raises(StoreError, match="cut short"):
        run["coherence"].load()


@pytest.mark.parametrize("backend", [GRIDFS])
def test_mongodb_is_indexed_and_holds_plain_npy(case):
    values = case.put("coherence", 3)
    with pymongo.MongoClient(case.where) as client:
        db = client.get_default_database()
        assert "run_1_analysis_1_chunk_1_part_1" in db.results.index_information()
        assert "run_1_chunk_1" in db.ledger.index_information()
        assert json.loads(db.runs.find_one()["record"])["version"] == 2
        with gridfs.GridFS(db, "arrays").get("first/coherence/000003.1") as file:
            np.testing.assert_array_equal(np.load(io.BytesIO(file.read())), values[946:])


@pytest.mark.parametrize("backend", [GRIDFS])
def test_what_a_killed_upload_left_does_not_block_the_next(case):
    with pymongo.MongoClient(case.where) as client:
        orphan = {"files_id": "first/coherence/000000.0", "n": 0, "data": b"junk"}
        client.get_default_database()["arrays.chunks"].insert_one(orphan)
    values = case.put("coherence", 0)
    np.testing.assert_array_equal(delta.open_run(case.where)["coherence"][0], values)


@with_arrays
def test_arrays_that_are_put_together_may_replace_some_and_add_others(case):
    expected = {name: case.put(name, 1) for name in ("coherence", "cross_spectrum", "auto_power")}
    case.store.put_many(
        [
            (PartKey("first", output, chunk, part), 2 * expected[name][output.rows(part)])
            for chunk in (0, 1)
            for name, output in case.outputs.items()
            if name in expected
            for part in range(output.n_parts)
        ]
    )
    case.store.put_entry("first", Entry(0, "stored"))
    run = delta.open_run(case.where)
    for name, values in expected.items():
        np.testing.assert_array_equal(run[name][:2], [2 * values] * 2)
