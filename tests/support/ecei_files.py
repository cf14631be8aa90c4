"""ECEI files written with h5py alone, in every form that KSTAR's come in."""

from pathlib import Path, PurePosixPath

import h5py
import numpy as np

NAMES = ["1203", "1204", "1303", "1304"]
FS = 5e4
START_S = -0.1
N_SAMPLES = 8000
ATTRIBUTES = {
    "SampleRate": [FS / 1e3, 0],
    "TriggerTime": [START_S, START_S + N_SAMPLES / FS],
    "ShotNum": 22289,
    "Mode": "X",
    "TFcurrent": 18.0,
    "LoFreq": 94.0,
    "LensFocus": 500.0,
    "LensZoom": 200.0,
}
# Counts of 0.1 mV: an offset with noise, and a plasma from t = 0.
_rng = np.random.default_rng(5)
COUNTS = _rng.integers(900, 1000, (4, N_SAMPLES)) + 100 * np.arange(4)[:, None]
COUNTS[:, 5000:] += 9000 + _rng.integers(-300, 300, (1, N_SAMPLES - 5000))
VOLTS = COUNTS * 1e-4
TIME = START_S + np.arange(N_SAMPLES) / FS


def write_ecei_file(path, device="GT", counts=COUNTS, names=NAMES, dtype="<i2", **changes):
    """Write a file in the layout of shots up to 35000. An attribute of None is left out."""
    with h5py.File(path, "w") as file:
        group = file.create_group("ECEI")
        group.attrs.update({k: v for k, v in (ATTRIBUTES | changes).items() if v is not None})
        for name, row in zip(names, counts, strict=True):
            group[f"ECEI_{device}{name}/Voltage"] = np.asarray(row).astype(dtype)
    return path


def write_exported_ecei_file(path, time=TIME, places=None, **changes):
    """Write a file in the layout of shots after 35000. `places` holds each channel's R and z."""
    attributes = {key: ATTRIBUTES[key] for key in ("TFcurrent", "LoFreq", "LensFocus", "LensZoom")}
    attributes |= {"TriggerTime": START_S, "SampleRate": FS, "HarmNum": 2} | changes
    with h5py.File(path, "w") as file:
        file["TIME"] = time
        file.create_dataset("GT", data=h5py.Empty("f"))
        file["GT"].attrs.update(
            {key: value for key, value in attributes.items() if value is not None}
        )
        for i, (name, row) in enumerate(zip(NAMES, COUNTS, strict=True)):
            microvolts = (100 * row).astype("i4")
            dataset = file.create_dataset(f"ECEI_GT{name}", data=microvolts, compression="gzip")
            if places is not None:
                dataset.attrs["RPOS"], dataset.attrs["ZPOS"] = places[i]
    return path


def write_siblings(master):
    """Write the files that a real master file links to, and return their counts."""
    counts = np.random.default_rng(0).integers(0, 100, (192, 60_000), "i2")
    counts[:, 50_000:] += 10_000
    with h5py.File(master) as file:
        for key, row in zip(sorted(file["ECEI"]), counts, strict=True):
            link = file["ECEI"].get(key, getlink=True)
            with h5py.File(Path(master).parent / PurePosixPath(link.filename).name, "a") as sibling:
                sibling[f"{link.path}/Voltage"] = row
    return counts
