"""A receiver's call to its sender."""

import selectors
import socket
from contextlib import ExitStack
from hmac import compare_digest
from typing import Any

from delta.config.hops import Hop
from delta.errors import InputError, LinkError
from delta.model.messages import STREAM_VERSION
from delta.runtime.stop import Stop
from delta.transport import addresses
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
from delta.transport.secret import Agreement, Cipher, ForgeryError, read_secret
from delta.transport.wire import GibberishError, Wire, WireError


class BusyError(InputError):
    """The sender has a receiver, or has not yet noticed its death."""


class StrangerError(LinkError):
    """What answers is not Delta."""


def dial(hop: Hop, address: str, secret: bytes | None, request: Request, stop: Stop) -> Link | None:
    """One try. None if nobody answers, or the call is cut."""
    with ExitStack() as unless_welcome:
        connection = unless_welcome.enter_context(socket.socket())
        if not (met := _call(connection, hop, address, secret, request, stop)):
            return None
        unless_welcome.pop_all()
    return Link(*met[:2], "sender", control.FromSender, hop.settings.dead_after_s)


def ask_offer(hop: Hop, stop: Stop) -> Offer | None:
    """Which shot a sender has, if one is there. It does not disturb that sender's receiver."""
    with socket.socket() as connection:
        met = _call(connection, hop, addresses.resolve(hop), read_secret(hop), Inquiry(), stop)
    return met[2] if met else None


def _call(
    connection: socket.socket,
    hop: Hop,
    address: str,
    secret: bytes | None,
    question: Request | Inquiry,
    stop: Stop,
) -> tuple[Wire, Cipher | None, Any] | None:
    if not _connect(connection, hop, address, stop):
        return None
    wire = Wire(connection, control.MAX_GREETING_BYTES)
    try:
        steps = _authenticate(wire, hop, secret, stop)
        expected = Offer if isinstance(question, Inquiry) else Welcome
        return wire, steps, _ask(wire, question, expected, hop, stop)
    except (GibberishError, ForgeryError) as error:
        raise StrangerError(
            f"no Delta sender answers on {hop} ({str(error) or 'its seal is not sound'}): "
            f"check {hop.key}.params"
        ) from None
    except WireError:
        return None


def _connect(connection: socket.socket, hop: Hop, address: str, stop: Stop) -> bool:
    # Lets the sender bind its port even while a failed call of ours lingers on it.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    connection.setblocking(False)
    connection.connect_ex((address, hop.port))
    stop.wait(connection, seconds=hop.settings.dead_after_s, event=selectors.EVENT_WRITE)
    try:
        addresses.tune(connection, hop)
        # On loopback, a call to a port in the ephemeral range can answer itself.
        return bool(connection.getpeername() != connection.getsockname())
    except OSError:  # nobody listens
        return False


def _authenticate(wire: Wire, hop: Hop, secret: bytes | None, stop: Stop) -> Cipher | None:
    if secret is None:
        _ask(wire, Hello(STREAM_VERSION), Challenge, hop, stop)
        return None
    agreement = Agreement(secret)
    challenge = _ask(wire, Hello(STREAM_VERSION, agreement.public), Challenge, hop, stop)
    keys = agreement.keys(receivers=agreement.public, senders=challenge.key or b"")
    answer = _ask(wire, Proof(keys.receivers_proof), Proof, hop, stop)
    if not compare_digest(answer.proof, keys.senders_proof):
        raise InputError(f"the sender on {hop} does not know the secret: check {hop.key}.params")
    wire.seal(keys.to_sender, keys.to_receiver)
    return keys.steps


def _ask(wire: Wire, question: Any, expected: type, hop: Hop, stop: Stop) -> Any:
    wire.send(question)
    answer = wire.receive(expected | Abort, stop, hop.settings.dead_after_s)
    if not isinstance(answer, Abort):
        return answer
    if answer.kind == "away":  # we were too slow, or the call was garbled
        raise WireError(answer.reason)
    error = BusyError if answer.kind == "busy" else InputError
    raise error(f"the sender on {hop} refuses: {answer.reason}")
