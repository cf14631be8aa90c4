"""Reads one version of a source, and refuses the samples of any other.

Every chunk's checksum is taken before the first chunk is sent, and goes into the header. So each
later read can be checked, and a receiver can tell two versions apart without asking the sender.
"""

import logging
import time
from collections.abc import Callable
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from delta.errors import InputError
from delta.model.checksums import checksum
from delta.model.messages import MAX_LISTED_CHECKSUMS, ChunkData, Header
from delta.runtime.stop import Stop
from delta.sources.base import Source, reading
from delta.sources.noise import as_lossy

log = logging.getLogger(__name__)

# Decompressing or fetching more than this in advance would delay the first chunk by too long. The
# files' bytes are checksummed instead, which is some twenty times quicker, or a server's dates.
MAX_DECOMPRESSED_BYTES = 2**26
MAX_SCANS = 3
# A file that is being written may be getting the same samples again. It is judged once it has been
# still for the first time, or at the latest after the second.
STILL_S = 2.0
MAX_WRITING_S = 300.0


class SourceChangedError(InputError):
    """A source no longer has the samples that it had when its stream began."""


class CheckedSource:
    """An open source whose chunks are checked against the checksums in its header.

    Use it as a context manager.

    Parameters
    ----------
    source
        The open source, which is closed with this object.
    reopen
        A function that opens the source again, after its files have been written.
    stop
        This ends the reading of the whole source.
    tolerance
        With a value above 0, the header is that of a lossy stream. `read` is still exact.

    Attributes
    ----------
    header
        The header to send, with its `identity`, and its `checksums` or its `digest`.
    """

    def __init__(
        self, source: Source, reopen: Callable[[], Source], stop: Stop, tolerance: float = 0.0
    ) -> None:
        self._source = source
        self._reopen = reopen
        self._stop = stop
        self._checksums: list[str | None] = []
        self._files_checksum = ""
        # While the source is in doubt, these are the times of the first and the latest change.
        self._changed_at: tuple[float, float] | None = None
        self._seen_status: object = None
        try:
            self.header = self._scan_until_steady()
            self._identity = self.header.identity
            if tolerance:
                self.header = as_lossy(self.header, self._source, tolerance)
        except BaseException:
            self._source.close()
            raise

    def read(self, index: int) -> ChunkData | None:
        """Return a chunk, or None while the files are being written: then ask again later.

        Raise SourceChangedError if the source has changed, and InputError if only this chunk
        cannot be read.
        """
        if self._changed_at is None:
            if chunk_data := self._read_if_unchanged(index):
                return chunk_data
            log.warning("%s is changing: waiting to see if it keeps its samples", self._source.name)
            self._changed_at = time.monotonic(), time.monotonic()
        if not self._has_settled(*self._changed_at):
            return None
        self._changed_at = None
        if self._has_original_files() and (chunk_data := self._read_if_unchanged(index)):
            log.info("%s has kept its samples", self._source.name)
            return chunk_data
        raise SourceChangedError(
            f"{self._source.name} has changed while it was being sent: put the earlier version "
            "back and resume the run, or send this one as a new run"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._source.close()

    def _scan_until_steady(self) -> Header:
        """Scan the source, and again if it has changed since it was opened."""
        for number in range(MAX_SCANS):
            if number:
                self._stop.wait(seconds=STILL_S)
                self._open_again()
            self._status = self._source.files.opened_status
            header = self._scan()
            if self._is_untouched() and self._source.files.are_in_place:
                return header
        raise InputError(f"{self._source.name} keeps changing: send it once it has been written")

    def _scan(self) -> Header:
        """Read the whole source, and return its header with what identifies its samples."""
        source = self._source
        source.expect(source.header.timebase)
        header = source.header_with_identity()
        is_large = header.chunk_bytes(header.timebase.n_samples) > MAX_DECOMPRESSED_BYTES
        self._checksums = []
        self._files_checksum = ""
        if is_large and source.is_slow:
            self._files_checksum = self._checksum_files()
            # Two datasets of one file are two sources.
            facts = [self._files_checksum, header.settings.get("dataset")]
            return replace(header, digest=checksum(msgspec.json.encode(facts)))
        self._checksums = [self._scan_chunk(index) for index in range(header.timebase.n_chunks)]
        digest = source.inherited_digest if is_large else ""
        if len(self._checksums) > MAX_LISTED_CHECKSUMS:
            return replace(header, digest=digest or checksum(msgspec.json.encode(self._checksums)))
        return replace(header, checksums=self._checksums, digest=digest)

    def _scan_chunk(self, index: int) -> str | None:
        """Return a chunk's checksum, or None if it cannot be read. `read` reports the cause."""
        self._stop.check()
        try:
            return self._read(index).chunk.checksum
        except InputError:
            return None

    def _checksum_files(self) -> str:
        with reading(self._source.name):
            return self._source.files.checksum(self._stop.check)

    def _read(self, index: int) -> ChunkData:
        header = self._source.header
        return ChunkData.pack(header, index, self._source.read(header.timebase.chunk(index)))

    def _read_if_unchanged(self, index: int) -> ChunkData | None:
        """Return a chunk, or None if it may be of another version."""
        expected = self._checksums[index] if self._checksums else None
        try:
            chunk_data = self._read(index)
        except InputError:
            was_unreadable = self._checksums and not expected
            if was_unreadable or self._is_untouched():
                raise
            return None
        if expected:
            return chunk_data if chunk_data.chunk.checksum == expected else None
        # The files are examined after the read, so that a write during it is seen.
        return chunk_data if self._is_untouched() else None

    def _is_untouched(self) -> bool:
        """Return whether the files are as they were when their samples were last known."""
        return self._file_status() == self._status

    def _file_status(self) -> list[Any]:
        with reading(self._source.name):
            return self._source.files.status()

    def _has_settled(self, first_at: float, latest_at: float) -> bool:
        """Return whether the files have been still for long enough, or never will be."""
        now = time.monotonic()
        if (status := self._file_status()) != self._seen_status:
            self._seen_status = status
            latest_at = now
            self._changed_at = first_at, now
        return now - latest_at >= STILL_S or now - first_at >= MAX_WRITING_S

    def _has_original_files(self) -> bool:
        """Open the changed files again, and return whether they can be the same source."""
        try:
            status = self._file_status()
            # A reader may have cached what it read in the middle of the change.
            if self._source.files.are_in_place:
                self._open_again()
            if self._files_checksum:
                self._status = status
                return self._checksum_files() == self._files_checksum
            return self._source.header_with_identity().identity == self._identity
        except InputError:
            return False

    def _open_again(self) -> None:
        self._source.close()  # Otherwise HDF5 would share its cache of the file.
        self._source = self._reopen()
