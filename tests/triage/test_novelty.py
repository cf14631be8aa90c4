"""Fitting a model of novelty to stored runs, its file, and its score."""

import json
import pickle

import numpy as np
import pytest

from delta.errors import InputError
from delta.results.training import train
from delta.runtime.stop import Stop
from tests.support.records import array_source, stored_run
from tests.support.triage import CHUNK_SIZE, add_burst, quiet_samples, ranking_of

SETTINGS = {"stft": {"nfft": 128}, "analysis": ["auto_power"]}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A store with two runs to learn from, and a later one that is filtered."""
    folder = tmp_path_factory.mktemp("trained")
    for seed in 1, 2:  # A rare event in a run must not become usual.
        source = array_source(folder, add_burst(quiet_samples(seed), 9, amplitude=3), CHUNK_SIZE)
        stored_run(folder, source, f"r{seed}", **SETTINGS).close()
    filters = [{"kind": "highpass", "cutoff_hz": 5000}]
    stored_run(folder, source | {"max_chunks": 2}, "filtered", preprocess=filters).close()
    return folder / "runs"


@pytest.fixture(scope="module")
def model(store):
    stop = Stop()
    train(str(store), (), stop).save(store.parent / "novelty.npz")
    stop.close()
    return store.parent / "novelty.npz"


def test_the_file_is_plain_arrays_and_names_its_runs(model):
    with np.load(model, allow_pickle=False) as file:
        assert {file[name].dtype.kind for name in file} == {"U", "f"}
        assert json.loads(str(file["fitted_to"]))["runs"] == ["r2", "r1"]


def test_what_the_runs_did_not_have_comes_first(tmp_path, model):
    samples = add_burst(quiet_samples(), 13, amplitude=3)
    samples[:6, 5 * CHUNK_SIZE + 900 :] -= 2
    assert set(ranking_of(tmp_path, samples, {"score": {"model": model}}).order[:2]) == {5, 13}


@pytest.mark.parametrize(
    ("source", "message"),
    [({"channels": "0-7"}, "16 channels, not 8"), ({"chunk_size": 1000}, "2000 samples, not 1000")],
)
def test_a_model_of_another_source_is_refused(tmp_path, model, source, message):
    with pytest.raises(InputError, match=f"{message}: train one"):
        ranking_of(tmp_path, quiet_samples(), {"score": {"model": model}}, source=source)


@pytest.mark.parametrize("fault", ["pickle", "objects", "cut short", "negative", "absent"])
def test_a_file_that_is_no_model_is_refused(tmp_path, model, fault):
    path = tmp_path / "other.npz"
    with np.load(model) as file:
        arrays = dict(file)
    if fault == "pickle":
        path.write_bytes(pickle.dumps(arrays))
    elif fault == "objects":
        np.savez(path, **arrays | {"means": arrays["means"].astype(object)})
    elif fault == "cut short":
        path.write_bytes(model.read_bytes()[:900])
    elif fault == "negative":
        np.savez(path, **arrays | {"deviations": -arrays["deviations"]})
    with pytest.raises(InputError, match=r"is no model .* make one with the command train"):
        ranking_of(tmp_path, quiet_samples(), {"score": {"model": path}})


def test_a_named_run_that_cannot_be_used_is_refused(store, stop):
    with pytest.raises(InputError, match="its summary is of filtered samples"):
        train(str(store), ["r1", "filtered"], stop)
