"""A sender's control port, which admits the right receiver and rejects every other client."""

import logging
import secrets
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from delta.config.hops import Hop
from delta.errors import LinkError, describe
from delta.model.messages import STREAM_VERSION
from delta.runtime.stop import Pollable, Stop, WakeEvent
from delta.transport import addresses
from delta.transport.accounting import shot_mismatch
from delta.transport.network import control
from delta.transport.network.certificates import tls_contexts
from delta.transport.network.control import (
    Abort,
    Hello,
    Inquiry,
    Join,
    Offer,
    Request,
    Streams,
    Welcome,
)
from delta.transport.network.link import Link
from delta.transport.network.tls import TlsWire
from delta.transport.secret import KEY_BYTES, Cipher
from delta.transport.wire import Wire, WireError

log = logging.getLogger(__name__)

HANDSHAKE_TIMEOUT_S = 5.0
MAX_HANDSHAKES = 32  # Beyond this many at once, one is cut off.
MAX_LOGGED_REJECTIONS = 100


class Peer(NamedTuple):
    """A receiver that has been admitted: its control connection, and what it asked for."""

    link: Link
    request: Request

    def is_rival_of(self, request: Request | None) -> bool:
        """Return whether this receiver is connected, and so keeps another from being admitted."""
        own = self.request
        if self.link.lost.reason is not None:
            return False
        if request is None:
            return own.n_receivers == 1
        shares_with_it = own.n_receivers == request.n_receivers and own.number != request.number
        return not (shares_with_it or own.receiver == request.receiver)


class _Handshake(NamedTuple):
    """A client that has been neither admitted nor rejected yet."""

    address: str
    wire: Wire
    thread: threading.Thread


class RejectionError(Exception):
    """A client may not have the stream. `reply` is the message that tells it why."""

    def __init__(self, reason: str, reply: Abort | Hello | None = None) -> None:
        super().__init__(reason)
        self.reply = reply or Abort(reason, "refused")


class Listener:
    """Accepts connections on a hop's control port, and runs each handshake on its own thread.

    So no client can disturb the receiver that is connected, or keep the right one out. A listener
    that `is_idle` has no stream. It only notes which shots are wanted, and sends every client away.
    """

    def __init__(self, hop: Hop, shot: int | None, *, is_idle: bool = False) -> None:
        self._hop = hop
        self._is_idle = is_idle
        self._wanted: list[int] = []
        self._shot = shot
        secret = addresses.require_secret(hop)
        self._tls_context = tls_contexts(secret).sender if secret else None
        self._socket = addresses.listen(hop)
        self._closing = Stop()
        self._wakeup = WakeEvent()
        self._lock = threading.Lock()
        self._handshakes: dict[socket.socket, _Handshake] = {}
        # Under each receiver's number, these have the one that was admitted last.
        self._peers: dict[int, Peer] = {}
        self._arrivals: dict[int, Peer] = {}  # These have not been handed over yet.
        self._joining: dict[Streams, dict[int, Wire]] = {}
        self._logged: set[str] = set()
        self._accept_thread = threading.Thread(
            target=self._accept_connections, name="listener", daemon=True
        )
        self._accept_thread.start()

    def next_peer(self, stop: Stop, seconds: float, *others: Pollable) -> Peer | None:
        """Wait for a new receiver, whose link the caller closes.

        Return None after `seconds`, or once one of the `others` is ready.
        """
        stop.wait(self._wakeup, *others, seconds=0 if self._arrivals else seconds)
        self._wakeup.clear()
        self._closing.check()
        with self._lock:
            return self._arrivals.popitem()[1] if self._arrivals else None

    def take_wanted(self) -> list[int]:
        """Return the shots that the latest inquiry has asked for, and forget them."""
        with self._lock:
            wanted, self._wanted = self._wanted, []
        return wanted

    @contextmanager
    def admitting(self, streams: Streams, resources: ExitStack) -> Iterator[dict[int, Wire]]:
        """Collect the connections that join with the streams' token, by number, during the block.

        `resources` closes them.
        """
        joined: dict[int, Wire] = {}
        with self._lock:
            self._joining[streams] = joined
        try:
            yield joined
        finally:
            with self._lock:
                del self._joining[streams]
            for wire in joined.values():
                resources.callback(wire.close)

    def close(self) -> None:
        """Stop listening, and end the handshakes that are under way."""
        self._closing.trip(LinkError("the sender is leaving"))
        self._accept_thread.join()
        self._socket.close()
        with self._lock:
            threads = [handshake.thread for handshake in self._handshakes.values()]
        for thread in threads:
            thread.join()
        for peer in self._arrivals.values():
            peer.link.close()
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
        thread = threading.Thread(
            target=self._handshake, args=(connection, wire, address), daemon=True
        )
        with self._lock:
            if cut_off := self._handshake_to_cut_off():
                cut_off.wire.shutdown()
            self._handshakes[connection] = _Handshake(address, wire, thread)
            thread.start()
        if cut_off:
            cut_off.thread.join()

    def _handshake_to_cut_off(self) -> _Handshake | None:
        """Return the oldest handshake of the address that has the most, if there is no room.

        So a flood of connections from one machine displaces only its own.
        """
        handshakes = self._handshakes.values()
        if len(handshakes) < MAX_HANDSHAKES:
            return None
        counts = Counter(handshake.address for handshake in handshakes)
        return max(handshakes, key=lambda handshake: counts[handshake.address])

    def _handshake(self, connection: socket.socket, wire: Wire, address: str) -> None:
        """Authenticate a client, and then answer its inquiry, admit it or reject it."""
        is_admitted = False
        try:
            self._exchange_hellos(wire)
            if self._tls_context:
                wire = TlsWire(connection, self._tls_context, control.MAX_HANDSHAKE_BYTES)
                wire.handshake(self._closing, HANDSHAKE_TIMEOUT_S)
            request = wire.receive(Request | Inquiry | Join, self._closing, HANDSHAKE_TIMEOUT_S)
            if isinstance(request, Inquiry) and request.wanted:
                with self._lock:
                    self._wanted = request.wanted
            if self._is_idle:
                wire.send(Abort("it has no shot now"))
                return
            if isinstance(request, Inquiry):
                is_busy = any(peer.is_rival_of(None) for peer in self._peers.copy().values())
                wire.send(Offer(self._shot, self._hop.engine, is_busy))
                return
            if isinstance(request, Join):
                self._admit_stream(wire, request)
            else:
                self._admit(wire, request, time.monotonic() - wire.last_sent_at)
            is_admitted = True
        except RejectionError as error:
            self._log_rejection(address, error)
            wire.send(error.reply)
        except WireError as error:
            self._log_rejection(address, error)
            wire.send(Abort(str(error)))
        except LinkError:  # The listener is closing.
            pass
        finally:
            with self._lock:
                del self._handshakes[connection]
                if not is_admitted:
                    wire.close()

    def _exchange_hellos(self, wire: Wire) -> None:
        """Answer the client's `Hello`, or raise RejectionError if the two ends cannot talk."""
        theirs: Hello = wire.receive(Hello, self._closing, HANDSHAKE_TIMEOUT_S)
        ours = Hello(STREAM_VERSION, has_secret=self._tls_context is not None)
        if mismatch := control.hello_mismatch(sender=ours, receiver=theirs):
            reads_hello = theirs.version != control.VERSION_BEFORE_TLS
            raise RejectionError(mismatch, ours if reads_hello else None)
        wire.send(ours)

    def _admit(self, wire: Wire, request: Request, round_trip_s: float) -> None:
        """Make the client the receiver of its number, or raise RejectionError."""
        if mismatch := shot_mismatch(request.shot, self._shot):
            raise RejectionError(mismatch)
        if request.number >= request.n_receivers:
            raise RejectionError("its number is not among those of its receivers")
        if request.engine != self._hop.engine:
            raise RejectionError(
                f"{request.engine!a:.20} was asked for, and it sends with {self._hop.engine}: "
                f"give both ends the same {self._hop.key}.engine"
            )
        with self._lock:
            if any(peer.is_rival_of(request) for peer in self._peers.values()):
                reason = "it has a receiver already: end that one first"
                raise RejectionError(reason, Abort(reason, "busy"))
            if previous := self._peers.get(request.number):
                previous.link.drop("it has called again")
            if unserved := self._arrivals.pop(request.number, None):
                unserved.link.close()
            step_key = secrets.token_bytes(KEY_BYTES) if self._tls_context else None
            wire.send(Welcome(step_key))
            step_cipher = Cipher(step_key) if step_key else None
            dead_after_s = self._hop.settings.dead_after_s
            link = Link(wire, step_cipher, "receiver", control.FromReceiver, dead_after_s)
            link.note_round_trip(round_trip_s)
            self._peers[request.number] = self._arrivals[request.number] = Peer(link, request)
        self._wakeup.set()

    def _admit_stream(self, wire: Wire, join: Join) -> None:
        """Make the client's connection a data stream, or raise RejectionError."""
        with self._lock:
            for streams, joined in self._joining.items():
                is_free = join.stream < streams.count and join.stream not in joined
                if is_free and secrets.compare_digest(join.token.encode(), streams.token.encode()):
                    wire.send(Welcome())
                    joined[join.stream] = wire
                    return
        raise RejectionError("it joins a stream that is not open")

    def _log_rejection(self, address: str, reason: Exception) -> None:
        """Log each distinct rejection once, up to a limit, so that no client can fill the log."""
        line = f"turned away a caller from {address}: {reason}"
        with self._lock:
            if line in self._logged or len(self._logged) >= MAX_LOGGED_REJECTIONS:
                return
            self._logged.add(line)
            is_last = len(self._logged) == MAX_LOGGED_REJECTIONS
        log.warning("%s%s", line, "; further callers are not logged" if is_last else "")
