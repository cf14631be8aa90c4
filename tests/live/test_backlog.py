"""What a live stream leaves in its spool, and how a sender gets it."""

from contextlib import closing

import pytest

from delta.config.loading import config_from
from delta.live.backlog import (
    CHUNK_GONE_REASON,
    LENGTH_FILE,
    NOT_CLOSED_REASON,
    Backlog,
    find_spools,
    infer_end,
    record_length,
    spool_folder,
)
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import End
from delta.transport.spool import Spool, SpoolFullError
from tests.support.live import CHUNK_BYTES, HEADER, chunk, corrupt, take_all

END = End(4, 35)


@pytest.fixture
def spool(tmp_path):
    """Return a full spool with the chunks of `END`, which were put there out of order."""
    with closing(Spool(tmp_path / "spool", "spool.path", 4 * CHUNK_BYTES)) as spool:
        spool.begin(HEADER)
        for chunk_data in (chunk(2), chunk(0), chunk(3, 5), chunk(1)):
            spool.put(chunk_data)
        yield spool


@pytest.fixture
def backlog(spool):
    with closing(Backlog(spool, END)) as backlog:
        yield backlog


def test_the_chunks_that_are_not_covered_come_in_order_and_then_the_end(backlog):
    assert take_all(backlog, NO_CHUNKS) == ([0, 1, 2, 3], END)
    assert take_all(backlog, ChunkSet.of(0, 2)) == ([1, 3], END)


def test_a_chunk_stays_in_the_spool_until_the_receiver_has_it(backlog, spool):
    take_all(backlog, NO_CHUNKS)
    backlog.resume(ChunkSet.of(0))
    assert list(spool.chunks) == [1, 2, 3]
    backlog.ack(2)
    assert list(spool.chunks) == [1, 3]
    assert list(backlog.acked) == [0, 2]


def test_the_end_gives_the_reason_for_each_chunk_that_cannot_be_sent(backlog, spool):
    backlog.ack(0)
    backlog.resume(NO_CHUNKS)  # Another receiver has taken over.
    corrupt(spool, 1)
    indices, end = take_all(backlog, NO_CHUNKS)
    assert indices == [2, 3]
    assert {gap.reason: list(ChunkSet.from_ranges(gap.chunks)) for gap in end.gaps} == {
        CHUNK_GONE_REASON: [0],
        f"corrupt in the spool {spool.folder}": [1],
    }


def test_the_end_reaches_as_far_as_the_receiver_has_chunks(backlog):
    assert backlog.next(ChunkSet.below(6)) == End(6, 60)


def test_a_full_spool_takes_as_many_chunks_as_the_receiver_needs_before_an_ack(backlog, spool):
    backlog.make_room_for(4)
    spool.put(chunk(4))
    with pytest.raises(SpoolFullError):
        spool.put(chunk(5))


def test_a_chunk_that_comes_with_the_end_during_a_search_is_not_made_a_gap(spool):
    class EndsDuringTheSearch(Backlog):
        def _next_chunk(self, covered):
            self.end = END

    with closing(EndsDuringTheSearch(spool, None)) as backlog:
        assert backlog.next(ChunkSet.below(3)) is None


@pytest.mark.parametrize(("length", "expected"), [(20, (4, 35)), (60, (6, 60))])
def test_a_missing_end_is_inferred_from_the_length_or_the_last_chunk(spool, length, expected):
    record_length(spool, 1000)
    record_length(spool, length)
    assert infer_end(spool) == End(*expected, [], NOT_CLOSED_REASON)


def test_an_end_is_inferred_without_a_readable_length(spool):
    assert infer_end(spool).n_samples == 35
    (spool.folder / LENGTH_FILE).touch()
    assert infer_end(spool).n_samples == 35


def test_the_spools_of_a_shot_are_found_oldest_first(tmp_path):
    shot_7, shot_77 = (config_from({"shot": n}, tmp_path, may_be_live=True) for n in (7, 77))
    oldest = spool_folder(shot_7, "1000-ff")
    newest = spool_folder(shot_7, "3000-00")
    middle = spool_folder(shot_7, "2000-aa")
    other = spool_folder(shot_77, "1000-00")
    for folder in (middle, newest, other, oldest):
        with closing(Spool(folder, "spool.path")) as spool:
            spool.begin(HEADER)
    spool_folder(shot_7, "4000-00").mkdir()  # Without a header, a folder is not a spool.
    assert find_spools(shot_7) == [oldest, middle, newest]
    assert set(find_spools(shot_7, of_any_shot=True)) == {oldest, middle, newest, other}
