"""A spool's limit, its lock, and what it makes of a damaged file."""

from contextlib import closing

import pytest

from delta.errors import InputError
from delta.model.chunkset import ChunkSet
from delta.model.messages import End
from delta.transport.spool import Spool, SpoolFullError
from tests.support.hops import ALL, HEADER, chunk_data


@pytest.fixture
def spool(tmp_path):
    """A spool that is full with the chunks 0 and 1."""
    with closing(Spool(tmp_path / "spool", "spool.path", max_bytes=12_000)) as spool:
        spool.begin(HEADER)
        spool.put(chunk_data(0))
        spool.put(chunk_data(1))
        yield spool


def test_the_limit_yields_to_the_chunks_that_a_receiver_needs_at_once(spool):
    with pytest.raises(SpoolFullError, match=r"spool\.max_gb"):
        spool.put(chunk_data(2))
    spool.min_chunks = 3
    spool.put(chunk_data(2))
    spool.discard(ChunkSet.of(0, 9))
    assert (spool.chunks, spool.nbytes) == (ChunkSet.of(1, 2), 12_000)


def test_a_spool_has_one_user(spool):
    with pytest.raises(InputError, match=r"change spool\.path"):
        Spool(spool.folder, "spool.path")


def test_a_corrupt_chunk_is_discarded_and_named_in_the_end(spool):
    next(spool.folder.glob("000001-*")).write_bytes(bytes(6000))
    assert spool.get(1) is None
    assert spool.chunks == ChunkSet.of(0)
    end = spool.end_with_gaps(End.of(HEADER.timebase, []), ALL - ChunkSet.of(1, 5), "gone")
    assert [(gap.chunks, gap.reason.split()[0]) for gap in end.gaps] == [
        ([(1, 1)], "corrupt"),
        ([(5, 5)], "gone"),
    ]
