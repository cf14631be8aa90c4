"""Opening an HDF5 file that something else has open. test_without_locks.py has the rest."""

import fcntl

import h5py
import pytest

from delta.runtime.hdf5 import create_hdf5, read_hdf5


@pytest.fixture
def path(tmp_path):
    with create_hdf5(tmp_path / "file.h5") as file:
        file["x"] = 7
    return tmp_path / "file.h5"


@pytest.mark.parametrize("lock", [True, False])
@pytest.mark.parametrize("locking", [None, False, True, "best-effort"])
def test_the_user_may_have_it_open_with_any_locking(path, locking, lock):
    with h5py.File(path, locking=locking), read_hdf5(path, lock=lock) as file:
        assert file["x"][()] == 7


def test_the_user_may_open_it_afterwards(path):
    with read_hdf5(path), h5py.File(path) as file:
        assert file["x"][()] == 7


def test_a_writers_lock_is_seen_unless_none_is_asked_for(path):
    with path.open() as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        with pytest.raises(BlockingIOError):
            read_hdf5(path)
        with read_hdf5(path, lock=False) as file:
            assert file["x"][()] == 7
