"""Files that survive a crash whole, or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from delta.errors import InputError
from delta.machine import nearest_existing


def sync(path: Path) -> None:
    """Flush a file's content, or a folder's names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder, folder.parent):
        sync(path)


@contextmanager
def durable_file(path: Path) -> Iterator[IO[bytes]]:
    """What is written appears under `path` once it is all on the disk."""
    new_folders = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    for changed in (path, *new_folders):
        sync(changed.parent)


def require_writable_folder(folder: Path, key: str) -> None:
    """The folder need not exist yet."""
    existing = nearest_existing(folder)
    if not existing.is_dir():
        raise InputError(f"{key}: {existing} is a file, not a folder: choose another path")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"{key}: {existing} cannot be written to: choose another folder")
