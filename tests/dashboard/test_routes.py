"""The JSON routes and the cache of runs, called directly without a server."""

import base64
import shutil
from contextlib import closing

import numpy as np
import pytest
from numpy.testing import assert_allclose

import delta
from delta.dashboard import run_cache as run_cache_module
from delta.dashboard.plotly_figure import plotly_figure
from delta.dashboard.routes import (
    get_briefing,
    get_events,
    get_frame,
    get_modes,
    get_run,
    get_runs,
    get_views,
)
from delta.dashboard.run_cache import MAX_OPEN_RUNS, RunCache
from delta.errors import InputError, NoSuchRunError
from delta.results.modes import search
from delta.results.parallel import stopped_by
from delta.runtime.stop import Stop
from delta.storage import store_at
from delta.view import view_cache
from delta.view.catalogue import NEEDS, VIEWS
from delta.view.context import ViewContext
from delta.view.panels import Curve, Panel
from tests.support.oracle import mixed_noise
from tests.support.planted import CRASH_S, planted_run
from tests.support.records import FS, array_source, stored_run

TONE_HZ = 25e3


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A store with one run, `tone`: 30 chunks of four channels, the first of which has a tone."""
    folder = tmp_path_factory.mktemp("routes")
    samples = mixed_noise(4, 30_000)
    samples[0] += 9 * np.sin(2 * np.pi * TONE_HZ * np.arange(30_000) / FS)
    source = array_source(folder, samples, 1000, R=np.ones(4), z=np.arange(4) / 10)
    analysis = ["cross_spectrum", {"kind": "signal", "time_s": [0, 0.02]}]
    stored_run(folder, source, "tone", stft={"nfft": 128}, analysis=analysis).close()
    return folder / "runs"


@pytest.fixture
def run_cache(runs):
    with closing(store_at(str(runs))) as store:
        yield RunCache(store)


def decode(typed_array):
    return np.frombuffer(base64.b64decode(typed_array["bdata"]), typed_array["dtype"])


def test_every_view_becomes_a_figure(run_cache):
    figures = get_views(run_cache, {"run": "tone", "views": ",".join(VIEWS)})
    # test_other_runs.py draws those that need an equilibrium or other runs.
    assert [name for name, figure in figures.items() if figure.get("is_absent")] == list(NEEDS)
    assert all(figures[name]["data"] for name in set(VIEWS) - set(NEEDS))


def test_a_figure_holds_the_runs_numbers(run_cache, runs):
    query = {"run": "tone", "views": "pair_coherence", "ref": "1", "cmp": "3", "time_s": "0,0.1"}
    curve = get_views(run_cache, query)["pair_coherence"]["data"][0]
    with delta.open_run(runs) as run:
        expected = run.average((0, 0.1), ref="1", cmp="3").coherence[0]
    assert_allclose(decode(curve["x"]), expected.frequency / 1e3)
    assert_allclose(decode(curve["y"]), expected, equal_nan=False)


def test_the_status_ignores_and_names_the_options_that_do_not_fit(run_cache):
    status = get_run(run_cache, {"run": "tone", "ref": "2", "time_s": "5,6"})
    assert (status["status"], status["done"], status["n_chunks"]) == ("complete", 30, 30)
    assert (status["ref"], status["cmp"], status["time_s"]) == ("2", "3", None)
    assert list(status["unfit"]) == ["time_s"]


def test_the_search_for_modes_goes_on_from_one_request_to_the_next(run_cache, monkeypatch):
    monkeypatch.setattr(search, "BLOCK_SAMPLES", 5000)
    first, second = (get_modes(run_cache, {"run": "tone"}) for _ in range(2))
    assert (first["is_partial"], second["is_partial"]) == (True, False)
    assert first["choices"][0]["time_s"] == pytest.approx((0, 0.25), abs=0.01)
    mode = second["choices"][0]
    assert mode["time_s"] == pytest.approx((0, 0.3))
    assert mode["band_hz"][0] < TONE_HZ < mode["band_hz"][1]
    assert mode["ref"] == mode["channel"] == "0"


@pytest.mark.parametrize("is_stored", [True, False])
def test_events_are_read_or_else_found_once_the_run_has_ended(tmp_path, monkeypatch, is_stored):
    planted_run(tmp_path, mode_hz=TONE_HZ, has_crash=True, detect=is_stored).close()
    run_cache, query = RunCache(store_at(tmp_path / "runs")), {"run": "run"}
    if is_stored:
        monkeypatch.delattr(view_cache, "find_events")
        monkeypatch.delattr(view_cache.ModeSearch, "update")
    assert get_run(run_cache, query)["has_findings"] == is_stored
    (event,) = get_events(run_cache, query)["choices"]
    assert event["time_s"] == pytest.approx((CRASH_S - 2e-3, CRASH_S + 2e-3), abs=1e-4)
    assert "one crash at 0.07 s" in get_briefing(run_cache, query)["lines"][3]

    monkeypatch.setattr(ViewContext, "is_running", True)
    assert "once the run has ended" in get_events(run_cache, query)["reason"]
    lines = get_briefing(run_cache, query)["lines"]
    assert "a mode at 25 kHz" in lines[1]
    assert "once the run has ended" in lines[2]


@pytest.mark.parametrize(
    ("asked_s", "at_s", "next_s"),
    [
        pytest.param(0.001234, 0.00123, 0.00124, id="within a chunk"),
        pytest.param(0.009992, 0.00999, 0.01, id="at the end of a chunk"),
        pytest.param(0.009998, 0.01, 0.01001, id="nearer to the next chunk"),
        pytest.param(-1, 0, 0.00001, id="before the start"),
    ],
)
def test_a_frame_is_the_nearest_and_names_the_next(run_cache, asked_s, at_s, next_s):
    frame = get_frame(run_cache, {"run": "tone", "analysis": "signal", "at_s": str(asked_s)})
    assert (frame["at_s"], frame["next_s"]) == pytest.approx((at_s, next_s))


def test_a_windows_movie_has_its_samples_and_their_range(run_cache, runs):
    frame = get_frame(run_cache, {"run": "tone", "time_s": "0.1,0.1005", "at_s": "0.100201"})
    assert (frame["at_s"], frame["next_s"]) == pytest.approx((0.1002, 0.10021))
    window = np.load(runs.parent / "array.npz")["data"][:, 10_000:10_050]
    assert_allclose(decode(frame["data"][0]["y"]), window[:, 20])
    limit = np.abs(window).max()
    assert limit < frame["layout"]["yaxis"]["range"][1] < 1.2 * limit


def test_a_filter_that_does_not_fit_is_ignored_and_named(run_cache):
    too_high = '[{"kind": "lowpass", "cutoff_hz": 9e4}]'
    status = get_run(run_cache, {"run": "tone", "preprocess": too_high, "nfft": "64"})
    assert list(status["unfit"]) == ["preprocess"]
    slower = '[{"kind": "decimate", "factor": 10}]'
    status = get_run(run_cache, {"run": "tone", "preprocess": slower, "band_hz": "2e4,3e4"})
    assert (list(status["unfit"]), status["nyquist_hz"]) == (["band_hz"], 5000)


def test_a_request_that_is_stopped_ends_and_leaves_nothing_in_the_cache(run_cache):
    query = {"run": "tone", "views": "pair_power", "nfft": "64"}
    with closing(Stop()) as stop, stopped_by(stop):
        stop.trip(ConnectionAbortedError())
        with pytest.raises(ConnectionAbortedError):
            get_views(run_cache, query)
    assert get_views(run_cache, query)["pair_power"]["note"].endswith("936 segments")


def test_the_first_frame_follows_the_last(run_cache):
    frame = get_frame(run_cache, {"run": "tone", "at_s": "99"})
    assert (frame["next_s"], frame["at_s"]) == frame["span_s"]


@pytest.mark.parametrize(
    ("query", "error", "phrase"),
    [
        ({}, InputError, "run is missing"),
        ({"run": "other"}, NoSuchRunError, "no run 'other'"),
        ({"run": "tone", "reff": "1"}, InputError, "did you mean 'ref'"),
        ({"run": "tone", "at_s": "soon"}, InputError, "at_s=2.5"),
        ({"run": "tone", "views": "fate"}, InputError, "did you mean 'fates'"),
    ],
)
def test_a_bad_query_says_why(run_cache, query, error, phrase):
    with pytest.raises(error, match=phrase):
        get_views(run_cache, query)


def test_the_list_follows_the_store_and_only_the_latest_runs_stay_open(runs, tmp_path, monkeypatch):
    def statuses():
        return {run["run_id"]: run["status"] for run in get_runs(cache, {})["runs"]}

    run_ids = [f"copy{i}" for i in range(MAX_OPEN_RUNS + 1)]
    for run_id in run_ids:
        shutil.copytree(runs / "tone", tmp_path / run_id, ignore=shutil.ignore_patterns("c"))
    with closing(store_at(str(tmp_path))) as store:
        cache = RunCache(store)
        view_caches = [cache.open(run_id)[1] for run_id in run_ids]
        assert cache.open(run_ids[1])[1] is view_caches[1]
        assert cache.open(run_ids[0])[1] is not view_caches[0]

        record = tmp_path / "copy0/run.json"
        original = record.read_bytes()
        record.write_text("{")
        record.with_name("run.copy.json").unlink()
        assert statuses() == dict.fromkeys(run_ids, "complete") | {"copy0": "unreadable"}
        record.write_bytes(original)
        shutil.rmtree(tmp_path / "copy1")
        monkeypatch.setattr(run_cache_module, "RECHECK_AFTER_S", np.inf)
        assert statuses()["copy0"] == "unreadable"
        assert "copy1" not in statuses()
        monkeypatch.setattr(run_cache_module, "RECHECK_AFTER_S", -1)
        assert statuses()["copy0"] == "complete"


def test_text_is_escaped_for_plotly_but_not_for_the_page():
    curve = Curve(np.zeros(1), np.zeros(1), "<b>", style="dot", tooltips=["a & b"])
    figure = plotly_figure(Panel(title="<i>", x_label="<u>", y_label="", layers=[curve]))
    assert (figure["title"], figure["key"][0]["label"]) == ("<i>", "<b>")
    (trace,) = figure["data"]
    assert (trace["name"], trace["hovertext"]) == ("&lt;b&gt;", ["a &amp; b"])
    assert figure["layout"]["xaxis"]["title"]["text"] == "&lt;u&gt;"
