"""The channel that carries status events from a role to the command that supervises it.

Each event is one datagram to a Unix socket. The role finds the socket's name in its environment,
because not every mpiexec passes file descriptors on. A datagram is queued at the receiver as soon
as it is sent, so it outlives its sender, and the events of several ranks cannot mix.
"""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from delta.runtime.status_events import Progressed, StatusEvent

CHANNEL_VARIABLE = "DELTA_SUPERVISED"
SEND_TIMEOUT_S = 10.0
MAX_EVENT_BYTES = 2**18
# A socket in Linux's abstract namespace has no file, so even `kill -9` leaves nothing behind.
# Elsewhere the socket is a file in /tmp, because TMPDIR may be too long for a socket's path.
ADDRESS_PREFIX = "\0delta-" if sys.platform == "linux" else "/tmp/delta-"


def _address(name: str, is_progress: bool) -> str:
    # Progress has its own queue, so that it cannot crowd out the other events while the supervisor
    # is suspended.
    return ADDRESS_PREFIX + name + (".progress" if is_progress else ".state")


def is_supervised() -> bool:
    """Return whether a supervisor, such as the `run` command, has started this process."""
    return CHANNEL_VARIABLE in os.environ


def announce(event: StatusEvent) -> bool:
    """Send an event to the supervisor, and return whether it was delivered.

    Nothing is raised if there is no supervisor, or if it has died. If its queue is full, a progress
    event is dropped at once, and any other after `SEND_TIMEOUT_S`. Safe from any thread.
    """
    if not is_supervised():
        return False
    name, _, token = os.environ[CHANNEL_VARIABLE].partition(":")
    is_progress = isinstance(event, Progressed)
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.settimeout(0 if is_progress else SEND_TIMEOUT_S)
            sender.connect(_address(name, is_progress))
            sender.send(token.encode() + msgspec.json.encode(event))
    except (OSError, UnicodeError):
        return False
    return True


class StatusChannel:
    """The supervisor's end of the channel from one role.

    Attributes
    ----------
    sockets : list of socket.socket
        One of them is readable whenever `receive` has an event to yield.
    environment : dict of str to str
        The variables that the role needs to reach this channel.
    """

    def __init__(self, name: str, sockets: list[socket.socket]) -> None:
        self.sockets = sockets
        # Any user of the machine can send to the sockets, but only the role knows the token.
        token = os.urandom(16).hex()
        self._token = token.encode()
        self.environment = {CHANNEL_VARIABLE: f"{name}:{token}"}

    def receive(self) -> Iterator[StatusEvent]:
        """Yield the events that have arrived, without waiting for more."""
        for receiver in self.sockets:
            with suppress(BlockingIOError):
                while True:
                    data = receiver.recv(MAX_EVENT_BYTES)
                    if data.startswith(self._token):
                        yield msgspec.json.decode(data[len(self._token) :], type=StatusEvent)


@contextmanager
def open_status_channel() -> Iterator[StatusChannel]:
    """Yield a new channel for one role, and close it afterwards."""
    name = os.urandom(8).hex()
    sockets = []
    with ExitStack() as stack:
        for is_progress in (False, True):
            address = _address(name, is_progress)
            receiver = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
            receiver.setblocking(False)
            receiver.bind(address)
            if address.startswith("/"):
                stack.callback(Path(address).unlink, missing_ok=True)
            sockets.append(receiver)
        yield StatusChannel(name, sockets)
