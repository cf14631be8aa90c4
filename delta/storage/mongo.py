"""Runs in MongoDB. Each result is a .npy file, in GridFS or on a file system."""

import threading
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

import msgspec
import pymongo
from gridfs import GridFS
from numpy.lib import format as npy
from numpy.typing import NDArray
from pymongo.database import Database
from pymongo.errors import DuplicateKeyError, OperationFailure, PyMongoError

from delta.config.loading import redact
from delta.errors import DeltaError, InputError, StoreError
from delta.files import require_writable_folder, write_durably
from delta.machine import PAGE, free_bytes
from delta.storage.base import Place, Store, as_bytes, read_rows, reading, writing
from delta.storage.ledger import Entry
from delta.storage.record import Record, State, decode_record

DEFAULT_DATABASE = "delta"
BUCKET = "arrays"
GRIDFS_PIECE_BYTES = 2**20
# Unless the URI sets its own.
TIMEOUTS = {"serverSelectionTimeoutMS": 10_000, "socketTimeoutMS": 120_000}

Document = dict[str, Any]


class MongoStore(Store):
    def __init__(self, uri: str, folder: Path | None = None) -> None:
        """Arrays are written under `folder`, or else into GridFS."""
        self._uri, self._folder = uri, folder
        self._client: pymongo.MongoClient[Document] | None = None
        self._connecting = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return MongoStore, (self._uri, self._folder)  # a client cannot travel

    def __str__(self) -> str:
        return redact(self._uri)

    def require_writable(self) -> None:
        if self._folder:
            require_writable_folder(self._folder, "storage.path")
        with self._database() as db:
            db.runs.create_index([("shot", 1), ("started", 1)])
            db.ledger.create_index([("run", 1), ("chunk", 1)], unique=True)
            db.results.create_index(
                [("run", 1), ("analysis", 1), ("chunk", 1), ("part", 1)], unique=True
            )

    def free_bytes(self) -> int | None:
        if self._folder:
            return free_bytes(self._folder)
        with self._database() as db:
            try:
                stats = db.command("dbStats")
            except OperationFailure:  # this user may not ask
                return None
        total = stats.get("fsTotalSize")
        return int(total - stats["fsUsedSize"]) if total else None

    def has(self, run_id: str) -> bool:
        # Another database may keep its arrays in the same folder.
        if self._folder and (self._folder / run_id).exists():
            return True
        with self._database() as db:
            return db.runs.find_one({"_id": run_id}, ["_id"]) is not None

    def create(self, record: Record, state: State) -> None:
        run = {
            "_id": record.run_id,
            "version": record.version,
            "shot": record.header.shot,
            "started": record.started,
            # As text, since BSON would mangle dotted keys in the config and the attributes.
            "record": msgspec.json.encode(record).decode(),
            "state": msgspec.to_builtins(state),
        }
        with self._database() as db:
            try:
                db.runs.insert_one(run)
            except DuplicateKeyError:
                raise self.taken(record.run_id) from None
            try:
                if self._folder:
                    self.claim_folder(self._folder, record.run_id)
            except DeltaError:
                db.runs.delete_one({"_id": record.run_id})
                raise

    def put_state(self, run_id: str, state: State) -> None:
        with self._database() as db:
            db.runs.update_one({"_id": run_id}, {"$set": {"state": msgspec.to_builtins(state)}})

    def put_entry(self, run_id: str, entry: Entry) -> None:
        line = {"run": run_id, "chunk": entry.chunk, "fate": entry.fate}
        line["entry"] = msgspec.json.encode(entry).decode()
        with self._database() as db:
            db.ledger.replace_one({"_id": f"{run_id}/{entry.chunk}"}, line, upsert=True)

    def put(self, place: Place, values: NDArray[Any]) -> None:
        key, head = _key(place), _npy_header(values)
        result = {
            "run": place.run_id,
            "analysis": place.output.name,
            "chunk": place.chunk,
            "part": place.part,
            "offset": len(head),
        }
        with self._database() as db:
            if self._folder:
                result["path"] = str(path := self._folder / f"{key}.npy")
                with writing(path):
                    write_durably(path, head, as_bytes(values))
            else:
                arrays = GridFS(db, BUCKET)
                arrays.delete(key)  # what a killed upload left would block this one
                data = b"".join([head, as_bytes(values)])
                arrays.put(data, _id=key, filename=f"{key}.npy", chunkSize=GRIDFS_PIECE_BYTES)
            db.results.replace_one({"_id": key}, result, upsert=True)

    def run_ids(self) -> list[str]:
        with self._database() as db:
            return sorted(db.runs.distinct("_id"))

    def record(self, run_id: str) -> Record:
        return decode_record(self._of_run(run_id, "record"), run_id)

    def state(self, run_id: str) -> State:
        return msgspec.convert(self._of_run(run_id, "state"), State)

    def entries(self, run_id: str) -> list[Entry]:
        with self._database() as db:
            lines = db.ledger.find({"run": run_id})
            return [msgspec.json.decode(line["entry"], type=Entry) for line in lines]

    def get(self, place: Place, rows: range) -> NDArray[Any] | None:
        key = _key(place)
        with self._database() as db:
            result = db.results.find_one({"_id": key})
            if result is None:
                return None
            if "path" in result:
                with reading(Path(result["path"])) as path, path.open("rb") as file:
                    return read_rows(file, result["offset"], place.output, rows)
            array: Any
            with GridFS(db, BUCKET).get(key) as array:
                return read_rows(array, result["offset"], place.output, rows)

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            client.close()

    def _of_run(self, run_id: str, field: str) -> Any:
        with self._database() as db:
            run = db.runs.find_one({"_id": run_id}, [field])
        if run is None:
            raise StoreError(f"run {run_id} is no longer in {self}: open another")
        return run[field]

    @contextmanager
    def _database(self) -> Iterator[Database[Document]]:
        with self._connecting:
            if self._client is None:
                self._client = self._connect()
                weakref.finalize(self, self._client.close)
            client = self._client
        try:
            yield client.get_default_database(DEFAULT_DATABASE)
        except PyMongoError as error:
            cause = str(error).split(" (configured timeouts")[0].split(", full error")[0]
            raise StoreError(
                f"MongoDB at {self} failed ({cause}): check that it runs, and the URI's "
                "address and credentials"
            ) from None

    def _connect(self) -> pymongo.MongoClient[Document]:
        given = {name.lower() for name in parse_qs(self._uri.partition("?")[2])}
        options: Document = {k: ms for k, ms in TIMEOUTS.items() if k.lower() not in given}
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", UserWarning)  # pymongo only warns of a bad option
                # Without the journal, a crash loses writes that the server has acknowledged.
                return pymongo.MongoClient(self._uri, journal=True, connect=False, **options)
        except (PyMongoError, ValueError, UserWarning):
            # pymongo's message may quote the password.
            raise InputError(
                "the MongoDB URI is not valid: write mongodb://USER:PASSWORD@HOST:PORT/DATABASE, "
                "with special characters in the user and password percent-encoded, and check "
                "any options after '?'"
            ) from None


def _key(place: Place) -> str:
    return f"{place.run_id}/{place.output.name}/{place.chunk:06d}.{place.part}"


def _npy_header(values: NDArray[Any]) -> bytes:
    """Padded to a page, so that the values can be written directly."""
    fields = {"descr": values.dtype.str, "fortran_order": False, "shape": values.shape}
    text = repr(fields).ljust(PAGE - npy.MAGIC_LEN - 3).encode() + b"\n"
    return npy.magic(1, 0) + len(text).to_bytes(2, "little") + text
