import shutil
from contextlib import closing

import numpy as np
import pytest
from msgspec.structs import replace

from delta.config.placement import AffinitySettings
from delta.errors import InputError
from delta.model.chunkset import ChunkSet
from delta.model.timebase import Span, Timebase
from delta.sources import open_source
from delta.sources.files.archive import write_archive
from delta.transport.archiver import Archiver
from delta.transport.compression.blosc import Compressor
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
