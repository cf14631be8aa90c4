"""The receiver of the engines BP5 and BP4, which reads a stream file while it is being written."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from delta.model.messages import ChunkData, ChunkMeta, End, Gap, Header, MalformedError
from delta.runtime.files import require_expanded
from delta.transport.adios.engine import Step
from delta.transport.adios.pool import EnginePool
from delta.transport.files.bp_segments import read_segment, segment_path
from delta.transport.files.manifest import HeartbeatMonitor, read_manifest
from delta.transport.outages import HelperKilledError, OutageError
from delta.transport.receiver import Receiver

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.05
MAX_ATTEMPTS = 2  # A segment that ADIOS2 fails on is tried this many times.


class BpReceiver(Receiver):
    """Reads ADIOS2's BP files, one segment after another. The sender waits for no acks."""

    _steps: Generator[Step | None, None, None] | None = None
    _file: Path | None = None  # This is the folder with a manifest, once one is found.
    _must_reread = False

    def resync(self) -> None:
        """Read the stream again from its start, if that is possible."""
        self._must_reread = self.can_ask_again

    def _open(self) -> None:
        self._check_location()
        self._monitor = HeartbeatMonitor(self.hop, self.reconnect)
        self._segment = -1
        engines = EnginePool(self.hop, self._stop, self._affinity, self._policy.helper_pool)
        self._engines = self._resources.enter_context(closing(engines))

    def _check_location(self) -> None:
        require_expanded(self.hop.folder.parent, f"{self.hop.key}.path")

    def _receive(self) -> ChunkData | None:
        if self._steps is None or self._must_reread:
            self._disconnect(None)
            self._steps = self._read_forever()
            self._must_reread = False
        if (step := next(self._steps, None)) is None:
            manifest = read_manifest(self._file) if self._file else None
            self._monitor.check(manifest, "heartbeat" if self._file else "step")
            return None
        message, payload = step
        if self._file is None:  # Without a manifest, steps are the only sign of life.
            self._monitor.note_step()
        if isinstance(message, Header) or self._header is None:
            self._accept_header(message)
        elif isinstance(message, ChunkMeta):
            if chunk_data := self._unpack(message, payload):
                return chunk_data
            log.warning("chunk %d is corrupt in %s", message.index, self._file)
        elif not self._has_later_segment() and message.fits(self._header.timebase):
            self._accept_end(message)
        return None

    def _accept_end(self, end: End) -> None:
        """Take the stream's end, and count the chunks that are still missing as corrupt."""
        self._account.end = end
        if self._must_reread or not (missing := self._account.missing):
            return
        reason = f"corrupt in {self._file}: start its sender again, and then this run"
        self._account.end = replace(end, gaps=[*end.gaps, Gap(missing.ranges(), reason)])

    def _read_forever(self) -> Generator[Step | None, None, None]:
        """Yield the stream's steps from its start, and after them None for ever."""
        self._segment = -1
        yield from self._read_stream()
        while True:
            yield from self._pause()

    def _candidates(self) -> list[Path]:
        """Return the folders in which the stream may appear, in order of preference."""
        return [self.hop.folder]

    def _find_file(self) -> Path | None:
        """Return the stream's folder, or None while no candidate has a manifest."""
        self._file = self._file or next(filter(read_manifest, self._candidates()), None)
        return self._file

    def _read_stream(self) -> Iterator[Step | None]:
        """Wait for the stream and yield its steps, with None now and then while there is none."""
        while not (file := self._find_file()):
            yield from self._pause()
        log.info("reading %s", file)
        while True:
            while not self._has_later_segment():
                yield from self._pause()
            self._segment += 1
            segment = segment_path(file, self._segment)
            n_failures = 0
            while n_failures < MAX_ATTEMPTS:
                try:
                    yield from read_segment(
                        self._engines, segment, self._stop, self._has_later_segment
                    )
                    break
                except (OutageError, MalformedError) as error:
                    if self._header is None and isinstance(error, MalformedError):
                        raise
                    log.warning("cannot read on in %s: %s", segment, error)
                    n_failures += not isinstance(error, HelperKilledError)

    def _pause(self) -> Iterator[None]:
        self._stop.wait(seconds=POLL_INTERVAL_S)
        yield None

    def _has_later_segment(self) -> bool:
        manifest = read_manifest(self._file) if self._file else None
        return manifest is not None and manifest.n_segments > self._segment + 1

    def _disconnect(self, error: BaseException | None) -> None:
        steps = self._steps
        self._steps = None
        if steps:
            steps.close()
