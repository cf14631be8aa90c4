"""The data streams of the engine TCP: further connections to the control port, each with a thread.

A step is the lengths of its message and of its payload, and then those two.
"""

import secrets
import struct
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from msgspec.structs import replace

from delta.placement.affinity import AffinityGroup
from delta.runtime.buffers import Allocator, new_bytes
from delta.runtime.stop import Pollable, Stop, WakeEvent
from delta.transport.adios.engine import Bytes
from delta.transport.network.connect import join_stream
from delta.transport.network.control import Join, Streams, StreamsReady
from delta.transport.network.link import Link
from delta.transport.network.listener import MAX_HANDSHAKES, Listener
from delta.transport.network.streams import (
    DataStreams,
    StripedReader,
    StripedWriter,
    opening_limit_s,
    seconds_until,
)
from delta.transport.outages import TransferError, unexpected_message
from delta.transport.wire import MAX_MESSAGE_BYTES, Wire, WireError

LENGTHS = struct.Struct(">II")
# Each stream holds this many steps at either end: one that is moving, and one that waits.
STEPS_PER_STREAM = 2
# A sender that leaves closes its streams first, and then says why on the control link.
LAST_WORDS_S = 1.0


class TcpStreams(DataStreams):
    """Opens plain or TLS connections for the steps."""

    def open_writer(
        self,
        link: Link,
        listener: Listener,
        streams: Streams,
        timeout_s: float,
        stop: Stop,
        resources: ExitStack,
    ) -> StripedWriter:
        """Let the receiver join a connection for each stream."""
        streams = replace(streams, token=secrets.token_hex(16))
        with listener.admitting(streams, resources) as joined:
            link.send(streams)
            _await_ready(link, opening_limit_s(timeout_s), stop)
        if len(joined) < streams.count:
            raise unexpected_message(StreamsReady())
        wakeup = resources.enter_context(closing(WakeEvent()))
        outgoing = [_Outgoing(joined[number], wakeup) for number in range(streams.count)]
        self._start(outgoing, resources)
        return _Writer(link, outgoing, wakeup)

    def open_reader(
        self, link: Link, streams: Streams, timeout_s: float, stop: Stop, resources: ExitStack
    ) -> StripedReader:
        """Dial the streams, several at once because each takes a few round trips."""
        with ThreadPoolExecutor(MAX_HANDSHAKES // 2) as pool:
            joins = [Join(streams.token, number) for number in range(streams.count)]
            dialled = [pool.submit(join_stream, self.hop, join, stop) for join in joins]
        for future in dialled:
            if not future.exception():
                resources.callback(future.result().close)
        wakeup = resources.enter_context(closing(WakeEvent()))
        incoming = [
            _Incoming(each.result(), wakeup, streams.chunk_bytes, self.allocate) for each in dialled
        ]
        self._start(incoming, resources)
        link.send(StreamsReady())
        return _Reader(link, incoming, wakeup, stop)

    def _start(self, streams: "Sequence[_Stream]", resources: ExitStack) -> None:
        for member, stream in enumerate(streams, self.hop.sender_number * len(streams)):
            thread = threading.Thread(
                target=stream.run, args=(self.affinity, member), name="stream", daemon=True
            )
            thread.start()
            resources.callback(thread.join)
            resources.callback(stream.end)


class _Stream:
    """One connection, and the steps that wait between its thread and the role's.

    Attributes
    ----------
    steps
        The steps that wait, the oldest first. `wakeup` is set when the thread has moved one.
    failure
        Why the thread has ended, if it has.
    """

    def __init__(self, wire: Wire, wakeup: WakeEvent, n_turns: int) -> None:
        self._wire = wire
        self._wakeup = wakeup
        self._turns = threading.Semaphore(n_turns)
        self._is_ended = False
        self.steps: deque[tuple[bytes, Bytes]] = deque()
        self.failure: Exception | None = None

    def run(self, affinity: AffinityGroup, member: int) -> None:
        """Move one step for each turn, until the connection ends."""
        try:
            affinity.bind(member)
            # The peer may hold the stream back for as long as it answers on the control link.
            self._wire.remove_timeout()
            while self._turns.acquire() and not self._is_ended:
                self._move()
                self._wakeup.set()
        except Exception as error:  # noqa: BLE001  (the role's thread raises it)
            self.failure = error
            self._wire.shutdown()
            self._wakeup.set()

    def give_turn(self) -> None:
        """Let the thread move one more step."""
        self._turns.release()

    def end(self) -> None:
        """Make the thread return, whatever it waits for."""
        self._is_ended = True
        self._wire.shutdown()
        self._turns.release()

    def _move(self) -> None:
        raise NotImplementedError


class _Outgoing(_Stream):
    def __init__(self, wire: Wire, wakeup: WakeEvent) -> None:
        super().__init__(wire, wakeup, 0)

    def _move(self) -> None:
        message, payload = self.steps[0]
        self._wire.write_bytes(LENGTHS.pack(len(message), len(payload)) + message)
        self._wire.write_bytes(payload.data)
        self.steps.popleft()


class _Incoming(_Stream):
    def __init__(self, wire: Wire, wakeup: WakeEvent, max_bytes: int, allocate: Allocator) -> None:
        super().__init__(wire, wakeup, STEPS_PER_STREAM)
        self._max_bytes = max_bytes
        self._allocate = allocate

    def _move(self) -> None:
        n_message, n_payload = LENGTHS.unpack(self._read(LENGTHS.size).data)
        if n_message > MAX_MESSAGE_BYTES or n_payload > self._max_bytes:
            raise WireError("a step is corrupt")
        message = self._read(n_message).tobytes()
        self.steps.append(
            (message, self._read(n_payload, self._allocate if n_payload else new_bytes))
        )

    def _read(self, nbytes: int, allocate: Allocator = new_bytes) -> Bytes:
        data = allocate(nbytes)
        self._wire.read_into(data.data)
        return data


class _Writer(StripedWriter):
    """A stream that breaks is left to the receiver, which then misses a step and calls again."""

    def __init__(self, link: Link, streams: list[_Outgoing], wakeup: WakeEvent) -> None:
        super().__init__(link, len(streams))
        self._streams = streams
        self._wakeup = wakeup
        self.wakeups = [wakeup]

    @property
    def has_room(self) -> bool:
        stream = self._streams[self._n_put % self._count]
        return super().has_room and len(stream.steps) < STEPS_PER_STREAM

    def note_ready(self, ready: Sequence[Pollable]) -> None:
        self._wakeup.clear()
        for stream in self._streams:
            if stream.failure and not isinstance(stream.failure, WireError):
                raise stream.failure

    def _start_put(self, stream: int, message: bytes, payload: Bytes | None) -> None:
        self._streams[stream].steps.append((message, new_bytes(0) if payload is None else payload))
        self._streams[stream].give_turn()


class _Reader(StripedReader):
    def __init__(self, link: Link, streams: list[_Incoming], wakeup: WakeEvent, stop: Stop) -> None:
        super().__init__(link, len(streams), stop)
        self._streams = streams
        self._wakeup = wakeup

    def _get(self, stream: int, timeout_s: float) -> tuple[bytes, Bytes]:
        incoming = self._streams[stream]
        deadline = time.monotonic() + timeout_s
        while True:
            self._wakeup.clear()
            failure = incoming.failure  # This is read first, since a step may come just before it.
            if incoming.steps:
                incoming.give_turn()
                return incoming.steps.popleft()
            if isinstance(failure, WireError):
                self._stop.wait(seconds=LAST_WORDS_S)
                raise TransferError(f"a stream broke: {failure}")
            if failure:
                raise failure
            if not self._wait(self._wakeup, deadline):
                raise TransferError(f"no step got through in {timeout_s:.0f} s")


def _await_ready(link: Link, limit_s: float, stop: Stop) -> None:
    deadline = time.monotonic() + limit_s
    while (message := link.read()) is None:
        if not stop.wait(link.wakeup, seconds=seconds_until(deadline)):
            raise TransferError(f"no step got through in {limit_s:.0f} s")
    if not isinstance(message, StreamsReady):
        raise unexpected_message(message)
