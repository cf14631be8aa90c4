"""Benchmarks of keeping up with the experiment: the light workload's speed, delay and scaling."""

import json
import logging
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

from delta.bench import kernels
from delta.bench.measurement import measure, time_command
from delta.bench.mongod import storage_settings
from delta.bench.samples import MAX_ROUNDS, light_workload
from delta.bench.table import Row, Table
from delta.registry.engines import BUILT_IN_ENGINE
from delta.results.run import open_run, snapshot_of
from delta.runtime.child_processes import python_module
from delta.runtime.stop import Stop

log = logging.getLogger(__name__)

BASELINE_REPEATS = 5
RECEIVER_COUNTS = (1, 2, 4)
OVER_TCP = {"transport": {"engine": BUILT_IN_ENGINE}}


def compare_light_runs(folder: Path, n_chunks: int, stop: Stop) -> Iterator[Table]:
    """Yield a table of the light workload's speed over each engine and into each store."""
    settings = light_workload(folder, n_chunks)
    chunk_ms, cpu_ms, speedups = (defaultdict(list) for _ in range(3))
    for _ in range(MAX_ROUNDS):
        with ExitStack() as stack:  # Each round has a new server, or the disk would fill.
            stores = storage_settings(folder, stack)
            cases = [("DataMan", "local"), *((BUILT_IN_ENGINE, store) for store in stores)]
            for engine, store in cases:
                log.info("measuring %s into the store %s", engine, store)
                baseline_ms = kernels.time_baseline_ms(BASELINE_REPEATS)
                changes = {"transport": {"engine": engine}, "storage": stores[store]}
                with measure(settings | changes, folder, stop) as measured:
                    chunk_ms[engine, store].append(measured.chunk_ms)
                    cpu_ms[engine, store].append(sum(measured.cpu_ms.values()))
                    speedups[engine, store].append(baseline_ms / measured.chunk_ms)
    rows = [
        {"engine": case[0], "store": case[1], "ms": median(times)}
        | {"least_ms": min(times), "most_ms": max(times), "cpu_ms": median(cpu_ms[case])}
        | {"speedup": median(speedups[case])}
        for case, times in chunk_ms.items()
    ]
    yield Table("light", "The light workload through two roles; ms are for a chunk", rows)


def time_delays(folder: Path, n_chunks: int, stop: Stop) -> Iterator[Table]:
    """Yield a table of how long a user waits, with a shot that is played at its true pace."""
    config = folder / "config.json"
    config.write_text(json.dumps(light_workload(folder, n_chunks) | OVER_TCP))
    rounds = [_play_shot(config, stop) for _ in range(MAX_ROUNDS)]
    rows = [
        {"wait": wait, "s": median(times), "least_s": min(times), "most_s": max(times)}
        for wait in rounds[0]
        for times in [[each[wait] for each in rounds]]
    ]
    yield Table("delay", "The light workload with run --realtime, and then report", rows)


def compare_receivers(folder: Path, n_chunks: int, stop: Stop) -> Iterator[Table]:
    """Yield a table of what one receiver spends, for each chunk of the whole shot."""
    settings = light_workload(folder, n_chunks) | OVER_TCP
    rows: list[Row] = []
    for count in RECEIVER_COUNTS:
        log.info("measuring %d receivers", count)
        with measure(settings | {"receivers": count}, folder, stop, ranks=2) as measured:
            rank_0_ms = measured.cpu_ms["rank 0"] / count
            cpu_ms = rank_0_ms + measured.cpu_ms["workers"] / count
            row = {"receivers": count, "stored": measured.n_stored, "ms": measured.chunk_ms}
        row |= {"rank_0_cpu_ms": rank_0_ms, "cpu_ms": cpu_ms}
        alone = rows[0] if rows else row
        row["rank_0_share"] = rank_0_ms / alone["rank_0_cpu_ms"]
        rows.append(row | {"share": cpu_ms / alone["cpu_ms"]})
    title = "The mean receiver, with one worker; a share is of what a single receiver spends"
    yield Table("receivers", title, rows)


def _play_shot(config: Path, stop: Stop) -> dict[str, Any]:
    """Run a config at the pace of its recording, write its report, and return each wait in s."""
    log.info("playing the shot")
    delta = [*python_module(), "delta"]
    store = config.parent / "runs"
    started = time.time()
    time_command("run", [*delta, "run", f"--config={config}", "--realtime"], stop)
    ended = time.time()
    time_command("report", [*delta, "report", str(store), f"--out={store}/report.html"], stop)
    reported = time.time()
    with open_run(store) as run:
        timebase = snapshot_of(run).timebase
        stored = [max(t.start + t.seconds for t in entry.timings) for entry in run.ledger]
        first_arrival = min(timing.start for timing in run.ledger[0].timings)
    shutil.rmtree(store)
    # The first chunk arrives as its last sample is taken.
    first, *_, last = timebase.chunks()
    last_sample = first_arrival + last.end_s(timebase.fs) - first.end_s(timebase.fs)
    return {
        "from the start to the first stored chunk": min(stored) - started,
        "from the last sample to the last stored chunk": max(stored) - last_sample,
        "to the modes and events": ended - last_sample,
        "to the report": reported - last_sample,
    }
