"""Writes the files of a shot with an island: ECEI, the equilibrium, coils and D-alpha."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from delta.errors import InputError
from delta.runtime.files import atomic_output
from delta.runtime.progress import ProgressCallback
from delta.sources.kstar.attributes import Attributes
from delta.sources.kstar.island_shots import signals
from delta.sources.kstar.island_shots.surfaces import geqdsk_content
from delta.sources.kstar.island_shots.truth import Island
from delta.sources.kstar.positions import field_times_radius
from delta.sources.kstar.simulator import CHUNK_SIZE, FS, START_S, write_shot

ISLAND_SHOT = 22290
# This marks the files as simulated ones, which may be replaced.
LABEL = "DELTASIM"


class IslandFiles(NamedTuple):
    """The paths of a simulated shot's files."""

    ecei: Path
    equilibrium: Path
    mirnov: Path
    dalpha: Path


def write_island_shot(
    path: Path,
    n_chunks: int,
    island: Island,
    *,
    shot: int | None = None,
    seed: int = 0,
    report: ProgressCallback | None = None,
) -> IslandFiles:
    """Write the ECEI file `path`, and the others beside it. The arguments are as for `simulate`."""
    from freeqdsk import geqdsk

    shot = ISLAND_SHOT if shot is None else shot
    end_s = START_S + n_chunks * CHUNK_SIZE / FS
    time_ms = round(1e3 * end_s / 2)
    files = IslandFiles(
        path,
        path.with_name(f"g{shot:06d}.{time_ms:06d}"),
        path.with_name(f"mirnov.{shot:06d}.npz"),
        path.with_name(f"dalpha.{shot:06d}.npz"),
    )
    for other in files[1:]:
        if other.exists() and not _is_simulated(other):
            raise InputError(f"{other} exists and is not simulated: choose another folder")
    optics = signals.optics_for(island)
    counts = signals.IslandPlasma(island, seed).counts
    truth = json.dumps(asdict(island))
    write_shot(path, n_chunks, counts, optics=optics, truth=truth, shot=shot, report=report)

    F = field_times_radius(Attributes(optics).number("TFcurrent"))
    with atomic_output(files.equilibrium) as partial, partial.open("w") as text:
        geqdsk.write(geqdsk_content(island, F), text, label=LABEL, shot=shot, time=time_ms)
    _write_arrays(files.mirnov, signals.coil_arrays(island, end_s, seed))
    _write_arrays(files.dalpha, signals.dalpha_arrays(end_s, seed))
    return files


def diagnostics_of(files: IslandFiles, island: Island) -> dict[str, Any]:
    """Return a config's `diagnostics` for the coils and D-alpha."""
    phi = signals.coil_angles(island)
    return {
        "mirnov": {
            "source": {"kind": "array", "path": str(files.mirnov), "phi": phi},
            "analysis": [{"kind": "coherence"}],
        },
        "dalpha": {
            "source": {"kind": "array", "path": str(files.dalpha)},
            "analysis": [{"kind": "auto_power"}],
        },
    }


def _write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    with atomic_output(path) as partial, partial.open("wb") as file:
        np.savez(file, **{LABEL: True}, **arrays)


def _is_simulated(path: Path) -> bool:
    """Return whether a file begins with the label, which is also an .npz file's first name."""
    with path.open("rb") as file:
        return LABEL.encode() in file.read(64)
