"""Writes files so that a crash leaves either the whole file or nothing, and checks folders."""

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

# An environment variable in a path, as $NAME or ${NAME}.
VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})")
O_DIRECT = getattr(os, "O_DIRECT", 0)
MIN_DIRECT_BYTES = 2**20


def sync(path: Path) -> None:
    """Flush a file's content, or a folder's names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_tree(folder: Path) -> None:
    """Flush a folder, everything in it, and its entry in its parent to the disk."""
    # A partial file is left to its writer, which flushes it and may rename it at any time.
    inside = (path for path in folder.rglob("*") if path.suffix != ".partial")
    for path in (*inside, folder, folder.parent):
        sync(path)


def partial_path(path: Path) -> Path:
    """Return the temporary name under which this process writes `path`.

    The name holds the process id, because a process that was taken for dead may still be writing.
    """
    return path.with_name(f".{path.name}.{os.getpid()}.partial")


def partial_paths(path: Path) -> Iterator[Path]:
    """Iterate over the temporary files of `path`, of all processes."""
    return path.parent.glob(f".{glob.escape(path.name)}.*.partial")


def remove_partial_files(folder: Path) -> None:
    """Remove the temporary files that killed processes have left in a folder, at any depth."""
    for path in folder.rglob("*.partial"):
        if path.is_file():
            path.unlink(missing_ok=True)


def write_durably(
    path: Path, *blocks: bytes | memoryview, replace: bool = True, mode: int | None = None
) -> None:
    """Write the blocks one after another to a file that appears only once it is all on the disk.

    Without `replace`, an existing file gives FileExistsError. `mode` sets the permission bits.
    Missing folders are created.
    """
    folder = path.parent
    if not folder.is_dir():
        make_folder(folder)
    partial = partial_path(path)
    try:
        with partial.open("wb", buffering=0) as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            for block in blocks:
                view = memoryview(block)
                rest = view[_write_direct(file, view) :]
                while rest:
                    rest = rest[file.write(rest) :]
            os.fsync(file.fileno())
        publish = os.replace if replace else os.link
        publish(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    sync(folder)


def make_folder(folder: Path) -> None:
    """Create a folder and its missing parents, and flush their names to the disk."""
    new_folders = list(takewhile(lambda path: not path.exists(), (folder, *folder.parents)))
    folder.mkdir(parents=True, exist_ok=True)
    for new_folder in new_folders:
        sync(new_folder.parent)


def remove_if_empty(folder: Path) -> None:
    """Remove a folder if it is empty, and ignore any failure."""
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def locked(folder: Path, remedy: str) -> Iterator[None]:
    """Lock a folder against other processes, or raise InputError with `remedy` if one has it.

    The kernel releases the lock when this process ends, even if it is killed. On a file system
    without locks, there is only a warning.
    """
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
    """Write as much of a block as can bypass the page cache, and return that number of bytes.

    The copy into the page cache costs more CPU time than the analysis does.
    """
    address = np.frombuffer(block, np.uint8).ctypes.data
    is_aligned = address % PAGE_BYTES == 0
    if not (O_DIRECT and len(block) >= MIN_DIRECT_BYTES and is_aligned) or file.tell() % PAGE_BYTES:
        return 0
    flags = fcntl.fcntl(file, fcntl.F_GETFL)
    try:
        fcntl.fcntl(file, fcntl.F_SETFL, flags | O_DIRECT)
        return file.write(block[: len(block) // PAGE_BYTES * PAGE_BYTES])
    except OSError as error:
        # These two errors mean that the file system or the memory allows no direct writes.
        if error.errno not in (errno.EINVAL, errno.EFAULT):
            raise
        return 0
    finally:
        fcntl.fcntl(file, fcntl.F_SETFL, flags)


def require_writable_folder(folder: Path, key: str) -> None:
    """Refuse a folder that cannot be written to or created. `key` names its setting."""
    require_expanded(folder, key)
    existing = nearest_existing(folder)
    if not existing.is_dir():
        raise InputError(f"{key}: {existing} is a file, not a folder: choose another path")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"{key}: {existing} cannot be written to: choose another folder")


def require_expanded(path: Path, key: str) -> None:
    """Refuse a path that still holds an environment variable. `key` names its setting.

    A name that only looks like a variable is accepted if that file or folder exists.
    """
    if match := VARIABLE.search(str(path.relative_to(nearest_existing(path)))):
        raise InputError(f"{key} has {match[0]}, which is not set here: set it, or write it out")


def require_writable_file(path: Path) -> None:
    """Refuse a file that plainly cannot be written, before any work is spent on its content."""
    # pathlib's own tests raise an error if a name is too long.
    if os.path.isdir(path):  # noqa: PTH112
        raise InputError(f"{path} is a folder: name a file")
    folder = next(filter(os.path.exists, path.absolute().parents))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        fault = "is read-only" if folder.is_dir() else "is not a folder"
        raise InputError(f"cannot write {path} ({folder} {fault}): choose another file")


@contextmanager
def atomic_output(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` once it has been written without error.

    This is for a file that a user has asked for, so failures become messages with a remedy.
    """
    require_writable_file(path)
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
