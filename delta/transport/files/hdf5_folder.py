"""The HDF5 engine's folder, with one HDF5 file for each step. docs/stream.md has the layout.

A file is renamed into place once it is complete, so it is never read while it is written, and a
kill leaves nothing to repair.
"""

import io
import os
import re
from contextlib import suppress
from pathlib import Path

import h5py
import msgspec
import numpy as np
from msgspec import Struct

from delta.model import messages
from delta.model.chunkset import ChunkSet, Ranges
from delta.model.messages import ChunkData, ChunkMeta, End, Header, MalformedError, Message
from delta.runtime.files import partial_path, write_durably
from delta.runtime.hdf5 import read_hdf5
from delta.transport.receiver import WrongStreamError
from delta.transport.wire import MAX_MESSAGE_BYTES

HEADER_FILE = "header.h5"
END_FILE = "end.h5"
RECEIPT_FILE = "receipt.json"
CHUNK_FILE = re.compile(r"chunk-(\d{6})\.h5")


class Receipt(Struct, frozen=True):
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

    def list_chunks(self) -> ChunkSet:
        """Return the chunks that have a file in the folder."""
        names = os.listdir(self.path) if self.path.is_dir() else []  # noqa: PTH208  (it is faster)
        return ChunkSet.of(*(int(m[1]) for m in map(CHUNK_FILE.fullmatch, names) if m))

    def chunk_path(self, index: int) -> Path:
        """Return the path of a chunk's file."""
        return self.path / f"chunk-{index:06d}.h5"

    def write(self, header: Header, step: Header | ChunkData | End) -> None:
        """Write a step's file. It is built in memory, because HDF5 copes badly with a full disk."""
        message = step.chunk if isinstance(step, ChunkData) else step
        image = io.BytesIO()
        with h5py.File(image, "w") as file:
            file.attrs["identity"] = header.identity
            file["message"] = np.bytes_(messages.encode(message))
            if isinstance(step, ChunkData):
                file["payload" if step.chunk.compressed else "samples"] = step.samples
                file.attrs["start_s"] = header.timebase.chunk(step.chunk.index).start_s
                file.attrs["fs"] = header.timebase.fs
        if isinstance(message, ChunkMeta):
            path = self.chunk_path(message.index)
        else:
            path = self.path / (END_FILE if isinstance(message, End) else HEADER_FILE)
        write_durably(path, image.getbuffer())

    def read_message(self, name: str) -> Message | None:
        """Return the message in the file `name`, or None if there is no such file."""
        try:
            with read_hdf5(self.path / name, lock=False) as file:
                return _decode_message(file)
        except FileNotFoundError:
            return None
        except H5PY_ERRORS as error:
            raise MalformedError(
                f"{self.path / name} cannot be read ({error}): delete it, and send it again"
            ) from None

    def read_chunk(self, header: Header, index: int) -> ChunkData | None:
        """Return a chunk, or None if it is corrupt or gone. The next overwrites its samples."""
        try:
            with read_hdf5(self.chunk_path(index), lock=False) as file:
                if file.attrs["identity"] != header.identity:
                    raise WrongStreamError(
                        f"{self.chunk_path(index)} is of another stream: give each its own path"
                    )
                chunk = _decode_message(file)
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
            return msgspec.json.decode((self.path / RECEIPT_FILE).read_bytes(), type=Receipt)
        except (OSError, msgspec.DecodeError):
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
            partial.write_bytes(msgspec.json.encode(receipt))
            partial.replace(self.path / RECEIPT_FILE)
        finally:
            partial.unlink(missing_ok=True)


# h5py reports a damaged file in several ways.
H5PY_ERRORS = (OSError, KeyError, ValueError, TypeError, AttributeError, RuntimeError)


def _decode_message(file: h5py.File) -> Message:
    message = file["message"]
    if message.dtype.kind != "S" or message.shape != () or message.nbytes > MAX_MESSAGE_BYTES // 2:
        raise ValueError("its message is not Delta's")
    return messages.decode(bytes(message[()]))
