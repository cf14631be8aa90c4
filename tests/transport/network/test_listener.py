"""The first round trip, which a listener measures during the handshake."""

import socket
from contextlib import closing
from types import SimpleNamespace

import pytest

from delta.config.hop_settings import HopSettings
from delta.config.hops import Hop
from delta.transport.network import connect, listener
from delta.transport.network.control import Challenge, Proof, Request
from delta.transport.wire import Wire
from tests.support.processes import TIMEOUT_S, free_port

ROUND_TRIP_S = 0.125


@pytest.mark.parametrize("secret", [None, b"correct horse battery staple"])
def test_a_listener_that_loses_the_cpu_while_it_sends_still_measures_the_whole_round_trip(
    monkeypatch, stop, secret
):
    if secret:
        monkeypatch.setenv("DELTA_SECRET", secret.decode())
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)

    class DescheduledWire(Wire):
        """A listener's wire, on which a whole round trip passes before `send` returns."""

        def send(self, message):
            super().send(message)
            if isinstance(message, Challenge | Proof):
                clock.now += ROUND_TRIP_S

    monkeypatch.setattr(listener, "time", clock)
    monkeypatch.setattr(listener, "Wire", DescheduledWire)
    hop = Hop("transport", HopSettings(), free_port())
    with closing(listener.Listener(hop, 7)) as server:
        # This client echoes no heartbeat, so the handshake gives the only measurement.
        with socket.socket() as client:
            assert connect._handshake(client, hop, hop.address, secret, Request(7, 1, "id"), stop)
            link = server.next_peer(stop, TIMEOUT_S).link
        link.close()
    assert link.round_trip_s == ROUND_TRIP_S
