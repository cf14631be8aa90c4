"""A run's ledger as a file with one line of JSON for each entry that was written."""

import re
from dataclasses import dataclass, field

import msgspec
from msgspec.structs import replace

from delta.model.checksums import ChecksumError
from delta.storage.documents import encode_document
from delta.storage.ledger import FINAL_FATES, Entry, decode_entry
from delta.storage.record import Record

CHUNK_FIELD = re.compile(rb'"chunk":(\d{1,18})')


def json_line(value: msgspec.Struct) -> bytes:
    """Return a struct as a line of JSON with a checksum."""
    return encode_document(value) + b"\n"


def without_newline(line: bytes) -> bytes:
    """Return the JSON of a `json_line`, or raise ChecksumError if the line's end has changed."""
    if not line.endswith(b"}\n"):
        raise ChecksumError("its end is missing")
    return line[:-1]


@dataclass
class LedgerLines:
    """What can be read of a ledger's file.

    Attributes
    ----------
    valid : list of (Entry, bytes)
        The entries that can be trusted, each with its line, in the order of the file.
    faults : dict of int to str
        What is wrong with each damaged line, by its number from 1.
    unended : int or None
        The number of a last line that is still being written, or that a kill has cut short.
    """

    valid: list[tuple[Entry, bytes]] = field(default_factory=list)
    faults: dict[int, str] = field(default_factory=dict)
    unended: int | None = None

    @classmethod
    def parse(cls, data: bytes, record: Record, attempt: int) -> "LedgerLines":
        """Read the bytes of the ledger of a run whose latest attempt is `attempt`.

        A damaged line may have replaced an earlier entry, and nothing in it can be trusted to say
        which. So each earlier entry that a later one would replace is left out too: that of an
        unfinished chunk, if it is from an earlier attempt or the line seems to name it.
        """
        *lines, rest = data.split(b"\n")
        ledger = cls(unended=len(lines) + 1 if rest else None)
        last_damage = 0
        named: dict[int, int] = {}
        for number, line in enumerate(lines, 1):
            try:
                entry = decode_entry(line, record.header, is_checked=record.has_checksums)
                ledger.valid.append((entry, line))
            except msgspec.DecodeError as error:
                ledger.faults[number] = str(error)
                last_damage = len(ledger.valid)
                named |= dict.fromkeys(map(int, CHUNK_FIELD.findall(line)), last_damage)

        def is_in_doubt(position: int, entry: Entry) -> bool:
            is_final = entry.fate in FINAL_FATES and not entry.absent_senders
            is_old = entry.attempt < attempt
            return not is_final and position < (
                last_damage if is_old else named.get(entry.chunk, 0)
            )

        if ledger.faults:
            ledger.valid = [
                each for i, each in enumerate(ledger.valid) if not is_in_doubt(i, each[0])
            ]
        return ledger

    def standing(self) -> list[Entry]:
        """Return each chunk's last entry among those of its highest attempt."""
        by_chunk: dict[int, Entry] = {}
        for entry, _ in self.valid:
            if entry.attempt >= by_chunk.get(entry.chunk, entry).attempt:
                by_chunk[entry.chunk] = entry
        return list(by_chunk.values())

    def rewritten(self, attempt: int) -> bytes:
        """Return the file with only its valid lines, for this attempt to append to.

        If state files were lost, entries may have later attempts, which would outrank its own.
        """
        return b"".join(
            line + b"\n" if entry.attempt <= attempt else json_line(replace(entry, attempt=attempt))
            for entry, line in self.valid
        )
