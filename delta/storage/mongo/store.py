"""The store that keeps runs in MongoDB, with each array as a .npy file in GridFS or a folder."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from pymongo.errors import DuplicateKeyError, OperationFailure

from delta.config.storage_settings import StorageSettings
from delta.errors import StoreError
from delta.runtime import files
from delta.runtime.machine import PAGE_BYTES, free_bytes
from delta.storage.base import PartKey, Store, reading, require_location, writing
from delta.storage.ledger import Entry
from delta.storage.mongo import gridfs_files
from delta.storage.mongo.connection import Connection, Db
from delta.storage.mongo.gridfs_files import RESULT_PIECE_BYTES, SAMPLE_PIECE_BYTES
from delta.storage.record import Record, State, decode_record
from delta.storage.rows import Rows, as_bytes, byte_ranges, read_rows


class MongoStore(Store):
    """A store in a MongoDB database, with the collections `runs`, `ledger` and `results`.

    Every request may be repeated after an outage, with the same effect. `Store` gives the contract
    of each method.

    Parameters
    ----------
    location : str
        The database's URI.
    folder : Path or None
        The folder under which arrays are written. With None they go into GridFS.
    retry_s : float
        How long to wait for a server that has gone down, in seconds.
    """

    def __init__(self, location: str, folder: Path | None = None, retry_s: float = 0.0) -> None:
        super().__init__(location)
        self._server = Connection(location, retry_s)
        self._folder = folder

    @classmethod
    def from_settings(cls, settings: StorageSettings) -> Store:
        """Return the store with the config's URI, datastore and time to wait for the server."""
        folder = Path(settings.path) if settings.path and settings.datastore == "files" else None
        return cls(require_location(settings), folder, settings.retry_s)

    def __str__(self) -> str:
        return str(self._server)

    def require_writable(self) -> None:
        """Check the arrays' folder, if there is one, and create the database's indexes."""

        def create_indexes(db: Db) -> None:
            db.runs.create_index([("shot", 1), ("started", 1)])
            db.ledger.create_index([("run", 1), ("chunk", 1)], unique=True)
            db.results.create_index(
                [("run", 1), ("analysis", 1), ("chunk", 1), ("part", 1)], unique=True
            )
            if not self._folder:
                gridfs_files.create_indexes(db)

        if self._folder:
            files.require_writable_folder(self._folder, "storage.path")
        self._server.execute(create_indexes)

    def free_bytes(self) -> int | None:
        """Return the free bytes in the arrays' folder, or else on the server if it tells."""

        def query(db: Db) -> int | None:
            try:
                stats = db.command("dbStats")
            except OperationFailure:  # This user may not read the statistics.
                return None
            total = stats.get("fsTotalSize")
            return int(total - stats["fsUsedSize"]) if total else None

        return free_bytes(self._folder) if self._folder else self._server.execute(query)

    def has(self, run_id: str) -> bool:
        """Return whether the name is taken in the database or in the arrays' folder."""
        # Another database may keep its arrays in the same folder.
        if self._folder and (self._folder / run_id).exists():
            return True
        run = self._server.execute(lambda db: db.runs.find_one({"_id": run_id}, ["_id"]))
        return run is not None

    def create(self, record: Record, state: State) -> None:
        """Insert the run's document, and make its folder if arrays are kept as files."""
        run_id = record.run_id
        run = {
            "_id": run_id,
            "version": record.version,
            "shot": record.header.shot,
            "started": record.started,
            "record": _json_text(record),
            "state": msgspec.to_builtins(state),
        }

        def insert(db: Db) -> None:
            try:
                db.runs.insert_one(run)
            except DuplicateKeyError:
                # The run is ours if this request is being repeated after an outage.
                if not db.runs.count_documents({"_id": run_id, "state": run["state"]}):
                    raise self.name_taken_error(run_id) from None

        self.require_writable()  # Under --watch, the database may be dropped between two shots.
        self._server.execute(insert)
        if self._folder:
            with writing(self._folder):
                files.make_folder(self._folder)
                try:
                    (self._folder / run_id).mkdir()
                except FileExistsError:
                    self._server.execute(lambda db: db.runs.delete_one({"_id": run_id}))
                    raise self.name_taken_error(run_id) from None

    def take_over(self, run_id: str, state: State) -> bool:
        """Replace the previous attempt's state, and return whether this process did so first."""
        self._set_state(run_id, state, if_attempt=state.attempt - 1)
        if self.state(run_id) != state:
            return False
        if self._folder:
            with writing(self._folder):
                files.remove_partial_files(self._folder / run_id)
        return True

    def put_record(self, record: Record) -> None:
        """Replace the record in the run's document."""
        change = {"$set": {"record": _json_text(record)}}
        self._server.execute(lambda db: db.runs.update_one({"_id": record.run_id}, change))

    def put_state(self, run_id: str, state: State) -> None:
        """Replace the state in the run's document, unless a later attempt has begun."""
        self._set_state(run_id, state, if_attempt=state.attempt)

    def put_entry(self, run_id: str, entry: Entry) -> None:
        """Insert or replace the chunk's document in the collection `ledger`."""
        key = {"_id": f"{run_id}/{entry.chunk}"}
        line = {"run": run_id, "chunk": entry.chunk, "fate": entry.fate, "entry": _json_text(entry)}
        self._server.execute(lambda db: db.ledger.replace_one(key, line, upsert=True))

    def put(self, key: PartKey, values: NDArray[Any]) -> None:
        """Write one array as a .npy file."""
        self._write_array(key, values, RESULT_PIECE_BYTES)

    def put_samples(self, key: PartKey, samples: NDArray[Any], lengths: NDArray[np.int32]) -> None:
        """Write a chunk's samples as a .npy file, which has small pieces if it is in GridFS."""
        self._write_array(key, samples, SAMPLE_PIECE_BYTES)

    def _write_array(self, key: PartKey, values: NDArray[Any], piece_bytes: int) -> None:
        """Write one array as a .npy file, and then the document that makes it visible."""
        result_id = _result_id(key)
        header = _npy_header(values)
        result = {
            "run": key.run_id,
            "analysis": key.output.name,
            "chunk": key.chunk,
            "part": key.part,
            "offset": len(header),
        }

        def register(db: Db) -> None:
            db.results.replace_one({"_id": result_id}, result, upsert=True)

        def upload(db: Db) -> None:
            gridfs_files.write_file(db, result_id, header, as_bytes(values), piece_bytes)
            register(db)

        if self._folder:
            path = self._folder / f"{result_id}.npy"
            result["path"] = str(path)
            with writing(path):
                files.write_durably(path, header, as_bytes(values))
        self._server.execute(register if self._folder else upload)

    def run_ids(self) -> list[str]:
        """Return the sorted ids of the collection `runs`."""
        return sorted(self._server.execute(lambda db: db.runs.distinct("_id")))

    def record(self, run_id: str) -> Record:
        """Read a run's record."""
        return decode_record(self._read_field(run_id, "record"), run_id)

    def state(self, run_id: str) -> State:
        """Read a run's state."""
        return msgspec.convert(self._read_field(run_id, "state"), State)

    def entries(self, run_id: str) -> list[Entry]:
        """Read a run's ledger."""
        lines = self._server.execute(lambda db: list(db.ledger.find({"run": run_id})))
        return [msgspec.json.decode(line["entry"], type=Entry) for line in lines]

    def get(self, key: PartKey, rows: Rows) -> NDArray[Any] | None:
        """Read rows of one array, or return None if it is not stored."""
        return self.get_many([key], rows)[0]

    def get_many(self, keys: list[PartKey], rows: Rows) -> list[NDArray[Any] | None]:
        """Read the same rows of several arrays, with at most two queries."""
        return self._read_arrays(keys, rows, None, RESULT_PIECE_BYTES)

    def get_samples(
        self, keys: list[PartKey], rows: Rows, columns: range
    ) -> list[NDArray[Any] | None]:
        """Read the same rows and columns of several chunks, with at most two queries."""
        return self._read_arrays(keys, rows, columns, SAMPLE_PIECE_BYTES)

    def _read_arrays(
        self, keys: list[PartKey], rows: Rows, columns: range | None, piece_bytes: int
    ) -> list[NDArray[Any] | None]:
        ids = list(map(_result_id, keys))
        output = keys[0].output

        def read(db: Db) -> list[NDArray[Any] | None]:
            results = {doc["_id"]: doc for doc in db.results.find({"_id": {"$in": ids}})}
            offsets = {name: doc["offset"] for name, doc in results.items() if "path" not in doc}
            ranges = (
                each
                for offset in set(offsets.values())
                for each in byte_ranges(offset, output, rows, columns)
            )
            in_gridfs = gridfs_files.fetch_ranges(db, list(offsets), ranges, piece_bytes)

            def read_result(name: str) -> NDArray[Any]:
                result = results[name]
                with reading(Path(result.get("path", name))) as path:
                    if name in in_gridfs:
                        return read_rows(in_gridfs[name], result["offset"], output, rows, columns)
                    with path.open("rb") as file:
                        return read_rows(file, result["offset"], output, rows, columns)

            return [read_result(name) if name in results else None for name in ids]

        return self._server.execute(read)

    def close(self) -> None:
        """Close the connection to the server."""
        self._server.close()

    def _set_state(self, run_id: str, state: State, if_attempt: int) -> None:
        """Replace a run's state in one step, if the stored one is of the attempt `if_attempt`."""
        query = {"_id": run_id, "state.attempt": if_attempt}
        change = {"$set": {"state": msgspec.to_builtins(state)}}
        self._server.execute(lambda db: db.runs.update_one(query, change))

    def _read_field(self, run_id: str, field: str) -> Any:
        run = self._server.execute(lambda db: db.runs.find_one({"_id": run_id}, [field]))
        if run is None:
            raise StoreError(f"run {run_id} is no longer in {self}: open another")
        return run[field]


def _json_text(value: msgspec.Struct) -> str:
    """Return a struct as JSON text.

    BSON would mangle the dotted keys of configs, attributes and channel names.
    """
    return msgspec.json.encode(value).decode()


def _result_id(key: PartKey) -> str:
    return f"{key.run_id}/{key.output.name}/{key.chunk:06d}.{key.part}"


def _npy_header(values: NDArray[Any]) -> bytes:
    """Return an array's .npy header, padded to a page so that the values suit direct I/O."""
    fields = {"descr": values.dtype.str, "fortran_order": False, "shape": values.shape}
    text = repr(fields).ljust(PAGE_BYTES - npy.MAGIC_LEN - 3).encode() + b"\n"
    return npy.magic(1, 0) + len(text).to_bytes(2, "little") + text
