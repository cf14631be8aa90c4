"""What the emulated link relays. Nothing here depends on how fast the machine is."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest

from delta.bench import emulator
from delta.bench.emulator import LOOPBACK, Emulator, Line, RateLimiter
from delta.chain.ports import free_port

TIMEOUT_S = 60  # This only ends a hang.


def listen(port):
    listener = socket.create_server((LOOPBACK, port))
    listener.settimeout(TIMEOUT_S)
    return listener


def dial(port):
    return socket.create_connection((LOOPBACK, port), TIMEOUT_S)


def send_and_end(connection, data):
    connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)


def read_to_end(connection):
    connection.settimeout(TIMEOUT_S)
    with connection.makefile("rb") as file:
        return file.read()


def assert_ended(connection):
    with suppress(ConnectionResetError):
        assert connection.recv(1) == b""


@pytest.mark.parametrize(
    "line",
    [Line(), Line(0.01), Line(bytes_per_s=5e7), Line(window_bytes=50_000)],
    ids=["plain", "delay", "cap", "window"],
)
def test_bytes_and_their_end_cross_unchanged_both_ways(line):
    outward = np.random.default_rng(0).bytes(3_000_000)
    port = free_port()
    with (
        ThreadPoolExecutor(1) as pool,
        listen(port) as listener,
        Emulator(line, free_port(), port, 1) as link,
        dial(link.port) as receiver,
        listener.accept()[0] as sender,
    ):
        sending = pool.submit(send_and_end, sender, outward)
        assert read_to_end(receiver) == outward
        sending.result()
        send_and_end(receiver, b"ack")
        assert read_to_end(sender) == b"ack"
        assert link.outward.nbytes == len(outward)


def test_each_port_leads_to_the_senders_port_at_the_same_offset():
    port = free_port()
    with listen(port + 2) as listener, Emulator(Line(), free_port(), port, 3) as link:
        with dial(link.port + 2) as receiver, listener.accept()[0] as sender:
            send_and_end(sender, b"third")
            assert read_to_end(receiver) == b"third"
        with dial(link.port + 1) as unanswered:
            assert_ended(unanswered)


def test_leaving_ends_open_connections_and_every_thread():
    port = free_port()
    threads_before = set(threading.enumerate())
    with listen(port) as listener:
        with Emulator(Line(), free_port(), port, 1) as link:
            receiver = dial(link.port)
            sender = listener.accept()[0]
        with receiver, sender:
            assert_ended(receiver)
    assert set(threading.enumerate()) <= threads_before
    listen(link.port).close()


def test_a_port_in_use_leaves_no_other_open():
    port = free_port()
    with listen(port + 1), pytest.raises(OSError, match="in use"):
        Emulator(Line(), port, free_port(), 2)
    listen(port).close()


def test_the_rate_limit_allows_one_short_burst_after_a_pause(monkeypatch):
    sleeps_s = []
    clock = SimpleNamespace(monotonic=lambda: 100.0, sleep=sleeps_s.append)
    monkeypatch.setattr(emulator, "time", clock)
    limiter = RateLimiter(1e6)
    for nbytes in (10_000, 90_000, 100_000):
        limiter.throttle(nbytes)
    assert sleeps_s == pytest.approx([0.1 - emulator.MAX_BURST_S, 0.2 - emulator.MAX_BURST_S])
