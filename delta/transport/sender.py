"""The end of a hop that writes steps, and what it takes them from."""

from abc import ABC, abstractmethod
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Self

from delta.config.hops import Hop
from delta.errors import PeerError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.formatting import format_bytes, format_chunk_count
from delta.model.messages import ChunkData, End, Header
from delta.placement.affinity import AffinityGroup
from delta.runtime import metrics
from delta.runtime.stop import Stop, WakeEvent
from delta.transport.adios.pool import EnginePool
from delta.transport.compression.packer import Packer
from delta.transport.outages import ReconnectPolicy


class ChunkSupplier(ABC):
    """Whatever a receiver lacks, it gives again: a file, a spool, or a producer's buffer."""

    header: Header | None = None  # once it is known

    def __init__(self) -> None:
        self.news = WakeEvent()  # ring it when the header or `next` has something new

    @abstractmethod
    def next(self, covered: ChunkSet) -> ChunkData | End | None:
        """A chunk that is not covered; the end, if there will be none; or None for now."""

    @abstractmethod
    def resume(self, have: ChunkSet) -> None:
        """A receiver is there, and has these."""

    @abstractmethod
    def ack(self, index: int) -> None: ...

    def allow_for(self, waiting: int) -> None:  # noqa: B027  (only a spool has a limit)
        """The receiver may ack none of so many chunks until it has one more."""

    def pause(self) -> None:  # noqa: B027  (most need not know)
        """The receiver has gone."""

    def due_in_s(self) -> float | None:
        """When `next` will have something, if no bell will say so."""
        return None

    def close(self) -> None:
        self.news.close()


@dataclass
class DeliveryStats:
    """So far."""

    n_sent: int = 0
    nbytes: int = 0
    sent_bytes: int = 0  # after compression
    n_compressed: int = 0  # by this sender
    have: ChunkSet = NO_CHUNKS  # by the receiver's last word
    failure: str | None = None
    n_streams: int = 1  # of the latest connection
    round_trip_s: float = 0.0

    def link_in_words(self) -> str:
        streams = f"{self.n_streams} streams" if self.n_streams > 1 else "1 stream"
        return f"{streams}, with a round trip of {1e3 * self.round_trip_s:.1f} ms"

    def in_words(self) -> str:
        words = f"{format_chunk_count(self.n_sent)}, {format_bytes(self.nbytes)}"
        if not self.n_compressed:
            return words
        ratio = self.nbytes / self.sent_bytes
        return f"{words} ({self.n_compressed} compressed, in all {ratio:.2f} to 1)"

    def count(self, chunk_data: ChunkData, sent: ChunkData) -> None:
        self.n_sent += 1
        self.n_compressed += sent is not chunk_data
        self.nbytes += chunk_data.samples.nbytes
        self.sent_bytes += sent.samples.nbytes
        metrics.CHUNKS.count("sent")
        metrics.BYTES.count("sent", chunk_data.samples.nbytes)

    def require_no_failure(self) -> None:
        if self.failure:
            raise PeerError(f"at the processor, {self.failure}")


class Sender(ABC):
    def __init__(self, hop: Hop, stop: Stop, shot: int | None) -> None:
        self.hop, self._stop, self._shot = hop, stop, shot
        self.reconnect = ReconnectPolicy(hop, "receiver")
        self.delivery, self._affinity = DeliveryStats(), AffinityGroup(hop.sending.send)
        with ExitStack() as self._resources:
            if hop.engine != "HDF5":
                self._engines = self._resources.enter_context(
                    closing(EnginePool(hop, stop, self._affinity))
                )
            self._packer = self._resources.enter_context(closing(Packer(hop)))
            self._claim()
            self._resources = self._resources.pop_all()

    @abstractmethod
    def _claim(self) -> None:
        """Make sure of the hop's ports or folder."""

    def deliver(self, supply: ChunkSupplier) -> DeliveryStats:
        """Returns when the receiver needs nothing more. It rides out outages."""
        self._affinity.bind()
        self._deliver(supply)
        return self.delivery

    @abstractmethod
    def _deliver(self, supply: ChunkSupplier) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()


def header_of(supply: ChunkSupplier, stop: Stop) -> Header:
    while supply.header is None:
        stop.wait(supply.news)
        supply.news.clear()
    return supply.header
