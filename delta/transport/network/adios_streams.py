"""The data streams of the engines DataMan and SST, each of which has a helper process."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from delta.runtime.stop import Pollable, Stop
from delta.transport.adios.engine import Bytes, Engine
from delta.transport.adios.pool import EnginePool
from delta.transport.network.control import Contact, Streams, StreamsReady
from delta.transport.network.link import Link
from delta.transport.network.listener import Listener
from delta.transport.network.streams import (
    DataStreams,
    StripedReader,
    StripedWriter,
    opening_limit_s,
    seconds_until,
)
from delta.transport.outages import TransferError, unexpected_message

PROBE_INTERVAL_S = 0.02


@dataclass
class AdiosStreams(DataStreams):
    """Opens ADIOS2's streams, with helpers that are started ahead."""

    def __post_init__(self) -> None:
        self._engines = EnginePool(self.hop, self.stop, self.affinity, self.helper_pool)

    def ensure_ready(self) -> None:
        """Start the helpers."""
        self._engines.ensure_ready(self.hop.min_streams)

    def open_writer(
        self,
        link: Link,
        listener: Listener,
        streams: Streams,
        timeout_s: float,
        stop: Stop,
        resources: ExitStack,
    ) -> StripedWriter:
        """Open the streams on ports of their own."""
        # This comes first, so that both ends start their helpers at the same time.
        link.send(streams)
        engines = resources.enter_context(self._engines.acquire_many(streams.count))
        writer = _Writer(link, engines, timeout_s)
        writer.open(stop)
        return writer

    def open_reader(
        self, link: Link, streams: Streams, timeout_s: float, stop: Stop, resources: ExitStack
    ) -> StripedReader:
        """Connect a helper to each stream."""
        engines = resources.enter_context(self._engines.acquire_many(streams.count))
        reader = _Reader(link, engines, stop)
        reader.open(streams.chunk_bytes, timeout_s)
        return reader

    def close(self) -> None:
        """End the idle helpers."""
        self._engines.close()


class _Writer(StripedWriter):
    def __init__(self, link: Link, engines: list[Engine], timeout_s: float) -> None:
        super().__init__(link, len(engines))
        self.wakeups = self._engines = engines
        self._timeout_s = timeout_s
        self._busy: set[Engine] = set()

    def open(self, stop: Stop) -> None:
        """Open the streams, and send probes until each gets through. DataMan drops early steps."""
        with tempfile.TemporaryDirectory(prefix="delta-") as folder:
            names = [Path(folder, str(number)) for number in range(len(self._engines))]
            for number, (engine, name) in enumerate(zip(self._engines, names, strict=True)):
                engine.open(write=True, file=name, stream=number, cipher=self._link.step_cipher)
            for engine, name in zip(self._engines, names, strict=True):
                if suffix := engine.hop.spec.contact_suffix:
                    self._link.send(Contact(_read_contact(engine, name.with_suffix(suffix), stop)))
        limit_s = opening_limit_s(self._timeout_s)
        deadline = time.monotonic() + limit_s
        for engine in self._engines:  # ADIOS2 opens a stream only once its reader is there.
            engine.await_reply(stop, limit_s)
        while (message := self._link.read()) is None:
            if not seconds_until(deadline):
                raise self._engines[0].timeout_error(limit_s)
            for engine in self._engines:
                engine.probe(stop)
            stop.wait(self._link.wakeup, seconds=PROBE_INTERVAL_S)
        if not isinstance(message, StreamsReady):
            raise unexpected_message(message)

    def note_ready(self, ready: Sequence[Pollable]) -> None:
        for engine in self._engines:
            if engine in ready:
                self._finish_put(engine)

    def _start_put(self, stream: int, message: bytes, payload: Bytes | None) -> None:
        engine = self._engines[stream]
        if engine in self._busy:
            self._finish_put(engine)
        engine.start_put(message, payload)
        self._busy.add(engine)

    def _finish_put(self, engine: Engine) -> None:
        """Wait until a helper has written its step, or raise TransferError."""
        self._busy.discard(engine)
        engine.await_reply(self._link.lost, self._timeout_s)


class _Reader(StripedReader):
    """DataMan's reader busy-waits, so a helper is suspended unless a step is announced for it."""

    def __init__(self, link: Link, engines: list[Engine], stop: Stop) -> None:
        super().__init__(link, len(engines), stop)
        self._engines = engines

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
        engine = self._engines[self._n_taken % self._count]
        step = super().read_step(timeout_s)
        if len(self._announced) < self._count:
            engine.suspend()
        return step

    def _get(self, stream: int, timeout_s: float) -> tuple[bytes, Bytes] | None:
        engine = self._engines[stream]
        engine.start_get()
        if not self._wait(engine, time.monotonic() + timeout_s):
            raise engine.timeout_error(timeout_s)
        return engine.finish_get(self._stop)

    def _expect(self, stream: int) -> None:
        self._engines[stream].resume()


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
