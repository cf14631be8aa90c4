"""The manifest in a file hop's folder, which shows a receiver whether the sender is alive."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, field

from delta.config.hops import Hop
from delta.errors import describe
from delta.model.messages import MalformedError
from delta.model.stored_messages import decode_stored, encode_stored
from delta.runtime.files import write_durably
from delta.transport.message_files import read_small_file
from delta.transport.outages import ReconnectPolicy

MANIFEST_FILE = "delta-stream.json"
HEARTBEAT_INTERVAL_S = 0.5
MAX_SEGMENTS = 10_000


class Manifest(Struct, frozen=True, forbid_unknown_fields=True):
    """The sender's status file in a stream's folder."""

    # This counts the segments whose header is on the disk.
    n_segments: Annotated[int, Meta(ge=0, le=MAX_SEGMENTS)]
    heartbeat: float  # This is the Unix time at which the file was written.
    # This says why the sender stopped early, if it did.
    stop_reason: str | None = field(name="last_words", default=None)


def read_manifest(file: Path) -> Manifest | None:
    """Return the manifest in a stream's folder, or None if it is absent or damaged."""
    try:
        return decode_stored(read_small_file(file / MANIFEST_FILE), Manifest)
    except (OSError, MalformedError):
        return None


def write_manifest(file: Path, n_segments: int, stop_reason: str | None = None) -> None:
    """Durably write the manifest in a stream's folder, with the present time as its heartbeat."""
    manifest = Manifest(n_segments, time.time(), stop_reason)
    write_durably(file / MANIFEST_FILE, encode_stored(manifest))


@contextmanager
def heartbeat(file: Path, n_segments: int) -> Iterator[None]:
    """Rewrite the manifest regularly while the block runs, and record why it fails if it does.

    This lets a receiver on any machine tell a sender that pauses from one that has died.
    """
    is_ending = threading.Event()
    stop_reason = None

    def beat() -> None:
        while not is_ending.wait(HEARTBEAT_INTERVAL_S):
            with suppress(OSError):  # The next step will meet the same fault, and report it.
                write_manifest(file, n_segments)

    write_manifest(file, n_segments)
    thread = threading.Thread(target=beat, name="heartbeat")
    thread.start()
    try:
        yield
    except BaseException as error:
        stop_reason = describe(error)
        raise
    finally:
        is_ending.set()
        thread.join()
        with suppress(OSError):
            write_manifest(file, n_segments, stop_reason)


class HeartbeatMonitor:
    """Tells from a manifest or from steps whether a sender without a connection is alive."""

    def __init__(self, hop: Hop, reconnect: ReconnectPolicy) -> None:
        self._limit_s = hop.settings.dead_after_s
        self._reconnect = reconnect
        self._manifest = Manifest(0, 0.0)
        self._last_heard_at = time.monotonic()

    @property
    def is_silent(self) -> bool:
        """Whether the sender has given no sign of life for the hop's `dead_after_s`."""
        return time.monotonic() - self._last_heard_at > self._limit_s

    def note_step(self) -> None:
        """Record that a step has arrived, which shows that the sender is alive."""
        self._last_heard_at = time.monotonic()
        self._reconnect.note_contact()

    def check(self, manifest: Manifest | None, sign_of_life: str = "heartbeat") -> None:
        """Record an outage if the sender has stopped or is silent, and give up if it lasts."""
        if manifest and manifest != self._manifest:
            self._manifest = manifest
            self._last_heard_at = time.monotonic()
            if manifest.stop_reason:
                self._reconnect.note_outage(manifest.stop_reason)
            elif manifest.n_segments:
                self._reconnect.note_contact()
        elif self._reconnect.has_connected and self.is_silent:
            self._reconnect.note_outage(
                self._manifest.stop_reason or f"no {sign_of_life} for {self._limit_s:g} s"
            )
        self._reconnect.check()
