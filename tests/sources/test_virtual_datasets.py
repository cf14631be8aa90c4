"""A virtual dataset whose source is gone must not read as zeros."""

import h5py
import numpy as np
import pytest

import delta
from tests.support.ecei_files import COUNTS, NAMES, write_ecei_file
from tests.support.records import stored_run


def map_virtually(file, key, target, values):
    layout = h5py.VirtualLayout(values.shape, values.dtype)
    layout[:] = h5py.VirtualSource(target, "data", values.shape)
    file.create_virtual_dataset(key, layout)


@pytest.mark.parametrize("target", ["part.h5", "/where/it/was/recorded/part.h5"])
def test_a_kstar_channel_needs_the_file_and_the_dataset(tmp_path, target):
    path = write_ecei_file(tmp_path / "ECEI.022289.GT.h5")
    with h5py.File(path, "r+") as file:
        values = file.pop(key := f"ECEI/ECEI_GT{NAMES[0]}/Voltage")[:]
        map_virtually(file, key, target, values)
    for _ in ("no file", "no dataset"):
        with pytest.raises(delta.InputError, match=r"data in .*part\.h5, which is missing"):
            delta.open_shot(path)
        h5py.File(tmp_path / "part.h5", "w").close()
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["data"] = values
    np.testing.assert_allclose(delta.open_shot(path), COUNTS * 1e-4, rtol=1e-6)


def test_so_does_an_array_file(tmp_path):
    with h5py.File(tmp_path / "array.h5", "w") as file:
        map_virtually(file, "data", "part.h5", np.ones((2, 1000)))
    with pytest.raises(delta.InputError, match=r"part\.h5, which is missing"):
        stored_run(tmp_path, {"kind": "array", "path": tmp_path / "array.h5", "fs": 1e3})
