"""What `Run.signal`, `spectrogram` and `analyze` give besides numbers, and what they refuse."""

import sys
from textwrap import dedent

import h5py
import numpy as np
import pytest
import scipy.signal
import xarray as xr

import delta
from delta.bench.inline import read_chunks, run_inline
from delta.results import parallel
from delta.results.samples import block_analysis
from delta.sources import open_source
from delta.storage import store_for
from tests.support.oracle import mixed_noise
from tests.support.processes import wait_for
from tests.support.pulsed import SAMPLES, TIME, R, Z, expected_parts, pulsed_run
from tests.support.records import FS, array_source, load, noise_source, stored_run

QUESTIONS = {
    "signal": lambda run, time_s: run.signal(time_s),
    "spectrogram": lambda run, time_s: run.spectrogram("a", time_s),
    "analyze": lambda run, time_s: run.analyze(time_s),
}
every_question = pytest.mark.parametrize("ask", QUESTIONS.values(), ids=QUESTIONS)
SMALL = {"stft": {"nfft": 64}, "analysis": [{"kind": "auto_power"}]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return pulsed_run(tmp_path_factory.mktemp("pulsed"))


@every_question
@pytest.mark.parametrize(
    ("time_s", "message"),
    [
        ((1, 2), "between -0.01 and 0.083 s. This window lies outside the shot"),
        ((-2, -0.01), "outside the shot"),
        ((0.02, 0.03), "in the pause from 0.0103 to 0.05 s"),
        ((1e-6, 2e-6), "between two samples, which are 1e-05 s apart"),
        ((0.066, 0.069), "over the missing chunk 8, between 0.065 and 0.07 s"),
        ([(0, 0.005), (1, 2)], r"time_s \[1.0, 2.0\] holds no samples"),
        ((0.005, 0.001), "time_s"),
        ((0.005, 0.005), "time_s"),
        ((0, np.nan), "time_s"),
        ([], "time_s is an empty list"),
        (np.empty((0, 2)), "time_s is an empty list"),
        (0.005, "time_s"),
        ((0, 0.001, 0.002), "time_s"),
    ],
)
def test_a_bad_window_is_refused(run, ask, time_s, message):
    with pytest.raises(delta.InputError, match=message):
        ask(run, time_s)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda run: run.signal(channels="flap"), "did you mean .?flat"),
        (lambda run: run.spectrogram("flap"), "did you mean .?flat"),
        (lambda run: run.spectrogram(["a", "b"]), "name one channel"),
        (lambda run: run.spectrogram((0, 0.005), "a"), "name one channel first"),
        (lambda run: run.analyze(analyses=None), "analyses cannot have None"),
        (lambda run: run.analyze(ref="flap"), "did you mean .?flat"),
        (lambda run: run.analyze((0, 0.0005)), "50 samples.*nfft 64: lengthen.* use nfft=32"),
        (lambda run: run.spectrogram("a", (0, 0.0001)), "two segments.*lengthen the window$"),
        (lambda run: run.spectrogram("a", nfft=4), "nfft"),
        (lambda run: run.spectrogram("a", band_hz=(6e4, 7e4)), "holds no frequency"),
        (lambda run: run.analyze(analyses="coherense"), "coherence"),
        (lambda run: run.analyze(channels="a"), "channels does not apply"),
        (lambda run: run.analyze(precision="half"), "precision"),
        (lambda run: run.analyze(options=3), "options"),
        (lambda run: run.signal(preprocess=[{"kind": "lowpass", "cutoff_hz": 6e4}]), "Nyquist"),
    ],
)
def test_a_bad_argument_is_refused(run, ask, message):
    with pytest.raises(delta.InputError, match=f"(?i){message}"):
        ask(run)


@every_question
def test_a_warning_about_missing_chunks_points_at_the_caller(run, ask):
    with pytest.warns(UserWarning, match="missing chunk 8, between 0.065 and 0.07 s") as caught:
        result = ask(run, (0.06, 0.075))
    assert [warning.filename for warning in caught] == [__file__]
    assert result.attrs["missing"] == "chunk 8"


@every_question
def test_the_attributes_say_what_was_used_and_can_be_saved(run, ask, tmp_path):
    result = ask(run, [(-1, -0.005), (0.051, 0.06)])
    assert result.attrs["time_s"] == pytest.approx((-0.01, 0.06))
    assert (result.run, result.source, result.n_windows) == ("run", "samples", 2)
    assert result.attrs["cut"] == "to the recording, from -0.01 to 0.083 s"
    result.to_netcdf(tmp_path / "saved.nc")
    with xr.open_dataset(tmp_path / "saved.nc") as saved:
        assert all(each.attrs["units"] and each.attrs["run"] for each in saved.values())
        assert saved.R.units == saved.z.units == "m"


@every_question
def test_a_result_that_cannot_fit_in_memory_is_refused(run, ask, monkeypatch):
    monkeypatch.setattr(parallel, "available_memory", lambda: 1000)
    with pytest.raises(delta.InputError, match=r"of memory is free: choose .*shorter time_s"):
        ask(run, None)


@every_question
def test_a_run_without_samples_says_what_it_lacks(ask, tmp_path):
    source = array_source(tmp_path, mixed_noise(2, 1000), 500, names=["a", "b"])
    run = stored_run(tmp_path, source, storage={"samples": False}, **SMALL)
    with pytest.raises(delta.InputError, match=r"has no samples.*storage.samples true"):
        ask(run, (0, 0.005))


def test_channels_keep_their_order_and_positions(run):
    signal = run.signal(zip([0.001, 0], [0.002, 0.0005], strict=True), ["c", "a"])
    assert signal.channel.values.tolist() == ["c", "a"]
    assert signal.window.values.tolist() == [0] * 100 + [1] * 50
    np.testing.assert_allclose(signal.z, Z[[2, 0]])
    np.testing.assert_allclose(signal[:, 100:], expected_parts(1000, 1050)[0][1][[2, 0]])
    result = run.analyze((0.05, 0.06), ref="c", cmp="a")
    assert (result.ref.item(), result.cmp.item()) == ("c", "a")
    assert (result.R.item(), result.z.item()) == pytest.approx((R[1], Z[1]))


def test_a_channel_that_is_masked_throughout_gives_a_warning(run):
    with pytest.warns(UserWarning, match="channel flat is masked as bad throughout"):
        assert run.spectrogram("flat", (0, 0.005)).isnull().all()


def test_a_nan_spoils_only_the_chunks_whose_filters_reach_it(run):
    def is_spoilt(cutoff_hz):
        steps = [{"kind": "lowpass", "cutoff_hz": cutoff_hz}]
        return run.signal((0.071, 0.072), "nan", preprocess=steps).isnull().all()

    assert is_spoilt(1e3)
    assert not is_spoilt(2e4)


def test_without_masking_only_a_nan_is_left_out(tmp_path):
    source = array_source(tmp_path, SAMPLES[3:, :5000], 500) | {"mask_bad": False}
    run = stored_run(tmp_path, source, **SMALL)
    np.testing.assert_array_equal(run.signal(), SAMPLES[3:, :5000])
    result = run.analyze(analyses="auto_power")
    for row, stop in enumerate((5000, 4500)):
        expected = scipy.signal.welch(SAMPLES[3 + row, :stop].astype(float), FS, nperseg=64)[1]
        np.testing.assert_allclose(result.auto_power[row], expected, rtol=1e-4)
    assert result.segments.values.tolist() == [155, 139]


def test_a_plug_in_gets_the_window_whole(run, tmp_path, monkeypatch):
    code = """
        import delta

        @delta.output(over="channel", unit="s")
        def time_of_peak(chunk, sign):
            return chunk.time[(sign * chunk.signal).argmax(axis=1)]
    """
    (tmp_path / "window_plugin.py").write_text(dedent(code))
    monkeypatch.syspath_prepend(tmp_path)
    arguments = {"analyses": "window_plugin:time_of_peak", "options": {"sign": -1}}
    result = run.analyze((-0.007, 0.008), channels=["flat", "b"], **arguments)
    expected = [np.nan, TIME[300 + SAMPLES[1, 300:1800].argmin()]]
    np.testing.assert_allclose(result.time_of_peak, expected, rtol=1e-6)
    with pytest.raises(delta.InputError, match="one stretch of samples, and time_s has 2"):
        run.analyze((0, 0.06), **arguments)
    monkeypatch.setattr(block_analysis, "MAX_INPUT_BYTES", 1000)
    for each in (arguments, {"analyses": "bicoherence"}):
        with pytest.raises(delta.InputError, match=r"all its input at once.*shorter time_s"):
            run.analyze((-0.007, 0.008), **each)


@pytest.mark.parametrize("normalise", ["none", "window"])
def test_the_runs_normalisation_and_filters_are_the_default(tmp_path, normalise):
    samples = 20 + mixed_noise(2, 3000)
    source = array_source(tmp_path, samples, 500) | {"normalise": normalise}
    expected = samples
    if normalise == "window":
        source["reference_window_s"] = [0, 0.002]
        expected = samples / samples[:, :200].mean(axis=1, keepdims=True) - 1
    run = stored_run(tmp_path, source, preprocess=[{"kind": "decimate", "factor": 4}], **SMALL)

    plain = run.signal((0.00701, 0.022), preprocess=[])
    assert plain.units == {"none": "a.u.", "window": "dx/x"}[normalise]
    np.testing.assert_allclose(plain, expected[:, 701:2200], atol=1e-12)
    decimated = scipy.signal.decimate(expected, 4)[:, 176:550]
    np.testing.assert_allclose(run.signal((0.00701, 0.022)), decimated, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("step", [{"kind": "svd", "rank": 2}, {"kind": "wavelet"}], ids=str)
def test_a_whole_chunk_is_denoised_as_by_the_workers(tmp_path, step):
    source, _ = noise_source(tmp_path, n_samples=3000)
    # A spectrogram is always in double precision, and the wavelets leave bins 110 dB down.
    run = stored_run(tmp_path, source, preprocess=[step], precision="double", **SMALL)
    stored = run["auto_power"].isel(time=1, channel=3)
    result = run.analyze((0.01, 0.02), analyses="auto_power", channels="3")
    np.testing.assert_allclose(result.auto_power[0], stored, rtol=1e-4)
    np.testing.assert_allclose(run.spectrogram("3", (0.01, 0.02)).mean("time"), stored, rtol=1e-4)


@pytest.mark.slow
def test_ecei_is_relative_to_the_windows_mean_without_the_chunks_before_plasma(shot_file, tmp_path):
    source = {"kind": "kstar_ecei", "path": shot_file, "channels": "1204-1205"}
    run = stored_run(tmp_path, source, **SMALL)
    with h5py.File(shot_file) as file:
        volts = file["ECEI/ECEI_GT1205/Voltage"][:] * 1e-4
    volts -= np.median(volts[500:5500])
    with delta.open_shot(shot_file) as shot:
        time = shot.time.values

    signal = run.signal((time[9000], time[43_210]), "1205").squeeze()
    assert signal.units == "dT/T"
    np.testing.assert_array_equal(signal.time, time[9000:43_210])
    assert signal[:1000].isnull().all()
    in_plasma = volts[10_000:43_210]
    np.testing.assert_allclose(signal[1000:], in_plasma / in_plasma.mean() - 1, atol=1e-9)


def test_a_run_in_progress_answers_from_what_is_stored(tmp_path):
    source, samples = noise_source(tmp_path, n_samples=4000)
    config = load(tmp_path, source=source, **SMALL)
    store = store_for(config.storage)
    seen = []

    def ask_between(chunks):
        for index, chunk in enumerate(chunks):
            if index == 0:
                with pytest.raises(delta.InputError, match="no samples so far"):
                    delta.open_run(config.storage.path).signal()
            if index == 3:
                wait_for(lambda: len(store.entries("run")) == 3, "three stored chunks")
                run = delta.open_run(config.storage.path)
                seen.append((run.status, run.signal()))
            yield chunk

    with open_source(config) as opened:
        run_inline(config, opened.header, ask_between(read_chunks(opened)), "run")
    ((status, signal),) = seen
    assert (status, signal.missing) == ("running", "chunk 3")
    np.testing.assert_array_equal(signal, samples[:, :3000])


def test_a_long_question_shows_its_progress(run, monkeypatch, capsys):
    monkeypatch.setattr(parallel, "SHOW_PROGRESS_AFTER_S", -1)
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    assert run.spectrogram("a").fs == FS
    assert "spectrogram 100%" in capsys.readouterr().out


def test_a_spectrogram_keeps_the_quiet_segments_before_a_large_rise(tmp_path):
    level = np.repeat([1e16, 1e19], 2000)
    samples = level * (1 + 1e-4 * mixed_noise(1, 4000))
    run = stored_run(tmp_path, array_source(tmp_path, samples, 1000), **SMALL)
    expected = scipy.signal.spectrogram(samples[0], FS, "hann", 64, 32)[2].T
    peaks = expected.max(axis=1, keepdims=True)
    np.testing.assert_allclose(run.spectrogram(0) / peaks, expected / peaks, atol=1e-6)


def test_spectra_name_their_window_function_and_detrending(run):
    settings = {"time_s": (0, 0.005), "window": ("tukey", 0.25), "detrend": "linear"}
    for result in (run.spectrogram("a", **settings), run.analyze(**settings)):
        assert (result.attrs["window"], result.attrs["detrend"]) == ('["tukey", 0.25]', "linear")
