"""A connection's parallel ADIOS2 streams. Steps use them in turn, and so keep their order."""

import tempfile
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from delta.model.checksums import checksum
from delta.runtime.stop import Stop
from delta.transport.adios.engine import Bytes, Engine
from delta.transport.network.control import Bye, Contact, Sent, StreamsReady
from delta.transport.network.link import Link
from delta.transport.outages import OutageError, TransferError, unexpected_message

PROBE_INTERVAL_S = 0.02
# DataMan's ZeroMQ drops what comes after 1,000 unsent steps, and counts them in batches of 500.
MAX_UNREAD_STEPS = 400
# A receiver doubles its time limit for a step after each failed transfer, this often at most.
MAX_DOUBLINGS = 6


class StripedWriter:
    """Writes steps to the parallel streams in turn.

    A helper process writes one step while the sender prepares the next.
    """

    def __init__(self, link: Link, engines: list[Engine], timeout_s: float) -> None:
        self._link = link
        self.engines = engines
        self._timeout_s = timeout_s
        self._busy: set[Engine] = set()
        self._n_put = 0
        self._n_taken = 0

    def open(self, stop: Stop) -> None:
        """Open the streams, and send probes until each gets through. DataMan drops early steps."""
        with tempfile.TemporaryDirectory(prefix="delta-") as folder:
            names = [Path(folder, str(number)) for number in range(len(self.engines))]
            for number, (engine, name) in enumerate(zip(self.engines, names, strict=True)):
                engine.open(write=True, file=name, stream=number, cipher=self._link.step_cipher)
            for engine, name in zip(self.engines, names, strict=True):
                if suffix := engine.hop.spec.contact_suffix:
                    self._link.send(Contact(_read_contact(engine, name.with_suffix(suffix), stop)))
        # A receiver that works gives up before this, and says why.
        limit_s = self._timeout_s * 2 ** (MAX_DOUBLINGS + 1)
        deadline = time.monotonic() + limit_s
        for engine in self.engines:  # ADIOS2 opens a stream only once its reader is there.
            engine.await_reply(stop, limit_s)
        while (message := self._link.read()) is None:
            if not _seconds_until(deadline):
                raise self.engines[0].timeout_error(limit_s)
            for engine in self.engines:
                engine.probe(stop)
            stop.wait(self._link.wakeup, seconds=PROBE_INTERVAL_S)
        if not isinstance(message, StreamsReady):
            raise unexpected_message(message)

    @property
    def has_room(self) -> bool:
        """Whether another step can be sent without overflowing DataMan's queues."""
        return self._n_put - self._n_taken < MAX_UNREAD_STEPS * len(self.engines)

    def put(self, message: bytes, payload: Bytes | None = None) -> None:
        """Start to write a step to the next stream, and announce it on the control link."""
        engine = self.engines[self._n_put % len(self.engines)]
        if engine in self._busy:
            self.finish_put(engine)
        engine.start_put(message, payload)
        self._busy.add(engine)
        self._n_put += 1
        self._link.send(Sent(checksum(message)))

    def note_taken(self) -> None:
        """Record that the receiver has read one more step."""
        self._n_taken += 1

    def finish_put(self, engine: Engine) -> None:
        """Wait until a helper has written its step, or raise TransferError."""
        self._busy.discard(engine)
        engine.await_reply(self._link.lost, self._timeout_s)


class StripedReader:
    """Reads steps from the parallel streams in turn.

    DataMan's reader busy-waits, so each helper is suspended unless a step is announced for it.
    """

    def __init__(self, link: Link, engines: list[Engine], stop: Stop) -> None:
        self._link = link
        self._engines = engines
        self._stop = stop
        self._announced: deque[Sent] = deque()
        self._n_taken = 0
        self.has_received_bye = False

    def open(self, chunk_bytes: int, timeout_s: float) -> None:
        """Open the streams, wait for a probe on each, and tell the sender that they work."""
        with tempfile.TemporaryDirectory(prefix="delta-") as folder:
            for number, engine in enumerate(self._engines):
                name = Path(folder, str(number))
                if suffix := engine.hop.spec.contact_suffix:
                    contact = self._link.next(Contact, self._stop)
                    name.with_suffix(suffix).write_text(contact.text)
                engine.open(
                    write=False,
                    file=name,
                    stream=number,
                    cipher=self._link.step_cipher,
                    chunk_bytes=chunk_bytes,
                )
            for engine in self._engines:
                engine.await_reply(self._stop, timeout_s)
        for engine in self._engines:
            engine.await_probe(self._stop, timeout_s)
            engine.suspend()
        self._link.send(StreamsReady())

    def read_step(self, timeout_s: float) -> tuple[bytes, Bytes]:
        """Return the next step's message and payload.

        It waits for the announcement first, because DataMan cannot tell a pause from the end.
        """
        while not self._announced:
            if self.has_received_bye:
                raise OutageError("it said goodbye out of turn")
            self.await_announcement()
        engine = self._engine_for(0)
        deadline = time.monotonic() + timeout_s
        engine.start_get()
        # Meanwhile, the other streams' helpers have to be resumed for their steps.
        while engine not in self._stop.wait(
            engine, self._link.wakeup, seconds=_seconds_until(deadline)
        ):
            self._handle_messages()
            if not _seconds_until(deadline):
                raise engine.timeout_error(timeout_s)
        step = engine.finish_get(self._stop)
        sent = self._announced.popleft()
        if step is None or checksum(step[0]) != sent.checksum:
            raise TransferError("a step is corrupt, missing or doubled")
        self._n_taken += 1
        self._handle_messages()
        if len(self._announced) < len(self._engines):
            engine.suspend()
        return step

    def await_announcement(self) -> None:
        """Wait until the sender announces a step or says `Bye`."""
        self._handle(self._link.next(Sent | Bye, self._stop))

    def _handle_messages(self) -> None:
        while (message := self._link.read()) is not None:
            self._handle(message)

    def _handle(self, message: object) -> None:
        if isinstance(message, Bye):
            self.has_received_bye = True
        elif isinstance(message, Sent) and len(self._announced) < MAX_UNREAD_STEPS * len(
            self._engines
        ):
            self._engine_for(len(self._announced)).resume()
            self._announced.append(message)
        else:
            raise unexpected_message(message)

    def _engine_for(self, ahead: int) -> Engine:
        """Return the helper for the step that comes `ahead` steps after the next one."""
        return self._engines[(self._n_taken + ahead) % len(self._engines)]


def _seconds_until(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.0)


def _read_contact(engine: Engine, file: Path, stop: Stop) -> str:
    """Wait for the file through which SST's reader finds its writer, and return its text.

    Sending the text to the receiver spares the two ends a shared folder.
    """
    while True:
        with suppress(FileNotFoundError):  # The file is renamed into place, so it is never partial.
            return file.read_text()
        if stop.wait(engine, seconds=PROBE_INTERVAL_S):
            engine.await_reply(stop)
            raise TransferError(f"{engine.hop.engine} has left no contact file")
