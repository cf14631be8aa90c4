import csv
import json
import shutil

import numpy as np
import pytest
import scipy.io
import xarray as xr

import delta
from delta.results.export import arrays
from tests.support.oracle import Oracle, mixed_noise
from tests.support.records import FS, MARKUP, array_source, stored_run

SAMPLES = mixed_noise(6, 4000).astype(np.float32)


@pytest.fixture(scope="module")
def run_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    analysis = [
        "cross_spectrum",
        "cross_correlation",
        {"kind": "cross_phase", "pairs": "vertical", "band_hz": [0, 2e4]},
        {"kind": "signal", "channels": "1-2"},
        {"kind": "kurtosis", "when": {"time_s": [0, 0.02]}},
    ]
    source = array_source(folder, SAMPLES, 1000, R=np.arange(6.0), z=np.zeros(6))
    stored_run(folder, source, shot=7, stft={"nfft": 64}, analysis=analysis)
    return folder


@pytest.fixture
def run(run_folder, tmp_path):
    shutil.copytree(run_folder, tmp_path, dirs_exist_ok=True)
    return delta.open_run(tmp_path / "runs")


def test_a_whole_run_keeps_its_values_units_and_provenance(run, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 10_000)
    run.export(tmp_path / "all.nc")
    found = xr.load_dataset(tmp_path / "all.nc")
    S = found.cross_spectrum_real + 1j * found.cross_spectrum_imag
    Oracle(SAMPLES[:, 2000:3000], *np.triu_indices(6), FS, 64).check("cross_spectrum", S[2])
    np.testing.assert_allclose(found.signal, SAMPLES[1:3], atol=1e-6)
    assert found.kurtosis.isnull().all("channel_kurtosis").values.tolist() == [0, 0, 1, 1]
    assert found.cross_phase.dims == ("time", "pair_cross_phase", "frequency_cross_phase")
    assert found.cross_phase.cmp_cross_phase.values.tolist() == list("12345")
    assert (found.cross_phase.units, found.frequency.units, found.lag.units) == ("rad", "Hz", "s")
    assert (found.run_id, found.shot, found.status) == ("run", "7", "complete")
    assert found.R_pair.values.tolist() == np.mean(np.triu_indices(6), axis=0).tolist()
    assert (found.R.dims, found.cmp_R_cross_phase.values.tolist()) == (
        ("channel",),
        [1, 2, 3, 4, 5],
    )
    assert json.loads(found.config)["stft"]["nfft"] == 64


@pytest.mark.slow
def test_a_selection_has_its_pairs_in_the_order_asked(run, launch, tmp_path):
    words = "--time-s", 0.01, 0.03, "--band-hz", 5e3, 1e4, "--ref", 4, "--cmp", "2-5"
    launch.delta("export", "runs", "--out", "some.nc", *words).ends_with(0)
    found = xr.load_dataset(tmp_path / "some.nc")
    assert (found.time.size, found.frequency.size, found.signal.shape) == (2, 3, (2, 2000))
    assert found.ref.values.tolist() == ["4"] * 4
    oracle = Oracle(SAMPLES[:, 1000:2000], np.full(4, 4), np.arange(2, 6), FS, 64)
    oracle.check("cross_spectrum", (found.cross_spectrum_real + 1j * found.cross_spectrum_imag)[0])
    oracle.check("cross_correlation", found.cross_correlation[0])


def test_csv_is_safe_in_a_spreadsheet(tmp_path):
    source = array_source(tmp_path, SAMPLES, 1000, names=np.array(MARKUP))
    run = stored_run(tmp_path, source, stft={"nfft": 64}, analysis=["cross_phase", "skewness"])
    run.export(tmp_path / "a.csv", time_s=(0, 0.01), band_hz=(1e4, 1.1e4), pairs="vertical")
    text = (tmp_path / "a.csv").read_text("utf-8-sig")
    lines = list(csv.DictReader(text.splitlines()))
    assert [line["channel"] for line in lines[5:]] == [
        *MARKUP[:3],
        "'=1+1",
        "_a;'@SUM(1)",
        MARKUP[5],
    ]
    assert (lines[0]["time (s)"], lines[0]["frequency (Hz)"]) == ("0.005", "10937.5")
    phase = run.pair("cross_phase", *MARKUP[:2]).sel(frequency=10937.5)[0]
    assert (np.float32(lines[0]["value"]), lines[0]["unit"]) == (phase, "rad")


@pytest.mark.parametrize(
    ("name", "choice", "phrase"),
    [
        ("a.xls", {}, r"\.nc for NetCDF"),
        ("a.nc", {"analyses": "coherence"}, "no analysis 'coherence'"),
        ("a.nc", {"analyses": "cross_phase", "ref": 0, "cmp": 5}, "none of those pairs"),
        ("a.nc", {"analyses": "cross_phase", "band_hz": (3e4, 4e4)}, "holds no frequency"),
        ("a.nc", {"time_s": (1, 2)}, "holds no samples"),
        ("config.json/a.nc", {}, "cannot write"),
    ],
)
def test_a_refusal_leaves_an_older_file(run, tmp_path, name, choice, phrase):
    (tmp_path / "a.nc").write_text("older")
    with pytest.raises(delta.InputError, match=phrase):
        run.export(tmp_path / name, **choice)
    assert (tmp_path / "a.nc").read_text() == "older"


def test_a_table_of_analyses_has_the_released_columns_and_then_positions(run, tmp_path):
    run.export(tmp_path / "a.csv", "cross_spectrum", ref=3, cmp=1)
    heading, first, *_ = (tmp_path / "a.csv").read_text("utf-8-sig").splitlines()
    released = "analysis,time (s),ref,cmp,frequency (Hz),value,imaginary,unit"
    assert heading == f"{released},R (m),ref_R (m),cmp_R (m),z (m),ref_z (m),cmp_z (m)"
    assert first.endswith(",2,3,1,0,0,0")


@pytest.mark.parametrize("block_bytes", [500, 10_000, 10**8])
def test_matlab_gets_complex_values_and_nan_from_blocks(run, tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(arrays, "BLOCK_BYTES", block_bytes)
    run.export(tmp_path / "a.mat", ["cross_spectrum", "signal", "kurtosis"])
    found = scipy.io.loadmat(tmp_path / "a.mat", simplify_cells=True)
    for chunk, part in enumerate(np.split(SAMPLES, 4, axis=1)):
        S = xr.DataArray(found["cross_spectrum"][chunk], dims=("pair", "frequency"))
        S = S.assign_coords(frequency=found["frequency"])
        Oracle(part, *np.triu_indices(6), FS, 64).check("cross_spectrum", S)
    np.testing.assert_allclose(found["signal"], SAMPLES[1:3], atol=1e-6)
    assert np.isnan(found["kurtosis"]).all(axis=1).tolist() == [0, 0, 1, 1]
    described = found["attributes"]["signal"]
    assert described["dims"].tolist() == ["channel", "time_signal"]
    np.testing.assert_allclose(found["time_signal"], np.arange(4000) / FS)
    assert (found["attributes"]["frequency"]["units"], found["provenance"]["shot"]) == ("Hz", "7")


def test_an_analysis_keeps_its_name_and_the_method_has_a_prefix(run, tmp_path):
    run.export(tmp_path / "a.nc", ["signal", "run.signal"], (0, 0.01))
    found = xr.load_dataset(tmp_path / "a.nc")
    assert (found.signal.shape, found.signal_signal.shape) == ((2, 1000), (6, 1000))
    with pytest.raises(delta.InputError, match=r"the stored signal: .* export one of run\.signal"):
        run.export(tmp_path / "a.nc", "signal", preprocess=[])


def test_too_much_for_a_spreadsheet_is_refused(tmp_path):
    run = stored_run(tmp_path, array_source(tmp_path, mixed_noise(50, 1000), 1000))
    with pytest.raises(delta.InputError, match="1,635,825 values"):
        run.export(tmp_path / "a.csv")
    assert not list(tmp_path.glob("*a.csv*"))
