"""The commands on a file system where `flock` fails, as it does on NERSC's CFS and home."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray

import delta
from tests.support.ecei_files import COUNTS, NAMES, write_ecei_file
from tests.support.parts import program
from tests.support.processes import hop
from tests.support.records import FS, check_noise_run

ROOT = Path(__file__).parents[2]


@pytest.fixture
def lockless(launch, tmp_path):
    """Return a folder in which `flock` fails for the commands that the test starts."""
    library = tmp_path / "flock_fails.so"
    source = ROOT / "tests/support/flock_fails.c"
    subprocess.run([program("gcc"), "-shared", "-fPIC", source, "-o", library], check=True)
    launch.environment["LD_PRELOAD"] = str(library)
    (folder := tmp_path / "lockless").mkdir()
    return folder


def python(launch, text, *arguments):
    return launch.start(sys.executable, "-c", text, *arguments)


def test_a_shot_from_simulation_to_export(launch, lockless):
    plain = python(launch, "import h5py; h5py.File('lockless/plain.h5', 'w')")
    assert plain.process.wait() == 1
    assert "errno = 524" in plain.log

    shot, archive, runs = (lockless / name for name in ("shot.h5", "archive.h5", "runs"))
    launch.delta("simulate", shot, "--chunks", 2).ends_with(0)
    config = launch.config(
        source={"kind": "kstar_ecei", "path": shot, "channels": "0101-0104"},
        transport={"engine": "HDF5", "path": lockless / "stream", "archive": archive},
        relay=hop(),
        spool={"path": lockless / "spool"},
        storage={"path": runs},
    )
    launch.run(config, "--run-id", "first").ends_with(0, "cannot be locked")
    again = launch.config(
        "again.json",
        source={"kind": "kstar_ecei", "path": archive},
        transport={"engine": "BP5", "path": lockless / "again"},
        storage={"path": runs},
    )
    launch.run(again, "--run-id", "second").ends_with(0)
    exported = lockless / "second.nc"
    launch.delta("export", runs, "second", "--analysis=coherence", "--out", exported).ends_with(0)
    expected = delta.open_run(runs, "first")["coherence"]
    np.testing.assert_array_equal(xarray.load_dataset(exported)["coherence"], expected)


READ_SOURCES = """
import sys, numpy, delta
from pathlib import Path
from tests.support.records import stored_run
for path in map(Path, sys.argv[1:]):
    for name in "linked", "virtual":
        source = {"kind": "array", "path": path / "array.h5", "dataset": name, "chunk_size": 1000}
        stored_run(path, source, name, stft={"nfft": 64})
    numpy.save(path / "volts.npy", delta.open_shot(path / "ECEI.022289.GT.h5"))
"""


def test_links_into_it_are_followed_from_inside_and_outside(launch, lockless, noise, tmp_path):
    samples = noise[1]
    with h5py.File(lockless / "target.h5", "w") as file:
        file["data"] = samples
        layout = h5py.VirtualLayout(samples.shape, samples.dtype)
        layout[:] = h5py.VirtualSource(file["data"])
    channels = write_ecei_file(lockless / "channels.h5")
    for folder in (lockless, tmp_path):
        with h5py.File(folder / "array.h5", "w") as file:
            file.attrs["fs"] = FS
            file["linked"] = h5py.ExternalLink(lockless / "target.h5", "data")
            file.create_virtual_dataset("virtual", layout)
        with h5py.File(write_ecei_file(folder / "ECEI.022289.GT.h5"), "r+") as master:
            del master[key := f"ECEI/ECEI_GT{NAMES[0]}"]
            master[key] = h5py.ExternalLink(channels, key)

    launch.environment["PYTHONPATH"] = str(ROOT)
    python(launch, READ_SOURCES, lockless, tmp_path).ends_with(0)
    for folder in (lockless, tmp_path):
        for name in ("linked", "virtual"):
            check_noise_run(delta.open_run(folder / "runs", name), samples)
        np.testing.assert_allclose(np.load(folder / "volts.npy"), COUNTS * 1e-4, rtol=1e-6)
