"""The files of one run other than its arrays: the record, the states and the ledger."""

import errno
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from delta.errors import DamageError
from delta.runtime import files
from delta.storage.base import Damage, reading
from delta.storage.local import metadata
from delta.storage.local.ledger_file import LedgerLines, json_line, without_newline
from delta.storage.record import Record, State, decode_record, decode_state

RECORD = "run.json"
# Nothing of a run can be read without its record, and no resume could make it again.
RECORD_COPY = "run.copy.json"
LEDGER = "ledger.jsonl"
STATE_NAME = re.compile(r"state(?:\.([1-9][0-9]*))?\.json")
RECEIVER_LEDGER_NAME = re.compile(r"ledger\.[0-9]+\.jsonl")
UNREADABLE = (FileNotFoundError, msgspec.DecodeError)


@dataclass(frozen=True)
class RunFolder:
    """The folder of one run. `is_checked` is always the `has_checksums` of its record."""

    path: Path

    def record_files(self, record: Record) -> dict[Path, bytes]:
        """Return the paths and contents of the files that hold the record, in order."""
        has_copy = record.has_checksums and record.keeps_arrays
        names = [RECORD_COPY, RECORD] if has_copy else [RECORD]
        return dict.fromkeys((self.path / name for name in names), json_line(record))

    def state_file(self, attempt: int) -> Path:
        """Return the path of one attempt's state.

        Each attempt has a separate file, so one that was taken for dead cannot spoil the next.
        """
        return self.path / (f"state.{attempt}.json" if attempt else "state.json")

    def write_new(self, record: Record, state: State) -> None:
        """Write all files of a new run into the folder, which nobody else sees yet."""

        def write(path: Path, content: bytes) -> None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)

        metadata.write_changed(self.path, record, metadata.all_files(self.path, record), write)
        write(self.path / LEDGER, b"")
        write(self.state_file(0), json_line(state))
        for path, content in self.record_files(record).items():
            write(path, content)
        files.sync_tree(self.path)

    def write_state(self, state: State) -> None:
        """Write an attempt's state. A final state is written even on a full disk."""
        path = self.state_file(state.attempt)
        try:
            files.write_durably(path, json_line(state))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or state.status == "running":
                raise
            # Overwrite in place, because even a full disk still has this file's block.
            with path.open("r+b") as file:
                file.write(json_line(state).ljust(path.stat().st_size))

    def attempts(self) -> list[int]:
        """Return the attempts that have a state file, in rising order."""
        with reading(self.path):
            matches = map(STATE_NAME.fullmatch, os.listdir(self.path))  # noqa: PTH208  (quicker)
            return sorted(int(match[1] or 0) for match in matches if match)

    def latest_attempt(self) -> int:
        """Return the number of the attempt that began last."""
        return max(self.attempts(), default=0)

    def record(self) -> Record:
        """Read the record, from its copy if need be, or raise DamageError."""
        with reading(self.path / RECORD) as path:
            try:
                return self._read_record(RECORD)
            except UNREADABLE as error:
                if not self.path.is_dir():
                    raise
                fault = _describe(error)
            with suppress(*UNREADABLE):
                return self._read_record(RECORD_COPY)
        raise DamageError(
            f"cannot read {path} ({fault}), and it has no intact copy: restore it from a backup, "
            "or stream the shot again as a new run"
        )

    def state(self, *, is_checked: bool) -> State:
        """Read the state of the latest attempt."""
        attempt = self.latest_attempt()
        with reading(self.state_file(attempt)), suppress(*UNREADABLE):
            return self._read_state(attempt, is_checked=is_checked)
        return State.lost(attempt)

    def ledger(self, record: Record, attempt: int) -> LedgerLines:
        """Read the ledger, to which no later attempt than this one has written.

        The entries in the receivers' own files follow. Only the main file's faults are listed.
        """
        # These are read first, because they are deleted once they are in the main file.
        theirs = [self.ledger_file(name, record, attempt) for name in self.receiver_ledgers()]
        ledger = self.ledger_file(LEDGER, record, attempt)
        ledger.valid += [line for each in theirs for line in each.valid]
        return ledger

    def receiver_ledgers(self) -> list[str]:
        """Return the names of the files to which several receivers append, until the run ends."""
        with reading(self.path):
            return sorted(filter(RECEIVER_LEDGER_NAME.fullmatch, os.listdir(self.path)))  # noqa: PTH208

    def ledger_file(self, name: str, record: Record, attempt: int) -> LedgerLines:
        """Read one file of the ledger."""
        with reading(self.path / name) as path, suppress(FileNotFoundError):
            return LedgerLines.parse(path.read_bytes(), record, attempt)
        return LedgerLines()

    def find_damage(self, record: Record) -> list[Damage]:
        """Return what is wrong with the record's files, the states and the ledger."""
        damage = []
        is_checked = record.has_checksums
        for path in self.record_files(record):
            try:
                self._read_record(path.name)
            except UNREADABLE as error:
                damage.append(Damage(path.name, _describe(error)))
        for attempt, fault in self.damaged_states(is_checked=is_checked).items():
            damage.append(Damage(self.state_file(attempt).name, fault))

        state = self.state(is_checked=is_checked)
        if not (self.path / LEDGER).exists():
            damage.append(Damage(LEDGER, "it is missing"))
        ledger = self.ledger(record, state.attempt)
        faults = ledger.faults
        # In any other run, a kill or a full disk may have cut it, before its chunk was confirmed.
        if ledger.unended and state.status == "complete":
            faults[ledger.unended] = "its end is missing"
        by_file = {LEDGER: faults}
        for name in self.receiver_ledgers():
            by_file[name] = self.ledger_file(name, record, state.attempt).faults
        return damage + [
            Damage(f"{name}, line {n}", fault)
            for name, each in by_file.items()
            for n, fault in each.items()
        ]

    def damaged_states(self, *, is_checked: bool) -> dict[int, str]:
        """Return what is wrong with each damaged state file, by its attempt."""
        faults = {}
        for attempt in self.attempts() or [0]:
            try:
                self._read_state(attempt, is_checked=is_checked)
            except UNREADABLE as error:
                faults[attempt] = _describe(error)
        return faults

    def _read_record(self, name: str) -> Record:
        data = (self.path / name).read_bytes()
        record = decode_record(data, self.path.name, is_checked=True)
        if record.has_checksums:
            without_newline(data)
        return record

    def _read_state(self, attempt: int, *, is_checked: bool) -> State:
        data = self.state_file(attempt).read_bytes().rstrip(b" ")
        state = decode_state(without_newline(data) if is_checked else data, is_checked=is_checked)
        if state.attempt != attempt:
            raise msgspec.ValidationError(f"it holds the state of attempt {state.attempt}")
        return state


def receiver_ledger(receiver: int) -> str:
    """Return the name of the ledger file of one of several receivers."""
    return f"ledger.{receiver}.jsonl"


def _describe(error: Exception) -> str:
    return "it is missing" if isinstance(error, FileNotFoundError) else str(error)
