"""Each step, chunk by chunk, against SciPy and scikit-image on the whole record."""

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal
from skimage.restoration import denoise_wavelet

import delta
from delta.model.channels import Channels
from delta.model.chunkset import ChunkSet
from delta.model.messages import Header
from delta.model.timebase import Span, Timebase
from delta.sources.files.archive import write_archive
from tests.support.oracle import Oracle, mixed_noise, worst_error
from tests.support.records import FS, array_source, stored_run

T = np.arange(10_437) / FS
# With a drift and a line that are far stronger than what most filters keep.
SAMPLES = mixed_noise(11, len(T)) + 500 + 300 * T + 100 * np.sin(2 * np.pi * 23e3 * T)


def butter(order, edges, kind):
    return lambda x: signal.sosfiltfilt(signal.butter(order, edges, kind, output="sos", fs=FS), x)


def elliptic(x):
    return signal.sosfiltfilt(signal.iirdesign(0.1, 0.15, 1, 60, ftype="ellip", output="sos"), x)


STEPS = {
    "bandpass": ({"kind": "bandpass", "band_hz": [5e3, 9e3]}, butter(5, [5e3, 9e3], "bandpass")),
    "many sections": (
        {"kind": "bandpass", "band_hz": [3e3, 12e3], "order": 11},
        butter(11, [3e3, 12e3], "bandpass"),
    ),
    "lowpass": ({"kind": "lowpass", "cutoff_hz": 8e3, "order": 3}, butter(3, 8e3, "lowpass")),
    "rings for chunks": ({"kind": "highpass", "cutoff_hz": 200}, butter(5, 200, "highpass")),
    "bandstop": ({"kind": "bandstop", "band_hz": [2e4, 26e3]}, butter(5, [2e4, 26e3], "bandstop")),
    "notch": (
        {"kind": "notch", "frequency_hz": 23e3, "width_hz": 500},
        lambda x: signal.filtfilt(*signal.iirnotch(23e3, 46, FS), x),
    ),
    "iir": (
        {"kind": "iir", "options": {"wp": 0.1, "ws": 0.15, "gpass": 1, "gstop": 60}},
        elliptic,
    ),
    "decimate": ({"kind": "decimate", "factor": 4}, lambda x: signal.decimate(x, 4)),
}


def run_of(folder, samples, preprocess, chunk_size=1000, analysis=("signal",), **more):
    source = array_source(folder, samples, chunk_size)
    source |= more.pop("source", {})
    more = {"preprocess": preprocess, "stft": {"nfft": 64}, "analysis": list(analysis)} | more
    return stored_run(folder, source, **more)


@pytest.mark.parametrize(
    "dtype", ["i2", *(pytest.param(dtype, marks=pytest.mark.slow) for dtype in ("f4", "f8"))]
)
@pytest.mark.parametrize("name", STEPS)
def test_chunks_are_filtered_as_the_whole_record_is(tmp_path, name, dtype):
    (step, whole), samples = STEPS[name], (SAMPLES * 20).astype(dtype)
    found = run_of(tmp_path, samples, [step])["signal"]
    assert worst_error(found, whole(samples.astype(float))) < 1e-3
    np.testing.assert_allclose(found.time, T[:: step.get("factor", 1)], atol=1e-12)


def test_steps_run_in_order_and_the_spectra_follow(tmp_path):
    (decimate, first), (band, _) = STEPS["decimate"], STEPS["bandpass"]
    analysis = ["signal", "cross_spectrum", {"kind": "signal", "name": "slow", "decimate": 2}]
    run = run_of(tmp_path, SAMPLES, [STEPS["notch"][0], decimate, band], 2000, analysis)
    sos = signal.butter(5, [5e3, 9e3], "bandpass", output="sos", fs=FS / 4)
    expected = signal.sosfiltfilt(sos, first(STEPS["notch"][1](SAMPLES)))
    assert worst_error(run["signal"], expected) < 1e-3
    assert worst_error(run["slow"], signal.decimate(expected, 2)) < 1e-3
    oracle = Oracle(expected[:, 1000:1500], *np.triu_indices(11), FS / 4, 64)
    oracle.check("cross_spectrum", run["cross_spectrum"][2])
    assert run["cross_spectrum"].segments.values.tolist() == [14] * 5 + [2]


def test_no_filter_crosses_a_gap(tmp_path):
    step, whole = STEPS["rings for chunks"]
    spans = [Span(0, 4321, 0.0), Span(4321, len(T) - 4321, 1 + 4321 / FS)]
    channels, timebase = Channels.in_a_line(list("abcdefghijk")), Timebase(FS, 1000, spans)
    header = Header(shot=None, source="", channels=channels, timebase=timebase, dtype="<f8")
    chunks = [SAMPLES[:, c.first_sample :][:, : c.n_samples] for c in timebase.chunks()]
    write_archive(tmp_path / "pulses.h5", header, ChunkSet.below(len(chunks)), chunks.__getitem__)
    found = run_of(tmp_path, SAMPLES, [step], source={"path": "pulses.h5"})["signal"]
    time = T + (np.arange(len(T)) >= 4321)
    expected = np.hstack([whole(part) for part in np.split(SAMPLES, [4321], axis=1)])
    assert worst_error(found, expected) < 1e-3
    np.testing.assert_allclose(found.time, time, atol=1e-9)


@settings(max_examples=25)
@given(st.integers(1, 19), st.integers(40, 700), st.integers(1, 8), st.integers(1, 2))
def test_the_kernel_takes_any_shape(every_build, n_channels, n_samples, order, threads):
    x = mixed_noise(n_channels, n_samples)
    step = {"kind": "lowpass", "cutoff_hz": 2e4, "order": order}
    options = {"analyses": "signal", "precision": "double", "threads": threads}
    found = delta.analyze(x, FS, 8, preprocess=[step], **options)
    assert worst_error(found.signal, butter(order, 2e4, "lowpass")(x)) < 1e-9


def test_a_small_fluctuation_on_a_large_mean_survives_a_lowpass():
    x = 1e19 * (1 + 1e-4 * mixed_noise(3, 4000))
    step, whole = STEPS["lowpass"]
    found = delta.analyze(x, FS, 64, preprocess=[step], analyses="coherence")
    Oracle(whole(x), *np.triu_indices(3), FS, 64).check("coherence", found.coherence)


def test_a_nan_spoils_its_own_channel_nearby_and_is_named(tmp_path):
    samples = SAMPLES.copy()
    samples[3, 4990] = np.nan
    run = run_of(tmp_path, samples, [STEPS["lowpass"][0]])
    flags = {entry.chunk: entry.bad_channels for entry in run.ledger if entry.bad_channels}
    assert flags == {4: {"3": ["not finite"]}, 5: {"3": ["not finite nearby"]}}
    assert run["signal"].isnull().sum("time").values.tolist() == [0] * 3 + [2000] + [0] * 7


@pytest.mark.parametrize("method", ["BayesShrink", "VisuShrink"])
@pytest.mark.parametrize("mode", ["soft", "hard"])
def test_wavelet_denoising_is_scikit_images(method, mode):
    x = mixed_noise(3, 3001) + 5 * np.sign(np.sin(np.arange(3001) / 100))
    step = {"kind": "wavelet", "wavelet": "db5", "levels": 5, "method": method, "mode": mode}
    found = delta.analyze(x, FS, 64, preprocess=[step], analyses="signal").signal
    options = {"wavelet": "db5", "wavelet_levels": 5, "method": method, "mode": mode}
    expected = [denoise_wavelet(row, rescale_sigma=False, **options) for row in x]
    assert worst_error(found, expected) < 1e-5


def test_wavelets_leave_no_seam_between_chunks(tmp_path):
    x = mixed_noise(3, 7000) + 9 * np.sin(np.arange(7000) / 9)
    step = {"kind": "wavelet", "levels": 4, "method": "VisuShrink", "sigma": 1.4}
    # The same threshold for the whole record as for a chunk.
    sigma = 1.4 * np.sqrt(np.log(1001) / np.log(7000))
    options = {"wavelet": "db5", "wavelet_levels": 4, "method": "VisuShrink", "sigma": sigma}
    expected = np.array([denoise_wavelet(row, rescale_sigma=False, **options) for row in x])
    found = run_of(tmp_path, x, [step], 1001)["signal"]
    assert worst_error(found[:, :6006], expected[:, :6006]) < 1e-5


@pytest.mark.parametrize("choice", [{"rank": 2}, {"energy": 0.95}])
def test_the_svd_keeps_the_strongest_patterns_of_the_good_channels(tmp_path, choice):
    noise = np.random.default_rng(0).standard_normal((12, 2000))
    x = 7 + 0.1 * noise + np.sin(np.arange(2000) / 7 + np.arange(12)[:, None])
    x[5, 1500] = np.nan
    found = run_of(tmp_path, x, [{"kind": "svd", **choice}])["signal"][:, 1000:].to_numpy()
    good = np.delete(x[:, 1000:], 5, axis=0)
    U, s, V = np.linalg.svd(good - (mean := good.mean(axis=1, keepdims=True)), False)
    assert worst_error(np.delete(found, 5, axis=0), mean + U[:, :2] * s[:2] @ V[:2]) < 1e-5
    assert np.isnan(found[5]).all()


@pytest.mark.parametrize(
    ("source", "unit"),
    [({}, "dT/T"), ({"reference_window_s": [0.03, 0.055]}, "dT/T"), ({"normalise": "none"}, "V")],
)
def test_normalisation_goes_with_the_filtered_volts(tmp_path, shot_file, source, unit):
    with h5py.File(shot_file) as file:
        volts = file["ECEI/ECEI_GT1204/Voltage"][:] * 1e-4
    volts -= np.median(volts[500:5500])
    source = {"kind": "kstar_ecei", "path": shot_file, "channels": "1204"} | source
    steps = [{"kind": "lowpass", "cutoff_hz": 2e4}]
    found = stored_run(tmp_path, source, preprocess=steps, analysis=["signal"])["signal"]
    smooth = signal.sosfiltfilt(signal.butter(5, 2e4, output="sos", fs=5e5), volts)[40_000:50_000]
    level = volts[25_000:37_500] if "reference_window_s" in source else volts[40_000:50_000]
    expected = smooth if unit == "V" else smooth / level.mean() - 1
    assert worst_error(found[:, 40_000:50_000], [expected]) < 1e-3
    assert found.units == unit


def test_scipys_options_may_be_numbers_that_yaml_leaves_as_text():
    options = {"N": "4", "Wn": ["5e3", "9e3"], "fs": "1e5"}
    steps = [{"kind": "iir", "options": options}]
    found = delta.analyze(SAMPLES, FS, preprocess=steps, analyses="signal").signal
    assert worst_error(found, butter(4, [5e3, 9e3], "bandpass")(SAMPLES)) < 1e-5


def test_a_reference_window_is_refused_where_no_levels_can_travel(tmp_path):
    source = array_source(tmp_path, SAMPLES, 1000) | {"reference_window_s": [0, 0.01]}
    with pytest.raises(delta.InputError, match='"plain" cannot carry the levels'):
        stored_run(tmp_path, source, transport={"protocol": "plain"})
    with pytest.raises(delta.InputError, match=r"no levels.*remove it if the stream is live"):
        delta.open_stream({"source": source}, fs=FS, channels=2)


def test_an_array_can_be_normalised(tmp_path):
    found = run_of(tmp_path, SAMPLES, [], source={"normalise": "chunk"})["signal"][:, :1000]
    part = SAMPLES[:, :1000]
    assert worst_error(found, part / part.mean(axis=1, keepdims=True) - 1) < 1e-5


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"kind": "bandpas"}, "did you mean 'bandpass'"),
        ({"kind": "bandpass"}, r"preprocess\[0\].band_hz is missing"),
        ({"kind": "lowpass", "band_hz": [1, 2]}, "does not apply to lowpass.*cutoff_hz"),
        ({"kind": "bandpass", "band_hz": [0, 9e3]}, "above 0.*lowpass"),
        ({"kind": "lowpass", "cutoff_hz": 5e4}, "below Nyquist's 50000 Hz"),
        ({"kind": "decimate", "factor": 3}, "does not divide source.chunk_size 1000.*1002"),
        ({"kind": "decimate", "factor": 20}, "nfft 64 exceeds the 50 samples.*decimated"),
        ({"kind": "notch", "frequency_hz": 50}, "the filters ring for"),
        ({"kind": "iir", "options": {"N": 3}}, "cannot be designed.*iirfilter"),
        ({"kind": "wavelet", "wavelet": "dbb5"}, "did you mean 'db5'"),
        ({"kind": "wavelet", "levels": 9}, "holds 6 levels"),
        ({"kind": "svd", "rank": 2, "energy": 0.5}, "conflicts"),
    ],
)
def test_steps_that_cannot_work(tmp_path, step, message):
    with pytest.raises(delta.InputError, match=message):
        run_of(tmp_path, np.tile(SAMPLES, 2), [step])
