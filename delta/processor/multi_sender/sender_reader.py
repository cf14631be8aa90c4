"""One of several senders' hops, read on a thread of its own."""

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
from delta.transport.accounting import DurableChunks
from delta.transport.endpoints import open_receiver
from delta.transport.receiver import Receiver, ReceiverPolicy

MAX_BUFFERED = 4  # chunks that wait for the other senders'


class SenderReader:
    """Every call on its receiver is made by the one thread, which its helpers have for a parent."""

    receiver: Receiver

    def __init__(
        self, config: Config, stop: Stop, window: int, wakeup: WakeEvent, policy: ReceiverPolicy
    ) -> None:
        """`wakeup` rings when a chunk has come, or a task has ended."""
        self.name, self.config, self.hop = config.sender or "", config, hops(config)[-1]
        self.stop, self._wakeup, self._room = Stop(stop), wakeup, WakeEvent()
        self._thread = ThreadPoolExecutor(1, f"sender {self.name}")
        self._lock = threading.Lock()
        self._buffer: dict[int, ChunkData] = {}
        self._begun = self._passed_over = NO_CHUNKS
        self.is_late = False
        self.task = self._start(self._open, window, policy)

    def connect(self) -> None:
        self.task = self._start(self.receiver.connect)

    def expect(
        self, header: Header, have: DurableChunks, end: End | None, waiting: int, is_strict: bool
    ) -> None:
        self.task = self._start(self._read, self.task, header, have, end, waiting, is_strict)

    def finish(self, failure: str | None) -> None:
        self.task = self._start(self.receiver.finish, failure)

    def close(self, error: BaseException | None) -> None:
        self.stop.trip(error or PeerError("the run has ended"))
        try:
            if hasattr(self, "receiver") or not self.task.exception():
                self._thread.submit(self.receiver.close, error).result()
        finally:
            self._thread.shutdown()
            self.stop.close()
            self._room.close()

    @property
    def buffered(self) -> ChunkSet:
        with self._lock:
            return ChunkSet.of(*self._buffer)

    @property
    def late_s(self) -> float | None:
        """How long the others' chunks wait for this one's."""
        own, settings = self.config.processor.late_s, self.hop.settings
        if own is not None or settings.redial_s is None:
            return own
        return max(settings.redial_s, settings.dead_after_s)

    @property
    def is_complete(self) -> bool:
        """Whether nothing more is needed of it."""
        return self.task.done() and not self.task.exception()

    @property
    def is_given_up(self) -> bool:
        return self.is_late and not self.receiver.reconnect.is_connected

    @property
    def end(self) -> End | None:
        return self.receiver.end if self.is_complete else None

    def excuse(self, index: int) -> str | None:
        """Why that chunk need not be waited for. Ask before looking at what is `buffered`."""
        if self.task.done():
            return self._last_word(index)
        if self.is_late:
            reconnect = self.receiver.reconnect
            silence = "it is late" if reconnect.has_connected else "it has not connected"
            return reconnect.outage or f"{silence}, by over {self.late_s:g} s"
        held = self.buffered  # senders send the lowest first
        return "it left them out" if len(held) >= MAX_BUFFERED and held.first > index else None

    def take(self, index: int) -> ChunkData | None:
        """Should that chunk come later, it is too late."""
        with self._lock:
            self._begun |= ChunkSet.of(index)
            chunk_data = self._buffer.pop(index, None)
        self._room.set()
        return chunk_data

    def pass_over(self, index: int) -> None:
        """Acks a chunk that will not be stored."""
        with self._lock:
            self._passed_over |= ChunkSet.of(index)
        self.receiver.ack(index)

    def _last_word(self, index: int) -> str:
        if error := self.task.exception():
            return describe(error)
        end = self.receiver.end
        for gap in end.gaps if end else ():
            if index in ChunkSet.from_ranges(gap.chunks):
                return gap.reason
        return (end and end.reason) or "its stream had ended"

    def _start(self, work: Callable[..., Any], *arguments: Any) -> Future[Any]:
        task = self._thread.submit(work, *arguments)
        task.add_done_callback(lambda _: self._wakeup.set())
        return task

    def _open(self, window: int, policy: ReceiverPolicy) -> None:
        self.receiver = open_receiver(self.hop, self.stop, self.config.shot, window, policy)

    def _read(
        self,
        earlier: Future[Any],
        header: Header,
        have: DurableChunks,
        end: End | None,
        waiting: int,
        is_strict: bool,
    ) -> None:
        met = earlier.result()  # it may have connected only after the run began without it
        if met is not None and met.identity != header.identity:
            raise InputError(
                f"it offers another source ({header.describe_difference(met)}): send that one"
            )
        receiver = self.receiver
        receiver.expect(
            header,
            lambda: have() | self._passed_over,
            end,
            waiting + MAX_BUFFERED,
            is_strict=is_strict,
        )
        for chunk, samples in receiver.chunks():
            copy = ChunkData(chunk, samples.copy())
            with self._lock:
                if is_in_time := chunk.index not in self._begun:
                    self._buffer[chunk.index], self.is_late = copy, False
            if not is_in_time:
                self.pass_over(chunk.index)
            self._wakeup.set()
            while len(self._buffer) >= MAX_BUFFERED:
                self.stop.wait(self._room)
                self._room.clear()
