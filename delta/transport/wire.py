"""Small typed messages over a stream socket: a 4-byte length, then JSON."""

import socket
import threading
import time
from contextlib import suppress
from typing import Any

import msgspec

from delta.runtime.stop import Stop

MAX_MESSAGE_BYTES = 2**24


class WireError(Exception):
    """The other end has gone, is too late, or speaks another protocol."""


class WireTimeoutError(WireError):
    """No whole message came in time."""


class ProtocolError(WireError):
    """The other end sent something that is not the expected kind of message."""


class Wire:
    """A socket that sends and receives whole messages. Any thread may send.

    Attributes
    ----------
    last_sent_at
        The time just before the latest write. A thread may lose the CPU while it writes, so a
        later time could make a round trip seem shorter than the link allows.
    """

    def __init__(self, connection: socket.socket, max_bytes: int = MAX_MESSAGE_BYTES) -> None:
        self._socket = connection
        self.max_bytes = max_bytes
        self._send_lock = threading.Lock()
        self.last_sent_at = time.monotonic()

    def fileno(self) -> int:
        """Return the socket's descriptor, for `Stop.wait`. Under TLS, only `wait` sees all."""
        return self._socket.fileno()

    def wait(self, stop: Stop, seconds: float) -> bool:
        """Wait up to `seconds` for the start of a message, and return whether it has come."""
        return bool(stop.wait(self, seconds=seconds))

    def send(self, message: msgspec.Struct) -> None:
        """Send a message, and raise nothing if the connection is broken.

        `receive` reports that instead, after it has returned the peer's last messages.
        """
        data = msgspec.json.encode(message)
        with self._send_lock:
            try:
                self._write(len(data).to_bytes(4) + data)
            except OSError:
                self.shutdown(socket.SHUT_WR)  # Nothing may follow half a message.

    def receive(self, expected: Any, stop: Stop, seconds: float | None = None) -> Any:
        """Wait for the next message, which must be of the type or union `expected`."""
        deadline = None if seconds is None else time.monotonic() + seconds
        size = int.from_bytes(self._read(4, stop, deadline))
        if size > self.max_bytes:
            raise ProtocolError("it does not speak Delta's protocol")
        data = self._read(size, stop, deadline)
        try:
            return msgspec.json.decode(data, type=expected)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            cause = ascii(str(error)[:100])
            raise ProtocolError(f"it does not speak Delta's protocol: {cause}") from None

    def remove_timeout(self) -> None:
        """Let `write_bytes` and `read_into` wait until they are done, or until `shutdown`."""
        self._socket.settimeout(None)

    def write_bytes(self, data: bytes | memoryview) -> None:
        """Send bytes that are no message, or raise WireError. Only one thread may send then."""
        try:
            self._write(data)
        except OSError as error:
            raise WireError(error.strerror or str(error)) from None

    def read_into(self, buffer: memoryview) -> None:
        """Fill a buffer with bytes that are no message, or raise WireError."""
        while buffer:
            try:
                nbytes = self._read_some_into(buffer)
            except OSError as error:
                raise WireError(error.strerror or str(error)) from None
            if not nbytes:
                raise WireError("the connection closed")
            buffer = buffer[nbytes:]

    def shutdown(self, how: int = socket.SHUT_RDWR) -> None:
        """Shut the socket down, which wakes a thread that waits in `receive`."""
        with suppress(OSError):  # It may be down already.
            self._socket.shutdown(how)

    def close(self) -> None:
        """Close the socket."""
        self._socket.close()

    def _write(self, data: bytes | memoryview) -> None:
        self.last_sent_at = time.monotonic()
        self._socket.sendall(data)

    def _read_some_into(self, buffer: memoryview) -> int:
        return self._socket.recv_into(buffer, 0, socket.MSG_WAITALL)

    def _read(self, size: int, stop: Stop, deadline: float | None) -> bytearray:
        data = bytearray()
        while len(data) < size:
            if not (part := self._read_some(size - len(data), stop, deadline)):
                raise WireError("the connection closed")
            data += part
        return data

    def _read_some(self, size: int, stop: Stop, deadline: float | None) -> bytes:
        """Wait for up to `size` bytes. Return none if the connection has closed."""
        remaining_s = None if deadline is None else max(deadline - time.monotonic(), 0)
        if not stop.wait(self, seconds=remaining_s):
            raise WireTimeoutError("it did not answer in time")
        try:
            return self._socket.recv(size)
        except OSError as error:
            raise WireError(error.strerror or str(error)) from None
