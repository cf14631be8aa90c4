"""A sender's control port, which admits the right receiver and rejects every other client."""

import logging
import socket
import threading
import time
from contextlib import suppress
from hmac import compare_digest
from typing import Literal, NamedTuple

from delta.config.hops import Hop
from delta.errors import LinkError, describe
from delta.model.messages import STREAM_VERSION
from delta.runtime.stop import Stop, WakeEvent
from delta.transport import addresses
from delta.transport.accounting import shot_mismatch
from delta.transport.network import control
from delta.transport.network.control import (
    Abort,
    Challenge,
    Hello,
    Inquiry,
    Offer,
    Proof,
    Request,
    Welcome,
)
from delta.transport.network.link import Link
from delta.transport.secret import Cipher, ForgeryError, KeyExchange
from delta.transport.wire import Wire, WireError

log = logging.getLogger(__name__)

HANDSHAKE_TIMEOUT_S = 5.0
MAX_HANDSHAKES = 32  # Beyond this many at once, the oldest handshake is cut off.
MAX_LOGGED_REJECTIONS = 100


class Peer(NamedTuple):
    """A receiver that has been admitted: its control connection, and what it asked for."""

    link: Link
    request: Request


class RejectionError(Exception):
    """A client may not have the stream. `abort` is the message that tells it why."""

    def __init__(self, reason: str, kind: Literal["refused", "busy"] = "refused") -> None:
        super().__init__(reason)
        self.abort = Abort(reason, kind)


class Listener:
    """Accepts connections on a hop's control port, and runs each handshake on its own thread.

    So no client can disturb the receiver that is connected, or keep the right one out.
    """

    def __init__(self, hop: Hop, shot: int | None) -> None:
        self._hop = hop
        self._shot = shot
        self._secret = addresses.require_secret(hop)
        self._socket = addresses.listen(hop)
        self._closing = Stop()
        self._wakeup = WakeEvent()
        self._lock = threading.Lock()
        self._handshakes: dict[Wire, threading.Thread] = {}
        self._peer: Peer | None = None  # This is the receiver that was admitted last.
        self._is_handed_over = True
        self._logged: set[str] = set()
        self._accept_thread = threading.Thread(
            target=self._accept_connections, name="listener", daemon=True
        )
        self._accept_thread.start()

    def next_peer(self, stop: Stop, seconds: float) -> Peer | None:
        """Wait up to `seconds` for a new receiver, or return None. The caller closes its link."""
        stop.wait(self._wakeup, seconds=seconds)
        self._wakeup.clear()
        self._closing.check()
        with self._lock:
            peer = None if self._is_handed_over else self._peer
            self._is_handed_over = True
        return peer

    def close(self) -> None:
        """Stop listening, and end the handshakes that are under way."""
        self._closing.trip(LinkError("the sender is leaving"))
        self._accept_thread.join()
        self._socket.close()
        with self._lock:
            threads = list(self._handshakes.values())
        for thread in threads:
            thread.join()
        if self._peer and not self._is_handed_over:
            self._peer.link.close()
        self._closing.close()
        self._wakeup.close()

    def _accept_connections(self) -> None:
        try:
            while self._closing.wait(self._socket):
                with suppress(ConnectionError):  # The client may have gone already.
                    connection, (address, _) = self._socket.accept()
                    self._start_handshake(connection, address)
        except Exception as error:  # noqa: BLE001  (next_peer raises it)
            self._closing.trip(LinkError(f"cannot answer on {self._hop}: {describe(error)}"))

    def _start_handshake(self, connection: socket.socket, address: str) -> None:
        addresses.configure_socket(connection, self._hop)
        wire = Wire(connection, control.MAX_HANDSHAKE_BYTES)
        thread = threading.Thread(target=self._handshake, args=(wire, address), daemon=True)
        with self._lock:
            oldest = next(iter(self._handshakes.items()), None)
            is_full = len(self._handshakes) >= MAX_HANDSHAKES
            if oldest and is_full:
                oldest[0].shutdown()
            self._handshakes[wire] = thread
            thread.start()
        if oldest and is_full:
            oldest[1].join()

    def _handshake(self, wire: Wire, address: str) -> None:
        """Authenticate a client, and then answer its inquiry, admit it or reject it."""
        is_admitted = False
        try:
            step_cipher, replied_at = self._authenticate(wire)
            request = wire.receive(Request | Inquiry, self._closing, HANDSHAKE_TIMEOUT_S)
            if isinstance(request, Inquiry):
                peer = self._peer
                is_busy = peer is not None and peer.link.lost.reason is None
                wire.send(Offer(self._shot, self._hop.engine, is_busy))
                return
            self._admit(wire, step_cipher, request, time.monotonic() - replied_at)
            is_admitted = True
        except RejectionError as error:
            self._reject(wire, address, error.abort)
        except (WireError, ForgeryError) as error:
            self._reject(wire, address, Abort(str(error) or "its key or encryption is not valid"))
        except LinkError:  # The listener is closing.
            pass
        finally:
            with self._lock:
                del self._handshakes[wire]
                if not is_admitted:
                    wire.close()

    def _authenticate(self, wire: Wire) -> tuple[Cipher | None, float]:
        """Check the client's version and secret. Return the step cipher and our last reply's time.

        The first round trip is measured from that time. The clock is read before the reply is sent,
        because this thread may lose the CPU while sending, and the round trip would then seem
        shorter than the link allows.
        """
        hello: Hello = wire.receive(Hello, self._closing, HANDSHAKE_TIMEOUT_S)
        if hello.version != STREAM_VERSION:
            raise RejectionError(
                f"stream version {hello.version} was asked for, and it sends {STREAM_VERSION}: "
                "install one release of Delta at both ends"
            )
        if (hello.key is None) != (self._secret is None):
            has, lacks = ("sender", "receiver") if self._secret else ("receiver", "sender")
            raise RejectionError(f"the {has} has a secret and the {lacks} none: give both the same")
        if self._secret is None or hello.key is None:
            replied_at = time.monotonic()
            wire.send(Challenge(None))
            return None, replied_at
        exchange = KeyExchange(self._secret)
        keys = exchange.derive_keys(receiver_key=hello.key, sender_key=exchange.public)
        wire.send(Challenge(exchange.public))
        # The client proves the secret first, so a stranger gets nothing to test guesses against.
        proof: Proof = wire.receive(Proof, self._closing, HANDSHAKE_TIMEOUT_S)
        if not compare_digest(proof.proof, keys.receiver_proof):
            raise RejectionError("the secrets differ: give both ends the same")
        replied_at = time.monotonic()
        wire.send(Proof(keys.sender_proof))
        wire.enable_encryption(keys.to_receiver, keys.to_sender)
        return keys.step_cipher, replied_at

    def _admit(
        self, wire: Wire, step_cipher: Cipher | None, request: Request, round_trip_s: float
    ) -> None:
        """Make the client the current receiver, or raise RejectionError."""
        if mismatch := shot_mismatch(request.shot, self._shot):
            raise RejectionError(mismatch)
        if request.engine != self._hop.engine:
            raise RejectionError(
                f"{request.engine!a:.20} was asked for, and it sends with {self._hop.engine}: "
                f"give both ends the same {self._hop.key}.engine"
            )
        with self._lock:
            if (previous := self._peer) is not None:
                if (
                    previous.link.lost.reason is None
                    and previous.request.receiver != request.receiver
                ):
                    raise RejectionError("it has a receiver already: end that one first", "busy")
                previous.link.drop("it has called again")
                if not self._is_handed_over:
                    previous.link.close()
            wire.send(Welcome())
            dead_after_s = self._hop.settings.dead_after_s
            link = Link(wire, step_cipher, "receiver", control.FromReceiver, dead_after_s)
            link.note_round_trip(round_trip_s)
            self._peer = Peer(link, request)
            self._is_handed_over = False
        self._wakeup.set()

    def _reject(self, wire: Wire, address: str, abort: Abort) -> None:
        """Tell a client why it is rejected, and log each distinct rejection once."""
        wire.send(abort)
        line = f"turned away a caller from {address}: {abort.reason}"
        if line not in self._logged and len(self._logged) < MAX_LOGGED_REJECTIONS:
            self._logged.add(line)
            log.warning("%s", line)
