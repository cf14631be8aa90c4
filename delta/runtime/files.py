"""Files that survive a crash whole, or not at all."""

import errno
import fcntl
import glob
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from itertools import takewhile
from pathlib import Path

import numpy as np

from delta.errors import DeltaError, InputError
from delta.runtime.machine import PAGE_BYTES, nearest_existing

log = logging.getLogger(__name__)

VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})")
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
    # A partial file's writer sees to it, and may rename it at any time.
    inside = (path for path in folder.rglob("*") if path.suffix != ".partial")
    for path in (*inside, folder, folder.parent):
        sync(path)


def partial_path(path: Path) -> Path:
    """Where this process builds `path`. A process that was given up for dead may do so too."""
    return path.with_name(f".{path.name}.{os.getpid()}.partial")


def partial_paths(path: Path) -> Iterator[Path]:
    return path.parent.glob(f".{glob.escape(path.name)}.*.partial")


def remove_partial_files(folder: Path) -> None:
    """Remove what killed processes were writing."""
    for path in folder.rglob("*.partial"):
        if path.is_file():
            path.unlink(missing_ok=True)


def write_durably(
    path: Path, *blocks: bytes | memoryview, replace: bool = True, mode: int | None = None
) -> None:
    """The blocks appear under `path`, one after another, once they are all on the disk.

    Without `replace`, a file that is there already gives FileExistsError.
    """
    make_folder(path.parent)
    partial = partial_path(path)
    try:
        with partial.open("wb", buffering=0) as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            for block in (memoryview(each) for each in blocks):
                rest = block[_write_direct(file, block) :]
                while rest:
                    rest = rest[file.write(rest) :]
            os.fsync(file.fileno())
        (os.replace if replace else os.link)(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    sync(path.parent)


def make_folder(folder: Path) -> None:
    new_folders = list(takewhile(lambda each: not each.exists(), (folder, *folder.parents)))
    folder.mkdir(parents=True, exist_ok=True)
    for new in new_folders:
        sync(new.parent)


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def locked(folder: Path, remedy: str) -> Iterator[None]:
    """Keeps other processes out of a folder. The lock ends with this one, however that ends."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{folder} is in use by another process: {remedy}") from None
        except OSError as error:
            log.warning("%s cannot be locked (%s): let one process use it", folder, error.strerror)
        yield
    finally:
        os.close(descriptor)


def _write_direct(file: FileIO, block: memoryview) -> int:
    """Write what can bypass the page cache, whose copy costs more CPU than the analysis does."""
    address = np.frombuffer(block, np.uint8).ctypes.data
    if (
        not O_DIRECT
        or len(block) < LEAST_DIRECT_BYTES
        or address % PAGE_BYTES
        or file.tell() % PAGE_BYTES
    ):
        return 0
    flags = fcntl.fcntl(file, fcntl.F_GETFL)
    try:
        fcntl.fcntl(file, fcntl.F_SETFL, flags | O_DIRECT)
        return file.write(block[: len(block) // PAGE_BYTES * PAGE_BYTES])
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EFAULT):  # not this file system, or this memory
            raise
        return 0
    finally:
        fcntl.fcntl(file, fcntl.F_SETFL, flags)


def require_writable_folder(folder: Path, key: str) -> None:
    """The folder need not exist yet."""
    require_expanded(folder, key)
    existing = nearest_existing(folder)
    if not existing.is_dir():
        raise InputError(f"{key}: {existing} is a file, not a folder: choose another path")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"{key}: {existing} cannot be written to: choose another folder")


def require_expanded(path: Path, key: str) -> None:
    """A name that only looks like a variable will do, if the file or folder is there."""
    if match := VARIABLE.search(str(path.relative_to(nearest_existing(path)))):
        raise InputError(f"{key} has {match[0]}, which is not set here: set it, or write it out")


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """For a file that a user asked for. Yields where to write it; a failure spoils no older one."""
    if os.path.isdir(path):  # noqa: PTH112  (pathlib's raises if the name is too long)
        raise InputError(f"{path} is a folder: name a file")
    partial = partial_path(path)
    try:
        try:
            make_folder(path.parent)
            partial.touch()
        except OSError as error:
            raise InputError(
                f"cannot write {path} ({error.strerror}): choose another file"
            ) from None
        yield partial
        partial.replace(path)
    except OSError as error:
        raise DeltaError(
            f"cannot write {path} ({error.strerror or error}): mend that, or choose another file"
        ) from None
    finally:
        with suppress(OSError):
            partial.unlink()
