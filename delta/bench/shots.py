"""Sources of any length that take no room, so that a benchmark times Delta and not the disk."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from delta.bench.kernels import FS, chunk
from delta.sources.kstar.layout import GROUP
from delta.sources.kstar.simulator import CHUNK_SIZE, START_S, simulate

LOOP = 20  # chunks of plasma


def looped_shot(folder: Path, n_chunks: int) -> dict[str, Any]:
    """A config's `source`: a KSTAR file whose channels repeat a short simulated shot's plasma."""
    short, path = folder / "short.h5", folder / f"looped-{n_chunks}.h5"
    if not short.exists():
        simulate(short, 1 + LOOP)
    with h5py.File(short) as original, h5py.File(path, "w") as file:
        group = file.create_group(GROUP)
        group.attrs.update(original[GROUP].attrs)
        group.attrs["TriggerTime"] = [START_S, START_S + n_chunks * CHUNK_SIZE / FS]
        for name, channel in original[GROUP].items():
            voltage = channel["Voltage"]
            start, size = voltage.id.get_offset(), CHUNK_SIZE * voltage.dtype.itemsize
            loops = [(short, start + size, LOOP * size)] * (n_chunks // LOOP + 1)
            group.create_dataset(
                f"{name}/Voltage",
                n_chunks * CHUNK_SIZE,
                voltage.dtype,
                external=[(short, start, size), *loops],
            )
    return {"kind": "kstar_ecei", "path": str(path)}


def noise_shot(folder: Path, n_channels: int, n_chunks: int) -> dict[str, Any]:
    path = folder / f"noise-{n_channels}.npy"
    np.save(path, np.tile(chunk(n_channels).astype(np.int16), n_chunks))
    return {"kind": "array", "path": str(path), "fs": FS}
