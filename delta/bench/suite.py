"""The dispatch from the names of the `bench` command's parts to their benchmarks."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from delta.bench import kernels, physics, steps
from delta.bench.chain import ChainBench
from delta.bench.link import LinkBench
from delta.bench.live import stream_overhead
from delta.bench.many_shots import many_shots
from delta.bench.real_time import compare_light_runs, compare_receivers, time_delays
from delta.bench.run_list import list_many_runs
from delta.bench.samples import between_shots
from delta.bench.sources import time_sources
from delta.bench.table import Table
from delta.bench.triage.parts import compare_tolerances, rank_rare_events, time_first_picture
from delta.bench.validation.islands import validate_islands
from delta.bench.validation.parts import scan_amplitudes, validate
from delta.bench.validation.timing import time_finding
from delta.runtime.files import require_writable_folder
from delta.runtime.stop import stop_on_signals

CHUNK_PARTS = {
    "kernels": kernels.compare_kernels,
    "threads": kernels.compare_threads,
    "shapes": kernels.compare_shapes,
    "steps": steps.steps,
    "bicoherence": steps.bicoherence,
}
LINK_PARTS = ("link", "compression", "engines")
SHOT_PARTS = {
    "adaptive": physics.compare_conditional_analysis,
    "physics": physics.time_physics,
    "finding": time_finding,
    "day": many_shots,
    "runs": list_many_runs,
    "sources": time_sources,
    "light": compare_light_runs,
    "delay": time_delays,
    "receivers": compare_receivers,
    "picture": time_first_picture,
    "tolerance": compare_tolerances,
}
FAMILY_PARTS = {
    "validation": validate,
    "sensitivity": scan_amplitudes,
    "islands": validate_islands,
    "triage": rank_rare_events,
}


def run_parts(
    parts: Sequence[str],
    folder: Path,
    n_chunks: int,
    repeats: int,
    round_trip_ms: float,
    cap_mb_s: float | None,
    seeds: range,
) -> Iterator[Table]:
    """Run the named benchmarks in order, and yield each table as soon as it is ready.

    Parameters
    ----------
    parts
        The benchmarks, by their names on the command line.
    folder
        A folder on the disk to be measured. Each part removes the files that it makes there.
    n_chunks
        The number of chunks in a shot. The slower parts use a fraction of it.
    repeats
        The number of times that a call is timed.
    round_trip_ms
        The round-trip time of the emulated link.
    cap_mb_s
        The emulated link's rate limit, or None for each part's default.
    seeds
        The seeds of the hard shots that are scored.
    """
    for part in parts:
        if part in CHUNK_PARTS:
            yield from CHUNK_PARTS[part](repeats)
            continue
        require_writable_folder(folder, "--dir")
        folder.mkdir(parents=True, exist_ok=True)
        with (
            stop_on_signals() as stop,
            tempfile.TemporaryDirectory(prefix="delta-bench-", dir=folder) as scratch,
        ):
            if part == "live":
                yield from stream_overhead(Path(scratch), repeats, stop)
            elif part == "samples":
                yield from between_shots(Path(scratch), n_chunks, repeats, stop)
            elif part in LINK_PARTS:
                bench = LinkBench(Path(scratch), n_chunks, round_trip_ms, cap_mb_s, stop)
                yield from getattr(bench, part)()
            elif part in SHOT_PARTS:
                yield from SHOT_PARTS[part](Path(scratch), n_chunks, stop)
            elif part in FAMILY_PARTS:
                yield from FAMILY_PARTS[part](Path(scratch), seeds, stop)
            else:
                yield from getattr(ChainBench(Path(scratch), n_chunks, repeats, stop), part)()
