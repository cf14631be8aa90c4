"""Runs in MongoDB. Each result is a .npy file, in GridFS or on a file system."""

from pathlib import Path
from typing import Any

import msgspec
from gridfs import GridFS
from numpy.lib import format as npy
from numpy.typing import NDArray
from pymongo.errors import DuplicateKeyError, OperationFailure

from delta.errors import StoreError
from delta.runtime.files import (
    make_folder,
    remove_partial_files,
    require_writable_folder,
    write_durably,
)
from delta.runtime.machine import PAGE_BYTES, free_bytes
from delta.storage.base import PartKey, Store, reading, writing
from delta.storage.ledger import Entry
from delta.storage.mongo.connection import Db, Server
from delta.storage.mongo.gridfs_reader import BUCKET, PIECE_BYTES, fetch
from delta.storage.record import Record, State, decode_record
from delta.storage.rows import Rows, as_bytes, extents, read_rows


class MongoStore(Store):
    """Whatever it asks of the server may be asked again, after an outage, to the same effect."""

    def __init__(self, uri: str, folder: Path | None = None, retry_s: float = 0.0) -> None:
        """Arrays are written under `folder`, or else into GridFS."""
        self._server, self._folder = Server(uri, retry_s), folder

    def __str__(self) -> str:
        return str(self._server)

    def require_writable(self) -> None:
        def index(db: Db) -> None:
            db.runs.create_index([("shot", 1), ("started", 1)])
            db.ledger.create_index([("run", 1), ("chunk", 1)], unique=True)
            db.results.create_index(
                [("run", 1), ("analysis", 1), ("chunk", 1), ("part", 1)], unique=True
            )

        if self._folder:
            require_writable_folder(self._folder, "storage.path")
        self._server.do(index)

    def free_bytes(self) -> int | None:
        def ask(db: Db) -> int | None:
            try:
                stats = db.command("dbStats")
            except OperationFailure:  # this user may not ask
                return None
            total = stats.get("fsTotalSize")
            return int(total - stats["fsUsedSize"]) if total else None

        return free_bytes(self._folder) if self._folder else self._server.do(ask)

    def has(self, run_id: str) -> bool:
        # Another database may keep its arrays in the same folder.
        if self._folder and (self._folder / run_id).exists():
            return True
        return self._server.do(lambda db: db.runs.find_one({"_id": run_id}, ["_id"])) is not None

    def create(self, record: Record, state: State) -> None:
        run_id = record.run_id
        run = {
            "_id": run_id,
            "version": record.version,
            "shot": record.header.shot,
            "started": record.started,
            "record": _text(record),
            "state": msgspec.to_builtins(state),
        }

        def insert(db: Db) -> None:
            try:
                db.runs.insert_one(run)
            except DuplicateKeyError:
                if not db.runs.count_documents({"_id": run_id, "state": run["state"]}):
                    raise self.taken(run_id) from None

        self._server.do(insert)
        if self._folder:
            with writing(self._folder):
                make_folder(self._folder)
                try:
                    (self._folder / run_id).mkdir()
                except FileExistsError:
                    self._server.do(lambda db: db.runs.delete_one({"_id": run_id}))
                    raise self.taken(run_id) from None

    def take_over(self, run_id: str, state: State) -> bool:
        self._set_state(run_id, state, over_attempt=state.attempt - 1)
        if self.state(run_id) != state:
            return False
        if self._folder:
            with writing(self._folder):
                remove_partial_files(self._folder / run_id)
        return True

    def put_record(self, record: Record) -> None:
        change = {"$set": {"record": _text(record)}}
        self._server.do(lambda db: db.runs.update_one({"_id": record.run_id}, change))

    def put_state(self, run_id: str, state: State) -> None:
        self._set_state(run_id, state, over_attempt=state.attempt)

    def put_entry(self, run_id: str, entry: Entry) -> None:
        key = {"_id": f"{run_id}/{entry.chunk}"}
        line = {"run": run_id, "chunk": entry.chunk, "fate": entry.fate, "entry": _text(entry)}
        self._server.do(lambda db: db.ledger.replace_one(key, line, upsert=True))

    def put(self, place: PartKey, values: NDArray[Any]) -> None:
        key, head = _key(place), _npy_header(values)
        result = {
            "run": place.run_id,
            "analysis": place.output.name,
            "chunk": place.chunk,
            "part": place.part,
            "offset": len(head),
        }

        def enter(db: Db) -> None:
            db.results.replace_one({"_id": key}, result, upsert=True)

        def upload(db: Db) -> None:
            # GridFS cannot replace a file in one step, and a reader may rely on one that is whole.
            if db.results.find_one({"_id": key}, ["_id"]) is None:
                arrays = GridFS(db, BUCKET)
                arrays.delete(key)  # what a killed upload left would block this one
                data = b"".join([head, as_bytes(values)])
                arrays.put(data, _id=key, filename=f"{key}.npy", chunkSize=PIECE_BYTES)
                enter(db)

        if self._folder:
            result["path"] = str(path := self._folder / f"{key}.npy")
            with writing(path):
                write_durably(path, head, as_bytes(values))
        self._server.do(enter if self._folder else upload)

    def run_ids(self) -> list[str]:
        return sorted(self._server.do(lambda db: db.runs.distinct("_id")))

    def record(self, run_id: str) -> Record:
        return decode_record(self._of_run(run_id, "record"), run_id)

    def state(self, run_id: str) -> State:
        return msgspec.convert(self._of_run(run_id, "state"), State)

    def entries(self, run_id: str) -> list[Entry]:
        lines = self._server.do(lambda db: list(db.ledger.find({"run": run_id})))
        return [msgspec.json.decode(line["entry"], type=Entry) for line in lines]

    def get(self, place: PartKey, rows: Rows) -> NDArray[Any] | None:
        return self.get_many([place], rows)[0]

    def get_many(self, places: list[PartKey], rows: Rows) -> list[NDArray[Any] | None]:
        keys, output = list(map(_key, places)), places[0].output

        def read(db: Db) -> list[NDArray[Any] | None]:
            results = {each["_id"]: each for each in db.results.find({"_id": {"$in": keys}})}
            offsets = {key: each["offset"] for key, each in results.items() if "path" not in each}
            wanted = (each for at in {*offsets.values()} for each in extents(at, output, rows))
            in_gridfs = fetch(db, list(offsets), wanted)

            def rows_of(key: str) -> NDArray[Any]:
                result = results[key]
                with reading(Path(result.get("path", key))) as path:
                    if key in in_gridfs:
                        return read_rows(in_gridfs[key], result["offset"], output, rows)
                    with path.open("rb") as file:
                        return read_rows(file, result["offset"], output, rows)

            return [rows_of(key) if key in results else None for key in keys]

        return self._server.do(read)

    def close(self) -> None:
        self._server.close()

    def _set_state(self, run_id: str, state: State, over_attempt: int) -> None:
        which = {"_id": run_id, "state.attempt": over_attempt}
        change = {"$set": {"state": msgspec.to_builtins(state)}}
        self._server.do(lambda db: db.runs.update_one(which, change))

    def _of_run(self, run_id: str, field: str) -> Any:
        run = self._server.do(lambda db: db.runs.find_one({"_id": run_id}, [field]))
        if run is None:
            raise StoreError(f"run {run_id} is no longer in {self}: open another")
        return run[field]


def _text(value: msgspec.Struct) -> str:
    """BSON would mangle the dotted keys of configs, attributes and channel names."""
    return msgspec.json.encode(value).decode()


def _key(place: PartKey) -> str:
    return f"{place.run_id}/{place.output.name}/{place.chunk:06d}.{place.part}"


def _npy_header(values: NDArray[Any]) -> bytes:
    """Padded to a page, so that the values can be written directly."""
    fields = {"descr": values.dtype.str, "fortran_order": False, "shape": values.shape}
    text = repr(fields).ljust(PAGE_BYTES - npy.MAGIC_LEN - 3).encode() + b"\n"
    return npy.magic(1, 0) + len(text).to_bytes(2, "little") + text
