"""Writes a stream file. A chunk counts as acked once it is on the disk."""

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
from delta.transport.files.manifest import Manifest, beating, read_manifest, write_manifest
from delta.transport.files.sender import FolderSender
from delta.transport.outages import KilledError, OutageError
from delta.transport.sender import ChunkSupplier

log = logging.getLogger(__name__)


class BpSender(FolderSender):
    """The sender of the engines BP5 and BP4."""

    def _open(self) -> None:
        engines = EnginePool(self.hop, self._stop, self._affinity, self._helper_pool)
        self._engines = self._resources.enter_context(closing(engines))
        super()._open()

    def _write_stream(self, header: Header, supply: ChunkSupplier) -> None:
        while not self._try_a_segment(header, supply):
            self.reconnect.check()

    def _try_a_segment(self, header: Header, supply: ChunkSupplier) -> bool:
        try:
            self._add_segment(header, supply)
        except KilledError as error:
            self.reconnect.lose(error)
            return False
        return True

    def _add_segment(self, header: Header, supply: ChunkSupplier) -> None:
        remove_partial_files(self.hop.file)
        number = (read_manifest(self.hop.file) or Manifest()).n_segments
        has_end = self._take_stock(header, number)
        supply.resume(self.delivery.have)
        wanted = messages.expected_chunks(header, None)
        if has_end and wanted is not None and not wanted - self.delivery.have:
            log.info("%s holds the whole stream already", self.hop.file)
            return
        write_manifest(self.hop.file, number)
        if number:  # a sender that was killed may have begun it
            shutil.rmtree(segment_path(self.hop.file, number), ignore_errors=True)
        with self._engines.fresh() as engine:
            engine.open(write=True, file=segment_path(self.hop.file, number))
            engine.reply(self._stop)
            self._write(engine, header)
            with beating(self.hop.file, number + 1):
                self._write_chunks(engine, supply)
                engine.close_stream()
                sync_tree(self.hop.file)

    def _take_stock(self, header: Header, n_segments: int) -> bool:
        """Finds the sound chunks that earlier senders wrote, and whether one wrote the end."""
        has_end, self.delivery.have = False, NO_CHUNKS
        for number in range(n_segments):
            try:
                segment = segment_path(self.hop.file, number)
                for step in filter(None, read_segment(self._engines, segment, self._stop, _yes)):
                    match step[0]:
                        case Header(identity=identity) if identity != header.identity:
                            raise self._in_the_way()
                        case ChunkMeta() as chunk if ChunkData.unpack(header, chunk, step[1]):
                            self.delivery.have |= ChunkSet.of(chunk.index)
                        case End():
                            has_end = number == n_segments - 1
            except (OutageError, MalformedError) as error:
                log.warning("the rest of %s is written again: %s", self.hop.file, error)
        return has_end

    def _write_chunks(self, engine: Engine, supply: ChunkSupplier) -> None:
        self._packer.restart()
        while not isinstance(step := self._next_step(supply, self.delivery.have), End):
            packed = self._packer.pack(step)
            self._write(engine, packed.chunk, packed.payload)
            self._record_delivery(supply, step, packed)
        self._write(engine, step)

    def _write(self, engine: Engine, message: Message, payload: Bytes | None = None) -> None:
        engine.start_put(messages.encode(message), payload)
        engine.reply(None)
        sync_tree(self.hop.file)  # ADIOS2 never does


def _yes() -> bool:
    return True
