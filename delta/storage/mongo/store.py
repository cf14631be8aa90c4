"""The store that keeps runs in MongoDB, with each array as a .npy file in GridFS or a folder."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from pymongo import ReplaceOne
from pymongo.errors import BulkWriteError, OperationFailure

from delta.config.storage_settings import StorageSettings
from delta.model.output import Output
from delta.runtime import files
from delta.runtime.machine import free_bytes
from delta.storage import derived
from delta.storage.base import Damage, PartKey, Store, require_location, writing
from delta.storage.ledger import Entry
from delta.storage.mongo import derived_documents, documents, gridfs_files
from delta.storage.mongo.connection import Connection, Db
from delta.storage.mongo.datastores import (
    HEADER_BYTES,
    DamagedPartError,
    Datastore,
    FolderDatastore,
    GridFsDatastore,
    Part,
    part_name,
)
from delta.storage.mongo.gridfs_files import RESULT_PIECE_BYTES, SAMPLE_PIECE_BYTES
from delta.storage.mongo.roots import MissingFolderError, find_root, mark_folder, require_plain_name
from delta.storage.mongo.runs import RunCollections
from delta.storage.mongo.uri import Document, folder_in
from delta.storage.overview import Inventory, Overview
from delta.storage.record import Record, State
from delta.storage.rows import Rows
from delta.storage.sectors import part_seed

log = logging.getLogger(__name__)

# A query names at most this many arrays, which keeps it far below MongoDB's limit of 16 MB.
MAX_QUERY_PARTS = 10_000
# These fields of a document in `results` are unique, as its id is.
RESULT_KEY = ("run", "analysis", "chunk", "part")


class MongoStore(Store):
    """A store in a MongoDB database, with the collections `runs`, `ledger`, `results`, `derived`.

    Every request may be repeated after an outage, with the same effect. `Store` gives the contract
    of each method.

    Parameters
    ----------
    location : str
        The database's URI. Its option `path` is the only folder in which arrays are looked for.
    folder : Path or None
        The folder under which new runs' arrays are written. With None they go into GridFS. An
        existing run's arrays are looked for here, and then where they were last written.
    retry_s : float
        How long to wait for a server that has gone down, in seconds.
    is_writer : bool
        Whether the store is a processor's, which must see all that was written.
    """

    keeps_documents = True
    can_be_shared = True

    def __init__(
        self,
        location: str,
        folder: Path | None = None,
        retry_s: float = 0.0,
        is_writer: bool = False,
    ) -> None:
        super().__init__(location)
        self._server = Connection(location, retry_s, is_writer=is_writer)
        self._runs = RunCollections(self._server)
        self._given_root = folder_in(location)
        self._folder = folder and (self._given_root or folder.absolute())
        self._is_writer = is_writer
        self._attempts: dict[str, int] = {}  # Those that this store has begun, by run.
        self._warned_of: set[str] = set()

    @classmethod
    def from_settings(cls, settings: StorageSettings) -> Store:
        """Return the store with the config's URI, datastore and time to wait for the server."""
        folder = Path(settings.path) if settings.path and settings.datastore == "files" else None
        return cls(require_location(settings), folder, settings.retry_s, is_writer=True)

    def __str__(self) -> str:
        return str(self._server)

    def require_writable(self) -> None:
        """Check the arrays' folder, if there is one, and create the database's indexes."""

        def create_indexes(db: Db) -> None:
            db.runs.create_index([("shot", 1), ("started", 1)])
            db.ledger.create_index([("run", 1), ("chunk", 1)], unique=True)
            db.results.create_index([(field, 1) for field in RESULT_KEY], unique=True)
            if not self._folder:
                gridfs_files.create_indexes(db)

        if self._folder:
            key = "the URI's path" if self._given_root else "storage.path"
            files.require_writable_folder(self._folder, key)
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
        return self._runs.has(run_id) or bool(self._folder and (self._folder / run_id).exists())

    def create(self, record: Record, state: State) -> None:
        """Insert the run's document, and make its folder if arrays are kept as files."""
        run_id = record.run_id
        self.require_writable()  # Under --watch, the database may be dropped between two shots.
        if not self._runs.insert(record, state, self._folder):
            raise self.name_taken_error(run_id)
        derived.remove_if_damaged(self, run_id, record)  # A deleted run may have had this name.
        if self._folder:
            with writing(self._folder):
                files.make_folder(self._folder)
                try:
                    (self._folder / run_id).mkdir()
                except FileExistsError:
                    self._runs.delete(run_id)
                    raise self.name_taken_error(run_id) from None
                files.sync(self._folder)
            mark_folder(self._folder, run_id, record.started)
        self._attempts[run_id] = state.attempt

    def take_over(self, run_id: str, state: State) -> bool:
        """Replace the previous attempt's state, and return whether this process did so first."""
        root = self._root(run_id)
        self._runs.update(run_id, documents.state_fields(state), if_attempt=state.attempt - 1)
        if self.state(run_id) != state:
            return False
        self._attempts[run_id] = state.attempt
        self._runs.delete_damaged_entries(run_id)
        if root:
            mark_folder(root, run_id, self._runs.layout(run_id).started)
            self._runs.set_root(run_id, root)
            with writing(root):
                files.remove_partial_files(root / run_id)
        return True

    def join(self, run_id: str, attempt: int, receiver: int) -> None:
        """Note the attempt. All receivers write into the same collections."""
        self._attempts[run_id] = attempt

    def put_record(self, record: Record) -> None:
        """Replace the record in the run's document, unless a later attempt has begun."""
        run_id = record.run_id
        fields = documents.record_fields(record)
        if not self._runs.update(run_id, fields, if_attempt=self._attempts.get(run_id)):
            raise self.superseded_error(run_id)

    def put_state(self, run_id: str, state: State) -> None:
        """Replace the state in the run's document, unless a later attempt has begun."""
        self._runs.update(run_id, documents.state_fields(state), if_attempt=state.attempt)

    def put_entry(self, run_id: str, entry: Entry) -> None:
        """Insert or replace the chunk's document in the collection `ledger`."""
        self._runs.put_entry(run_id, entry)

    def put(self, key: PartKey, values: NDArray[Any]) -> None:
        """Write one array as a .npy file, and then the document that makes it visible."""
        self.put_many([(key, values)])

    def put_many(self, arrays: Sequence[tuple[PartKey, NDArray[Any]]]) -> None:
        """Write arrays as .npy files, and then, in one request, the documents that show them."""
        keys = [key for key, _ in arrays]
        run_id = keys[0].run_id
        datastore = self._datastore(keys, {})
        parts = [(self._part(key), values) for key, values in arrays]
        datastore.write(parts, partial(self._require_latest, run_id))
        results = list(map(_result_document, keys))
        if isinstance(datastore, FolderDatastore):
            is_format_1 = not self._runs.layout(run_id).has_checksums
            for result in results:
                path = f"{result['_id']}.npy"
                result["path"] = str(datastore.root / path) if is_format_1 else path
        self._server.execute(lambda db: _register(db, results))

    def run_ids(self) -> list[str]:
        """Return the sorted ids of the collection `runs`."""
        return self._runs.ids()

    def record(self, run_id: str) -> Record:
        """Read a run's record."""
        return self._runs.record(run_id)

    def state(self, run_id: str) -> State:
        """Read a run's state."""
        return self._runs.state(run_id)

    def entries(self, run_id: str) -> list[Entry]:
        """Read a run's ledger."""
        entries, _ = self._runs.read_ledger(run_id)
        return entries

    def get(self, key: PartKey, rows: Rows) -> NDArray[Any] | None:
        """Read rows of one array, or return None if it is not stored."""
        return self.get_many([key], rows)[0]

    def get_many(self, keys: list[PartKey], rows: Rows) -> list[NDArray[Any] | None]:
        """Read the same rows of several arrays, with at most two queries."""
        return self._read_arrays(keys, rows, None)

    def get_samples(
        self, keys: list[PartKey], rows: Rows, columns: range
    ) -> list[NDArray[Any] | None]:
        """Read the same rows and columns of several chunks, with at most two queries."""
        return self._read_arrays(keys, rows, columns)

    def put_document(self, run_id: str, name: str, content: bytes | None) -> None:
        """Write or remove a document of the collection `derived`."""
        derived_documents.put(self._server, run_id, name, content)

    def get_document(self, run_id: str, name: str) -> bytes | None:
        """Read a document of the collection `derived`."""
        return derived_documents.get(self._server, run_id, name)

    def locate_document(self, run_id: str, name: str) -> str:
        """Return a document's id and collection."""
        return f"document {derived_documents.document_id(run_id, name)} of derived"

    def inventory(self, run_id: str, outputs: list[Output]) -> Inventory:
        """Count the run's documents."""
        return derived_documents.take_inventory(self._server, run_id)

    def current_overviews(self) -> dict[str, Overview]:
        """Read all overviews and states, and compare the numbers of documents, in a few queries."""
        states = self._runs.intact_states()
        overviews = {}
        for run_id, content in derived_documents.get_all(self._server, derived.OVERVIEW).items():
            overview = derived.overview_in(content)
            if overview and overview.state == states.get(run_id):
                overviews[run_id] = overview
        inventories = {run_id: overview.inventory for run_id, overview in overviews.items()}
        for run_id in derived_documents.runs_that_differ(self._server, inventories):
            del overviews[run_id]
        return overviews

    def require_arrays(self, run_id: str) -> None:
        """Raise StoreError if the run's arrays are files, and their folder is not found."""
        self._root(run_id)

    def missing_chunks(self, run_id: str, output: Output, chunks: Iterable[int]) -> set[int]:
        """Return the chunks that lack a true document in `results`, a file or a GridFS piece."""
        keys = [PartKey(run_id, output, c, part) for c in chunks for part in range(output.n_parts)]
        missing = set()
        for first in range(0, len(keys), MAX_QUERY_PARTS):
            batch = keys[first : first + MAX_QUERY_PARTS]
            results = self._find_results(batch)
            lacking = self._incomplete(batch, results)
            for key in batch:
                name = part_name(key)
                if name in lacking or not _is_result_of(key, results.get(name, {})):
                    missing.add(key.chunk)
        return missing

    def check(self, key: PartKey) -> None:
        """Check an array's document, and every byte of its file."""
        results = self._find_results([key])
        with self._reporting_damage([key], results):
            if not results:
                raise DamagedPartError(key, "its document in results is missing")
            self._datastore([key], results).check(self._part(key))

    def find_damage(self, run_id: str) -> list[Damage]:
        """Return what is damaged in the run's documents and its ledger, if its folder is there."""
        damage = self._runs.find_damage(run_id)
        self.require_arrays(run_id)
        return damage + derived.find_damage(self, run_id, self.record(run_id))

    def repair(self, run_id: str) -> None:
        """Mend the record and the derived documents. `take_over` has mended the rest."""
        record = self.record(run_id)
        self.put_record(record)
        derived.remove_if_damaged(self, run_id, record)

    def locate(self, key: PartKey) -> str:
        """Return the array's file, or its id in GridFS."""
        root = self._root(key.run_id)
        name = part_name(key)
        return str(root / f"{name}.npy") if root else f"{name} in the GridFS of {self}"

    def close(self) -> None:
        """Close the connection to the server."""
        self._server.close()

    def _read_arrays(
        self, keys: list[PartKey], rows: Rows, columns: range | None
    ) -> list[NDArray[Any] | None]:
        results = self._find_results(keys)
        parts = [self._part(key) for key in keys if part_name(key) in results]
        if not parts:
            return [None] * len(keys)
        with self._reporting_damage(keys, results):
            arrays = iter(self._datastore(keys, results).read(parts, rows, columns))
        return [next(arrays) if part_name(key) in results else None for key in keys]

    def _incomplete(self, keys: list[PartKey], results: dict[str, Document]) -> set[str]:
        """Return the names of the arrays that the datastore plainly does not have whole."""
        try:
            datastore = self._datastore(keys, results)
        except MissingFolderError as error:
            if self._is_writer:
                raise
            # A machine that does not mount the folder can still list the runs and their ledgers.
            if keys[0].run_id not in self._warned_of:
                self._warned_of.add(keys[0].run_id)
                log.warning("%s", error)
            return set()
        return datastore.incomplete(list(map(self._part, keys)))

    def _find_results(self, keys: list[PartKey]) -> dict[str, Document]:
        """Return the documents that the collection `results` has for these arrays, by id."""
        query = {"_id": {"$in": list(map(part_name, keys))}}
        return self._server.execute(lambda db: {r["_id"]: r for r in db.results.find(query)})

    @contextmanager
    def _reporting_damage(
        self, keys: list[PartKey], results: dict[str, Document]
    ) -> Iterator[None]:
        """Raise DamageError if one of these documents has changed, or an array that is read has."""
        for key in keys:
            if (result := results.get(part_name(key))) and not _is_result_of(key, result):
                raise self.damage_error(key, "its document in results has changed")
        try:
            yield
        except DamagedPartError as error:
            raise self.damage_error(*error.args) from None

    def _part(self, key: PartKey) -> Part:
        layout = self._runs.layout(key.run_id)
        seed = part_seed(layout.started, key.output.name, key.chunk, key.part)
        piece_bytes = (
            SAMPLE_PIECE_BYTES if key.output.name == layout.samples else RESULT_PIECE_BYTES
        )
        return Part(key, seed if layout.has_checksums else None, piece_bytes)

    def _datastore(self, keys: list[PartKey], results: dict[str, Document]) -> Datastore:
        """Return the place of these arrays of one run, given their documents in `results`."""
        run_id = keys[0].run_id
        root = self._root(run_id)
        if root is None:
            return GridFsDatastore(self._server)
        for name in {key.output.name for key in keys}:
            require_plain_name(name, run_id)
        if self._given_root or self._runs.layout(run_id).has_checksums:
            return FolderDatastore(root, {})
        paths = {name: result.get("path") for name, result in results.items()}
        other_roots = {
            name: Path(path.removesuffix(f"{name}.npy"))
            for name, path in paths.items()
            if documents.is_root(path)
        }
        return FolderDatastore(root, other_roots)

    def _root(self, run_id: str) -> Path | None:
        """Return the folder that has the run's arrays at present, or None if they are in GridFS."""
        layout = self._runs.layout(run_id)
        if layout.root is None:
            return None
        # A copy that is named must not pass for whole because the original is.
        roots = [self._given_root] if self._given_root else [self._folder, layout.root]
        candidates = [root for root in roots if root]
        try:
            return find_root(candidates, run_id, layout.started)
        except MissingFolderError:
            self.record(run_id)
            if self._runs.layout(run_id) != layout:  # A resume has recorded a new root.
                return self._root(run_id)
            # A run that was killed while it was created has neither a folder nor arrays.
            has_arrays = self._server.execute(lambda db: db.results.find_one({"run": run_id}))
            if has_arrays or (candidates[0] / run_id).exists():
                raise
            return candidates[0]

    def _require_latest(self, run_id: str) -> None:
        attempt = self._attempts.get(run_id)
        if attempt is not None and self.state(run_id).attempt > attempt:
            raise self.superseded_error(run_id)


def _result_document(key: PartKey) -> Document:
    """Return an array's document in the collection `results`, without the path of its file."""
    values = key.run_id, key.output.name, key.chunk, key.part
    fields = dict(zip(RESULT_KEY, values, strict=True))
    return {"_id": part_name(key), **fields, "offset": HEADER_BYTES}


def _register(db: Db, results: list[Document]) -> None:
    """Insert or replace documents of the collection `results`."""
    requests = [ReplaceOne({"_id": result["_id"]}, result, upsert=True) for result in results]
    try:
        db.results.bulk_write(requests)
    except BulkWriteError as error:
        if not gridfs_files.is_duplicate(error):
            raise
        for result in results:  # A damaged document has this one's key under another id.
            same_key = {field: result[field] for field in RESULT_KEY}
            db.results.delete_many(same_key | {"_id": {"$ne": result["_id"]}})
        db.results.bulk_write(requests)


def _is_result_of(key: PartKey, result: Document) -> bool:
    """Return whether a document is the array's. All of it follows from the key, but for a root."""
    file = f"{part_name(key)}.npy"
    path = result.get("path", file)
    is_its_file = path == file or (documents.is_root(path) and path.endswith(f"/{file}"))
    return is_its_file and _result_document(key).items() <= result.items()
