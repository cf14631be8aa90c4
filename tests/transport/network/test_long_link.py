"""Streams and the window. Rates belong to `bench link`: here only amounts are checked."""

import socket
import time

import pytest
from msgspec.structs import replace

from delta.bench.emulator import Emulator, Line
from delta.bench.one_hop import measure_hop
from delta.errors import InputError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.transport.endpoints import open_receiver, open_sender
from delta.transport.network import sender_connection, streams
from delta.transport.network.window import MAX_AUTO_STREAMS
from tests.support.hops import ALL, HEADER, Consumer, Samples, with_settings
from tests.support.parts import need_engine
from tests.support.processes import free_port, wait_for
from tests.support.proxy import Proxy

FAST = replace(HEADER, timebase=replace(HEADER.timebase, fs=1e5))  # 100 chunks a second


def striped(hop, n_streams, **changes):
    return replace(with_settings(hop, streams=n_streams, **changes), port=free_port(n_streams))


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["DataMan", "SST", "TCP"])
def test_streams_keep_the_order_under_one_seal(hop, producer, stop, monkeypatch):
    monkeypatch.setenv("DELTA_SECRET", "correct horse battery staple")
    hop = striped(hop, 3)
    sending = producer.start(hop)
    consumer = Consumer().receive(with_settings(hop, streams="auto"), stop)  # the sender decides
    consumer.has_it_all()
    assert list(consumer.parts) == list(ALL)
    assert (sending.result().n_streams, len(producer.supply.resumed)) == (3, 1)


@pytest.mark.slow
def test_each_stream_carries_its_share_and_one_that_breaks_loses_nothing(hop, producer, stop):
    hop = striped(hop, 3, dead_after_s=3, window_mb=0)
    sending = producer.start(hop)
    with Proxy(hop.port, n_streams=3) as proxy:
        Consumer().receive(
            replace(hop, port=proxy.port), stop, after_chunk=lambda i: i == 11 and proxy.flip()
        ).has_it_all()
    assert (sending.result().have, proxy.n_flips) == (ALL, 1)
    assert len(producer.supply.resumed) > 1
    assert all(proxy.bytes_by_port[offset] > 6 * 6000 for offset in (2, 4, 6))


@pytest.mark.slow
@pytest.mark.parametrize(("window_mb", "n_ahead"), [(1000, 21), (0.031, 3 + 5)])
@pytest.mark.parametrize("engine", ["DataMan", "TCP"])
def test_a_long_link_is_filled_as_far_as_the_receiver_allows(
    hop, producer, stop, monkeypatch, window_mb, n_ahead
):
    # 0.6 MB/s for 0.1 s need several connections with so small a window.
    monkeypatch.setattr(sender_connection, "tcp_window_bytes", lambda sending: 80_000)
    hop = replace(hop, port=free_port(MAX_AUTO_STREAMS))
    sending, have = producer.start(hop, Samples(FAST)), NO_CHUNKS
    n_ports = len(hop.ports(MAX_AUTO_STREAMS))
    with Emulator(Line(0.1), free_port(MAX_AUTO_STREAMS), hop.port, n_ports) as link:
        far = replace(with_settings(hop, window_mb=window_mb), port=link.port)
        with open_receiver(far, stop, 7, window=3) as receiver:
            receiver.expect(receiver.connect(), lambda: have)
            chunks = receiver.chunks()
            held = [next(chunks).chunk.index for _ in range(n_ahead)]  # with no ack at all
            assert producer.supply.sent == held
            for index in held:
                have |= ChunkSet.of(index)
                receiver.ack(index)
            for chunk, _ in chunks:
                have |= ChunkSet.of(chunk.index)
                receiver.ack(chunk.index)
            receiver.finish()
    delivery = sending.result()
    assert delivery.have == ALL
    assert producer.supply.sent == list(ALL)  # None was dropped at the start.
    assert delivery.round_trip_s >= 0.1
    assert delivery.n_streams >= 2


@pytest.mark.slow
def test_no_more_is_untaken_than_dataman_can_queue(hop, producer, stop, monkeypatch):
    monkeypatch.setattr(streams, "MAX_UNREAD_STEPS", 4)
    has_room, blocked_after = streams.StripedWriter.has_room.fget, set()

    def spy(writer):
        return has_room(writer) or blocked_after.add(writer._n_taken)

    monkeypatch.setattr(streams.StripedWriter, "has_room", property(spy))
    producer.start(hop)
    with open_receiver(hop, stop, 7, window=100) as receiver:
        receiver.expect(receiver.connect(), lambda: NO_CHUNKS)
        next(receiver.chunks())
        wait_for(lambda: 2 in blocked_after, "the sender to block after the header and one chunk")
        assert len(producer.supply.sent) == 5


def test_a_streams_port_in_use_is_named(hop, stop):
    hop = striped(hop, 3)
    with (
        socket.create_server((hop.address, hop.port + 6)),
        pytest.raises(InputError, match=f"cannot listen on {hop.port + 6}"),
    ):
        open_sender(hop, stop, 7)


@pytest.mark.parametrize(
    ("line", "least_s"),
    [(Line(0.2), 0.3), (Line(0, 1e6), 0.25), (Line(0.05, window_bytes=50_000), 0.3)],
    ids=["delay", "cap", "window"],
)
@pytest.mark.slow
def test_the_emulator_is_never_faster_than_its_line(producer, line, least_s):
    data, port = bytes(range(250)) * 1200, free_port()

    def send():
        with listener.accept()[0] as connection:
            connection.sendall(data)

    with (
        socket.create_server(("127.0.0.1", port)) as listener,
        Emulator(line, free_port(), port, 1) as link,
    ):
        began, _ = time.monotonic(), producer.pool.submit(send)
        with (
            socket.create_connection(("127.0.0.1", link.port)) as near,
            near.makefile("rb") as file,
        ):
            assert file.read() == data
        assert time.monotonic() - began >= least_s


@pytest.mark.slow
def test_the_bench_counts_what_crosses_its_link(shot_file, tmp_path, stop):
    need_engine("DataMan")
    source = {"kind": "kstar_ecei", "path": str(shot_file), "channels": "1201-1208"}
    transport = {"streams": 2, "compression": "lz4"}
    got = measure_hop({"source": source, "transport": transport}, Line(0.02), tmp_path, stop)
    assert (got.n_chunks, got.sample_bytes, got.n_streams) == (6, 6 * 8 * 20_000, 2)
    assert 0.4 < got.link_bytes / got.sample_bytes < 0.9
