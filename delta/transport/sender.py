"""The end of a hop that writes steps, and what it takes them from."""

from abc import ABC, abstractmethod
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Self

from delta.config.hops import Hop
from delta.errors import PeerError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.formatting import count_of, format_bytes
from delta.model.messages import End, Header, Parcel
from delta.placement.affinity import Crew
from delta.runtime import metrics
from delta.runtime.stop import Bell, Stop
from delta.transport.adios.pool import Engines
from delta.transport.compression.packer import Packer
from delta.transport.outages import Patience


class Supply(ABC):
    """Whatever a receiver lacks, it gives again: a file, a spool, or a producer's buffer."""

    header: Header | None = None  # once it is known

    def __init__(self) -> None:
        self.news = Bell()  # ring it when the header or `next` has something new

    @abstractmethod
    def next(self, covered: ChunkSet) -> Parcel | End | None:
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
class Delivery:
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
        words = f"{count_of(self.n_sent)}, {format_bytes(self.nbytes)}"
        if not self.n_compressed:
            return words
        ratio = self.nbytes / self.sent_bytes
        return f"{words} ({self.n_compressed} compressed, in all {ratio:.2f} to 1)"

    def count(self, parcel: Parcel, sent: Parcel) -> None:
        self.n_sent += 1
        self.n_compressed += sent is not parcel
        self.nbytes += parcel.samples.nbytes
        self.sent_bytes += sent.samples.nbytes
        metrics.CHUNKS.count("sent")
        metrics.BYTES.count("sent", parcel.samples.nbytes)

    def require_no_failure(self) -> None:
        if self.failure:
            raise PeerError(f"at the processor, {self.failure}")


class Sender(ABC):
    def __init__(self, hop: Hop, stop: Stop, shot: int | None) -> None:
        self.hop, self._stop, self._shot = hop, stop, shot
        self.patience = Patience(hop, "receiver")
        self.delivery, self._crew = Delivery(), Crew(hop.sending.send)
        with ExitStack() as self._resources:
            if hop.engine != "HDF5":
                self._engines = self._resources.enter_context(
                    closing(Engines(hop, stop, self._crew))
                )
            self._packer = self._resources.enter_context(closing(Packer(hop)))
            self._claim()
            self._resources = self._resources.pop_all()

    @abstractmethod
    def _claim(self) -> None:
        """Make sure of the hop's ports or folder."""

    def deliver(self, supply: Supply) -> Delivery:
        """Returns when the receiver needs nothing more. It rides out outages."""
        self._crew.bind()
        self._deliver(supply)
        return self.delivery

    @abstractmethod
    def _deliver(self, supply: Supply) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()


def header_of(supply: Supply, stop: Stop) -> Header:
    while supply.header is None:
        stop.wait(supply.news)
        supply.news.hush()
    return supply.header
