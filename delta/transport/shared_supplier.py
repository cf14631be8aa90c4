"""Lets the connections to several receivers take their chunks from one supplier."""

import threading

from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End
from delta.transport.sender import ChunkSupplier


class SharedSupplier:
    """Tells a supplier that a chunk is delivered once no receiver can need it any more.

    That is when the chunk is stored, and so are all whose margins reach into it. The receivers say
    how they share the stream, so a sender needs to know neither their number nor their shares.

    Attributes
    ----------
    stored
        The chunks that any receiver has stored.
    lock
        This guards the supplier, and all else here.
    """

    def __init__(self, supplier: ChunkSupplier) -> None:
        self.supplier = supplier
        self.stored = NO_CHUNKS
        self.reach = 0
        self.lock = threading.RLock()
        self.views: list[ReceiverView] = []
        self._delivered = NO_CHUNKS

    def pass_on_wakeup(self) -> None:
        """Wake every connection, since the supplier may have something new."""
        self.supplier.wakeup.clear()
        with self.lock:
            for view in self.views:
                view.header = self.supplier.header
                view.wakeup.set()

    def note_stored(self, have: ChunkSet, others: ChunkSet) -> None:
        """Take a receiver's word for what is stored, except for the chunks of the `others`."""
        with self.lock:
            self.stored = (self.stored & others) | (have - others)
            self._delivered = self._unneeded()
            self.supplier.resume(self._delivered)

    def ack_unneeded(self) -> None:
        """Ack each chunk that has ceased to be needed. The caller holds the lock."""
        for index in self._unneeded() - self._delivered:
            self._delivered |= ChunkSet.of(index)
            self.supplier.ack(index)

    def _unneeded(self) -> ChunkSet:
        header = self.supplier.header
        unstored = ChunkSet.below(header.timebase.n_chunks if header else 0) - self.stored
        unneeded = self.stored - unstored.widened(self.reach)
        for view in self.views:
            if view.have is not None:
                unneeded &= view.have
        return unneeded


class ReceiverView(ChunkSupplier):
    """A shared supplier as the connection to one receiver sees it.

    Attributes
    ----------
    have
        The chunks that this receiver does not need, or None until it has said so.
    """

    def __init__(self, shared: SharedSupplier) -> None:
        super().__init__()
        self._shared = shared
        self._others = NO_CHUNKS
        self._due_in_s: float | None = None
        self.have: ChunkSet | None = None
        self.waiting = 0
        with shared.lock:
            self.header = shared.supplier.header
            shared.views.append(self)

    def next(self, covered: ChunkSet) -> ChunkData | End | None:
        """Return the supplier's next chunk for this receiver."""
        with self._shared.lock:
            step = self._shared.supplier.next(covered)
            self._due_in_s = self._shared.supplier.due_in_s()
        return step

    def due_in_s(self) -> float | None:
        """Return what the supplier said after this receiver's latest `next`."""
        return self._due_in_s

    def make_room_for(self, waiting: int) -> None:
        """Have the supplier keep room for the waiting chunks of all receivers."""
        with self._shared.lock:
            self.waiting = waiting
            self._shared.supplier.make_room_for(sum(view.waiting for view in self._shared.views))

    def share(self, others: ChunkSet, reach: int) -> None:
        """Note which chunks other receivers store."""
        self._others = others
        self._shared.reach = reach

    def resume(self, have: ChunkSet) -> None:
        """Note which chunks this receiver does not need."""
        with self._shared.lock:
            self.have = have
            self._shared.note_stored(have, self._others)

    def ack(self, index: int) -> None:
        """Note that this receiver has stored a chunk, or has used it for its margins."""
        shared = self._shared
        with shared.lock:
            self.have = (self.have or NO_CHUNKS) | ChunkSet.of(index)
            shared.stored |= ChunkSet.of(index) - self._others
            shared.ack_unneeded()

    def close(self) -> None:
        """Stop keeping chunks for this receiver."""
        with self._shared.lock:
            self._shared.views.remove(self)
            if self.have is not None:
                self._shared.ack_unneeded()
        super().close()
