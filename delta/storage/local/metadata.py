"""The Zarr metadata and coordinate files of a run, and the list of their checksums.

Delta takes all that they say from the record. They are there for other readers.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from delta.model.checksums import checksum
from delta.storage.base import Damage
from delta.storage.documents import decode_document
from delta.storage.local import sample_group, shards
from delta.storage.local.ledger_file import json_line, without_newline
from delta.storage.record import Record

CHECKSUMS = "checksums.json"
NO_FILE = ""


class ChecksumList(msgspec.Struct):
    """The checksums that each file may have, by its path within the run's folder.

    A file that is being replaced has two, so that a kill at that moment is not taken for damage.
    The files cannot be compared with new ones instead, since another zarr may write other bytes.
    """

    files: dict[str, list[str]]


def all_files(run: Path, record: Record) -> dict[Path, bytes]:
    """Return the paths and contents of the files of all of a run's Zarr groups, in order."""
    contents = sample_files(run, record)
    for output in record.stored_outputs:
        contents |= shards.group_files(run, record, output)
    return contents


def sample_files(run: Path, record: Record) -> dict[Path, bytes]:
    """Return those of `all_files` that belong to the samples."""
    samples = record.own_samples
    return sample_group.group_files(run, record, samples) if samples else {}


def write_changed(
    run: Path, record: Record, contents: dict[Path, bytes], write: Callable[[Path, bytes], object]
) -> None:
    """Write those of the files that do not have their content yet, and list their checksums."""
    if not contents:
        return
    changed = {path: data for path, data in contents.items() if _read(path) != data}
    before: dict[str, list[str]] = {}
    with suppress(FileNotFoundError, msgspec.DecodeError):
        before = _read_list(run)
    new = {path.relative_to(run).as_posix(): [checksum(data)] for path, data in contents.items()}
    groups = {name.partition("/")[0] for name in new}
    after = {name: old for name, old in before.items() if name.partition("/")[0] not in groups}
    after |= new
    if before and after != before:
        during = {name: sorted({*before.get(name, [NO_FILE]), *new[name]}) for name in new}
        write(run / CHECKSUMS, json_line(ChecksumList(before | during)))
    for path, data in changed.items():
        write(path, data)
    if record.has_checksums and after != before:
        write(run / CHECKSUMS, json_line(ChecksumList(after)))


def find_damage(run: Path, record: Record) -> list[Damage]:
    """Return the files that do not have their listed checksums."""
    if not (record.has_checksums and (record.own_samples or record.stored_outputs)):
        return []
    try:
        listed = _read_list(run)
        found = {name: _checksum_of(run / name) for name in listed}
        now = _read_list(run)  # A live run may have replaced some files in the meantime.
    except FileNotFoundError:
        return [Damage(CHECKSUMS, "it is missing")]
    except msgspec.DecodeError as error:
        return [Damage(CHECKSUMS, str(error))]
    return [
        Damage(name, "it is missing" if found[name] == NO_FILE else "its checksum does not match")
        for name, allowed in listed.items()
        if found[name] not in allowed and now.get(name) == allowed
    ]


def _read_list(run: Path) -> dict[str, list[str]]:
    data = without_newline((run / CHECKSUMS).read_bytes())
    return decode_document(data, ChecksumList, is_checked=True).files


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def _checksum_of(path: Path) -> str:
    data = _read(path)
    return NO_FILE if data is None else checksum(data)
