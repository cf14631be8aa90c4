"""Receives from a sender that cannot be answered: a stream file, or the original Delta."""

import logging
from collections.abc import Generator, Iterator
from pathlib import Path

from msgspec.structs import replace

from delta.errors import LinkError
from delta.model.messages import ChunkData, ChunkMeta, End, Gap, Header, MalformedError
from delta.runtime.files import require_expanded
from delta.transport.accounting import DurableChunks
from delta.transport.adios.engine import KilledError, Step
from delta.transport.files.manifest import Pulse, read_manifest, read_segment, segment_path
from delta.transport.network.addresses import resolve
from delta.transport.network.control import Done
from delta.transport.outages import OutageError
from delta.transport.receiver import Receiver

log = logging.getLogger(__name__)

LOOK_EVERY_S = 0.05
TRIES = 2  # at a segment that ADIOS2 fails on


class OneWayReceiver(Receiver):
    _steps: Generator[Step | None, None, None] | None = None
    _file: Path | None = None  # of Delta's own, once one is found
    _is_stale = False

    @property
    def can_ask_again(self) -> bool:
        return not self.hop.is_network

    def expect(
        self, header: Header, have: DurableChunks, end: End | None = None, waiting: int = 0
    ) -> None:
        if self.hop.is_network and self._header is None:  # the writer may be long gone
            self.reconnect.regain()
        # A processor is resumed to fill its gaps, and the stream may be sent or written anew.
        end = None if self.is_strict and end and end.gaps else end
        super().expect(header, have, end, waiting)

    def renew(self) -> None:
        self._is_stale = self.can_ask_again

    def _prepare(self) -> None:
        if self.hop.is_network:
            resolve(self.hop)
        else:
            require_expanded(self.hop.file.parent, f"{self.hop.key}.path")
        self._pulse, self._segment = Pulse(self.hop, self.reconnect), -1

    def _advance(self) -> ChunkData | None:
        if self._steps is None or self._is_stale:
            self._hang_up(None)
            self._steps, self._is_stale = self._read(), False
        if (step := next(self._steps, None)) is None:
            manifest = read_manifest(self._file) if self._file else None
            self._pulse.feel(manifest, "heartbeat" if self._file else "step")
            return None
        message, payload = step
        if self._file is None:  # it has no heartbeat but its steps
            self._pulse.note_step()
        if isinstance(message, Header) or self._header is None:
            self._accept_header(message)
        elif isinstance(message, ChunkMeta):
            if chunk_data := self._unpack(self._header, message, payload):
                return chunk_data
            log.warning("chunk %d is corrupt in %s", message.index, self._file)
        elif not self._is_superseded() and message.fits(self._header.timebase):
            self._accept_end(message)
        return None

    def _accept_end(self, end: End) -> None:
        self._intake.end = end
        if self._is_stale or not (lacking := self._intake.lacking):
            return
        reason = f"corrupt in {self._file}: start its sender again, and then this run"
        self._intake.end = replace(end, gaps=[*end.gaps, Gap(lacking.ranges(), reason)])

    def _read(self) -> Generator[Step | None, None, None]:
        hop, plain, self._segment = self.hop, None, -1
        while not (hop.is_network or self._find_own() or (plain := self._find_plain())):
            yield from self._pause()
        if self._file == hop.file and (other := self._find_plain()):
            log.warning("%s is passed over: to read it, give it as %s.path", other, hop.key)
        if file := self._file or plain:
            log.info("reading %s", file)
        if self._file:
            yield from self._read_own(self._file)
        else:
            yield from self._read_plain(plain)
        while True:
            yield from self._pause()

    def _find_own(self) -> bool:
        files = [] if self.hop.is_plain else [self.hop.file, *self.hop.other_files]
        self._file = self._file or next(filter(read_manifest, files), None)
        return self._file is not None

    def _find_plain(self) -> Path | None:
        folder = self.hop.file.parent
        if not ((folder / "md.idx").exists() or any(folder.glob("KSTAR_*"))):
            return None
        from delta.transport.legacy.header import find_plain_file  # which needs h5py

        return find_plain_file(folder, self._shot, self.hop.source)

    def _read_plain(self, file: Path | None) -> Iterator[Step | None]:
        from delta.transport.legacy.reader import PlainReader

        reader = PlainReader(self._engines, file, self.hop.source, self._shot, self._stop)
        try:
            yield from reader.steps(self._header)
        except OutageError as error:
            raise LinkError(
                f"cannot read {file or self.hop} ({error}): check what feeds this hop"
            ) from None

    def _read_own(self, file: Path) -> Iterator[Step | None]:
        while True:
            while not self._is_superseded():
                yield from self._pause()
            self._segment += 1
            segment, n_failures = segment_path(file, self._segment), 0
            while n_failures < TRIES:
                try:
                    yield from read_segment(self._engines, segment, self._stop, self._is_superseded)
                    break
                except (OutageError, MalformedError) as error:
                    if self._header is None and isinstance(error, MalformedError):
                        raise
                    log.warning("cannot read on in %s: %s", segment, error)
                    n_failures += not isinstance(error, KilledError)

    def _pause(self) -> Iterator[None]:
        self._stop.wait(seconds=LOOK_EVERY_S)
        yield None

    def _is_superseded(self) -> bool:
        manifest = read_manifest(self._file) if self._file else None
        return manifest is not None and manifest.n_segments > self._segment + 1

    def _send_ack(self, index: int) -> None:
        """Its sender waits for nobody."""

    def _part(self, done: Done) -> None:
        self._hang_up(None)

    def _hang_up(self, error: BaseException | None) -> None:
        steps, self._steps = self._steps, None
        if steps:
            steps.close()
