"""A new analysis family is one module and one entry in the table of families."""

import importlib
import os
from pathlib import Path

import numpy as np
import pytest
from scipy import signal

import delta
from delta.analysis.families.base import InputForm
from delta.analysis.resume import find_run_to_resume
from delta.config.schema import config_schema
from delta.registry.analyses import FAMILIES, FamilySpec, KindSpec
from delta.storage import store_at
from tests.support.records import FS, load, noise_source, stored_run

ENTRY = FamilySpec(
    batch_class="toy_family:QuantileBatch",
    kinds={"quantiles": KindSpec(unit="{}", over="channel", settings=("options",))},
)
SITECUSTOMIZE = f"""
from delta.registry.analyses import FAMILIES, FamilySpec, KindSpec

FAMILIES["toy"] = {ENTRY!r}
"""
STFT = {"nfft": 64}


@pytest.fixture(autouse=True)
def _toy_family(tmp_path, monkeypatch):
    """Add the entry here, and in each new process before the config reads the table."""
    here = Path(__file__).parent
    site = tmp_path / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(SITECUSTOMIZE)
    for folder in (Path(delta.__file__).parents[1], here, site):
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.syspath_prepend(here)
    monkeypatch.setitem(FAMILIES, "toy", ENTRY)


def chunk_quantiles(samples, shares):
    """Return the quantiles of each chunk of 1,000 samples, as (time, channel, share)."""
    return np.quantile(samples.reshape(len(samples), -1, 1000), shares, axis=2).T


@pytest.mark.slow
@pytest.mark.parametrize("arrays", ["auto", "mpi"])
def test_a_toy_family_carries_a_run_on_mpi_ranks(launch, tmp_path, arrays):
    source, samples = noise_source(tmp_path)
    config = launch.config(
        source=source,
        stft=STFT,
        transport={"engine": "BP5"},
        processor={"arrays": arrays},
        analysis=["coherence", {"kind": "quantiles", "options": {"shares": [0.1, 0.9]}}],
    )
    launch.run(config, ranks=3).ends_with(0)
    run = delta.open_run(tmp_path / "runs")
    np.testing.assert_allclose(run["quantiles"], chunk_quantiles(samples, [0.1, 0.9]), rtol=1e-5)


def test_it_is_filtered_divided_into_parts_and_read_without_its_entry(tmp_path, monkeypatch):
    source, samples = noise_source(tmp_path)
    stored_run(
        tmp_path,
        source,
        stft=STFT,
        preprocess=[{"kind": "lowpass", "cutoff_hz": 2e4}],
        processor={"batch_mb": 25e-6},
        analysis=[{"kind": "Quantiles", "channels": "4,0,2", "when": {"time_s": [0.025, 1]}}],
    ).close()
    monkeypatch.delitem(FAMILIES, "toy")

    (output,) = store_at(tmp_path / "runs").record("run").outputs
    assert output.n_parts == 2
    found = delta.open_run(tmp_path / "runs")["quantiles"]
    assert (found.dims, found.units) == (("time", "channel", "share"), "a.u.")
    filtered = signal.sosfiltfilt(signal.butter(5, 2e4, output="sos", fs=FS), samples[[4, 0, 2]])
    expected = chunk_quantiles(filtered, [0.25, 0.5, 0.75])
    np.testing.assert_allclose(found[2:], expected[2:], atol=1e-4 * filtered.std())
    assert found[:2].isnull().all()


def test_delta_analyze_offers_it(tmp_path):
    _, samples = noise_source(tmp_path)
    found = delta.analyze(
        samples, FS, analyses=["quantiles", "coherence"], options={"shares": [0.05]}
    )
    np.testing.assert_allclose(found["quantiles"], np.quantile(samples, [0.05], axis=1).T, 1e-5)
    assert found["share"].values.tolist() == [0.05]


def test_a_run_is_resumed_only_with_the_same_options(tmp_path):
    source, _ = noise_source(tmp_path, n_samples=1000)
    stored_run(tmp_path, source, stft=STFT, analysis=["quantiles"]).close()
    store = store_at(tmp_path / "runs")
    same = load(tmp_path, source=source, stft=STFT, analysis=["quantiles"])
    assert find_run_to_resume(store, "run", same).run_id == "run"
    analysis = [{"kind": "quantiles", "options": {"shares": [0.5]}}]
    changed = load(tmp_path, source=source, stft=STFT, analysis=analysis)
    with pytest.raises(delta.InputError, match=r"was begun with analysis\[0\].options.shares"):
        find_run_to_resume(store, "run", changed)


def test_the_schema_lists_it():
    assert (
        "quantiles"
        in config_schema()["$defs"]["AnalysisSettings"]["properties"]["kind"]["examples"]
    )


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"kind": "quantile"}, "did you mean 'quantiles'"),
        ({"band_hz": [1e3, 2e3]}, r"analysis\[0\].band_hz does not apply to quantiles"),
        ({"ref": "0"}, "ref does not apply to quantiles.*channels, options, when"),
        ({"options": {"share": [0.5]}}, r"analysis\[0\].options do not fit.*it takes shares"),
        ({"options": {"shares": ["half"]}}, "options do not fit quantiles"),
        ({"name": "share"}, "name 'share' is that of an axis"),
    ],
)
def test_its_settings_are_checked(tmp_path, entry, message):
    source, _ = noise_source(tmp_path)
    with pytest.raises(delta.InputError, match=message):
        stored_run(tmp_path, source, stft=STFT, analysis=[{"kind": "quantiles"} | entry])


def test_reading_an_undeclared_input_fails_in_memory_as_in_a_run(tmp_path, monkeypatch):
    batch_class = importlib.import_module("toy_family").QuantileBatch
    monkeypatch.setattr(batch_class, "input_form", InputForm.SPECTRA)
    source, samples = noise_source(tmp_path, n_samples=1000)
    with pytest.raises(TypeError, match="input_form"):
        delta.analyze(samples, FS, 64, analyses="quantiles")
    (entry,) = stored_run(tmp_path, source, stft=STFT, analysis=["quantiles"]).ledger
    assert (entry.fate, entry.failed_analyses) == ("failed", ["quantiles"])
    assert "input_form" in entry.reason
