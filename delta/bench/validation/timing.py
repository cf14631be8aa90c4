"""The part `finding` of `bench`: how long the search for modes and events takes in a long shot."""

import logging
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from delta.bench.hard_runs import hard_run, store_shot
from delta.bench.table import Row, Table
from delta.bench.validation.parts import ShotScore, judge_run, tabulate
from delta.errors import InputError
from delta.model.formatting import format_bytes
from delta.results.events import find_events
from delta.results.modes.search import find_modes
from delta.results.parallel import without_progress
from delta.results.run import Run, snapshot_of
from delta.results.search_processes import search_processes
from delta.runtime.machine import free_bytes
from delta.runtime.stop import Stop
from delta.sources.kstar.hard_shots.family import draw_shot
from delta.sources.kstar.hard_shots.truth import HardShot
from delta.sources.kstar.simulator import simulate

log = logging.getLogger(__name__)

ROUNDS = 3
CHUNK_BYTES = 9e6  # A chunk takes up to this much of the disk, in the shot's file and in the store.
WANTED_KINDS = {"tearing", "chirp", "precursor", "sawtooth", "elm"}


def time_finding(folder: Path, n_chunks: int, stop: Stop) -> Iterator[Table]:
    """Yield a table of the searches' times, and tables of how right they are in the hard shot."""
    if n_chunks * CHUNK_BYTES > free_bytes(folder):
        raise InputError(
            f"the shot needs {format_bytes(n_chunks * CHUNK_BYTES)}: give --dir a larger disk"
        )
    log.info("simulating and storing two shots of %d chunks", n_chunks)
    with TemporaryDirectory(dir=folder) as scratch, _plain_run(Path(scratch), n_chunks) as run:
        rows = [_time_searches("plain", run, stop)]
    truth = busy_shot(n_chunks)
    with hard_run(truth, folder, report=stop.checking(lambda _done, _total: None)) as run:
        rows.append(_time_searches(f"hard, seed {truth.seed}", run, stop))
        title = f"Searching {n_chunks} chunks; the first search also reads the disk"
        yield Table("finding", title, rows)
        for table in tabulate([ShotScore(truth, judge_run(run, truth), [])]):
            if table.key in ("found", "false_alarms"):
                yield Table(f"finding_{table.key}", table.title, table.rows)


def _plain_run(folder: Path, n_chunks: int) -> Run:
    """Return a run of the shot that `simulate` writes by default."""
    simulate(folder / "shot.h5", n_chunks)
    return store_shot(folder / "shot.h5", folder)


def _time_searches(name: str, run: Run, stop: Stop) -> Row:
    """Search a run as the processor does when it ends, whatever is stored with it."""
    modes_s, both_s = [], []
    for _ in range(ROUNDS):
        stop.check()
        snapshot = snapshot_of(run)
        started = time.perf_counter()
        with search_processes(snapshot), without_progress():
            modes = find_modes(snapshot).modes
            modes_s.append(time.perf_counter() - started)
            events = find_events(snapshot).events
        both_s.append(time.perf_counter() - started)
    row: Row = {"shot": name, "modes": len(modes), "events": len(events)}
    return row | {"modes_s": median(modes_s), "both_s": median(both_s), "first_s": both_s[0]}


def busy_shot(n_chunks: int) -> HardShot:
    """Return the first member of the family that has every one of `WANTED_KINDS`."""
    shots = (draw_shot(seed, n_chunks) for seed in count())
    return next(
        shot
        for shot in shots
        if {each.kind for each in shot.modes} | {each.kind for each in shot.crashes} >= WANTED_KINDS
    )
