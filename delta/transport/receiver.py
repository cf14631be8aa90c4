"""The end of a hop that reads steps."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from delta.config.hops import Hop
from delta.errors import InputError, StoppedError, describe
from delta.model.messages import ChunkData, ChunkMeta, End, Header, Message
from delta.placement.affinity import AffinityGroup
from delta.runtime import metrics
from delta.runtime.stop import Stop
from delta.transport.accounting import DurableChunks, ReceiverAccount
from delta.transport.adios.engine import Bytes
from delta.transport.adios.pool import EnginePool
from delta.transport.archiver import Archiver
from delta.transport.compression.blosc import Compressor
from delta.transport.network import control
from delta.transport.network.control import Done
from delta.transport.outages import GaveUpError, ReconnectPolicy

log = logging.getLogger(__name__)


class WrongStreamError(InputError):
    """A sender offers other samples than those that are being received."""


class Receiver(ABC):
    """`connect` to learn of a new stream, `expect` it, `ack` each of `chunks`, and `finish`."""

    _intake: ReceiverAccount
    _header: Header | None = None
    _archiver: Archiver | None = None
    n_streams = 1  # of the latest connection

    def __init__(self, hop: Hop, stop: Stop, shot: int | None, window: int) -> None:
        self.hop, self._stop, self._shot, self._window = hop, stop, shot, window
        self.reconnect = ReconnectPolicy(hop, "sender")
        # Whether a wrong first sender is an error here, or is turned away like any later one.
        self.is_strict = True
        self.other_remedy = "give the processor a new --run-id"
        # Both ends serve shot after shot, so neither waits for the other to come back to this one.
        self.is_one_of_many = False
        self.is_left_behind: Callable[[], bool] = lambda: True  # by a sender with another shot
        self.decompresses = True  # a middleman does not
        self._accounting, self._affinity = threading.RLock(), AffinityGroup(hop.receiving.receive)
        with ExitStack() as self._resources:
            self._prepare()
            compressor = Compressor(hop.receiving.compression)
            self._compressor = self._resources.enter_context(closing(compressor))
            if hop.settings.archive:
                archiver = Archiver(Path(hop.settings.archive), f"{hop.key}.archive", compressor)
                self._archiver = self._resources.enter_context(closing(archiver))
            if hop.engine != "HDF5":
                self._engines = self._resources.enter_context(
                    closing(EnginePool(hop, stop, self._affinity))
                )
            self._resources = self._resources.pop_all()

    def connect(self) -> Header:
        """Wait for a sender, however late it starts."""
        log.info("waiting for a stream on %s", self.hop)
        while self._header is None:
            self._advance()
        return self._header

    def require_archivable(self, header: Header) -> None:
        if self._archiver:
            self._archiver.begin(header)

    def expect(
        self, header: Header, have: DurableChunks, end: End | None = None, waiting: int = 0
    ) -> None:
        """`have` gives the chunks that are durable here. `end` is one that came earlier.

        Up to `waiting` chunks are acked only once others have come.
        """
        is_met, self._header, archiver = self._header is not None, header, self._archiver
        self.require_archivable(header)
        durable = (lambda: have() & archiver.held) if archiver else have
        self._intake = ReceiverAccount(header, end, durable, waiting)
        if not (is_met or self.is_whole):
            log.info("waiting for the rest of the stream on %s", self.hop)

    @property
    def end(self) -> End | None:
        """A stream of known length needs none, unless it has gaps."""
        return self._intake.end

    @property
    def is_whole(self) -> bool:
        return hasattr(self, "_intake") and self._intake.is_whole

    @property
    def can_ask_again(self) -> bool:
        """For a chunk of a live stream that has been acked. Only a file still has it."""
        return False

    @property
    def keeps_nothing(self) -> bool:
        """Whether a live stream's sender lets go of what is acked."""
        return not (self.can_ask_again or self.hop.is_plain)

    @property
    def is_plain_network(self) -> bool:
        """Its sender lets go of a chunk at once."""
        return self.hop.is_plain and self.hop.is_network

    @property
    def is_receiving(self) -> bool:
        return self.reconnect.is_in_touch and not self.is_whole

    def chunks(self) -> Iterator[ChunkData]:
        """Each lacking chunk once, in any order. Its samples last until the next is asked for."""
        self._affinity.bind()
        while not self.is_whole:
            if chunk_data := self._advance():
                yield from self._take(chunk_data)

    def ack(self, index: int) -> None:
        """Call it once `have` includes the chunk. Safe from any thread."""
        with self._accounting:
            self._intake.release(index)
            self._send_ack(index)

    def finish(self, failure: str | None = None) -> None:
        """Lets the sender leave."""
        if self._archiver:
            self._archiver.assemble(self.end, self._stop)
        self._part(Done(self._intake.resume().have, failure))

    def close(self, error: BaseException | None = None) -> None:
        """The sender hears of the error."""
        if self.is_one_of_many and error and not isinstance(error, StoppedError):
            error = GaveUpError(describe(error))
        with self._resources:
            self._hang_up(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self.close(error)

    def _unpack(self, header: Header, chunk: ChunkMeta, payload: Bytes) -> ChunkData | None:
        chunk_data = ChunkData.unpack(header, chunk, payload)
        return chunk_data and self._expanded(chunk_data)

    def _expanded(self, chunk_data: ChunkData) -> ChunkData | None:
        return (
            self._compressor.expand(self._intake.header, chunk_data)
            if self.decompresses
            else chunk_data
        )

    def _take(self, chunk_data: ChunkData) -> Iterator[ChunkData]:
        index = chunk_data.chunk.index
        if self._archiver:
            self._archiver.put(chunk_data)
        with self._accounting:
            is_new = self._intake.take(index)
            if not is_new and index not in self._intake.in_hand:
                self._send_ack(index)
        if is_new:
            metrics.CHUNKS.count("received")
            metrics.BYTES.count("received", chunk_data.samples.nbytes)
            yield chunk_data

    def _accept_header(self, message: Message) -> None:
        if not isinstance(message, Header):
            raise WrongStreamError(f"{self.hop} does not start with a header: check what feeds it")
        if objection := control.shot_mismatch(self._shot, message.shot):
            raise WrongStreamError(f"{self.hop}: {objection}")
        if None not in (self.hop.sender, message.sender) and self.hop.sender != message.sender:
            raise WrongStreamError(
                f"{self.hop} brings the sender {message.sender!r:.40}, not {self.hop.sender!r}: "
                "give all roles the same senders, in the same order"
            )
        known = self._header = self._header or message
        if message.identity != known.identity:
            raise WrongStreamError(
                f"{self.hop} offers another source than the one that was begun "
                f"({known.describe_difference(message)}): "
                f"send that one, or else {self.other_remedy}"
            )

    @abstractmethod
    def renew(self) -> None:
        """`have` has changed, and not by an ack. Safe from any thread."""

    @abstractmethod
    def _prepare(self) -> None:
        """Refuse settings that cannot work."""

    @abstractmethod
    def _advance(self) -> ChunkData | None:
        """Take one step, or one try at a connection."""

    @abstractmethod
    def _send_ack(self, index: int) -> None: ...

    @abstractmethod
    def _part(self, done: Done) -> None: ...

    @abstractmethod
    def _hang_up(self, error: BaseException | None) -> None: ...
