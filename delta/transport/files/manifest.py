"""The manifest in a file hop's folder, which shows a receiver whether the sender is alive."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from delta.config.hops import Hop
from delta.errors import describe
from delta.runtime.files import write_durably
from delta.transport.outages import ReconnectPolicy

MANIFEST = "delta-stream.json"
BEAT_EVERY_S = 0.5


class Manifest(Struct, frozen=True):
    n_segments: int = 0  # that have their header on the disk
    heartbeat: float = 0.0  # Unix time
    last_words: str | None = None  # of a sender that stopped early


def read_manifest(file: Path) -> Manifest | None:
    try:
        return msgspec.json.decode((file / MANIFEST).read_bytes(), type=Manifest)
    except (OSError, msgspec.DecodeError):
        return None


def write_manifest(file: Path, n_segments: int, last_words: str | None = None) -> None:
    manifest = Manifest(n_segments, time.time(), last_words)
    write_durably(file / MANIFEST, msgspec.json.encode(manifest))


@contextmanager
def beating(file: Path, n_segments: int) -> Iterator[None]:
    """Lets a receiver on any machine tell a pause from a death."""
    leaving, last_words = threading.Event(), None

    def beat() -> None:
        while not leaving.wait(BEAT_EVERY_S):
            with suppress(OSError):  # the next step meets the same fault, and reports it
                write_manifest(file, n_segments)

    write_manifest(file, n_segments)
    heart = threading.Thread(target=beat, name="heartbeat")
    heart.start()
    try:
        yield
    except BaseException as error:
        last_words = describe(error)
        raise
    finally:
        leaving.set()
        heart.join()
        with suppress(OSError):
            write_manifest(file, n_segments, last_words)


class Pulse:
    """Whether a sender that cannot be asked still lives."""

    def __init__(self, hop: Hop, reconnect: ReconnectPolicy) -> None:
        self._limit_s, self._reconnect = hop.settings.dead_after_s, reconnect
        self._manifest, self._heard = Manifest(), time.monotonic()

    def note_step(self) -> None:
        self._heard = time.monotonic()
        self._reconnect.regain()

    def feel(self, manifest: Manifest | None, sign: str = "heartbeat") -> None:
        if manifest and manifest != self._manifest:
            self._manifest, self._heard = manifest, time.monotonic()
            if manifest.last_words:
                self._reconnect.lose(manifest.last_words)
            elif manifest.n_segments:
                self._reconnect.regain()
        elif self._reconnect.has_connected and time.monotonic() - self._heard > self._limit_s:
            self._reconnect.lose(self._manifest.last_words or f"no {sign} for {self._limit_s:g} s")
        self._reconnect.check()
