"""What every store offers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from delta.errors import InputError, StoreError
from delta.storage.ledger import Entry
from delta.storage.output import Output, pack
from delta.storage.record import Record, State

if TYPE_CHECKING:
    from delta.storage.gridfs_pieces import Pieces

Rows = range | NDArray[np.integer[Any]]


class Place(NamedTuple):
    """One part of one chunk's result."""

    run_id: str
    output: Output
    chunk: int
    part: int


class Store(ABC):
    """Every write is durable when it returns. Stores are pickled to reach the workers."""

    keeps_arrays = keeps_ledger = True

    @abstractmethod
    def __str__(self) -> str:
        """Where it is, without secrets."""

    @abstractmethod
    def require_writable(self) -> None: ...

    @abstractmethod
    def free_bytes(self) -> int | None:
        """The room for arrays, where that is known."""

    @abstractmethod
    def has(self, run_id: str) -> bool: ...

    @abstractmethod
    def create(self, record: Record, state: State) -> None:
        """Of two that race for one run id, only one succeeds."""

    @abstractmethod
    def take_over(self, run_id: str, state: State) -> bool:
        """Begin the attempt that `state` names. Of two that race for it, only one succeeds."""

    def is_latest(self, run_id: str, attempt: int) -> bool:
        return self.state(run_id).attempt == attempt

    @abstractmethod
    def put_record(self, record: Record) -> None:
        """For a live run, whose length was not known when it began."""

    @abstractmethod
    def put_state(self, run_id: str, state: State) -> None:
        """It has no effect once a later attempt has begun."""

    @abstractmethod
    def put_entry(self, run_id: str, entry: Entry) -> None:
        """It replaces an earlier attempt's entry for the chunk."""

    @abstractmethod
    def put(self, place: Place, values: NDArray[Any]) -> None:
        """Whole or not at all. Doing it twice is as good as once."""

    @abstractmethod
    def run_ids(self) -> list[str]:
        """A name that the store `has` may be something else's."""

    @abstractmethod
    def record(self, run_id: str) -> Record: ...

    @abstractmethod
    def state(self, run_id: str) -> State: ...

    @abstractmethod
    def entries(self, run_id: str) -> list[Entry]: ...

    @abstractmethod
    def get(self, place: Place, rows: Rows) -> NDArray[Any] | None:
        """Rising rows, counted within the part, if that is stored."""

    def get_many(self, places: list[Place], rows: Rows) -> list[NDArray[Any] | None]:
        """The same rows of several parts of one output."""
        return [self.get(place, rows) for place in places]

    def close(self) -> None:  # noqa: B027  (most stores hold nothing open)
        """A closed store reconnects when it is used again."""

    def taken(self, run_id: str) -> InputError:
        return InputError(f"the name {run_id} is taken in {self}: choose another --run-id")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(
            f"cannot write {path} ({error.strerror or error}): "
            "mend that, or choose another storage.path"
        ) from None


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    try:
        yield path
    except (OSError, msgspec.DecodeError) as error:
        raise StoreError(
            f"cannot read {path} ({getattr(error, 'strerror', None) or error}): "
            "check that the run's files are whole and readable"
        ) from None


def as_bytes(values: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def extents(offset: int, output: Output, rows: Rows) -> list[tuple[int, int]]:
    """The first byte and the length of each run of rows."""
    size = output.row_bytes
    return [(offset + first * size, count * size) for first, count in pack(np.asarray(rows), True)]


def read_rows(
    file: "BufferedReader | Pieces", offset: int, output: Output, rows: Rows
) -> NDArray[Any]:
    """From a file that holds a chunk's rows one after another, from `offset` on."""
    runs = extents(offset, output, rows)
    if isinstance(file, BufferedReader):
        descriptor = file.fileno()
        for start, nbytes in runs if len(runs) > 1 and hasattr(os, "posix_fadvise") else ():
            os.posix_fadvise(descriptor, start, nbytes, os.POSIX_FADV_WILLNEED)  # all at once
        pieces = [os.pread(descriptor, nbytes, start) for start, nbytes in runs]
    else:
        pieces = [file.read_at(start, nbytes) for start, nbytes in runs]
    if len(data := b"".join(pieces)) < len(rows) * output.row_bytes:
        raise OSError(f"{file.name} is cut short")
    return np.frombuffer(data, output.dtype).reshape(len(rows), *output.row_shape)
