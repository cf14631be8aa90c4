"""Keeps what a receiver takes, and makes one HDF5 file of it at the end.

HDF5 does not survive a kill while it is written, so until then the chunks lie in a spool.
"""

import logging
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from delta.errors import InputError, StoreError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End, Header
from delta.runtime.files import partial_paths, require_writable_folder
from delta.runtime.stop import Stop
from delta.transport.compression.blosc import Compressor
from delta.transport.spool import Spool

log = logging.getLogger(__name__)


class Archiver:
    def __init__(self, path: Path, key: str, compressor: Compressor) -> None:
        from delta.sources.files.archive import (  # h5py is slow to import
            archive_contents,
            is_archive,
        )

        require_writable_folder(path.parent, key)
        self._path, self._key, self._compressor = path, key, compressor
        if path.exists() and not is_archive(path):
            raise self._in_the_way(path)
        self._identity: str | None = None
        self._assembled = NO_CHUNKS
        if path.exists():
            self._identity, self._assembled = archive_contents(path)
        self._parts = Spool(path.with_name(f"{path.name}.parts"), key)

    @property
    def chunks(self) -> ChunkSet:
        return self._parts.chunks if self._parts.header else self._assembled

    def begin(self, header: Header) -> None:
        if self._identity not in (None, header.identity):
            raise self._in_the_way(self._path)
        if self._parts.header and self._parts.header.identity != header.identity:
            raise self._in_the_way(self._parts.folder)
        self._header = header

    def put(self, chunk_data: ChunkData) -> None:
        if chunk_data.chunk.index in self.chunks:
            return
        if self._parts.header is None:
            self._parts.begin(self._header)
        self._parts.put(chunk_data)

    def assemble(self, end: End | None, stop: Stop) -> None:
        from delta.sources.files.archive import write_archive

        def read(index: int) -> NDArray[Any]:
            stop.check()
            chunk_data = parts.get(index)
            if not (chunk_data := chunk_data and self._compressor.expand(self._header, chunk_data)):
                raise StoreError(f"chunk {index} is corrupt in {parts.folder}: send it again")
            return chunk_data.samples

        parts, header = self._parts, self._header
        if end and header.timebase.is_live:
            header = header.with_length(end.n_samples)
        if parts.chunks - self._assembled:
            try:
                for leftover in partial_paths(self._path):
                    leftover.unlink()
                write_archive(self._path, header, parts.chunks, read)
            except (OSError, RuntimeError) as error:  # HDF5's own are of both kinds
                raise StoreError(
                    f"cannot write {self._path} ({error}): mend that, and start again"
                ) from None
            self._assembled = parts.chunks
            log.info("archived %s in %s", parts.chunks, self._path)
        # A file may yet give what it could not this time.
        if header.timebase.is_live or len(self.chunks) == header.timebase.n_chunks:
            parts.remove()

    def close(self) -> None:
        self._parts.close()

    def _in_the_way(self, path: Path) -> InputError:
        return InputError(f"{path} holds other samples: move it, or change {self._key}")
