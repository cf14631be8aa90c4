"""Both ends of one hop in this process, over the real engines."""

import socket
from unittest.mock import Mock

import numpy as np
import pytest
from msgspec.structs import replace

from delta.errors import InputError, LinkError, PeerError, StoppedError
from delta.model.chunkset import ChunkSet
from delta.model.messages import End
from delta.model.timebase import Span, Timebase
from delta.transport.accounting import SenderAccount
from delta.transport.endpoints import open_receiver, open_sender
from delta.transport.network import receiver as network_receiver
from delta.transport.network.control import Bye
from delta.transport.network.link import Link
from tests.support.hops import ALL, HEADER, Consumer, Samples, chunk_data, with_settings
from tests.support.processes import wait_for
from tests.support.proxy import CONTROL, DATA, Proxy

every_engine = pytest.mark.parametrize("engine", ["DataMan", "SST", "TCP", "BP5", "BP4", "HDF5"])
networks = pytest.mark.parametrize("engine", ["DataMan", "SST", "TCP"])
# SST chooses its own ports, so no proxy can stand between its ends.
proxied = pytest.mark.parametrize("engine", ["DataMan", "TCP"])


@every_engine
def test_every_chunk_arrives_whole_and_is_acked(hop, producer, stop):
    sending = producer.start(hop)
    consumer = Consumer().receive(hop, stop)
    consumer.has_it_all()
    assert (consumer.header, sending.result().have) == (HEADER, ALL)
    assert producer.supply.sent == producer.supply.acked == list(ALL)


@pytest.mark.slow
@every_engine
def test_only_what_is_lacking_is_sent(hop, producer, stop):
    sending = producer.start(hop)
    consumer = Consumer(have=ALL - ChunkSet.of(0, 5, 6, 20)).receive(hop, stop)
    assert sending.result().n_sent == (4 if hop.is_network else 21)
    assert list(consumer.parts) == [0, 5, 6, 20]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrong", "n_connections"),
    [
        (chunk_data(9)._replace(samples=chunk_data(9).samples ^ np.int16(4)), 2),
        (chunk_data(9)._replace(samples=chunk_data(9).samples[:2]), 2),
        (chunk_data(8)._replace(chunk=replace(chunk_data(8).chunk, index=9, first_sample=9000)), 2),
        (End.of(HEADER.timebase, []), 2),
        (chunk_data(1), 1),
    ],
    ids=["corrupt", "short", "misnumbered", "missing", "doubled"],
)
@networks
def test_a_wrong_chunk_is_noticed_and_the_right_one_sent(hop, producer, stop, wrong, n_connections):
    sending = producer.start(hop, Samples(instead={9: wrong}))
    Consumer().receive(hop, stop).has_it_all()
    sending.result()
    assert len(producer.supply.resumed) == n_connections


@pytest.mark.slow
@pytest.mark.parametrize("secret", [None, "correct horse battery staple"], ids=["plain", "sealed"])
@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda proxy: proxy.cut(), "lost the sender"),
        (lambda proxy: proxy.flip(), "corrupt"),
        (lambda proxy: proxy.flip(CONTROL, 1), "lost the sender"),
        (lambda proxy: proxy.stall(DATA), "no step got through"),
        (lambda proxy: proxy.stall(CONTROL), "no heartbeat"),
    ],
    ids=["cut", "bit", "control-bit", "data-stalls", "control-stalls"],
)
@proxied
def test_a_bad_link_is_ridden_out(hop, producer, stop, caplog, monkeypatch, harm, cause, secret):
    if secret:
        monkeypatch.setenv("DELTA_SECRET", secret)
    hop = with_settings(hop, dead_after_s=1.5, window_mb=0)
    sending = producer.start(with_settings(hop, dead_after_s=30))
    with Proxy(hop.port, engine=hop.engine) as proxy:
        # The outage lasts until the receiver has noticed it.
        monkeypatch.setattr(caplog.handler, "filter", lambda record: proxy.mend() or record)

        def strike(index):
            # In a burst of several steps, the flipped bit may be in DataMan's unused padding.
            if index == 5 or (index in (10, 15) and not caplog.records):
                harm(proxy)

        Consumer().receive(replace(hop, port=proxy.port), stop, after_chunk=strike).has_it_all()
    assert sending.result().have == ALL
    assert cause in caplog.text
    assert len(producer.supply.sent) <= 21 + 3 * len(producer.supply.resumed)


@pytest.mark.slow
@proxied
def test_a_lost_goodbye_does_not_keep_the_receiver(hop, producer, stop, monkeypatch):
    send = Link.send
    monkeypatch.setattr(Link, "send", lambda link, word: isinstance(word, Bye) or send(link, word))
    monkeypatch.setattr(network_receiver, "MAX_BYE_TIMEOUTS", 0.05)
    sending = producer.start(hop)
    Consumer().receive(with_settings(hop, redial_s=None), stop).has_it_all()
    assert sending.result().have == ALL


@pytest.mark.slow
@proxied
def test_both_ends_give_up_after_the_time_set(hop, producer, stop):
    hop = with_settings(hop, redial_s=0.5)
    sending = producer.start(hop)
    with Proxy(hop.port) as proxy, pytest.raises(PeerError, match=r"lost the sender.*redial_s"):
        Consumer().receive(
            replace(hop, port=proxy.port),
            stop,
            after_chunk=lambda i: i == 5 and proxy.cut(stay_down=True),
        )
    with pytest.raises(PeerError, match=r"lost the receiver.*gave up after 0\.5 s"):
        sending.result()


@pytest.mark.slow
@every_engine
@pytest.mark.parametrize(
    ("header", "phrase"),
    [
        (replace(HEADER, version=99), "format version 99"),
        (replace(HEADER, timebase=Timebase(1, 10**12, [Span(0, 10**12, 0)])), "chunks of 6.0 TB"),
    ],
    ids=["newer", "huge"],
)
def test_a_stream_that_cannot_be_taken_is_refused(hop, producer, stop, header, phrase):
    producer.start(hop, Samples(header))
    with pytest.raises(LinkError, match=phrase):
        Consumer().receive(hop, stop)


@pytest.mark.slow
@networks
def test_the_sender_is_never_more_than_a_window_ahead(hop, producer, stop, monkeypatch):
    has_room, blocked_after = SenderAccount.has_room, set()

    def spy(account, extra_window):
        return has_room(account, extra_window) or blocked_after.add(len(account.have))

    monkeypatch.setattr(SenderAccount, "has_room", spy)
    hop = with_settings(hop, window_mb=0)
    sending, consumer = producer.start(hop), Consumer()

    def ack(index):
        consumer.have |= ChunkSet.of(index)
        receiver.ack(index)

    with open_receiver(hop, stop, 7, window=3) as receiver:
        receiver.expect(receiver.connect(), lambda: consumer.have)
        chunks = receiver.chunks()
        held = [next(chunks).chunk.index for _ in range(3)]
        for n_acked in range(18):
            wait_for(lambda n=n_acked: n in blocked_after, "the sender to fill its window")
            assert len(producer.supply.sent) == n_acked + 3
            ack(held.pop(n_acked % 3))  # in any order
            held.append(next(chunks).chunk.index)
        assert next(chunks, None) is None
        assert not sending.done()
        for index in held:
            ack(index)
        receiver.finish("one went wrong")
    with pytest.raises(PeerError, match="one went wrong"):
        sending.result().require_no_failure()


@pytest.mark.slow
@networks
def test_a_sender_that_is_stopped_waits_for_its_acks(hop, producer, stop):
    sending = producer.start(hop)
    with pytest.raises(PeerError, match="SIGTERM"):
        Consumer().receive(
            with_settings(hop, redial_s=0),
            stop,
            after_chunk=lambda i: i == 5 and producer.stop.trip(StoppedError(15)),
        )
    assert isinstance(sending.exception(), StoppedError)
    assert producer.supply.acked == producer.supply.sent


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["SST"])
def test_another_engine_at_the_other_end_is_named(hop, producer, stop):
    producer.start(hop)
    with pytest.raises(InputError, match="'DataMan' was asked for, and it sends with SST"):
        Consumer().receive(with_settings(hop, engine="DataMan"), stop)


@pytest.mark.slow
def test_two_senders_are_not_taken_for_each_other(hop, producer, stop):
    producer.start(hop, Samples(replace(HEADER, sender="GR")))
    with pytest.raises(InputError, match="brings the sender 'GR', not 'GT'"):
        Consumer().receive(replace(hop, sender="GT"), stop)


def test_a_port_in_use_is_refused(hop, stop):
    for port in range(hop.port, hop.port + 3):
        with (
            socket.create_server((hop.address, port)),
            pytest.raises(InputError, match="another Port"),
        ):
            open_sender(hop, stop, 7)


@pytest.mark.slow
@every_engine
def test_a_waiting_receiver_can_be_stopped(hop, producer, stop, monkeypatch):
    def stop_once_it_waits():
        wait_for(lambda: wait.call_count >= 3, "the receiver to wait")
        stop.trip(StoppedError(2))

    with open_receiver(hop, stop, 7) as receiver:
        monkeypatch.setattr(stop, "wait", wait := Mock(wraps=stop.wait))
        producer.pool.submit(stop_once_it_waits)
        with pytest.raises(StoppedError):
            receiver.connect()
