"""What averages are read or computed from, what they say about it, and what they refuse."""

import json

import numpy as np
import pytest
import scipy.signal
import xarray as xr

import delta
from delta.results import parallel
from delta.results.samples import sample_spectra
from tests.formats.samples import FORMAT_1
from tests.support.oracle import Oracle, correlation, cross_spectra, mixed_noise
from tests.support.pulsed import FILTERS, pulsed_run
from tests.support.records import FS, array_source, stored_run

SOURCES = {
    "cross_spectrum": {"analysis": ["cross_spectrum"], "processor": {"batch_mb": 0.002}},
    "cross_power": {},
    "summary": {"analysis": ["kurtosis"]},
}
QUESTIONS = {
    "average": delta.Run.average,
    "power_map": delta.Run.power_map,
    "coherence_map": delta.Run.coherence_map,
    "velocity_map": delta.Run.velocity_map,
    "images": lambda run, *ranges, **options: run.images("a", *ranges, **options),
}
every_question = pytest.mark.parametrize("ask", QUESTIONS.values(), ids=QUESTIONS)


@pytest.mark.parametrize("backend", ["local", pytest.param("mongo", marks=pytest.mark.slow)])
@pytest.mark.parametrize("samples", [True, False])
@pytest.mark.parametrize("source", SOURCES)
def test_a_window_is_averaged_by_segment_and_without_bad_chunks(
    tmp_path, request, source, samples, backend
):
    x = mixed_noise(4, 4500) * np.linspace(1, 3, 4500)
    x[1, 2500] = np.nan
    uri = {"uri": request.getfixturevalue("mongo_uri")} if backend == "mongo" else {}
    storage = {"backend": backend, "samples": samples, **uri}
    more = SOURCES[source] | {"storage": storage, "stft": {"nfft": 64}}
    with stored_run(tmp_path, array_source(tmp_path, x, 1000), **more) as run:
        found = run.average((0.01, 0.05), ref="2", cmp="1,3")
    assert (found.source, found.segments.values.tolist()) == (source, [74, 104])
    for i, (cmp, chunks) in enumerate([(1, [1, 3, 4]), (3, [1, 2, 3, 4])]):
        parts = [cross_spectra(x[[2, cmp], 1000 * c :][:, :1000], [0], [1], FS, 64) for c in chunks]
        S, power = (
            np.average(each, 0, [30] * (len(chunks) - 1) + [14])
            for each in zip(*parts, strict=True)
        )
        pair = found.isel(pair=i)
        np.testing.assert_allclose(pair.cross_spectrum, S[0], rtol=1e-3)
        np.testing.assert_allclose(pair.cross_power, np.abs(S[0]), rtol=1e-3)
        np.testing.assert_allclose(pair.coherence, np.abs(S[0]) / np.sqrt(power.prod(0)), atol=1e-4)
        np.testing.assert_allclose(np.exp(1j * pair.cross_phase), S[0] / np.abs(S[0]), atol=1e-3)
        np.testing.assert_allclose(pair.cross_correlation, correlation(S, FS, 64)[0], atol=1e-4)


@pytest.mark.parametrize("samples", [True, False])
def test_coherence_can_be_averaged_at_an_nfft_that_the_summary_lacks(tmp_path, samples):
    x = mixed_noise(200, 4000)
    analysis = [{"kind": "cross_spectrum", "ref": "0", "cmp": "1-2"}]
    more = {"stft": {"nfft": 1024}, "analysis": analysis, "storage": {"samples": samples}}
    run = stored_run(tmp_path, array_source(tmp_path, x, 4000), **more)
    Oracle(x, [0, 0], [1, 2], FS, 1024).check("coherence", run.average().coherence)
    assert run.power_map().nfft == run.coherence_map().nfft == run.summary.nfft < 1024
    if samples:
        found = run.average(ref=5, cmp=6, stft={"nfft": 1024})
        Oracle(x, [5], [6], FS, 1024).check("coherence", found.coherence)
        assert run.power_map((0.001, 0.04)).nfft == 1024


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return pulsed_run(tmp_path_factory.mktemp("pulsed"))


@pytest.fixture(scope="module")
def without_samples(tmp_path_factory):
    analysis = [{"kind": "cross_spectrum", "ref": "a"}]
    folder = tmp_path_factory.mktemp("without_samples")
    return pulsed_run(folder, storage={"samples": False}, analysis=analysis)


@every_question
@pytest.mark.parametrize(
    ("time_s", "options", "message"),
    [
        ((1, 2), {}, "between -0.01 and 0.083 s. This window lies outside the shot"),
        ([(0, 0.005), (0.02, 0.03)], {}, "in the pause from 0.0103 to 0.05 s"),
        ((0.066, 0.069), {}, "over the missing chunk 8, between 0.065 and 0.07 s"),
        ([(0, 0.005), (0, 0.0005)], {}, 'too short for two segments.*stft={"nfft": 32}'),
        ((0.01, 0.0103), {}, "30 samples.*too short for two segments"),
        ([], {}, "time_s is an empty list"),
        (None, {"stft": {"nft": 32}}, "did you mean 'nfft'"),
        (None, {"preprocess": [{"kind": "lowpass", "cutoff_hz": 6e4}]}, "Nyquist"),
    ],
)
def test_a_bad_question_is_refused(run, ask, time_s, options, message):
    with pytest.raises(delta.InputError, match=message):
        ask(run, time_s, **options)


@every_question
def test_the_attributes_say_what_was_used_and_can_be_saved(run, ask, tmp_path):
    options = {"stft": {"nfft": 50, "window": ["kaiser", 8]}, "preprocess": FILTERS["lowpass"][0]}
    with pytest.warns(UserWarning, match="over the missing chunk 8") as caught:
        result = ask(run, [(0.06, 0.075), (-1, 0)], (3e3, 9e3), **options)
    assert [warning.filename for warning in caught] == [__file__]
    result.drop_vars("cross_spectrum", errors="ignore").to_netcdf(tmp_path / "saved.nc")
    open_file = xr.load_dataset if isinstance(result, xr.Dataset) else xr.load_dataarray
    attrs = open_file(tmp_path / "saved.nc").attrs
    assert [*attrs["time_s"], *attrs["band_hz"]] == pytest.approx([-0.01, 0.075, 4e3, 8e3])
    assert [attrs[key] for key in ("source", "n_windows", "nfft")] == ["samples", 2, 50]
    assert (attrs["missing"], json.loads(attrs["window"])) == ("chunk 8", ["kaiser", 8])
    assert json.loads(attrs["preprocess"])[0]["cutoff_hz"] == 1e4
    assert "cut" in attrs


@pytest.mark.parametrize(
    ("time_s", "options", "source"),
    [
        (None, {}, "summary"),
        ((-0.005, 0.005), {"stft": {"nfft": 64}, "preprocess": []}, "summary"),
        ((-0.007, 0.005), {}, "summary+samples"),
        ((-0.007, 0.003), {}, "samples"),
        ((-0.005, 0.005), {"stft": {"overlap": 0}}, "samples"),
        ((-0.005, 0.005), {"analysis": "samples"}, "samples"),
        ((-0.005, 0.005), {"ref": "a", "cmp": "c"}, "samples"),
    ],
)
def test_stored_results_serve_where_they_hold_the_answer(run, time_s, options, source):
    assert run.average(time_s, **options).source == source


def test_a_named_analysis_is_not_silently_replaced(run):
    with pytest.raises(delta.InputError, match="of those pairs: leave out analysis"):
        run.average(ref="a", cmp="c", analysis="summary")
    with pytest.raises(delta.InputError, match="stored with nfft 64"):
        run.average(analysis="summary", stft={"nfft": 32})


def test_an_average_that_cannot_fit_in_memory_is_refused(run, monkeypatch):
    monkeypatch.setattr(parallel, "available_memory", lambda: 1000)
    with pytest.raises(delta.InputError, match="of memory is free: choose fewer pairs"):
        run.average()


def test_the_search_for_modes_warns_of_missing_chunks(run):
    with pytest.warns(UserWarning, match="over the missing chunk 8"):
        assert run.modes((0.06, 0.075)).missing == "chunk 8"


@every_question
def test_a_run_without_samples_takes_whole_chunks_and_says_so(without_samples, ask):
    whole = ask(without_samples, (0, 0.005))
    with pytest.warns(UserWarning, match=r"\[0.001, 0.002\] is taken as \[0, 0.005\]") as caught:
        widened = ask(without_samples, (0.001, 0.002))
    assert [each.filename for each in caught if "is taken" in str(each.message)] == [__file__]
    xr.testing.assert_identical(widened, whole)
    with pytest.warns(UserWarning, match="over the missing chunk 8"):
        ask(without_samples, (0.06, 0.075))
    for options in ({"stft": {"nfft": 32}}, {"preprocess": FILTERS["lowpass"][0]}):
        with pytest.raises(delta.InputError, match=r"has no samples.*storage.samples true"):
            ask(without_samples, None, **options)


def test_a_run_without_samples_names_the_analysis_that_it_lacks(without_samples):
    with pytest.raises(delta.InputError, match=r'add {"kind": "cross_spectrum", "ref": "b"'):
        without_samples.average(ref="b", cmp="nan")
    is_paired = without_samples.images("nan").coherence.notnull()
    assert is_paired.values.ravel().tolist() == [True] + [False] * 4


def test_a_run_of_format_1_warns_when_it_widens_a_window():
    run = delta.open_run(FORMAT_1 / "runs", "ecei")
    with pytest.warns(UserWarning, match=r"no samples.* is taken as \[0, 0.00512\]"):
        assert run.average((0, 0.001)).source == "cross_spectrum"
    with pytest.raises(delta.InputError, match="has format 1, so it has no samples"):
        run.power_map(stft={"nfft": 16})


def test_the_samples_fill_in_the_chunks_and_the_band_that_an_analysis_left_out(tmp_path):
    x = mixed_noise(3, 3000)
    stored = {"kind": "cross_spectrum", "band_hz": [1e4, 2e4], "when": {"time_s": [0.012, 0.018]}}
    source = array_source(tmp_path, x, 1000)
    run = stored_run(tmp_path, source, stft={"nfft": 64}, analysis=[stored])
    chunks = [cross_spectra(each, [2], [0], FS, 64)[0] for each in np.split(x, 3, axis=1)]
    for options, source, expected in [
        ({"band_hz": (1e4, 2e4)}, "cross_spectrum+samples", np.mean(chunks, axis=0)[:, 7:13]),
        ({}, "samples", np.mean(chunks, axis=0)),
        ({"analysis": "cross_spectrum"}, "cross_spectrum", chunks[1][:, 7:13]),
    ]:
        found = run.average(ref="2", cmp="0", **options)
        assert found.source == source
        np.testing.assert_allclose(found.cross_spectrum, expected, rtol=1e-3)


@pytest.mark.parametrize("scales", [(1e-25, 1e-25), (1e25, 1e25), (1e-15, 1e15), (0, 1)], ids=str)
@pytest.mark.slow
def test_no_signal_is_too_large_or_too_small(tmp_path, monkeypatch, scales):
    monkeypatch.setattr(sample_spectra, "_batches", lambda tasks, _threads: [tasks])
    x = mixed_noise(2, 1000) * np.repeat(scales, 500)
    source = array_source(tmp_path, x, 500) | {"mask_bad": False}
    run = stored_run(tmp_path, source, stft={"nfft": 64}, analysis=["coherence"])
    found = run.average([(0, 0.005), (0.005, 0.01)], ref=0, cmp=1, stft={"nfft": 32})
    halves = [cross_spectra(each, [0], [1], FS, 32)[0] for each in np.split(x, 2, axis=1)]
    np.testing.assert_allclose(found.cross_spectrum, np.mean(halves, axis=0), rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "step",
    [{"kind": "decimate", "factor": 4}, {"kind": "svd", "rank": 2}, {"kind": "wavelet"}],
    ids=str,
)
def test_whole_chunks_are_preprocessed_as_by_the_workers(tmp_path, step):
    source = array_source(tmp_path, mixed_noise(4, 3700), 1000)
    more = {"stft": {"nfft": 64}, "preprocess": [step], "analysis": ["cross_spectrum"]}
    run = stored_run(tmp_path, source, **more)
    stored, computed = (run.average(analysis=name) for name in ("cross_spectrum", "samples"))
    assert (stored.source, computed.source) == ("cross_spectrum", "samples")
    error = abs(computed.cross_spectrum - stored.cross_spectrum) / stored.cross_power.max()
    assert (error < 1e-5).all()
    np.testing.assert_allclose(computed.significance, stored.significance)


@pytest.mark.parametrize("analysis", ["cross_spectrum", "summary", "samples"])
def test_a_chunk_in_which_an_unmasked_channel_is_constant_has_no_power(tmp_path, analysis):
    x = mixed_noise(3, 3000)
    x[1, 1000:2000] = 7
    x[2] = 7
    source = array_source(tmp_path, x, 1000) | {"mask_bad": False}
    run = stored_run(tmp_path, source, stft={"nfft": 64}, analysis=["cross_spectrum"])
    chunks = x.reshape(3, 3, 1000)
    f, power = scipy.signal.welch(chunks, FS, nperseg=64)
    power = power.mean(axis=1)
    cross = scipy.signal.csd(chunks[0], chunks[1], FS, nperseg=64)[1].mean(axis=0)
    mean = run.average(pairs="vertical", analysis=analysis)
    coherence = np.abs(cross) / np.sqrt(power[0] * power[1])
    np.testing.assert_allclose(mean.coherence, [coherence, np.nan * f], atol=1e-4)
    np.testing.assert_allclose(run.power_map()[:, 0], power.sum(axis=1) * f[1], rtol=1e-4)
    assert not run.summary.auto_power[1, 1].any()
    assert not run.modes().sizes["mode"]


def test_the_reference_of_images_may_come_from_another_result(run):
    channel = run.power_map().channel[0, 0]
    xr.testing.assert_identical(run.images(channel), run.images(channel.item()))
    with pytest.raises(delta.InputError, match="name one channel first"):
        run.images((0, 0.005))
