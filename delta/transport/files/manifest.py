"""The manifest in a file hop's folder, which shows a receiver whether the sender is alive."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from delta.config.hops import Hop
from delta.errors import describe
from delta.runtime.files import write_durably
from delta.transport.outages import ReconnectPolicy

MANIFEST_FILE = "delta-stream.json"
HEARTBEAT_INTERVAL_S = 0.5


class Manifest(Struct, frozen=True):
    """The sender's status file in a stream's folder."""

    n_segments: int = 0  # This counts the segments whose header is on the disk.
    heartbeat: float = 0.0  # This is the Unix time at which the file was written.
    # This says why the sender stopped early, if it did.
    stop_reason: str | None = field(name="last_words", default=None)


def read_manifest(file: Path) -> Manifest | None:
    """Return the manifest in a stream's folder, or None if it cannot be read."""
    try:
        return msgspec.json.decode((file / MANIFEST_FILE).read_bytes(), type=Manifest)
    except (OSError, msgspec.DecodeError):
        return None


def write_manifest(file: Path, n_segments: int, stop_reason: str | None = None) -> None:
    """Durably write the manifest in a stream's folder, with the present time as its heartbeat."""
    manifest = Manifest(n_segments, time.time(), stop_reason)
    write_durably(file / MANIFEST_FILE, msgspec.json.encode(manifest))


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
        self._manifest = Manifest()
        self._last_heard_at = time.monotonic()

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
        elif (
            self._reconnect.has_connected and time.monotonic() - self._last_heard_at > self._limit_s
        ):
            self._reconnect.note_outage(
                self._manifest.stop_reason or f"no {sign_of_life} for {self._limit_s:g} s"
            )
        self._reconnect.check()
