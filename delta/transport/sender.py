"""The end of a hop that writes steps."""

import logging
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any, Self

import msgspec
from numpy.typing import NDArray

from delta.config.settings import Hop
from delta.errors import InputError, LinkError, PeerError, describe
from delta.files import require_writable_folder, sync_tree
from delta.machine import Process
from delta.messages import Chunk, End, Header, Message
from delta.stop import Stop
from delta.transport import control
from delta.transport.control import Abort, Ack, Done, Sent, Taken, Welcome
from delta.transport.engine import Engine
from delta.transport.wire import Wire, WireError

log = logging.getLogger(__name__)

FILE_WINDOW = 8


class Sender(ABC):
    """Call `connect`, `send` a header and chunks, then `finish`. `on_ack` hears of each chunk."""

    def __init__(
        self, hop: Hop, stop: Stop, shot: int | None, on_ack: Callable[[Ack], None]
    ) -> None:
        self.hop, self._stop, self._shot, self._on_ack = hop, stop, shot, on_ack
        self.n_sent = 0
        self._failed: list[int] = []
        with ExitStack() as self._resources:
            self._engine = self._resources.enter_context(closing(Engine(hop, stop)))
            self._claim()
            self._resources = self._resources.pop_all()

    @abstractmethod
    def _claim(self) -> None:
        """Make sure of the hop's ports or folder."""

    @abstractmethod
    def connect(self) -> int:
        """Wait for the receiver. Returns how many unacked chunks it can hold."""

    @abstractmethod
    def send(self, message: Header | Chunk, samples: NDArray[Any] | None = None) -> None:
        """Waits while the window is full."""

    @abstractmethod
    def finish(self, reason: str | None = None) -> None:
        """End the stream, early if there is a reason, and wait for the last ack."""

    @abstractmethod
    def _abort(self, reason: str) -> None:
        """Tell the receiver why nothing more will come."""

    def require_no_failures(self) -> None:
        if self._failed:
            raise PeerError(
                f"the processor failed on {len(self._failed)} of {self.n_sent} chunks, first on "
                f"chunk {min(self._failed)}: see its log, or the run's ledger"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        with self._resources:
            if error is not None:
                self._abort(describe(error))


class FileSender(Sender):
    """A chunk counts as acked once it is on the disk."""

    _writing = False

    def _claim(self) -> None:
        require_writable_folder(self.hop.file.parent, f"{self.hop.key}.path")
        if self.hop.file.exists():
            raise InputError(
                f"{self.hop.file} holds an earlier stream: delete it, or change {self.hop.key}.path"
            )

    def connect(self) -> int:
        return FILE_WINDOW

    def send(self, message: Header | Chunk, samples: NDArray[Any] | None = None) -> None:
        self._stop.check()
        if isinstance(message, Header):  # only now, so that a wait given up leaves no file
            self._engine.open(write=True)
            self._engine.reply()
        self._write(message, samples)
        if isinstance(message, Chunk):
            self.n_sent += 1
            self._on_ack(Ack(message.index))

    def finish(self, reason: str | None = None) -> None:
        self._write(End(self.n_sent, reason))

    def _abort(self, reason: str) -> None:
        if self._writing:
            self.finish(reason)

    def _write(self, message: Message, samples: NDArray[Any] | None = None) -> None:
        self._writing = False  # and stays so if this step fails
        self._engine.put(message, samples)
        if isinstance(message, End):
            self._engine.close_file()
        try:
            if isinstance(message, Header):
                self.hop.writer_file.write_bytes(msgspec.json.encode(Process.this()))
            sync_tree(self.hop.file)  # ADIOS2 never does
        except OSError as error:
            raise LinkError(f"cannot write {self.hop.file} ({error}): check the disk") from None
        self._writing = not isinstance(message, End)


class NetworkSender(Sender):
    """DataMan queues without bound, so the window of unacked chunks is what bounds memory."""

    _wire: Wire | None = None

    def _claim(self) -> None:
        self._listener = self._resources.enter_context(control.listen(self.hop))
        # The listening thread writes a byte here at each ack, to wake the sending one.
        self._news, self._herald = map(self._resources.enter_context, socket.socketpair())
        self._unacked: set[int] = set()
        self._done = False
        self._untaken = 0
        self._untaken_lock = threading.Lock()

    def connect(self) -> int:
        log.info("waiting for a receiver on %s", self.hop)
        with self._listener:
            wire, hello = control.accept(self._listener, self._shot, self._stop)
        self._wire, self._window = wire, hello.window
        listening = threading.Thread(target=self._listen, args=(wire,), name="acks")
        listening.start()
        self._resources.callback(wire.close)
        self._resources.callback(listening.join)
        self._resources.callback(wire.hang_up)
        self._engine.open(write=True)
        wire.send(Welcome())
        self._engine.reply()
        return hello.window

    def send(self, message: Header | Chunk, samples: NDArray[Any] | None = None) -> None:
        if isinstance(message, Chunk):
            self._wait_until(lambda: len(self._unacked) < self._window)
            self._unacked.add(message.index)
            self.n_sent += 1
        self._write(message, samples)

    def finish(self, reason: str | None = None) -> None:
        self._write(End(self.n_sent, reason))
        self._wait_until(lambda: self._done)

    def _abort(self, reason: str) -> None:
        if self._wire:
            self._wire.send(Abort(reason))

    def _write(self, message: Message, samples: NDArray[Any] | None = None) -> None:
        assert self._wire
        self._count_untaken(+1)
        self._engine.put(message, samples)
        self._wire.send(Sent())

    def _count_untaken(self, change: int) -> None:
        # With nothing to send, DataMan's writer spins a core. It has nothing else to do either.
        with self._untaken_lock:
            self._untaken += change
            (self._engine.thaw if self._untaken else self._engine.freeze)()

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        while self._stop.wait(self._news, seconds=0 if condition() else None):
            self._news.recv(control.MAX_WINDOW)

    def _listen(self, wire: Wire) -> None:
        try:
            while not self._done:
                self._hear(wire.receive(Taken | Ack | Done | Abort, self._stop))
        except WireError as error:
            self._stop.trip(PeerError(f"lost the receiver on {self.hop} ({error}): see its log"))
        except Exception as error:  # noqa: BLE001  (the sending thread raises it)
            self._stop.trip(error)

    def _hear(self, message: Taken | Ack | Done | Abort) -> None:
        match message:
            case Taken():
                self._count_untaken(-1)
                return
            case Ack(index, failed) if index in self._unacked:
                if failed:
                    self._failed.append(index)
                self._on_ack(message)
                self._unacked.remove(index)
            case Done() if not self._unacked:
                self._done = True
            case Abort(reason):
                raise PeerError(f"the receiver stopped: {reason}")
            case _:
                raise WireError(f"it sent {message} out of turn")
        with suppress(BlockingIOError):  # it has news enough
            self._herald.send(b"!", socket.MSG_DONTWAIT)
