"""The relay between the middleman's two hops, with a real spool and no connections."""

from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from delta.middleman.relay import DISCARDED_REASON, Relay
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import End
from delta.transport.spool import Spool, SpoolFullError
from tests.support.hops import ALL, HEADER, chunk_data

LIVE_HEADER = replace(HEADER, timebase=replace(HEADER.timebase, is_live=True))
LIVE_END = End(2, 2000, [])


@pytest.fixture
def start(tmp_path, stop):
    """Return a function that starts a relay, and puts some chunks into it."""
    with ExitStack() as stack:

        def start(*indices, header=HEADER, max_chunks=100, can_ask_again=False):
            spool = Spool(tmp_path / "spool", "spool.path", max_chunks * header.chunk_bytes(1000))
            stack.enter_context(closing(spool))
            resyncs = []
            relay = Relay(spool, lambda *_: None, lambda: resyncs.append(1), can_ask_again)
            stack.enter_context(closing(relay))
            relay.begin(header)
            for index in indices:
                relay.put(chunk_data(index), stop)
            return relay, spool, resyncs

        yield start


def test_an_acked_chunk_leaves_the_spool_and_is_not_asked_for_again(start):
    relay, spool, resyncs = start(0, 1)
    assert relay.next(ChunkSet.of(0)).chunk.index == 1
    relay.ack(0)
    assert spool.chunks == ChunkSet.of(1)
    assert relay.have() == ChunkSet.of(0, 1)
    assert not resyncs


def test_the_end_comes_only_after_every_chunk(start):
    relay, _, _ = start(0)
    assert relay.next(ALL - ChunkSet.of(20)) is None
    assert relay.next(ALL) == End.of(HEADER.timebase, [])


def test_upstream_is_told_when_a_new_receiver_lacks_an_acked_chunk(start):
    relay, _, resyncs = start(0, 1)
    relay.ack(0)
    relay.resume(ChunkSet.of(0))
    assert not resyncs
    relay.resume(NO_CHUNKS)
    assert relay.have() == ChunkSet.of(1)
    assert len(resyncs) == 1


def test_a_chunk_that_the_receiver_has_is_not_kept(start, stop):
    relay, spool, _ = start()
    relay.resume(ChunkSet.of(4))
    relay.put(chunk_data(4), stop)
    assert not spool.chunks


def test_a_corrupt_chunk_is_asked_for_again(start):
    relay, spool, resyncs = start(0, 1)
    (path,) = spool.folder.glob("000000-*.samples")
    path.write_bytes(bytes(path.stat().st_size))
    assert relay.next(NO_CHUNKS).chunk.index == 1
    assert relay.have() == ChunkSet.of(1)
    assert len(resyncs) == 1


def test_a_full_spool_waits_for_an_ack(start):
    relay, spool, _ = start(0, max_chunks=1)
    was_full = []

    def ack_meanwhile(*_, **__):
        was_full.append(relay.is_full)
        relay.ack(0)

    relay.put(chunk_data(1), SimpleNamespace(wait=ack_meanwhile))
    assert was_full == [True]
    assert not relay.is_full
    assert spool.chunks == ChunkSet.of(1)


def test_a_full_disk_is_an_error_if_no_ack_can_make_room(start, stop, monkeypatch):
    relay, spool, _ = start()

    def refuse(_):
        raise SpoolFullError("no space")

    monkeypatch.setattr(spool, "put", refuse)
    with pytest.raises(SpoolFullError):
        relay.put(chunk_data(0), stop)


def test_the_limit_yields_to_a_receiver_that_needs_more_chunks_at_once(start):
    relay, spool, _ = start(0, max_chunks=1)
    relay.make_room_for(1)
    relay.put(chunk_data(1), stop=None)  # This would fail if it waited.
    assert spool.chunks == ChunkSet.of(0, 1)


@pytest.mark.parametrize("can_ask_again", [False, True])
def test_a_discarded_live_chunk_is_a_gap_unless_upstream_still_has_it(start, can_ask_again):
    relay, _, _ = start(0, 1, header=LIVE_HEADER, can_ask_again=can_ask_again)
    relay.put_end(LIVE_END, stop=None)
    relay.ack(0)
    relay.resume(NO_CHUNKS)
    step = relay.next(ChunkSet.of(1))
    if can_ask_again:
        assert step is None
        assert relay.have() == ChunkSet.of(1)
    else:
        assert step.lost == ChunkSet.of(0)
        assert [gap.reason for gap in step.gaps] == [DISCARDED_REASON]
        assert relay.have() == ChunkSet.of(0, 1)


def test_the_placement_is_sent_on_but_not_spooled(start):
    relay, spool, _ = start()
    relay.add_placement({"middleman.send": ["0-1"]})
    assert relay.header.placement == {"middleman.send": ["0-1"]}
    assert spool.header == HEADER


def test_the_end_waits_for_room_on_a_full_disk(start, monkeypatch):
    relay, _, _ = start(0, 1, header=LIVE_HEADER)

    def refuse(*_):
        raise SpoolFullError("no space")

    with monkeypatch.context() as full:
        full.setattr(Spool, "put_end", refuse)
        relay.put_end(LIVE_END, SimpleNamespace(wait=lambda *_, **__: full.undo()))
    assert relay.have() == ChunkSet.below(LIVE_END.n_chunks)
