"""Runs the parts of `bench` that are asked for."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from delta.bench import kernels, physics, steps
from delta.bench.chain import ChainBench
from delta.bench.day import day
from delta.bench.link import LinkBench
from delta.bench.live import live
from delta.bench.table import Table
from delta.runtime.files import require_writable_folder
from delta.runtime.stop import stop_on_signals

OF_ONE_CHUNK = {
    "kernels": kernels.kernels,
    "threads": kernels.threads,
    "shapes": kernels.shapes,
    "steps": steps.steps,
    "bicoherence": steps.bicoherence,
}
OF_A_HOP = ("link", "compression", "engines")
OF_ONE_SHOT = {"adaptive": physics.adaptive, "physics": physics.stored_physics, "day": day}


def run_parts(
    parts: Sequence[str],
    folder: Path,
    n_chunks: int,
    repeats: int,
    round_trip_ms: float,
    cap_mb_s: float | None,
) -> Iterator[Table]:
    for part in parts:
        if part in OF_ONE_CHUNK:
            yield from OF_ONE_CHUNK[part](repeats)
            continue
        require_writable_folder(folder, "--dir")
        folder.mkdir(parents=True, exist_ok=True)
        with (
            stop_on_signals() as stop,
            tempfile.TemporaryDirectory(prefix="delta-bench-", dir=folder) as scratch,
        ):
            if part == "live":
                yield from live(Path(scratch), repeats, stop)
            elif part in OF_A_HOP:
                bench = LinkBench(Path(scratch), n_chunks, round_trip_ms, cap_mb_s, stop)
                yield from getattr(bench, part)()
            elif part in OF_ONE_SHOT:
                yield from OF_ONE_SHOT[part](Path(scratch), n_chunks, stop)
            else:
                yield from getattr(ChainBench(Path(scratch), n_chunks, repeats, stop), part)()
