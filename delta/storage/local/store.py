"""Runs as folders: a record, a state, a ledger, and a Zarr group for each analysis."""

import errno
import os
import shutil
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import msgspec
from numpy.typing import NDArray

from delta.runtime import files
from delta.runtime.files import require_writable_folder, write_durably
from delta.runtime.machine import free_bytes
from delta.storage.base import PartKey, Store, reading, writing
from delta.storage.ledger import Entry
from delta.storage.local import shards
from delta.storage.record import Record, State, decode_record
from delta.storage.rows import Rows, read_rows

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
        """Built aside and renamed, so that a kill leaves a whole run or none."""
        run = self._folder / record.run_id
        partial = files.partial_path(run)
        with writing(run):
            files.make_folder(self._folder)
            try:
                partial.mkdir(exist_ok=True)
                self._furnish(partial, record, state)
                partial.rename(run)
            except OSError:
                if self.has(record.run_id):
                    raise self.taken(record.run_id) from None
                raise
            finally:
                shutil.rmtree(partial, ignore_errors=True)
            files.sync(self._folder)
            for leftover in files.partial_paths(run):
                shutil.rmtree(leftover, ignore_errors=True)

    def take_over(self, run_id: str, state: State) -> bool:
        path = self._state_file(run_id, state.attempt)
        with writing(path):
            try:
                write_durably(path, _json(state), replace=False)
            except (FileExistsError, FileNotFoundError):  # the winner sweeps our file away
                return False
            files.remove_partial_files(path.parent)
            with path.with_name(LEDGER).open("r+b") as ledger:  # a kill may have cut a line
                ledger.truncate(ledger.read().rfind(b"\n") + 1)
        return True

    def put_record(self, record: Record) -> None:
        run = self._folder / record.run_id
        with writing(run):
            for output in record.kept:
                for path, content in shards.group_files(run, record, output).items():
                    if not path.exists() or path.read_bytes() != content:
                        write_durably(path, content)
            write_durably(run / RECORD, _json(record))

    def put_state(self, run_id: str, state: State) -> None:
        path = self._state_file(run_id, state.attempt)
        with writing(path):
            try:
                write_durably(path, _json(state))
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT) or state.status == "running":
                    raise
                with path.open("r+b") as file:  # a full disk still has this file's block
                    file.write(_json(state).ljust(path.stat().st_size))

    def put_entry(self, run_id: str, entry: Entry) -> None:
        path = self._folder / run_id / LEDGER
        with writing(path), path.open("ab") as ledger:
            ledger.write(_json(entry))
            ledger.flush()
            os.fsync(ledger.fileno())

    def put(self, place: PartKey, values: NDArray[Any]) -> None:
        if self.keeps_arrays:
            path = self._shard(place)
            with writing(path):
                write_durably(path, *shards.shard_blocks(place.output, values))

    def run_ids(self) -> list[str]:
        with reading(self._folder):
            return sorted(path.parent.name for path in self._folder.glob(f"[!.]*/{RECORD}"))

    def record(self, run_id: str) -> Record:
        with reading(self._folder / run_id / RECORD) as path:
            return decode_record(path.read_bytes(), run_id)

    def state(self, run_id: str) -> State:
        later = (self._state_file(run_id, attempt) for attempt in count(1))
        *_, latest = self._state_file(run_id, 0), *takewhile(os.path.exists, later)
        with reading(latest) as path:
            return msgspec.json.decode(path.read_bytes(), type=State)

    def entries(self, run_id: str) -> list[Entry]:
        with reading(self._folder / run_id / LEDGER) as path:
            whole_lines, _, _being_written = path.read_bytes().rpartition(b"\n")
            lines = msgspec.json.Decoder(Entry).decode_lines(whole_lines)
        return list({entry.chunk: entry for entry in lines}.values())

    def get(self, place: PartKey, rows: Rows) -> NDArray[Any] | None:
        with reading(self._shard(place)) as path:
            if not path.exists():
                return None
            with path.open("rb") as file:
                return read_rows(file, 0, place.output, rows)

    def _shard(self, place: PartKey) -> Path:
        return shards.shard_path(self._folder / place.run_id, place.output, place.chunk, place.part)

    def _state_file(self, run_id: str, attempt: int) -> Path:
        """Each attempt has its own, so one that was given up for dead cannot spoil the next."""
        return self._folder / run_id / (f"state.{attempt}.json" if attempt else STATE)

    def _furnish(self, run: Path, record: Record, state: State) -> None:
        for output in record.kept:
            for path, content in shards.group_files(run, record, output).items():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        (run / LEDGER).touch()
        (run / STATE).write_bytes(_json(state))
        (run / RECORD).write_bytes(_json(record))
        files.sync_tree(run)


def _json(value: msgspec.Struct) -> bytes:
    return msgspec.json.encode(value) + b"\n"
