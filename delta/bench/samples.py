"""Benchmarks of a run that keeps its samples: storing it, and asking it questions afterwards."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from statistics import median
from typing import Any

import yaml

from delta.bench import kernels
from delta.bench.measurement import measure
from delta.bench.shots import looped_shot
from delta.bench.table import Row, Table
from delta.errors import InputError
from delta.model.formatting import format_bytes
from delta.runtime.machine import free_bytes
from delta.runtime.stop import Stop

log = logging.getLogger(__name__)

CONFIG = files("delta.examples") / "configs" / "between_shots.yaml"
# A whole run is timed this many times at most, whatever the number of repeats.
MAX_ROUNDS = 3
# A chunk takes this much of the disk: its samples in the source and in the run, and its results.
CHUNK_BYTES = 10e6
# The source of a longer shot than this only points into a short one, to spare the disk.
MAX_COPIED_CHUNKS = 1000


def between_shots(folder: Path, n_chunks: int, repeats: int, stop: Stop) -> Iterator[Table]:
    """Yield a table of the config's runs with and without samples."""
    if n_chunks * CHUNK_BYTES > free_bytes(folder):
        raise InputError(
            f"the samples need {format_bytes(n_chunks * CHUNK_BYTES)}: give --dir a larger disk"
        )
    settings: dict[str, Any] = yaml.safe_load(CONFIG.read_text())
    settings["source"] = looped_shot(folder, n_chunks, by_reference=n_chunks > MAX_COPIED_CHUNKS)
    baseline_ms = [kernels.time_baseline_ms(repeats)]
    chunk_ms: dict[bool, list[float]] = {False: [], True: []}
    rows: dict[bool, Row] = {}
    with ExitStack() as latest_run:
        for has_samples in [False, True] * min(repeats, MAX_ROUNDS):
            latest_run.close()
            case = "with samples" if has_samples else "without samples"
            log.info("measuring %s", case)
            storage = settings["storage"] | {"samples": has_samples}
            measured = latest_run.enter_context(
                measure(settings | {"storage": storage}, folder, stop)
            )
            chunk_ms[has_samples].append(measured.chunk_ms)
            baseline_ms.append(kernels.time_baseline_ms(repeats))
            rows[has_samples] = {
                "case": case,
                "stored": measured.n_stored,
                "ms": median(chunk_ms[has_samples]),
                "least_ms": min(chunk_ms[has_samples]),
                "most_ms": max(chunk_ms[has_samples]),
                "cpu_ms": sum(measured.cpu_ms.values()),
            }
        for row in rows.values():
            row["baseline_ms"] = median(baseline_ms)
            row["speedup"] = row["baseline_ms"] / row["ms"]
        rows[True]["slower_%"] = 100 * (rows[True]["ms"] / rows[False]["ms"] - 1)
        title = f"{CONFIG.name} through two roles into the local store; ms are for a chunk"
        yield Table("samples", title, list(rows.values()))
