"""The segments of a BP stream. Each sender that starts adds one, and never touches an old one."""

import logging
import time
from collections.abc import Callable, Generator, Iterator
from itertools import count
from pathlib import Path

from delta.model.messages import Header, MalformedError
from delta.model.stored_messages import decode_message
from delta.runtime.stop import Stop
from delta.transport.adios.engine import Bytes, EndOfFileError, Engine, Step, step_timeout_s
from delta.transport.adios.pool import EnginePool
from delta.transport.files.manifest import read_manifest
from delta.transport.outages import HelperKilledError, OutageError, OverdueError

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.25
INDEX_FILE = "md.idx"
SEGMENT_FILES = (INDEX_FILE, "md.0", "data.0")
# Damage can make ADIOS2 take so much memory that the system kills it, every time.
MAX_KILLS_IN_A_ROW = 5
# ADIOS2 creates a segment's files one by one, so one is missing only after this long.
CREATION_S = 3.0


def segment_path(file: Path, number: int) -> Path:
    """Return the path of a stream's segment. The first one is the stream's folder itself."""
    return file / f"resumed-{number}.bp" if number else file


def count_segments(file: Path) -> int:
    """Return a stream's number of segments, by its manifest or, if that is lost, by its folders."""
    if manifest := read_manifest(file):
        return manifest.n_segments
    if not any((file / name).exists() for name in SEGMENT_FILES):
        return 0
    return next(number for number in count(1) if not segment_path(file, number).is_dir())


class SegmentReader:
    """Reads every step of a segment that can be read, in a bounded time however it is damaged.

    ADIOS2 may raise an error, crash or wait for ever at a damaged step. A new helper process then
    passes over that step. If the next one fails too, the rest of the segment is given up.

    Parameters
    ----------
    engines
        The hop's helper processes.
    path
        The segment's folder.
    stop
        This ends any wait.
    header
        The stream's header, or None if only this segment can give it. Without a header nothing
        says whose samples the chunks are, so they are left out.

    Attributes
    ----------
    fault
        The first reason why a step could not be read, or None.
    is_closed
        Whether the writer has closed the segment, and its last step has been read.
    """

    def __init__(self, engines: EnginePool, path: Path, stop: Stop, header: Header | None) -> None:
        self._engines = engines
        self._path = path
        self._stop = stop
        self._header = header
        self._position = 0  # This is the number of the next step to read.
        self._is_open = False
        self.fault: str | None = None
        self.is_closed = False

    def steps(self, is_finished: Callable[[], bool]) -> Generator[Step | None, None, None]:
        """Yield the segment's steps, with None now and then while there is no new one.

        A writer that is killed leaves no end, so `is_finished` says when to stop waiting for steps.
        """
        deadline = time.monotonic() + CREATION_S
        while absent := [name for name in SEGMENT_FILES if not (self._path / name).exists()]:
            if time.monotonic() > deadline:
                self._note_fault(f"{self._path / absent[0]} is missing")
                return
            self._stop.wait(seconds=POLL_INTERVAL_S)
        n_kills = 0
        retried = skipped = None
        while True:
            started_at = self._position
            try:
                yield from self._read(is_finished)
            except EndOfFileError:
                self.is_closed = True
            except OutageError as error:
                step = self._position
                n_kills = n_kills if step == started_at else 0
                if isinstance(error, HelperKilledError) and n_kills < MAX_KILLS_IN_A_ROW:
                    n_kills += 1
                    continue
                # A file that is being written may fail once, where its parts appear out of order.
                if retried != step and not (isinstance(error, OverdueError) or is_finished()):
                    retried = step
                    continue
                self._note_fault(f"{self._path} is cut short or damaged at step {step} ({error})")
                if self._is_open and skipped != step - 1:
                    skipped = step
                    self._position += 1
                    continue
            return

    def _read(self, is_finished: Callable[[], bool]) -> Iterator[Step | None]:
        """Read on from `_position`, with a new helper process."""
        self._is_open = False
        with self._engines.acquire() as engine:
            engine.open(write=False, file=self._path)
            # ADIOS2 itself waits for a file that is not whole yet, for as long as this.
            self._await(engine, self._engines.hop.settings.dead_after_s)
            engine.await_reply(self._stop)
            for _ in range(self._position):
                engine.start_skip()
                self._await(engine)
                engine.finish_get(self._stop)
            self._is_open = True
            was_finished = is_finished()
            while True:
                engine.start_get(POLL_INTERVAL_S)
                self._await(engine)
                if received := engine.finish_get(self._stop):
                    self._position += 1
                    if (step := self._decode(*received)) is not None:
                        yield step
                elif was_finished:
                    return
                else:  # One more read follows this check, so that no step is missed.
                    was_finished = is_finished()
                    yield None

    def _decode(self, data: bytes, payload: Bytes) -> Step | None:
        try:
            message = decode_message(data, self._header)
        except MalformedError as error:
            self._note_fault(f"{self._path} is damaged at step {self._position - 1} ({error})")
            return None
        if isinstance(message, Header):
            self._header = message
        return (message, payload) if self._header else None

    def _await(self, engine: Engine, extra_s: float = 0.0) -> None:
        limit_s = step_timeout_s(self._engines.hop, self._header) + extra_s
        engine.await_file(self._stop, f"step {self._position} of {self._path}", limit_s)

    def _note_fault(self, fault: str) -> None:
        log.warning("%s", fault)
        self.fault = self.fault or fault
