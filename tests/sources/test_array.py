import h5py
import numpy as np
import pytest

from delta.errors import InputError
from delta.sources import open_source
from tests.support.records import load

DATA = np.arange(3 * 2500, dtype=">i4").reshape(3, 2500)
TIME = 2 + np.arange(2500) / 1e3


def read(folder, name, **settings):
    source = {"kind": "array", "path": name, "chunk_size": 1000} | settings
    with open_source(load(folder, source=source)) as opened:
        opened.header_with_identity()
        return opened.header, [opened.read(span) for span in opened.header.timebase.chunks()]


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("coils/data", data=DATA).attrs["fs"] = 1e3


@pytest.mark.parametrize(
    ("name", "write", "settings"),
    [
        ("a.npz", lambda path: np.savez(path, data=DATA, fs=1e3), {}),
        ("a.npz", lambda path: np.savez_compressed(path, data=DATA, time=TIME), {}),
        ("a.npy", lambda path: np.save(path, np.asfortranarray(DATA)), {"fs": 1e3}),
        ("a.h5", write_hdf5, {"dataset": "coils/data"}),
    ],
)
def test_each_format_gives_the_samples_chunk_by_chunk(tmp_path, name, write, settings):
    write(tmp_path / name)
    header, chunks = read(tmp_path, name, **settings)
    assert header.timebase.fs == pytest.approx(1e3)
    assert header.channels.names == ["0", "1", "2"]
    assert [chunk.shape[1] for chunk in chunks] == [1000, 1000, 500]
    np.testing.assert_array_equal(np.hstack(chunks), DATA)


def test_channels_and_times_are_selected(tmp_path):
    np.savez(tmp_path / "a.npz", data=DATA, fs=1e3, time=TIME, names=["a", "b", "c"], R=[1, 2, 3])
    header, chunks = read(tmp_path, "a.npz", channels=["c", "a"], time_s=[2.5, 3.7])
    assert [(channel.name, channel.R) for channel in header.channels.streamed] == [
        ("c", 3),
        ("a", 1),
    ]
    assert header.timebase.centres() == pytest.approx([3.0, 3.6])
    np.testing.assert_array_equal(np.hstack(chunks), DATA[[2, 0], 500:1700])


@pytest.mark.parametrize(
    ("arrays", "settings", "message"),
    [
        ({"data": DATA}, {}, "no sample rate.*source.fs"),
        ({"data": DATA, "fs": 1e3}, {"fs": 2e3}, "1000 Hz, not 2000"),
        ({"data": DATA, "fs": -1}, {}, "fs is not one positive number"),
        ({"data": DATA, "time": TIME**2}, {}, "not evenly spaced"),
        ({"data": DATA.T, "fs": 1e3}, {}, r"\(channel, time\)"),
        ({"data": DATA[None, None], "fs": 1}, {}, r"shape \(1, 1, 3, 2500\)"),
        ({"data": DATA * 1j, "fs": 1}, {}, "complex128"),
        ({"date": DATA, "other": DATA, "fs": 1}, {}, "no array 'data'.*did you mean 'date'"),
        ({"data": DATA, "fs": 1, "names": np.array([1, "b", None])}, {}, "pickled objects"),
        ({"data": DATA, "fs": 1e3}, {"time_s": [7, 8]}, "between 0 and 2.5 s"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(tmp_path, arrays, settings, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=f"a.npz: .*{message}"):
        read(tmp_path, "a.npz", **settings)


@pytest.mark.parametrize("save", [np.save, lambda file, data: np.savez(file, data=data)])
def test_a_file_cut_short_is_refused(tmp_path, save):
    with (tmp_path / "a").open("wb") as file:
        save(file, DATA)
        file.truncate(20_000)
    with pytest.raises(InputError, match="a: cannot be read"):
        read(tmp_path, "a", fs=1e3)
