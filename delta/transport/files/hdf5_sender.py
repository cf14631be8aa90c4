"""Writes HDF5 steps. A chunk counts as acked once it is on the disk."""

import errno
import logging

from delta.errors import LinkError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End, Header, MalformedError
from delta.runtime.files import remove_partial_files
from delta.transport.files.hdf5_folder import END, HEADER, RECEIPT, Receipt, StepFolder
from delta.transport.files.manifest import beating
from delta.transport.files.sender import FolderSender
from delta.transport.sender import ChunkSupplier

log = logging.getLogger(__name__)

LOOK_FOR_ROOM_EVERY_S = 0.02


class Hdf5Sender(FolderSender):
    _has_waited = False

    def _write_stream(self, header: Header, supply: ChunkSupplier) -> None:
        self._folder, self._supply = StepFolder(self.hop.file), supply
        self._take_stock(header)
        with beating(self.hop.file, n_segments=1):
            self._folder.write(header, header)
            supply.resume(self._covered())
            while not isinstance(step := self._next_step(supply, self._covered()), End):
                packed = self._packer.pack(step)
                self._write_when_there_is_room(header, packed)
                self._held |= ChunkSet.of(step.chunk.index)
                self._record_delivery(supply, step, packed)
            self._write_when_there_is_room(header, step)

    def _take_stock(self, header: Header) -> None:
        folder = self._folder
        try:
            earlier = folder.read_message(HEADER)
        except MalformedError as error:  # each chunk says whose it is
            log.warning("it is written again: %s", error)
            earlier = None
        if isinstance(earlier, Header) and earlier.identity != header.identity:
            raise self._in_the_way()
        remove_partial_files(folder.path)
        (folder.path / END).unlink(missing_ok=True)  # its gaps may be filled this time
        if folder.read_receipt().is_final or not self.hop.settings.delete_stored:
            (folder.path / RECEIPT).unlink(missing_ok=True)  # the next receiver is another
        self._held, self._receipt = NO_CHUNKS, Receipt()
        for index in folder.list_chunks():
            self._stop.check()
            if folder.read_chunk(header, index):
                self._held |= ChunkSet.of(index)

    def _covered(self) -> ChunkSet:
        """What is in the folder, or has been stored from it."""
        if self.hop.settings.delete_stored:
            self._receipt = self._folder.read_receipt()
        self.delivery.have = self._held | ChunkSet.from_ranges(self._receipt.have)
        return self.delivery.have

    def _write_when_there_is_room(self, header: Header, step: ChunkData | End) -> None:
        deletes = self.hop.settings.delete_stored
        room = self.hop.max_bytes // header.max_chunk_bytes
        while True:
            n_held, why = len(self._held), "it has reached spool.max_gb"
            if (
                isinstance(step, End)
                or not deletes
                or n_held < max(room, self._receipt.waiting + 1)
            ):
                try:
                    return self._folder.write(header, step)
                except OSError as error:
                    if not (deletes and n_held and error.errno in (errno.ENOSPC, errno.EDQUOT)):
                        raise
                    if n_held <= self._receipt.waiting:
                        raise LinkError(
                            f"{self.hop.file} has no room for the {self._receipt.waiting + 1} "
                            f"chunks that its receiver needs at once: change {self.hop.key}.path"
                        ) from None
                    why = "its disk is full"
            self._held &= self._folder.list_chunks()
            self._covered()  # afterwards, since a step goes only once it is in the receipt
            if len(self._held) < n_held:
                continue
            if not self._has_waited:
                self._has_waited = True
                log.info("waiting for chunks in %s to be stored, since %s", self.hop.file, why)
            self._stop.wait(seconds=LOOK_FOR_ROOM_EVERY_S)
