"""Receives the stream of one of several senders on its own thread, into a small buffer."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from delta.config.hops import hops
from delta.config.settings import Config
from delta.errors import InputError, PeerError, describe
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End, Header
from delta.runtime.stop import Stop, WakeEvent
from delta.transport.accounting import DurableChunks, Sharing
from delta.transport.endpoints import open_receiver
from delta.transport.receiver import Receiver, ReceiverPolicy

MAX_BUFFERED = 4  # This many chunks of one sender may wait for those of the others.
# A sender says why it has left chunks out only at the end of its stream.
LEFT_OUT = "it left them out"


class SenderReader:
    """One sender's receiver, the thread that runs it, and the chunks that wait to be joined.

    One thread opens, runs and closes the receiver, because helper processes end with the thread
    that started them. `connect`, `expect` and `finish` return at once.

    Attributes
    ----------
    task
        The future of the latest job that was given to the thread.
    is_late
        Whether the other senders have stopped waiting for this one. Its next chunk in time
        clears this.
    """

    receiver: Receiver

    def __init__(
        self, config: Config, stop: Stop, window: int, wakeup: WakeEvent, policy: ReceiverPolicy
    ) -> None:
        """Start to open the receiver. `wakeup` is set when a chunk arrives or a task ends."""
        self.name = config.sender or ""
        self.config = config
        self.hop = hops(config)[-1]
        self.stop = Stop(stop)
        self._wakeup = wakeup
        self._has_room = WakeEvent()
        self._executor = ThreadPoolExecutor(1, f"sender {self.name}")
        self._lock = threading.Lock()
        self._buffer: dict[int, ChunkData] = {}
        self._taken = NO_CHUNKS
        self._skipped = NO_CHUNKS
        self.is_late = False
        self.task = self._submit(self._open, window, policy)

    def connect(self) -> None:
        """Start to wait for the sender. The result of `task` will be its header."""
        self.task = self._submit(self.receiver.connect)

    def expect(
        self,
        header: Header,
        have: DurableChunks,
        end: End | None,
        waiting: int,
        is_strict: bool,
        sharing: Sharing | None,
    ) -> None:
        """Start to receive the missing chunks into the buffer. See `ChunkReceiver.expect`."""
        self.task = self._submit(
            self._read, self.task, header, have, end, waiting, is_strict, sharing
        )

    def finish(self, failure: str | None) -> None:
        """Start to tell the sender that it may leave."""
        self.task = self._submit(self.receiver.finish, failure)

    def close(self, error: BaseException | None) -> None:
        """Interrupt the running task, close the receiver, and end the thread."""
        self.stop.trip(error or PeerError("the run has ended"))
        try:
            if hasattr(self, "receiver") or not self.task.exception():
                self._executor.submit(self.receiver.close, error).result()
        finally:
            self._executor.shutdown()
            self.stop.close()
            self._has_room.close()

    @property
    def buffered(self) -> ChunkSet:
        """The chunks that have arrived and wait to be joined."""
        with self._lock:
            return ChunkSet.of(*self._buffer)

    @property
    def late_s(self) -> float | None:
        """The seconds that the other senders' chunks wait for this one's, or None for no limit."""
        configured = self.config.processor.late_s
        settings = self.hop.settings
        if configured is not None or settings.redial_s is None:
            return configured
        return max(settings.redial_s, settings.dead_after_s)

    @property
    def is_complete(self) -> bool:
        """Whether the latest task has succeeded, so that no more chunks are needed from here."""
        return self.task.done() and not self.task.exception()

    @property
    def is_given_up(self) -> bool:
        """Whether the sender is both late and disconnected."""
        return self.is_late and not self.receiver.reconnect.is_connected

    @property
    def end(self) -> End | None:
        """The end of this sender's stream, if that is complete and has one."""
        return self.receiver.end if self.is_complete else None

    def absence_reason(self, index: int) -> str | None:
        """Return why a chunk need not be awaited from this sender, or None if it must be.

        Call this before looking at `buffered`, so that a chunk that arrives in between is seen.
        """
        if self.task.done():
            return self._reason_after_end(index)
        if self.is_late:
            reconnect = self.receiver.reconnect
            state = "it is late" if reconnect.has_connected else "it has not connected"
            return reconnect.outage or f"{state}, by over {self.late_s:g} s"
        buffered = self.buffered  # Senders send the lowest chunk first.
        return LEFT_OUT if len(buffered) >= MAX_BUFFERED and buffered.first > index else None

    def gap_reason(self, index: int) -> str | None:
        """Return the reason that the stream's end gives for lacking a chunk, or None."""
        gaps = self.end.gaps if self.end else []
        return next((gap.reason for gap in gaps if index in ChunkSet.from_ranges(gap.chunks)), None)

    def take(self, index: int) -> ChunkData | None:
        """Remove and return a buffered chunk, or None. If it arrives later, it is skipped."""
        with self._lock:
            self._taken |= ChunkSet.of(index)
            chunk_data = self._buffer.pop(index, None)
        self._has_room.set()
        return chunk_data

    def skip(self, index: int) -> None:
        """Acknowledge a chunk that will not be stored."""
        with self._lock:
            self._skipped |= ChunkSet.of(index)
        self.receiver.ack(index)

    def _reason_after_end(self, index: int) -> str:
        """Return why a chunk is absent from a stream that has ended or failed."""
        if error := self.task.exception():
            return describe(error)
        end = self.receiver.end
        return self.gap_reason(index) or (end and end.reason) or "its stream had ended"

    def _submit(self, work: Callable[..., Any], *arguments: Any) -> Future[Any]:
        task = self._executor.submit(work, *arguments)
        task.add_done_callback(lambda _: self._wakeup.set())
        return task

    def _open(self, window: int, policy: ReceiverPolicy) -> None:
        self.receiver = open_receiver(self.hop, self.stop, self.config.shot, window, policy)

    def _read(
        self,
        connect_task: Future[Any],
        header: Header,
        have: DurableChunks,
        end: End | None,
        waiting: int,
        is_strict: bool,
        sharing: Sharing | None,
    ) -> None:
        """Receive chunks into the buffer, and wait whenever that is full."""
        # The sender may have connected only after the run began without it.
        offered = connect_task.result()
        if offered is not None and not header.is_same_source(offered):
            raise InputError(
                f"it offers another source ({header.describe_difference(offered)}): send that one"
            )
        receiver = self.receiver
        receiver.expect(
            header,
            lambda: have() | self._skipped,
            end,
            waiting + MAX_BUFFERED,
            is_strict=is_strict,
            sharing=sharing,
        )
        for chunk, samples in receiver.chunks():
            copy = ChunkData(chunk, samples.copy())
            with self._lock:
                is_in_time = chunk.index not in self._taken
                if is_in_time:
                    self._buffer[chunk.index] = copy
                    self.is_late = False
            if not is_in_time:
                self.skip(chunk.index)
            self._wakeup.set()
            while len(self._buffer) >= MAX_BUFFERED:
                self.stop.wait(self._has_room)
                self._has_room.clear()
