"""`Run.average`, the maps and `images` against SciPy, for windows that lie anywhere."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import delta
from delta.results.samples import window_reader
from tests.support.oracle import correlation
from tests.support.pulsed import (
    CHUNK,
    EDGES,
    FILTERS,
    NAMES,
    assert_close,
    expected_parts,
    expected_segments,
    pulsed_run,
    seconds,
    storage_in,
    windows,
)
from tests.support.records import FS

pytestmark = pytest.mark.filterwarnings("ignore:.*over the missing chunk")

OWN_NFFT = 64
window_lists = st.lists(windows, min_size=1, max_size=3)


@pytest.fixture(
    scope="module",
    params=["local", *(pytest.param(each, marks=pytest.mark.slow) for each in ("gridfs", "files"))],
)
def run(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pulsed")
    with pulsed_run(folder, storage=storage_in(folder, request, "averages")) as opened:
        yield opened


@pytest.fixture(autouse=True)
def _short_blocks(monkeypatch):
    """Make even these windows take several blocks, and so several threads."""
    monkeypatch.setattr(window_reader, "MAX_BLOCK_LENGTH", 300)


def segments_of(window, name="none", nfft=OWN_NFFT, overlap=0.5, is_stored=False):
    """Return SciPy's spectra of a window's segments, cut as docs/physics.md says."""
    _, process, decimation = FILTERS[name]

    def of(first, stop):
        parts = expected_parts(first, stop, process, decimation)
        return expected_segments(parts, nfft, FS / decimation, overlap)[1]

    first, stop = window
    edges = [first, *(edge for edge in EDGES if first < edge < stop), stop]
    pieces = [piece for piece in pairwise(edges) if expected_parts(*piece)]
    is_whole = [set(piece) <= set(EDGES) for piece in pieces]
    is_long = np.diff(pieces).sum() > 2 * CHUNK
    has_stored = is_stored and any(
        whole and np.diff(piece) > 2 * OWN_NFFT
        for whole, piece in zip(is_whole, pieces, strict=True)
    )
    has_own_settings = (name, nfft, overlap) == ("none", OWN_NFFT, 0.5)
    if pieces and has_own_settings and (all(is_whole) or (is_long and has_stored)):
        return np.concatenate([of(*piece) for piece in pieces], axis=-1)
    return of(first, stop)


def expected_means(segments, ref, cmp):
    """Return S, Sxx, Syy and the number of segments, over those in which both channels are good."""
    X = np.concatenate(segments, axis=-1)
    products = X[ref] * X[cmp].conj()
    is_good = np.isfinite(products)
    counts = is_good.sum(axis=-1)
    means = [
        np.where(is_good, each, 0).sum(axis=-1) * (1 / np.where(counts > 1, counts, np.nan))
        for each in (products, abs(X[ref]) ** 2, abs(X[cmp]) ** 2)
    ]
    return *means, counts[:, 0]


def is_refused(segments, ask):
    """Return whether a window has fewer than two segments, and check that `ask` then says so."""
    if min(each.shape[-1] for each in segments) >= 2:
        return False
    with pytest.raises(delta.InputError, match=r"two segments|missing chunk 8"):
        ask()
    return True


def check_average(found, segments):
    ref, cmp = ([NAMES.index(name) for name in found[end].values] for end in ("ref", "cmp"))
    S, Sxx, Syy, counts = expected_means(segments, ref, cmp)
    assert found.segments.values.tolist() == counts.tolist()
    # The tolerances hold within 40 dB of the peak.
    floor_x, floor_y = (np.maximum(P, 1e-4 * P.max(axis=1, keepdims=True)) for P in (Sxx, Syy))
    assert_close(found.cross_spectrum.values, S, np.sqrt(floor_x * floor_y))
    assert_close(found.ref_power.values, Sxx, floor_x)
    assert_close(found.cmp_power.values, Syy, floor_y)
    norm = np.sqrt(Sxx * Syy)
    assert_close(found.coherence.values, abs(S) / norm, np.sqrt(floor_x * floor_y) / norm)


@settings(max_examples=25)
@given(
    windows=window_lists,
    name=st.sampled_from(list(FILTERS)),
    nfft=st.sampled_from([16, 33, OWN_NFFT]),
    overlap=st.sampled_from([0.5, 0, 0.8]),
)
@example(windows=[[0, 5330], [700, 1700], [4400, 5100]], name="lowpass", nfft=33, overlap=0.5)
@example(windows=[[500, 2530], [3, 5000]], name="none", nfft=OWN_NFFT, overlap=0.5)
@example(windows=[[930, 1400]], name="none", nfft=OWN_NFFT, overlap=0.5)  # One segment is good.
@pytest.mark.slow
def test_all_pairs_with_any_settings(run, windows, name, nfft, overlap):
    def ask():
        time_s = [seconds(window) for window in windows]
        stft = {"nfft": nfft, "overlap": overlap}
        return run.average(time_s, pairs="all", stft=stft, preprocess=FILTERS[name][0])

    segments = [segments_of(window, name, nfft, overlap) for window in windows]
    if not is_refused(segments, ask):
        found = ask()
        assert (found.source, found.sizes["pair"]) == ("samples", 15)
        np.testing.assert_allclose(found.frequency, np.fft.rfftfreq(nfft, FILTERS[name][2] / FS))
        check_average(found, segments)


@settings(max_examples=20)
@given(windows=window_lists)
@example(windows=[[500, 4530]])
@example(windows=[[499, 1499], [499, 1500], [1501, 2529]])
@example(windows=[[3100, 5330], [10, 1730]])
def test_stored_pairs_and_power_with_the_runs_settings(run, windows):
    time_s = np.array([seconds(window) for window in windows])
    segments = [segments_of(window, is_stored=True) for window in windows]
    if is_refused(segments, lambda: run.average(time_s)):
        assert is_refused(segments, lambda: run.power_map(time_s))
        return
    check_average(run.average(time_s, ref=["c", "nan"], cmp="flat"), segments)
    X = np.concatenate(segments, axis=-1)
    power = np.ma.masked_invalid(abs(X[:, 7:20]) ** 2).mean(axis=-1).filled(np.nan)
    expected = power.sum(axis=1) * FS / OWN_NFFT
    assert_close(run.power_map(time_s, (1e4, 3e4)).values[:, 0], expected, expected)


@settings(max_examples=10)
@given(windows=window_lists, ref=st.sampled_from([1, 3]))
@example(windows=[[700, 1900], [4100, 4700]], ref=3)
def test_the_images_and_the_coherence_map(run, windows, ref):
    question = [seconds(window) for window in windows], (0, 1e4)
    options = {"stft": {"nfft": 32}, "preprocess": FILTERS["lowpass"][0]}
    segments = [segments_of(window, "lowpass", 32) for window in windows]
    if is_refused(segments, lambda: run.images(NAMES[ref], *question, **options)):
        return
    in_band = np.arange(17) < 4
    S, Sxx, Syy, _ = expected_means(segments, [ref] * 5, list(range(5)))
    norm = np.sqrt((Sxx @ in_band) * (Syy @ in_band))
    found = run.images(NAMES[ref], *question, **options).isel(column=0)
    coherency = found.coherence * np.exp(1j * found.cross_phase)
    assert_close(coherency.values, S @ in_band * (1 / norm), 1)
    coefficient = correlation(S * in_band, FS, 32).T / (norm * FS / 32)
    assert_close(found.correlation_coefficient.values, coefficient, 1)

    S, Sxx, Syy, _ = expected_means(segments, [0, 1, 2, 3], [1, 2, 3, 4])
    coherence = (abs(S) / np.sqrt(Sxx * Syy))[:, in_band]
    summed = run.coherence_map(*question, **options)
    expected = np.sum(coherence * (coherence > summed.significance.values), axis=1)
    assert_close(summed.values[:, 0], expected, 4)


@pytest.mark.slow
def test_hundreds_of_short_windows_in_any_order(run):
    firsts = np.random.default_rng(0).integers(0, 1900, 300)
    windows = np.column_stack([firsts, firsts + 50])
    found = run.average([seconds(each) for each in windows], pairs="all", stft={"nfft": 32})
    check_average(found, [segments_of(window, nfft=32) for window in windows])
    assert found.n_windows == 300
