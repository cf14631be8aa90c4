"""Finds the samples of a run that `reanalyze` made, which another run of its store may hold."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from delta.errors import InputError, StoreError
from delta.storage.base import Store
from delta.storage.ledger import Entry
from delta.storage.record import Record, RunReference
from delta.storage.rows import Rows
from delta.storage.samples import StoredSamples
from delta.storage.selection import SampleSelection


@dataclass(frozen=True)
class BorrowedSamples(StoredSamples):
    """A reader of the samples of a run that stores none itself, but selects those of another."""

    selection: SampleSelection

    def has(self, chunk: int) -> bool:
        """Return whether the run has analysed a chunk, and the other run has its samples."""
        return super().has(chunk) and self.selection.has(chunk)

    def read(
        self, chunks: Sequence[int], rows: Rows, within: range | None = None
    ) -> list[NDArray[Any]]:
        """Return the samples of each chunk, as `StoredSamples.read` does."""
        return self.selection.read(chunks, rows, within)


def find_holder(store: Store, run_id: str, record: Record) -> RunReference:
    """Return the run under whose name a run's samples are stored.

    That is the run itself, unless its record names a holder. If the holder is no longer there,
    raise InputError with what has become of it.
    """
    holder = record.holder
    if holder is None:
        return RunReference(run_id, str(store), record.started)
    name = holder.run_id
    if read_if_same(store, name, holder):
        return RunReference(name, str(store), holder.started)

    if name in store.run_ids():
        store.record(name)  # If the run is there but cannot be read, this says why.
        fault = "has been replaced by another run of that name"
    else:
        fault = f"is not in {store}, so it was deleted, renamed or left out of a copy"
    raise InputError(
        f"run {run_id} has its results, but its samples are those of run {name}, which {fault}: "
        "put that run back, or stream the shot again as a new run"
    )


def read_if_same(store: Store, run_id: str, wanted: RunReference) -> Record | None:
    """Return the record of the run with this id if it is the wanted run, and otherwise None."""
    with suppress(StoreError):  # There is no such run, or it is of a newer release.
        record = store.record(run_id)
        if record.started == wanted.started:
            return record
    return None


def open_holder(store: Store, holder: RunReference) -> StoredSamples:
    """Return a reader of the samples that a run holds at this moment."""
    # The ledger is read first, because a live run records a short last chunk before its entry.
    entries = store.entries(holder.run_id)
    record = store.record(holder.run_id)
    if record.started != holder.started:
        raise StoreError(f"{holder} has just been replaced by another of that name: try again")
    store.require_arrays(holder.run_id)
    # The reader is sent to every worker, so it leaves out the timings and the bad channels.
    by_chunk = {
        entry.chunk: Entry(
            entry.chunk,
            entry.fate,
            entry.reason,
            checksum=entry.checksum,
            sender_samples=entry.sender_samples,
        )
        for entry in entries
    }
    return StoredSamples(store, holder.run_id, record.extended_to_cover(entries), by_chunk)
