"""What `when` saves, and how long the physics of a stored shot takes."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from delta.bench.shots import looped_shot
from delta.bench.table import Row, Table, milliseconds
from delta.bench.watch import measure
from delta.runtime.stop import Stop
from delta.sources.kstar.simulator import CHUNK_SIZE, FS, START_S, Physics, simulate

FROM_A_FILE = {"transport": {"engine": "BP5"}, "storage": {"backend": "local"}}
# Of the burst's band: four times the noise of the noisiest channel.
BURST_POWER = 4e-6


def adaptive(folder: Path, n_chunks: int, stop: Stop) -> Iterator[Table]:
    physics, n_chunks = Physics(), max(n_chunks // 5, 15)
    simulate(path := folder / "burst.h5", n_chunks)
    first, last = (int((t - START_S) * FS // CHUNK_SIZE) for t in physics.burst_s)
    when = {"band_hz": [physics.burst_hz - 5e3, physics.burst_hz + 5e3], "power_above": BURST_POWER}
    rows: list[Row] = []
    for case, condition in (("always", None), ("when", when)):
        analysis = [{"kind": k, "when": condition} for k in ("cross_spectrum", "bicoherence")]
        settings = {"source": {"kind": "kstar_ecei", "path": str(path)}, "analysis": analysis}
        with measure(settings | FROM_A_FILE, folder, stop) as got:
            analysed = {entry.chunk for entry in got.run.ledger if entry.has("bicoherence")}
            nbytes = sum(f.stat().st_size for f in folder.glob("*/runs/**/*") if f.is_file())
        rows.append({"case": case, "chunks": n_chunks, "analysed": len(analysed)})
        rows[-1] |= {"burst_chunks_missed": len(set(range(first, last + 1)) - analysed)}
        rows[-1] |= {"wall_s": got.wall_s, "stored_MB": nbytes / 1e6}
    yield Table("adaptive", "All pairs' cross-spectra and every channel's bicoherence", rows)


def stored_physics(folder: Path, n_chunks: int, stop: Stop) -> Iterator[Table]:
    analysis = [{"kind": "cross_spectrum", "band_hz": [0, 100e3]}]
    settings: dict[str, Any] = {"source": looped_shot(folder, n_chunks), "analysis": analysis}
    with measure(settings | FROM_A_FILE, folder, stop) as got:
        run, band_hz = got.run, (25e3, 70e3)
        calls: dict[str, Callable[..., object]] = {
            "average, one pair": partial(run.average, ref="1204", cmp="1304"),
            "average, all pairs": run.average,
            "coherence_map": partial(run.coherence_map, band_hz=band_hz),
            "velocity_map": partial(run.velocity_map, band_hz=band_hz),
            "images": partial(run.images, "1204", band_hz=band_hz),
            "modes": run.modes,
        }
        run.modes((0, 0.02))  # for the imports
        tenth_s = n_chunks * CHUNK_SIZE / FS / 10
        windows = {"a_tenth_s": (tenth_s, 2 * tenth_s), "whole_shot_s": None}
        rows: list[Row] = [
            {"call": name} | {k: milliseconds(partial(call, w)) / 1e3 for k, w in windows.items()}
            for name, call in calls.items()
        ]
    yield Table("physics", f"From {n_chunks} chunks of all pairs' cross-spectra to 100 kHz", rows)
