"""Damage to a run in MongoDB is noticed, named and repaired, and a moved folder is no damage."""

import datetime
import pickle
import random
import shutil
from contextlib import closing, suppress

import bson
import numpy as np
import pymongo
import pytest
from msgspec.structs import replace

import delta
from delta.errors import DamageError, DeltaError, StoreError, SupersededError
from delta.results.run import Run
from delta.results.run_list import summarise_runs
from delta.storage import PartKey, store_at
from delta.storage.ledger import Entry
from delta.storage.mongo.store import MongoStore
from delta.storage.record import State
from tests.formats.samples import FORMAT_1, restore_database
from tests.storage.test_stores import Case

pytestmark = pytest.mark.slow

N_MUTATIONS = 25
PART = "first/coherence/000001.0"
in_both = pytest.mark.parametrize("datastore", ["gridfs", "files"])
in_files = pytest.mark.parametrize("datastore", ["files"])
in_gridfs = pytest.mark.parametrize("datastore", ["gridfs"])


@pytest.fixture
def case(datastore, mongo_uri, tmp_path):
    """Return a `Case` with coherence in chunks 0 and 1. `key`, `file` and PART are of chunk 1."""
    root = tmp_path / "arrays"
    storage = {"backend": "mongo", "uri": mongo_uri, "datastore": datastore, "path": root}
    case = Case(tmp_path, storage)
    case.put("coherence", 0)
    case.values = case.put("coherence", 1)
    case.key = PartKey("first", case.outputs["coherence"], 1, 0)
    case.root, case.file = root, root / f"{PART}.npy"
    with closing(case.store), pymongo.MongoClient(mongo_uri) as client:
        case.db = client.get_default_database()
        yield case


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 4]) + data[position + 1 :]


def read_chunk(where):
    with delta.open_run(where, "first") as run:
        return run["coherence"][1].values


def take_over(store, attempt=1):
    assert store.take_over("first", State.now("running", attempt=attempt))


def faults_of(case, datastore):
    """Return each fault by name, with whether reading and whether the quick listing notice it."""
    db, result, piece = case.db, {"_id": PART}, {"files_id": PART}

    def set_result(**fields):
        return lambda: db.results.update_one(result, {"$set": fields})

    def change_file(change):
        def apply():
            if datastore == "files":
                case.file.write_bytes(change(case.file.read_bytes()))
            else:
                data = change(db.arrays.chunks.find_one(piece)["data"])
                db.arrays.chunks.update_one(piece, {"$set": {"data": data}})

        return apply

    faults = {
        "value": (change_file(lambda data: flipped(data, 4100)), True, False),
        "end": (change_file(lambda data: flipped(data, len(data) - 1)), True, False),
        "header": (change_file(lambda data: flipped(data, 22)), datastore == "gridfs", False),
        "cut": (change_file(lambda data: data[:-1]), True, datastore == "files"),
        "no document": (lambda: db.results.delete_one(result), True, True),
        "offset": (set_result(offset=4092), True, True),
        "chunk": (set_result(chunk=3), True, True),
        "path": (set_result(path="../elsewhere.npy"), True, True),
    }
    if datastore == "files":
        other = case.file.with_name("000000.0.npy")
        return faults | {
            "no file": (case.file.unlink, True, True),
            "another chunk's": (lambda: shutil.copy(other, case.file), True, False),
        }
    return faults | {
        "no piece": (lambda: db.arrays.chunks.delete_one(piece), True, True),
        "no description": (lambda: db.arrays.files.delete_one(result), False, True),
    }


@in_both
def test_a_damaged_array_is_never_read_and_storing_it_again_repairs_it(case, datastore):
    store, key = case.store, case.key
    for name, (strike, is_read, is_listed) in faults_of(case, datastore).items():
        strike()
        with pytest.raises(DamageError, match="chunk 1 of coherence in run first is damaged"):
            store.check(key)
        assert store.missing_chunks("first", key.output, [0, 1]) == ({1} if is_listed else set())
        if is_read:
            with pytest.raises(StoreError, match="chunk 1 of coherence"):
                read_chunk(case.where)
        case.put("coherence", 1)
        store.check(key)
        assert store.missing_chunks("first", key.output, [0, 1, 2]) == {2}, name
        np.testing.assert_array_equal(read_chunk(case.where), case.values)


@in_both
def test_a_read_of_one_row_or_of_a_part_of_it_is_checked(case, datastore):
    strike, _, _ = faults_of(case, datastore)["value"]
    strike()
    with pytest.raises(DamageError, match="checksum"):
        case.store.get(case.key, range(1))
    with pytest.raises(DamageError, match="checksum"):
        case.store.get_samples([case.key], range(1), range(1, 2))


@in_files
def test_numpy_opens_a_file_with_its_checksums(case):
    for mode in (None, "r"):
        np.testing.assert_array_equal(np.load(case.file, mmap_mode=mode), case.values[:946])
    assert case.db.results.find_one({"_id": PART})["path"] == f"{PART}.npy"


@in_gridfs
def test_damage_to_the_record_the_state_and_the_ledger_is_found_and_repaired(case):
    store, db = case.store, case.db
    take_over(store)
    record = db.runs.find_one()["record"].replace("coherence", "koherence", 1)
    db.runs.update_one({}, {"$set": {"record": record, "state.status": "complete"}})
    db.ledger.update_one({"chunk": 1}, {"$set": {"attempt": 99}})
    assert [damage.where for damage in store.find_damage("first")] == [
        "document first of runs, field record",
        "document first of runs, field state",
        "document 'first/1' of ledger",
    ]
    assert store.record("first").outputs == case.record.outputs
    assert store.state("first") == State.lost(1)
    assert [entry.chunk for entry in store.entries("first")] == [0]

    take_over(store, 2)
    store.repair("first")
    store.put_entry("first", Entry(1, "stored", attempt=2))
    assert (store.find_damage("first"), len(store.entries("first"))) == ([], 2)

    db.runs.update_one({}, {"$set": {"record": record, "record_copy": 7}})
    with pytest.raises(DamageError, match=r"record of run first .* is damaged"):
        store.record("first")


@in_both
def test_a_superseded_processor_replaces_nothing(case):
    with closing(pickle.loads(pickle.dumps(case.store))) as successor:
        take_over(successor)
        successor.put_entry("first", standing := Entry(1, "stored", attempt=1))
    case.store.put_entry("first", Entry(1, "failed", "too late", ["coherence"]))
    assert standing in case.store.entries("first")
    with pytest.raises(SupersededError):
        case.store.put_record(replace(case.record, software={"delta": "stale"}))
    with pytest.raises(SupersededError):
        case.store.put(case.key, np.zeros_like(case.values[:946]))
    np.testing.assert_array_equal(read_chunk(case.where), case.values)


ODD_VALUES = [
    *(None, True, -1, 2.5, float("nan"), bson.Int64(2**62), "", "{}", "[1]", "../..", "/", b"\xff"),
    *([], [0, 1], {}, {"attempt": "x"}, datetime.datetime(2020, 1, 1), bson.ObjectId(bytes(12))),
    *(bson.Regex("."), bson.Decimal128("1.5"), bson.MaxKey()),
]


def mutated(document, rng):
    """Return the document with one field removed, changed in a character, or replaced."""
    field = rng.choice(list(document))
    value = document[field]
    choice = rng.random()
    if choice < 0.15 and field != "_id":
        return {name: each for name, each in document.items() if name != field}
    if choice < 0.6 and isinstance(value, dict):
        return document | {field: mutated(value, rng)}
    if choice < 0.6 and value and isinstance(value, str):
        at = rng.randrange(len(value))
        return document | {field: value[:at] + rng.choice('07"{/é\0') + value[at + 1 :]}
    return document | {field: rng.choice(ODD_VALUES)}


def malformed_documents(collection):
    """Yield again and again, each time with another of the collection's documents mutated."""
    rng = random.Random(collection.name)
    originals = list(collection.find())
    for _ in range(N_MUTATIONS):
        original = rng.choice(originals)
        collection.delete_one({"_id": original["_id"]})
        with suppress(pymongo.errors.WriteError):  # An id cannot be of every type.
            collection.insert_one(mutated(original, rng))
        yield
        collection.delete_many({})
        collection.insert_many(originals)


@pytest.mark.parametrize(
    ("datastore", "name"),
    [
        *(("files", name) for name in ("runs", "ledger", "results")),
        *(("gridfs", name) for name in ("arrays.chunks", "arrays.files")),
    ],
)
def test_a_malformed_document_gives_the_right_values_or_a_clear_error(case, name):
    n_noticed = 0
    for _ in malformed_documents(case.db[name]):
        case.store.has("first")  # This makes the store forget what it knew of the run.
        try:
            assert {summary["status"] for summary in summarise_runs(case.where)} != {"complete"}
            n_noticed += bool(case.store.find_damage("first"))
            for chunk, part in [(0, 0), (0, 1), (1, 0), (1, 1)]:
                case.store.check(case.key._replace(chunk=chunk, part=part))
            np.testing.assert_array_equal(case.store.get(case.key, range(946)), case.values[:946])
            intact = [Entry(0, "stored"), Entry(1, "stored")]
            assert all(entry in intact for entry in case.store.entries("first"))
        except DeltaError:
            n_noticed += 1
    assert n_noticed > N_MUTATIONS / 2


@pytest.mark.parametrize("name", ["runs", "ledger", "results"])
def test_a_malformed_document_of_format_1_gives_no_traceback(mongo_uri, name):
    restore_database(FORMAT_1 / "mongo/files.json", mongo_uri)
    n_noticed = 0
    with pymongo.MongoClient(mongo_uri) as client:
        for _ in malformed_documents(client.get_default_database()[name]):
            try:
                with closing(store_at(mongo_uri)) as store:
                    run = Run(store, "files")
                    n_noticed += run.counts["stored"] < 2 or bool(store.find_damage("files"))
                    for analysis in run:
                        run[analysis].load()
            except DeltaError:
                n_noticed += 1
    assert n_noticed > 0


@in_files
def test_a_moved_folder_is_no_damage_and_is_read_through_the_uri(case, tmp_path, caplog):
    moved = case.root.rename(tmp_path / "moved here")
    for request in [
        lambda: read_chunk(case.where),
        lambda: case.store.check(case.key),
        lambda: case.store.missing_chunks("first", case.key.output, [1]),
        lambda: take_over(case.store),
    ]:
        with pytest.raises(StoreError, match=r"arrays/first does not exist.*\?path=") as raised:
            request()
        assert not isinstance(raised.value, DamageError)
    assert not case.root.exists()
    with closing(store_at(case.where)) as reader:
        assert reader.missing_chunks("first", case.key.output, [1]) == set()
    assert "?path=FOLDER" in caplog.text
    np.testing.assert_array_equal(read_chunk(f"{case.where}?path={moved}"), case.values)

    with closing(MongoStore(case.where, moved)) as resumed:
        take_over(resumed)
    np.testing.assert_array_equal(read_chunk(case.where), case.values)


@in_files
def test_a_folder_that_is_named_is_the_only_one_read(case, tmp_path):
    with pytest.raises(StoreError, match="copy/first does not exist"):
        read_chunk(f"{case.where}?path={tmp_path / 'copy'}")


@in_files
def test_a_resume_leaves_alone_a_run_of_the_same_name_from_another_database(case, tmp_path):
    with closing(MongoStore(f"{case.where}_other", tmp_path / "other")) as other:
        other.create(replace(case.record, started=1.0), State.now("running"))
    with closing(MongoStore(case.where, tmp_path / "other")) as resumed:
        take_over(resumed)
        resumed.put(case.key, case.values[:946])
    assert not list((tmp_path / "other").rglob("*.npy"))
    with pytest.raises(StoreError, match="belongs to another run"):
        read_chunk(f"{case.where}?path={tmp_path / 'other'}")


@in_files
def test_a_run_that_was_killed_before_it_had_a_folder_can_be_resumed(case):
    shutil.rmtree(case.root)
    case.db.results.delete_many({})
    take_over(case.store)
    case.put("coherence", 1)
    np.testing.assert_array_equal(read_chunk(case.where), case.values)


@in_files
def test_no_name_from_the_database_leads_out_of_the_root(case):
    case.db.runs.insert_one(case.db.runs.find_one() | {"_id": ".."})
    outside = replace(case.key.output, name="../..")
    for key in (case.key._replace(run_id=".."), case.key._replace(output=outside)):
        with pytest.raises(StoreError, match="cannot be a folder's"):
            case.store.put(key, case.values[:946])
