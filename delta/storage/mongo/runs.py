"""The collections `runs` and `ledger`, which hold all of a run in MongoDB but its arrays."""

from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError
from pymongo.errors import DuplicateKeyError

from delta.errors import DamageError, StoreError
from delta.storage.base import Damage
from delta.storage.ledger import Entry
from delta.storage.mongo import documents
from delta.storage.mongo.connection import Connection, Db
from delta.storage.mongo.documents import RECORD_FIELDS, RunLayout
from delta.storage.mongo.uri import Document
from delta.storage.record import Record, State


class RunCollections:
    """Reads and writes the records, states and ledgers in a database.

    Every request may be repeated after an outage, with the same effect.
    """

    def __init__(self, server: Connection) -> None:
        self._server = server
        self._layouts: dict[str, RunLayout] = {}

    def ids(self) -> list[str]:
        """Return the sorted ids of all runs."""
        named = {"_id": {"$type": "string"}}
        return sorted(self._server.execute(lambda db: db.runs.distinct("_id", named)))

    def has(self, run_id: str) -> bool:
        """Return whether a run has this id."""
        self._layouts.pop(run_id, None)  # The id may have passed to another run.
        return bool(self._server.execute(lambda db: db.runs.find_one({"_id": run_id}, ["_id"])))

    def insert(self, record: Record, state: State, root: Path | None) -> bool:
        """Add a run whose arrays go under this root, and return False if its id is taken."""
        run = {"_id": record.run_id} | documents.record_fields(record)
        run |= documents.state_fields(state) | ({"root": str(root)} if root else {})

        def insert(db: Db) -> bool:
            try:
                db.runs.insert_one(run)
            except DuplicateKeyError:
                # The run is ours if this request is being repeated after an outage.
                return bool(db.runs.count_documents({"_id": record.run_id, "state": run["state"]}))
            return True

        is_ours = self._server.execute(insert)
        if is_ours:
            self._layouts[record.run_id] = RunLayout.of(record, run)
        return is_ours

    def delete(self, run_id: str) -> None:
        """Remove a run that has only just been inserted."""
        self._server.execute(lambda db: db.runs.delete_one({"_id": run_id}))

    def record(self, run_id: str) -> Record:
        """Read a run's record, or raise DamageError if no copy of it is intact."""
        run = self._read(run_id, *RECORD_FIELDS, "root")
        try:
            record = documents.record_in(run, run_id)
        except DecodeError as error:
            raise DamageError(
                f"the record of run {run_id} in {self._server} is damaged ({error}): restore its "
                "document in the collection runs from a copy"
            ) from None
        self._layouts[run_id] = RunLayout.of(record, run)
        return record

    def layout(self, run_id: str) -> RunLayout:
        """Return how a run is stored, as of the last time that its record was read."""
        if (layout := self._layouts.get(run_id)) is None:
            self.record(run_id)
            return self.layout(run_id)
        return layout

    def set_root(self, run_id: str, root: Path) -> None:
        """Record the folder under which a run's arrays are."""
        self.update(run_id, {"root": str(root)})
        self._layouts[run_id] = self.layout(run_id)._replace(root=root)

    def state(self, run_id: str) -> State:
        """Read a run's state, or return `State.lost` if it is damaged."""
        return self._state_in(self._read(run_id, "state", "attempt"))

    def intact_states(self) -> dict[str, State]:
        """Read the state of every run in one query. One without a true checksum is left out."""
        named = {"_id": {"$type": "string"}}
        states = {}
        for run in self._server.execute(lambda db: list(db.runs.find(named, ["state"]))):
            with suppress(DecodeError):
                states[run["_id"]] = documents.state_in(run, is_checked=True)
        return states

    def update(self, run_id: str, fields: Document, if_attempt: int | None = None) -> bool:
        """Set fields of a run's document in one step, and return whether that was done.

        With `if_attempt`, it is done only if that is the run's latest attempt.
        """

        def update_if(condition: Document) -> bool:
            query = {"_id": run_id} | condition
            result = self._server.execute(lambda db: db.runs.update_one(query, {"$set": fields}))
            return result.matched_count == 1

        if update_if({} if if_attempt is None else {"state.attempt": if_attempt}):
            return True
        run = self._read(run_id, "state", "attempt")
        state = self._state_in(run)
        is_lost_attempt = state.is_lost and state.attempt == if_attempt
        # A rival that has written a state meanwhile has changed the field `attempt` too.
        return is_lost_attempt and update_if({"attempt": {"$eq": run.get("attempt")}})

    def put_entry(self, run_id: str, entry: Entry) -> None:
        """Write a chunk's entry in one step, unless the chunk has one of a higher attempt."""
        line = documents.ledger_line(run_id, entry)
        query = {"_id": line["_id"], "attempt": {"$not": {"$gt": entry.attempt}}}

        def write(db: Db) -> None:
            try:
                db.ledger.replace_one(query, line, upsert=True)
            except DuplicateKeyError:
                # Either a higher attempt's entry stands, or a rival has just inserted one.
                db.ledger.replace_one(query, line)

        self._server.execute(write)

    def read_ledger(self, run_id: str) -> tuple[list[Entry], list[tuple[Document, str]]]:
        """Return a run's intact entries, and each damaged document of its ledger with its fault."""
        record = self.record(run_id)
        query = documents.ledger_query(run_id)
        entries = []
        damaged = []
        for line in self._server.execute(lambda db: list(db.ledger.find(query))):
            try:
                entries.append(documents.entry_in(line, run_id, record))
            except DecodeError as error:
                damaged.append((line, str(error)))
        return entries, damaged

    def find_damage(self, run_id: str) -> list[Damage]:
        """Return what is damaged in a run's document and in its ledger."""
        record = self.record(run_id)
        run = self._read(run_id)
        faults = {}
        # The record of format 1 has no checksum, and cannot be compared with a copy.
        for field in RECORD_FIELDS if record.has_checksums else ():
            try:
                documents.record_in({RECORD_FIELDS[0]: run.get(field)}, run_id)
            except DecodeError as error:
                faults[field] = str(error)
        for field, value in documents.record_fields(record).items():
            if field not in RECORD_FIELDS and run.get(field) != value:
                faults[field] = "it does not agree with the record"
        try:
            documents.state_in(run, is_checked=record.has_checksums)
        except DecodeError as error:
            faults["state"] = str(error)
        _, damaged = self.read_ledger(run_id)
        return [
            *(
                Damage(f"document {run_id} of runs, field {f}", fault)
                for f, fault in faults.items()
            ),
            *(Damage(f"document {line['_id']!r} of ledger", fault) for line, fault in damaged),
        ]

    def delete_damaged_entries(self, run_id: str) -> None:
        """Remove the damaged documents of a run's ledger, which could block new entries."""
        _, damaged = self.read_ledger(run_id)
        if damaged:
            query = {"_id": {"$in": [line["_id"] for line, _ in damaged]}}
            self._server.execute(lambda db: db.ledger.delete_many(query))

    def _state_in(self, run: Document) -> State:
        """Return the state in a run's document. A lost one has the highest attempt that is seen."""
        run_id = run["_id"]
        with suppress(DecodeError):  # This first try spares reading the record.
            return documents.state_in(run, is_checked=True)
        with suppress(DecodeError):
            return documents.state_in(run, is_checked=self.layout(run_id).has_checksums)
        entries, _ = self.read_ledger(run_id)
        attempts = [entry.attempt for entry in entries]
        if type(run.get("attempt")) is int:
            attempts.append(run["attempt"])
        return State.lost(max([0, *attempts]))

    def _read(self, run_id: str, *fields: str) -> Document:
        """Read some fields of a run's document, or by default all."""
        run = self._server.execute(lambda db: db.runs.find_one({"_id": run_id}, fields or None))
        if run is None:
            raise StoreError(f"run {run_id} is no longer in {self._server}: open another")
        return run
