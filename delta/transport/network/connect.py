"""Opens a receiver's control connection to its sender, and authenticates both ends."""

import selectors
import socket
import ssl
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from delta.config.hops import Hop
from delta.errors import InputError, LinkError
from delta.model.messages import STREAM_VERSION
from delta.runtime.stop import Stop
from delta.transport import addresses
from delta.transport.network import control
from delta.transport.network.certificates import tls_contexts
from delta.transport.network.control import Abort, Hello, Inquiry, Join, Offer, Request, Welcome
from delta.transport.network.link import Link
from delta.transport.network.tls import TlsWire, UntrustedByPeerError, UntrustedPeerError
from delta.transport.outages import TransferError
from delta.transport.secret import Cipher, read_secret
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
        wire, welcome = result
        if secret and not welcome.step_key:
            raise _not_delta_error(hop, "it gives no key for the steps")
        close_on_failure.pop_all()
    step_cipher = Cipher(welcome.step_key) if secret else None
    return Link(wire, step_cipher, "sender", control.FromSender, hop.settings.dead_after_s)


def join_stream(hop: Hop, join: Join, stop: Stop) -> Wire:
    """Open one of the engine TCP's data streams, or raise TransferError."""
    with ExitStack() as close_on_failure:
        connection = close_on_failure.enter_context(socket.socket())
        try:
            result = _handshake(
                connection, hop, addresses.resolve(hop), read_secret(hop), join, stop
            )
        except (InputError, NotDeltaError) as error:
            stop.check()
            raise TransferError(f"a stream could not be opened: {error}") from None
        if result is None:
            raise TransferError("a stream could not be opened")
        close_on_failure.pop_all()
    return result[0]


def ask_offer(hop: Hop, stop: Stop, wanted: Iterable[int] = ()) -> Offer | None:
    """Ask the sender which shot it has, or return None if none is there.

    This does not disturb that sender's receiver. A generator under `--watch` offers the `wanted`
    shots again, if it has finished them.
    """
    with socket.socket() as connection:
        result = _handshake(
            connection, hop, addresses.resolve(hop), read_secret(hop), Inquiry(list(wanted)), stop
        )
    return result[1] if result else None


def _handshake(
    connection: socket.socket,
    hop: Hop,
    address: str,
    secret: bytes | None,
    message: Request | Inquiry | Join,
    stop: Stop,
) -> tuple[Wire, Any] | None:
    """Connect, authenticate and send `message`. Return the wire and the reply."""
    # This is slow the first time, so it comes before the sender starts to wait for us.
    context = tls_contexts(secret).receiver if secret else None
    if not _connect(connection, hop, address, stop):
        return None
    try:
        wire = _authenticate(connection, hop, context, stop)
        wire.send(message)
        expected = Offer if isinstance(message, Inquiry) else Welcome
        reply = wire.receive(expected | Abort, stop, hop.settings.dead_after_s)
        if isinstance(reply, Abort):
            raise _as_error(reply, hop)
    except UntrustedByPeerError as error:
        raise InputError(f"the sender on {hop} refuses: {error}") from None
    except UntrustedPeerError:
        raise InputError(
            f"the sender on {hop} does not know the secret: check {hop.key}.params"
        ) from None
    except ProtocolError as error:
        raise _not_delta_error(hop, error) from None
    except WireError:
        return None
    return wire, reply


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


def _authenticate(
    connection: socket.socket, hop: Hop, context: ssl.SSLContext | None, stop: Stop
) -> Wire:
    """Exchange hellos, and start TLS if there is a secret. Return the wire for all that follows."""
    wire = Wire(connection, control.MAX_HANDSHAKE_BYTES)
    ours = Hello(STREAM_VERSION, has_secret=context is not None)
    wire.send(ours)
    theirs = wire.receive(Hello | Abort, stop, hop.settings.dead_after_s)
    if isinstance(theirs, Abort):
        if theirs.kind != "refused":
            raise _as_error(theirs, hop)
        theirs = Hello(control.VERSION_BEFORE_TLS)
    if mismatch := control.hello_mismatch(sender=theirs, receiver=ours):
        raise InputError(f"the sender on {hop} refuses: {mismatch}")
    if context is None:
        return wire
    tls_wire = TlsWire(connection, context, control.MAX_HANDSHAKE_BYTES)
    tls_wire.handshake(stop, hop.settings.dead_after_s)
    return tls_wire


def _as_error(abort: Abort, hop: Hop) -> Exception:
    if abort.kind == "away":  # We were too slow, or our message was garbled.
        return WireError(abort.reason)
    error = BusyError if abort.kind == "busy" else InputError
    return error(f"the sender on {hop} refuses: {control.printable(abort.reason)}")


def _not_delta_error(hop: Hop, cause: object) -> NotDeltaError:
    return NotDeltaError(f"no Delta sender answers on {hop} ({cause}): check {hop.key}.params")
