"""RingDrainer, with the test as the producer, the draining thread and the sender in turn."""

import math
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from delta.live.backlog import infer_end
from delta.live.drainer import RingDrainer
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import End
from delta.runtime.machine import anonymous_memory
from delta.transport.spool import Spool
from tests.support.live import (
    CHUNK_BYTES,
    CHUNK_SIZE,
    HEADER,
    PROVISIONAL_HEADER,
    Producer,
    chunk,
    corrupt,
    take_all,
    take_wakeup,
)

N_SLOTS = 6


class LiveStream(ExitStack):
    """A producer, a spool with room for `spool_chunks`, and the drainer of both."""

    def __init__(self, folder, spool_chunks=math.inf):
        super().__init__()
        self.producer = Producer(self.enter_context(anonymous_memory()), N_SLOTS)
        self.state = self.producer.state
        self._folder = folder
        self._max_bytes = spool_chunks * CHUNK_BYTES
        self.start_drainer()

    def start_drainer(self):
        """Open the spool and make a drainer, as a new sender process does."""
        self.spool = self.enter_context(closing(Spool(self._folder, "spool.path", self._max_bytes)))
        self.drainer = RingDrainer(self.producer.ring, self.spool, PROVISIONAL_HEADER)
        self.callback(self.drainer.close)

    def drain(self):
        self.drainer.drain(has_ended=False, reason=None)

    def write_chunks(self, count):
        """Write chunks, and drain the ring after each."""
        for _ in range(count):
            self.producer.write(CHUNK_SIZE)
            self.drain()

    def end(self, reason=None):
        self.drainer.drain(has_ended=True, reason=reason)


@pytest.fixture
def live(tmp_path):
    with LiveStream(tmp_path / "spool") as live:
        yield live


@pytest.fixture
def overflowed(tmp_path):
    """Return a stream of 9 chunks: 0-1 fill the spool, 2-4 are dropped and 5-8 are in the ring."""
    with LiveStream(tmp_path / "spool", spool_chunks=2) as live:
        live.write_chunks(9)
        yield live


def test_the_header_comes_with_the_first_sample_and_has_its_type(live):
    live.drain()
    assert live.drainer.header is None
    assert not live.spool.folder.exists()
    live.producer.write(1)
    live.drain()
    assert live.drainer.header == live.spool.header == HEADER
    assert take_wakeup(live.drainer)


def test_a_chunk_is_offered_when_it_is_complete(live):
    live.producer.write(CHUNK_SIZE - 1)
    live.drain()
    take_wakeup(live.drainer)
    live.drain()
    assert not take_wakeup(live.drainer)
    assert live.drainer.next(NO_CHUNKS) is None
    live.producer.write(2)
    live.drain()
    assert take_wakeup(live.drainer)
    assert take_all(live.drainer, NO_CHUNKS) == ([0], None)


def test_chunks_that_are_acked_in_time_wrap_around_and_never_touch_the_disk(live):
    live.drainer.resume(NO_CHUNKS)
    for index in range(3 * N_SLOTS):
        live.write_chunks(1)
        assert take_all(live.drainer, live.drainer.acked) == ([index], None)
        assert live.state.n_released == index
        assert live.producer.counts == (index, 0, 0)
        live.drainer.ack(index)


def test_an_ack_out_of_order_frees_no_slot_until_the_older_chunk_has_left(live):
    live.drainer.resume(NO_CHUNKS)
    live.write_chunks(3)
    live.drainer.ack(1)
    live.drain()
    assert live.state.n_released == 0
    live.drainer.ack(0)
    live.drain()
    assert live.state.n_released == 2


def test_a_chunk_in_flight_keeps_its_samples_when_its_slot_is_written_again(live):
    live.drainer.resume(NO_CHUNKS)
    live.write_chunks(1)
    in_flight = live.drainer.next(NO_CHUNKS)
    live.write_chunks(N_SLOTS)
    assert in_flight.samples.tolist() == chunk(0).samples.tolist()


def test_on_a_slow_link_the_oldest_chunks_are_spooled_to_keep_half_the_ring_free(live):
    live.drainer.resume(NO_CHUNKS)
    live.write_chunks(3)
    assert not live.spool.chunks
    live.write_chunks(7)
    assert list(live.spool.chunks) == list(range(7))
    assert take_all(live.drainer, NO_CHUNKS) == (list(range(10)), None)
    live.drainer.resume(ChunkSet.below(5))
    live.drain()
    assert live.producer.counts == (5, 2, 0)


def test_a_ring_that_filled_between_two_polls_loses_nothing(live):
    live.producer.write(N_SLOTS * CHUNK_SIZE)
    live.drain()
    assert live.state.n_released == N_SLOTS
    live.producer.write(N_SLOTS * CHUNK_SIZE)
    live.drain()
    assert take_all(live.drainer, NO_CHUNKS) == (list(range(2 * N_SLOTS)), None)


@pytest.mark.parametrize("cause", ["outage", "signal", "end"])
def test_what_is_not_acked_is_spooled_at_once_after(live, cause):
    live.drainer.resume(NO_CHUNKS)
    live.write_chunks(2)
    live.drainer.ack(0)
    if cause == "outage":
        live.drainer.pause()
    live.drainer.must_spool = cause == "signal"
    live.drainer.drain(has_ended=cause == "end", reason=None)
    assert list(live.spool.chunks) == [1]
    assert live.state.n_released == 2


def test_a_chunk_that_is_acked_while_it_is_being_spooled_does_not_stay_there(live, monkeypatch):
    put = live.spool.put

    def ack_and_put(chunk_data):
        live.drainer.ack(chunk_data.chunk.index)
        put(chunk_data)

    monkeypatch.setattr(live.spool, "put", ack_and_put)
    live.write_chunks(1)
    assert live.producer.counts == (1, 0, 0)


def test_a_chunk_that_moves_to_the_spool_during_a_search_is_found(live, monkeypatch):
    live.drainer.resume(NO_CHUNKS)
    live.write_chunks(1)
    live.drainer.pause()
    search = live.drainer._waiting

    def drain_after_the_search():
        waiting = search()
        live.drain()
        return waiting

    monkeypatch.setattr(live.drainer, "_waiting", drain_after_the_search)
    found = live.drainer.next(NO_CHUNKS)
    assert found
    assert found.chunk == chunk(0).chunk
    assert list(live.spool.chunks) == [0]


@pytest.mark.parametrize("reason", [None, "the producer failed"])
def test_the_end_follows_a_last_short_chunk(live, reason):
    live.producer.write(23)
    live.end(reason)
    assert take_all(live.drainer, NO_CHUNKS) == ([0, 1, 2], End(3, 23, [], reason))
    assert live.drainer.next(ChunkSet.below(2)).chunk.n_samples == 3
    assert live.spool.end == End(3, 23, [], reason)


def test_an_end_without_new_samples_wakes_the_sender(live):
    live.write_chunks(1)
    take_wakeup(live.drainer)
    live.end()
    assert take_wakeup(live.drainer)


def test_with_a_full_spool_the_oldest_chunks_are_dropped_before_the_ring_fills(overflowed):
    assert take_all(overflowed.drainer, NO_CHUNKS) == ([0, 1, 5, 6, 7, 8], None)
    assert overflowed.producer.counts == (0, 2, 3)
    assert b"raise spool.max_gb" in overflowed.state.loss_reason
    overflowed.end()
    (gap,) = overflowed.drainer.end.gaps
    assert list(ChunkSet.from_ranges(gap.chunks)) == [2, 3, 4]
    assert "buffer overflowed" in gap.reason


def test_a_dropped_chunk_that_was_in_flight_and_is_acked_is_not_lost(overflowed):
    overflowed.drainer.ack(3)
    overflowed.end()
    assert overflowed.state.n_lost == 2
    assert list(overflowed.drainer.end.lost) == [2, 4]


def test_after_the_end_the_ring_keeps_what_the_spool_refuses_until_the_exit(overflowed):
    overflowed.producer.write(2 * CHUNK_SIZE)
    overflowed.end()
    assert take_all(overflowed.drainer, NO_CHUNKS)[0] == [0, 1, 5, 6, 7, 8, 9, 10]
    overflowed.drainer.finish()
    assert overflowed.producer.counts == (0, 2, 9)
    assert list(overflowed.spool.end.lost) == list(range(2, 11))


def test_a_chunk_that_is_corrupt_in_the_spool_counts_as_lost(live):
    live.write_chunks(3)
    corrupt(live.spool, 1)
    assert take_all(live.drainer, NO_CHUNKS) == ([0, 2], None)
    live.drain()
    assert live.producer.counts == (0, 2, 1)
    assert b"corrupt" in live.state.loss_reason


def test_a_spool_that_could_not_be_created_is_tried_again(live):
    live.spool.folder.touch()
    live.write_chunks(2)
    assert live.state.n_released == 0
    live.spool.folder.unlink()
    live.drain()
    assert live.producer.counts == (0, 2, 0)


def test_a_new_drainer_continues_where_a_killed_one_ended(overflowed):
    overflowed.spool.close()
    overflowed.start_drainer()
    overflowed.end()
    indices, end = take_all(overflowed.drainer, NO_CHUNKS)
    assert indices == [0, 1, 5, 6, 7, 8]
    assert list(end.lost) == [2, 3, 4]
    assert overflowed.producer.counts == (0, 2, 3)
    (gap,) = end.gaps
    assert "buffer overflowed" in gap.reason
    assert "kill" not in gap.reason.replace(str(overflowed.spool.folder), "")


def test_the_spool_tells_the_streams_length_even_if_the_ring_is_lost(live):
    live.drainer.resume(NO_CHUNKS)
    live.write_chunks(3)
    assert not live.spool.chunks
    assert infer_end(live.spool).n_chunks == 3


@given(
    steps=st.lists(
        st.integers(1, CHUNK_SIZE) | st.sampled_from(["send", "ack", "cut"]), min_size=25
    ),
    spool_chunks=st.sampled_from([1, 3, math.inf]),
)
def test_every_chunk_is_delivered_intact_or_counted_as_lost(monkeypatch, steps, spool_chunks):
    monkeypatch.setattr("os.fsync", lambda _: None)  # Waiting for the disk would take seconds.
    with tempfile.TemporaryDirectory() as folder, LiveStream(Path(folder), spool_chunks) as live:
        drainer = live.drainer
        in_flight = []
        for step in [1, *steps]:
            if step == "send":
                drainer.resume(drainer.acked)
                in_flight += take_all(drainer, drainer.acked | ChunkSet.of(*in_flight))[0]
            elif step == "cut":
                drainer.pause()
                in_flight.clear()
            elif step != "ack":
                live.producer.write(step)
            elif in_flight:
                drainer.ack(in_flight.pop())
            live.drain()
        live.end()
        indices, end = take_all(drainer, drainer.acked)
        drainer.resume(drainer.acked | ChunkSet.of(*indices))
        drainer.finish()

        assert end.n_samples == live.state.samples_written
        assert sorted([*drainer.acked, *end.lost]) == list(range(end.n_chunks))
        assert live.producer.counts == (len(drainer.acked), 0, len(end.lost))
        assert spool_chunks < math.inf or not end.lost
