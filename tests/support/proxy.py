"""A link on loopback that can be cut, stalled and made to flip a bit."""

import socket
import threading
from collections import Counter
from contextlib import suppress

from tests.support.processes import free_port

CONTROL, DATA = 0, 1


class Proxy:
    """A TCP proxy for a hop. The receiver dials its `port` in place of the sender's.

    Faults apply to the CONTROL connection, the DATA connections, or both if neither is named.
    With `records`, every byte that passes is kept in `traffic`.
    """

    def __init__(self, senders_port, *, records=False, n_streams=1):
        self.port = free_port(n_streams)
        self._senders_port = senders_port
        self.traffic = bytearray() if records else None
        self.n_flips = 0
        self.carried = Counter()  # bytes, by the port's offset
        self._flips = {CONTROL: None, DATA: None}
        self._flowing = {CONTROL: threading.Event(), DATA: threading.Event()}
        self._is_down = False
        self._open = {CONTROL: set(), DATA: set()}
        self._threads = []
        self._listeners = [
            socket.create_server(("127.0.0.1", self.port + n)) for n in range(1 + 2 * n_streams)
        ]
        self.mend()
        for offset, listener in enumerate(self._listeners):
            self._start(self._accept, listener, offset)

    def cut(self, *which, stay_down=False):
        """Close the connections. With `stay_down`, refuse new ones until `mend`."""
        self._is_down = stay_down
        for end in [end for kind in which or self._open for end in list(self._open[kind])]:
            hang_up(end)

    def stall(self, *which):
        """Let nothing pass and tell nobody, as a dead router does."""
        for kind in which or self._open:
            self._flowing[kind].clear()

    def flip(self, which=DATA, min_bytes=2000):
        """Flip one bit in the next burst from the sender that has at least `min_bytes`."""
        self._flips[which] = min_bytes

    def mend(self):
        """End a cut or a stall."""
        self._is_down = False
        for flowing in self._flowing.values():
            flowing.set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.mend()
        for listener in self._listeners:
            hang_up(listener)
        for accepting in self._threads[: len(self._listeners)]:
            accepting.join()
        self.cut()
        for thread in self._threads:
            thread.join()

    def _start(self, work, *arguments):
        self._threads.append(threading.Thread(target=work, args=arguments, daemon=True))
        self._threads[-1].start()

    def _accept(self, listener, offset):
        which = DATA if offset else CONTROL
        with listener, suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.socket()
                if self._is_down or far.connect_ex(("127.0.0.1", self._senders_port + offset)):
                    near.close()
                    far.close()
                    continue
                self._open[which] |= {near, far}
                self._start(self._join, near, far, which, offset)

    def _join(self, near, far, which, offset):
        with near, far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self._pump, args=(near, far, which, False), daemon=True)
            back.start()
            self._pump(far, near, which, True, offset)
            back.join()
            self._open[which] -= {near, far}

    def _pump(self, source, sink, which, from_sender, offset=None):
        try:
            while data := bytearray(source.recv(2**20)):
                self._flowing[which].wait()
                if from_sender and len(data) >= (self._flips[which] or float("inf")):
                    data[len(data) // 2] ^= 1
                    self._flips[which] = None
                    self.n_flips += 1
                if self.traffic is not None:
                    self.traffic += data
                self.carried[offset] += len(data)
                sink.sendall(data)
            self._flowing[which].wait()
            sink.shutdown(socket.SHUT_WR)
        except OSError:
            hang_up(source)
            hang_up(sink)


def hang_up(end):
    """Shut a socket down, if it is still open."""
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
