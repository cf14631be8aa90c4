"""The fixed buffer that a producer shares with its courier. It outlives either one's death."""

import ctypes
import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.model.messages import Header
from delta.runtime.machine import PAGE_BYTES

TEXT_BYTES = 1200


class RingHeader(ctypes.Structure):
    """Each field has one writer, so none needs a lock."""

    _fields_ = (
        # The producer's.
        ("written", ctypes.c_int64),  # samples of each channel
        ("is_closed", ctypes.c_int64),
        ("dtype", ctypes.c_char * 8),
        ("why_closed", ctypes.c_char * TEXT_BYTES),
        # The courier's, in chunks.
        ("released", ctypes.c_int64),  # the slots of all before this may be used again
        ("delivered", ctypes.c_int64),
        ("spooled", ctypes.c_int64),
        ("lost", ctypes.c_int64),
        ("is_delivered", ctypes.c_int64),
        ("why_lost", ctypes.c_char * TEXT_BYTES),
        ("failure", ctypes.c_char * TEXT_BYTES),  # the processor's
    )


def as_board_text(text: str) -> bytes:
    whole = text.encode(errors="replace").replace(b"\0", b" ")
    return whole[: TEXT_BYTES - 1].decode(errors="ignore").encode()


class Ring:
    def __init__(self, descriptor: int) -> None:
        # Pages that are there already cost a write no faults.
        flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        self._memory = mmap.mmap(descriptor, 0, flags)
        self.board = RingHeader.from_buffer(self._memory)

    def slots(self, header: Header) -> NDArray[Any]:
        """(slot, channel, time). Chunk i has slot i modulo their number."""
        size = header.timebase.chunk_size
        count = (len(self._memory) - PAGE_BYTES) // header.chunk_bytes(size)
        return np.ndarray(
            (count, len(header.channels), size), header.dtype, self._memory, PAGE_BYTES
        )
