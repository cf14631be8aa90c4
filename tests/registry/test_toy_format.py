"""A new array file format is one module and one entry in the table of formats."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from delta.errors import InputError
from delta.registry.sources import ARRAY_FORMATS, FormatSpec
from delta.sources.files.formats import find_format
from tests.support.oracle import mixed_noise
from tests.support.records import FS, check_noise_run, read_array, stored_run

SAMPLES = mixed_noise(3, 2000)
ENTRIES = {
    "table": FormatSpec(format_class="toy_format:TableFormat"),
    "folder": FormatSpec(format_class="toy_format:FolderFormat", is_folder=True),
}


@pytest.fixture
def toy_formats(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    for name, spec in ENTRIES.items():
        monkeypatch.setitem(ARRAY_FORMATS, name, spec)


@pytest.mark.usefixtures("toy_formats")
def test_a_toy_text_format_is_a_source(tmp_path):
    path, time = tmp_path / "coils.txt", 2 + np.arange(2000) / FS
    np.savetxt(path, np.c_[time, SAMPLES.T], header="time a b c", comments="")
    header, samples = read_array(path, channels=["c", "a"])
    assert (header.timebase.fs, header.timebase.spans[0].start_s) == (FS, 2)
    np.testing.assert_array_equal(samples, SAMPLES[[2, 0]])


@pytest.mark.usefixtures("toy_formats")
def test_a_toy_format_carries_a_run(tmp_path):
    path = tmp_path / "coils.txt"
    np.savetxt(path, np.c_[np.arange(2000) / FS, SAMPLES.T], header="time 0 1 2", comments="")
    source = {"kind": "array", "path": path, "chunk_size": 1000}
    with stored_run(tmp_path, source, stft={"nfft": 64}) as run:
        check_noise_run(run, SAMPLES)


@pytest.mark.usefixtures("toy_formats")
def test_a_toy_folder_format_is_a_source(tmp_path):
    folder = tmp_path / "coils"
    folder.mkdir()
    np.save(folder / "data.npy", SAMPLES)
    with pytest.raises(InputError, match="coils: it is a folder, and of no known format"):
        read_array(folder)
    np.save(folder / "fs.npy", FS)
    header, samples = read_array(folder)
    assert header.timebase.fs == FS
    np.testing.assert_array_equal(samples, SAMPLES)


def test_an_unknown_file_is_refused_with_the_formats_of_the_table(tmp_path, request):
    path = tmp_path / "notes.bin"
    path.write_bytes(bytes(range(256)))
    with pytest.raises(InputError, match=r"it is not a \.npz, \.npy, HDF5, .* or text file"):
        read_array(path)
    request.getfixturevalue("toy_formats")
    with pytest.raises(InputError, match="text, table or folder file"):
        read_array(path)


def test_a_format_of_low_priority_is_tried_last(tmp_path):
    path = tmp_path / "a.h5"
    h5py.File(path, "w", userblock_size=512).close()
    with path.open("r+b") as file:
        file.write(b"PK")  # A zip archive begins so.
    assert find_format(path) == "HDF5"
