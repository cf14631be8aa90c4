"""The two ends of a control connection, without ADIOS2, for tests that play one end themselves."""

import socket
from contextlib import closing, contextmanager

from delta.model.messages import STREAM_VERSION
from delta.runtime.stop import Stop
from delta.transport.network.certificates import tls_contexts
from delta.transport.network.control import Hello
from delta.transport.network.tls import TlsWire
from delta.transport.wire import MAX_MESSAGE_BYTES, Wire
from tests.support.processes import TIMEOUT_S

SECRET = "correct horse battery staple"


def framed(data):
    return len(data).to_bytes(4) + data


def start_tls(connection, context, stop):
    wire = TlsWire(connection, context, MAX_MESSAGE_BYTES)
    wire.handshake(stop, TIMEOUT_S)
    return wire


def greet(connection, role, secret, stop):
    """Exchange hellos as the "sender" or the "receiver", and return the wire for what follows."""
    wire = Wire(connection)
    wire.send(Hello(STREAM_VERSION, has_secret=bool(secret)))
    wire.receive(Hello, stop, TIMEOUT_S)
    if not secret:
        return wire
    return start_tls(connection, getattr(tls_contexts(secret.encode()), role), stop)


def sending_at_once(connection):
    """Without this, a message that follows another would wait 40 ms for TCP's delayed ack."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def connect_to(hop):
    return sending_at_once(socket.create_connection((hop.address, hop.port), TIMEOUT_S))


@contextmanager
def posing_as_sender(hop, pool, act):
    """Call `act(connection, stop)` in `pool` for the next client of the hop. Yield its future."""

    def accept():
        with sending_at_once(server.accept()[0]) as connection, closing(Stop()) as stop:
            connection.settimeout(TIMEOUT_S)
            return act(connection, stop)

    with socket.create_server((hop.address, hop.port)) as server:
        server.settimeout(TIMEOUT_S)
        acting = pool.submit(accept)
        yield acting
        acting.result()


def read_to_end(connection):
    """Return all that the peer sends, until it closes or resets the connection."""
    data = b""
    try:
        while part := connection.recv(2**16):
            data += part
    except ConnectionResetError:
        pass
    return data
