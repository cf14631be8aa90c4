"""Runs as folders: a record, a state, a ledger, and a Zarr group for each analysis."""

import os
import shutil
from pathlib import Path
from typing import Any

import msgspec
from numpy.typing import NDArray

from delta.files import require_writable_folder, sync_tree, write_durably
from delta.machine import free_bytes
from delta.storage import shards
from delta.storage.base import Place, Store, read_rows, reading, writing
from delta.storage.ledger import Entry
from delta.storage.record import Record, State, decode_record

RECORD, STATE, LEDGER = "run.json", "state.json", "ledger.jsonl"


class LocalStore(Store):
    def __init__(self, folder: Path, *, keeps_arrays: bool = True) -> None:
        self._folder, self.keeps_arrays = folder, keeps_arrays

    def __str__(self) -> str:
        return str(self._folder)

    def require_writable(self) -> None:
        require_writable_folder(self._folder, "storage.path")

    def free_bytes(self) -> int:
        return free_bytes(self._folder)

    def has(self, run_id: str) -> bool:
        return os.path.lexists(self._folder / run_id)

    def create(self, record: Record, state: State) -> None:
        run = self.claim_folder(self._folder, record.run_id)
        try:
            with writing(run):
                self._furnish(run, record, state)
        except BaseException:
            shutil.rmtree(run, ignore_errors=True)  # frees the id; it holds no result yet
            raise

    def put_state(self, run_id: str, state: State) -> None:
        _write_json(self._folder / run_id / STATE, state)

    def put_entry(self, run_id: str, entry: Entry) -> None:
        path = self._folder / run_id / LEDGER
        with writing(path), path.open("ab") as ledger:
            ledger.write(msgspec.json.encode(entry) + b"\n")
            ledger.flush()
            os.fsync(ledger.fileno())

    def put(self, place: Place, values: NDArray[Any]) -> None:
        if self.keeps_arrays:
            path = self._shard(place)
            with writing(path):
                write_durably(path, *shards.shard_blocks(place.output, values))

    def run_ids(self) -> list[str]:
        with reading(self._folder):
            return sorted(path.parent.name for path in self._folder.glob(f"*/{RECORD}"))

    def record(self, run_id: str) -> Record:
        with reading(self._folder / run_id / RECORD) as path:
            return decode_record(path.read_bytes(), run_id)

    def state(self, run_id: str) -> State:
        with reading(self._folder / run_id / STATE) as path:
            return msgspec.json.decode(path.read_bytes(), type=State)

    def entries(self, run_id: str) -> list[Entry]:
        with reading(self._folder / run_id / LEDGER) as path:
            whole_lines, _, _being_written = path.read_bytes().rpartition(b"\n")
            return msgspec.json.Decoder(Entry).decode_lines(whole_lines)

    def get(self, place: Place, rows: range) -> NDArray[Any] | None:
        with reading(self._shard(place)) as path:
            if not path.exists():
                return None
            with path.open("rb") as file:
                return read_rows(file, 0, place.output, rows)

    def _shard(self, place: Place) -> Path:
        return shards.shard_path(self._folder / place.run_id, place.output, place.chunk, place.part)

    def _furnish(self, run: Path, record: Record, state: State) -> None:
        for output in record.outputs if self.keeps_arrays else ():
            shards.create_group(run, record, output)
        (run / LEDGER).touch()
        _write_json(run / STATE, state)
        sync_tree(run)
        _write_json(run / RECORD, record)  # last, since it is what makes the folder a run


def _write_json(path: Path, value: msgspec.Struct) -> None:
    with writing(path):
        write_durably(path, msgspec.json.encode(value) + b"\n")
