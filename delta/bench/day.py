"""A run day: how soon a shot's first result is stored, and whether anything piles up."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from delta.bench.table import Row, Table
from delta.errors import DeltaError
from delta.results.run import open_run
from delta.results.throughput import passages
from delta.runtime.child_processes import python_module, spawn_bound
from delta.runtime.stop import Stop
from delta.sources.kstar.simulator import simulate

N_SHOTS, N_CHUNKS = 30, 10
START_S, PAUSE_S, PATIENCE_S = 8.0, 1.5, 120.0
CONFIG = {
    "source": {"kind": "kstar_ecei", "path": "{shot}.h5"},
    "relay": {},
    "analysis": [{"kind": "cross_spectrum", "ref": "1201-1208"}],
}


def day(folder: Path, _n_chunks: int, stop: Stop) -> Iterator[Table]:
    (config := folder / "day.json").write_text(json.dumps(CONFIG))
    simulate(original := folder / "shot.h5", N_CHUNKS, shot=0)
    command = [*python_module(), "delta", "run", "--watch", "--ranks=3", f"--config={config}"]
    rows: list[Row] = []
    with (folder / "log").open("w") as log:
        chain = spawn_bound(command, stdout=log, stderr=subprocess.STDOUT)
    try:
        stop.wait(seconds=START_S)
        for shot in range(1, N_SHOTS + 1):
            os.link(original, folder / f"{shot}.h5")
            rows.append({"shot": shot, "first_result_s": _first_result_s(folder, shot, stop)})
            stop.wait(seconds=PAUSE_S)
            rows[-1] |= _held(psutil.Process(chain.pid))
    finally:
        chain.terminate()
        chain.wait()
    seconds = [row["first_result_s"] for row in rows]
    title = (
        f"{N_SHOTS} shots of {N_CHUNKS} chunks through three roles. From a whole file to the first "
        f"result: {median(seconds):.2f} s at the median, {max(seconds):.2f} at most"
    )
    yield Table("day", title, [row for row in rows if row["shot"] < 3 or row["shot"] % 5 == 0])


def _first_result_s(folder: Path, shot: int, stop: Stop) -> float:
    """Returns once the run is complete."""
    since, state = time.time(), folder / "runs" / str(shot) / "state.json"
    while not (state.exists() and b'"complete"' in state.read_bytes()):
        if time.time() - since > PATIENCE_S:
            raise DeltaError(f"shot {shot} did not complete: {(folder / 'log').read_text()[-500:]}")
        stop.wait(seconds=0.2)
    with open_run(folder / "runs", str(shot)) as run:
        return passages(run.ledger)[0].finished - since


def _held(chain: psutil.Process) -> Row:
    """By all its processes together."""
    held = dict.fromkeys(("processes", "threads", "descriptors", "sockets", "memory_MB"), 0)
    for process in chain.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            counts = (
                1,
                process.num_threads(),
                process.num_fds(),
                len(process.net_connections("all")),
            )
            for key, count in zip(held, (*counts, process.memory_info().rss // 10**6), strict=True):
                held[key] += count
    return held
