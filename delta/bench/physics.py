"""Benchmarks of analysing only chunks above a power threshold, and of maps from a stored run."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from delta.bench.measurement import measure
from delta.bench.shots import looped_shot
from delta.bench.table import Row, Table, time_ms
from delta.runtime.stop import Stop
from delta.sources.kstar.simulator import CHUNK_SIZE, FS, START_S, Physics, simulate

FILE_TO_LOCAL_STORE = {"transport": {"engine": "BP5"}, "storage": {"backend": "local"}}
# This threshold on the power in the burst's band is four times the noisiest channel's noise.
BURST_POWER = 4e-6


def compare_conditional_analysis(folder: Path, n_chunks: int, stop: Stop) -> Iterator[Table]:
    """Yield a table of the time and space of a shot with one burst, with and without `when`."""
    physics = Physics()
    n_chunks = max(n_chunks // 5, 15)
    path = folder / "burst.h5"
    simulate(path, n_chunks)
    first, last = (int((t - START_S) * FS // CHUNK_SIZE) for t in physics.burst_s)
    when = {"band_hz": [physics.burst_hz - 5e3, physics.burst_hz + 5e3], "power_above": BURST_POWER}
    rows: list[Row] = []
    for case, condition in (("always", None), ("when", when)):
        analysis = [{"kind": kind, "when": condition} for kind in ("cross_spectrum", "bicoherence")]
        settings = {"source": {"kind": "kstar_ecei", "path": str(path)}, "analysis": analysis}
        with measure(settings | FILE_TO_LOCAL_STORE, folder, stop) as measured:
            analysed = {entry.chunk for entry in measured.run.ledger if entry.has("bicoherence")}
            nbytes = sum(f.stat().st_size for f in folder.glob("*/runs/**/*") if f.is_file())
        rows.append(
            {
                "case": case,
                "chunks": n_chunks,
                "analysed": len(analysed),
                "burst_chunks_missed": len(set(range(first, last + 1)) - analysed),
                "wall_s": measured.wall_s,
                "stored_MB": nbytes / 1e6,
            }
        )
    yield Table("adaptive", "All pairs' cross-spectra and every channel's bicoherence", rows)


def time_physics(folder: Path, n_chunks: int, stop: Stop) -> Iterator[Table]:
    """Yield a table of each physics call's time, on a tenth of a stored shot and on all of it."""
    analysis = [{"kind": "cross_spectrum", "band_hz": [0, 100e3]}]
    settings: dict[str, Any] = {"source": looped_shot(folder, n_chunks), "analysis": analysis}
    with measure(settings | FILE_TO_LOCAL_STORE, folder, stop) as measured:
        run = measured.run
        band_hz = (25e3, 70e3)
        calls: dict[str, Callable[..., object]] = {
            "average, one pair": partial(run.average, ref="1204", cmp="1304"),
            "average, all pairs": run.average,
            "coherence_map": partial(run.coherence_map, band_hz=band_hz),
            "velocity_map": partial(run.velocity_map, band_hz=band_hz),
            "images": partial(run.images, "1204", band_hz=band_hz),
        }
        run.velocity_map((0, 0.02))  # This loads the lazy imports, which must not be timed.
        tenth_s = n_chunks * CHUNK_SIZE / FS / 10
        windows = {"a_tenth_s": (tenth_s, 2 * tenth_s), "whole_shot_s": None}
        rows: list[Row] = [
            {"call": name}
            | {column: time_ms(partial(call, span)) / 1e3 for column, span in windows.items()}
            for name, call in calls.items()
        ]
    yield Table("physics", f"From {n_chunks} chunks of all pairs' cross-spectra to 100 kHz", rows)
