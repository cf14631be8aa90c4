"""Chunks kept on a disk until they are acked. docs/stream.md describes the folder."""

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

HEADER, END = "header.json", "end.json"
CHUNK_FILE = re.compile(r"(\d{6})-([0-9a-f]{16})(?:-(\d{1,9})-(lz4|zstd)-([0-9a-f]{16}))?\.samples")


class SpoolFullError(StoreError):
    """It has reached its limit, or the disk's."""


class Spool:
    """Whatever it holds is durable. One thread may put while another gets and discards."""

    def __init__(self, folder: Path, key: str, max_bytes: float = float("inf")) -> None:
        """`key` is the setting that names the folder. Nothing is created before `begin`."""
        require_writable_folder(folder, key)
        self.folder, self._key, self._max_bytes = folder, key, max_bytes
        self.min_chunks = 1  # that it has room for, whatever its limit
        self.header: Header | None = None
        self.end: End | None = None
        self.chunks, self.corrupt, self.nbytes = NO_CHUNKS, NO_CHUNKS, 0
        self._files: dict[int, tuple[str, int]] = {}  # each chunk's file name and size
        self._lock = threading.Lock()
        with ExitStack() as self._claim, self._using():
            if (folder / HEADER).exists():
                self._open()
            self._claim = self._claim.pop_all()

    def begin(self, header: Header) -> None:
        with self._using():
            make_folder(self.folder)
            self._lock_folder()
            self._delete_leftovers()
            write_durably(self.folder / HEADER, messages.encode(header))
        self.header = header

    def put(self, chunk_data: ChunkData) -> None:
        index, nbytes = chunk_data.chunk.index, chunk_data.samples.nbytes
        if index in self.chunks:
            return
        if len(self.chunks) >= self.min_chunks and self.nbytes + nbytes > self._max_bytes:
            raise SpoolFullError(
                f"the spool {self.folder} has reached {format_bytes(self._max_bytes)}: "
                "raise spool.max_gb"
            )
        with self._using():
            write_durably(
                self.folder / (name := _name_of(chunk_data.chunk)), chunk_data.payload.data
            )
        with self._lock:
            self._files[index] = name, nbytes
            self.chunks, self.nbytes = self.chunks | ChunkSet.of(index), self.nbytes + nbytes

    def get(self, index: int) -> ChunkData | None:
        """None if it is no longer held. A chunk that the disk has damaged is discarded."""
        header, (name, nbytes) = self.header, self._files.get(index, (None, 0))
        if header is None or name is None:
            return None
        chunk_data = None
        with self._using(), suppress(FileNotFoundError):
            payload = np.fromfile(
                self.folder / name, np.uint8, min(nbytes, messages.MAX_CHUNK_BYTES)
            )
            chunk_data = ChunkData.unpack(header, _chunk_named(name, nbytes, header), payload)
        if chunk_data is None and index in self.chunks:
            log.warning("chunk %d is corrupt in the spool %s", index, self.folder)
            self.discard(ChunkSet.of(index))
            self.corrupt |= ChunkSet.of(index)
        return chunk_data

    def end_with_gaps(self, end: End, covered: ChunkSet, why_gone: str) -> End:
        """The end, with a reason for every chunk that the receiver lacks."""
        left = ChunkSet.below(end.n_chunks) - covered - end.lost
        causes = {
            f"corrupt in the spool {self.folder}": left & self.corrupt,
            why_gone: left - self.corrupt,
        }
        gaps = [Gap(chunks.ranges(), why) for why, chunks in causes.items() if chunks]
        return replace(end, gaps=[*end.gaps, *gaps])

    def discard(self, chunks: ChunkSet) -> None:
        with self._lock, self._using():
            for index in self.chunks & chunks:
                name, nbytes = self._files.pop(index)
                self.chunks, self.nbytes = self.chunks - ChunkSet.of(index), self.nbytes - nbytes
                (self.folder / name).unlink(missing_ok=True)

    def put_end(self, end: End) -> None:
        with self._using():
            write_durably(self.folder / END, messages.encode(end))
        self.end = end

    def remove(self) -> None:
        with self._using():
            if self.header is not None:
                (self.folder / HEADER).unlink()  # first, since it is what makes the folder a spool
                shutil.rmtree(self.folder)
            elif self.folder.is_dir():  # a removal was cut short
                self._lock_folder()
                self._delete_leftovers()
                remove_if_empty(self.folder)
        self.header, self.end, self.chunks, self.nbytes = None, None, NO_CHUNKS, 0
        self._files.clear()
        self._claim.close()

    def close(self) -> None:
        self._claim.close()

    def _open(self) -> None:
        self._lock_folder()
        header = self._read(HEADER)
        end = self._read(END) if (self.folder / END).exists() else None
        if not (isinstance(header, Header) and isinstance(end, End | None)):
            raise InputError(f"{self.folder} is not a spool: delete it, or change {self._key}")
        for path in self.folder.iterdir():
            if match := CHUNK_FILE.fullmatch(path.name):
                self._files[int(match[1])] = path.name, path.stat().st_size
        self.header, self.end, self.chunks = header, end, ChunkSet.of(*self._files)
        self.nbytes = sum(nbytes for _, nbytes in self._files.values())

    def _lock_folder(self) -> None:
        self._claim.enter_context(locked(self.folder, f"end that one, or change {self._key}"))
        remove_partial_files(self.folder)

    def _delete_leftovers(self) -> None:
        for leftover in self.folder.iterdir():
            if leftover.name == END or CHUNK_FILE.fullmatch(leftover.name):
                leftover.unlink()

    def _read(self, name: str) -> Message:
        try:
            return messages.decode((self.folder / name).read_bytes())
        except LinkError as error:
            raise InputError(f"{self.folder / name} cannot be used: {error}") from None

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            raise (SpoolFullError if is_full else StoreError)(
                f"cannot use {self.folder} ({error.strerror or error}): "
                f"mend that, or change {self._key}"
            ) from None


def _name_of(chunk: ChunkMeta) -> str:
    about = chunk.compressed
    more = f"-{chunk.n_samples}-{about.codec}-{about.checksum}" if about else ""
    return f"{chunk.index:06d}-{chunk.checksum}{more}.samples"


def _chunk_named(name: str, nbytes: int, header: Header) -> ChunkMeta:
    match = CHUNK_FILE.fullmatch(name)
    assert match
    index, about = int(match[1]), Compressed(cast(Codec, match[4]), match[5]) if match[4] else None
    n_samples = int(match[3]) if about else nbytes // header.chunk_bytes(1)
    return ChunkMeta(index, header.timebase.chunk(index).first_sample, n_samples, match[2], about)
