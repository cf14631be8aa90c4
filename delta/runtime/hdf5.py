"""Opens HDF5 files, also on file systems without `flock`, such as NERSC's CFS and home.

HDF5 locks each file that it opens, and takes a lock that the file system lacks as fatal. Locking
cannot simply be turned off, for two reasons. The lock is how a reader learns that a writer still
has the file open. And HDF5 refuses to open a file twice in one process with different locking, so
Delta and a user's own `h5py.File` would shut each other out.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py

# Each is HDF5's pair: whether to lock, and whether to ignore a lock that is not implemented.
UNLOCKED = (False, False)
LOCKINGS = (UNLOCKED, (True, True), (True, False))
# h5py reports a damaged file in several ways.
H5PY_ERRORS = (
    OSError,
    KeyError,
    ValueError,
    TypeError,
    AttributeError,
    RuntimeError,
    OverflowError,
)


def read_hdf5(
    path: Path, *, lock: bool = True, tune: Callable[[Any], None] | None = None
) -> h5py.File:
    """Open an HDF5 file for reading.

    Parameters
    ----------
    path : Path
        The file.
    lock : bool
        Whether to take HDF5's usual lock, where there are locks. Without it, looking at a file
        never makes its writer fail.
    tune : callable or None
        Called with HDF5's file access properties, to change them before the file is opened.

    Raises
    ------
    BlockingIOError
        If `lock` is set and a writer has the file open.
    """
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    if tune:
        tune(access)
    if not lock:
        access.set_file_locking(*UNLOCKED)
    others = iter(LOCKINGS)
    while True:
        try:
            return h5py.File(h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDONLY, access))
        except OSError as error:
            if not _is_about_locking(error) or (locking := next(others, None)) is None:
                raise
            access.set_file_locking(*locking)


def create_hdf5(path: Path, **options: Any) -> h5py.File:
    """Create an HDF5 file, or empty it. It is not locked, so give it a name that nobody reads."""
    return h5py.File(path, "w", locking=False, **options)


def _is_about_locking(error: OSError) -> bool:
    """Return whether the file system has no locks, or the file is open here with other locking."""
    is_held_by_a_writer = isinstance(error, BlockingIOError)
    return not is_held_by_a_writer and any(
        text in str(error) for text in ("unable to lock file", "flag values don't match")
    )
