"""The base class of every engine's receiver, and the policy that a role gives to it."""

# ruff: noqa: B027  (the empty methods are optional hooks)

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from delta.config.hops import Hop
from delta.errors import InputError, StoppedError, describe
from delta.model.messages import ChunkData, ChunkMeta, End, Header, Message
from delta.placement.affinity import AffinityGroup
from delta.runtime import metrics
from delta.runtime.buffers import Allocator, new_bytes
from delta.runtime.stop import Stop
from delta.transport.accounting import DurableChunks, ReceiverAccount, Sharing, shot_mismatch
from delta.transport.archiver import Archiver
from delta.transport.compression.blosc import Compressor
from delta.transport.helper_pool import HelperPool
from delta.transport.outages import GaveUpError, ReconnectPolicy, ReopenError, ResyncError

log = logging.getLogger(__name__)


class WrongStreamError(InputError):
    """A sender offers other samples than those that are being received."""


class OtherSourceError(WrongStreamError):
    """A sender offers the right shot, but from another source or another version of it."""


@dataclass(frozen=True, kw_only=True)
class ReceiverPolicy:
    """How a role wants its receiver to behave. The defaults suit a processor with one shot.

    Attributes
    ----------
    helper_pool
        Under `--watch`, the role's idle helper processes; otherwise None.
    decompresses
        Whether compressed chunks are expanded. A middleman passes them on as they are.
    wrong_stream_remedy
        What the user can do, besides sending the right stream, if a sender offers another.
    needs_sender
        Under `--watch`, returns whether the shot fails if its sender has gone on to another.
    keep_waiting
        While this returns True, a lost sender is awaited beyond the hop's `redial_s`.
    has_met_sender
        Whether an earlier receiver has heard from the sender. Then even the first wait is bounded.
    allocate
        Returns new memory of a given size. An engine that can choose receives each chunk into it.
    """

    helper_pool: HelperPool | None = None
    decompresses: bool = True
    wrong_stream_remedy: str = "give the processor a new --run-id"
    needs_sender: Callable[[], bool] = lambda: True
    keep_waiting: Callable[[], bool] | None = None
    has_met_sender: bool = False
    allocate: Allocator = new_bytes

    @property
    def is_watching(self) -> bool:
        """Whether the role runs under `--watch`, where neither end waits for an earlier shot."""
        return self.helper_pool is not None


DEFAULT_POLICY = ReceiverPolicy()


class Receiver(ABC):
    """The receiving end of a hop. Roles use it as a `ChunkReceiver`.

    This class drops duplicates, keeps the archive and knows when the stream is whole. An engine
    implements `_receive`, and overrides `_open`, `_send_ack`, `_send_done`, `_disconnect` and
    `resync` only if it has something to do there.

    Parameters
    ----------
    hop
        The hop's settings. A file engine reads the folder `hop.folder`.
    stop
        Every wait goes through this, as `self._stop.wait`, so that a signal ends it.
    shot
        The shot that is wanted, or None for any.
    window
        How many chunks the sender may be ahead of the acks.
    policy
        The role's choices.
    """

    _account: ReceiverAccount  # It exists from `expect` on.
    _header: Header | None = None
    _archiver: Archiver | None = None
    _is_strict = True
    n_streams = 1  # The latest connection has this many.

    def __init__(
        self, hop: Hop, stop: Stop, shot: int | None, window: int, policy: ReceiverPolicy
    ) -> None:
        self.hop = hop
        self._stop = stop
        self._shot = shot
        self._window = window
        self._policy = policy
        self.reconnect = ReconnectPolicy(hop, "sender", policy.keep_waiting)
        if policy.has_met_sender and hop.is_network:
            self.reconnect.note_outage(ResyncError("it does not answer any more"))
        self._account_lock = threading.RLock()
        self._affinity = AffinityGroup(hop.receiver_placement.receive)
        with ExitStack() as self._resources:
            self._open()
            compressor = Compressor(hop.receiver_placement.compression)
            self._compressor = self._resources.enter_context(closing(compressor))
            if hop.settings.archive:
                archiver = Archiver(Path(hop.settings.archive), f"{hop.key}.archive", compressor)
                self._archiver = self._resources.enter_context(closing(archiver))
            self._resources = self._resources.pop_all()

    # An engine implements these methods.

    @abstractmethod
    def _receive(self) -> ChunkData | None:
        """Read one message, or wait a moment for one. This is called until the stream is whole.

        Pass a header to `_accept_header`, and assign an end to `self._account.end`. For a chunk,
        return what `_unpack` makes of it; in every other case, return None. The header has to
        come first. Chunks may come in any order and more than once, and `self._account` tells
        which are missing.
        """

    def _open(self) -> None:
        """Set the engine up, or raise InputError, without waiting for a sender.

        Whatever is entered into `self._resources`, an ExitStack, is closed with the receiver.
        """

    def _send_ack(self, index: int) -> None:
        """Tell the sender that a chunk is durable. Any thread calls it, with the lock held."""

    def _send_done(self, failure: str | None) -> None:
        """Tell the sender that nothing more is needed. By default, only disconnect."""
        self._disconnect(None)

    def _disconnect(self, error: BaseException | None) -> None:
        """Close what `_receive` has opened, and tell the sender of the error if there is a way."""

    def resync(self) -> None:
        """Check again which chunks are missing, after the role has lost or gained some.

        Any thread calls it, when `have` has changed other than by an ack. An engine that asks
        `self._account` each time has nothing to do.
        """

    # Roles call these methods. `ChunkReceiver` has the details.

    def connect(self) -> Header:
        """Wait for a sender, however late it starts, and return its stream's header."""
        log.info("waiting for a stream on %s", self.hop)
        while self._header is None:
            self._receive()
        return self._header

    def require_archivable(self, header: Header) -> None:
        """Raise InputError if the hop's archive already holds another stream."""
        if self._archiver:
            self._archiver.begin(header)

    def expect(
        self,
        header: Header,
        have: DurableChunks,
        end: End | None = None,
        waiting: int = 0,
        *,
        is_strict: bool = True,
        stored_without: Mapping[int, list[str]] | None = None,
        sharing: Sharing | None = None,
    ) -> None:
        """Say which stream is wanted, and how much of it is here already."""
        if is_strict and end and end.gaps and not self.hop.spec.has_control_connection:
            end = None  # A run is resumed to fill its gaps, and the stream may be written anew.
        has_connected = self._header is not None
        self._header = header.with_checksums(self._header.checksums) if self._header else header
        self._is_strict = is_strict
        self.require_archivable(header)
        archiver = self._archiver
        durable = (lambda: have() & archiver.chunks) if archiver else have
        self._account = ReceiverAccount(header, end, durable, waiting, sharing)
        if not (has_connected or self.is_complete or self._policy.has_met_sender):
            log.info("waiting for the rest of the stream on %s", self.hop)

    @property
    def end(self) -> End | None:
        """The stream's end, if it has come. A stream of known length needs one only for gaps."""
        return self._account.end

    @property
    def is_complete(self) -> bool:
        """Whether every chunk that can be had has been received."""
        return hasattr(self, "_account") and self._account.is_complete

    @property
    def can_ask_again(self) -> bool:
        """Whether an acked chunk of a live stream can be read again. Only a file still has it."""
        return not (self.hop.is_network or self.hop.settings.delete_stored)

    @property
    def sender_drops_acked(self) -> bool:
        """Whether an acked chunk of a live stream can never be had again."""
        return not self.can_ask_again

    @property
    def sender_keeps_unacked(self) -> bool:
        """Whether a chunk that was received but not acked is sent again after a restart."""
        return self.hop.spec.has_control_connection or not self.hop.is_network

    @property
    def is_receiving(self) -> bool:
        """Whether a sender is connected, and chunks are still missing."""
        return self.reconnect.is_connected and not self.is_complete

    def chunks(self) -> Iterator[ChunkData]:
        """Yield each missing chunk once, in any order. The next one overwrites its samples."""
        self._affinity.bind()
        while not self.is_complete:
            if chunk_data := self._receive():
                yield from self._yield_if_new(chunk_data)

    def ack(self, index: int) -> None:
        """Acknowledge a chunk, once `have` includes it. Safe from any thread."""
        with self._account_lock:
            self._account.release(index)
            self._send_ack(index)

    def finish(self, failure: str | None = None) -> None:
        """Complete the archive, and let the sender leave."""
        if self._archiver:
            self._archiver.assemble(self.end, self._stop)
        self._send_done(failure)

    def close(self, error: BaseException | None = None) -> None:
        """Close the receiver, and tell the sender of the error if there is one."""
        if self._policy.is_watching and error and not isinstance(error, StoppedError | ReopenError):
            error = GaveUpError(describe(error))
        with self._resources:
            self._disconnect(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self.close(error)

    # An engine's `_receive` calls these methods.

    def _accept_header(self, message: Message) -> None:
        """Take a stream's first message, or raise WrongStreamError if it is not the one wanted."""
        if not isinstance(message, Header):
            raise WrongStreamError(f"{self.hop} does not start with a header: check what feeds it")
        if mismatch := shot_mismatch(self._shot, message.shot):
            raise WrongStreamError(f"{self.hop}: {mismatch}")
        if None not in (self.hop.sender, message.sender) and self.hop.sender != message.sender:
            raise WrongStreamError(
                f"{self.hop} brings the sender {message.sender!r:.40}, not {self.hop.sender!r}: "
                "give all roles the same senders, in the same order"
            )
        expected = self._header or message
        if not expected.is_same_source(message):
            raise self._other_source_error(expected.describe_difference(message))
        # This sender may know more checksums, which the next one must then agree with.
        self._header = expected.with_checksums(message.checksums)

    def _other_source_error(self, difference: str) -> OtherSourceError:
        return OtherSourceError(
            f"{self.hop} offers another source than the one that was begun ({difference}): "
            f"send that one, or else {self._policy.wrong_stream_remedy}"
        )

    def _unpack(self, chunk: ChunkMeta, payload: NDArray[np.uint8]) -> ChunkData | None:
        """Check a chunk's bytes and decompress them. Return None if they are damaged."""
        chunk_data = ChunkData.unpack(self._account.header, chunk, payload)
        return chunk_data and self._decompress(chunk_data)

    def _decompress(self, chunk_data: ChunkData) -> ChunkData | None:
        if not self._policy.decompresses:
            return chunk_data
        return self._compressor.decompress(self._account.header, chunk_data, self._policy.allocate)

    def _yield_if_new(self, chunk_data: ChunkData) -> Iterator[ChunkData]:
        """Yield the chunk if it is new. Ack it again if it is durable already."""
        index = chunk_data.chunk.index
        # A header of version 1, or of the original Delta's stream, lists no checksums to compare.
        if self._header and self._header.contradicts(chunk_data.chunk):
            raise self._other_source_error(f"its chunk {index} holds other samples")
        if self._archiver:
            self._archiver.put(chunk_data)
        with self._account_lock:
            is_new = self._account.accept(index)
            if not is_new and index not in self._account.pending:
                self._send_ack(index)
        if is_new:
            metrics.CHUNKS.inc("received")
            metrics.BYTES.inc("received", chunk_data.samples.nbytes)
            yield chunk_data
