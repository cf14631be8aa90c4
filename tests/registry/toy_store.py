"""A complete store in one module, which keeps runs in an SQLite file."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
from msgspec import json

from delta.errors import StoreError
from delta.runtime.files import make_folder, require_writable_folder
from delta.storage.base import Store
from delta.storage.ledger import Entry
from delta.storage.record import State, decode_record

TABLES = [
    "runs (id PRIMARY KEY, record, state, attempt)",
    "ledger (run, chunk, entry, PRIMARY KEY (run, chunk))",
    "arrays (run, name, chunk, part, data, PRIMARY KEY (run, name, chunk, part))",
]


class SqliteStore(Store):
    def __str__(self):
        return str(Path(self.location, "runs.sqlite"))

    def _sql(self, statement, *values):
        """Run one statement durably. A connection for each suits threads and pickling."""
        try:
            with closing(sqlite3.connect(str(self), timeout=60)) as db, db:
                return db.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise StoreError(f"cannot use {self} ({error}): check storage.path") from None

    def require_writable(self):
        require_writable_folder(Path(self.location), "storage.path")
        make_folder(Path(self.location))
        for table in TABLES:
            self._sql(f"CREATE TABLE IF NOT EXISTS {table}")

    def has(self, run_id):
        return run_id in self.run_ids()

    def create(self, record, state):
        insert = "INSERT OR IGNORE INTO runs VALUES (?, ?, ?, 0) RETURNING id"
        if not self._sql(insert, record.run_id, json.encode(record), json.encode(state)):
            raise self.name_taken_error(record.run_id)

    def take_over(self, run_id, state):
        return self._set_state(run_id, state, if_attempt=state.attempt - 1)

    def put_state(self, run_id, state):
        self._set_state(run_id, state, if_attempt=state.attempt)

    def _set_state(self, run_id, state, if_attempt):
        update = "UPDATE runs SET state = ?, attempt = ? WHERE id = ? AND attempt = ? RETURNING id"
        return bool(self._sql(update, json.encode(state), state.attempt, run_id, if_attempt))

    def put_record(self, record):
        self._sql("UPDATE runs SET record = ? WHERE id = ?", json.encode(record), record.run_id)

    def put_entry(self, run_id, entry):
        self._sql("REPLACE INTO ledger VALUES (?, ?, ?)", run_id, entry.chunk, json.encode(entry))

    def put(self, key, values):
        address = key.run_id, key.output.name, key.chunk, key.part
        self._sql("REPLACE INTO arrays VALUES (?, ?, ?, ?, ?)", *address, values.tobytes())

    def run_ids(self):
        if not Path(str(self)).exists():
            return []
        return [run_id for (run_id,) in self._sql("SELECT id FROM runs ORDER BY id")]

    def record(self, run_id):
        [(data,)] = self._sql("SELECT record FROM runs WHERE id = ?", run_id)
        return decode_record(data, run_id)

    def state(self, run_id):
        [(data,)] = self._sql("SELECT state FROM runs WHERE id = ?", run_id)
        return json.decode(data, type=State)

    def entries(self, run_id):
        lines = self._sql("SELECT entry FROM ledger WHERE run = ?", run_id)
        return [json.decode(data, type=Entry) for (data,) in lines]

    def get(self, key, rows):
        select = "SELECT data FROM arrays WHERE (run, name, chunk, part) = (?, ?, ?, ?)"
        found = self._sql(select, key.run_id, key.output.name, key.chunk, key.part)
        if not found:
            return None
        values = np.frombuffer(found[0][0], key.output.dtype)
        return values.reshape(-1, *key.output.row_shape)[rows]
