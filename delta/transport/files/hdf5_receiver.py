"""Reads HDF5 steps as they appear, and with `delete_stored` removes each once it is acked."""

import logging
import shutil
import time
from contextlib import suppress

from delta.errors import InputError, LinkError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End, Gap
from delta.runtime.files import locked, require_expanded
from delta.transport.files.hdf5_folder import END, HEADER, Receipt, StepFolder
from delta.transport.files.manifest import Pulse, read_manifest
from delta.transport.receiver import Receiver

log = logging.getLogger(__name__)

LOOK_EVERY_S, LIST_EVERY_S = 0.005, 0.25


class Hdf5Receiver(Receiver):
    _has_header = _has_tidied = _has_warned = False

    def resync(self) -> None:
        self._has_tidied = False

    def _open(self) -> None:
        require_expanded(self.hop.file.parent, f"{self.hop.key}.path")
        self._folder, self._pulse = StepFolder(self.hop.file), Pulse(self.hop, self.reconnect)
        self._listed, self._listed_at = NO_CHUNKS, 0.0
        self._next = 0
        self._corrupt: dict[int, int] = {}  # each one's stamp, which tells it from a new file

    def _receive(self) -> ChunkData | None:
        if not self._has_header:
            if not self._find_header():
                self._pause(LIST_EVERY_S / 5)
            return None
        if not self._has_tidied:
            self._has_tidied = True
            self._delete_stored(self._folder.list_chunks())
            self._listed_at = 0.0
        # A long folder is slow to list, and the next chunk is mostly the one to come.
        if time.monotonic() - self._listed_at > LIST_EVERY_S and not self._unread():
            self._list()
        if self._folder.chunk_path(self._next).exists():
            self._listed |= ChunkSet.of(self._next)
        if unread := self._unread():
            return self._read(unread.first)
        if (self._folder.path / END).exists():
            self._look_at_the_end()
        else:
            self._pause(LOOK_EVERY_S)
        return None

    def _find_header(self) -> bool:
        if (message := self._folder.read_message(HEADER)) is not None:
            self._accept_header(message)
            log.info("reading %s", self._folder.path)
            self._has_header, self._has_tidied = True, False
        return self._has_header

    def _list(self) -> None:
        self._listed, self._listed_at = self._folder.list_chunks(), time.monotonic()
        self._delete_stored(self._listed)  # a sender may have written some twice

    def _unread(self) -> ChunkSet:
        rotten = (index for index, stamp in self._corrupt.items() if self._stamp(index) == stamp)
        return self._account.not_received(self._listed) - ChunkSet.of(*rotten)

    def _read(self, index: int) -> ChunkData | None:
        stamp, self._next = self._stamp(index), index + 1
        self._listed -= ChunkSet.of(index)
        chunk_data = self._folder.read_chunk(self._account.header, index)
        if chunk_data := chunk_data and self._decompress(chunk_data):
            self._corrupt.pop(index, None)
            self._pulse.note_step()
        elif stamp is not None:
            log.warning("chunk %d is corrupt in %s", index, self._folder.path)
            self._corrupt[index] = stamp
            if self.hop.settings.delete_stored:  # or it would keep a sender waiting for its room
                with suppress(OSError):
                    self._folder.chunk_path(index).unlink()
        return chunk_data

    def _look_at_the_end(self) -> None:
        end = self._folder.read_message(END)
        self._list()  # afterwards, so that no chunk is missed
        if end is None or self._unread():
            return
        if not (isinstance(end, End) and end.fits(self._account.header.timebase)):
            raise LinkError(f"{self._folder.path / END} does not fit: start its sender again")
        self._account.end = end
        missing, rotten = self._account.missing or NO_CHUNKS, ChunkSet.of(*self._corrupt)
        remedy = f"{self._folder.path}: start its sender again, and then this run"
        causes = {"corrupt in": missing & rotten, "deleted from": missing - rotten}
        gaps = [Gap(chunks.ranges(), f"{why} {remedy}") for why, chunks in causes.items() if chunks]
        self._account.end = End(end.n_chunks, end.n_samples, [*end.gaps, *gaps], end.reason)

    def _stamp(self, index: int) -> int | None:
        with suppress(OSError):
            return self._folder.chunk_path(index).stat().st_mtime_ns
        return None

    def _pause(self, seconds: float) -> None:
        self._stop.wait(seconds=seconds)
        self._pulse.feel(read_manifest(self._folder.path))

    def _send_ack(self, index: int) -> None:
        self._delete_stored(ChunkSet.of(index))

    def _delete_stored(self, chunks: ChunkSet, *, is_final: bool = False) -> None:
        if not (self.hop.settings.delete_stored and self._has_header):
            return
        with self._account_lock:
            resume = self._account.resume()
            try:
                self._folder.delete_stored(chunks, Receipt(resume.have, resume.waiting, is_final))
            except OSError as error:  # it is tried again with the next
                if not self._has_warned:
                    log.warning("cannot delete what is stored in %s: %s", self._folder.path, error)
                self._has_warned = True

    def _send_done(self, failure: str | None) -> None:
        if not self.hop.settings.delete_stored or not (self._has_header or self._find_header()):
            return
        self._delete_stored(self._folder.list_chunks(), is_final=True)
        deadline = time.monotonic() + self.hop.settings.dead_after_s
        while not self._remove_folder() and time.monotonic() < deadline:
            self._stop.wait(seconds=LOOK_EVERY_S)
        self._has_header = False

    def _remove_folder(self) -> bool:
        """Only once its sender has left."""
        try:
            if not (self._folder.path / END).exists():
                return False
            with locked(self._folder.path, ""):
                shutil.rmtree(self._folder.path)
        except InputError:
            return False
        except OSError as error:
            log.warning("cannot remove %s: %s", self._folder.path, error)
        return True
