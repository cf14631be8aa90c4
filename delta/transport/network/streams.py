"""A connection's parallel data streams. Steps use them in turn, and so keep their order.

Each network engine has a subclass of each class here. The table of engines names its `DataStreams`.
"""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from delta.config.hops import Hop
from delta.model.checksums import checksum
from delta.placement.affinity import AffinityGroup
from delta.runtime.buffers import Allocator, new_bytes
from delta.runtime.stop import Pollable, Stop
from delta.transport.adios.engine import Bytes
from delta.transport.helper_pool import HelperPool
from delta.transport.network.control import Bye, Sent, Streams
from delta.transport.network.link import Link
from delta.transport.network.listener import Listener
from delta.transport.outages import OutageError, TransferError, unexpected_message

# DataMan's ZeroMQ drops what comes after 1,000 unsent steps, and counts them in batches of 500.
MAX_UNREAD_STEPS = 400
# A receiver doubles its time limit for a step after each failed transfer, this often at most.
MAX_DOUBLINGS = 6


class StripedWriter(ABC):
    """Writes steps to the parallel streams in turn, while the sender prepares the next.

    Attributes
    ----------
    wakeups
        What the sender waits for if there is no room. It passes the ready ones to `note_ready`.
    """

    wakeups: Sequence[Pollable]

    def __init__(self, link: Link, count: int) -> None:
        self._link = link
        self._count = count
        self._n_put = 0
        self._n_taken = 0

    @property
    def has_room(self) -> bool:
        """Whether another step can be sent without overflowing a queue."""
        return self._n_put - self._n_taken < MAX_UNREAD_STEPS * self._count

    def put(self, message: bytes, payload: Bytes | None = None) -> None:
        """Start to write a step to the next stream, and announce it on the control link."""
        self._start_put(self._n_put % self._count, message, payload)
        self._n_put += 1
        self._link.send(Sent(checksum(message)))

    def note_taken(self) -> None:
        """Record that the receiver has read one more step."""
        self._n_taken += 1

    @abstractmethod
    def note_ready(self, ready: Sequence[Pollable]) -> None:
        """Act on those of the `wakeups` that are among `ready`."""

    @abstractmethod
    def _start_put(self, stream: int, message: bytes, payload: Bytes | None) -> None:
        """Start to write a step. The payload does not change afterwards."""


class StripedReader(ABC):
    """Reads steps from the parallel streams in turn, each once it has been announced."""

    def __init__(self, link: Link, count: int, stop: Stop) -> None:
        self._link = link
        self._count = count
        self._stop = stop
        self._announced: deque[Sent] = deque()
        self._n_taken = 0
        self.has_received_bye = False

    def read_step(self, timeout_s: float) -> tuple[bytes, Bytes]:
        """Return the next step's message and payload, which the step after it may overwrite.

        It waits for the announcement first, because only then is silence a fault.
        """
        while not self._announced:
            if self.has_received_bye:
                raise OutageError("it said goodbye out of turn")
            self.await_announcement()
        step = self._get(self._n_taken % self._count, timeout_s)
        sent = self._announced.popleft()
        if step is None or checksum(step[0]) != sent.checksum:
            raise TransferError("a step is corrupt, missing or doubled")
        self._n_taken += 1
        self._handle_messages()
        return step

    def await_announcement(self) -> None:
        """Wait until the sender announces a step or says `Bye`."""
        self._handle(self._link.next(Sent | Bye, self._stop))

    @abstractmethod
    def _get(self, stream: int, timeout_s: float) -> tuple[bytes, Bytes] | None:
        """Wait for a stream's next step, or raise TransferError."""

    def _expect(self, stream: int) -> None:  # noqa: B027  (only some engines have work to do)
        """Make a stream ready for a step that has been announced."""

    def _wait(self, source: Pollable, deadline: float) -> bool:
        """Handle announcements until a source is ready, and return False if the time is up."""
        while source not in self._stop.wait(
            source, self._link.wakeup, seconds=seconds_until(deadline)
        ):
            self._handle_messages()
            if not seconds_until(deadline):
                return False
        return True

    def _handle_messages(self) -> None:
        while (message := self._link.read()) is not None:
            self._handle(message)

    def _handle(self, message: object) -> None:
        if isinstance(message, Bye):
            self.has_received_bye = True
        elif isinstance(message, Sent) and len(self._announced) < MAX_UNREAD_STEPS * self._count:
            self._expect((self._n_taken + len(self._announced)) % self._count)
            self._announced.append(message)
        else:
            raise unexpected_message(message)


@dataclass
class DataStreams(ABC):
    """What one end of a hop needs to open the data streams of one connection after another.

    `resources` ends a connection's streams, and `stop` has its `Link.lost` as a parent.
    """

    hop: Hop
    stop: Stop
    affinity: AffinityGroup
    helper_pool: HelperPool | None
    allocate: Allocator = new_bytes  # A reader that can choose receives each payload into this.

    def ensure_ready(self) -> None:  # noqa: B027  (only some engines have work to do)
        """Do what is slow before a connection, so that the peer need not wait for it."""

    @abstractmethod
    def open_writer(
        self,
        link: Link,
        listener: Listener,
        streams: Streams,
        timeout_s: float,
        stop: Stop,
        resources: ExitStack,
    ) -> StripedWriter:
        """Send `streams`, and return a writer once the receiver has said that they work."""

    @abstractmethod
    def open_reader(
        self, link: Link, streams: Streams, timeout_s: float, stop: Stop, resources: ExitStack
    ) -> StripedReader:
        """Open the streams that the sender asks for, say that they work, and return a reader."""

    def close(self) -> None:  # noqa: B027  (only some engines have work to do)
        """Release what is kept between connections."""


def opening_limit_s(timeout_s: float) -> float:
    """Return how long a sender waits for the streams. A receiver that works gives up before."""
    return float(timeout_s * 2 ** (MAX_DOUBLINGS + 1))


def seconds_until(deadline: float) -> float:
    """Return the time that is left on the monotonic clock, or 0."""
    return max(deadline - time.monotonic(), 0.0)
