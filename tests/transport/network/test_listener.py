"""A listener's first round trip, and its choice among too many clients."""

import socket
import threading
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from delta.config.hop_settings import HopSettings
from delta.config.hops import Hop
from delta.transport import wire
from delta.transport.network import connect, listener
from delta.transport.network.control import Inquiry, Offer, Request
from tests.support.control import greet
from tests.support.processes import TIMEOUT_S, free_port

ROUND_TRIP_S = 0.125


@pytest.mark.parametrize("secret", [None, b"correct horse battery staple"])
def test_a_listener_that_loses_the_cpu_while_it_sends_still_measures_the_whole_round_trip(
    monkeypatch, stop, secret
):
    if secret:
        monkeypatch.setenv("DELTA_SECRET", secret.decode())
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)

    write = wire.Wire._write

    def write_and_lose_the_cpu(self, data):
        """Let a whole round trip pass before a write of the listener returns."""
        write(self, data)
        if threading.current_thread() is not threading.main_thread():
            clock.now += ROUND_TRIP_S

    monkeypatch.setattr(listener, "time", clock)
    monkeypatch.setattr(wire, "time", clock)
    monkeypatch.setattr(wire.Wire, "_write", write_and_lose_the_cpu)
    hop = Hop("transport", HopSettings(), free_port())
    with closing(listener.Listener(hop, 7)) as server:
        # This client echoes no heartbeat, so the handshake gives the only measurement.
        with socket.socket() as client:
            assert connect._handshake(client, hop, hop.address, secret, Request(7, 1, "id"), stop)
            link = server.next_peer(stop, TIMEOUT_S).link
        link.close()
    assert link.round_trip_s == ROUND_TRIP_S


def test_a_flood_from_one_address_displaces_no_other_client(monkeypatch, stop):
    monkeypatch.setattr(listener, "HANDSHAKE_TIMEOUT_S", TIMEOUT_S)
    hop = Hop("transport", HopSettings(), free_port())
    with closing(listener.Listener(hop, 7)), ExitStack() as stack:

        def call_from(address):
            connection = socket.create_connection((hop.address, hop.port), TIMEOUT_S, (address, 0))
            return stack.enter_context(connection)

        slow = call_from("127.0.0.1")
        for _ in range(2 * listener.MAX_HANDSHAKES):
            greet(call_from("127.0.0.2"), "receiver", None, stop)
        answering = greet(slow, "receiver", None, stop)
        answering.send(Inquiry())
        assert answering.receive(Offer, stop, TIMEOUT_S).shot == 7
