"""The control connection beside a network hop: its messages, and how its two ends meet."""

import errno
import logging
import os
import selectors
import socket
from contextlib import ExitStack
from typing import Annotated

from msgspec import Meta, Struct

from delta.config.settings import Hop
from delta.errors import InputError, LinkError
from delta.messages import STREAM_VERSION
from delta.stop import Stop
from delta.transport.wire import Wire, WireError

log = logging.getLogger(__name__)

MAX_WINDOW = 2048
HELLO_WITHIN_S = 5.0
DIAL_WITHIN_S = 10.0
REDIAL_AFTER_S = 0.1
# The kernel finds a dead host in two minutes, and takes no pause of a live one for its end.
KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}


class Hello(Struct, frozen=True, tag="hello"):
    """The receiver can hold `window` chunks that it has not yet acked."""

    version: int
    shot: int | None
    window: Annotated[int, Meta(ge=1, le=MAX_WINDOW)]


class Welcome(Struct, frozen=True, tag="welcome"):
    pass


class Sent(Struct, frozen=True, tag="sent"):
    """One more step is on its way."""


class Taken(Struct, frozen=True, tag="taken"):
    """One more step has arrived."""


class Ack(Struct, frozen=True, tag="ack"):
    """The chunk's fate is on record downstream."""

    index: int
    failed: bool = False


class Done(Struct, frozen=True, tag="done"):
    """The receiver has the End, and has acked every chunk."""


class Abort(Struct, frozen=True, tag="abort"):
    """Either end's last words."""

    reason: str


def resolve(hop: Hop) -> str:
    """DataMan takes a numeric IPv4 address only."""
    try:
        return socket.gethostbyname(hop.address)
    except (OSError, UnicodeError, TypeError) as error:
        raise InputError(
            f"{hop.key}.params.IPAddress {hop.address!r} is not known ({error}): "
            "give the sender's IPv4 address or host name"
        ) from None


def listen(hop: Hop) -> socket.socket:
    """Also makes sure that DataMan will get its port."""
    address = resolve(hop)
    try:
        socket.create_server((address, hop.data_port)).close()
        return socket.create_server((address, hop.port))
    except OSError as error:
        if error.errno == errno.EADDRNOTAVAIL:
            raise InputError(
                f"{hop.key}.params.IPAddress {hop.address} is not an address of this machine: "
                "give the address of the machine that sends on this hop"
            ) from None
        raise InputError(
            f"{hop.key}.params.Port: cannot listen on {hop.port} and {hop.data_port} "
            f"({os.strerror(error.errno or 0)}): end what uses them, or choose another Port"
        ) from None


def accept(listener: socket.socket, shot: int | None, stop: Stop) -> tuple[Wire, Hello]:
    """Wait for the right receiver. Any other caller is turned away, and disturbs nothing."""
    while True:
        stop.wait(listener)
        with ExitStack() as unless_welcome:
            connection, (caller, _) = listener.accept()
            wire = _tuned(unless_welcome.enter_context(connection))
            try:
                hello = wire.receive(Hello, stop, HELLO_WITHIN_S)
                objection = _objection(hello, shot)
            except WireError as error:
                objection = str(error)
            if objection is None:
                unless_welcome.pop_all()
                return wire, hello
            log.warning("turned away a caller from %s: %s", caller, objection)
            wire.send(Abort(objection))


def dial(hop: Hop, hello: Hello, stop: Stop) -> Wire:
    """Wait for the sender, however late it starts."""
    address = (resolve(hop), hop.port)
    while (connection := _try_to_connect(address, stop)) is None:
        stop.wait(seconds=REDIAL_AFTER_S)
    with ExitStack() as unless_welcome:
        wire = _tuned(unless_welcome.enter_context(connection))
        wire.send(hello)
        try:
            answer = wire.receive(Welcome | Abort, stop)
        except WireError as error:
            raise LinkError(
                f"no Delta sender answers on {hop} ({error}): check {hop.key}.params"
            ) from None
        if isinstance(answer, Abort):
            raise InputError(f"the sender on {hop} refuses: {answer.reason}")
        unless_welcome.pop_all()
    return wire


def _objection(hello: Hello, shot: int | None) -> str | None:
    if hello.version != STREAM_VERSION:
        return (
            f"stream version {hello.version} was asked for, and it sends {STREAM_VERSION}: "
            "install one release of Delta at both ends"
        )
    return shot_mismatch(hello.shot, shot)


def shot_mismatch(wanted: int | None, offered: int | None) -> str | None:
    if None in (wanted, offered) or wanted == offered:
        return None
    return f"shot {wanted} was asked for, and it has {offered}: give all roles the same shot"


def _try_to_connect(address: tuple[str, int], stop: Stop) -> socket.socket | None:
    with ExitStack() as unless_connected:
        connection = unless_connected.enter_context(socket.socket())
        # Lets the sender bind its port even while a failed call of ours lingers on it.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        connection.setblocking(False)
        connection.connect_ex(address)
        stop.wait(connection, seconds=DIAL_WITHIN_S, event=selectors.EVENT_WRITE)
        try:
            # On loopback, a call to a port in the ephemeral range can answer itself.
            if connection.getpeername() == connection.getsockname():
                return None
        except OSError:  # nobody listens yet
            return None
        unless_connected.pop_all()
    connection.setblocking(True)
    return connection


def _tuned(connection: socket.socket) -> Wire:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in KEEPALIVE.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return Wire(connection)
