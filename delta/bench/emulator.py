"""A long link on loopback: a relay for a hop's ports that delays their bytes and caps their rate.

It loses no packets, so it shows the effect of delay, a cap and TCP's window, not of congestion.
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
LARGEST_PIECE, SMALLEST_PIECE = 2**20, 2**14
PIECE_S = 2e-3  # how long one connection keeps the others from a capped link
RESET_ON_CLOSE = struct.pack("ii", 1, 0)  # or a peer whose window is shut would never hear
MAX_ACKS = 2**14
MAX_BURST_S = 0.02  # a thread that wakes late makes up for this much


@dataclass(frozen=True)
class Line:
    round_trip_s: float = 0.0
    bytes_per_s: float = inf  # each way, for all connections together
    window_bytes: int = 2**27  # that one connection can have unacked, as TCP's buffers allow


class Direction:
    """The cap that one direction's connections share."""

    def __init__(self, bytes_per_s: float) -> None:
        self._bytes_per_s, self._free_at, self._lock = bytes_per_s, 0.0, threading.Lock()
        self.piece = int(min(max(bytes_per_s * PIECE_S, SMALLEST_PIECE), LARGEST_PIECE))
        self.nbytes = 0

    def pass_through(self, nbytes: int) -> None:
        with self._lock:
            start = max(self._free_at, time.monotonic() - MAX_BURST_S)
            self._free_at = through = start + nbytes / self._bytes_per_s
            self.nbytes += nbytes
        _sleep_until(through)


class Emulator:
    """The receiver dials `port` in place of `senders_port`, and likewise the ports after them."""

    def __init__(self, line: Line, port: int, senders_port: int, n_ports: int) -> None:
        self._line, self.port = line, port
        self.outward, self._back = Direction(line.bytes_per_s), Direction(line.bytes_per_s)
        self._open: set[socket.socket] = set()
        self._threads: list[threading.Thread] = []
        with ExitStack() as self._resources:
            self._listeners = [
                self._resources.enter_context(socket.create_server((LOOPBACK, port + offset)))
                for offset in range(n_ports)
            ]
            self._resources = self._resources.pop_all()
        for offset, listener in enumerate(self._listeners):
            self._threads.append(_started(self._accept, listener, senders_port + offset))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _hang_up(*self._listeners)
        for accepting in self._threads[: len(self._listeners)]:
            accepting.join()
        _hang_up(*self._open)
        for thread in self._threads:
            thread.join()
        self._resources.close()

    def _accept(self, listener: socket.socket, senders_port: int) -> None:
        with suppress(OSError):  # it has been closed
            while True:
                ends = listener.accept()[0], socket.socket()
                self._open.update(ends)
                self._threads.append(_started(self._connect, *ends, senders_port))

    def _connect(self, near: socket.socket, far: socket.socket, senders_port: int) -> None:
        with near, far:
            time.sleep(self._line.round_trip_s)  # TCP's own handshake
            if not far.connect_ex((LOOPBACK, senders_port)):
                for end in (near, far):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                back = _started(Pipe(near, far, self._back, self._line).run)
                Pipe(far, near, self.outward, self._line).run()
                back.join()
            self._open.difference_update((near, far))


class Pipe:
    """One direction of one connection. Its window bounds what it holds."""

    def __init__(
        self, source: socket.socket, sink: socket.socket, direction: Direction, line: Line
    ) -> None:
        self._source, self._sink, self._direction, self._line = source, sink, direction, line
        self._on_the_way: SimpleQueue[tuple[float, bytearray, int]] = SimpleQueue()
        self._acks: SimpleQueue[tuple[float, int]] = SimpleQueue()
        self._spare: deque[bytearray] = deque()
        self._piece = min(direction.piece, max(line.window_bytes // 16, 1))

    def run(self) -> None:
        delivering, unacked, nbytes = _started(self._deliver), 0, 1
        piece = self._piece
        buffer = bytearray(piece)
        while nbytes:
            while unacked + piece > self._line.window_bytes or self._acks.qsize() > MAX_ACKS:
                due, acked = self._acks.get()
                _sleep_until(due)
                unacked -= acked
            try:
                nbytes = self._source.recv_into(buffer)
            except OSError:
                nbytes = 0
            self._direction.pass_through(nbytes)
            unacked += nbytes
            due = time.monotonic() + self._line.round_trip_s / 2
            if nbytes < piece // 4:
                self._on_the_way.put((due, buffer[:nbytes], nbytes))
            else:  # a fresh buffer would cost more in page faults than the copy does
                self._on_the_way.put((due, buffer, nbytes))
                buffer = self._spare.pop() if self._spare else bytearray(piece)
        delivering.join()

    def _deliver(self) -> None:
        nbytes = 1
        while nbytes:
            due, buffer, nbytes = self._on_the_way.get()
            _sleep_until(due)
            try:
                self._sink.sendall(memoryview(buffer)[:nbytes])
                if not nbytes:
                    self._sink.shutdown(socket.SHUT_WR)
            except OSError:
                _hang_up(self._source)
            self._acks.put((time.monotonic() + self._line.round_trip_s / 2, nbytes))
            if len(buffer) == self._piece:
                self._spare.append(buffer)


def _started(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, name="emulator", daemon=True)
    thread.start()
    return thread


def _sleep_until(due: float) -> None:
    if (left := due - time.monotonic()) > 0:
        time.sleep(left)


def _hang_up(*ends: socket.socket) -> None:
    for end in ends:
        with suppress(OSError):  # already down
            end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
            end.shutdown(socket.SHUT_RDWR)
