"""The part `finding` of `bench`: how long the search for modes and events takes in a long shot."""

import logging
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from statistics import median

from delta.bench.hard_runs import hard_run
from delta.bench.table import Row, Table
from delta.bench.validation.parts import ShotScore, judge_run, tabulate
from delta.errors import InputError
from delta.model.formatting import format_bytes
from delta.results.events import find_events
from delta.results.modes.search import find_modes
from delta.results.run import snapshot_of
from delta.runtime.machine import free_bytes
from delta.runtime.stop import Stop
from delta.sources.kstar.hard_shots.family import draw_shot
from delta.sources.kstar.hard_shots.truth import HardShot

log = logging.getLogger(__name__)

ROUNDS = 3
CHUNK_BYTES = 9e6  # A chunk takes up to this much of the disk, in the shot's file and in the store.
WANTED_KINDS = {"tearing", "chirp", "precursor", "sawtooth", "elm"}


def time_finding(folder: Path, n_chunks: int, stop: Stop) -> Iterator[Table]:
    """Yield a table of the searches' times, and tables of how right they are in that shot."""
    if n_chunks * CHUNK_BYTES > free_bytes(folder):
        raise InputError(
            f"the shot needs {format_bytes(n_chunks * CHUNK_BYTES)}: give --dir a larger disk"
        )
    truth = busy_shot(n_chunks)
    log.info("simulating and storing %d chunks", n_chunks)
    with hard_run(truth, folder, report=stop.checking(lambda _done, _total: None)) as run:
        rows: list[Row] = []
        # These search anew each time, whereas `run.modes` and `run.events` keep their answers.
        for name, search in (("modes", find_modes), ("events", find_events)):
            wall_s, cpu_s = [], []
            for _ in range(ROUNDS):
                stop.check()
                wall_start, cpu_start = time.perf_counter(), time.process_time()
                search(snapshot_of(run))
                wall_s.append(time.perf_counter() - wall_start)
                cpu_s.append(time.process_time() - cpu_start)
            rows.append(
                {"search": name, "first_s": wall_s[0], "s": median(wall_s), "cpu_s": median(cpu_s)}
            )
        totals = {key: sum(row[key] for row in rows) for key in ("first_s", "s", "cpu_s")}
        title = f"Searching {n_chunks} chunks of seed {truth.seed}; the first also reads the disk"
        yield Table("finding", title, [*rows, {"search": "both"} | totals])
        for table in tabulate([ShotScore(truth, judge_run(run, truth), [])]):
            if table.key in ("found", "false_alarms"):
                yield Table(f"finding_{table.key}", table.title, table.rows)


def busy_shot(n_chunks: int) -> HardShot:
    """Return the first member of the family that has every one of `WANTED_KINDS`."""
    shots = (draw_shot(seed, n_chunks) for seed in count())
    return next(
        shot
        for shot in shots
        if {each.kind for each in shot.modes} | {each.kind for each in shot.crashes} >= WANTED_KINDS
    )
