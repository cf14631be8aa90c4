"""Keeps the chunks that a receiver gets, and writes them as one HDF5 file at the end.

An HDF5 file does not survive a kill while it is written, so until then the chunks are in a spool.
"""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from delta.errors import InputError, StoreError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End, Header
from delta.runtime.files import partial_paths, require_writable_folder
from delta.runtime.stop import Stop
from delta.sources.base import reading
from delta.transport.compression.blosc import Compressor
from delta.transport.spool import Spool

if TYPE_CHECKING:
    from delta.sources.files.archive_reader import ArchiveReader

log = logging.getLogger(__name__)


class Archiver:
    """The writer of a hop's `archive` at `path`. Error messages name the setting `key`."""

    def __init__(self, path: Path, key: str, compressor: Compressor) -> None:
        # This is imported late, because h5py is slow to import.
        from delta.sources.files.archive import is_archive

        require_writable_folder(path.parent, key)
        self._path = path
        self._key = key
        self._compressor = compressor
        if path.exists() and not is_archive(path):
            raise InputError(f"{path} is no archive, or is damaged: move it, or change {key}")
        self._archived_header: Header | None = None
        self._assembled = NO_CHUNKS
        if path.exists():
            self._check_existing()
        self._parts = Spool(path.with_name(f"{path.name}.parts"), key)

    @property
    def chunks(self) -> ChunkSet:
        """The chunks that are durable, in the spool or intact in the finished file."""
        return self._parts.chunks | self._assembled

    def begin(self, header: Header) -> None:
        """Take the stream's header, or raise InputError if the archive holds another stream."""
        if self._archived_header and not self._archived_header.is_same_source(header):
            raise self._occupied_error(self._path)
        if self._parts.header and not self._parts.header.is_same_source(header):
            raise self._occupied_error(self._parts.folder)
        self._header = header

    def put(self, chunk_data: ChunkData) -> None:
        """Write a chunk to the spool, unless the archive has it already."""
        if chunk_data.chunk.index in self.chunks:
            return
        if self._parts.header is None:
            self._parts.begin(self._header)
        self._parts.put(chunk_data)

    def assemble(self, end: End | None, stop: Stop) -> None:
        """Write the HDF5 file anew if there are new chunks, and remove the spool if it is whole."""
        from delta.sources.files.archive import write_archive

        def read(index: int) -> NDArray[Any]:
            stop.check()
            if earlier and index in self._assembled:
                return earlier.read_chunk(index)
            spooled = parts.get(index)
            chunk_data = spooled and self._compressor.decompress(self._header, spooled)
            if not chunk_data:
                raise StoreError(f"chunk {index} is corrupt in {parts.folder}: send it again")
            return chunk_data.samples

        parts = self._parts
        header = self._header
        if end and header.timebase.is_live:
            header = header.with_length(end.n_samples)
        if parts.chunks - self._assembled:
            try:
                for partial_file in partial_paths(self._path):
                    partial_file.unlink()
                with ExitStack() as resources:
                    earlier = self._open_existing(resources) if self._assembled else None
                    write_archive(self._path, header, self.chunks, read)
            except (OSError, RuntimeError) as error:  # h5py raises both kinds.
                raise StoreError(
                    f"cannot write {self._path} ({error}): mend that, and start again"
                ) from None
            self._assembled = self.chunks
            log.info("archived %s in %s", self.chunks, self._path)
        # The spool stays if a recorded shot has gaps, because a later attempt may fill them.
        if header.timebase.is_live or len(self.chunks) == header.timebase.n_chunks:
            parts.remove()

    def close(self) -> None:
        """Release the lock on the spool."""
        self._parts.close()

    def _check_existing(self) -> None:
        """Find the intact chunks in the finished file. The others are then received again."""
        with ExitStack() as resources, reading(str(self._path)):
            archive = self._open_existing(resources)
            self._archived_header = archive.header
            for index in archive.chunks:
                try:
                    archive.read_chunk(index)
                except InputError:
                    log.warning("chunk %d is corrupt in the archive %s", index, self._path)
                else:
                    self._assembled |= ChunkSet.of(index)

    def _open_existing(self, resources: ExitStack) -> "ArchiveReader":
        from delta.runtime.hdf5 import read_hdf5
        from delta.sources.files.archive_reader import ArchiveReader

        return ArchiveReader(resources.enter_context(read_hdf5(self._path)))

    def _occupied_error(self, path: Path) -> InputError:
        return InputError(f"{path} holds other samples: move it, or change {self._key}")
