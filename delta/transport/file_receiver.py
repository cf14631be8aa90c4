"""Reads a stream file, while it is written or later."""

import logging
import time
from collections.abc import Generator

from msgspec.structs import replace

from delta.messages import Chunk, End, Gap, Header, MalformedError, Parcel
from delta.transport.control import Done
from delta.transport.engine import Step
from delta.transport.outages import OutageError
from delta.transport.receiver import Receiver
from delta.transport.stream_file import Manifest, read_manifest, read_segment

log = logging.getLogger(__name__)

LOOK_EVERY_S = 0.05
TRIES = 2  # at one segment


class FileReceiver(Receiver):
    _steps: Generator[Step | None, None, None] | None = None
    _is_stale = False

    def renew(self) -> None:
        self._is_stale = True

    def _prepare(self) -> None:
        self._manifest, self._changed = Manifest(), time.monotonic()
        self._segment = 0

    def _advance(self) -> Parcel | None:
        if self._steps is None or self._is_stale:
            self._hang_up(None)
            self._steps, self._is_stale = self._read(), False
        if (step := next(self._steps)) is None:
            self._feel_the_pulse()
            return None
        message, payload = step
        if isinstance(message, Header) or self._header is None:
            self._accept_header(message)
        elif isinstance(message, Chunk):
            if parcel := Parcel.unpack(self._header, message, payload):
                return parcel
            log.warning("chunk %d is corrupt in %s", message.index, self.hop.file)
        elif not self._is_superseded() and message.fits(self._header.timebase):
            self._accept_end(message)
        return None

    def _accept_end(self, end: End) -> None:
        self._intake.end = end
        if self._is_stale or not (lacking := self._intake.lacking):
            return
        reason = f"corrupt in {self.hop.file}: start its sender again, and then this run"
        self._intake.end = replace(end, gaps=[*end.gaps, Gap(lacking.ranges(), reason)])

    def _read(self) -> Generator[Step | None, None, None]:
        self._segment = -1
        while True:
            while not self._is_superseded():
                self._stop.wait(seconds=LOOK_EVERY_S)
                yield None
            self._segment += 1
            for _ in range(TRIES):
                try:
                    yield from read_segment(
                        self._engines, self._segment, self._stop, self._is_superseded
                    )
                    break
                except (OutageError, MalformedError) as error:
                    if self._header is None and isinstance(error, MalformedError):
                        raise
                    log.warning("cannot read on in %s: %s", self.hop.file, error)

    def _is_superseded(self) -> bool:
        return (read_manifest(self.hop) or Manifest()).n_segments > self._segment + 1

    def _feel_the_pulse(self) -> None:
        manifest, limit_s = read_manifest(self.hop), self.hop.settings.dead_after_s
        if manifest and manifest != self._manifest:
            self._manifest, self._changed = manifest, time.monotonic()
            if manifest.last_words:
                self.patience.lose(manifest.last_words)
            elif manifest.n_segments:
                self.patience.regain()
        elif self.patience.has_met and time.monotonic() - self._changed > limit_s:
            self.patience.lose(self._manifest.last_words or f"no heartbeat for {limit_s:g} s")
        self.patience.check()

    def _send_ack(self, index: int) -> None:
        """The file keeps the stream, so its writer waits for nobody."""

    def _part(self, done: Done) -> None:
        self._hang_up(None)

    def _hang_up(self, error: BaseException | None) -> None:
        steps, self._steps = self._steps, None
        if steps:
            steps.close()
