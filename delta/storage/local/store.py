"""The local store, which keeps each run as a folder of JSON files and Zarr groups."""

import errno
import os
import shutil
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from delta.runtime import files
from delta.runtime.files import require_writable_folder, write_durably
from delta.runtime.machine import free_bytes
from delta.storage.base import PartKey, Store, reading, writing
from delta.storage.ledger import Entry
from delta.storage.local import sample_group, shards
from delta.storage.record import Record, State, decode_record
from delta.storage.rows import Rows, read_rows

RECORD = "run.json"
STATE = "state.json"
LEDGER = "ledger.jsonl"


class LocalStore(Store):
    """A store in a folder, with a subfolder for each run.

    A run's folder holds its record, its state, its ledger, and Zarr groups for its samples and for
    each analysis. `Store` gives the contract of each method.
    """

    def __init__(self, location: str, *, keeps_arrays: bool = True) -> None:
        super().__init__(location)
        self._folder = Path(location)
        self.keeps_arrays = keeps_arrays

    def __str__(self) -> str:
        return str(self._folder)

    def require_writable(self) -> None:
        """Raise InputError unless the store's folder can be written."""
        require_writable_folder(self._folder, "storage.path")

    def free_bytes(self) -> int:
        """Return the free space on the folder's file system, in bytes."""
        return free_bytes(self._folder)

    def has(self, run_id: str) -> bool:
        """Return whether anything in the store's folder has this name."""
        return os.path.lexists(self._folder / run_id)

    def create(self, record: Record, state: State) -> None:
        """Build the run's folder aside and rename it, so that a kill leaves a whole run or none."""
        run = self._folder / record.run_id
        partial = files.partial_path(run)
        with writing(run):
            files.make_folder(self._folder)
            try:
                partial.mkdir(exist_ok=True)
                self._write_new_run(partial, record, state)
                partial.rename(run)
            except OSError:
                if self.has(record.run_id):
                    raise self.name_taken_error(record.run_id) from None
                raise
            finally:
                shutil.rmtree(partial, ignore_errors=True)
            files.sync(self._folder)
            for leftover in files.partial_paths(run):
                shutil.rmtree(leftover, ignore_errors=True)

    def take_over(self, run_id: str, state: State) -> bool:
        """Claim the new attempt's state file, and clear away what a killed attempt left."""
        path = self._state_file(run_id, state.attempt)
        with writing(path):
            try:
                write_durably(path, _json_line(state), replace=False)
            except (FileExistsError, FileNotFoundError):
                # Another process has won, and may have removed our partial file already.
                return False
            files.remove_partial_files(path.parent)
            with path.with_name(LEDGER).open("r+b") as ledger:  # A kill may have cut a line short.
                ledger.truncate(ledger.read().rfind(b"\n") + 1)
        return True

    def put_record(self, record: Record) -> None:
        """Rewrite the record, and those Zarr metadata and coordinates that have changed."""
        run = self._folder / record.run_id
        with writing(run):
            _write_changed(_group_files(run, record))
            write_durably(run / RECORD, _json_line(record))

    def publish_growth(self, record: Record) -> None:
        """Lengthen the Zarr arrays of a live run's samples."""
        run = self._folder / record.run_id
        with writing(run):
            _write_changed(_sample_group_files(run, record))

    def put_state(self, run_id: str, state: State) -> None:
        """Write the attempt's state file. A final state is written even on a full disk."""
        path = self._state_file(run_id, state.attempt)
        with writing(path):
            try:
                write_durably(path, _json_line(state))
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT) or state.status == "running":
                    raise
                # Overwrite in place, because even a full disk still has this file's block.
                with path.open("r+b") as file:
                    file.write(_json_line(state).ljust(path.stat().st_size))

    def put_entry(self, run_id: str, entry: Entry) -> None:
        """Append the entry to the ledger, where the last line for a chunk is the valid one."""
        path = self._folder / run_id / LEDGER
        with writing(path), path.open("ab") as ledger:
            ledger.write(_json_line(entry))
            ledger.flush()
            os.fsync(ledger.fileno())

    def put(self, key: PartKey, values: NDArray[Any]) -> None:
        """Write one array as a Zarr shard, unless the store keeps no arrays."""
        if self.keeps_arrays:
            path = self._shard_path(key)
            with writing(path):
                write_durably(path, *shards.shard_buffers(key.output, values))

    def put_samples(self, key: PartKey, samples: NDArray[Any], lengths: NDArray[np.int32]) -> None:
        """Write a chunk's samples as a Zarr shard, and then their lengths."""
        run = self._folder / key.run_id
        chunk_files = sample_group.chunk_files(run, key.output, key.chunk, samples, lengths)
        for path, buffers in chunk_files.items():
            with writing(path):
                write_durably(path, *buffers)

    def run_ids(self) -> list[str]:
        """Return the sorted names of the subfolders that hold a record and are not hidden."""
        with reading(self._folder):
            return sorted(path.parent.name for path in self._folder.glob(f"[!.]*/{RECORD}"))

    def record(self, run_id: str) -> Record:
        """Read a run's record."""
        with reading(self._folder / run_id / RECORD) as path:
            return decode_record(path.read_bytes(), run_id)

    def state(self, run_id: str) -> State:
        """Read the state file of a run's latest attempt."""
        attempt = 0
        while os.path.exists(self._state_file(run_id, attempt + 1)):  # noqa: PTH110  (never raises)
            attempt += 1
        with reading(self._state_file(run_id, attempt)) as path:
            return msgspec.json.decode(path.read_bytes(), type=State)

    def entries(self, run_id: str) -> list[Entry]:
        """Read the last complete line of each chunk from a run's ledger."""
        with reading(self._folder / run_id / LEDGER) as path:
            whole_lines, _, _being_written = path.read_bytes().rpartition(b"\n")
            lines = msgspec.json.Decoder(Entry).decode_lines(whole_lines)
        return list({entry.chunk: entry for entry in lines}.values())

    def get(self, key: PartKey, rows: Rows) -> NDArray[Any] | None:
        """Read rows from one array's shard, or return None if there is no such file."""
        return self._read_shard(key, rows)

    def get_samples(
        self, keys: list[PartKey], rows: Rows, columns: range
    ) -> list[NDArray[Any] | None]:
        """Read from each chunk's shard only the bytes that are asked for."""
        return [self._read_shard(key, rows, columns) for key in keys]

    def _read_shard(
        self, key: PartKey, rows: Rows, columns: range | None = None
    ) -> NDArray[Any] | None:
        with reading(self._shard_path(key)) as path:
            if not path.exists():
                return None
            with path.open("rb") as file:
                return read_rows(file, 0, key.output, rows, columns)

    def _shard_path(self, key: PartKey) -> Path:
        return shards.shard_path(self._folder / key.run_id, key.output, key.chunk, key.part)

    def _state_file(self, run_id: str, attempt: int) -> Path:
        """Return the path of one attempt's state.

        Each attempt has a separate file, so one that was taken for dead cannot spoil the next.
        """
        return self._folder / run_id / (f"state.{attempt}.json" if attempt else STATE)

    def _write_new_run(self, run: Path, record: Record, state: State) -> None:
        for path, content in _group_files(run, record).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        (run / LEDGER).touch()
        (run / STATE).write_bytes(_json_line(state))
        (run / RECORD).write_bytes(_json_line(record))
        files.sync_tree(run)


def _group_files(run: Path, record: Record) -> dict[Path, bytes]:
    """Return the metadata and coordinate files of all of a run's Zarr groups, in order."""
    contents = _sample_group_files(run, record)
    for output in record.stored_outputs:
        contents |= shards.group_files(run, record, output)
    return contents


def _sample_group_files(run: Path, record: Record) -> dict[Path, bytes]:
    samples = record.own_samples
    return sample_group.group_files(run, record, samples) if samples else {}


def _write_changed(contents: dict[Path, bytes]) -> None:
    """Write those of the files that do not have their content yet."""
    for path, content in contents.items():
        if not path.exists() or path.read_bytes() != content:
            write_durably(path, content)


def _json_line(value: msgspec.Struct) -> bytes:
    return msgspec.json.encode(value) + b"\n"
