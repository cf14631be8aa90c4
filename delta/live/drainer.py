"""Frees the slots of a producer's ring buffer, so that the producer never waits for the network."""

import logging
import threading

from msgspec.structs import replace

from delta.config.settings import Config
from delta.errors import StoreError
from delta.live.backlog import ACKED_OR, Backlog, record_length
from delta.live.ring import Ring, encode_text_field
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End, Gap, Header
from delta.transport.spool import Spool

log = logging.getLogger(__name__)


class RingDrainer(Backlog):
    """Supplies a sender with the chunks in a ring buffer and its spool, and frees the ring's slots.

    Chunks leave the ring in order. The oldest one leaves when the receiver has acked it. It moves
    to the spool instead if no receiver is connected, if the ring is more than half full, or if
    `must_spool` is set. It is dropped only if the spool refuses it and the ring is about to fill.

    Two threads use a drainer. One calls `drain`, and only that one frees slots. The other sends.

    Parameters
    ----------
    ring : Ring
        The buffer that the producer writes to.
    spool : Spool
        The folder for chunks that must leave the ring before they are acked.
    provisional_header : Header
        The stream's header, except for the sample type, which comes from the ring with the first
        sample.
    triaged : Config, optional
        A config with `triage`, which ranks the chunks that wait.

    Attributes
    ----------
    must_spool : bool
        Whether every chunk is spooled at once, because the ring's memory may soon be lost.
    """

    def __init__(
        self, ring: Ring, spool: Spool, provisional_header: Header, triaged: Config | None = None
    ) -> None:
        super().__init__(spool, None, triaged)
        self.header = None
        self.must_spool = False
        self._ring = ring
        self._state = ring.state
        self._provisional_header = provisional_header
        self._is_connected = False
        self._has_ended = False
        # These count what may be sent: complete chunks and, after the end, the last short one.
        self._n_samples = 0
        self._n_chunks = 0
        self._dropped = NO_CHUNKS
        self._drop_reason = ""
        self._n_lost_before_restart = ring.state.n_lost
        if self._n_lost_before_restart:  # The ring tells why chunks were lost, but not which.
            self._gone_reason = f"{ACKED_OR} {ring.state.loss_reason.decode()}"
        self._release_lock = threading.Lock()

    def drain(self, *, has_ended: bool, reason: str | None) -> None:
        """Offer newly written chunks to the sender, and free as many slots as the rules allow.

        Parameters
        ----------
        has_ended : bool
            Whether the producer has closed the stream or died. It must be found out before this
            call reads the number of samples, so that no sample can come after the end.
        reason : str or None
            Why the stream ended early, or None if it was closed normally.
        """
        n_samples = self._state.samples_written
        self._ring.barrier()
        if not n_samples:
            return
        if self.header is None:
            self.header = self._begin_stream()
            self.wakeup.set()
        timebase = self.header.timebase
        if not has_ended:
            n_samples -= n_samples % timebase.chunk_size
        if n_samples > self._n_samples:
            record_length(self._spool, n_samples)
            self._n_samples = n_samples
            self._n_chunks = timebase.with_length(n_samples).n_chunks
            self.wakeup.set()
        self._has_ended = has_ended
        self.must_spool |= has_ended
        self._release_slots()
        if has_ended and self.end is None:
            self.end = End.of(timebase.with_length(n_samples), self._gaps(), reason)
            self._write_end()
            self.wakeup.set()

    def finish(self) -> None:
        """Empty the ring before the process exits, and record what the spool refuses as lost."""
        if self.header is None:
            return
        self._release_slots(is_final=True)
        if self.end and self._dropped - self.acked:
            self.end = replace(self.end, gaps=self._gaps())
            self._write_end()

    def resume(self, have: ChunkSet) -> None:
        """Record that a receiver is connected, and which chunks it has."""
        self._is_connected = True
        super().resume(have)

    def pause(self) -> None:
        """Record that the receiver has gone, so that chunks go straight to the spool."""
        self._is_connected = False

    def _begin_stream(self) -> Header:
        """Complete the header with the producer's sample type, spool it, and return it."""
        header = replace(self._provisional_header, dtype=self._state.dtype.decode())
        self._slots = self._ring.slots(header)
        try:
            if self._spool.header is None:
                self._spool.begin(header)
        except StoreError as error:  # `_ensure_spool` tries again when the spool is needed.
            log.warning("%s", error)
        return header

    def _ensure_spool(self) -> None:
        """Create the spool if the first attempt failed."""
        if self._spool.header is None and self.header:
            self._spool.begin(self.header)

    def _waiting(self) -> ChunkSet:
        # Without the lock, a chunk that moves from the ring to the spool could be missed in both.
        with self._release_lock:
            in_ring = ChunkSet.below(self._n_chunks) - ChunkSet.below(self._state.n_released)
            return self._spool.chunks | in_ring

    def _read(self, index: int) -> ChunkData | None:
        with self._release_lock:
            if index >= self._state.n_released:
                chunk, samples = self._chunk_in_ring(index)
                # The slot may be written again while the chunk is in flight, so it is copied.
                return ChunkData(chunk, samples.copy())
        return self._spool.get(index)

    def _chunk_in_ring(self, index: int) -> ChunkData:
        """Return a chunk with its checksum. Its samples may be a view of the slot."""
        assert self.header
        samples_to_end = self._n_samples - index * self.header.timebase.chunk_size
        samples = self._slots[index % len(self._slots), :, :samples_to_end]
        return ChunkData.pack(self.header, index, samples)

    def _release_slots(self, *, is_final: bool = False) -> None:
        """Free slots, oldest first, until a chunk has to stay. Then update the shared counts."""
        while (index := self._state.n_released) < self._n_chunks:
            if index not in self.acked and not self._evict(index, is_final):
                break
            with self._release_lock:
                self._ring.barrier()  # The slot has been read before the producer may write it.
                self._state.n_released = index + 1
        self._spool.discard(self.acked)  # A chunk may have been acked while it was being spooled.
        self._update_counts()

    def _evict(self, index: int, is_final: bool) -> bool:
        """Spool or drop the ring's oldest chunk if it cannot stay. Return whether it has left."""
        n_slots = len(self._slots)
        n_occupied = self._n_chunks - index
        if self._is_connected and not self.must_spool and n_occupied <= n_slots // 2:
            return False
        try:
            self._ensure_spool()
            self._spool.put(self._chunk_in_ring(index))
        except StoreError as error:
            # The producer must not wait for the link, so the oldest chunk goes before it would.
            would_block_producer = n_occupied >= n_slots - 1 and not self._has_ended
            if not (is_final or would_block_producer):
                return False
            self._drop(index, error)
        return True

    def _drop(self, index: int, error: StoreError) -> None:
        """Record a chunk as lost, because the spool refused it with `error`."""
        if not self._dropped:
            self._drop_reason = f"the producer's buffer overflowed, and {error}"
            self._state.loss_reason = encode_text_field(self._drop_reason)
            log.warning("chunks are being lost, from %d on: %s", index, self._drop_reason)
        self._dropped |= ChunkSet.of(index)

    def _update_counts(self) -> None:
        """Tell the producer how many chunks are delivered, spooled and lost."""
        state = self._state
        if self.acked or self._is_connected:  # Until then, an earlier process's count holds.
            state.n_delivered = len(self.acked)
        state.n_spooled = len(self._spool.chunks)
        corrupt = (self._spool.corrupt | self._spool.vanished) - self.acked
        if corrupt and not state.loss_reason:
            fault = "corrupt in" if corrupt & self._spool.corrupt else "deleted from"
            state.loss_reason = encode_text_field(f"they were {fault} {self._spool.folder}")
        state.n_lost = self._n_lost_before_restart + len((self._dropped | corrupt) - self.acked)

    def _gaps(self) -> list[Gap]:
        """Return the dropped chunks as gaps, except those that were in flight and got through."""
        lost = self._dropped - self.acked
        return [Gap(lost.ranges(), self._drop_reason)] if lost else []

    def _write_end(self) -> None:
        """Write the end message to the spool, or warn if that fails."""
        assert self.end
        try:
            self._ensure_spool()
            self._spool.put_end(self.end)
        except StoreError as error:  # The command `flush` can infer the end.
            log.warning("%s", error)
