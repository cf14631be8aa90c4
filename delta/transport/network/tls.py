"""A connection's messages and bytes under TLS 1.3."""

import socket
import ssl
import threading
import time
from contextlib import suppress
from typing import cast

from delta.runtime.stop import Stop
from delta.transport.wire import ProtocolError, Wire, WireError

RECEIVE_BYTES = 2**16
# Bulk data passes through TLS in pieces that stay in the cache.
PIECE_BYTES = 2**18


class UntrustedPeerError(ProtocolError):
    """The other end's certificate does not come from this end's secret."""


class UntrustedByPeerError(ProtocolError):
    """The other end has refused this end's certificate."""


class TlsWire(Wire):
    """A `Wire` whose bytes pass through TLS. Call `handshake` first.

    OpenSSL lets only one thread at a time use a connection, but here one thread receives while
    others send. So TLS works on buffers under a lock, and the socket is used outside that lock.
    """

    def __init__(self, connection: socket.socket, context: ssl.SSLContext, max_bytes: int) -> None:
        super().__init__(connection, max_bytes)
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        is_server = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=is_server)
        self._tls_lock = threading.Lock()

    def handshake(self, stop: Stop, seconds: float) -> None:
        """Authenticate both ends, or raise WireError. No other thread may use the wire yet."""
        deadline = time.monotonic() + seconds
        while not self._advance_handshake():
            self._receive_records(stop, deadline)

    def wait(self, stop: Stop, seconds: float) -> bool:
        """Wait for the start of a message, which may have left the socket with the last one."""
        with self._tls_lock:
            is_buffered = bool(self._tls.pending() or self._incoming.pending)
        return super().wait(stop, 0 if is_buffered else seconds) or is_buffered

    def _advance_handshake(self) -> bool:
        """Answer what has arrived, and return whether the handshake is over."""
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            return False
        except ssl.SSLCertVerificationError:
            raise UntrustedPeerError("the secrets differ: give both ends the same") from None
        except ssl.SSLError as error:
            if error.reason == "TLSV1_ALERT_UNKNOWN_CA":
                raise UntrustedByPeerError("the secrets differ: give both ends the same") from None
            raise ProtocolError(f"its TLS handshake failed with {error.reason}") from None
        finally:
            # After a failure, this sends the alert that tells the peer why.
            if records := self._outgoing.read():
                with suppress(OSError):  # The next read reports a broken connection.
                    super()._write(records)
        return True

    def _write(self, data: bytes | memoryview) -> None:
        for start in range(0, len(data), PIECE_BYTES):
            with self._tls_lock:
                self._tls.write(data[start : start + PIECE_BYTES])
                records = self._outgoing.read()
            super()._write(records)

    def _read_some_into(self, buffer: memoryview) -> int:
        while True:
            try:
                # Given any writable buffer, this returns a count.
                return cast(int, self._tls.read(len(buffer), cast(bytearray, buffer)))
            except ssl.SSLWantReadError:
                if not (records := self._socket.recv(PIECE_BYTES)):
                    return 0
                self._incoming.write(records)
            except ssl.SSLError:
                raise ProtocolError("a step is corrupt or forged") from None

    def _read_some(self, size: int, stop: Stop, deadline: float | None) -> bytes:
        while True:
            try:
                with self._tls_lock:
                    return self._tls.read(size)
            except ssl.SSLWantReadError:
                self._receive_records(stop, deadline)
            except ssl.SSLError:
                raise ProtocolError("a control message was changed on its way") from None

    def _receive_records(self, stop: Stop, deadline: float | None) -> None:
        records = super()._read_some(RECEIVE_BYTES, stop, deadline)
        if not records:
            raise WireError("the connection closed")
        with self._tls_lock:
            self._incoming.write(records)
