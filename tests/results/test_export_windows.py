"""Exports of what a run answers from its samples, read back as other programs would."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.signal
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import delta
from delta.errors import StoreError
from delta.results.export import arrays, as_csv, as_mat, averages
from delta.storage.samples import StoredSamples
from tests.support import pulsed
from tests.support.oracle import mixed_noise
from tests.support.records import FS, MARKUP, array_source, stored_run

SAMPLES = mixed_noise(6, 4000).astype(np.float32)
BAD = 5
# Each window crosses the edge of a chunk.
WINDOWS = [(0.00731, 0.01302), (0.0281, 0.0333)]
PARTS = [slice(731, 1302), slice(2810, 3330)]
FORMATS = pytest.mark.parametrize("suffix", [".nc", ".mat", ".csv"])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    source = array_source(folder, SAMPLES, 1000, R=np.full(6, 2.0), z=np.arange(6) / 100)
    source["bad_channels"] = [BAD]
    analysis = [{"kind": "coherence", "pairs": "vertical"}]
    stored_run(folder, source, stft={"nfft": 64}, analysis=analysis)
    source["path"].unlink()
    return folder / "runs"


@pytest.fixture
def run(store):
    return delta.open_run(store)


def read_back(path, name, *labels):
    """Return a variable's values and unit, and each label's value at each of them, all flat."""
    if path.suffix == ".csv":
        table = pd.read_csv(path, dtype=dict.fromkeys(["channel", "ref", "cmp"], str))
        table = table[table.analysis == name].rename(columns=lambda text: text.split(" (")[0])
        values = (
            table.value + 1j * table.imaginary.fillna(0) if "imaginary" in table else table.value
        )
        return values.to_numpy(), table.unit.iloc[0], *(table[each].to_numpy() for each in labels)
    if path.suffix == ".nc":
        file = xr.load_dataset(path)
        if name not in file:
            real = file[f"{name}_real"]
            file[name] = (real + 1j * file[f"{name}_imag"]).assign_attrs(real.attrs)
    else:
        shaped = scipy.io.loadmat(path)
        plain = scipy.io.loadmat(path, simplify_cells=True)
        file = xr.Dataset()
        for each in (name, *labels):
            attributes = plain["attributes"][each]
            dims = np.atleast_1d(attributes["dims"]).tolist()
            values = np.reshape(plain[each], shaped[each].shape[: len(dims)])
            file = file.merge(xr.Dataset({each: (dims, values, attributes)}))
    array = file[name].variable
    spread = (file[each].variable.set_dims(dict(array.sizes)) for each in labels)
    return array.values.ravel(), array.attrs["units"], *(each.values.ravel() for each in spread)


@FORMATS
def test_samples_are_the_sources_with_their_times_and_positions(run, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 3000)
    path = tmp_path / f"a{suffix}"
    run.export(path, "samples", WINDOWS, channels=[BAD, 0, 2])
    values, _, time, window, channel, z = read_back(
        path, "samples", "time", "window", "channel", "z"
    )
    numbers = np.r_[*PARTS]
    assert_array_equal(values.astype(np.float32), SAMPLES[[BAD, 0, 2]][:, numbers].ravel())
    assert_allclose(time, np.tile(numbers / FS, 3), rtol=1e-12)
    assert_array_equal(window, np.tile(numbers > 2000, 3))
    assert_array_equal(channel, np.repeat(["5", "0", "2"], len(numbers)))
    assert_allclose(z, np.repeat([0.05, 0, 0.02], len(numbers)))


@pytest.mark.slow
@FORMATS
def test_counts_give_the_files_volts(shot_file, tmp_path, suffix):
    source = {"kind": "kstar_ecei", "path": shot_file, "channels": "1204-1304", "max_chunks": 2}
    path = tmp_path / f"a{suffix}"
    stored_run(tmp_path, source).export(path, "samples", (0.001, 0.002), channels="1304")
    counts, unit, scale, offset = read_back(path, "samples", "scale", "offset")
    with h5py.File(shot_file) as file:
        recorded = file["ECEI/ECEI_GT1304/Voltage"][:]
    assert (counts.dtype.kind, unit) == ("i", "counts")
    assert_array_equal(counts, recorded[10_500:11_000])
    volts = 1e-4 * (recorded[10_500:11_000] - np.median(recorded[500:5500]))
    assert_allclose(counts * scale - offset, volts, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["u1", ">i2", "i4", "f2", ">f8"])
@pytest.mark.parametrize("suffix", [".nc", ".mat"])
def test_samples_of_any_type_are_exact(tmp_path, dtype, suffix):
    samples = (100 + 20 * mixed_noise(3, 333)).clip(0, 255).astype(dtype)
    source = array_source(tmp_path, samples, 200)
    run = stored_run(tmp_path, source, stft={"nfft": 32}, analysis=["auto_power"])
    run.export(tmp_path / f"a{suffix}", "samples")
    assert_array_equal(read_back(tmp_path / f"a{suffix}", "samples")[0], samples.ravel())


@pytest.fixture(params=["local", pytest.param("gridfs", marks=pytest.mark.slow)])
def pulsed_run(tmp_path, request):
    with pulsed.pulsed_run(tmp_path, storage=pulsed.storage_in(tmp_path, request, "export")) as run:
        yield run


def test_a_pause_and_a_missing_chunk_are_gaps_in_time(pulsed_run, tmp_path):
    with pytest.warns(UserWarning, match="missing chunk 8"):
        pulsed_run.export(tmp_path / "a.nc", ["samples", "signal"], pulsed.seconds([700, 5000]))
    found = xr.load_dataset(tmp_path / "a.nc")
    numbers = np.r_[700:3530, 4030:5000]
    assert_array_equal(found.samples, pulsed.SAMPLES[:, numbers])
    assert_allclose(found.time, pulsed.TIME[numbers], atol=1e-12)
    expected = np.hstack([signal for _, signal in pulsed.expected_parts(700, 5000)])
    pulsed.assert_close(found.signal.values, expected, 1, 1e-6)
    assert (found.signal.dims, found.samples.missing) == (("channel", "time"), "chunk 8")


@FORMATS
def test_a_filtered_signal_is_scipys_and_a_bad_channel_is_nan(run, tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    lowpass = [{"kind": "lowpass", "cutoff_hz": 1e4}]
    run.export(path, "signal", WINDOWS[0], channels=[1, BAD], preprocess=lowpass)
    good, bad = read_back(path, "signal")[0].reshape(2, -1)
    sections = scipy.signal.butter(5, 1e4, fs=FS, output="sos")
    assert_allclose(good, scipy.signal.sosfiltfilt(sections, SAMPLES[1])[PARTS[0]], atol=1e-3)
    assert np.isnan(bad).all()


@FORMATS
def test_spectrograms_are_scipys(run, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 1000)
    path = tmp_path / f"a{suffix}"
    run.export(path, "spectrogram", WINDOWS[1], (0, 2e4), channels="1-2", stft={"nfft": 32})
    values, unit, time, frequency = read_back(path, "spectrogram", "time", "frequency")
    f, t, power = scipy.signal.spectrogram(SAMPLES[1:3, PARTS[1]], FS, "hann", 32, 16)
    expected = power[:, f <= 2e4].transpose(0, 2, 1)
    assert_allclose(values.reshape(expected.shape), expected, atol=1e-5 * expected.max())
    assert_allclose(time.reshape(expected.shape)[1, :, 0], t + WINDOWS[1][0])
    assert_allclose(frequency[:7], f[:7])
    assert unit.endswith("/Hz")


@FORMATS
def test_an_average_is_complex_and_scipys(run, tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    run.export(path, "average", WINDOWS[0], ref=3, channels=[0, 3, BAD], stft={"nfft": 32})
    S, _, cmp, z, cmp_z = read_back(path, "cross_spectrum", "cmp", "z", "cmp_z")
    _, expected = scipy.signal.csd(*SAMPLES[[0, 3], PARTS[0]], FS, nperseg=32)
    assert_allclose(S[cmp == "0"], expected, atol=1e-5 * abs(expected).max())
    assert np.isnan(S[cmp == "5"]).all()
    assert set(cmp) == {"0", "3", "5"}
    assert_allclose([z[cmp == "5"], cmp_z[cmp == "5"]], np.repeat([[0.04], [0.05]], 17, axis=1))


@FORMATS
def test_a_map_is_cut_to_the_channels(run, tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    run.export(path, "power_map", WINDOWS[0], (1e4, 2e4), channels="1-3")
    power, _, z = read_back(path, "band_power", "z")
    f, density = scipy.signal.welch(SAMPLES[1:4, PARTS[0]], FS, nperseg=64)
    assert_allclose(power, density[:, (f >= 1e4) & (f <= 2e4)].sum(axis=1) * f[1], rtol=1e-4)
    assert_allclose(z, [0.01, 0.02, 0.03])


@FORMATS
def test_the_summary_takes_whole_chunks(run, tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    run.export(path, "summary", [(0, 0.01), (0.03, 0.04)], channels=[2, BAD])
    _, expected = scipy.signal.welch(SAMPLES[2, 3000:], FS, nperseg=64)
    power, _, time, channel = read_back(path, "auto_power", "time", "channel")
    assert_allclose(np.unique(time), [0.005, 0.035])
    assert_allclose(power[(time > 0.03) & (channel == "2")], expected, rtol=1e-2)
    assert np.isnan(power[channel == "5"]).all()


@pytest.mark.slow
def test_one_file_holds_everything_and_says_what_was_used(run, tmp_path):
    names = ["coherence", "samples", "signal", "spectrogram", "average", "summary"]
    names += ["power_map", "coherence_map", "velocity_map", "images"]
    for name in ("a.nc", "a.mat", "a.csv"):
        run.export(tmp_path / name, names, WINDOWS[0], ref=1, stft={"nfft": 32})
    found = xr.load_dataset(tmp_path / "a.nc")
    assert (found.coherence.sizes["frequency"], found.coherence_average.shape) == (33, (6, 17))
    _, squared = scipy.signal.coherence(*SAMPLES[1:3, PARTS[0]], FS, nperseg=32)
    assert_allclose(found.coherence_average[2] ** 2, squared, atol=1e-4)
    assert found.coherence_images[1].item() == pytest.approx(1)
    assert (found.velocity.units, found.velocity.nfft, found.velocity.source) == (
        "m/s",
        32,
        "samples",
    )
    assert_allclose(found.signal.time_s, WINDOWS[0])
    assert (found.bad.dtype, found.bad[0, BAD].item()) == (bool, True)
    selection = json.loads(found.selection)
    assert (selection["time_s"], selection["stft"]["nfft"]) == ([list(WINDOWS[0])], 32)

    matlab = scipy.io.loadmat(tmp_path / "a.mat", simplify_cells=True)
    table = pd.read_csv(tmp_path / "a.csv", low_memory=False)
    assert matlab["provenance"] == found.attrs
    assert f"selection={found.selection}" in table.provenance[0]
    assert "nfft=32" in table[table.analysis == "velocity"].attributes.iloc[0]
    for name, array in found.data_vars.items():
        if array.dtype.kind == "f" and not name.endswith(("_real", "_imag")):
            assert_array_equal(matlab[name], array.squeeze())
            assert_allclose(table.value[table.analysis == name], array.values.ravel(), rtol=1e-6)


def test_names_stay_text(tmp_path):
    source = array_source(tmp_path, SAMPLES, 2000, names=np.array(MARKUP))
    analysis = [{"kind": "skewness", "name": "end"}]
    run = stored_run(tmp_path, source, stft={"nfft": 64}, analysis=analysis)
    for name in ("a.csv", "a.mat"):
        run.export(tmp_path / name, ["end", "images", "samples"], (0, 0.002), ref="=1+1")
    cells = pd.read_csv(tmp_path / "a.csv", dtype=str, keep_default_na=False).to_numpy().ravel()
    assert "'=1+1" in cells
    assert not [cell for cell in cells if cell.startswith("=") or ";@" in cell]
    matlab = scipy.io.loadmat(tmp_path / "a.mat", simplify_cells=True)
    assert matlab["channel"].tolist() == MARKUP
    assert matlab["xend"].shape == (6,)


@pytest.mark.parametrize(
    ("names", "options", "phrase"),
    [
        ("samples", {"band_hz": (1, 2)}, "band_hz does not apply to samples"),
        ("samples", {"preprocess": []}, "preprocess does not apply to samples"),
        ("signal", {"stft": {"nfft": 32}}, r"\(--nfft\) does not apply to signal"),
        ("spectrogram", {"ref": 1}, "ref does not apply .* select with channels"),
        (
            ["power_map", "images"],
            {"ref": 1, "cmp": 2},
            "cmp does not apply to power_map or images",
        ),
        ("velocity_map", {"pairs": "horizontal"}, "pairs does not apply"),
        ("summary", {"stft": {"nfft": 32}}, "does not apply to summary"),
        ("summary", {"ref": 0, "cmp": 3}, "only the pairs of vertical neighbours"),
        (None, {"preprocess": []}, "does not apply to stored analyses"),
        ("images", {}, "name it as ref"),
        ("average", {"pairs": "vertical", "channels": [0, 2]}, "widen channels"),
        ("coherence_map", {"channels": 1}, "add their neighbours"),
        ("spectogram", {}, "no analysis 'spectogram'.*spectrogram"),
        ("samples", {"time_s": (1, 2)}, "holds no samples"),
        ("average", {"time_s": (0, 5e-4)}, "too short for two segments"),
    ],
)
def test_a_question_without_an_answer_is_refused(run, tmp_path, names, options, phrase):
    with pytest.raises(delta.InputError, match=phrase):
        run.export(tmp_path / "a.nc", names, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["samples", "spectrogram", "average"])
@pytest.mark.parametrize("suffix", [".mat", ".csv"])
def test_too_much_is_refused_before_any_is_read(run, tmp_path, monkeypatch, name, suffix):
    monkeypatch.setattr(as_csv, "MAX_LINES", 1000)
    monkeypatch.setattr(as_mat, "MAX_VARIABLE_BYTES", 1000)
    monkeypatch.delattr(StoredSamples, "read")
    with pytest.raises(delta.InputError, match=r"choose fewer .* or write NetCDF"):
        run.export(tmp_path / f"a{suffix}", name, channels="0-5")


def test_the_least_size_of_an_average_is_no_more_than_its_size(run, tmp_path):
    run.export(tmp_path / "a.mat", "average", pairs="all")
    shapes = [shape for _, shape, _ in scipy.io.whosmat(tmp_path / "a.mat")]
    assert shapes.count((21, 33)) >= averages.N_AVERAGE_SPECTRA


def test_a_run_without_samples_says_so(tmp_path):
    run = delta.open_run(Path(__file__).parents[1] / "formats/format_1/runs", "ecei")
    with pytest.raises(delta.InputError, match="has no samples"):
        run.export(tmp_path / "a.nc", "samples")
    run.export(tmp_path / "a.nc", ["summary", "power_map"])
    assert {"band_power", "level"} <= set(xr.load_dataset(tmp_path / "a.nc"))


@FORMATS
def test_a_failure_halfway_leaves_only_the_older_file(store, tmp_path, suffix):
    shutil.copytree(store, tmp_path / "runs")
    (tmp_path / "runs/run/samples.zarr/samples/c.3.0.0").unlink()
    path = tmp_path / "out" / f"a{suffix}"
    path.parent.mkdir()
    path.write_text("older")
    with pytest.raises(StoreError, match="chunk 3 of samples"):
        delta.open_run(tmp_path / "runs").export(path, "samples")
    assert [each.read_text() for each in path.parent.iterdir()] == ["older"]
