"""The same samples come out of every file format, and a damaged file of any format is refused."""

import gc

import adios2
import h5py
import numpy as np
import pytest
import xarray as xr
from scipy.io import savemat

import delta
from delta.bench.file_formats import EXAMPLES
from delta.errors import InputError
from delta.registry.sources import ARRAY_FORMATS
from delta.runtime.path_patterns import files_in
from delta.sources.files.formats import find_format
from tests.support.mdsplus import SHOT, coil_source, write_coils
from tests.support.parts import has_dataman
from tests.support.records import FS, check_noise_run, read_array, stored_run

# Each value has a short decimal form, so that text holds it exactly.
SAMPLES = (np.random.default_rng(0).integers(-999, 999, (3, 3000)) / 64).astype(np.float32)
TIME = 2 + np.arange(3000) / FS


def write(folder, name):
    example = EXAMPLES[name]
    example.write(path := folder / f"record{example.suffix}", SAMPLES, TIME)
    return path


def test_every_format_has_an_example():
    assert set(ARRAY_FORMATS) <= set(EXAMPLES)


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_format_is_known_by_its_content_and_gives_the_samples(tmp_path, name):
    path = write(tmp_path, name).rename(tmp_path / "renamed")
    assert name.startswith(find_format(path))
    rate = {"fs": FS} if name == ".npy" else {}
    header, samples = read_array(path, channels=[2, 0], **rate)
    np.testing.assert_array_equal(samples, SAMPLES[[2, 0]])
    assert header.timebase.fs == FS
    assert header.timebase.spans[0].start_s == (0 if rate else 2)
    with delta.open_shot(path, **rate) as shot:
        np.testing.assert_array_equal(shot[[2, 1], 2500:100:-7], SAMPLES[[2, 1], 2500:100:-7])
        assert (shot.dims, shot.fs) == (("channel", "time"), FS)


@pytest.mark.slow
def test_every_format_and_mdsplus_give_identical_results(mdsip, tmp_path):
    write_coils(mdsip, SAMPLES, 700)
    settings = {"shot": SHOT, "stft": {"nfft": 64}, "precision": "double"}
    with stored_run(tmp_path, coil_source(mdsip, SAMPLES), "server", **settings) as run:
        check_noise_run(run, SAMPLES)
        expected = {name: run[name].values for name in run}
    for number, name in enumerate(EXAMPLES):
        (folder := tmp_path / str(number)).mkdir()
        source = {"kind": "array", "path": write(folder, name), "fs": FS, "chunk_size": 1000}
        with stored_run(folder, source, **settings) as run:
            for analysis, values in expected.items():
                np.testing.assert_array_equal(run[analysis], values, err_msg=name)


# Text and TDMS are written by appending, so what is left of them is a shorter record.
@pytest.mark.parametrize("name", sorted(set(EXAMPLES) - {"text", "TDMS"}))
# SciPy leaves a damaged file open.
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:Cannot close a netcdf_file")
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    path = write(tmp_path, name)
    largest = max(files_in(path) or [path], key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[: largest.stat().st_size // 2])
    with pytest.raises(InputError, match="record"):
        read_array(path, fs=FS)
    gc.collect()


def test_a_tdms_file_that_is_cut_short_says_so(tmp_path):
    path = write(tmp_path, "TDMS")
    path.write_bytes(path.read_bytes()[:-400])
    header, samples = read_array(path)
    np.testing.assert_array_equal(samples, SAMPLES[:2])
    assert "cut short" in header.remarks[0]
    assert "2 left out, for another length" in header.remarks[1]


def test_a_missing_library_is_named_with_its_extra(tmp_path, monkeypatch):
    path = write(tmp_path, "TDMS")
    monkeypatch.setattr("delta.sources.files.formats.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"nptdms is not installed.*delta-ecei\[tdms\]"):
        read_array(path)


@pytest.mark.parametrize("name", [".npz", "HDF5", "MATLAB 5", "Zarr", "ADIOS2 BP"])
def test_complex_samples_are_refused(tmp_path, name):
    example = EXAMPLES[name]
    example.write(path := tmp_path / f"iq{example.suffix}", SAMPLES * (1 + 1j), TIME)
    with pytest.raises(InputError, match=r"complex.*I and Q as channels"):
        read_array(path)


@pytest.mark.parametrize(
    ("engine", "options"),
    [
        ("scipy", {}),
        ("scipy", {"unlimited_dims": ["time"]}),
        ("h5netcdf", {}),
        ("h5netcdf", {"unlimited_dims": ["time"]}),
        ("zarr", {"zarr_format": 2}),
        ("zarr", {"zarr_format": 3}),
    ],
)
@pytest.mark.parametrize(
    "packing",
    [
        {"dtype": "i2", "scale_factor": 1e-3, "add_offset": 5.0, "_FillValue": -32768},
        {"dtype": "f4", "_FillValue": -9999.0},
    ],
)
def test_packing_and_names_are_read_as_xarray_reads_them(tmp_path, engine, options, packing):
    values = SAMPLES.T.astype(float)
    values[5, 1] = np.nan
    coords = {"time": ("time", 1e3 * TIME, {"units": "ms"}), "coil": [11, 12, 13]}
    dataset = xr.Dataset({"b": (("time", "coil"), values, {"units": "T/s"})}, coords)
    path = tmp_path / "record"
    where = {"consolidated": False} if engine == "zarr" else {"engine": engine}
    save = dataset.to_zarr if engine == "zarr" else dataset.to_netcdf
    save(path, encoding={"b": packing}, **where, **options)
    header, samples = read_array(path)
    expected = xr.load_dataset(path, decode_timedelta=False, **where | {"engine": engine}).b.T
    np.testing.assert_allclose(samples, expected, rtol=1e-12)
    assert np.isnan(samples).sum() == 1
    assert (header.channels.names, header.timebase.fs) == (["11", "12", "13"], FS)
    assert header.units == {"samples": "T/s", "time": "ms"}


def test_matlabs_structures_cells_and_column_vectors(tmp_path):
    names = np.array(["a", "bb", "ccc"], object)
    shot = {"sig": SAMPLES.T, "t": TIME[:, None], "names": names, "z": [[0.1], [0.2], [0.3]]}
    savemat(tmp_path / "a.mat", {"shot": shot, "comment": "good"})
    header, samples = read_array(tmp_path / "a.mat", dataset="shot/sig")
    np.testing.assert_array_equal(samples, SAMPLES)
    assert [(c.name, c.z) for c in header.channels.streamed] == [
        ("a", 0.1),
        ("bb", 0.2),
        ("ccc", 0.3),
    ]


@pytest.mark.parametrize("operator", [None, "bzip2"])
def test_adios2_steps_that_are_blocks_of_time(tmp_path, operator):
    if operator and not has_dataman():
        pytest.skip("this is PyPI's ADIOS2, whose writer crashes for want of bzip2")
    with adios2.Stream(str(path := tmp_path / "a.bp"), "w") as file:
        for block in np.split(np.arange(3000), 3):
            file.begin_step()
            operations = operator and [(operator, {})]
            values = SAMPLES[:, block].copy(order="C")
            file.write("data", values, [3, 1000], [0, 0], [3, 1000], operations=operations)
            file.end_step()
    with pytest.raises(InputError, match=r"3 steps.*source\.options\.steps"):
        read_array(path, fs=FS)
    np.testing.assert_array_equal(read_array(path, fs=FS, options={"steps": "blocks"})[1], SAMPLES)


def test_adios2_steps_that_are_one_time_each(tmp_path):
    with adios2.Stream(str(path := tmp_path / "a.bp"), "w") as file:
        for step in file.steps(200):
            file.write("data", SAMPLES[:, step.current_step()].copy(), [3], [0], [3])
            file.write("time", TIME[step.current_step()])
    header, samples = read_array(path, chunk_size=150)
    np.testing.assert_array_equal(samples, SAMPLES[:, :200])
    assert header.timebase.fs == FS


@pytest.mark.parametrize(
    "dataset", [None, "scope", "scope/CH*", ["scope/CH2", "scope/CH9", "scope/CH10"]]
)
def test_one_dataset_a_channel(tmp_path, dataset):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.update({f"scope/CH{n}": row for n, row in zip((2, 9, 10), SAMPLES, strict=True)})
        file["scope/TIME"] = TIME
    header, samples = read_array(path, dataset=dataset)
    np.testing.assert_array_equal(samples, SAMPLES)
    assert header.channels.names == ["CH2", "CH9", "CH10"]


@pytest.mark.parametrize("name", [".npz", "text", "MATLAB 5"])
def test_one_file_a_channel(tmp_path, name):
    example = EXAMPLES[name]
    for number, row in zip((2, 9, 10), SAMPLES, strict=True):
        example.write(tmp_path / f"ch{number}{example.suffix}", row[None], TIME)
    header, samples = read_array(tmp_path / f"ch*{example.suffix}")
    np.testing.assert_array_equal(samples, SAMPLES)
    assert header.channels.names == ["ch2", "ch9", "ch10"]
    example.write(tmp_path / f"ch11{example.suffix}", SAMPLES[:1], TIME + 1 / FS)
    with pytest.raises(InputError, match=r"ch11 runs at 100000 Hz from 2\.00001 s"):
        read_array(tmp_path / f"ch*{example.suffix}")


@pytest.mark.parametrize("dims", [("y", "x", "time"), ("time", "y", "x"), ("time", "x", "y")])
def test_a_cameras_pixels_have_their_true_neighbours(tmp_path, dims):
    frames = np.arange(6 * 3000.0).reshape(2, 3, 3000)
    coords = {
        "time": TIME,
        "y": ("y", [1, 2], {"units": "cm"}),
        "x": ("x", [92, 91, 90], {"units": "cm"}),
    }
    camera = xr.DataArray(frames, coords, ("y", "x", "time"), "frames").transpose(*dims)
    camera.to_netcdf(path := tmp_path / "a.nc", engine="h5netcdf")
    header, samples = read_array(path)
    np.testing.assert_array_equal(samples, frames.reshape(6, -1))
    channels = header.channels
    assert channels.names == ["0101", "0102", "0103", "0201", "0202", "0203"]
    assert (channels.streamed[5].R, channels.streamed[5].z) == (0.9, 0.02)
    assert np.array(channels.neighbours("vertical", "")).T.tolist() == [[0, 3], [1, 4], [2, 5]]
    assert np.array(channels.neighbours("horizontal", "")).T.tolist() == [
        [0, 1],
        [1, 2],
        [3, 4],
        [4, 5],
    ]
