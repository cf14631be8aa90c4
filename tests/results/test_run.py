"""`open_run` and `Run` on a small local run: opening, lazy reading, pairs, listing and refusals."""

import pickle
import shutil

import numpy as np
import pytest
import xarray as xr

import delta
from delta.results.cache import SummaryCache
from delta.results.listing import status_rows
from delta.results.run_list import run_row, summarise_runs
from tests.support.oracle import Oracle, mixed_noise
from tests.support.records import FS, array_source, stored_run

SAMPLES = mixed_noise(4, 3500).astype(np.float32)
SAMPLES[3, 1500] = np.nan
KINDS = ["cross_spectrum", "coherence", "cross_phase", "cross_correlation"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    source = array_source(folder, SAMPLES, 1000)
    analysis = [{"kind": kind, "ref": "0"} for kind in KINDS] + ["signal"]
    stored_run(folder, source, "older", stft={"nfft": 64}, analysis=["kurtosis"])
    stored_run(folder, source, "newer", shot=7, stft={"nfft": 64}, analysis=analysis)
    return folder / "runs"


@pytest.fixture
def run(runs):
    return delta.open_run(runs, "newer")


def test_a_run_opens_by_its_id_by_its_folder_or_as_the_latest(runs):
    assert delta.open_run(runs, "older").analyses == ["kurtosis"]
    assert delta.open_run(runs / "older").id == "older"
    assert delta.open_run(runs).id == "newer"
    with pytest.raises(delta.InputError, match=r"no run 'olde'.*older"):
        delta.open_run(runs, "olde")


def test_an_unreadable_run_hides_no_other(runs, tmp_path):
    shutil.copytree(runs, tmp_path / "runs")
    for record in (tmp_path / "runs/newer").glob("run*.json"):
        record.write_text("{")
    with pytest.warns(UserWarning, match="passed over"):
        assert delta.open_run(tmp_path / "runs").id == "older"
    rows = [run_row(summary) for summary in summarise_runs(str(tmp_path / "runs"))]
    assert [(row[0], *row[3:5]) for row in rows] == [
        ("older", "complete", "4/4"),
        ("newer", "unreadable", "-"),
    ]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("ref", "cmp"), [(0, 2), (2, 0)])
def test_a_pair_reads_in_either_order(run, kind, ref, cmp):
    values = run.pair(kind, str(ref), str(cmp))
    assert (values.ref, values.cmp) == (str(ref), str(cmp))
    Oracle(SAMPLES[:, 2000:3000], [ref], [cmp], FS, 64).check(kind, values[2:3])


def test_a_bad_channel_is_flagged_masked_and_reported_for_its_chunk_alone(run):
    assert np.argwhere(run.channels.bad.values).tolist() == [[1, 3]]
    assert np.argwhere(run["coherence"].isnull().any("frequency").values).tolist() == [[1, 3]]
    reason = run.channels.reason[1, 3].item()
    assert dict(status_rows(run))[reason].startswith("3 in ")


def test_a_signal_is_joined_across_chunks_without_the_last_ones_padding(run):
    signal = run["signal"][:3]
    np.testing.assert_allclose(signal.time, np.arange(3500) / FS)
    samples = [3499, 999, 1000, 0]
    np.testing.assert_allclose(signal[:, samples], SAMPLES[:3, samples], atol=1e-6)


def test_a_lazy_result_can_be_pickled_and_indexed_by_points(run):
    lazy = pickle.loads(pickle.dumps(run["coherence"]))
    points = {"time": ("point", [3, 0]), "pair": ("point", [1, 2]), "frequency": ("point", [9, 4])}
    indexers = xr.Dataset(points).variables
    np.testing.assert_array_equal(lazy.isel(indexers), run["coherence"].load().isel(indexers))


@pytest.mark.parametrize(
    ("time_s", "used_s"),
    [(None, (0, 0.035)), ((0.008, 0.026), (0.01, 0.03)), ((0.011, 0.012), (0.01, 0.02))],
)
def test_modes_take_the_chunks_centred_in_a_window_or_else_those_it_touches(run, time_s, used_s):
    assert run.modes(time_s).time_s == pytest.approx(used_s)
    assert run.power_map(time_s).time_s == pytest.approx(time_s or used_s)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run["coherenc"], r"no analysis 'coherenc'.*coherence"),
        (lambda run: run.pair("signal", "0", "1"), r"has no pairs.*sel\(channel"),
        (lambda run: run.pair("coherence", "1", "2"), "not run on the pair 1, 2"),
        (
            lambda run: run.average(ref="1", cmp="3", analysis="cross_spectrum"),
            "no cross-spectra of those pairs",
        ),
        (lambda run: run.power_map((1, 2)), "holds no samples"),
        (lambda run: run.modes(band_hz=(6e4, 7e4)), "holds no frequency"),
    ],
)
def test_a_refusal_names_its_cause(run, call, message):
    with pytest.raises(delta.InputError, match=message):
        call(run)


def test_a_full_cache_drops_the_least_recently_used_array():
    cache = SummaryCache(max_bytes=160)
    cache.put("first", np.zeros(10))
    cache.put("second", np.zeros(10))
    cache.get("first")
    cache.put("third", np.zeros(10))
    assert [key for key in ("first", "second", "third") if cache.get(key) is None] == ["second"]
