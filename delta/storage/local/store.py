"""The local store, which keeps each run as a folder of JSON files and Zarr groups."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.errors import StoreError
from delta.model.checksums import ChecksumError
from delta.model.output import Output
from delta.runtime import files
from delta.runtime.files import require_writable_folder, write_durably
from delta.runtime.machine import free_bytes
from delta.runtime.threads import call_together
from delta.storage import derived
from delta.storage.base import Damage, PartKey, Store, reading, writing
from delta.storage.ledger import Entry
from delta.storage.local import metadata, sample_group, shards
from delta.storage.local.inventory import agrees_with, take_inventory
from delta.storage.local.ledger_file import json_line
from delta.storage.local.run_folder import LEDGER, RECORD, RECORD_COPY, RunFolder, receiver_ledger
from delta.storage.local.shard_file import ShardFile
from delta.storage.overview import Inventory, Overview
from delta.storage.record import Record, State
from delta.storage.rows import Rows
from delta.storage.samples import SAMPLES

# A store goes to the workers with what it remembers of the runs, so that must stay small.
MAX_REMEMBERED_RUNS = 256


class LocalStore(Store):
    """A store in a folder, with a subfolder for each run.

    A run's folder holds its record, its state, its ledger, and Zarr groups for its samples and for
    each analysis. `Store` gives the contract of each method.

    A processor that was taken for dead may wake at any point of a write. So a write first opens its
    file and then looks for a later attempt, whereas a take-over first announces itself and then
    removes the temporary files and replaces the ledger. Whichever is first, the late write is
    either seen by the new attempt or lost.
    """

    can_be_shared = True

    def __init__(self, location: str, *, keeps_arrays: bool = True) -> None:
        super().__init__(location)
        self._folder = Path(location)
        self.keeps_arrays = keeps_arrays
        self.keeps_documents = keeps_arrays
        self._own_attempts: dict[str, int] = {}
        self._starts: dict[str, float | None] = {}
        self._own_ledgers: dict[str, str] = {}

    def __str__(self) -> str:
        return str(self._folder)

    def require_writable(self) -> None:
        """Raise InputError unless the store's folder can be written."""
        require_writable_folder(self._folder, "storage.path")

    def preload(self) -> None:
        """Import zarr, which writes a new run's metadata."""
        if self.keeps_arrays:
            import_module("zarr")

    def free_bytes(self) -> int:
        """Return the free space on the folder's file system, in bytes."""
        return free_bytes(self._folder)

    def has(self, run_id: str) -> bool:
        """Return whether anything in the store's folder has this name."""
        return os.path.lexists(self._folder / run_id)

    def create(self, record: Record, state: State) -> None:
        """Build the run's folder aside and rename it, so that a kill leaves a whole run or none."""
        run = self._folder / record.run_id
        aside = files.partial_path(run)
        with writing(run):
            files.make_folder(self._folder)
            try:
                RunFolder(aside).write_new(record, state)
                aside.rename(run)
            except OSError:
                if self.has(record.run_id):
                    raise self.name_taken_error(record.run_id) from None
                raise
            finally:
                shutil.rmtree(aside, ignore_errors=True)
            files.sync(self._folder)
            for leftover in files.partial_paths(run):
                shutil.rmtree(leftover, ignore_errors=True)
        self._own_attempts[record.run_id] = 0
        self._own_ledgers.pop(record.run_id, None)
        self._remember(record.run_id, record)

    def take_over(self, run_id: str, state: State) -> bool:
        """Claim the new attempt's state file, and clear away what a killed attempt left.

        The ledger becomes a new file, without the lines that are damaged or cut short. Appends
        from two nodes to one file could overwrite each other.
        """
        run = self._run(run_id)
        self.record(run_id)  # Nothing is claimed of a run that cannot be read.
        with writing(run.state_file(state.attempt)):
            try:
                write_durably(run.state_file(state.attempt), json_line(state), replace=False)
            except (FileExistsError, FileNotFoundError):
                # Another process has won, and may have removed our partial file already.
                return False
            files.remove_partial_files(run.path)
        self._own_attempts[run_id] = state.attempt
        self._merge_ledgers(run_id, written_by=state.attempt - 1)
        return True

    def join(self, run_id: str, attempt: int, receiver: int) -> None:
        """Give this receiver a ledger file of its own, since appends from two nodes may collide.

        If it was killed earlier in the attempt, its file may end in half a line, which is removed.
        """
        self._own_attempts[run_id] = attempt
        name = self._own_ledgers[run_id] = receiver_ledger(receiver)
        run = self._run(run_id)
        lines = run.ledger_file(name, self.record(run_id), attempt)
        self._write(run_id, run.path / name, lines.rewritten(attempt))

    def merge_ledgers(self, run_id: str) -> None:
        """Make one file of the receivers' ledgers, as every other run has."""
        self._merge_ledgers(run_id, written_by=self._own_attempts[run_id])

    def is_latest(self, run_id: str, attempt: int) -> bool:
        """Return whether no later attempt has a state file."""
        return self._run(run_id).latest_attempt() <= attempt

    def put_record(self, record: Record) -> None:
        """Rewrite the record, and those Zarr metadata and coordinates that have changed."""
        self._write_record(record.run_id, record)

    def publish_growth(self, record: Record) -> None:
        """Lengthen the Zarr arrays of a live run's samples."""
        run = self._folder / record.run_id
        with writing(run):
            contents = metadata.sample_files(run, record)
            metadata.write_changed(run, record, contents, partial(self._write, record.run_id))

    def put_state(self, run_id: str, state: State) -> None:
        """Write the attempt's state file. A final state is written even on a full disk."""
        run = self._run(run_id)
        with writing(run.state_file(state.attempt)):
            run.write_state(state)

    def put_entry(self, run_id: str, entry: Entry) -> None:
        """Append the entry to the ledger as one line."""
        path = self._folder / run_id / self._own_ledgers.get(run_id, LEDGER)
        with writing(path), path.open("ab") as ledger:
            self._require_own_attempt(run_id)
            ledger.write(json_line(entry))
            ledger.flush()
            os.fsync(ledger.fileno())
        self._require_own_attempt(run_id)  # Otherwise the line may be in a file that is gone.

    def put(self, key: PartKey, values: NDArray[Any]) -> None:
        """Write one array as a Zarr shard, unless the store keeps no arrays."""
        if self.keeps_arrays:
            shard = self._shards(key)[0]
            self._write(key.run_id, shard.path, *shard.buffers(values, key.output.fill_value))

    def put_many(self, arrays: Sequence[tuple[PartKey, NDArray[Any]]]) -> None:
        """Write the shards together, so that the disk works while checksums are computed."""
        if self.keeps_arrays:
            call_together(lambda each: self.put(*each), arrays, files.MAX_OPEN_WRITES)

    def put_samples(self, key: PartKey, samples: NDArray[Any], lengths: NDArray[np.int32]) -> None:
        """Write a chunk's samples as a Zarr shard, and then their lengths."""
        arrays = samples, lengths.astype(sample_group.LENGTH_DTYPE)
        for shard, values in zip(self._shards(key), arrays, strict=True):
            self._write(key.run_id, shard.path, *shard.buffers(values))

    def run_ids(self) -> list[str]:
        """Return the sorted names of the subfolders that hold a record and are not hidden."""
        with reading(self._folder):
            found = (self._folder.glob(f"[!.]*/{name}") for name in (RECORD, RECORD_COPY))
            return sorted({path.parent.name for paths in found for path in paths})

    def record(self, run_id: str) -> Record:
        """Read a run's record, from its copy if it is damaged."""
        record = self._run(run_id).record()
        self._remember(run_id, record)
        return record

    def state(self, run_id: str) -> State:
        """Read the state file of a run's latest attempt."""
        return self._run(run_id).state(is_checked=self._start(run_id) is not None)

    def entries(self, run_id: str) -> list[Entry]:
        """Read the standing line of each chunk from a run's ledger."""
        run = self._run(run_id)
        return run.ledger(self.record(run_id), run.latest_attempt()).standing()

    def get(self, key: PartKey, rows: Rows) -> NDArray[Any] | None:
        """Read rows from one array's shard, or return None if there is no such file."""
        return self._read_shard(key, rows)

    def get_samples(
        self, keys: list[PartKey], rows: Rows, columns: range
    ) -> list[NDArray[Any] | None]:
        """Read from each chunk's shard only the sectors that hold what is asked for."""
        return [self._read_shard(key, rows, columns) for key in keys]

    def put_document(self, run_id: str, name: str, content: bytes | None) -> None:
        """Write or remove a JSON file in the run's folder."""
        path = self._folder / run_id / self.locate_document(run_id, name)
        with writing(path):
            if content is None:
                path.unlink(missing_ok=True)
            else:
                path.parent.stat()  # The folder of a run that was deleted must not come back.
                self._write(run_id, path, content)

    def get_document(self, run_id: str, name: str) -> bytes | None:
        """Read a JSON file in the run's folder."""
        path = self._folder / run_id / self.locate_document(run_id, name)
        with reading(path), suppress(FileNotFoundError):
            return path.read_bytes()
        return None

    def locate_document(self, run_id: str, name: str) -> str:
        """Return the name of a document's file."""
        return f"{name}.json"

    def inventory(self, run_id: str, outputs: list[Output]) -> Inventory:
        """Note the record, the ledger, and each folder of shards."""
        run = self._folder / run_id
        files = (shard for each in outputs for shard in self._shards(PartKey(run_id, each, 0, 0)))
        with reading(run):
            return take_inventory(
                run, [run / RECORD, run / LEDGER, *(f.path.parent for f in files)]
            )

    def current_overviews(self) -> dict[str, Overview]:
        """Read each run's overview and state, and look at the files in its inventory."""
        overviews = {}
        for run_id in self.run_ids():
            run = self._run(run_id)
            with suppress(StoreError):  # Reading the run in full shows the cause.
                overview = derived.overview_in(self.get_document(run_id, derived.OVERVIEW))
                if (
                    overview
                    and overview.state == run.state(is_checked=True)
                    and agrees_with(run.path, overview.inventory)
                ):
                    overviews[run_id] = overview
        return overviews

    def missing_chunks(self, run_id: str, output: Output, chunks: Iterable[int]) -> set[int]:
        """Compare the size of each of the chunks' files with what it should be."""
        chunks = list(chunks)
        missing = set()
        for part in range(output.n_parts):
            for first in self._shards(PartKey(run_id, output, 0, part)):
                with reading(first.path.parent):
                    missing |= shards.chunks_of_other_size(first, chunks)
        return missing

    def check(self, key: PartKey) -> None:
        """Check every byte of an array's shard, and of the lengths that go with samples."""
        for shard in self._shards(key):
            try:
                with self._reading_shard(key, shard):
                    shard.check()
            except FileNotFoundError:
                raise self.damage_error(key, "it is missing", str(shard.path)) from None

    def find_damage(self, run_id: str) -> list[Damage]:
        """Check the record, its copy, the states, the ledger, and all other small files."""
        run, record = self._run(run_id), self.record(run_id)
        with reading(run.path):
            damage = run.find_damage(record) + metadata.find_damage(run.path, record)
        return damage + derived.find_damage(self, run_id, record)

    def repair(self, run_id: str) -> None:
        """Rewrite the record, the Zarr metadata and damaged states. `take_over` did the ledger."""
        run, record = self._run(run_id), self.record(run_id)
        self._write_record(run_id, record)
        derived.remove_if_damaged(self, run_id, record)
        with reading(run.path):
            damaged = run.damaged_states(is_checked=record.has_checksums)
        for attempt in damaged:
            self.put_state(run_id, State.lost(attempt))

    def locate(self, key: PartKey) -> str:
        """Return the path of an array's shard."""
        return str(shards.shard_path(self._folder / key.run_id, key.output, key.chunk, key.part))

    def _run(self, run_id: str) -> RunFolder:
        return RunFolder(self._folder / run_id)

    def _merge_ledgers(self, run_id: str, written_by: int) -> None:
        """Replace all ledger files by a new one with their valid lines, to append to."""
        run = self._run(run_id)
        names = run.receiver_ledgers()
        ledger = run.ledger(self.record(run_id), written_by)
        self._write(run_id, run.path / LEDGER, ledger.rewritten(self._own_attempts[run_id]))
        self._own_ledgers.pop(run_id, None)
        with writing(run.path):
            for name in names:
                (run.path / name).unlink(missing_ok=True)
            if names:
                files.sync(run.path)

    def _remember(self, run_id: str, record: Record) -> float | None:
        """Keep and return what `_start` gives for this record."""
        if len(self._starts) >= MAX_REMEMBERED_RUNS:
            self._starts = {}
        start = self._starts[run_id] = record.started if record.has_checksums else None
        return start

    def _start(self, run_id: str) -> float | None:
        """Return the run's start, to which its checksums are tied, or None if it has none."""
        with suppress(KeyError):
            return self._starts[run_id]
        return self._remember(run_id, self._run(run_id).record())

    def _shards(self, key: PartKey) -> list[ShardFile]:
        """Return the files of one array: its shard and, for samples, that of their lengths."""
        run, started = self._folder / key.run_id, self._start(key.run_id)
        if key.output.kind == SAMPLES:
            return sample_group.chunk_shards(run, key, started)
        return [shards.result_shard(run, key, started)]

    def _read_shard(
        self, key: PartKey, rows: Rows, columns: range | None = None
    ) -> NDArray[Any] | None:
        shard = self._shards(key)[0]
        with suppress(FileNotFoundError), self._reading_shard(key, shard):
            return shard.read(key.output, rows, columns)
        return None

    @contextmanager
    def _reading_shard(self, key: PartKey, shard: ShardFile) -> Iterator[None]:
        """Turn a failure to read a shard into DamageError or StoreError, unless it is absent."""
        try:
            yield
        except FileNotFoundError:
            raise
        except ChecksumError as error:
            raise self.damage_error(key, str(error), str(shard.path)) from None
        except OSError as error:
            if error.errno == errno.EIO:  # The disk's own checksum has failed.
                raise self.damage_error(key, "the disk cannot read it", str(shard.path)) from None
            if error.errno == errno.EISDIR:
                raise self.damage_error(key, "it is a folder", str(shard.path)) from None
            with reading(shard.path):
                raise

    def _write_record(self, run_id: str, record: Record) -> None:
        run = self._run(run_id)
        with writing(run.path):
            contents = metadata.all_files(run.path, record)
            metadata.write_changed(run.path, record, contents, partial(self._write, run_id))
        for path, content in run.record_files(record).items():
            self._write(run_id, path, content)

    def _write(self, run_id: str, path: Path, *blocks: bytes | memoryview) -> None:
        """Write one of a run's files, unless a later attempt has begun."""
        with writing(path):
            write_durably(path, *blocks, before_rename=partial(self._require_own_attempt, run_id))

    def _require_own_attempt(self, run_id: str) -> None:
        """Raise SupersededError if this store has begun an attempt, and a later one has begun."""
        attempt = self._own_attempts.get(run_id)
        if attempt is not None and self._run(run_id).state_file(attempt + 1).exists():
            raise self.superseded_error(run_id)
