"""A link on loopback that can be cut, stalled and made to flip a bit."""

import socket
import threading
from collections import Counter
from contextlib import suppress

from tests.support.processes import free_port

# The two kinds of connection that a hop has.
CONTROL = 0
DATA = 1


class Proxy:
    """A TCP proxy for a hop. The receiver dials its `port` in place of the sender's.

    Faults apply to the CONTROL connection, the DATA connections, or both if neither is named.
    With `keeps_traffic`, every byte that passes is kept in `traffic`.
    """

    def __init__(self, senders_port, *, keeps_traffic=False, n_streams=1, engine="DataMan"):
        self.port = free_port(n_streams)
        self._has_one_port = engine == "TCP"
        self._senders_port = senders_port
        self.traffic = bytearray() if keeps_traffic else None
        self.n_flips = 0
        self.bytes_by_port = Counter()  # The keys are offsets from `port`.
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

    def is_connected(self):
        """Return whether a receiver is connected to the sender, for control and for data."""
        return all(self._open.values())

    def cut(self, *which, stay_down=False):
        """Close the connections. With `stay_down`, refuse new ones until `mend`."""
        self._is_down = stay_down
        for end in [end for kind in which or self._open for end in list(self._open[kind])]:
            shut_down(end)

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
            shut_down(listener)
        for accepting in self._threads[: len(self._listeners)]:
            accepting.join()
        self.cut()
        for thread in self._threads:
            thread.join()

    def _start(self, work, *arguments):
        self._threads.append(threading.Thread(target=work, args=arguments, daemon=True))
        self._threads[-1].start()

    def _accept(self, listener, offset):
        """Connect each receiver that dials this port to the same port of the sender."""
        with listener, suppress(OSError):
            while True:
                receiver, sender = listener.accept()[0], socket.socket()
                if self._is_down or sender.connect_ex(("127.0.0.1", self._senders_port + offset)):
                    receiver.close()
                    sender.close()
                    continue
                # With the engine TCP, those that follow an open control connection are for data.
                is_data = offset or (self._has_one_port and self._open[CONTROL])
                which = DATA if is_data else CONTROL
                self._open[which] |= {receiver, sender}
                self._start(self._forward, receiver, sender, which, offset)

    def _forward(self, receiver, sender, which, offset):
        """Copy bytes both ways until both ends have closed."""
        with receiver, sender:
            for end in (receiver, sender):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(
                target=self._pump, args=(receiver, sender, which, False), daemon=True
            )
            back.start()
            self._pump(sender, receiver, which, True, offset)
            back.join()
            self._open[which] -= {receiver, sender}

    def _pump(self, source, sink, which, from_sender, offset=None):
        """Copy bytes one way, subject to the faults that are set."""
        try:
            while data := bytearray(source.recv(2**20)):
                self._flowing[which].wait()
                if from_sender and len(data) >= (self._flips[which] or float("inf")):
                    data[len(data) // 2] ^= 1
                    self._flips[which] = None
                    self.n_flips += 1
                if self.traffic is not None:
                    self.traffic += data
                self.bytes_by_port[offset] += len(data)
                sink.sendall(data)
            self._flowing[which].wait()
            sink.shutdown(socket.SHUT_WR)
        except OSError:
            shut_down(source)
            shut_down(sink)


def shut_down(end):
    """Shut a socket down, if it is still open."""
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
