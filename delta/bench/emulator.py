"""An emulated long link on loopback: a TCP relay that delays bytes and caps their rate.

It loses no packets, so it shows the effect of delay, a cap and TCP's window, but not of congestion.
"""

import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from math import inf
from queue import SimpleQueue
from typing import Self

LOOPBACK = "127.0.0.1"
# Bytes are relayed in blocks. One block keeps other connections off a capped link for BLOCK_S.
BLOCK_S = 2e-3
MIN_BLOCK_BYTES = 2**14
MAX_BLOCK_BYTES = 2**20
# Closing sends a reset, because a peer whose TCP window is full would never see an orderly close.
RESET_ON_CLOSE = struct.pack("ii", 1, 0)
MAX_QUEUED_ACKS = 2**14
MAX_BURST_S = 0.02  # A thread that wakes late may catch up on this much of the link's time.


@dataclass(frozen=True)
class Line:
    """The properties of an emulated link.

    Attributes
    ----------
    round_trip_s
        The round-trip time. Each direction adds half of it.
    bytes_per_s
        The rate limit in each direction, for all connections together.
    window_bytes
        The most that one connection can have unacknowledged, as TCP's buffers would allow.
    """

    round_trip_s: float = 0.0
    bytes_per_s: float = inf
    window_bytes: int = 2**27


class RateLimiter:
    """The rate limit that all connections share in one direction. It is thread-safe.

    Attributes
    ----------
    block_bytes
        The most that a connection should send at once.
    nbytes
        The number of bytes that have passed.
    """

    def __init__(self, bytes_per_s: float) -> None:
        self._bytes_per_s = bytes_per_s
        self._free_at = 0.0
        self._lock = threading.Lock()
        self.block_bytes = int(min(max(bytes_per_s * BLOCK_S, MIN_BLOCK_BYTES), MAX_BLOCK_BYTES))
        self.nbytes = 0

    def throttle(self, nbytes: int) -> None:
        """Count `nbytes`, and sleep until the link would have sent them."""
        with self._lock:
            start = max(self._free_at, time.monotonic() - MAX_BURST_S)
            sent_at = start + nbytes / self._bytes_per_s
            self._free_at = sent_at
            self.nbytes += nbytes
        _sleep_until(sent_at)


class Emulator:
    """A relay from a receiver to a sender through an emulated link, used in a `with` block.

    Parameters
    ----------
    line
        The link's delay, rate limit and window.
    port
        The port that the receiver dials in place of `sender_port`.
    sender_port
        The port on which the sender listens.
    n_ports
        The number of consecutive ports to relay, starting from those two.

    Attributes
    ----------
    outward : RateLimiter
        The direction from the sender to the receiver, which counts its bytes.
    """

    def __init__(self, line: Line, port: int, sender_port: int, n_ports: int) -> None:
        self._line = line
        self.port = port
        self.outward = RateLimiter(line.bytes_per_s)
        self._backward = RateLimiter(line.bytes_per_s)
        self._open_sockets: set[socket.socket] = set()
        self._threads: list[threading.Thread] = []
        with ExitStack() as stack:  # If a port is in use, this closes those already open.
            self._listeners = [
                stack.enter_context(socket.create_server((LOOPBACK, port + offset)))
                for offset in range(n_ports)
            ]
            self._resources = stack.pop_all()
        for offset, listener in enumerate(self._listeners):
            self._threads.append(_start_thread(self._accept, listener, sender_port + offset))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Stop accepting first, so that no connection opens after the others have been ended.
        _reset(*self._listeners)
        for accept_thread in self._threads[: len(self._listeners)]:
            accept_thread.join()
        _reset(*self._open_sockets)
        for thread in self._threads:
            thread.join()
        self._resources.close()

    def _accept(self, listener: socket.socket, sender_port: int) -> None:
        """Accept connections on one port until shutdown, and relay each in a new thread."""
        with suppress(OSError):  # The listener has been shut down.
            while True:
                sockets = listener.accept()[0], socket.socket()
                self._open_sockets.update(sockets)
                self._threads.append(_start_thread(self._relay, *sockets, sender_port))

    def _relay(
        self, to_receiver: socket.socket, to_sender: socket.socket, sender_port: int
    ) -> None:
        """Connect to the sender, and relay bytes both ways until both directions have ended."""
        with to_receiver, to_sender:
            time.sleep(self._line.round_trip_s)  # TCP's handshake takes one round trip.
            if not to_sender.connect_ex((LOOPBACK, sender_port)):
                for sock in (to_receiver, to_sender):
                    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                backward_thread = _start_thread(
                    Pipe(to_receiver, to_sender, self._backward, self._line).run
                )
                Pipe(to_sender, to_receiver, self.outward, self._line).run()
                backward_thread.join()
            self._open_sockets.difference_update((to_receiver, to_sender))


class Pipe:
    """One direction of one relayed connection, which holds at most a TCP window of bytes."""

    def __init__(
        self, source: socket.socket, sink: socket.socket, limiter: RateLimiter, line: Line
    ) -> None:
        self._source = source
        self._sink = sink
        self._limiter = limiter
        self._line = line
        # Each block and each ack is queued with the time at which it arrives at the other end.
        self._in_flight: SimpleQueue[tuple[float, bytearray, int]] = SimpleQueue()
        self._acks: SimpleQueue[tuple[float, int]] = SimpleQueue()
        self._free_buffers: deque[bytearray] = deque()
        self._block_bytes = min(limiter.block_bytes, max(line.window_bytes // 16, 1))

    def run(self) -> None:
        """Read the source until it ends, within the window and the rate limit, and relay it."""
        delivery_thread = _start_thread(self._deliver)
        unacked = 0
        nbytes = 1  # An empty block is the end of the stream.
        block_bytes = self._block_bytes
        buffer = bytearray(block_bytes)
        while nbytes:
            while (
                unacked + block_bytes > self._line.window_bytes
                or self._acks.qsize() > MAX_QUEUED_ACKS
            ):
                due, acked = self._acks.get()
                _sleep_until(due)
                unacked -= acked
            try:
                nbytes = self._source.recv_into(buffer)
            except OSError:
                nbytes = 0
            self._limiter.throttle(nbytes)
            unacked += nbytes
            due = time.monotonic() + self._line.round_trip_s / 2
            if nbytes < block_bytes // 4:
                self._in_flight.put((due, buffer[:nbytes], nbytes))
            else:  # Reuse buffers, because a new one costs more in page faults than a copy does.
                self._in_flight.put((due, buffer, nbytes))
                buffer = self._free_buffers.pop() if self._free_buffers else bytearray(block_bytes)
        delivery_thread.join()

    def _deliver(self) -> None:
        """Write each block to the sink when it is due, and queue its ack for the way back."""
        nbytes = 1
        while nbytes:
            due, buffer, nbytes = self._in_flight.get()
            _sleep_until(due)
            try:
                self._sink.sendall(memoryview(buffer)[:nbytes])
                if not nbytes:
                    self._sink.shutdown(socket.SHUT_WR)
            except OSError:
                _reset(self._source)
            self._acks.put((time.monotonic() + self._line.round_trip_s / 2, nbytes))
            if len(buffer) == self._block_bytes:
                self._free_buffers.append(buffer)


def _start_thread(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, name="emulator", daemon=True)
    thread.start()
    return thread


def _sleep_until(due: float) -> None:
    remaining_s = due - time.monotonic()
    if remaining_s > 0:
        time.sleep(remaining_s)


def _reset(*sockets: socket.socket) -> None:
    """Shut down sockets, which wakes the threads that wait on them, and reset them on close."""
    for sock in sockets:
        with suppress(OSError):  # The socket may be closed already.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
            sock.shutdown(socket.SHUT_RDWR)
