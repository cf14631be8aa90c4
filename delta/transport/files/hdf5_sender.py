"""The sender of the engine HDF5. A chunk counts as acked once it is on the disk."""

import errno
import logging

from delta.errors import LinkError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End, Header, MalformedError
from delta.runtime.files import remove_partial_files
from delta.transport.files.hdf5_folder import (
    END_FILE,
    HEADER_FILE,
    RECEIPT_FILE,
    Receipt,
    StepFolder,
)
from delta.transport.files.manifest import heartbeat
from delta.transport.files.sender import FolderSender
from delta.transport.sender import ChunkSupplier

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.02


class Hdf5Sender(FolderSender):
    """Writes an HDF5 file for each step. With `delete_stored`, it waits for room."""

    _has_waited = False

    def _write_stream(self, header: Header, supplier: ChunkSupplier) -> None:
        self._folder = StepFolder(self.hop.folder)
        self._supplier = supplier
        self._scan_existing(header)
        with heartbeat(self.hop.folder, n_segments=1):
            self._folder.write(header, header)
            self._copies.write_header(header)
            supplier.resume(self._refresh_delivered())
            while not isinstance(step := self._next_step(supplier, self._refresh_delivered()), End):
                packed = self._packer.pack(step)
                self._write_when_there_is_room(header, packed)
                self._in_folder |= ChunkSet.of(step.chunk.index)
                self._record_delivery(supplier, step, packed)
            self._write_when_there_is_room(header, step)
            self._copies.write_end(step)

    def _scan_existing(self, header: Header) -> None:
        """Find the intact chunks that an earlier sender wrote, and remove what is out of date."""
        folder = self._folder
        try:
            earlier = folder.read_message(HEADER_FILE, Header)
        except MalformedError as error:
            # Going on is safe, because each chunk's file names its stream too.
            log.warning("%s, and is written again", error)
            earlier = None
        self._require_same_stream(earlier or self._copies.header(), header)
        remove_partial_files(folder.path)
        # The gaps that the old end names may be filled this time.
        self._copies.remove_end()
        (folder.path / END_FILE).unlink(missing_ok=True)
        if folder.read_receipt().is_final or not self.hop.settings.delete_stored:
            # The receipt says nothing about the next receiver.
            (folder.path / RECEIPT_FILE).unlink(missing_ok=True)
        self._in_folder = NO_CHUNKS
        self._receipt = Receipt()
        for index in folder.list_chunks():
            self._stop.check()
            if chunk_data := folder.read_chunk(header, index):
                if header.contradicts(chunk_data.chunk):
                    raise self._occupied_error()
                self._in_folder |= ChunkSet.of(index)

    def _refresh_delivered(self) -> ChunkSet:
        """Return the chunks that are in the folder, or that the receipt lists as stored."""
        if self.hop.settings.delete_stored:
            self._receipt = self._folder.read_receipt()
        self.delivery.have = self._in_folder | ChunkSet.from_ranges(self._receipt.have)
        return self.delivery.have

    def _write_when_there_is_room(self, header: Header, step: ChunkData | End) -> None:
        """Write a step. Under `delete_stored`, wait while the folder or its disk is full."""
        deletes = self.hop.settings.delete_stored
        max_chunks = self.hop.max_bytes // header.max_chunk_bytes
        while True:
            n_in_folder = len(self._in_folder)
            reason = "it has reached spool.max_gb"
            if (
                isinstance(step, End)
                or not deletes
                or n_in_folder < max(max_chunks, self._receipt.waiting + 1)
            ):
                try:
                    return self._folder.write(header, step)
                except OSError as error:
                    if not (
                        deletes and n_in_folder and error.errno in (errno.ENOSPC, errno.EDQUOT)
                    ):
                        raise
                    if n_in_folder <= self._receipt.waiting:
                        raise LinkError(
                            f"{self.hop.folder} has no room for the {self._receipt.waiting + 1} "
                            f"chunks that its receiver needs at once: change {self.hop.key}.path"
                        ) from None
                    reason = "its disk is full"
            self._in_folder &= self._folder.list_chunks()
            # This comes after the listing, because a chunk is in the receipt before it is deleted.
            self._refresh_delivered()
            if len(self._in_folder) < n_in_folder:
                continue
            if not self._has_waited:
                self._has_waited = True
                log.info("waiting for chunks in %s to be stored, since %s", self.hop.folder, reason)
            self._stop.wait(seconds=POLL_INTERVAL_S)
