"""The sender of the engines BP5 and BP4. A chunk counts as acked once it is on the disk."""

import logging
import shutil
from contextlib import closing

from delta.model import messages
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, ChunkMeta, End, Header, MalformedError, Message
from delta.runtime.files import remove_partial_files, sync_tree
from delta.transport.adios.engine import Bytes, Engine
from delta.transport.adios.pool import EnginePool
from delta.transport.files.bp_segments import read_segment, segment_path
from delta.transport.files.manifest import Manifest, heartbeat, read_manifest, write_manifest
from delta.transport.files.sender import FolderSender
from delta.transport.outages import HelperKilledError, OutageError
from delta.transport.sender import ChunkSupplier

log = logging.getLogger(__name__)


class BpSender(FolderSender):
    """Writes ADIOS2's BP files, and adds a new segment each time that it starts."""

    def _open(self) -> None:
        engines = EnginePool(self.hop, self._stop, self._affinity, self._helper_pool)
        self._engines = self._resources.enter_context(closing(engines))
        super()._open()

    def _write_stream(self, header: Header, supplier: ChunkSupplier) -> None:
        while not self._try_segment(header, supplier):
            self.reconnect.check()

    def _try_segment(self, header: Header, supplier: ChunkSupplier) -> bool:
        """Write a segment. Return False if the helper process was killed meanwhile."""
        try:
            self._add_segment(header, supplier)
        except HelperKilledError as error:
            self.reconnect.note_outage(error)
            return False
        return True

    def _add_segment(self, header: Header, supplier: ChunkSupplier) -> None:
        """Write the chunks that the earlier segments lack into a new segment."""
        remove_partial_files(self.hop.folder)
        number = (read_manifest(self.hop.folder) or Manifest()).n_segments
        has_end = self._scan_existing(header, number)
        supplier.resume(self.delivery.have)
        wanted = messages.expected_chunks(header, None)
        if has_end and wanted is not None and not wanted - self.delivery.have:
            log.info("%s holds the whole stream already", self.hop.folder)
            return
        write_manifest(self.hop.folder, number)
        if number:  # A sender that was killed may have begun this segment.
            shutil.rmtree(segment_path(self.hop.folder, number), ignore_errors=True)
        with self._engines.acquire() as engine:
            engine.open(write=True, file=segment_path(self.hop.folder, number))
            engine.await_reply(self._stop)
            self._write(engine, header)
            with heartbeat(self.hop.folder, number + 1):
                self._write_chunks(engine, supplier)
                engine.close_stream()
                sync_tree(self.hop.folder)

    def _scan_existing(self, header: Header, n_segments: int) -> bool:
        """Find the intact chunks in earlier segments, and return whether the last has the end."""
        has_end = False
        self.delivery.have = NO_CHUNKS
        for number in range(n_segments):
            try:
                segment = segment_path(self.hop.folder, number)
                steps = read_segment(self._engines, segment, self._stop, lambda: True)
                for message, payload in filter(None, steps):
                    match message:
                        case Header() if not header.is_same_source(message):
                            raise self._occupied_error()
                        case ChunkMeta() as chunk if ChunkData.unpack(header, chunk, payload):
                            if header.contradicts(chunk):
                                raise self._occupied_error()
                            self.delivery.have |= ChunkSet.of(chunk.index)
                        case End():
                            has_end = number == n_segments - 1
            except (OutageError, MalformedError) as error:
                log.warning("the rest of %s is written again: %s", self.hop.folder, error)
        return has_end

    def _write_chunks(self, engine: Engine, supplier: ChunkSupplier) -> None:
        self._packer.restart()
        while not isinstance(step := self._next_step(supplier, self.delivery.have), End):
            packed = self._packer.pack(step)
            self._write(engine, packed.chunk, packed.payload)
            self._record_delivery(supplier, step, packed)
        self._write(engine, step)

    def _write(self, engine: Engine, message: Message, payload: Bytes | None = None) -> None:
        engine.start_put(messages.encode(message), payload)
        engine.await_reply(None)
        sync_tree(self.hop.folder)  # ADIOS2 never syncs its files.
