import errno
import fcntl

import numpy as np
import pytest

from delta.runtime.files import write_durably
from delta.spectral.spectra import aligned_bytes


@pytest.fixture
def block():
    memory = aligned_bytes(3_000_001)
    memory[:] = np.random.default_rng(0).integers(256, size=len(memory))
    return memory.data


@pytest.mark.parametrize("head", [b"", b"odd", bytes(4096)], ids=len)
@pytest.mark.parametrize("start", [0, 1])
def test_blocks_arrive_whole_however_they_are_aligned(tmp_path, block, head, start):
    path = tmp_path / "new" / "file"
    write_durably(path, head, block[start:], b"", b"tail")
    assert path.read_bytes() == head + block[start:].tobytes() + b"tail"
    assert list(path.parent.iterdir()) == [path]


def test_a_file_system_without_direct_writes(tmp_path, block, monkeypatch):
    real = fcntl.fcntl

    def refusing(file, command, flags=0):
        if command == fcntl.F_SETFL and flags != real(file, fcntl.F_GETFL):
            raise OSError(errno.EINVAL, "Invalid argument")
        return real(file, command, flags)

    monkeypatch.setattr(fcntl, "fcntl", refusing)
    write_durably(tmp_path / "file", block)
    assert (tmp_path / "file").read_bytes() == block


def test_a_write_that_fails_leaves_the_old_file(tmp_path, block):
    write_durably(tmp_path / "file", b"old")
    with pytest.raises(TypeError):
        write_durably(tmp_path / "file", block, None)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
