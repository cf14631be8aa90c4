"""Long sources, made quickly by repeating a short one."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from delta.bench.kernels import FS, chunk
from delta.runtime.files import sync
from delta.sources.kstar.recorded import GROUP
from delta.sources.kstar.simulator import CHUNK_SIZE, START_S, simulate

LOOP = 20  # chunks of plasma


def looped_shot(folder: Path, n_chunks: int, *, by_reference: bool = False) -> dict[str, Any]:
    """A config's `source`: a KSTAR file whose channels repeat a short simulated shot's plasma.

    By reference it takes no room, and is a little slower to read.
    """
    short, path = folder / "short.h5", folder / f"looped-{n_chunks}.h5"
    if not short.exists():
        simulate(short, 1 + LOOP)
    with h5py.File(short) as original, h5py.File(path, "w") as file:
        group = file.create_group(GROUP)
        group.attrs.update(original[GROUP].attrs)
        group.attrs["TriggerTime"] = [START_S, START_S + n_chunks * CHUNK_SIZE / FS]
        for name, channel in original[GROUP].items():
            voltage = channel["Voltage"]
            key, n_samples = f"{name}/Voltage", n_chunks * CHUNK_SIZE
            if by_reference:
                start, size = voltage.id.get_offset(), CHUNK_SIZE * voltage.dtype.itemsize
                loops = [(short, start + size, LOOP * size)] * (n_chunks // LOOP + 1)
                places = [(short, start, size), *loops]
                group.create_dataset(key, n_samples, voltage.dtype, external=places)
            else:
                plasma = np.resize(voltage[CHUNK_SIZE:], n_samples - CHUNK_SIZE)
                group[key] = np.concatenate([voltage[:CHUNK_SIZE], plasma])
    sync(path)  # now, so that the disk is quiet during the run
    return {"kind": "kstar_ecei", "path": str(path)}


def noise_shot(folder: Path, n_channels: int, n_chunks: int) -> dict[str, Any]:
    path = folder / f"noise-{n_channels}.npy"
    np.save(path, np.tile(chunk(n_channels).astype(np.int16), n_chunks))
    return {"kind": "array", "path": str(path), "fs": FS}
