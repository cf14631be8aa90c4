"""The documents of the collections `runs` and `ledger`, and the structs that they hold.

A document may have been changed in any way, so decoding one raises only msgspec.DecodeError.
"""

from pathlib import Path
from typing import NamedTuple, TypeGuard

import msgspec
from msgspec import DecodeError

from delta.storage.documents import encode_document
from delta.storage.ledger import Entry, decode_entry
from delta.storage.mongo.uri import Document
from delta.storage.record import Record, State, decode_record, decode_state

# Without its record nothing of a run can be read, so format 2 has it twice.
RECORD_FIELDS = ("record", "record_copy")


class RunLayout(NamedTuple):
    """How a run is stored.

    Attributes
    ----------
    started
        When the run began, which its checksums depend on.
    has_checksums
        False for format 1.
    root
        The folder under which the arrays were last written, or None if they are in GridFS.
    samples
        The name under which the run stores samples, or None.
    """

    started: float
    has_checksums: bool
    root: Path | None
    samples: str | None

    @classmethod
    def of(cls, record: Record, run: Document) -> "RunLayout":
        """Return the layout of the run with this record and document."""
        roots = [run.get("root")]
        storage = record.config.get("storage")  # Format 1 has the root only here.
        if isinstance(storage, dict) and storage.get("datastore") == "files":
            roots.append(storage.get("path"))
        root = next((Path(root) for root in roots if is_root(root)), None)
        samples = record.samples.name if record.samples else None
        return cls(record.started, record.has_checksums, root, samples)


def is_root(value: object) -> TypeGuard[str]:
    """Return whether a field's value can be the path of the arrays' root."""
    return isinstance(value, str) and value.startswith("/") and "\0" not in value


def record_fields(record: Record) -> Document:
    """Return the fields of a run's document that follow from its record.

    The record is JSON text, because BSON would mangle the dotted keys of configs and attributes.
    """
    copies = RECORD_FIELDS if record.has_checksums else RECORD_FIELDS[:1]
    summary = {"version": record.version, "shot": record.header.shot, "started": record.started}
    return summary | dict.fromkeys(copies, encode_document(record).decode())


def record_in(run: Document, run_id: str) -> Record:
    """Return the first intact copy of the record in a run's document."""
    first, second = RECORD_FIELDS
    try:
        return decode_record(_text(run, first), run_id, is_checked=True)
    except DecodeError:
        if second not in run:
            raise
        return decode_record(_text(run, second), run_id, is_checked=True)


def state_fields(state: State) -> Document:
    """Return the fields of a run's document that hold its state, and the attempt once more."""
    return {"state": msgspec.json.decode(encode_document(state)), "attempt": state.attempt}


def state_in(run: Document, *, is_checked: bool) -> State:
    """Return the state in a run's document."""
    try:
        text = msgspec.json.encode(run.get("state"), enc_hook=int)  # The hook is for Int64.
    except (TypeError, ValueError, OverflowError):
        raise DecodeError("it holds a value that is not JSON") from None
    return decode_state(text, is_checked=is_checked)


def ledger_line(run_id: str, entry: Entry) -> Document:
    """Return an entry's document in the collection `ledger`."""
    text = encode_document(entry).decode()
    return _ledger_key(run_id, entry) | {"attempt": entry.attempt, "entry": text}


def entry_in(line: Document, run_id: str, record: Record) -> Entry:
    """Return the entry in a document of a run's ledger."""
    is_checked = record.has_checksums
    entry = decode_entry(_text(line, "entry"), record.header, is_checked=is_checked)
    is_same_attempt = line.get("attempt", None if is_checked else 0) == entry.attempt
    if not (is_same_attempt and _ledger_key(run_id, entry).items() <= line.items()):
        raise DecodeError("its fields do not agree with its entry")
    return entry


def ledger_query(run_id: str) -> Document:
    """Return the query for a run's ledger, which finds a document even if one field has changed."""
    # "0" is the character after "/".
    return {"$or": [{"run": run_id}, {"_id": {"$gte": f"{run_id}/", "$lt": f"{run_id}0"}}]}


def _ledger_key(run_id: str, entry: Entry) -> Document:
    chunk = entry.chunk
    return {"_id": f"{run_id}/{chunk}", "run": run_id, "chunk": chunk, "fate": entry.fate}


def _text(document: Document, field: str) -> bytes:
    text = document.get(field)
    if not isinstance(text, str):
        raise DecodeError(f"its field {field} is missing, or is not text")
    return text.encode()
