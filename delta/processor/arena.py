"""Rank 0's memory for the chunks in flight. The other ranks of its node map the same pages."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.runtime.machine import anonymous_memory, pid_namespace

Bytes = NDArray[np.uint8]


class Handle(NamedTuple):
    """What a task carries in place of an array."""

    offset: int
    nbytes: int


class Address(NamedTuple):
    pid_namespace: str
    path: Path


class Arena:
    """It has no name, so it ends with the last process that holds it, however that ends."""

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self._file = file or anonymous_memory()
        self._mapped: Bytes = np.empty(0, np.uint8)
        self._used = 0

    @property
    def address(self) -> Address:
        return Address(pid_namespace(), Path(f"/proc/{os.getpid()}/fd/{self._file.fileno()}"))

    @classmethod
    def attach(cls, address: Address) -> "Arena | None":
        """None if this process cannot reach it. Call it before anything is allocated."""
        if address.pid_namespace != pid_namespace():
            return None
        try:
            file = address.path.open("a+b", buffering=0)
        except OSError:
            return None
        file.write(b"+")  # to be counted
        return cls(file)

    def count_attached(self) -> int:
        """Valid until something is allocated."""
        return self._size()

    def allocate(self, nbytes: int) -> Handle:
        offset = -(-self._used // mmap.PAGESIZE) * mmap.PAGESIZE
        self._used = offset + nbytes
        self._file.truncate(max(self._used, self._size()))
        return Handle(offset, nbytes)

    def rewind(self) -> None:
        """The next shot takes the same pages."""
        self._used = 0

    def read(self, handle: Handle) -> Bytes:
        stop, mapped = handle.offset + handle.nbytes, self._mapped
        if stop > len(mapped):
            self._mapped = mapped = np.frombuffer(mmap.mmap(self._file.fileno(), 0), np.uint8)
        return mapped[handle.offset : stop]

    @contextmanager
    def write(self, handle: Handle) -> Iterator[Bytes]:
        yield self.read(handle)

    def close(self) -> None:
        self._mapped = np.empty(0, np.uint8)
        self._file.close()

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size
