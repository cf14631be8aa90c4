"""Who may connect to a hop, and what a listener on the link can learn."""

import pickle
import socket
from contextlib import ExitStack

import psutil
import pytest
from msgspec.structs import replace

from delta.config.hop_settings import HopParams
from delta.errors import InputError, LinkError
from delta.transport.addresses import require_secret
from delta.transport.endpoints import open_receiver
from delta.transport.network import connect
from delta.transport.network.control import Abort
from delta.transport.secret import Cipher, ForgeryError
from delta.transport.wire import Wire
from tests.support.control import SECRET, framed
from tests.support.hops import Consumer, chunk_data, with_settings
from tests.support.proxy import Proxy


@pytest.fixture
def with_secret(hop, tmp_path):
    def make(secret=SECRET):
        path = tmp_path / f"{len(secret)}.secret"
        path.write_text(secret + "\n")
        path.chmod(0o600)
        return with_settings(hop, secret_file=str(path))

    return make


@pytest.mark.slow
@pytest.mark.parametrize("is_sealed", [False, True])
@pytest.mark.parametrize("engine", ["DataMan", "TCP"])
def test_strangers_are_refused_in_mid_run_and_disturb_nothing(
    hop, with_secret, producer, stop, monkeypatch, is_sealed
):
    own = with_secret() if is_sealed else hop
    sending = producer.start(own)

    def refusal(hop, shot=7):
        with pytest.raises(InputError) as raised:
            Consumer().receive(hop, stop, shot)
        return str(raised.value)

    def intrude(index):
        if index != 5:
            return
        for junk in (
            b"GET / HTTP/1.1\r\n\r\n",
            b"\xff" * 4,
            framed(b"{}"),
            framed(pickle.dumps(7)),
        ):
            with socket.create_connection((hop.address, hop.port)) as stranger:
                stranger.sendall(junk)
                assert "not speak Delta's protocol" in Wire(stranger).receive(Abort, stop).reason
        assert "shot 8 was asked for, and it has 7" in refusal(own, shot=8)
        assert "has a receiver already" in refusal(with_settings(own, dead_after_s=1))
        expected = (
            "the secrets differ" if is_sealed else "receiver has a secret and the sender none"
        )
        assert expected in refusal(with_secret(SECRET + "r"))
        if is_sealed:
            assert "sender has a secret and the receiver none" in refusal(hop)
        with monkeypatch.context() as patch:
            patch.setattr(connect, "STREAM_VERSION", 3)
            assert "upgrade Delta at the sender" in refusal(own)

    Consumer().receive(own, stop, after_chunk=intrude).has_it_all()
    sending.result()
    assert len(producer.supply.resumed) == 1


@pytest.mark.slow
def test_silent_callers_do_not_keep_the_receiver_out(hop, producer, stop):
    sending = producer.start(hop)
    with ExitStack() as stack:
        for _ in range(80):
            stack.enter_context(socket.create_connection((hop.address, hop.port)))
        Consumer().receive(hop, stop).has_it_all()
        sending.result()


@pytest.mark.slow
@pytest.mark.parametrize("is_sealed", [False, True])
@pytest.mark.parametrize("engine", ["DataMan", "TCP"])
def test_only_a_secret_hides_the_stream(hop, with_secret, producer, stop, is_sealed):
    hop = with_secret() if is_sealed else hop
    sending = producer.start(hop)
    with Proxy(hop.port, keeps_traffic=True) as proxy:
        Consumer().receive(replace(hop, port=proxy.port), stop).has_it_all()
    sending.result()
    for telling in (chunk_data(3).samples.tobytes()[:32], b"a.npz", b'"ack"'):
        assert (telling in proxy.traffic) != is_sealed
    assert SECRET.encode() not in proxy.traffic


def test_another_kind_of_server_is_named(hop, producer, stop):
    def answer(listener):
        with listener.accept()[0] as connection:
            connection.recv(100)
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.create_server((hop.address, hop.port)) as listener:
        producer.pool.submit(answer, listener)
        with pytest.raises(LinkError, match="no Delta sender answers"):
            Consumer().receive(hop, stop)


def test_what_is_replayed_or_reordered_is_not_opened():
    sealing = Cipher(bytes(32))
    first, _, third = (sealing.encrypt(b"ack") for _ in range(3))
    for wrong in (first, third, b""):
        opening = Cipher(bytes(32))
        assert opening.decrypt(first) == b"ack"
        with pytest.raises(ForgeryError):
            opening.decrypt(wrong)


@pytest.mark.slow
def test_listeners_bind_the_address_given_and_no_other(hop, producer, stop):
    hop = with_settings(hop, params=HopParams(address="127.0.0.2"))
    sending, listening = producer.start(hop), set()

    def look(index):
        for process in (psutil.Process(), *psutil.Process().children()) if index == 5 else ():
            if "mongod" not in process.name():
                listening.update(c.laddr for c in process.net_connections() if c.status == "LISTEN")

    Consumer().receive(hop, stop, after_chunk=look)
    sending.result()
    assert listening == {("127.0.0.2", port) for port in range(hop.port, hop.port + 3)}


def test_beyond_loopback_takes_a_secret_or_a_setting(hop, monkeypatch):
    hop = with_settings(hop, params=HopParams(address="0.0.0.0"))  # nothing is bound here
    with pytest.raises(InputError, match=r"beyond loopback.*transport\.insecure"):
        require_secret(hop)
    assert require_secret(with_settings(hop, insecure=True)) is None
    monkeypatch.setenv("DELTA_SECRET", SECRET)
    assert require_secret(hop) == SECRET.encode()


def test_a_secret_that_cannot_serve(hop, with_secret, stop, monkeypatch):
    with pytest.raises(InputError, match="16 to 4096 characters"):
        open_receiver(with_secret("hunter2"), stop, 7)
    with pytest.raises(InputError, match="cannot be read") as raised:
        open_receiver(with_settings(hop, secret_file="hunter2"), stop, 7)
    assert "hunter2" not in str(raised.value)
    monkeypatch.setenv("DELTA_SECRET", "")  # as when a shell variable is misspelt
    with pytest.raises(InputError, match="DELTA_SECRET must hold"):
        open_receiver(hop, stop, 7)
