"""TLS on the control connection: whom each end trusts, and what a stranger can make it do."""

import hashlib
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from unittest.mock import Mock

import pytest

from delta.errors import InputError
from delta.model.messages import STREAM_VERSION
from delta.transport.network import certificates, control
from delta.transport.network.certificates import tls_contexts
from delta.transport.network.connect import ask_offer, dial
from delta.transport.network.control import Ack, Hello, Request
from delta.transport.network.link import Link
from delta.transport.network.listener import Listener
from delta.transport.network.tls import UntrustedPeerError
from delta.transport.wire import Wire, WireError
from tests.support.control import SECRET, connect_to, greet, posing_as_sender, start_tls
from tests.support.processes import TIMEOUT_S, wait_for

OTHER = SECRET + "r"


@pytest.fixture(autouse=True)
def _secret(monkeypatch):
    monkeypatch.setenv("DELTA_SECRET", SECRET)


@pytest.fixture
def listener(hop):
    with closing(Listener(hop, 7)) as made:
        yield made


def impostor(role):
    """Return TLS settings that accept any peer, and show the certificate of another secret."""
    context = getattr(tls_contexts.__wrapped__(OTHER.encode()), role)
    context.verify_mode = ssl.CERT_NONE
    return context


def exchange_hellos(connection, stop):
    wire = Wire(connection)
    wire.send(Hello(STREAM_VERSION, has_secret=True))
    wire.receive(Hello, stop, TIMEOUT_S)


def test_both_ends_speak_tls_1_3_only_and_get_a_new_key_for_the_steps(hop, listener, stop):
    assert {c.minimum_version for c in tls_contexts(SECRET.encode())} == {ssl.TLSVersion.TLSv1_3}
    encrypted = set()
    for _ in range(2):
        with closing(dial(hop, hop.address, SECRET.encode(), Request(7, 1, "id"), stop)) as near:
            far = listener.next_peer(stop, TIMEOUT_S).link
            step = far.step_cipher.encrypt(b"samples")
            assert near.step_cipher.decrypt(step) == b"samples"
        far.close()
        encrypted.add(step)
    assert len(encrypted) == 2


@pytest.mark.parametrize(
    ("senders", "receivers", "phrase"),
    [
        (SECRET, OTHER, "the secrets differ: give both ends the same"),
        (SECRET, None, "the sender has a secret and the receiver none"),
        (None, SECRET, "the receiver has a secret and the sender none"),
    ],
    ids=["differ", "sender-only", "receiver-only"],
)
def test_both_ends_are_told_of_a_wrong_secret(
    hop, stop, monkeypatch, caplog, senders, receivers, phrase
):
    if not senders:
        monkeypatch.delenv("DELTA_SECRET")
    with closing(Listener(hop, 7)):
        with pytest.raises(InputError, match=phrase):
            dial(hop, hop.address, receivers and receivers.encode(), Request(7, 1, "id"), stop)
        wait_for(lambda: phrase in caplog.text, "the sender's warning")
    assert SECRET not in caplog.text


def test_a_stranger_gets_no_certificate_and_costs_no_scrypt(hop, listener, stop, monkeypatch):
    context = impostor("receiver")
    context.verify_mode = ssl.CERT_OPTIONAL
    seen = []
    context._msg_callback = lambda _, way, _version, _content, kind, _data: seen.append((way, kind))
    monkeypatch.setattr(certificates.hashlib, "scrypt", scrypt := Mock(wraps=hashlib.scrypt))
    for _ in range(5):
        with connect_to(hop) as connection, pytest.raises(WireError):  # noqa: PT012
            exchange_hellos(connection, stop)
            start_tls(connection, context, stop)
        assert ask_offer(hop, stop).shot == 7
    received = {kind.name for way, kind in seen if way == "read" and hasattr(kind, "name")}
    assert "CLIENT_HELLO" in received
    assert "CERTIFICATE" not in received
    scrypt.assert_not_called()


def test_a_sender_without_the_secret_is_not_believed(hop, producer, stop):
    def pose(connection, stop):
        exchange_hellos(connection, stop)
        with pytest.raises(WireError):
            start_tls(connection, impostor("sender"), stop).receive(Request, stop, TIMEOUT_S)

    with (
        posing_as_sender(hop, producer.pool, pose),
        pytest.raises(InputError, match="does not know the secret"),
    ):
        ask_offer(hop, stop)


def test_an_end_does_not_trust_its_own_certificate(producer, stop, monkeypatch):
    make_context = certificates._context
    monkeypatch.setattr(certificates, "_context", spy := Mock(wraps=make_context))
    sender = tls_contexts.__wrapped__(SECRET.encode()).sender
    own = spy.call_args_list[0].kwargs["own"]
    mirror = make_context(ssl.PROTOCOL_TLS_SERVER, own=own, peer=own)
    near, far = socket.socketpair()
    with near, far:
        mirroring = producer.pool.submit(start_tls, far, mirror, stop)
        with pytest.raises(UntrustedPeerError):
            start_tls(near, sender, stop)
        assert isinstance(mirroring.exception(), WireError)


def test_a_listener_refuses_its_own_bytes_sent_back(hop, listener, stop, caplog):
    with connect_to(hop) as connection, suppress(ConnectionError):
        exchange_hellos(connection, stop)
        while data := connection.recv(4096):
            connection.sendall(data)
    wait_for(lambda: "its TLS handshake failed" in caplog.text, "the sender's warning")
    assert listener.next_peer(stop, 0) is None


def test_messages_that_arrive_together_are_all_seen(hop, producer, stop):
    def send_two_in_one_record(connection, stop):
        wire = greet(connection, "sender", SECRET, stop)
        wire._write(2 * b'\0\0\0\x18{"type":"ack","index":5}')
        wire.receive(Ack, stop, TIMEOUT_S)  # The socket stays open and silent until then.

    with posing_as_sender(hop, producer.pool, send_two_in_one_record), connect_to(hop) as near:
        wire = greet(near, "receiver", SECRET, stop)
        assert wire.receive(Ack, stop, TIMEOUT_S) == Ack(5)
        assert wire.wait(stop, 0)
        assert wire.receive(Ack, stop, 0) == Ack(5)
        assert not wire.wait(stop, 0)
        wire.send(Ack(0))


def test_threads_send_both_ways_at_once(stop):
    contexts, n_each = tls_contexts(SECRET.encode()), 300

    def send(link, first):
        for index in range(first, first + n_each):
            link.send(Ack(index))

    with ExitStack() as stack:
        sockets = [stack.enter_context(end) for end in socket.socketpair()]
        pool = stack.enter_context(ThreadPoolExecutor(6))
        wires = list(pool.map(start_tls, sockets, contexts, [stop] * 2))
        links = [Link(wire, None, "peer", control.FromReceiver, TIMEOUT_S) for wire in wires]
        for link in links:
            stack.callback(link.close)
            for thread in range(3):
                pool.submit(send, link, thread * n_each)
        for link in links:
            indices = [link.next(Ack, link.lost).index for _ in range(3 * n_each)]
            assert sorted(indices) == list(range(3 * n_each))
