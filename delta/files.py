"""Files that survive a crash whole, or not at all."""

import errno
import fcntl
import os
from io import FileIO
from itertools import takewhile
from pathlib import Path

import numpy as np

from delta.errors import InputError
from delta.machine import PAGE, nearest_existing

O_DIRECT = getattr(os, "O_DIRECT", 0)
LEAST_DIRECT_BYTES = 2**20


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


def write_durably(path: Path, *blocks: bytes | memoryview) -> None:
    """The blocks appear under `path`, one after another, once they are all on the disk."""
    new_folders = list(takewhile(lambda folder: not folder.exists(), path.parents))
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb", buffering=0) as file:
            for block in (memoryview(each) for each in blocks):
                rest = block[_write_direct(file, block) :]
                while rest:
                    rest = rest[file.write(rest) :]
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    for changed in (path, *new_folders):
        sync(changed.parent)


def _write_direct(file: FileIO, block: memoryview) -> int:
    """Write what can bypass the page cache, whose copy costs more CPU than the analysis does."""
    address = np.frombuffer(block, np.uint8).ctypes.data
    if not O_DIRECT or len(block) < LEAST_DIRECT_BYTES or address % PAGE or file.tell() % PAGE:
        return 0
    flags = fcntl.fcntl(file, fcntl.F_GETFL)
    try:
        fcntl.fcntl(file, fcntl.F_SETFL, flags | O_DIRECT)
        return file.write(block[: len(block) // PAGE * PAGE])
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EFAULT):  # not this file system, or this memory
            raise
        return 0
    finally:
        fcntl.fcntl(file, fcntl.F_SETFL, flags)


def require_writable_folder(folder: Path, key: str) -> None:
    """The folder need not exist yet."""
    existing = nearest_existing(folder)
    if not existing.is_dir():
        raise InputError(f"{key}: {existing} is a file, not a folder: choose another path")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"{key}: {existing} cannot be written to: choose another folder")
