"""Small typed messages over a stream socket: a 4-byte length, then JSON."""

import socket
import threading
import time
from contextlib import suppress
from typing import Any

import msgspec

from delta.stop import Stop

MAX_MESSAGE_BYTES = 2**24


class WireError(Exception):
    """The other end has gone, is too late, or speaks something else."""


class Wire:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._sending = threading.Lock()

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, message: msgspec.Struct) -> None:
        data = msgspec.json.encode(message)
        # A broken connection is reported by `receive`, after the peer's last words.
        with self._sending, suppress(OSError):
            self._socket.sendall(len(data).to_bytes(4) + data)

    def receive(self, expected: Any, stop: Stop, seconds: float | None = None) -> Any:
        """The next message, which must be of the type or union `expected`."""
        deadline = None if seconds is None else time.monotonic() + seconds
        size = int.from_bytes(self._read(4, stop, deadline))
        if size > MAX_MESSAGE_BYTES:
            raise WireError("it does not speak Delta's protocol")
        try:
            return msgspec.json.decode(self._read(size, stop, deadline), type=expected)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise WireError(f"it does not speak Delta's protocol: {error}") from None

    def hang_up(self) -> None:
        """Wakes a thread that waits in `receive`."""
        with suppress(OSError):  # already down
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def _read(self, size: int, stop: Stop, deadline: float | None) -> bytearray:
        data = bytearray()
        while len(data) < size:
            left = None if deadline is None else max(deadline - time.monotonic(), 0)
            if not stop.wait(self, seconds=left):
                raise WireError("it did not answer in time")
            try:
                part = self._socket.recv(size - len(data))
            except OSError as error:
                raise WireError(error.strerror) from None
            if not part:
                raise WireError("the connection closed")
            data += part
        return data
