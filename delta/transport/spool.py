"""A folder that keeps chunks on disk until they are acked. docs/stream.md describes it."""

import errno
import logging
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import cast

import numpy as np
from msgspec.structs import replace

from delta.errors import InputError, LinkError, StoreError
from delta.model import messages
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.formatting import format_bytes
from delta.model.messages import ChunkData, ChunkMeta, Codec, Compressed, End, Gap, Header, Message
from delta.runtime.files import (
    locked,
    make_folder,
    remove_if_empty,
    remove_partial_files,
    require_writable_folder,
    write_durably,
)

log = logging.getLogger(__name__)

# These are the names of the files in the folder.
HEADER = "header.json"
END = "end.json"
CHUNK_FILE = re.compile(r"(\d{6})-([0-9a-f]{16})(?:-(\d{1,9})-(lz4|zstd)-([0-9a-f]{16}))?\.samples")


class SpoolFullError(StoreError):
    """The spool has reached its size limit, or its disk is full."""


class Spool:
    """A folder with a stream's header, its end, and a file for each chunk, all durably written.

    One thread may put while another gets and discards.

    Attributes
    ----------
    chunks, nbytes
        The chunks that are in the folder, and their total size.
    corrupt
        The chunks that were discarded because the disk had damaged them.
    min_chunks
        How many chunks the spool takes even if they exceed `max_bytes`.
    """

    def __init__(self, folder: Path, key: str, max_bytes: float = float("inf")) -> None:
        """Open the spool in `folder`, which the setting `key` names. Only `begin` creates it."""
        require_writable_folder(folder, key)
        self.folder = folder
        self._key = key
        self._max_bytes = max_bytes
        self.min_chunks = 1
        self.header: Header | None = None
        self.end: End | None = None
        self.chunks = NO_CHUNKS
        self.corrupt = NO_CHUNKS
        self.nbytes = 0
        self._files: dict[int, tuple[str, int]] = {}  # It has each chunk's file name and size.
        self._lock = threading.Lock()
        with ExitStack() as self._folder_lock, self._translating_errors():
            if (folder / HEADER).exists():
                self._open()
            self._folder_lock = self._folder_lock.pop_all()

    def begin(self, header: Header) -> None:
        """Create and lock the folder, and write the stream's header into it."""
        with self._translating_errors():
            make_folder(self.folder)
            self._lock_folder()
            self._delete_leftovers()
            write_durably(self.folder / HEADER, messages.encode(header))
        self.header = header

    def put(self, chunk_data: ChunkData) -> None:
        """Write a chunk unless it is there already. Raise SpoolFullError if it does not fit."""
        index = chunk_data.chunk.index
        nbytes = chunk_data.samples.nbytes
        if index in self.chunks:
            return
        if len(self.chunks) >= self.min_chunks and self.nbytes + nbytes > self._max_bytes:
            raise SpoolFullError(
                f"the spool {self.folder} has reached {format_bytes(self._max_bytes)}: "
                "raise spool.max_gb"
            )
        name = _file_name(chunk_data.chunk)
        with self._translating_errors():
            write_durably(self.folder / name, chunk_data.payload.data)
        with self._lock:
            self._files[index] = name, nbytes
            self.chunks = self.chunks | ChunkSet.of(index)
            self.nbytes = self.nbytes + nbytes

    def get(self, index: int) -> ChunkData | None:
        """Read a chunk. Return None if it is absent, or is corrupt and has now been discarded."""
        header = self.header
        (name, nbytes) = self._files.get(index, (None, 0))
        if header is None or name is None:
            return None
        chunk_data = None
        with self._translating_errors(), suppress(FileNotFoundError):
            payload = np.fromfile(
                self.folder / name, np.uint8, min(nbytes, messages.MAX_CHUNK_BYTES)
            )
            chunk_data = ChunkData.unpack(header, _parse_file_name(name, nbytes, header), payload)
        if chunk_data is None and index in self.chunks:
            log.warning("chunk %d is corrupt in the spool %s", index, self.folder)
            self.discard(ChunkSet.of(index))
            self.corrupt |= ChunkSet.of(index)
        return chunk_data

    def end_with_gaps(self, end: End, covered: ChunkSet, reason_if_absent: str) -> End:
        """Return `end` with a gap, and its reason, for every chunk that is not in `covered`."""
        missing = ChunkSet.below(end.n_chunks) - covered - end.lost
        causes = {
            f"corrupt in the spool {self.folder}": missing & self.corrupt,
            reason_if_absent: missing - self.corrupt,
        }
        gaps = [Gap(chunks.ranges(), reason) for reason, chunks in causes.items() if chunks]
        return replace(end, gaps=[*end.gaps, *gaps])

    def discard(self, chunks: ChunkSet) -> None:
        """Delete those of the chunks that are in the spool."""
        with self._lock, self._translating_errors():
            for index in self.chunks & chunks:
                name, nbytes = self._files.pop(index)
                self.chunks = self.chunks - ChunkSet.of(index)
                self.nbytes = self.nbytes - nbytes
                (self.folder / name).unlink(missing_ok=True)

    def put_end(self, end: End) -> None:
        """Write the stream's end."""
        with self._translating_errors():
            write_durably(self.folder / END, messages.encode(end))
        self.end = end

    def remove(self) -> None:
        """Delete the folder with everything in it, and release its lock."""
        with self._translating_errors():
            if self.header is not None:
                # The header goes first, because it is what makes the folder a spool.
                (self.folder / HEADER).unlink()
                shutil.rmtree(self.folder)
            elif self.folder.is_dir():  # An earlier removal was cut short.
                self._lock_folder()
                self._delete_leftovers()
                remove_if_empty(self.folder)
        self.header = None
        self.end = None
        self.chunks = NO_CHUNKS
        self.nbytes = 0
        self._files.clear()
        self._folder_lock.close()

    def close(self) -> None:
        """Release the folder's lock, and keep its files."""
        self._folder_lock.close()

    def _open(self) -> None:
        """Lock a spool that is already there, and list what it holds."""
        self._lock_folder()
        header = self._read_message(HEADER)
        end = self._read_message(END) if (self.folder / END).exists() else None
        if not (isinstance(header, Header) and isinstance(end, End | None)):
            raise InputError(f"{self.folder} is not a spool: delete it, or change {self._key}")
        for path in self.folder.iterdir():
            if match := CHUNK_FILE.fullmatch(path.name):
                self._files[int(match[1])] = path.name, path.stat().st_size
        self.header = header
        self.end = end
        self.chunks = ChunkSet.of(*self._files)
        self.nbytes = sum(nbytes for _, nbytes in self._files.values())

    def _lock_folder(self) -> None:
        self._folder_lock.enter_context(locked(self.folder, f"end that one, or change {self._key}"))
        remove_partial_files(self.folder)

    def _delete_leftovers(self) -> None:
        for leftover in self.folder.iterdir():
            if leftover.name == END or CHUNK_FILE.fullmatch(leftover.name):
                leftover.unlink()

    def _read_message(self, name: str) -> Message:
        try:
            return messages.decode((self.folder / name).read_bytes())
        except LinkError as error:
            raise InputError(f"{self.folder / name} cannot be used: {error}") from None

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Turn an OSError into a StoreError that names the folder and the remedy."""
        try:
            yield
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            raise (SpoolFullError if is_full else StoreError)(
                f"cannot use {self.folder} ({error.strerror or error}): "
                f"mend that, or change {self._key}"
            ) from None


def _file_name(chunk: ChunkMeta) -> str:
    compressed = chunk.compressed
    suffix = f"-{chunk.n_samples}-{compressed.codec}-{compressed.checksum}" if compressed else ""
    return f"{chunk.index:06d}-{chunk.checksum}{suffix}.samples"


def _parse_file_name(name: str, nbytes: int, header: Header) -> ChunkMeta:
    match = CHUNK_FILE.fullmatch(name)
    assert match
    index = int(match[1])
    compressed = Compressed(cast(Codec, match[4]), match[5]) if match[4] else None
    n_samples = int(match[3]) if compressed else nbytes // header.chunk_bytes(1)
    return ChunkMeta(
        index, header.timebase.chunk(index).first_sample, n_samples, match[2], compressed
    )
