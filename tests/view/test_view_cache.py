"""What the cache gives for a run that grows is what a new cache gives for the whole run."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from delta.results.modes.search import find_modes
from delta.results.run import snapshot_of
from delta.view import view_cache
from delta.view.view_cache import ViewCache
from tests.support.oracle import mixed_noise
from tests.support.records import FS, array_source, stored_run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Six chunks of 10 ms, with a tone in the first channel, and the last channel dead."""
    folder = tmp_path_factory.mktemp("cache")
    samples = mixed_noise(3, 6000)
    samples[0] += 9 * np.sin(2 * np.pi * 2e4 * np.arange(6000) / FS)
    samples[2] = 0
    source = array_source(folder, samples, 1000)
    with stored_run(folder, source, stft={"nfft": 128}, analysis=["band_rms"]) as run:
        yield run


def with_chunks(snapshot, *chunks):
    return replace(snapshot, entries={chunk: snapshot.entries[chunk] for chunk in chunks})


def test_the_mode_search_waits_for_a_late_chunk(run):
    snapshot = snapshot_of(run)
    cache = ViewCache()
    so_far, _ = cache.mode_list(with_chunks(snapshot, 0, 1, 2, 4), is_running=True)
    assert so_far.modes[0].end == pytest.approx(0.03)
    assert cache.mode_list(snapshot, is_running=False) == (find_modes(snapshot), False)


def test_the_mode_search_starts_again_when_a_resumed_run_fills_a_gap(run):
    snapshot = snapshot_of(run)
    cache = ViewCache()
    with_gap, _ = cache.mode_list(with_chunks(snapshot, 2, 3, 4, 5), is_running=False)
    assert with_gap.modes[0].start == pytest.approx(0.02)
    assert cache.mode_list(snapshot, is_running=False) == (find_modes(snapshot), False)


def test_the_mean_power_of_the_good_channels_is_computed_once(run):
    snapshot = snapshot_of(run)
    cache = ViewCache()
    early = cache.mean_power(with_chunks(snapshot, 1), list(range(6)))
    assert list(early) == [1]
    spectra = cache.mean_power(snapshot, list(range(6)))
    assert spectra[1] is early[1]
    expected = run.summary.auto_power.isel(channel=[0, 1]).mean("channel")
    assert_allclose(list(spectra.values()), expected, rtol=1e-5, equal_nan=False)


@pytest.mark.parametrize(("limit", "value"), [("MAX_RESULTS", 2), ("MAX_RESULT_BYTES", 1600)])
def test_only_the_results_used_last_are_kept(monkeypatch, limit, value):
    monkeypatch.setattr(view_cache, limit, value)
    cache = ViewCache()
    results = [cache.remember(key, lambda: np.zeros(100)) for key in "abacab"]
    assert results[0] is results[2] is results[4]
    assert results[1] is not results[5]
