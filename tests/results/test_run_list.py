"""Listing runs, and finding them by their modes and events."""

import json
import shutil
from contextlib import closing

import pandas as pd
import pymongo
import pytest
from msgspec.structs import replace

import delta
from delta.bench.run_list import copy_run
from delta.results import run_list
from delta.results.verify import verify_run
from delta.storage import store_at
from delta.storage.record import State
from tests.support.harm import flip_bit, halve, keep_lines, shard
from tests.support.planted import planted_run

pytestmark = pytest.mark.slow

SHOTS = {"quiet": (None, False), "mode": (8e3, False), "both": (8e3, True), "fast": (20e3, True)}


def store_shots(folder, **settings):
    for name, planted in SHOTS.items():
        planted_run(folder, name, *planted, **settings).close()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shots")
    store_shots(folder)
    return folder / "runs"


@pytest.fixture
def runs(original, tmp_path):
    """A copy whose files all have new times of modification."""
    return shutil.copytree(original, tmp_path / "runs", copy_function=shutil.copy)


@pytest.fixture(params=["in full", "by overview"])
def either_way(request, monkeypatch):
    if request.param == "by overview":
        monkeypatch.setattr(run_list, "MAX_RUNS_READ_IN_FULL", 0)


@pytest.fixture
def read_in_full(monkeypatch):
    """The runs whose overview is not enough, in a store that counts as large."""
    names = []
    read = run_list._read
    monkeypatch.setattr(run_list, "MAX_RUNS_READ_IN_FULL", 0)
    monkeypatch.setattr(run_list, "_read", lambda *args: names.append(args[1]) or read(*args))
    return names


def statuses(where):
    return delta.list_runs(where).set_index("id").status.to_dict()


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({}, list(SHOTS)),
        ({"mode_hz": (7e3, 9e3)}, ["mode", "both"]),
        ({"event": "crash"}, ["both", "fast"]),
        ({"mode_hz": [7e3, 9e3], "event": "crash"}, ["both"]),
        ({"mode_hz": (9e3, 19e3)}, []),
        ({"event": "elm"}, []),
    ],
)
def test_the_filters_find_what_was_planted(original, either_way, filters, expected):
    table = delta.list_runs(original, **filters)
    assert table.id.tolist() == expected
    assert table.dtypes.equals(delta.list_runs(original).dtypes)


def test_an_overview_gives_the_same_row_as_the_run(runs, request):
    table = delta.list_runs(runs)
    assert table.n_modes.tolist() == [0, 1, 1, 1]
    assert table.n_crash.tolist() == [0, 0, 1, 1]
    assert table.mode_hz[1:].tolist() == pytest.approx([8e3, 8e3, 20e3], abs=50)
    assert abs(table.started[0] - delta.open_run(runs, "quiet").started) < pd.Timedelta("1s")
    read_in_full = request.getfixturevalue("read_in_full")
    pd.testing.assert_frame_equal(delta.list_runs(runs), table)
    assert read_in_full == []


def test_runs_that_cannot_be_searched_are_named(runs, either_way):
    flip_bit(runs / "mode/overview.json")
    for record in (runs / "quiet").glob("run*.json"):
        halve(record)
    table = delta.list_runs(runs)
    assert table.status.tolist() == ["complete"] * 3 + ["unreadable"]
    assert table.n_modes.isna().tolist() == [True, False, False, True]
    with pytest.warns(UserWarning, match=r"2 runs .* could not be searched \(mode, quiet\)"):
        table = delta.list_runs(runs, mode_hz=(7e3, 9e3))
    assert (table.id.tolist(), table.attrs["not_searched"]) == (["both"], ["mode", "quiet"])


def test_those_of_an_older_method_are_not_used(runs, either_way, monkeypatch):
    for module in ("delta.results.run_list", "delta.results.detections"):
        monkeypatch.setattr(f"{module}.METHOD", "newer")
    with pytest.warns(UserWarning, match="4 runs"):
        assert delta.list_runs(runs, event="crash").empty


def cut_and_verify(folder):
    halve(shard(folder, "auto_power", 1))
    verify_run(store_at(folder.parent), folder.name)


@pytest.mark.parametrize(
    ("harm", "status"),
    [
        (lambda folder: shard(folder, "samples", 1).unlink(), "failed"),
        (lambda folder: shutil.rmtree(folder / "auto_power.zarr"), "failed"),
        (cut_and_verify, "failed"),
        (lambda folder: keep_lines(folder / "ledger.jsonl", 2), "incomplete"),
        (lambda folder: flip_bit(folder / "ledger.jsonl"), "incomplete"),
        (lambda folder: flip_bit(folder / "state.json"), "incomplete"),
        (lambda f: store_at(f.parent).take_over(f.name, State.now("running", None, 1)), "running"),
    ],
)
def test_a_run_that_has_changed_is_read_in_full(runs, read_in_full, harm, status):
    harm(runs / "both")
    assert statuses(runs) == dict.fromkeys(SHOTS, "complete") | {"both": status}
    assert read_in_full == ["both"]


@pytest.mark.parametrize(
    ("filters", "cause"),
    [
        ({"event": "elms"}, "elm"),
        ({"mode_hz": (9e3, 7e3)}, "mode_hz"),
        ({"mode_hz": 8e3}, "mode_hz"),
    ],
)
def test_a_wrong_filter_is_refused(original, filters, cause):
    with pytest.raises(delta.InputError, match=cause):
        delta.list_runs(original, **filters)


def test_an_empty_store_has_the_same_columns(original, tmp_path):
    assert delta.list_runs(tmp_path).columns.equals(delta.list_runs(original).columns)


def test_the_command_takes_the_filters(runs, launch):
    (runs / "fast/overview.json").unlink()
    words = "runs", runs, "--mode-hz", 7e3, 9e3, "--event", "crash"
    command = launch.delta(*words, "--json").ends_with(0, "could not be searched (fast)")
    (listed,) = json.loads(command.out)
    assert (listed["run_id"], listed["events"]["crash"]) == ("both", 1)
    assert " 8 kHz  1 crash " in launch.delta(*words).ends_with(0).out


def test_mongodb_is_listed_by_its_overviews(tmp_path, mongo_uri, read_in_full, stop):
    storage = {
        "backend": "mongo",
        "uri": mongo_uri,
        "datastore": "files",
        "path": tmp_path / "runs",
    }
    store_shots(tmp_path, storage=storage)
    copy_run(tmp_path / "runs", mongo_uri, "both", 1, stop)
    assert delta.list_runs(mongo_uri, (7e3, 9e3), "crash").id.tolist() == ["both", "copy0"]
    assert read_in_full == []

    with pymongo.MongoClient(mongo_uri) as client, closing(store_at(mongo_uri)) as store:
        database = client.get_default_database()
        database.results.delete_one({"run": "both"})
        database.ledger.delete_one({"run": "mode"})
        store.put_state("fast", replace(store.state("fast"), status="failed"))
    changed = {"both": "failed", "mode": "incomplete", "fast": "failed"}
    assert statuses(mongo_uri) == {"quiet": "complete", "copy0": "complete"} | changed
    assert sorted(read_in_full) == sorted(changed)
