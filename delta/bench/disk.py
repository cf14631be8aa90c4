"""A disk's own rate of synced writes, measured without any of Delta's storage code."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import ceil
from pathlib import Path

import numpy as np

from delta.bench.table import time_ms
from delta.runtime.files import O_DIRECT
from delta.spectral.spectra import aligned_bytes

FILE_BYTES = 24 * 2**20  # This is about the size of one result of one chunk.
TRIAL_MB = 750
# Each method is the flags for opening a file, and the number of threads that write.
WRITE_METHODS = ((O_DIRECT, 2), (O_DIRECT, 4), (0, 2))


def disk_rate(folder: Path, total_mb: float) -> float:
    """Return the MB/s of writing `total_mb` in `folder`, by the method that wins a short trial."""
    trial_rates = {(0, 2): 0.0}
    for method in WRITE_METHODS:
        with suppress(OSError):  # The file system may not support direct writes.
            trial_rates[method] = _write_rate(folder, TRIAL_MB, *method)
    best = max(trial_rates, key=trial_rates.__getitem__)
    return _write_rate(folder, total_mb, *best)


def _write_rate(folder: Path, total_mb: float, flags: int, n_threads: int) -> float:
    """Write and sync `total_mb` in temporary files, and return the rate in MB/s."""
    block = aligned_bytes(FILE_BYTES)
    block[:] = np.random.default_rng(0).integers(256, size=FILE_BYTES, dtype=np.uint8)

    def write(path: Path) -> None:
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | flags), "wb") as file:
            file.write(block.data)
            file.flush()
            os.fsync(file.fileno())

    with tempfile.TemporaryDirectory(dir=folder) as scratch, ThreadPoolExecutor(n_threads) as pool:
        paths = [Path(scratch, str(i)) for i in range(ceil(total_mb * 1e6 / FILE_BYTES))]
        return len(paths) * FILE_BYTES / 1e3 / time_ms(lambda: list(pool.map(write, paths)))
