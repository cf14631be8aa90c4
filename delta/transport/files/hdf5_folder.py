"""The HDF5 engine's folder, with one HDF5 file for each step. docs/stream.md has the layout.

A file is renamed into place once it is complete, so it is never read while it is written, and a
kill leaves nothing to repair. It ends in a checksum of all its bytes, which HDF5 ignores. That is
checked first, because damage can make the HDF5 library crash or hang.
"""

import io
import logging
import os
import re
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
from msgspec import Struct

from delta.model.checksums import checksum
from delta.model.chunkset import MAX_CHUNKS, ChunkSet, Ranges
from delta.model.messages import ChunkData, ChunkMeta, End, Header, MalformedError, Message
from delta.model.stored_messages import decode_message, decode_stored, encode_stored
from delta.runtime.files import partial_path, write_durably
from delta.runtime.hdf5 import H5PY_ERRORS
from delta.transport.message_files import Kind, read_small_file
from delta.transport.receiver import WrongStreamError
from delta.transport.wire import MAX_MESSAGE_BYTES

log = logging.getLogger(__name__)

HEADER_FILE = "header.h5"
END_FILE = "end.h5"
RECEIPT_FILE = "receipt.json"
CHUNK_FILE = re.compile(r"chunk-(\d{6})\.h5", re.ASCII)
TRAILER_START = b"\nxxh3:"
TRAILER_BYTES = len(TRAILER_START) + 16


class Receipt(Struct, frozen=True, forbid_unknown_fields=True):
    """The receiver's list of the chunks that it has stored, under `delete_stored`.

    It keeps a sender from writing the deleted chunks again.
    """

    have: Ranges = []
    waiting: int = 0  # The receiver may hold this many chunks before it acks any.
    is_final: bool = False


class StepFolder:
    """Reads and writes the files of one HDF5 stream."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._buffer = np.empty(0, np.uint8)
        self._has_warned_of_receipt = False

    def list_chunks(self) -> ChunkSet:
        """Return the chunks that have a file in the folder."""
        names = os.listdir(self.path) if self.path.is_dir() else []  # noqa: PTH208  (it is faster)
        indices = (int(m[1]) for m in map(CHUNK_FILE.fullmatch, names) if m)
        return ChunkSet.of(*(index for index in indices if index < MAX_CHUNKS))

    def chunk_path(self, index: int) -> Path:
        """Return the path of a chunk's file."""
        return self.path / f"chunk-{index:06d}.h5"

    def write(self, header: Header, step: Header | ChunkData | End) -> None:
        """Write a step's file. It is built in memory, because HDF5 copes badly with a full disk."""
        message = step.chunk if isinstance(step, ChunkData) else step
        image = io.BytesIO()
        with h5py.File(image, "w") as file:
            file.attrs["identity"] = header.identity
            file.attrs["digest"] = header.digest
            file["message"] = np.bytes_(encode_stored(message))
            if isinstance(step, ChunkData):
                file["payload" if step.chunk.compressed else "samples"] = step.samples
                file.attrs["start_s"] = header.timebase.chunk(step.chunk.index).start_s
                file.attrs["fs"] = header.timebase.fs
        if isinstance(message, ChunkMeta):
            path = self.chunk_path(message.index)
        else:
            path = self.path / (END_FILE if isinstance(message, End) else HEADER_FILE)
        content = image.getbuffer()
        write_durably(path, content, TRAILER_START + checksum(content).encode())

    def read_message(
        self, name: str, kind: type[Kind], header: Header | None = None
    ) -> Kind | None:
        """Return the header or the end in the file `name`, or None if there is no such file.

        Raise MalformedError if it is damaged. An end is checked against its stream's `header`.
        """
        try:
            image, _ = _read_image(self.path / name, MAX_MESSAGE_BYTES)
            with h5py.File(io.BytesIO(image)) as file:
                message = _decode_message(file, header)
            if not isinstance(message, kind):
                raise MalformedError("it holds another kind of message")
        except FileNotFoundError:
            return None
        except (*H5PY_ERRORS, MalformedError) as error:
            raise MalformedError(f"{self.path / name} is damaged ({error})") from None
        return message

    def read_chunk(self, header: Header, index: int) -> ChunkData | None:
        """Return a chunk, or None if it is corrupt or gone. The next overwrites its samples."""
        path = self.chunk_path(index)
        try:
            image, is_checked = _read_image(path, header.max_chunk_bytes + MAX_MESSAGE_BYTES)
            # HDF5 can hang on a damaged text attribute, so an unchecked file's is only looked for.
            if not is_checked and header.identity.encode() not in image:
                return None
            with h5py.File(io.BytesIO(image)) as file:
                if is_checked and not _is_of_stream(file, header):
                    raise WrongStreamError(f"{path} is of another stream: give each its own path")
                chunk = _decode_message(file, header)
                if not (isinstance(chunk, ChunkMeta) and chunk.index == index):
                    return None
                data = file["payload" if chunk.compressed else "samples"]
                max_bytes = header.max_chunk_bytes
                if (
                    data.dtype != (np.uint8 if chunk.compressed else header.dtype)
                    or data.nbytes > max_bytes
                ):
                    return None
                if len(self._buffer) < max_bytes:
                    self._buffer = np.empty(max_bytes, np.uint8)
                data.read_direct(np.ndarray(data.shape, data.dtype, self._buffer))
                return ChunkData.unpack(header, chunk, self._buffer[: data.nbytes])
        except WrongStreamError:
            raise
        except (*H5PY_ERRORS, MalformedError):
            return None

    def read_receipt(self) -> Receipt:
        """Return the receiver's receipt, or an empty one if it cannot be read."""
        try:
            return decode_stored(read_small_file(self.path / RECEIPT_FILE), Receipt)
        except OSError:
            return Receipt()
        except MalformedError as error:
            if not self._has_warned_of_receipt:
                path = self.path / RECEIPT_FILE
                log.warning("%s is damaged (%s), so chunks may be written twice", path, error)
            self._has_warned_of_receipt = True
            return Receipt()

    def delete_stored(self, chunks: ChunkSet, receipt: Receipt) -> None:
        """Write the receipt, and delete the files of those `chunks` that it lists.

        The receipt comes first, because a sender writes again any chunk that vanishes without one.
        """
        is_written = False
        with suppress(OSError):  # A full disk has room for the receipt only after the deletion.
            self.write_receipt(receipt)
            is_written = True
        for index in chunks & ChunkSet.from_ranges(receipt.have):
            self.chunk_path(index).unlink(missing_ok=True)
        if not is_written:
            self.write_receipt(receipt)

    def write_receipt(self, receipt: Receipt) -> None:
        """Replace the receipt. It is not synced, because losing it only repeats some chunks."""
        partial = partial_path(self.path / RECEIPT_FILE)
        try:
            partial.write_bytes(encode_stored(receipt))
            partial.replace(self.path / RECEIPT_FILE)
        finally:
            partial.unlink(missing_ok=True)


def _read_image(path: Path, max_bytes: int) -> tuple[bytes, bool]:
    """Return a step file's bytes, and whether they have a checksum, which format 1 has not.

    Raise MalformedError if it does not match.
    """
    image = read_small_file(path, max_bytes)
    trailer = image[-TRAILER_BYTES:]
    if not trailer.startswith(TRAILER_START):
        return image, False
    if trailer != TRAILER_START + checksum(memoryview(image)[:-TRAILER_BYTES]).encode():
        raise MalformedError("its checksum does not match")
    return image, True


def _is_of_stream(file: h5py.File, header: Header) -> bool:
    """Return whether a step's file names this header's source. Either may lack a digest."""
    digests = {file.attrs["digest"], header.digest} - {""}
    return file.attrs["identity"] == header.identity and len(digests) < 2


def _decode_message(file: h5py.File, header: Header | None) -> Message:
    message = file["message"]
    if message.dtype.kind != "S" or message.shape != () or message.nbytes > MAX_MESSAGE_BYTES // 2:
        raise ValueError("its message is not Delta's")
    return decode_message(bytes(message[()]), header)
