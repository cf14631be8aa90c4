import shutil
from contextlib import closing, suppress

import numpy as np
import pytest
from hypothesis import given
from msgspec.structs import replace

from delta.config.placement import AffinitySettings
from delta.errors import InputError
from delta.model.chunkset import ChunkSet
from delta.model.timebase import Span, Timebase
from delta.sources import open_source
from delta.sources.files.archive import write_archive
from delta.transport.archiver import Archiver
from delta.transport.compression.blosc import Compressor
from tests.support.bytes_harm import flipped, harms
from tests.support.hops import ALL, HEADER, SAMPLES, chunk_data
from tests.support.records import load

# Two pulses, of 2.5 and 3 chunks.
PULSED = replace(
    HEADER, timebase=Timebase(1e3, 1000, [Span(500, 2500, 1.0), Span(9000, 3000, 7.0)])
)


def archived(folder, chunks, **settings):
    def read(index):
        span = PULSED.timebase.chunk(index)
        return SAMPLES[:, span.first_sample :][:, : span.n_samples]

    write_archive(folder / "raw.h5", PULSED, chunks, read)
    source = {"kind": "array", "path": "raw.h5", "chunk_size": 1000} | settings
    return open_source(load(folder, source=source, stft={"nfft": 64}))


def test_gaps_and_missing_chunks_keep_their_times(tmp_path):
    with archived(tmp_path, ChunkSet.of(0, 2, 3, 5), channels=["c", "a"]) as source:
        chunks = list(source.header.timebase.chunks())
        assert [(c.start_s, c.n_samples) for c in chunks] == [
            (1, 1000),
            (3, 500),
            (7, 1000),
            (9, 1000),
        ]
        for chunk, first in zip(chunks, (500, 2500, 9000, 11_000), strict=True):
            expected = SAMPLES[[2, 0], first : first + chunk.n_samples]
            np.testing.assert_array_equal(source.read(chunk), expected)


def test_an_archive_can_be_cut_into_other_chunks(tmp_path):
    with archived(tmp_path, ChunkSet.below(6), chunk_size=2000, time_s=[7.5, 20]) as source:
        first, second = map(source.read, source.header.timebase.chunks())
        np.testing.assert_array_equal(np.hstack([first, second]), SAMPLES[:, 9500:12_000])


@pytest.mark.parametrize(
    ("settings", "phrase"), [({"kind": "kstar_ecei"}, 'use kind "array"'), ({"fs": 5}, "1000 Hz")]
)
def test_settings_that_do_not_fit_an_archive_are_refused(tmp_path, settings, phrase):
    with pytest.raises(InputError, match=phrase):
        archived(tmp_path, ChunkSet.below(6), **settings)


def test_parts_that_a_kill_left_half_removed_go_next_time(tmp_path, stop):
    def archiver():
        made = Archiver(tmp_path / "raw.h5", "relay.archive", Compressor(AffinitySettings()))
        made.begin(HEADER)
        return closing(made)

    with archiver() as first:
        for index in ALL:
            first.put(chunk_data(index))
        parts = shutil.copytree(tmp_path / "raw.h5.parts", tmp_path / "copy")
        first.assemble(None, stop)
    (parts / "header.json").unlink()
    parts.rename(tmp_path / "raw.h5.parts")
    with archiver() as second:
        second.assemble(None, stop)
    assert [path.name for path in tmp_path.iterdir()] == ["raw.h5"]


def damage(path, sound):
    """Flip a bit where these bytes first occur in a file."""
    data = path.read_bytes()
    path.write_bytes(flipped(data, data.index(sound)))


def whole_archive(folder):
    write_archive(folder / "raw.h5", HEADER, ALL, lambda index: chunk_data(index).samples)
    return folder / "raw.h5"


def reopened(path, chunk_size=1000):
    source = {"kind": "array", "path": path.name, "chunk_size": chunk_size}
    return open_source(load(path.parent, source=source, stft={"nfft": 64}))


def test_a_damaged_chunk_is_refused_however_the_archive_is_cut(tmp_path):
    damage(path := whole_archive(tmp_path), SAMPLES[1, 4900:4950].tobytes())
    with reopened(path, chunk_size=1500) as source:
        spans = list(source.header.timebase.chunks())
        np.testing.assert_array_equal(source.read(spans[1]), SAMPLES[:, 1500:3000])
        with pytest.raises(InputError, match="its chunk 4 is damaged"):
            source.read(spans[3])


@pytest.mark.parametrize(
    ("sound", "warning"),
    [
        (b'1000.0,"chunk_size', "delta_header is damaged"),
        (b'"checksums":["', "delta_checksums is damaged"),
        (np.float64(1e3).tobytes(), "dataset fs is damaged"),
    ],
)
def test_damage_beside_the_samples_loses_nothing(tmp_path, caplog, sound, warning):
    damage(path := whole_archive(tmp_path), sound)
    with reopened(path) as source:
        assert source.header.timebase == HEADER.timebase
    assert warning in caplog.text


@pytest.mark.slow
@given(harms)
def test_a_damaged_archive_gives_its_own_samples_or_a_clear_error(tmp_path, harm):
    path = tmp_path / "raw.h5"
    write_archive(path, HEADER, ChunkSet.of(20), lambda index: chunk_data(index).samples)
    path.write_bytes(harm(path.read_bytes()))
    with suppress(InputError), reopened(path) as source:
        (span,) = source.header.timebase.chunks()
        assert (span.start_s, source.header.timebase.fs) == (20, 1e3)
        assert source.header.channels == HEADER.channels
        np.testing.assert_array_equal(source.read(span), SAMPLES[:, 20_000:])


def test_a_receiver_mends_a_damaged_archive_with_that_chunk_alone(tmp_path, stop):
    damage(path := whole_archive(tmp_path), SAMPLES[1, 4900:4950].tobytes())
    with closing(Archiver(path, "relay.archive", Compressor(AffinitySettings()))) as archiver:
        archiver.begin(HEADER)
        assert archiver.chunks == ALL - ChunkSet.of(4)
        archiver.put(chunk_data(4))
        archiver.assemble(None, stop)
    with reopened(path, chunk_size=30_000) as source:
        np.testing.assert_array_equal(source.read(source.header.timebase.chunk(0)), SAMPLES)
