import errno
import fcntl

import numpy as np
import pytest

from delta.errors import DeltaError, InputError
from delta.runtime.files import atomic_output, locked, partial_path, partial_paths, write_durably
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


@pytest.mark.parametrize("gap", [4, 4096])
@pytest.mark.parametrize("size", [2_500, 300_001])
def test_what_lies_between_the_pieces_of_an_array_stays_in_place(tmp_path, block, size, gap):
    starts = range(0, len(block), size)
    pieces = [each for at in starts for each in (block[at : at + size], bytes([at % 251]) * gap)]
    write_durably(tmp_path / "file", *pieces)
    assert (tmp_path / "file").read_bytes() == b"".join(pieces)


def test_no_two_writers_share_a_temporary_name(tmp_path):
    names = {partial_path(tmp_path / "file") for _ in range(100)}
    for name in names:
        name.touch()
    assert len(names) == 100
    assert set(partial_paths(tmp_path / "file")) == names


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


def test_without_replace_an_existing_file_is_kept(tmp_path):
    write_durably(tmp_path / "file", b"old", mode=0o600)
    with pytest.raises(FileExistsError):
        write_durably(tmp_path / "file", b"new", replace=False)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o600


def test_a_folder_has_one_lock_at_a_time(tmp_path):
    refused = pytest.raises(InputError, match="in use by another process: wait")
    with locked(tmp_path, "wait"), refused, locked(tmp_path, "wait"):
        pass
    with locked(tmp_path, "wait"):
        pass


def test_an_output_appears_only_when_it_is_complete(tmp_path):
    path = tmp_path / "new" / "plot.png"
    with atomic_output(path) as partial:
        partial.write_text("whole")
        assert not path.exists()
    with pytest.raises(DeltaError, match="No space left"), atomic_output(path):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [file.read_text() for file in path.parent.iterdir()] == ["whole"]
