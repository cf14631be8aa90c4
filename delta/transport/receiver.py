"""The end of a hop that reads steps."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import Any, Self

import msgspec
from numpy.typing import NDArray

from delta.config.settings import Hop
from delta.errors import InputError, LinkError, PeerError, describe
from delta.machine import Process
from delta.messages import STREAM_VERSION, Chunk, End, Header, Message
from delta.stop import Stop
from delta.transport import control
from delta.transport.control import Abort, Ack, Done, Hello, Sent, Taken
from delta.transport.engine import Engine, Step
from delta.transport.wire import Wire, WireError

log = logging.getLogger(__name__)

LOOK_FOR_FILE_EVERY_S = 0.05
LOOK_FOR_WRITER_EVERY_S = 1.0


class Receiver(ABC):
    """Call `connect`, go through `chunks` and `ack` each, then `finish`."""

    header: Header
    end: End  # once `chunks` is exhausted

    def __init__(self, hop: Hop, stop: Stop, shot: int | None) -> None:
        self.hop, self._stop, self._shot = hop, stop, shot
        if hop.is_network:
            control.resolve(hop)
        self._resources = ExitStack()
        self._engine = self._resources.enter_context(closing(Engine(hop, stop)))

    def connect(self, window: int) -> Header:
        """Wait for the sender, who may then be `window` chunks ahead of the acks."""
        log.info("waiting for a stream on %s", self.hop)
        self._open(window)
        message, _ = self._next()
        if not isinstance(message, Header):
            raise self._out_of_turn("the header", message)
        if objection := control.shot_mismatch(self._shot, message.shot):
            raise InputError(f"{self.hop}: {objection}")
        self.header = message
        return message

    def chunks(self) -> Iterator[tuple[Chunk, NDArray[Any]]]:
        """Each chunk, once and in order. Its samples last until the next is asked for."""
        header = self.header
        count = 0
        message, payload = self._next()
        for index, span in enumerate(header.timebase.chunks()):
            if isinstance(message, End) and message.reason:
                break
            chunk = Chunk(index, span.first_sample, span.n_samples)
            if message != chunk or len(payload) != header.chunk_bytes(span.n_samples):
                raise self._out_of_turn(f"{chunk}", message)
            yield chunk, header.samples_in(payload)
            count += 1
            message, payload = self._next()
        if not isinstance(message, End) or message.n_chunks != count:
            raise self._out_of_turn(f"the end, after {count} chunks,", message)
        self.end = message

    def ack(self, ack: Ack) -> None:
        """Safe from any thread."""
        self._tell(ack)

    def finish(self) -> None:
        """Lets the sender leave. Raises if it ended the stream early."""
        self._tell(Done())
        if self.end.reason:
            raise PeerError(f"the sender stopped: {self.end.reason}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        with self._resources:
            if error is not None:
                self._tell(Abort(describe(error)))

    def _out_of_turn(self, due: str, message: Message) -> LinkError:
        found = "a header" if isinstance(message, Header) else message
        return LinkError(f"{self.hop}: {due} was due, and {found} came: check what feeds this hop")

    @abstractmethod
    def _open(self, window: int) -> None: ...

    @abstractmethod
    def _next(self) -> Step: ...

    @abstractmethod
    def _tell(self, message: Ack | Done | Abort) -> None: ...


class FileReceiver(Receiver):
    def _open(self, window: int) -> None:
        while not self.hop.file.exists():
            self._stop.wait(seconds=LOOK_FOR_FILE_EVERY_S)
        self._engine.open(write=False)
        self._engine.reply()

    def _next(self) -> Step:
        writer_is_dead = False
        while True:
            self._engine.ask_for_step(LOOK_FOR_WRITER_EVERY_S)
            if step := self._engine.step():
                return step
            if writer_is_dead:  # and was before that last look, so no step was missed
                raise PeerError(f"the writer of {self.hop.file} died: delete it, and send again")
            writer_is_dead = self._writer_is_dead()

    def _writer_is_dead(self) -> bool:
        try:
            return msgspec.json.decode(
                self.hop.writer_file.read_bytes(), type=Process
            ).is_known_dead
        except (OSError, msgspec.DecodeError):  # not written yet
            return False

    def _tell(self, message: Ack | Done | Abort) -> None:
        """The file keeps the stream, so its writer waits for nobody."""


class NetworkReceiver(Receiver):
    """DataMan cannot tell a pause from an end, so it is only asked for steps known to be sent."""

    _wire: Wire | None = None
    _untaken = 0

    def _open(self, window: int) -> None:
        wire = control.dial(self.hop, Hello(STREAM_VERSION, self._shot, window), self._stop)
        self._wire = self._resources.enter_context(closing(wire))
        self._engine.open(write=False)
        self._await_engine(wire)
        self._engine.reply()

    def _next(self) -> Step:
        assert self._wire
        while not self._untaken:
            self._hear(self._wire)
        self._engine.ask_for_step()
        self._await_engine(self._wire)
        step = self._engine.step()
        assert step
        self._untaken -= 1
        self._wire.send(Taken())
        return step

    def _tell(self, message: Ack | Done | Abort) -> None:
        if self._wire:
            self._wire.send(message)

    def _await_engine(self, wire: Wire) -> None:
        """DataMan would wait for a dead sender for ever."""
        while self._engine not in self._stop.wait(self._engine, wire):
            self._hear(wire)

    def _hear(self, wire: Wire) -> None:
        try:
            message = wire.receive(Sent | Abort, self._stop)
        except WireError as error:
            raise PeerError(f"lost the sender on {self.hop} ({error}): see its log") from None
        if isinstance(message, Abort):
            raise PeerError(f"the sender stopped: {message.reason}")
        self._untaken += 1
