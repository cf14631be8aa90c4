"""A new store is one module and one entry in the table of stores."""

import os
from pathlib import Path

import pytest

import delta
from delta.errors import InputError
from delta.registry.stores import STORES, StoreSpec
from delta.storage import is_run_folder, store_at
from tests.support.records import check_noise_run, noise_source

ENTRY = StoreSpec(
    store_class="toy_store:SqliteStore", default_path="database", marker_file="runs.sqlite"
)
SITECUSTOMIZE = f"""
from delta.registry.stores import STORES, StoreSpec

STORES["sqlite"] = {ENTRY!r}
"""


@pytest.fixture
def toy_store(tmp_path, monkeypatch):
    """Adds the entry here, and in each new process before the config reads the table."""
    here, site = Path(__file__).parent, tmp_path / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(SITECUSTOMIZE)
    for folder in (Path(delta.__file__).parents[1], here, site):
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.syspath_prepend(here)
    monkeypatch.setitem(STORES, "sqlite", ENTRY)


@pytest.mark.slow
@pytest.mark.usefixtures("toy_store")
def test_a_toy_store_carries_a_run(launch, tmp_path):
    source, samples = noise_source(tmp_path)
    config = launch.config(
        source=source,
        stft={"nfft": 64},
        transport={"engine": "BP5"},
        storage={"backend": "sqlite"},
    )
    launch.run(config, "--run-id", "toy", ranks=3).ends_with(0)
    assert [path.name for path in (tmp_path / "database").iterdir()] == ["runs.sqlite"]
    check_noise_run(delta.open_run(tmp_path / "database"), samples)
    assert "8/8" in launch.delta("runs", "database").ends_with(0).out


@pytest.mark.usefixtures("toy_store")
def test_a_marker_file_chooses_the_store_of_a_folder(tmp_path):
    assert type(store_at(tmp_path)).__name__ == "LocalStore"
    (tmp_path / "runs.sqlite").touch()
    assert type(store_at(tmp_path)).__name__ == "SqliteStore"


@pytest.mark.usefixtures("toy_store")
def test_a_scheme_chooses_the_store_of_a_uri(monkeypatch):
    monkeypatch.setitem(
        STORES, "sqlite", StoreSpec(store_class=ENTRY.store_class, uri_schemes=("toy",))
    )
    store = store_at("toy://runs")
    assert (type(store).__name__, store.location) == ("SqliteStore", "toy://runs")
    with pytest.raises(InputError, match="the MongoDB URI is not valid"):
        store_at("unknown://runs").run_ids()


def test_a_marker_file_shows_a_single_runs_folder(tmp_path):
    assert not is_run_folder(tmp_path)
    (tmp_path / "run.json").touch()
    assert is_run_folder(tmp_path)
    assert not is_run_folder("mongodb://" + "x" * 5000)
