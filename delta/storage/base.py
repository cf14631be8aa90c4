"""What every store offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from numpy.typing import NDArray

from delta.errors import InputError, StoreError
from delta.model.output import Output
from delta.storage.ledger import Entry
from delta.storage.record import Record, State
from delta.storage.rows import Rows


class PartKey(NamedTuple):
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
    def put(self, place: PartKey, values: NDArray[Any]) -> None:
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
    def get(self, place: PartKey, rows: Rows) -> NDArray[Any] | None:
        """Rising rows, counted within the part, if that is stored."""

    def get_many(self, places: list[PartKey], rows: Rows) -> list[NDArray[Any] | None]:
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
