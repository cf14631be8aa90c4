"""Reads and checks the two documents that are derived from a run: its overview and detections.

Both can be made again, so a run is whole without them. They are written in this order: the
overview, the detections, and the overview with what was found. So each shows the other's loss.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec import Raw, Struct

from delta.errors import DamageError
from delta.model.checksums import checksum
from delta.storage.base import Damage, Store
from delta.storage.documents import decode_document
from delta.storage.ledger import Entry
from delta.storage.overview import Basis, Overview
from delta.storage.record import Record

OVERVIEW = "overview"
DETECTIONS = "detections"


class Detections(Struct, frozen=True):
    """All modes and events of the run that began at `started`, as JSON of `basis.method`."""

    started: float
    basis: Basis
    modes: Raw
    events: Raw


Derived = TypeVar("Derived", Overview, Detections)


def ledger_checksum(record: Record, entries: Iterable[Entry]) -> str:
    """Return a checksum that changes whenever a run gains a chunk, loses one or has one redone."""
    chunks = sorted((e.chunk, e.attempt, e.fate, e.failed_analyses) for e in entries)
    return checksum(msgspec.json.encode([record.header.timebase.n_samples, chunks]))


def read_overview(store: Store, run_id: str, record: Record) -> Overview | None:
    """Return a run's stored overview, which may be out of date, or raise DamageError."""
    return _read(store, run_id, record, OVERVIEW, Overview)


def read_detections(store: Store, run_id: str, record: Record) -> Detections | None:
    """Return a run's stored detections, which may be out of date, or raise DamageError."""
    return _read(store, run_id, record, DETECTIONS, Detections)


def overview_in(content: bytes | None) -> Overview | None:
    """Decode an overview. Return None if there is none, or if it is damaged."""
    with suppress(msgspec.DecodeError):
        return None if content is None else _decode(content, Overview)
    return None


def find_damage(store: Store, run_id: str, record: Record) -> list[Damage]:
    """Return what is wrong with a run's overview and detections."""
    damage = []
    detections = overview = None
    try:
        detections = read_detections(store, run_id, record)
    except DamageError as error:
        damage.append(error.damage)
    try:
        overview = read_overview(store, run_id, record)
    except DamageError as error:
        damage.append(error.damage)
    if damage:
        return [Damage(*each) for each in damage if each]
    if detections and not overview:
        return [Damage(store.locate_document(run_id, OVERVIEW), "it is missing")]
    # A processor may have written the detections since they were looked for.
    if overview and overview.found and store.get_document(run_id, DETECTIONS) is None:
        return [Damage(store.locate_document(run_id, DETECTIONS), "it is missing")]
    return []


def remove_if_damaged(store: Store, run_id: str, record: Record) -> None:
    """Remove both documents if either is damaged. The processor then makes them again."""
    if find_damage(store, run_id, record):
        store.put_document(run_id, DETECTIONS, None)
        store.put_document(run_id, OVERVIEW, None)


def _read(
    store: Store, run_id: str, record: Record, name: str, kind: type[Derived]
) -> Derived | None:
    content = store.get_document(run_id, name) if record.has_checksums else None
    if content is None:
        return None
    try:
        document = _decode(content, kind)
        if document.started == record.started:
            return document
        fault = "it belongs to another run"
    except msgspec.DecodeError as decode_error:
        fault = str(decode_error)
    damage = Damage(store.locate_document(run_id, name), fault)
    error = DamageError(
        f"run {run_id} is damaged ({damage}): repair it by resuming it with --run-id {run_id}"
    )
    error.damage = damage
    raise error


def _decode(content: bytes, kind: type[Derived]) -> Derived:
    if not content.endswith(b"}"):
        raise msgspec.DecodeError("its end is missing")
    return decode_document(content, kind, is_checked=True)
