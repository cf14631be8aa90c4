"""The questions that `bench samples` asks of a stored run, each in a process of its own.

When run as a program, this module asks one of them, and prints its times and memory as JSON. A new
process has no cache from an earlier question, and its peak memory belongs to this one alone.
"""

import json
import os
import runpy
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from delta.bench.measurement import peak_bytes
from delta.bench.table import Row
from delta.config.section import Interval
from delta.results.run import Run, open_run, snapshot_of
from delta.runtime.status_channel import announce
from delta.runtime.status_events import Ready
from delta.sources.kstar.simulator import FS

WINDOW_S = 0.01
BAND_HZ = (25e3, 70e3)
CHANNEL = "0705"  # No stored analysis has this channel as its reference.
N_FRAMES = 150
SAMPLES_PER_FRAME = 10
MOVIE_START_S = 0.0385  # The movie crosses the edge of a chunk.
MOVIE_END_S = MOVIE_START_S + N_FRAMES * SAMPLES_PER_FRAME / FS
# Windows are this far apart, as a share of the shot, so that no two lie alike on their chunks.
WINDOW_STRIDE = 0.381966

# Each of these gets a window of `WINDOW_S`, which is another one each time that it is asked.
OF_A_WINDOW: dict[str, Callable[[Run, Interval], Any]] = {
    "power_map, 10 ms": lambda run, window: run.power_map(window, BAND_HZ),
    "coherence_map, 10 ms": lambda run, window: run.coherence_map(window, BAND_HZ),
    "velocity_map, 10 ms": lambda run, window: run.velocity_map(window, BAND_HZ),
    "images, 10 ms": lambda run, window: run.images(CHANNEL, window, BAND_HZ),
}
# Each of these is asked once.
OF_THE_SHOT: dict[str, Callable[[Run], Any]] = {
    "spectrogram, one channel": lambda run: run.spectrogram(CHANNEL),
    "signal, one channel": lambda run: run.signal(channels=CHANNEL),
    "images": lambda run: run.images(CHANNEL, band_hz=BAND_HZ),
    "average, all pairs": lambda run: run.average(pairs="all"),
}
# These are the arguments of commands, without the run. Their output is the last.
COMMANDS = {
    f"plot, a GIF of {N_FRAMES} frames": (
        f"plot --view movie --time-s {MOVIE_START_S} {MOVIE_END_S:g} --every {SAMPLES_PER_FRAME} "
        "--out movie.gif"
    ),
    "export, a row's samples": "export --analysis samples --channels 1201-1208 --out row.mat",
}
QUESTIONS = (*OF_A_WINDOW, *OF_THE_SHOT, *COMMANDS)


def ask(question: str, store: Path, run_id: str, repeats: int) -> Row:
    """Ask a question, and return its time in s and this process's memory in MB.

    For a window, `s` is the median over `repeats` windows, and `first_s` is the time of one before
    those, which also imports what it needs. A command is not timed here, since its start counts.
    """
    if question in COMMANDS:
        command, *options, output = COMMANDS[question].split()
        path = store.parent / output
        sys.argv[1:] = [command, str(store), run_id, *options, str(path)]
        with suppress(SystemExit):
            runpy.run_module("delta", run_name="__main__")
        n_bytes = path.stat().st_size  # This raises an error if the command has failed.
        path.unlink()
        return {"file_MB": n_bytes / 1e6, "beyond_result_MB": peak_bytes(psutil.Process()) / 1e6}

    with open_run(store, run_id) as run:
        if question in OF_A_WINDOW:
            calls = [(OF_A_WINDOW[question], run, each) for each in _windows(run, 1 + repeats)]
            (first_s, n_bytes), *later = (_time(*call) for call in calls)
            row = {"s": median(seconds for seconds, _ in later), "first_s": first_s}
        else:
            run.power_map(_windows(run, 1)[0])  # This loads the lazy imports.
            seconds, n_bytes = _time(OF_THE_SHOT[question], run)
            row = {"s": seconds}
    beyond_bytes = peak_bytes(psutil.Process()) - n_bytes
    return row | {"result_MB": n_bytes / 1e6, "beyond_result_MB": beyond_bytes / 1e6}


def _windows(run: Run, count: int) -> list[Interval]:
    """Return windows that are spread over the plasma, which begins at time 0."""
    _, end_s = snapshot_of(run).timebase.extent_s
    starts_s = [(i + 1) * WINDOW_STRIDE % 1 * (end_s - WINDOW_S) for i in range(count)]
    return [(start_s, start_s + WINDOW_S) for start_s in starts_s]


def _time(question: Callable[..., Any], *arguments: object) -> tuple[float, int]:
    """Return the time of a call in s, and the bytes of its result with their coordinates."""
    start = time.perf_counter()
    result = question(*arguments)
    seconds = time.perf_counter() - start
    dataset = result if hasattr(result, "data_vars") else result.to_dataset()
    return seconds, dataset.nbytes


if __name__ == "__main__":
    announce(Ready(os.getpid()))  # From now on, the benchmark passes a stop signal on.
    print(json.dumps(ask(sys.argv[1], Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]))))
