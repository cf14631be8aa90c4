"""Small typed messages over a stream socket: a 4-byte length, then JSON, which may be sealed."""

import socket
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec

from delta.runtime.stop import Stop

if TYPE_CHECKING:
    from delta.transport.secret import Cipher

MAX_MESSAGE_BYTES = 2**24


class WireError(Exception):
    """The other end has gone, is too late, or speaks something else."""


class SilenceError(WireError):
    pass


class GibberishError(WireError):
    pass


class Wire:
    def __init__(self, connection: socket.socket, max_bytes: int = MAX_MESSAGE_BYTES) -> None:
        self._socket, self.max_bytes = connection, max_bytes
        self._sending = threading.Lock()
        self._outward: Cipher | None = None
        self._inward: Cipher | None = None

    def fileno(self) -> int:
        return self._socket.fileno()

    def seal(self, outward: "Cipher", inward: "Cipher") -> None:
        self._outward, self._inward = outward, inward

    def send(self, message: msgspec.Struct) -> None:
        """A broken connection is reported by `receive`, after the peer's last words."""
        data = msgspec.json.encode(message)
        with self._sending:
            data = self._outward.seal(data) if self._outward else data
            try:
                self._socket.sendall(len(data).to_bytes(4) + data)
            except OSError:
                self.hang_up(socket.SHUT_WR)  # nothing may follow half a message

    def receive(self, expected: Any, stop: Stop, seconds: float | None = None) -> Any:
        """The next message, which must be of the type or union `expected`."""
        deadline = None if seconds is None else time.monotonic() + seconds
        size = int.from_bytes(self._read(4, stop, deadline))
        if size > self.max_bytes:
            raise GibberishError("it does not speak Delta's protocol")
        data = self._read(size, stop, deadline)
        try:
            return msgspec.json.decode(
                self._inward.open(data) if self._inward else data, type=expected
            )
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            cause = ascii(str(error)[:100])
            raise GibberishError(f"it does not speak Delta's protocol: {cause}") from None

    def hang_up(self, how: int = socket.SHUT_RDWR) -> None:
        """Wakes a thread that waits in `receive`."""
        with suppress(OSError):  # already down
            self._socket.shutdown(how)

    def close(self) -> None:
        self._socket.close()

    def _read(self, size: int, stop: Stop, deadline: float | None) -> bytearray:
        data = bytearray()
        while len(data) < size:
            left = None if deadline is None else max(deadline - time.monotonic(), 0)
            if not stop.wait(self, seconds=left):
                raise SilenceError("it did not answer in time")
            try:
                part = self._socket.recv(size - len(data))
            except OSError as error:
                raise WireError(error.strerror or str(error)) from None
            if not part:
                raise WireError("the connection closed")
            data += part
        return data
