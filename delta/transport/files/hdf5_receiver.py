"""The receiver of the engine HDF5, which reads each step's file as it appears."""

import logging
import shutil
import time
from contextlib import suppress

from delta.errors import InputError, LinkError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End, Gap, Header, MalformedError
from delta.runtime.files import locked, require_expanded
from delta.transport.files.copies import MessageCopies, infer_end
from delta.transport.files.hdf5_folder import END_FILE, HEADER_FILE, Receipt, StepFolder
from delta.transport.files.manifest import HeartbeatMonitor, read_manifest
from delta.transport.receiver import Receiver
from delta.transport.sending_order import SendingOrder

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.005
LIST_INTERVAL_S = 0.25


class Hdf5Receiver(Receiver):
    """Reads a folder of HDF5 files. With `delete_stored`, it deletes each once it is acked."""

    _has_header = False
    _has_deleted_stored = False
    _has_warned = False

    def resync(self) -> None:
        """List the folder again, and delete the chunks that have become durable."""
        self._has_deleted_stored = False

    def _open(self) -> None:
        require_expanded(self.hop.folder.parent, f"{self.hop.key}.path")
        self._folder = StepFolder(self.hop.folder)
        self._copies = MessageCopies(self.hop.folder)
        self._monitor = HeartbeatMonitor(self.hop, self.reconnect)
        self._listed = NO_CHUNKS
        self._listed_at = 0.0
        self._next_index = 0
        self._n_chunks_read = 0  # This is the highest number of an intact chunk, plus one.
        # Each corrupt chunk has its file's modification time, which tells it from a rewritten file.
        self._corrupt: dict[int, int] = {}

    def _receive(self) -> ChunkData | None:
        if not self._has_header:
            if not self._find_header():
                self._pause(LIST_INTERVAL_S / 5)
            return None
        if not self._has_deleted_stored:
            self._has_deleted_stored = True
            self._delete_stored(self._folder.list_chunks())
            self._listed_at = 0.0
        # A large folder is slow to list, so look first for the chunk that usually comes next.
        if time.monotonic() - self._listed_at > LIST_INTERVAL_S and not self._unread():
            self._list_folder()
        if self._folder.chunk_path(self._next_index).exists():
            self._listed |= ChunkSet.of(self._next_index)
        if unread := self._unread():
            return self._read_chunk(self._order.first_of(unread))
        if self._has_end():
            self._read_end()
        else:
            self._pause(POLL_INTERVAL_S)
        return None

    def _find_header(self) -> bool:
        """Accept the header if it is there, and return whether it is."""
        if message := self._read_header():
            self._accept_header(message)
            self._order = SendingOrder(message)
            log.info("reading %s", self._folder.path)
            self._monitor.note_step()
            self._has_header = True
            self._has_deleted_stored = False
        return self._has_header

    def _read_header(self) -> Header | None:
        """Return the header or its copy, None if neither is written yet, or raise LinkError."""
        # The sender writes the header before any chunk, so the chunks are looked for first.
        has_begun = self._has_end() or bool(self._folder.list_chunks())
        try:
            if header := self._folder.read_message(HEADER_FILE, Header):
                return header
            if not has_begun:
                return None
            damage = f"{self._folder.path / HEADER_FILE} is missing"
        except MalformedError as error:
            damage = str(error)
        if header := self._copies.header():
            log.warning("%s, so its copy is used", damage)
            return header
        if self._monitor.is_silent:  # Until then, a sender may be about to write it again.
            raise LinkError(f"{damage}: start its sender again, and then this role")
        return None

    def _has_end(self) -> bool:
        return (self._folder.path / END_FILE).exists() or self._copies.has_end

    def _list_folder(self) -> None:
        self._listed = self._folder.list_chunks()
        self._listed_at = time.monotonic()
        self._delete_stored(self._listed)  # A sender may have written some chunks twice.

    def _unread(self) -> ChunkSet:
        """Return the listed chunks that are still needed, and not known to be corrupt."""
        corrupt = (
            index
            for index, modified_ns in self._corrupt.items()
            if self._modified_ns(index) == modified_ns
        )
        return self._account.not_received(self._listed) - ChunkSet.of(*corrupt)

    def _read_chunk(self, index: int) -> ChunkData | None:
        modified_ns = self._modified_ns(index)
        self._next_index = index + 1
        self._listed -= ChunkSet.of(index)
        chunk_data = self._folder.read_chunk(self._account.header, index)
        if chunk_data := chunk_data and self._decompress(chunk_data):
            self._corrupt.pop(index, None)
            self._n_chunks_read = max(self._n_chunks_read, index + 1)
            self._monitor.note_step()
        elif modified_ns is not None:
            log.warning("chunk %d is corrupt in %s", index, self._folder.path)
            self._corrupt[index] = modified_ns
            # Otherwise the file could keep a sender waiting for room.
            if self.hop.settings.delete_stored:
                with suppress(OSError):
                    self._folder.chunk_path(index).unlink()
        return chunk_data

    def _read_end(self) -> None:
        """Take the stream's end once no chunk is unread, and name the missing chunks as gaps."""
        header = self._account.header
        try:
            end = self._folder.read_message(END_FILE, End, header)
            damage = f"{self._folder.path / END_FILE} is missing"
        except MalformedError as error:
            end, damage = None, str(error)
        self._list_folder()  # The listing comes after the end, so that no chunk is missed.
        if self._unread() or not self._has_end():
            return
        if end is None:
            log.warning("%s", damage)
            end = self._copies.end(header) or infer_end(header, self._n_chunks_read, damage)
        self._account.end = end
        missing = self._account.missing or NO_CHUNKS
        corrupt = ChunkSet.of(*self._corrupt)
        remedy = f"{self._folder.path}: start its sender again, and then this run"
        causes = {"corrupt in": missing & corrupt, "deleted from": missing - corrupt}
        gaps = [
            Gap(chunks.ranges(), f"{cause} {remedy}") for cause, chunks in causes.items() if chunks
        ]
        self._account.end = End(end.n_chunks, end.n_samples, [*end.gaps, *gaps], end.reason)

    def _modified_ns(self, index: int) -> int | None:
        with suppress(OSError):
            return self._folder.chunk_path(index).stat().st_mtime_ns
        return None

    def _pause(self, seconds: float) -> None:
        self._stop.wait(seconds=seconds)
        self._monitor.check(read_manifest(self._folder.path))

    def _send_ack(self, index: int) -> None:
        self._delete_stored(ChunkSet.of(index))

    def _delete_stored(self, chunks: ChunkSet, *, is_final: bool = False) -> None:
        """Under `delete_stored`, update the receipt and delete the durable ones of `chunks`."""
        if not (self.hop.settings.delete_stored and self._has_header):
            return
        with self._account_lock:
            resume = self._account.resume()
            try:
                self._folder.delete_stored(chunks, Receipt(resume.have, resume.waiting, is_final))
            except OSError as error:  # The next ack tries again.
                if not self._has_warned:
                    log.warning("cannot delete what is stored in %s: %s", self._folder.path, error)
                self._has_warned = True

    def _send_done(self, failure: str | None) -> None:
        """Under `delete_stored`, leave a final receipt and remove the folder."""
        if not self.hop.settings.delete_stored or not (self._has_header or self._find_header()):
            return
        self._delete_stored(self._folder.list_chunks(), is_final=True)
        deadline = time.monotonic() + self.hop.settings.dead_after_s
        while not self._remove_folder() and time.monotonic() < deadline:
            self._stop.wait(seconds=POLL_INTERVAL_S)
        self._has_header = False

    def _remove_folder(self) -> bool:
        """Remove the folder. Return False if that has to wait until the sender has left."""
        try:
            if not self._has_end():
                return False
            with locked(self._folder.path, ""):
                shutil.rmtree(self._folder.path)
        except InputError:
            return False
        except OSError as error:
            log.warning("cannot remove %s: %s", self._folder.path, error)
        return True
