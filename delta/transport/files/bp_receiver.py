"""The receiver of the engines BP5 and BP4, which reads a stream file while it is being written."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from delta.errors import LinkError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, ChunkMeta, End, Gap, Header, expected_chunks
from delta.runtime.files import require_expanded
from delta.transport.adios.engine import Step
from delta.transport.adios.pool import EnginePool
from delta.transport.files.bp_segments import SegmentReader, count_segments, segment_path
from delta.transport.files.copies import MessageCopies, infer_end
from delta.transport.files.manifest import HeartbeatMonitor, read_manifest
from delta.transport.receiver import Receiver

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.05
NO_PAYLOAD = np.empty(0, np.uint8)
REMEDY = "start its sender again, and then this run"


class BpReceiver(Receiver):
    """Reads ADIOS2's BP files, one segment after another. The sender waits for no acks."""

    _steps: Generator[Step | None, None, None] | None = None
    _file: Path | None = None  # This is the stream's folder, once it is found.
    _must_reread = False

    def resync(self) -> None:
        """Read the stream again from its start, if that is possible."""
        self._must_reread = self.can_ask_again

    def _open(self) -> None:
        self._check_location()
        self._monitor = HeartbeatMonitor(self.hop, self.reconnect)
        self._restart()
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
            self._corrupt |= ChunkSet.of(message.index)
        elif message.fits(self._header.timebase):
            self._accept_end(message)
        return None

    def _accept_end(self, end: End) -> None:
        """Take the stream's end, and name the chunks that are still missing as gaps."""
        self._account.end = end
        if self._must_reread or not (missing := self._account.missing):
            return
        causes = [
            (missing & self._corrupt, f"corrupt in {self._file}"),
            (missing - self._corrupt, self._describe_fault()),
        ]
        gaps = [Gap(chunks.ranges(), f"{cause}: {REMEDY}") for chunks, cause in causes if chunks]
        self._account.end = replace(end, gaps=[*end.gaps, *gaps])

    def _describe_fault(self) -> str:
        return self._fault or f"{self._file} is cut short or damaged, and lacks some of its steps"

    def _restart(self) -> None:
        """Forget what has been read of the stream's files."""
        self._segment = -1
        self._corrupt = NO_CHUNKS
        self._fault: str | None = None  # This is the latest segment's reason for a lost step.
        self._n_chunks_seen = 0

    def _read_forever(self) -> Generator[Step | None, None, None]:
        """Yield the stream's steps from its start, and after them None for ever."""
        self._restart()
        yield from self._read_stream()
        while True:
            yield from self._pause()

    def _candidates(self) -> list[Path]:
        """Return the folders in which the stream may appear, in order of preference."""
        return [self.hop.folder]

    def _find_file(self) -> Path | None:
        """Return the stream's folder, or None while no candidate has a stream."""
        self._file = self._file or next(filter(count_segments, self._candidates()), None)
        return self._file

    def _read_stream(self) -> Iterator[Step | None]:
        """Wait for the stream and yield its steps, with None now and then while there is none."""
        while not (file := self._find_file()):
            yield from self._pause()
        log.info("reading %s", file)
        self._monitor.note_step()
        copies = MessageCopies(file)
        if header := copies.header():
            yield header, NO_PAYLOAD
        while True:
            while not self._has_later_segment():
                yield from self._pause()
            self._segment += 1
            path = segment_path(file, self._segment)
            reader = SegmentReader(self._engines, path, self._stop, header)
            end: End | None = None
            for step in reader.steps(lambda: copies.has_end or self._has_later_segment()):
                message = step[0] if step else None
                if isinstance(message, End):
                    end = message
                    continue
                if isinstance(message, Header):
                    header = message
                elif isinstance(message, ChunkMeta):
                    self._n_chunks_seen = max(self._n_chunks_seen, message.index + 1)
                yield step
            self._fault = reader.fault or self._fault
            yield from self._await_end(header, end, reader, copies)

    def _await_end(
        self, header: Header | None, end: End | None, reader: SegmentReader, copies: MessageCopies
    ) -> Iterator[Step | None]:
        """After a segment, yield the stream's end, unless another segment comes first.

        `end` is the one in the segment. If chunks are missing, a sender may be about to write them
        again, so the end counts only once the sender has finished or is silent.
        """
        # Without the copies, only the segment itself can show that its sender had finished.
        seems_over = end or (not copies.has_header and (reader.fault or reader.is_closed))
        while True:
            is_over = copies.has_end or (seems_over and self._monitor.is_silent)
            if self._has_later_segment():  # This comes second, because the end follows a segment.
                return
            if header and end and not self._lacks_chunks(header, end):
                break
            if is_over:
                break
            yield from self._pause()
        if header is None:
            raise LinkError(
                f"the stream's header cannot be read, since {self._describe_fault()}: "
                "start its sender again, and then this role"
            )
        end = end or copies.end(header)
        yield end or infer_end(header, self._n_chunks_seen, self._describe_fault()), NO_PAYLOAD

    def _lacks_chunks(self, header: Header, end: End) -> bool:
        wanted = expected_chunks(header, end)
        return bool(wanted and self._account.not_received(wanted))

    def _pause(self) -> Iterator[None]:
        self._stop.wait(seconds=POLL_INTERVAL_S)
        yield None

    def _has_later_segment(self) -> bool:
        return self._file is not None and count_segments(self._file) > self._segment + 1

    def _disconnect(self, error: BaseException | None) -> None:
        steps = self._steps
        self._steps = None
        if steps:
            steps.close()
