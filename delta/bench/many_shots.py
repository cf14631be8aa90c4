"""The `day` benchmark, which feeds many shots to `run --watch`.

It shows how soon each shot's first result is stored, and whether the roles leak resources.
"""

import json
import os
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from delta.bench.table import Row, Table
from delta.errors import DeltaError
from delta.results.run import open_run
from delta.results.throughput import chunk_times
from delta.runtime.child_processes import python_module, spawn_bound
from delta.runtime.stop import Stop
from delta.sources.kstar.simulator import simulate

N_SHOTS = 30
N_CHUNKS = 10
STARTUP_S = 8.0
PAUSE_S = 1.5
SHOT_TIMEOUT_S = 120.0
CONFIG = {
    "source": {"kind": "kstar_ecei", "path": "{shot}.h5"},
    "relay": {},
    "analysis": [{"kind": "cross_spectrum", "ref": "1201-1208"}],
}


def many_shots(folder: Path, _n_chunks: int, stop: Stop) -> Iterator[Table]:
    """Yield a table of the time to a first result, and the resources in use, shot after shot."""
    config = folder / "day.json"
    config.write_text(json.dumps(CONFIG))
    original = folder / "shot.h5"
    simulate(original, N_CHUNKS, shot=0)
    command = [*python_module(), "delta", "run", "--watch", "--ranks=3", f"--config={config}"]
    rows: list[Row] = []
    with (folder / "log").open("w") as log:
        chain = spawn_bound(command, stdout=log, stderr=subprocess.STDOUT)
    try:
        stop.wait(seconds=STARTUP_S)
        for shot in range(1, N_SHOTS + 1):
            os.link(original, folder / f"{shot}.h5")
            first_result_s = _time_to_first_result_s(folder, shot, stop)
            stop.wait(seconds=PAUSE_S)
            resources = _resources_in_use(psutil.Process(chain.pid))
            rows.append({"shot": shot, "first_result_s": first_result_s, **resources})
    finally:
        chain.terminate()
        chain.wait()
    seconds = [row["first_result_s"] for row in rows]
    title = (
        f"{N_SHOTS} shots of {N_CHUNKS} chunks through three roles. From a whole file to the first "
        f"result: {median(seconds):.2f} s at the median, {max(seconds):.2f} at most"
    )
    yield Table("day", title, [row for row in rows if row["shot"] < 3 or row["shot"] % 5 == 0])


def _time_to_first_result_s(folder: Path, shot: int, stop: Stop) -> float:
    """Wait for a shot's run to complete, and return the time from this call to its first result."""
    started = time.time()
    state = folder / "runs" / str(shot) / "state.json"
    while not (state.exists() and b'"complete"' in state.read_bytes()):
        if time.time() - started > SHOT_TIMEOUT_S:
            raise DeltaError(f"shot {shot} did not complete: {(folder / 'log').read_text()[-500:]}")
        stop.wait(seconds=0.2)
    with open_run(folder / "runs", str(shot)) as run:
        return chunk_times(run.ledger)[0].finished - started


def _resources_in_use(chain: psutil.Process) -> Row:
    """Return the totals of processes, threads, files, sockets and memory below `chain`."""
    totals: Counter[str] = Counter()
    for process in chain.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            totals.update(
                processes=1,
                threads=process.num_threads(),
                descriptors=process.num_fds(),
                sockets=len(process.net_connections("all")),
                memory_MB=process.memory_info().rss // 10**6,
            )
    return totals
