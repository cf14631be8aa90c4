"""Opens a receiver's control connection to its sender, and authenticates both ends."""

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
from delta.transport.secret import Cipher, ForgeryError, KeyExchange, read_secret
from delta.transport.wire import ProtocolError, Wire, WireError


class BusyError(InputError):
    """The sender has another receiver, or has not yet noticed that it has died."""


class NotDeltaError(LinkError):
    """The program that answers on the hop's port is not a Delta sender."""


def dial(hop: Hop, address: str, secret: bytes | None, request: Request, stop: Stop) -> Link | None:
    """Try once to connect to the sender. Return None if nobody answers or the handshake is cut."""
    with ExitStack() as close_on_failure:
        connection = close_on_failure.enter_context(socket.socket())
        result = _handshake(connection, hop, address, secret, request, stop)
        if result is None:
            return None
        close_on_failure.pop_all()
    wire, step_cipher, _ = result
    return Link(wire, step_cipher, "sender", control.FromSender, hop.settings.dead_after_s)


def ask_offer(hop: Hop, stop: Stop) -> Offer | None:
    """Ask the sender which shot it has, or return None if none is there.

    This does not disturb that sender's receiver.
    """
    with socket.socket() as connection:
        result = _handshake(
            connection, hop, addresses.resolve(hop), read_secret(hop), Inquiry(), stop
        )
    return result[2] if result else None


def _handshake(
    connection: socket.socket,
    hop: Hop,
    address: str,
    secret: bytes | None,
    message: Request | Inquiry,
    stop: Stop,
) -> tuple[Wire, Cipher | None, Any] | None:
    """Connect, authenticate and send `message`. Return the wire, the step cipher and the reply."""
    if not _connect(connection, hop, address, stop):
        return None
    wire = Wire(connection, control.MAX_HANDSHAKE_BYTES)
    try:
        step_cipher = _authenticate(wire, hop, secret, stop)
        expected = Offer if isinstance(message, Inquiry) else Welcome
        return wire, step_cipher, _exchange(wire, message, expected, hop, stop)
    except (ProtocolError, ForgeryError) as error:
        raise NotDeltaError(
            f"no Delta sender answers on {hop} ({str(error) or 'its encryption is not valid'}): "
            f"check {hop.key}.params"
        ) from None
    except WireError:
        return None


def _connect(connection: socket.socket, hop: Hop, address: str, stop: Stop) -> bool:
    # This lets the sender bind its port even while a failed attempt of ours lingers on it.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    connection.setblocking(False)
    connection.connect_ex((address, hop.port))
    stop.wait(connection, seconds=hop.settings.dead_after_s, event=selectors.EVENT_WRITE)
    try:
        addresses.configure_socket(connection, hop)
        # On loopback, a socket can connect to itself if the port is in the ephemeral range.
        return bool(connection.getpeername() != connection.getsockname())
    except OSError:  # Nobody listens.
        return False


def _authenticate(wire: Wire, hop: Hop, secret: bytes | None, stop: Stop) -> Cipher | None:
    """Prove the secret and check the sender's proof. Return the cipher for steps, if any."""
    if secret is None:
        _exchange(wire, Hello(STREAM_VERSION), Challenge, hop, stop)
        return None
    exchange = KeyExchange(secret)
    challenge = _exchange(wire, Hello(STREAM_VERSION, exchange.public), Challenge, hop, stop)
    keys = exchange.derive_keys(receiver_key=exchange.public, sender_key=challenge.key or b"")
    reply = _exchange(wire, Proof(keys.receiver_proof), Proof, hop, stop)
    if not compare_digest(reply.proof, keys.sender_proof):
        raise InputError(f"the sender on {hop} does not know the secret: check {hop.key}.params")
    wire.enable_encryption(keys.to_sender, keys.to_receiver)
    return keys.step_cipher


def _exchange(wire: Wire, message: Any, expected: type, hop: Hop, stop: Stop) -> Any:
    """Send a message and return the reply, or raise an error if the sender refuses."""
    wire.send(message)
    reply = wire.receive(expected | Abort, stop, hop.settings.dead_after_s)
    if not isinstance(reply, Abort):
        return reply
    if reply.kind == "away":  # We were too slow, or our message was garbled.
        raise WireError(reply.reason)
    error = BusyError if reply.kind == "busy" else InputError
    raise error(f"the sender on {hop} refuses: {reply.reason}")
