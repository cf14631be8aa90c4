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
from delta.transport.legacy.header import PlainShot

log = logging.getLogger(__name__)

LOOK_EVERY_S = 0.25
MAX_HELD_BYTES = 10**9
DROPPED = "the original Delta's stream did not bring it, and cannot be asked again"

Numbered = tuple[int, NDArray[Any]]
NO_PAYLOAD = np.empty(0, np.uint8)


@dataclass
class PlainReader:
    engines: EnginePool
    file: Path | None  # or else DataMan
    settings: SourceSettings
    shot: int | None
    stop: Stop
    _about: PlainShot | None = None

    def steps(self, known: Header | None) -> Iterator[Step | None]:
        """None now and then, while there is nothing. `known` is the header of a resumed run."""
        with self._naming_the_stream():
            source, held = self._chunks(), list[Numbered]()
            try:
                header = yield from self._until_header(source, known, held)
                yield header, NO_PAYLOAD
                if self.file:  # which can be read twice, so that its offsets may lie anywhere
                    source.close()
                    source, held = self._chunks(), []
                seen = NO_CHUNKS
                for numbered in _drained(held, source):
                    if numbered:
                        seen |= ChunkSet.of(numbered[0])
                    yield numbered and _as_step(ChunkData.pack(header, *numbered))
            finally:
                source.close()
        lost = ChunkSet.below(seen.extent) - seen
        whole = header.timebase.with_length(seen.extent * header.timebase.chunk_size)
        yield End.of(whole, [Gap(lost.ranges(), DROPPED)] if lost else []), NO_PAYLOAD

    def _until_header(
        self, source: Iterator[Numbered | None], known: Header | None, held: list[Numbered]
    ) -> Generator[None, None, Header]:
        for numbered in source:
            if numbered and self._about:
                index, volts = numbered
                if not self.file:
                    held.append(numbered)
                quiet = self._about.quiet_chunks
                last = quiet.extent - 1
                if known and not self.file and held[0][0] > quiet.first:  # joined in mid-stream
                    return replace(known, identity=self._about.identity)
                if not self.file and (nbytes := (last - index) * volts.nbytes) > MAX_HELD_BYTES:
                    raise InputError(
                        f"its offset window comes after {format_bytes(nbytes)}, which is more than "
                        "can be held back: set source.offset_window_s earlier, or stream to a file"
                    )
                self._about.collect(index, volts)
                if index >= last:
                    break
            yield None
        if self._about is None:
            raise InputError("it ended without a step: check what feeds this hop")
        header = self._about.header()
        if known and known.identity == header.identity and known.calibration != header.calibration:
            raise InputError(
                "its offsets are not those that the run began with, so it is another recording: "
                "choose another --run-id"
            )
        return header

    def _chunks(self) -> Generator[Numbered | None, None, None]:
        name = self.file.name if self.file else "the original Delta's stream"
        most, first = min(self.settings.max_chunks or MAX_CHUNKS, MAX_CHUNKS), None
        last = -1
        with self.engines.fresh() as engine:
            engine.open(write=False, file=self.file, layout=PLAIN_LAYOUT)
            while not self.stop.wait(engine, seconds=LOOK_EVERY_S):  # for the writer
                yield None
            engine.reply(self.stop)
            while True:
                engine.start_get(LOOK_EVERY_S)
                try:
                    got = engine.got(self.stop)
                except EndOfFileError:
                    return
                if got is None:
                    yield None
                    continue
                step = msgspec.json.decode(got[0], type=PlainStep)
                volts = got[1].view(np.float64).reshape(step.shape)
                if first is None:
                    first = step
                    self._about = self._about or PlainShot(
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
                if (last := step.number) >= most:
                    return
                if (step.variable, step.shape) != (first.variable, first.shape):
                    log.warning("step %d is left out: it has another shape or name", step.number)
                elif self._about:
                    yield step.number, volts[self._about.rows]
                if step.number == most - 1:
                    return

    @contextmanager
    def _naming_the_stream(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.file or self.engines.hop}: {error}") from None


def _drained(held: list[Numbered], rest: Iterator[Numbered | None]) -> Iterator[Numbered | None]:
    while held:
        yield held.pop(0)
    yield from rest


def _as_step(chunk_data: ChunkData) -> tuple[Message, NDArray[np.uint8]]:
    return chunk_data.chunk, chunk_data.payload
