"""HDF5 in transit: a folder with a plain HDF5 file for each step. docs/stream.md has the layout.

A file is renamed into place once it is whole, so it is never read while it is written, and a kill
leaves nothing to repair.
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
from delta.transport.receiver import WrongStreamError
from delta.transport.wire import MAX_MESSAGE_BYTES

HEADER, END, RECEIPT = "header.h5", "end.h5", "receipt.json"
CHUNK_FILE = re.compile(r"chunk-(\d{6})\.h5")


class Receipt(Struct, frozen=True):
    """Left by a receiver that deletes, so that a sender does not write the same again."""

    have: Ranges = []
    waiting: int = 0  # chunks that it may need before it acks any
    is_final: bool = False


class StepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._room = np.empty(0, np.uint8)

    def list_chunks(self) -> ChunkSet:
        names = os.listdir(self.path) if self.path.is_dir() else []  # noqa: PTH208  (it is faster)
        return ChunkSet.of(*(int(m[1]) for m in map(CHUNK_FILE.fullmatch, names) if m))

    def chunk_path(self, index: int) -> Path:
        return self.path / f"chunk-{index:06d}.h5"

    def write(self, header: Header, step: Header | ChunkData | End) -> None:
        """Made in memory, since HDF5 does not take a full disk well."""
        message, image = step.chunk if isinstance(step, ChunkData) else step, io.BytesIO()
        with h5py.File(image, "w") as file:
            file.attrs["identity"] = header.identity
            file["message"] = np.bytes_(messages.encode(message))
            if isinstance(step, ChunkData):
                file["payload" if step.chunk.compressed else "samples"] = step.samples
                file.attrs["start_s"] = header.timebase.chunk(step.chunk.index).start_s
                file.attrs["fs"] = header.timebase.fs
        if isinstance(message, ChunkMeta):
            write_durably(self.chunk_path(message.index), image.getbuffer())
        else:
            write_durably(
                self.path / (END if isinstance(message, End) else HEADER), image.getbuffer()
            )

    def read_message(self, name: str) -> Message | None:
        """None if it is not there."""
        try:
            with h5py.File(self.path / name, locking=False) as file:
                return _message_in(file)
        except FileNotFoundError:
            return None
        except UNREADABLE as error:
            raise MalformedError(
                f"{self.path / name} cannot be read ({error}): delete it, and send it again"
            ) from None

    def read_chunk(self, header: Header, index: int) -> ChunkData | None:
        """None if it is damaged or gone. Its samples last until the next is read."""
        try:
            with h5py.File(self.chunk_path(index), locking=False) as file:
                if file.attrs["identity"] != header.identity:
                    raise WrongStreamError(
                        f"{self.chunk_path(index)} is of another stream: give each its own path"
                    )
                chunk = _message_in(file)
                if not (isinstance(chunk, ChunkMeta) and chunk.index == index):
                    return None
                data = file["payload" if chunk.compressed else "samples"]
                most = header.max_chunk_bytes
                if (
                    data.dtype != (np.uint8 if chunk.compressed else header.dtype)
                    or data.nbytes > most
                ):
                    return None
                if len(self._room) < most:
                    self._room = np.empty(most, np.uint8)
                data.read_direct(np.ndarray(data.shape, data.dtype, self._room))
                return ChunkData.unpack(header, chunk, self._room[: data.nbytes])
        except WrongStreamError:
            raise
        except (*UNREADABLE, MalformedError):
            return None

    def read_receipt(self) -> Receipt:
        try:
            return msgspec.json.decode((self.path / RECEIPT).read_bytes(), type=Receipt)
        except (OSError, msgspec.DecodeError):
            return Receipt()

    def delete_stored(self, chunks: ChunkSet, receipt: Receipt) -> None:
        """The receipt comes first, since a sender writes again any step that goes without one."""
        is_written = False
        with suppress(OSError):  # a full disk has room for it only afterwards
            self.write_receipt(receipt)
            is_written = True
        for index in chunks & ChunkSet.from_ranges(receipt.have):
            self.chunk_path(index).unlink(missing_ok=True)
        if not is_written:
            self.write_receipt(receipt)

    def write_receipt(self, receipt: Receipt) -> None:
        """Not synced: without it, chunks are only written twice."""
        partial = partial_path(self.path / RECEIPT)
        try:
            partial.write_bytes(msgspec.json.encode(receipt))
            partial.replace(self.path / RECEIPT)
        finally:
            partial.unlink(missing_ok=True)


# h5py reports a damaged file in several ways.
UNREADABLE = (OSError, KeyError, ValueError, TypeError, AttributeError, RuntimeError)


def _message_in(file: h5py.File) -> Message:
    message = file["message"]
    if message.dtype.kind != "S" or message.shape != () or message.nbytes > MAX_MESSAGE_BYTES // 2:
        raise ValueError("its message is not Delta's")
    return messages.decode(bytes(message[()]))
