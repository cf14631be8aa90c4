"""What is particular to the engine TCP: one port, no helper, and streams that join by a token."""

import os
from contextlib import closing

import numpy as np
import psutil
import pytest
from msgspec.structs import replace

from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End
from delta.model.timebase import Span, Timebase
from delta.transport.endpoints import open_receiver
from delta.transport.network.connect import dial, join_stream
from delta.transport.network.control import Join, Request, Streams
from delta.transport.outages import TransferError
from tests.support.control import SECRET
from tests.support.hops import ALL, HEADER, Consumer, Samples, with_settings
from tests.support.processes import wait_for
from tests.support.proxy import DATA, Proxy


@pytest.fixture
def engine():
    return "TCP"


def test_all_streams_use_one_port_and_no_other_process(hop, producer, stop):
    hop = with_settings(hop, streams=48)
    process = psutil.Process(os.getpid())
    before = set(process.children())
    sending, seen = producer.start(hop), {}

    def look(index):
        if index == 0:
            seen["ends"] = [c for c in process.net_connections() if c.laddr.port == hop.port]
            seen["children"] = set(process.children()) - before

    Consumer().receive(hop, stop, after_chunk=look).has_it_all()
    assert sending.result().n_streams == 48
    assert sorted(c.status for c in seen["ends"]) == ["ESTABLISHED"] * 49 + ["LISTEN"]
    assert not seen["children"]


def test_only_the_receiver_can_join_a_stream_and_only_once(hop, producer, stop):
    sending = producer.start(hop)
    with closing(dial(hop, hop.address, None, Request(7, 3, "first", "TCP"), stop)) as link:
        token = link.next(Streams, stop).token
        with closing(join_stream(hop, Join(token, 0), stop)):
            for join in (Join("guess", 0), Join("", 0), Join(token, 0), Join(token, 1)):
                with pytest.raises(TransferError, match="not open"):
                    join_stream(hop, join, stop)
    Consumer().receive(hop, stop).has_it_all()
    assert sending.result().have == ALL


@pytest.mark.slow
def test_a_stream_that_is_cut_alone_loses_nothing(hop, producer, stop, caplog):
    hop = with_settings(hop, streams=3, window_mb=0)
    sending = producer.start(hop)
    with Proxy(hop.port, engine="TCP") as proxy:
        Consumer().receive(
            replace(hop, port=proxy.port), stop, after_chunk=lambda i: i == 5 and proxy.cut(DATA)
        ).has_it_all()
    assert sending.result().have == ALL
    assert "a stream broke" in caplog.text


class LargeChunks(Samples):
    """Twelve chunks of 12 MB, which no socket's buffer holds."""

    def __init__(self):
        timebase = Timebase(1e6, 2_000_000, [Span(0, 24_000_000, 0.0)])
        super().__init__(replace(HEADER, timebase=timebase))

    def next(self, covered):
        index = len(covered)
        if index == 12:
            return End.of(self.header.timebase, [])
        self.sent.append(index)
        return ChunkData.pack(self.header, index, np.full((3, 2_000_000), index, "<i2"))


@pytest.mark.slow
@pytest.mark.parametrize("secret", [None, SECRET])
def test_a_receiver_may_hold_full_streams_for_longer_than_any_time_limit(
    hop, producer, stop, monkeypatch, secret
):
    if secret:
        monkeypatch.setenv("DELTA_SECRET", secret)
    hop = with_settings(hop, dead_after_s=2)
    sending = producer.start(hop, LargeChunks())
    have = NO_CHUNKS
    with open_receiver(hop, stop, 7, window=12) as receiver:
        receiver.expect(receiver.connect(), lambda: have)
        for chunk, samples in receiver.chunks():
            if chunk.index == 0:
                wait_for(lambda: len(producer.supply.sent) >= 5, "both ends to hold two steps")
                stop.wait(seconds=2.5)
                assert len(producer.supply.sent) < 12
            assert (samples == chunk.index).all()
            have |= ChunkSet.of(chunk.index)
            receiver.ack(chunk.index)
        receiver.finish()
    assert sending.result().n_sent == 12
    assert len(producer.supply.resumed) == 1
