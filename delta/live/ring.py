"""The ring buffer in shared memory through which a producer passes samples to its sender process.

Both processes hold the memory open, so its content survives the death of either one.
"""

import ctypes
import mmap
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.model.messages import Header
from delta.runtime.machine import PAGE_BYTES

TEXT_FIELD_BYTES = 1200
# PyDLL keeps the GIL, so that a barrier does not hand the producer's turn to another thread.
_LIBC = ctypes.PyDLL(None, use_errno=True)


class RingState(ctypes.Structure):
    """The counters, flags and messages that the two processes share, in the ring's first page.

    Only one process writes each field, so no field needs a lock. `Ring.barrier` keeps the fields
    `samples_written`, `is_closed` and `n_released` in order with the data that they stand for.

    Attributes
    ----------
    samples_written : int
        How many samples of each channel the producer has written.
    is_closed, close_reason
        Whether the producer has closed the stream, and its error if that was the cause.
    dtype : bytes
        The NumPy type of the samples. It is set before the first sample is written.
    n_released : int
        The chunks before this index have left the ring, so their slots may be written again.
    n_delivered, n_spooled, n_lost : int
        How many chunks the receiver has acked, wait in the spool, and are lost.
    is_delivered
        Whether the receiver needs nothing more of the stream.
    loss_reason : bytes
        Why chunks were lost.
    processor_failure : bytes
        The processor's report of the chunks that it could not process, if there are any.
    semaphore, has_semaphore
        Room for the C library's `sem_t`, and whether the producer has set that up.
    """

    _fields_ = (
        # The producer writes these.
        ("samples_written", ctypes.c_int64),
        ("is_closed", ctypes.c_int64),
        ("dtype", ctypes.c_char * 8),
        ("close_reason", ctypes.c_char * TEXT_FIELD_BYTES),
        # The sender process writes these.
        ("n_released", ctypes.c_int64),
        ("n_delivered", ctypes.c_int64),
        ("n_spooled", ctypes.c_int64),
        ("n_lost", ctypes.c_int64),
        ("is_delivered", ctypes.c_int64),
        ("loss_reason", ctypes.c_char * TEXT_FIELD_BYTES),
        ("processor_failure", ctypes.c_char * TEXT_FIELD_BYTES),
        # `Ring` uses these.
        ("semaphore", ctypes.c_int64 * 8),
        ("has_semaphore", ctypes.c_int64),
    )


def encode_text_field(text: str) -> bytes:
    """Encode text as a C string in UTF-8, cut at a whole character to fit `TEXT_FIELD_BYTES`."""
    encoded = text.encode(errors="replace").replace(b"\0", b" ")
    return encoded[: TEXT_FIELD_BYTES - 1].decode(errors="ignore").encode()


class Ring:
    """A memory-mapped file with one page of shared `state`, followed by slots of one chunk each."""

    def __init__(self, descriptor: int) -> None:
        # Mapping every page now spares the producer's writes the page faults.
        flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        self._memory = mmap.mmap(descriptor, 0, flags)
        self.state = RingState.from_buffer(self._memory)
        self._semaphore = ctypes.byref(self.state.semaphore)
        if not self.state.has_semaphore:  # This is the producer, before it starts its sender.
            if _LIBC.sem_init(self._semaphore, 1, 0):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            self.state.has_semaphore = True

    def barrier(self) -> None:
        """Keep this process's reads and writes from passing this point, as Arm would let them.

        One process calls it before it writes a count, and the other after it has read that count.
        The second then sees all that the first did before.

        POSIX has both calls synchronise memory: the post releases, and the wait acquires. If the
        reader's post came before the writer's wait, it could not have seen the count. So the
        writer's post comes before the reader's wait. Neither call blocks or enters the kernel, so
        a process that is killed or frozen here cannot hold the other up, as it could with a lock.
        """
        _LIBC.sem_post(self._semaphore)
        _LIBC.sem_trywait(self._semaphore)

    def slots(self, header: Header) -> NDArray[Any]:
        """Return a view of the slots for a stream's chunks, shaped (slot, channel, time).

        Chunk i uses slot i modulo the number of slots.
        """
        chunk_size = header.timebase.chunk_size
        n_slots = (len(self._memory) - PAGE_BYTES) // header.chunk_bytes(chunk_size)
        shape = n_slots, len(header.channels), chunk_size
        return np.ndarray(shape, header.dtype, self._memory, offset=PAGE_BYTES)
