"""The modes and events that are stored with a run: reading them, and when they are not trusted."""

import shutil
from contextlib import closing
from pathlib import Path

import pymongo
import pytest
import xarray as xr

import delta
from delta.results import detections, events
from delta.results.modes import search
from delta.results.verify import verify_run
from delta.storage import store_at
from delta.storage.ledger import Entry
from tests.support.harm import flip_bit, halve, repair, shard
from tests.support.planted import CRASH_S, SETTINGS, derive, planted_run, planted_source
from tests.support.records import load

FORMAT_1 = Path(__file__).parents[1] / "formats/format_1"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    planted_run(folder, mode_hz=8e3, has_crash=True)
    return folder / "runs"


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "runs") / "run"


@pytest.fixture
def searches(monkeypatch):
    """The searches that `Run` makes from now on."""
    made = []
    for module, name in ((search, "find_modes"), (events, "find_events")):

        def noting(snapshot, name=name, find=getattr(module, name)):  # noqa: B008
            made.append(name)
            return find(snapshot)

        monkeypatch.setattr(module, name, noting)
    return made


def check_planted(run):
    assert run.modes().frequency[0] == pytest.approx(8e3, abs=50)
    assert run.track(0).frequency.median() == pytest.approx(8e3, abs=50)
    assert run.events().time.values == pytest.approx([CRASH_S], abs=1e-4)


def remedy(where):
    with closing(store_at(where)) as store:
        return verify_run(store, "run").remedy


def test_stored_ones_are_read_and_equal_those_of_a_search(folder, searches):
    run = delta.open_run(folder)
    check_planted(run)
    stored = run.modes(), run.track(0), run.events()
    assert searches == []
    assert derive(folder.parent) is None

    for name in ("detections.json", "overview.json"):
        (folder / name).unlink()
    run = delta.open_run(folder)
    for read, computed in zip(stored, (run.modes(), run.track(0), run.events()), strict=True):
        xr.testing.assert_identical(read, computed)
    assert searches == ["find_modes", "find_events"]
    assert not (folder / "detections.json").exists()


def test_they_are_not_used_once_the_ledger_has_changed(folder):
    run = delta.open_run(folder)
    assert run.events().sizes["event"] == 1
    store_at(folder.parent).put_entry("run", Entry(3, "missing", "it has the crash"))
    assert run.events().sizes["event"] == 0


def test_a_newer_method_finds_them_again(folder, searches, monkeypatch):
    monkeypatch.setattr(detections, "METHOD", "newer")
    check_planted(delta.open_run(folder))
    assert searches == ["find_modes", "find_events"]
    assert derive(folder.parent) == "1 mode (at 8 kHz) and 1 crash"
    check_planted(delta.open_run(folder))
    assert len(searches) == 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["detections.json", "overview.json"])
@pytest.mark.parametrize("harm", [flip_bit, halve, Path.unlink])
def test_damage_to_them_is_named_and_repaired(folder, tmp_path, searches, name, harm):
    harm(folder / name)
    assert verify_run(store_at(folder.parent), "run").parts[0].startswith(f"{name}: ")
    if name == "detections.json" and harm != Path.unlink:
        with pytest.warns(UserWarning, match="stored modes and events are not used"):
            check_planted(delta.open_run(folder))
    repair(load(tmp_path, source=planted_source(tmp_path), **SETTINGS))
    assert derive(folder.parent)
    searches.clear()
    run = delta.open_run(folder)
    check_planted(run)
    assert (run.status, remedy(folder.parent), searches) == ("complete", None, [])


@pytest.mark.slow
def test_a_damaged_run_is_searched_again_after_its_repair(folder, tmp_path):
    shard(folder, "auto_power", 2).unlink()
    with pytest.raises(delta.DeltaError, match="status is failed"):
        derive(folder.parent)
    repair(load(tmp_path, source=planted_source(tmp_path), **SETTINGS))
    assert derive(folder.parent) == "1 mode (at 8 kHz) and 1 crash"


@pytest.mark.slow
def test_those_of_another_run_are_refused(folder, tmp_path):
    planted_run(tmp_path, "other", mode_hz=20e3)
    shutil.copy(folder.parent / "other/detections.json", folder)
    with pytest.warns(UserWarning, match="belongs to another run"):
        check_planted(delta.open_run(folder))


def test_nothing_is_written_to_a_run_of_format_1(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "runs/ecei", tmp_path / "ecei")
    before = sorted(folder.iterdir())
    assert derive(tmp_path, "ecei") is None
    assert sorted(folder.iterdir()) == before


@pytest.mark.slow
def test_mongodb_keeps_checks_and_repairs_them(tmp_path, mongo_uri, searches):
    storage = {"backend": "mongo", "uri": mongo_uri}
    with (
        planted_run(tmp_path, mode_hz=8e3, has_crash=True, storage=storage) as run,
        pymongo.MongoClient(mongo_uri) as client,
    ):
        check_planted(run)
        assert (searches, remedy(mongo_uri)) == ([], None)
        database = client.get_default_database()
        document = database.derived.find_one("detections/run")
        database.derived.replace_one(document, {"text": document["text"].replace("crash", "elm")})
        assert remedy(mongo_uri)
        repair(load(tmp_path, source=planted_source(tmp_path), storage=storage, **SETTINGS))
        assert derive(mongo_uri)
        assert (run.status, remedy(mongo_uri)) == ("complete", None)

        # What a deleted run has left is no damage to the next one of its name.
        for name in ("runs", "ledger", "results", "arrays.files", "arrays.chunks"):
            database[name].delete_many({})
        with planted_run(tmp_path, storage=storage, detect=False) as quiet:
            assert (quiet.modes().sizes["mode"], remedy(mongo_uri)) == (0, None)
