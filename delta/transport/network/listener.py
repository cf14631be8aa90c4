"""A sender's control port. It lets the right receiver in, and no other caller disturbs it."""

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
from delta.transport.secret import Agreement, Cipher, ForgeryError
from delta.transport.wire import Wire, WireError

log = logging.getLogger(__name__)

ANSWER_WITHIN_S = 5.0
MAX_CALLERS = 32  # beyond that, the one that has waited longest is cut off
MAX_LOGGED = 100


class Peer(NamedTuple):
    link: Link
    request: Request


class TurnAwayError(Exception):
    def __init__(self, reason: str, kind: Literal["refused", "busy"] = "refused") -> None:
        super().__init__(reason)
        self.abort = Abort(reason, kind)


class Listener:
    def __init__(self, hop: Hop, shot: int | None) -> None:
        self._hop, self._shot = hop, shot
        self._secret = addresses.require_secret(hop)
        self._listener = addresses.listen(hop)
        self._closing, self._wakeup = Stop(), WakeEvent()
        self._lock = threading.Lock()
        self._callers: dict[Wire, threading.Thread] = {}
        self._guest: Peer | None = None  # the latest
        self._is_taken = True
        self._logged: set[str] = set()
        self._answering = threading.Thread(target=self._answer, name="door", daemon=True)
        self._answering.start()

    def next_peer(self, stop: Stop, seconds: float) -> Peer | None:
        """Its link is the caller's to close."""
        stop.wait(self._wakeup, seconds=seconds)
        self._wakeup.clear()
        self._closing.check()
        with self._lock:
            peer, self._is_taken = None if self._is_taken else self._guest, True
        return peer

    def close(self) -> None:
        self._closing.trip(LinkError("the sender is leaving"))
        self._answering.join()
        self._listener.close()
        with self._lock:
            greeting = list(self._callers.values())
        for thread in greeting:
            thread.join()
        if self._guest and not self._is_taken:
            self._guest.link.close()
        self._closing.close()
        self._wakeup.close()

    def _answer(self) -> None:
        try:
            while self._closing.wait(self._listener):
                with suppress(ConnectionError):  # it has hung up already
                    connection, (address, _) = self._listener.accept()
                    self._start_greeting(connection, address)
        except Exception as error:  # noqa: BLE001  (next_guest raises it)
            self._closing.trip(LinkError(f"cannot answer on {self._hop}: {describe(error)}"))

    def _start_greeting(self, connection: socket.socket, address: str) -> None:
        addresses.tune(connection, self._hop)
        wire = Wire(connection, control.MAX_GREETING_BYTES)
        thread = threading.Thread(target=self._greet, args=(wire, address), daemon=True)
        with self._lock:
            oldest = next(iter(self._callers.items()), None)
            is_crowded = len(self._callers) >= MAX_CALLERS
            if oldest and is_crowded:
                oldest[0].hang_up()
            self._callers[wire] = thread
            thread.start()
        if oldest and is_crowded:
            oldest[1].join()

    def _greet(self, wire: Wire, address: str) -> None:
        is_welcome = False
        try:
            steps, answered = self._authenticate(wire), time.monotonic()
            request = wire.receive(Request | Inquiry, self._closing, ANSWER_WITHIN_S)
            if isinstance(request, Inquiry):
                is_busy = (peer := self._guest) is not None and peer.link.lost.reason is None
                wire.send(Offer(self._shot, self._hop.engine, is_busy))
                return
            self._let_in(wire, steps, request, time.monotonic() - answered)
            is_welcome = True
        except TurnAwayError as error:
            self._turn_away(wire, address, error.abort)
        except (WireError, ForgeryError) as error:
            self._turn_away(wire, address, Abort(str(error) or "its key or seal is not sound"))
        except LinkError:  # the door is closing
            pass
        finally:
            with self._lock:
                del self._callers[wire]
                if not is_welcome:
                    wire.close()

    def _authenticate(self, wire: Wire) -> Cipher | None:
        hello: Hello = wire.receive(Hello, self._closing, ANSWER_WITHIN_S)
        if hello.version != STREAM_VERSION:
            raise TurnAwayError(
                f"stream version {hello.version} was asked for, and it sends {STREAM_VERSION}: "
                "install one release of Delta at both ends"
            )
        if (hello.key is None) != (self._secret is None):
            has, lacks = ("sender", "receiver") if self._secret else ("receiver", "sender")
            raise TurnAwayError(f"the {has} has a secret and the {lacks} none: give both the same")
        if self._secret is None or hello.key is None:
            wire.send(Challenge(None))
            return None
        agreement = Agreement(self._secret)
        keys = agreement.keys(receivers=hello.key, senders=agreement.public)
        wire.send(Challenge(agreement.public))
        # The caller goes first, so a stranger learns nothing to try guesses against.
        proof: Proof = wire.receive(Proof, self._closing, ANSWER_WITHIN_S)
        if not compare_digest(proof.proof, keys.receivers_proof):
            raise TurnAwayError("the secrets differ: give both ends the same")
        wire.send(Proof(keys.senders_proof))
        wire.seal(keys.to_receiver, keys.to_sender)
        return keys.steps

    def _let_in(self, wire: Wire, steps: Cipher | None, request: Request, took_s: float) -> None:
        if objection := shot_mismatch(request.shot, self._shot):
            raise TurnAwayError(objection)
        if request.engine != self._hop.engine:
            raise TurnAwayError(
                f"{request.engine!a:.20} was asked for, and it sends with {self._hop.engine}: "
                f"give both ends the same {self._hop.key}.engine"
            )
        with self._lock:
            if (last := self._guest) is not None:
                if last.link.lost.reason is None and last.request.receiver != request.receiver:
                    raise TurnAwayError("it has a receiver already: end that one first", "busy")
                last.link.drop("it has called again")
                if not self._is_taken:
                    last.link.close()
            wire.send(Welcome())
            dead_after_s = self._hop.settings.dead_after_s
            link = Link(wire, steps, "receiver", control.FromReceiver, dead_after_s)
            link.note_round_trip(took_s)
            self._guest, self._is_taken = Peer(link, request), False
        self._wakeup.set()

    def _turn_away(self, wire: Wire, address: str, abort: Abort) -> None:
        wire.send(abort)
        line = f"turned away a caller from {address}: {abort.reason}"
        if line not in self._logged and len(self._logged) < MAX_LOGGED:
            self._logged.add(line)
            log.warning("%s", line)
