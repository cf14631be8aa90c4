"""A folder that keeps chunks on disk until they are acked. docs/stream.md describes it."""

import errno
import logging
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from delta.config.placement import AffinitySettings
from delta.errors import InputError, LinkError, StoreError
from delta.model import messages
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.formatting import format_bytes
from delta.model.messages import ChunkData, ChunkMeta, End, Gap, Header, MalformedError
from delta.runtime.files import (
    locked,
    make_folder,
    remove_if_empty,
    remove_partial_files,
    require_writable_folder,
    write_durably,
)
from delta.transport.compression.blosc import Compressor
from delta.transport.message_files import read_small_file
from delta.transport.sending_order import SendingOrder
from delta.transport.spool_files import (
    CHUNK_FILE,
    CORRUPT_FILE,
    END_FILES,
    HEADER_FILES,
    chunk_file_name,
    chunk_limit,
    parse_chunk_file_name,
    read_copies,
    write_copies,
)

log = logging.getLogger(__name__)


class SpoolFullError(StoreError):
    """The spool has reached its size limit, or its disk is full."""


class Spool:
    """A folder with a stream's header, its end, and a file for each chunk, all durably written.

    One thread may put while another gets and discards.

    Attributes
    ----------
    chunks, nbytes
        The chunks that are in the folder, and their total size.
    corrupt, vanished
        The chunks that were discarded because their files were damaged, or had gone.
    header_damage, end_damage
        Why no copy of the header, or of the end, can be read. None if one can, or there is none.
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
        self.header_damage: str | None = None
        self.end_damage: str | None = None
        self.chunks = NO_CHUNKS
        self.corrupt = NO_CHUNKS
        self.vanished = NO_CHUNKS
        self.nbytes = 0
        self._files: dict[int, tuple[str, int]] = {}  # It has each chunk's file name and size.
        self._scores: dict[int, float] = {}
        self._found = NO_CHUNKS  # These were here already, so their names may be damaged too.
        self._is_locked = False
        self._lock = threading.Lock()
        with ExitStack() as self._folder_lock, self._translating_errors():
            if any((folder / name).exists() for name in HEADER_FILES) or self._chunk_files():
                self._open()
            self._folder_lock = self._folder_lock.pop_all()

    def begin(self, header: Header) -> None:
        """Create and lock the folder, and write the stream's header into it.

        A live stream's chunks that have lost their header are kept, if what is left of it names
        this stream. Those of a recorded shot may be of another version, and are sent again.
        """
        with self._translating_errors():
            make_folder(self.folder)
            self._lock_folder()
            is_mended = header.timebase.is_live and self._damaged_header_names(header.identity)
            if not is_mended:
                self._delete_leftovers()
            write_copies(self.folder, HEADER_FILES, header)
            self._load(header)
        if is_mended:
            log.info("%s has its header again, from the sender", self.folder)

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
        name = chunk_file_name(chunk_data.chunk)
        with self._translating_errors():
            write_durably(self.folder / name, chunk_data.payload.data)
        with self._lock:
            self._note_file(chunk_data.chunk, name, nbytes)
            self.chunks = self.chunks | ChunkSet.of(index)
            self.nbytes = self.nbytes + nbytes
            self._found -= ChunkSet.of(index)
        if index in self.corrupt:
            self.corrupt -= ChunkSet.of(index)
            with self._translating_errors():
                self._corrupt_path(index).unlink(missing_ok=True)

    def first_of(self, waiting: ChunkSet) -> int:
        """Return which of some chunks is to be sent first."""
        return self._order.first_of(waiting, self._scores)

    def get(self, index: int) -> ChunkData | None:
        """Read a chunk. Return None if it is absent, or is corrupt and has now been discarded."""
        (name, nbytes) = self._files.get(index, (None, 0))
        if self.header is None or name is None:
            return None
        with self._translating_errors():
            chunk_data = self._read_chunk(self.header, name, nbytes)
        if chunk_data is None and index in self.chunks:
            is_there = (self.folder / name).exists()
            fault = "is corrupt in" if is_there else "has vanished from"
            log.warning("chunk %d %s the spool %s", index, fault, self.folder)
            if is_there:
                self.corrupt |= ChunkSet.of(index)
                with suppress(OSError):
                    self._corrupt_path(index).touch()
            else:
                self.vanished |= ChunkSet.of(index)
            self.discard(ChunkSet.of(index))
        return chunk_data

    def end_after_last_chunk(self, reason: str, min_samples: int = 0) -> End:
        """Return an end for a live stream that lacks one, after the last chunk that is known."""
        assert self.header
        timebase = self.header.timebase
        while self.chunks and not (last := self.get(self.chunks.extent - 1)):
            pass  # That chunk was corrupt, and has been discarded.
        n_samples = last.chunk.first_sample + last.chunk.n_samples if self.chunks and last else 0
        n_samples = max(n_samples, min_samples)
        # A damaged name can give any number, so a corrupt chunk counts only if it comes next.
        while timebase.with_length(n_samples).n_chunks in self.corrupt:
            n_samples += timebase.chunk_size
        return End.of(timebase.with_length(n_samples), [], reason)

    def end_with_gaps(self, end: End, covered: ChunkSet, reason_if_absent: str) -> End:
        """Return `end` with a gap, and its reason, for every chunk that is not in `covered`."""
        if self.header and covered.extent > end.n_chunks and self.header.timebase.is_live:
            # An inferred end may fall short of what was delivered.
            n_samples = covered.extent * self.header.timebase.chunk_size
            end = replace(end, n_chunks=covered.extent, n_samples=n_samples)
        if self.header and self.header.timebase.is_live:
            # A producer that is asked again for such a chunk knows only that it had been acked.
            end = end.without_gaps_at((self.corrupt | self.vanished) - covered)
        missing = ChunkSet.below(end.n_chunks) - covered - end.lost
        causes = {
            f"corrupt in the spool {self.folder}": missing & self.corrupt,
            f"deleted from the spool {self.folder}": missing & self.vanished - self.corrupt,
            reason_if_absent: missing - self.corrupt - self.vanished,
        }
        gaps = [Gap(chunks.ranges(), reason) for reason, chunks in causes.items() if chunks]
        return replace(end, gaps=[*end.gaps, *gaps])

    def discard(self, chunks: ChunkSet) -> None:
        """Delete those of the chunks that are in the spool."""
        with self._lock, self._translating_errors():
            for index in self.chunks & chunks:
                name, nbytes = self._files.pop(index)
                self._scores.pop(index, None)
                self.chunks = self.chunks - ChunkSet.of(index)
                self.nbytes = self.nbytes - nbytes
                (self.folder / name).unlink(missing_ok=True)

    def put_end(self, end: End) -> None:
        """Write the stream's end."""
        with self._translating_errors():
            write_copies(self.folder, END_FILES, end)
        self.end = end

    def remove(self) -> None:
        """Delete the folder with everything in it, and release its lock."""
        with self._translating_errors():
            if self.header is not None:
                # The header goes first, because it is what makes the folder a spool.
                for name in HEADER_FILES:
                    (self.folder / name).unlink(missing_ok=True)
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
        self.close()

    def close(self) -> None:
        """Release the folder's lock, and keep its files."""
        self._folder_lock.close()
        self._is_locked = False

    def _open(self) -> None:
        """Lock a spool that is already there, and list what it holds."""
        self._lock_folder()
        try:
            header = read_copies(self.folder, HEADER_FILES, Header)
        except MalformedError as error:
            self.header_damage = str(error)
            return
        except LinkError as error:
            raise InputError(f"{self.folder} cannot be used: {error}") from None
        if header:
            self._load(header)
        elif self._chunk_files():
            self.header_damage = f"{self.folder / HEADER_FILES[0]} is missing"

    def _load(self, header: Header) -> None:
        """Take the stream's header, read its end, and list its chunks."""
        try:
            self.end = read_copies(self.folder, END_FILES, End, header)
        except LinkError as error:
            log.warning("%s", error)
            self.end_damage = str(error)
        for path in self._chunk_files():
            nbytes = path.stat().st_size
            if not (chunk := parse_chunk_file_name(path.name, nbytes, header)):
                log.warning("%s is passed over, since it is not named as a chunk is", path)
            # If damage has given two files the same number, the intact one counts.
            elif chunk.index not in self._files or self._read_chunk(header, path.name, nbytes):
                self._note_file(chunk, path.name, nbytes)
        self.chunks = self._found = ChunkSet.of(*self._files)
        self.nbytes = sum(nbytes for _, nbytes in self._files.values())
        marks = (CORRUPT_FILE.fullmatch(path.name) for path in self.folder.iterdir())
        marked = ChunkSet.of(*(int(mark[1]) for mark in marks if mark))
        self.corrupt = marked & ChunkSet.below(chunk_limit(header)) - self.chunks
        self._order = SendingOrder(header)
        self.header = header
        self.header_damage = None

    def _note_file(self, chunk: ChunkMeta, name: str, nbytes: int) -> None:
        self._files[chunk.index] = name, nbytes
        if chunk.score is not None:
            self._scores[chunk.index] = chunk.score

    def _read_chunk(self, header: Header, name: str, nbytes: int) -> ChunkData | None:
        """Read and check a chunk's file. Return None if it is damaged or has gone."""
        try:
            payload = np.fromfile(
                self.folder / name, np.uint8, min(nbytes, messages.MAX_CHUNK_BYTES)
            )
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.EIO):
                return None
            raise
        chunk = parse_chunk_file_name(name, nbytes, header)
        chunk_data = ChunkData.unpack(header, chunk, payload) if chunk else None
        if chunk_data and chunk_data.chunk.compressed and chunk_data.chunk.index in self._found:
            # Only the samples show whether their count and their checksum in the name are right.
            with closing(Compressor(AffinitySettings())) as compressor:
                return chunk_data if compressor.decompress(header, chunk_data) else None
        return chunk_data

    def _chunk_files(self) -> list[Path]:
        return sorted(filter(Path.is_file, self.folder.glob("*.samples")))

    def _corrupt_path(self, index: int) -> Path:
        return self.folder / f"{index:06d}.corrupt"

    def _damaged_header_names(self, identity: str) -> bool:
        """Return whether the header is lost, but a damaged copy of it still has this identity."""
        for name in HEADER_FILES if self.header_damage else ():
            with suppress(FileNotFoundError, MalformedError):
                if f'"{identity}"'.encode() in read_small_file(self.folder / name):
                    return True
        return False

    def _lock_folder(self) -> None:
        if not self._is_locked:
            remedy = f"end that one, or change {self._key}"
            self._folder_lock.enter_context(locked(self.folder, remedy))
            self._is_locked = True
        remove_partial_files(self.folder)

    def _delete_leftovers(self) -> None:
        """Delete the files of a stream whose header is lost, and leave all others."""
        for leftover in self.folder.iterdir():
            name = leftover.name
            is_chunk = CHUNK_FILE.fullmatch(name) or CORRUPT_FILE.fullmatch(name)
            if (is_chunk or name in (*HEADER_FILES, *END_FILES)) and not leftover.is_dir():
                leftover.unlink()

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
