"""Checks the address and the ports of a network hop, and sets up its sockets."""

import errno
import os
import socket
from ipaddress import ip_address
from pathlib import Path

from delta.config.hop_settings import SECRET_VARIABLE
from delta.config.hops import Hop
from delta.errors import InputError
from delta.transport.secret import read_secret

USUAL_TCP_BUFFER_BYTES = 2**22


class PortInUseError(InputError):
    """Another process listens on one of the hop's ports."""


def resolve(hop: Hop) -> str:
    """Return the hop's address as a numeric IPv4 address, the only form that DataMan takes."""
    try:
        return socket.gethostbyname(hop.address)
    except (OSError, UnicodeError, TypeError) as error:
        raise InputError(
            f"{hop.key}.params.IPAddress {hop.address!r} is not known ({error}): "
            "give the sender's IPv4 address or host name"
        ) from None


def require_secret(hop: Hop) -> bytes | None:
    """Return the hop's secret or None. Beyond loopback, None needs the setting `insecure`."""
    secret = read_secret(hop)
    if not (secret or hop.settings.insecure or ip_address(resolve(hop)).is_loopback):
        raise InputError(
            f"{hop.key}.params.IPAddress {hop.address} is beyond loopback, where anyone could take "
            f"the stream: give both ends {hop.key}.secret_file or {SECRET_VARIABLE}, or set "
            f"{hop.key}.insecure to true"
        )
    return secret


def require_own_address(hop: Hop) -> None:
    """Raise InputError unless the hop's address is this machine's. No port of the hop is used."""
    with socket.socket() as probe:
        try:
            probe.bind((resolve(hop), 0))
        except OSError:
            raise InputError(
                f"{hop.key}.params.IPAddress {hop.address} is not an address of this machine: "
                "give the address of the machine that sends on this hop"
            ) from None


def listen(hop: Hop) -> socket.socket:
    """Listen on the hop's first port, after checking that the engine's other ports are free."""
    address = resolve(hop)
    port = hop.port
    try:
        for port in () if hop.spec.picks_ports else hop.ports()[1:]:
            socket.create_server((address, port)).close()
        port = hop.port
        return socket.create_server((address, hop.port))
    except OSError as error:
        require_own_address(hop)
        raise (PortInUseError if error.errno == errno.EADDRINUSE else InputError)(
            f"{hop.key}.params.Port: cannot listen on {port} ({os.strerror(error.errno or 0)}): "
            f"end what uses it, or choose another Port"
        ) from None


def tcp_window_bytes(*, sending: bool) -> int:
    """Return the most bytes that this kernel lets one TCP connection have in flight."""
    limits = Path("/proc/sys/net/ipv4", "tcp_wmem" if sending else "tcp_rmem")
    try:
        buffer_bytes = int(limits.read_text().split()[-1])
    except (OSError, ValueError, IndexError):  # Only Linux has this file.
        buffer_bytes = USUAL_TCP_BUFFER_BYTES
    # The kernel uses half of a receive buffer for its own bookkeeping.
    return max(buffer_bytes if sending else buffer_bytes // 2, 1)


def configure_socket(connection: socket.socket, hop: Hop) -> None:
    """Make a control connection send at once, and time out after the hop's `dead_after_s`."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # This ends a send to a peer that reads nothing.
    connection.settimeout(hop.settings.dead_after_s)
