"""The rate at which a disk takes synced files, with none of Delta's own writing in the way."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import ceil
from pathlib import Path

import numpy as np

from delta.bench.table import milliseconds
from delta.runtime.files import O_DIRECT
from delta.spectral.spectra import aligned_bytes

FILE_BYTES = 24 * 2**20  # about one result
TRIAL_MB = 750
WAYS = ((O_DIRECT, 2), (O_DIRECT, 4), (0, 2))  # flags and threads


def disk_rate(folder: Path, total_mb: float) -> float:
    """In MB/s over `total_mb`, written in the way that a short trial finds best."""
    trials = {(0, 2): 0.0}
    for way in WAYS:
        with suppress(OSError):  # no direct writes here
            trials[way] = _rate(folder, TRIAL_MB, *way)
    return _rate(folder, total_mb, *max(trials, key=trials.__getitem__))


def _rate(folder: Path, total_mb: float, flags: int, n_threads: int) -> float:
    block = aligned_bytes(FILE_BYTES)
    block[:] = np.random.default_rng(0).integers(256, size=FILE_BYTES, dtype=np.uint8)

    def write(path: Path) -> None:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | flags), "wb") as file:
            file.write(block.data)
            file.flush()
            os.fsync(file.fileno())

    with tempfile.TemporaryDirectory(dir=folder) as scratch, ThreadPoolExecutor(n_threads) as pool:
        paths = [Path(scratch, str(i)) for i in range(ceil(total_mb * 1e6 / FILE_BYTES))]
        return len(paths) * FILE_BYTES / 1e3 / milliseconds(lambda: list(pool.map(write, paths)))
