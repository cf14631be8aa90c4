"""Notes on a run's files, which show in a few calls that one has gone or that the ledger changed.

A file or a folder that still has its time of modification is taken to be unchanged. One that has
another, as in a copy, is compared by its checksum or by its number of files.
"""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from delta.model.checksums import checksum
from delta.storage.overview import Inventory

# Paths are put together as text here, since pathlib would take longer than the file system does.
# ruff: noqa: PTH116, PTH123, PTH208


def take_inventory(run: Path, paths: Iterable[Path]) -> Inventory:
    """Return the time of modification and the content of those files and folders that exist."""
    inventory = {}
    for path in filter(Path.exists, paths):
        status = path.stat()
        name = path.relative_to(run).as_posix()
        inventory[name] = [status.st_mtime_ns, _content(str(path), status)]
    return inventory


def agrees_with(run: Path, inventory: Inventory) -> bool:
    """Return whether a run's files and folders are all as an inventory has them."""
    folder = str(run)
    try:
        for name, (modified_ns, content) in inventory.items():
            path = f"{folder}/{name}"
            status = os.stat(path)
            if status.st_mtime_ns != modified_ns and _content(path, status) != content:
                return False
    except OSError:
        return False
    return True


def _content(path: str, status: os.stat_result) -> int:
    """Return the number of names in a folder, or the checksum of a file."""
    if stat.S_ISDIR(status.st_mode):
        return len(os.listdir(path))
    with open(path, "rb") as file:
        return int(checksum(file.read()), 16)
