"""Rank 0's shared memory for the chunks in flight. The other ranks of its node map it too."""

import mmap
import os
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from delta.runtime.machine import anonymous_memory, pid_namespace

Bytes = NDArray[np.uint8]

# Every process maps the memory anew when it has grown. Only the pages that are used take room.
GROWTH_BYTES = 2**27


class Handle(NamedTuple):
    """A region of the shared memory. A task carries this in place of an array."""

    offset: int
    nbytes: int


class Address(NamedTuple):
    """The path by which other processes of the same PID namespace can open the shared memory."""

    pid_namespace: str
    path: Path


class SharedMemory(Protocol):
    """Rank 0's memory for the chunks in flight, reached by mapping it or through MPI messages."""

    def read(self, handle: Handle) -> Bytes:
        """Return the bytes of a region. They may be valid only until the next call."""

    def write(self, handle: Handle) -> AbstractContextManager[Bytes]:
        """Return a context with bytes to fill, which are in the region once the context ends."""


class Arena:
    """A growing block of shared memory, from which regions are allocated one after another.

    A region from `lend` is used again once its array has been collected. The memory has
    no name in the file system, so it is freed with the last process that has it open, even
    if that process is killed. `generation` counts the calls of `rewind`.
    """

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self._file = file or anonymous_memory()
        self._mapped: Bytes = np.empty(0, np.uint8)
        self._used = 0
        self.generation = 0
        self._lock = threading.RLock()
        # The garbage collector could not safely take the lock, but single changes are atomic.
        self._lent: dict[int, Handle] = {}  # By the id of the array.
        self._returned: deque[Handle] = deque()

    @property
    def address(self) -> Address:
        """Where other processes of this node can attach to the memory."""
        return Address(pid_namespace(), Path(f"/proc/{os.getpid()}/fd/{self._file.fileno()}"))

    @classmethod
    def attach(cls, address: Address) -> "Arena | None":
        """Open another process's arena, or return None if it cannot be reached from here.

        Call this before anything is allocated in the arena.
        """
        if address.pid_namespace != pid_namespace():
            return None
        try:
            file = address.path.open("a+b", buffering=0)
        except OSError:
            return None
        file.write(b"+")  # Each process appends one byte, for `count_attached`.
        return cls(file)

    def fileno(self) -> int:
        """Return the memory's file descriptor, for a child process to inherit."""
        return self._file.fileno()

    def count_attached(self) -> int:
        """Return the number of processes that have attached. Call this before any `allocate`."""
        return self._size()

    def allocate(self, nbytes: int) -> Handle:
        """Reserve a region that starts on a memory page, and enlarge the memory if necessary."""
        with self._lock:
            offset = -(-self._used // mmap.PAGESIZE) * mmap.PAGESIZE
            self._used = offset + nbytes
            if self._used > self._size():
                self._file.truncate(-(-self._used // GROWTH_BYTES) * GROWTH_BYTES)
        return Handle(offset, nbytes)

    def lend(self, nbytes: int) -> Bytes:
        """Return uninitialised bytes of this memory, which stay reserved while they are in use."""
        with self._lock:
            returned = self._returned
            # The latest is the likeliest to be in cache.
            region = next((r for r in reversed(returned.copy()) if r.nbytes >= nbytes), None)
            if region:
                returned.remove(region)
            # Compressed chunks differ in size, and would otherwise leave many small regions.
            region = region or self.allocate(1 << max(nbytes - 1, 0).bit_length())
            # An array made from a memoryview is the base of all its views.
            array = np.frombuffer(self.read(region)[:nbytes].data, np.uint8)
            self._lent[id(array)] = region
        key = id(array)
        weakref.finalize(array, lambda: returned.append(self._lent.pop(key)))
        return array

    def find(self, samples: NDArray[Any]) -> Handle | None:
        """Return the region of an array that is the whole of one from `lend`, or else None."""
        base = samples.base
        region = self._lent.get(id(base))
        if region is None or not (isinstance(base, np.ndarray) and samples.flags.c_contiguous):
            return None
        return Handle(region.offset, base.nbytes) if base.nbytes == samples.nbytes else None

    def hold(self, samples: NDArray[Any]) -> NDArray[Any]:
        """Return the samples in memory from `lend`. They are copied unless they are there."""
        if self.find(samples):
            return samples
        held = self.lend(samples.nbytes).view(samples.dtype).reshape(samples.shape)
        held[...] = samples
        return held

    def rewind(self) -> None:
        """Free all regions beyond those that are lent, so that the next shot reuses the pages."""
        with self._lock:
            self._returned = deque()
            self._used = max(map(sum, self._lent.copy().values()), default=0)
            self.generation += 1

    def read(self, handle: Handle) -> Bytes:
        """Return a writable view of a region, without copying it."""
        stop = handle.offset + handle.nbytes
        mapped = self._mapped  # Another thread may replace the attribute meanwhile.
        if stop > len(mapped):
            mapped = np.frombuffer(mmap.mmap(self._file.fileno(), 0), np.uint8)
            self._mapped = mapped
        return mapped[handle.offset : stop]

    @contextmanager
    def write(self, handle: Handle) -> Iterator[Bytes]:
        """Give a view of a region to fill. It is a context only because MPI's version is one."""
        yield self.read(handle)

    def close(self) -> None:
        """Close this process's access to the memory."""
        self._mapped = np.empty(0, np.uint8)
        self._file.close()

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size
