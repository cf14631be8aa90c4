"""Long shots for the benchmarks, made quickly by repeating a short one."""

from pathlib import Path
from typing import Any

import numpy as np

from delta.bench.kernels import FS, chunk
from delta.runtime.files import sync
from delta.runtime.hdf5 import create_hdf5, read_hdf5
from delta.sources.kstar.recorded import GROUP
from delta.sources.kstar.simulator import CHUNK_SIZE, START_S, simulate

LOOP_CHUNKS = 20  # This many chunks of plasma are simulated, and then repeated.


def looped_shot(folder: Path, n_chunks: int, *, by_reference: bool = False) -> dict[str, Any]:
    """Write a KSTAR file of `n_chunks` in `folder`, and return a config's `source` for it.

    The first chunk comes before the plasma. The others repeat a short simulated shot's plasma.
    With `by_reference` the file only points into the short shot, so it takes no space, and is a
    little slower to read.
    """
    short = folder / "short.h5"
    path = folder / f"looped-{n_chunks}.h5"
    n_samples = n_chunks * CHUNK_SIZE
    if not short.exists():
        simulate(short, 1 + LOOP_CHUNKS)
    with read_hdf5(short) as original, create_hdf5(path) as file:
        group = file.create_group(GROUP)
        group.attrs.update(original[GROUP].attrs)
        group.attrs["TriggerTime"] = [START_S, START_S + n_samples / FS]
        for name, channel in original[GROUP].items():
            voltage = channel["Voltage"]
            key = f"{name}/Voltage"
            if by_reference:
                start = voltage.id.get_offset()
                chunk_bytes = CHUNK_SIZE * voltage.dtype.itemsize
                # Each extent is a file, an offset and a size in bytes.
                loop = (short, start + chunk_bytes, LOOP_CHUNKS * chunk_bytes)
                extents = [(short, start, chunk_bytes)] + [loop] * (n_chunks // LOOP_CHUNKS + 1)
                group.create_dataset(key, n_samples, voltage.dtype, external=extents)
            else:
                plasma = np.resize(voltage[CHUNK_SIZE:], n_samples - CHUNK_SIZE)
                group[key] = np.concatenate([voltage[:CHUNK_SIZE], plasma])
    sync(path)  # Flush it here, so that the disk is quiet during the run.
    return {"kind": "kstar_ecei", "path": str(path)}


def noise_shot(folder: Path, n_channels: int, n_chunks: int) -> dict[str, Any]:
    """Write a NumPy file that repeats one chunk of noise, and return a config's `source` for it."""
    path = folder / f"noise-{n_channels}.npy"
    np.save(path, np.tile(chunk(n_channels).astype(np.int16), n_chunks))
    return {"kind": "array", "path": str(path), "fs": FS}
