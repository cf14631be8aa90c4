"""The sender of the engines BP5 and BP4. A chunk counts as acked once it is on the disk."""

import logging
import shutil
from contextlib import closing, suppress

from delta.errors import StoppedError
from delta.model import messages
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, ChunkMeta, End, Header, Message
from delta.model.stored_messages import encode_stored
from delta.runtime.files import remove_partial_files, sync_tree
from delta.transport.adios.engine import Bytes, Engine, step_timeout_s
from delta.transport.adios.pool import EnginePool
from delta.transport.files.bp_segments import SegmentReader, count_segments, segment_path
from delta.transport.files.manifest import heartbeat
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
        folder = self.hop.folder
        remove_partial_files(folder)
        number = count_segments(folder)
        earlier = self._copies.header() or (self._first_header() if number else None)
        self._require_same_stream(earlier, header)
        with heartbeat(folder, number):
            self._copies.remove_end()
            # The copy vouches for every segment, so it must not cover one of an unknown stream.
            if earlier:
                self._copies.write_header(header)
            end = self._scan_existing(header, number, is_known=earlier is not None)
        supplier.resume(self.delivery.have)
        wanted = messages.expected_chunks(header, None)
        if end and wanted is not None and not wanted - self.delivery.have:
            log.info("%s holds the whole stream already", folder)
            self._copies.write_end(end)
            return
        if number:  # A sender that was killed may have begun this segment.
            shutil.rmtree(segment_path(folder, number), ignore_errors=True)
        with self._engines.acquire() as engine:
            engine.open(write=True, file=segment_path(folder, number))
            engine.await_file(self._stop, f"opening {folder}", self._write_limit_s(header))
            engine.await_reply(self._stop)
            if not number:  # Not before now, because ADIOS2 2.12 empties the folder that it opens.
                self._copies.write_header(header)
            self._write(engine, header, header)
            with heartbeat(folder, number + 1):
                end = self._write_chunks(engine, header, supplier)
                engine.close_stream(self._stop, self._write_limit_s(header))
                sync_tree(folder)
                self._copies.write_end(end)

    def _first_header(self) -> Header | None:
        """Return the header in the first segment, or None if it cannot be read."""
        reader = SegmentReader(self._engines, self.hop.folder, self._stop, None)
        with closing(reader.steps(lambda: True)) as steps:
            message, _ = next(steps, None) or (None, None)
        return message if isinstance(message, Header) else None

    def _scan_existing(self, header: Header, n_segments: int, *, is_known: bool) -> End | None:
        """Find the intact chunks in earlier segments, and return the last one's end if it has one.

        Unless the folder `is_known` to hold this stream, only the chunks after a header count.
        """
        end = None
        self.delivery.have = NO_CHUNKS
        for number in range(n_segments):
            end = None
            segment = segment_path(self.hop.folder, number)
            reader = SegmentReader(self._engines, segment, self._stop, header if is_known else None)
            for message, payload in filter(None, reader.steps(lambda: True)):
                match message:
                    case Header():
                        self._require_same_stream(message, header)
                        is_known = True
                    case ChunkMeta() if ChunkData.unpack(header, message, payload):
                        if header.contradicts(message):
                            raise self._occupied_error()
                        self.delivery.have |= ChunkSet.of(message.index)
                    case End():
                        end = message
        return end

    def _write_chunks(self, engine: Engine, header: Header, supplier: ChunkSupplier) -> End:
        """Write the missing chunks and the stream's end, and return that end."""
        self._packer.restart()
        while not isinstance(step := self._next_step(supplier, self.delivery.have), End):
            packed = self._packer.pack(step)
            self._write(engine, header, packed.chunk, packed.payload)
            self._record_delivery(supplier, step, packed)
        self._write(engine, header, step)
        return step

    def _write(
        self, engine: Engine, header: Header, message: Message, payload: Bytes | None = None
    ) -> None:
        engine.start_put(encode_stored(message), payload)
        try:
            engine.await_file(
                self._stop, f"a step of {self.hop.folder}", self._write_limit_s(header)
            )
        except StoppedError:  # A step that is under way gets a moment, so that it is not cut off.
            with suppress(OutageError):
                engine.await_reply(None, self.hop.settings.dead_after_s)
                sync_tree(self.hop.folder)
            raise
        engine.await_reply(None)
        sync_tree(self.hop.folder)  # ADIOS2 never syncs its files.

    def _write_limit_s(self, header: Header) -> float | None:
        """Return how long a write may take. A stalled disk is awaited as a lost receiver is."""
        redial_s = self.hop.settings.redial_s
        return None if redial_s is None else redial_s + step_timeout_s(self.hop, header)
