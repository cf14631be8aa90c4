"""Writes files so that a crash leaves either the whole file or nothing, and checks folders."""

import errno
import fcntl
import glob
import logging
import os
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from itertools import takewhile
from pathlib import Path

import numpy as np

from delta.errors import DeltaError, InputError
from delta.runtime.machine import nearest_existing

log = logging.getLogger(__name__)

# An environment variable in a path, as $NAME or ${NAME}.
VARIABLE = re.compile(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})")
O_DIRECT = getattr(os, "O_DIRECT", 0)
MIN_DIRECT_BYTES = 2**20
# A direct write needs its addresses, its lengths and its place in the file to be multiples of this.
DIRECT_ALIGNMENT = 4096
MAX_BUFFERS_PER_WRITE = 1024
# A durable write waits for the disk three times. Writes that run together share those waits.
MAX_OPEN_WRITES = 4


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
    """Return a new temporary name under which to write `path`.

    The name is random, because another thread, or a process on another node that was taken for
    dead, may be writing the same file.
    """
    return path.with_name(f".{path.name}.{secrets.token_hex(6)}.partial")


def partial_paths(path: Path) -> Iterator[Path]:
    """Iterate over the temporary files of `path`, of all processes."""
    return path.parent.glob(f".{glob.escape(path.name)}.*.partial")


def remove_partial_files(folder: Path) -> None:
    """Remove the temporary files that killed processes have left in a folder, at any depth."""
    for path in folder.rglob("*.partial"):
        if path.is_file():
            path.unlink(missing_ok=True)


def write_durably(
    path: Path,
    *blocks: bytes | memoryview,
    replace: bool = True,
    mode: int | None = None,
    before_rename: Callable[[], object] | None = None,
) -> None:
    """Write the blocks one after another to a file that appears only once it is all on the disk.

    Without `replace`, an existing file gives FileExistsError. `mode` sets the permission bits.
    `before_rename` may raise an error to keep the file from appearing. Missing folders are created.
    """
    folder = path.parent
    if not folder.is_dir():
        make_folder(folder)
    partial = partial_path(path)
    try:
        with partial.open("wb", buffering=0) as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            views = [memoryview(block) for block in blocks]
            n_written = _write_direct(file, views)
            for view in views:
                rest, n_written = view[n_written:], max(n_written - len(view), 0)
                while rest:
                    rest = rest[file.write(rest) :]
            os.fsync(file.fileno())
        if before_rename:
            before_rename()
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


def _write_direct(file: FileIO, blocks: list[memoryview]) -> int:
    """Write as much of a new file as can bypass the page cache, and return that number of bytes.

    The copy into the page cache costs more CPU time than the analysis does.
    """
    if not O_DIRECT or sum(map(len, blocks)) < MIN_DIRECT_BYTES:
        return 0
    buffers = _aligned_buffers(blocks)
    flags = fcntl.fcntl(file, fcntl.F_GETFL)
    try:
        fcntl.fcntl(file, fcntl.F_SETFL, flags | O_DIRECT)
        for first in range(0, len(buffers), MAX_BUFFERS_PER_WRITE):
            batch = buffers[first : first + MAX_BUFFERS_PER_WRITE]
            if os.writev(file.fileno(), batch) < sum(map(len, batch)):
                break
    except OSError as error:
        # These two errors mean that the file system or the memory allows no direct writes.
        if error.errno not in (errno.EINVAL, errno.EFAULT):
            raise
    finally:
        fcntl.fcntl(file, fcntl.F_SETFL, flags)
    return file.tell()


def _aligned_buffers(blocks: list[memoryview]) -> list[memoryview]:
    """Return the start of a file's content as buffers that suit a direct write.

    Where a block lies in memory as it will in the file, its whole pages are taken as they are. What
    comes between such stretches is copied, and what follows the last is left out.
    """
    buffers = []
    between: list[memoryview] = []
    position = 0
    for block in blocks:
        start = -position % DIRECT_ALIGNMENT
        stop = len(block) - (position + len(block)) % DIRECT_ALIGNMENT
        if stop > start and (_address(block) - position) % DIRECT_ALIGNMENT == 0:
            buffers += [_aligned_copy(b"".join([*between, block[:start]])), block[start:stop]]
            between = [block[stop:]]
        else:
            between.append(block)
        position += len(block)
    return [buffer for buffer in buffers if buffer]


def _aligned_copy(data: bytes) -> memoryview:
    room = memoryview(bytearray(len(data) + DIRECT_ALIGNMENT))
    copy = room[-_address(room) % DIRECT_ALIGNMENT :][: len(data)]
    copy[:] = data
    return copy


def _address(block: memoryview) -> int:
    return np.frombuffer(block, np.uint8).ctypes.data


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
