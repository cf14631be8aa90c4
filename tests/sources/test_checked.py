"""A source that changes while it is read gives the samples of one version, or an error."""

import os
import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from msgspec.structs import replace

from delta.errors import InputError, StoppedError
from delta.model.chunkset import ChunkSet
from delta.sources import checked, open_source, plugins
from delta.sources.checked import SourceChangedError
from delta.sources.factory import check_source, scan_header
from delta.sources.files.archive import write_archive
from tests.support.changes import overwrite
from tests.support.clock import FakeClock
from tests.support.ecei_files import COUNTS, FS, NAMES, write_ecei_file
from tests.support.records import load

OLD = COUNTS.astype("<i2")
NEW = OLD.copy()
NEW[1, 6500] += 1  # This is in chunk 6 of 8, after the offset window.
N_CHUNKS = 8


def write_hdf5(path, samples, **storage):
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=samples, **storage)


def write_npy(path, samples):
    with path.open("wb") as file:
        np.save(file, samples)


def write_array_archive(path, samples):
    write_npy(path, samples)
    with open_source(load(path.parent, source=ARRAY | {"path": path})) as source:
        header = source.header_with_identity()
    write_archive(path, header, ChunkSet.below(N_CHUNKS), np.hsplit(samples, N_CHUNKS).__getitem__)


ARRAY = {"kind": "array", "path": "samples", "fs": FS, "chunk_size": 1000}
KSTAR = {"kind": "kstar_ecei", "path": "samples", "chunk_size": 1000}
# Each form has its config's `source`, and a function that writes the file with its samples.
FORMS = {
    "kstar": (KSTAR, lambda path, x: write_ecei_file(path, counts=x)),
    "linked": (KSTAR | {"path": "master"}, lambda path, x: write_ecei_file(path, counts=x)),
    "hdf5": (ARRAY, write_hdf5),
    "gzip": (ARRAY, lambda path, x: write_hdf5(path, x, compression="gzip", chunks=(4, 1000))),
    "npy": (ARRAY, write_npy),
    "fortran": (ARRAY, lambda path, x: write_npy(path, np.asfortranarray(x))),
    "time first": (ARRAY | {"axes": ["time", "channel"]}, lambda p, x: write_npy(p, x.T.copy())),
    "archive": (ARRAY, write_array_archive),
    "mapped by a plug-in": (ARRAY | {"kind": "mapped"}, write_npy),
}


class Shot:
    """The file of a source in one form, which a test changes while the source is open."""

    def __init__(self, folder, form, clock, stop, resources):
        settings, self._write = FORMS[form]
        self.path = folder / "samples"
        self._write(self.path, OLD)
        if form == "linked":
            with h5py.File(write_ecei_file(folder / "master"), "r+") as master:
                for key in (f"ECEI/ECEI_GT{name}" for name in NAMES):
                    del master[key]
                    master[key] = h5py.ExternalLink("/gone/samples", key)
        self.config = load(folder, source=settings)
        self._clock = clock
        self._stop = stop
        self._resources = resources

    def open(self, source=None):
        source = check_source(self.config, source or open_source(self.config), self._stop)
        self.source = self._resources.enter_context(source)
        return self

    def another_file(self, samples):
        self._write(path := self.path.with_name("another"), samples)
        return path

    def drop_cache(self):
        """HDF5 holds a file as small as this one in memory, where no change reaches it."""
        self.source._open_again()

    def read(self, index):
        while (chunk_data := self.source.read(index)) is None:
            self._clock.now += 1
        return chunk_data.samples

    def gives(self, samples, chunks=range(N_CHUNKS)):
        for index in chunks:
            np.testing.assert_array_equal(self.read(index), np.hsplit(samples, N_CHUNKS)[index])


@pytest.fixture
def clock(monkeypatch):
    return FakeClock(monkeypatch, checked)


@pytest.fixture
def make_shot(tmp_path, monkeypatch, clock, stop):
    # Even these small files then take the path of a large compressed one.
    monkeypatch.setattr(checked, "MAX_DECOMPRESSED_BYTES", 0)
    point = SimpleNamespace(load=lambda: lambda path, _: {"data": np.load(path, mmap_mode="r")})
    monkeypatch.setattr(plugins, "installed_entry_points", lambda: {"mapped": point})
    with ExitStack() as resources:
        yield lambda form: Shot(tmp_path, form, clock, stop, resources)


@pytest.fixture(params=FORMS)
def shot(request, make_shot):
    return make_shot(request.param)


@pytest.mark.parametrize("change", ["overwritten", "cut short"])
def test_no_chunk_of_another_version_is_given(shot, change):
    new = shot.another_file(NEW).read_bytes()
    shot.open().gives(OLD, range(3))
    shot.drop_cache()
    overwrite(shot.path, new if change == "overwritten" else new[:200])
    with pytest.raises(SourceChangedError, match=f"{shot.config.source.path} has changed while"):
        shot.read(6)


def test_a_file_that_keeps_its_samples_is_read_on(shot, clock):
    shot.open().gives(OLD, [0])
    shot.path.touch()
    shot.path.chmod(0o600)
    shot.gives(OLD, [1])

    # A slow copy of the same file, which is never still for long.
    original = shot.path.read_bytes()
    shot.drop_cache()
    for size in range(5):
        overwrite(shot.path, original[:size])
        assert shot.source.read(2) is None
        clock.now += checked.STILL_S
    overwrite(shot.path, original)
    shot.gives(OLD, [2, 3])

    shot.another_file(NEW).replace(shot.path)
    shot.gives(OLD, range(4, N_CHUNKS))


def test_two_versions_are_two_sources_and_a_copy_is_not(shot, stop):
    old = scan_header(shot.config, stop)
    shutil.copy(shot.path, copy := shot.path.with_name("copy"))
    copy.replace(shot.path)
    assert scan_header(shot.config, stop).is_same_source(old)
    shot.another_file(NEW).replace(shot.path)
    new = scan_header(shot.config, stop)
    assert new.identity == old.identity
    assert not new.is_same_source(old)
    assert old.describe_difference(new).endswith("other bytes" if old.digest else "in chunk 6")


@pytest.mark.parametrize("form", ["hdf5", "gzip"])
def test_a_complete_archive_is_the_same_source(make_shot, form, stop):
    shot = make_shot(form)
    header = scan_header(shot.config, stop)
    assert bool(header.digest) == (form == "gzip") == (not header.checksums)
    write_archive(shot.path, header, ChunkSet.below(N_CHUNKS), np.hsplit(OLD, N_CHUNKS).__getitem__)
    assert scan_header(shot.config, stop).is_same_source(header)


def test_a_stream_with_too_many_chunks_to_list_is_checked_too(make_shot, monkeypatch, stop):
    monkeypatch.setattr(checked, "MAX_LISTED_CHECKSUMS", N_CHUNKS - 1)
    shot = make_shot("npy").open()
    assert shot.source.header.checksums == []
    overwrite(shot.path, shot.another_file(NEW).read_bytes())
    assert not scan_header(shot.config, stop).is_same_source(shot.source.header)
    with pytest.raises(SourceChangedError):
        shot.read(6)


def test_an_unreadable_chunk_is_left_open_for_a_mended_file(make_shot, monkeypatch, stop):
    monkeypatch.setattr(checked, "MAX_DECOMPRESSED_BYTES", OLD.nbytes)
    shot = make_shot("gzip")
    intact = scan_header(shot.config, stop)
    with h5py.File(shot.path, "r+") as file:
        file["data"].id.write_direct_chunk((0, 3000), b"not gzip")
    with pytest.raises(InputError, match="cannot be read"):
        shot.open().read(3)
    shot.gives(OLD, [4])
    assert shot.source.header.is_same_source(intact)
    assert shot.source.header.with_checksums(intact.checksums).checksums == intact.checksums


def test_the_offsets_and_the_samples_are_of_one_version(make_shot, monkeypatch):
    monkeypatch.setattr(checked, "STILL_S", 0)
    shot = make_shot("linked")
    opened_early = open_source(shot.config)
    overwrite(shot.path, shot.another_file(OLD + 100).read_bytes())
    shot.open(opened_early).gives(OLD + 100)
    offsets = np.subtract(
        shot.source.header.calibration.offset_v, opened_early.header.calibration.offset_v
    )
    np.testing.assert_allclose(offsets, 100e-4)


def test_a_file_that_never_rests_is_given_up(make_shot, clock, monkeypatch, stop):
    shot = make_shot("npy").open()
    original = shot.path.read_bytes()
    overwrite(shot.path, b"")
    assert shot.source.read(0) is None
    clock.now += checked.MAX_WRITING_S
    overwrite(shot.path, b"1")
    with pytest.raises(SourceChangedError):
        shot.source.read(0)

    def open_and_write():
        source = open_source(shot.config)
        overwrite(shot.path, original)
        return source

    monkeypatch.setattr(checked, "STILL_S", 0)
    overwrite(shot.path, original)
    with pytest.raises(InputError, match="samples keeps changing"):
        checked.CheckedSource(open_and_write(), open_and_write, stop)


def test_a_npz_file_is_sent_from_its_unpacked_copy(tmp_path, stop):
    np.savez(path := tmp_path / "a.npz", data=OLD)
    config = load(tmp_path, source=ARRAY | {"path": path})
    with check_source(config, open_source(config), stop) as source:
        os.truncate(path, 0)
        np.testing.assert_array_equal(source.read(6).samples, OLD[:, 6000:7000])


@pytest.mark.parametrize("form", ["npy", "gzip"])
def test_a_signal_ends_the_first_reading(make_shot, form, stop):
    stop.trip(StoppedError(15))
    with pytest.raises(StoppedError):
        make_shot(form).open()


def test_a_header_of_version_1_is_compared_by_its_identity(make_shot, stop):
    header = scan_header(make_shot("gzip").config, stop)
    assert replace(header, version=1, digest="").is_same_source(header)
    assert not replace(header, digest="").is_same_source(header)
