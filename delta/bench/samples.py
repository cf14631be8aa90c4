"""Benchmarks of a run that keeps its samples: storing it, and asking it questions afterwards."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from statistics import median
from typing import Any

import yaml

from delta.bench import kernels
from delta.bench.measurement import measure, processing_s, time_command
from delta.bench.questions import QUESTIONS
from delta.bench.shots import looped_shot
from delta.bench.table import Row, Table
from delta.errors import InputError
from delta.model.formatting import format_bytes
from delta.results.run import open_run, snapshot_of
from delta.runtime.child_processes import python_module
from delta.runtime.machine import find_program, free_bytes
from delta.runtime.stop import Stop

log = logging.getLogger(__name__)

CONFIG = files("delta.examples") / "configs" / "between_shots.yaml"
# A whole run is timed this many times at most, whatever the number of repeats.
MAX_ROUNDS = 3
REANALYSIS_RANKS = (2, 3)
# A chunk takes up to this much of the disk: its samples twice, and its results twice.
CHUNK_BYTES = 11e6
# The source of a longer shot than this only points into a short one, to spare the disk.
MAX_COPIED_CHUNKS = 1000


def light_workload(folder: Path, n_chunks: int) -> dict[str, Any]:
    """Write a shot in `folder`, and return the settings of between_shots.yaml for it."""
    if n_chunks * CHUNK_BYTES > free_bytes(folder):
        raise InputError(
            f"the samples need {format_bytes(n_chunks * CHUNK_BYTES)}: give --dir a larger disk"
        )
    settings: dict[str, Any] = yaml.safe_load(CONFIG.read_text())
    settings["source"] = looped_shot(folder, n_chunks, by_reference=n_chunks > MAX_COPIED_CHUNKS)
    return settings


def between_shots(folder: Path, n_chunks: int, repeats: int, stop: Stop) -> Iterator[Table]:
    """Yield tables of the config's runs with and without samples, of questions, and of ranks."""
    settings = light_workload(folder, n_chunks)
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

        run_id = measured.run.id
        store = Path(snapshot_of(measured.run).store.location)
        title = f"Questions about {n_chunks} chunks: of the whole shot, unless a window is given"
        yield Table("questions", title, list(_ask_questions(store, run_id, repeats, stop)))
        config = {key: value for key, value in settings.items() if key not in ("source", "storage")}
        if reanalyses := list(_reanalyze(store, run_id, config, stop)):
            title = "reanalyze with the same analyses; s are for the command, and ms for a chunk"
            yield Table("reanalyze", title, reanalyses)


def _ask_questions(store: Path, run_id: str, repeats: int, stop: Stop) -> Iterator[Row]:
    for question in QUESTIONS:
        log.info("asking for %s", question)
        arguments = ["delta.bench.questions", question, str(store), run_id, str(repeats)]
        seconds, lines = time_command("question", [*python_module(), *arguments], stop)
        yield {"question": question, "s": seconds} | json.loads(lines[-1])


def _reanalyze(store: Path, run_id: str, config: dict[str, Any], stop: Stop) -> Iterator[Row]:
    """Yield a row for each number of ranks. Each new run is deleted once it is measured."""
    mpiexec = find_program("mpiexec")
    if mpiexec is None:
        log.warning("mpiexec is not installed, so reanalyze is left out")
        return
    path = store.parent / "again.json"
    path.write_text(json.dumps(config))
    arguments = ["delta", "reanalyze", str(store), run_id, f"--config={path}", "--run-id=again"]
    first_ms = None
    for n_ranks in REANALYSIS_RANKS:
        log.info("measuring reanalyze on %d ranks", n_ranks)
        command = [mpiexec, "-n", str(n_ranks), *python_module(), *arguments]
        seconds, _ = time_command("reanalysis", command, stop)
        with open_run(store, "again") as run:
            n_stored = run.counts["stored"]
            ms = 1e3 * processing_s(run) / n_stored
        shutil.rmtree(store / "again")
        first_ms = first_ms or ms
        yield {"ranks": n_ranks, "stored": n_stored, "s": seconds, "ms": ms, "gain": first_ms / ms}
