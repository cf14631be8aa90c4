"""Keeps a producer's ring clear: chunks leave it when they are acked, or for the spool."""

import logging
import threading

from msgspec.structs import replace

from delta.errors import StoreError
from delta.live.backlog import Backlog, note_length
from delta.live.ring import Ring, as_board_text
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End, Gap, Header
from delta.transport.spool import Spool

log = logging.getLogger(__name__)


class RingDrainer(Backlog):
    """One thread calls `tend`, and alone frees slots. Another sends."""

    def __init__(self, ring: Ring, spool: Spool, untyped: Header) -> None:
        super().__init__(spool, None)
        self._ring, self._board, self._untyped = ring, ring.board, untyped
        self.header = None
        self.is_urgent = False  # whether memory is about to be lost
        self._is_in_touch = self._has_ended = False
        self._n_samples = self._n_chunks = 0  # that may be sent
        self._lost, self._lost_earlier = NO_CHUNKS, ring.board.lost
        self._why_lost = ""
        self._freeing = threading.Lock()

    def tend(self, *, has_ended: bool, reason: str | None) -> None:
        """Read `has_ended` before calling, so that no sample can come after it."""
        if not self._board.written:
            return
        if self.header is None:
            self.header = self._begin()
            self.wakeup.set()
        written, timebase = self._board.written, self.header.timebase
        n_samples = written if has_ended else written - written % timebase.chunk_size
        if n_samples > self._n_samples:
            note_length(self._spool, n_samples)
            self._n_samples = n_samples
            self._n_chunks = timebase.with_length(n_samples).n_chunks
            self.wakeup.set()
        self._has_ended = has_ended
        self.is_urgent |= has_ended
        self._free_slots()
        if has_ended and self.end is None:
            self.end = End.of(timebase.with_length(n_samples), self._gaps(), reason)
            self._write_end()
            self.wakeup.set()

    def give_up(self) -> None:
        """What neither the link nor the spool has taken ends with this process."""
        if self.header is None:
            return
        self._free_slots(at_any_price=True)
        if self.end and self._lost - self.have:
            self.end = replace(self.end, gaps=self._gaps())
            self._write_end()

    def resume(self, have: ChunkSet) -> None:
        self._is_in_touch = True
        super().resume(have)

    def pause(self) -> None:
        self._is_in_touch = False

    def _begin(self) -> Header:
        header = replace(self._untyped, dtype=self._board.dtype.decode())
        self._slots = self._ring.slots(header)
        try:
            if self._spool.header is None:
                self._spool.begin(header)
        except StoreError as error:  # it is tried again when it is needed
            log.warning("%s", error)
        return header

    def _open_spool(self) -> None:
        if self._spool.header is None and self.header:
            self._spool.begin(self.header)

    def _next_chunk(self, covered: ChunkSet) -> ChunkData | None:
        with self._freeing:  # or a chunk could be between the ring and the spool
            if chunk_data := super()._next_chunk(covered):
                return chunk_data
            in_ring = ChunkSet.below(self._n_chunks) - ChunkSet.below(self._board.released)
            if not (left := in_ring - covered):
                return None
            chunk, samples = self._parcel(left.first)
            return ChunkData(chunk, samples.copy())

    def _parcel(self, index: int) -> ChunkData:
        assert self.header
        n_samples = self._n_samples - index * self.header.timebase.chunk_size
        return ChunkData.pack(
            self.header, index, self._slots[index % len(self._slots), :, :n_samples]
        )

    def _free_slots(self, *, at_any_price: bool = False) -> None:
        board, n_slots = self._board, len(self._slots)
        while (index := board.released) < self._n_chunks:
            backlog = self._n_chunks - index
            if index not in self.have:
                if self._is_in_touch and not self.is_urgent and backlog <= n_slots // 2:
                    break
                try:
                    self._open_spool()
                    self._spool.put(self._parcel(index))
                except StoreError as error:
                    # The producer must not wait for the link, so in the end the oldest has to go.
                    if not (at_any_price or (backlog >= n_slots - 1 and not self._has_ended)):
                        break
                    self._lose(index, error)
            with self._freeing:
                board.released = index + 1
        self._spool.discard(self.have)  # some may have been acked while they were written
        board.delivered, board.spooled = len(self.have), len(self._spool.chunks)
        if (rotten := self._spool.corrupt - self.have) and not board.why_lost:
            board.why_lost = as_board_text(f"they were corrupt in {self._spool.folder}")
        board.lost = self._lost_earlier + len((self._lost | rotten) - self.have)

    def _lose(self, index: int, error: StoreError) -> None:
        if not self._lost:
            self._why_lost = f"the producer's buffer overflowed, and {error}"
            self._board.why_lost = as_board_text(self._why_lost)
            log.warning("chunks are being lost, from %d on: %s", index, self._why_lost)
        self._lost |= ChunkSet.of(index)

    def _gaps(self) -> list[Gap]:
        lost = self._lost - self.have
        return [Gap(lost.ranges(), self._why_lost)] if lost else []

    def _write_end(self) -> None:
        assert self.end
        try:
            self._open_spool()
            self._spool.put_end(self.end)
        except StoreError as error:  # flush presumes one
            log.warning("%s", error)
