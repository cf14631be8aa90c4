"""Reads the original Delta's stream, and gives it the header, numbers and end that it lacks."""

import logging
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from delta.config.source_settings import SourceSettings
from delta.errors import InputError, LinkError
from delta.model.chunkset import MAX_CHUNKS, NO_CHUNKS, ChunkSet
from delta.model.formatting import format_bytes
from delta.model.messages import ChunkData, End, Gap, Header, Message
from delta.runtime.stop import Stop
from delta.transport.adios.engine import EndOfFileError, Step
from delta.transport.adios.pool import EnginePool
from delta.transport.legacy.commands import PLAIN_LAYOUT, PlainStep
from delta.transport.legacy.header import PlainHeaderBuilder

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.25
MAX_STEP_S = 20.0  # Beyond `dead_after_s`, a step of a file may take this long to read.
MAX_BUFFERED_BYTES = 10**9
GAP_REASON = "the original Delta's stream did not bring it, and cannot be asked again"

NumberedVolts = tuple[int, NDArray[Any]]
NO_PAYLOAD = np.empty(0, np.uint8)


@dataclass
class PlainReader:
    """Turns the original Delta's stream, from a BP file or from DataMan, into Delta's steps."""

    engines: EnginePool
    file: Path | None  # None stands for the hop's DataMan stream.
    settings: SourceSettings
    shot: int | None
    stop: Stop
    _builder: PlainHeaderBuilder | None = None

    def steps(self, resumed_header: Header | None) -> Iterator[Step | None]:
        """Yield a header, the chunks and an end, with None now and then while nothing comes.

        `resumed_header` is the header of the run that is being resumed, if any.
        """
        with self._prefixing_errors():
            source = self._read_volts()
            buffered = list[NumberedVolts]()
            try:
                header = yield from self._read_until_header(source, resumed_header, buffered)
                yield header, NO_PAYLOAD
                if self.file:  # A file is read twice, so that its offset window may lie anywhere.
                    source.close()
                    source = self._read_volts()
                    buffered = []
                received_chunks = NO_CHUNKS
                for numbered in _buffered_then_rest(buffered, source):
                    if numbered:
                        received_chunks |= ChunkSet.of(numbered[0])
                    yield numbered and _as_step(ChunkData.pack(header, *numbered))
            finally:
                source.close()
        lost = ChunkSet.below(received_chunks.extent) - received_chunks
        timebase = header.timebase.with_length(received_chunks.extent * header.timebase.chunk_size)
        yield End.of(timebase, [Gap(lost.ranges(), GAP_REASON)] if lost else []), NO_PAYLOAD

    def _read_until_header(
        self,
        source: Iterator[NumberedVolts | None],
        resumed_header: Header | None,
        buffered: list[NumberedVolts],
    ) -> Generator[None, None, Header]:
        """Read through the offset window, and return the header.

        DataMan's steps cannot be read again, so they are appended to `buffered` meanwhile.
        """
        for numbered in source:
            if numbered and self._builder:
                index, volts = numbered
                if not self.file:
                    buffered.append(numbered)
                offset_chunks = self._builder.offset_chunks
                last = offset_chunks.extent - 1
                # This reader has joined in mid-stream, and missed the offset window.
                if resumed_header and not self.file and buffered[0][0] > offset_chunks.first:
                    return replace(resumed_header, identity=self._builder.identity)
                if not self.file and (nbytes := (last - index) * volts.nbytes) > MAX_BUFFERED_BYTES:
                    raise InputError(
                        f"its offset window comes after {format_bytes(nbytes)}, which is more than "
                        "can be held back: set source.offset_window_s earlier, or stream to a file"
                    )
                self._builder.collect(index, volts)
                if index >= last:
                    break
            yield None
        if self._builder is None:
            raise InputError("it ended without a step: check what feeds this hop")
        header = self._builder.header()
        if (
            resumed_header
            and resumed_header.identity == header.identity
            and resumed_header.calibration != header.calibration
        ):
            raise InputError(
                "its offsets are not those that the run began with, so it is another recording: "
                "choose another --run-id"
            )
        return header

    def _read_volts(self) -> Generator[NumberedVolts | None, None, None]:
        """Yield each step's number and selected volts, with None now and then in between."""
        name = self.file.name if self.file else "the original Delta's stream"
        max_chunks = min(self.settings.max_chunks or MAX_CHUNKS, MAX_CHUNKS)
        first = None
        last = -1
        with self.engines.acquire() as engine:
            engine.open(write=False, file=self.file, layout=PLAIN_LAYOUT)
            # Opening waits for the writer.
            while not self.stop.wait(engine, seconds=POLL_INTERVAL_S):
                yield None
            engine.await_reply(self.stop)
            while True:
                engine.start_get(POLL_INTERVAL_S)
                if self.file:
                    limit_s = self.engines.hop.settings.dead_after_s + MAX_STEP_S
                    engine.await_file(self.stop, f"step {last + 1} of {self.file}", limit_s)
                try:
                    received = engine.finish_get(self.stop)
                except EndOfFileError:
                    return
                if received is None:
                    yield None
                    continue
                step = msgspec.json.decode(received[0], type=PlainStep)
                volts = received[1].view(np.float64).reshape(step.shape)
                if first is None:
                    first = step
                    self._builder = self._builder or PlainHeaderBuilder(
                        name,
                        step.variable,
                        volts.shape,
                        step.stream_attrs,
                        self.settings,
                        self.shot,
                    )
                elif step.number <= last or step.stream_attrs != first.stream_attrs:
                    raise LinkError(
                        f"another writer has taken over {self.engines.hop} after step {last}: "
                        "start this role again, and then send the shot again"
                    )
                if (last := step.number) >= max_chunks:
                    return
                if (step.variable, step.shape) != (first.variable, first.shape):
                    log.warning("step %d is left out: it has another shape or name", step.number)
                elif self._builder:
                    yield step.number, volts[self._builder.rows]
                if step.number == max_chunks - 1:
                    return

    @contextmanager
    def _prefixing_errors(self) -> Iterator[None]:
        """Put the stream's name in front of the text of an InputError."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.file or self.engines.hop}: {error}") from None


def _buffered_then_rest(
    buffered: list[NumberedVolts], rest: Iterator[NumberedVolts | None]
) -> Iterator[NumberedVolts | None]:
    """Yield the buffered steps, dropping each from the list to free it, and then the rest."""
    while buffered:
        yield buffered.pop(0)
    yield from rest


def _as_step(chunk_data: ChunkData) -> tuple[Message, NDArray[np.uint8]]:
    return chunk_data.chunk, chunk_data.payload
