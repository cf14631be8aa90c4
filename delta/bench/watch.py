"""One run of the real roles, with the CPU time and memory of each of their processes."""

import json
import logging
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from delta.chain.run import role_commands
from delta.chain.supervisor import supervise
from delta.config.hops import hops
from delta.config.loading import ConfigFile
from delta.results.run import Run, open_run
from delta.runtime.stop import Stop

log = logging.getLogger(__name__)

ROLES = ("generator", "middleman", "processor")
# As shares of the shot. CPU time counts from the first look to the last but one, which leaves
# out the start, and the end, when the generator is idle.
LOOKS = (0.1, 0.5, 0.8, 0.96)


class Usage(NamedTuple):
    cpu_s: float
    peak_bytes: int


@dataclass(frozen=True)
class Measured:
    run: Run
    n_stored: int
    wall_s: float  # from the first chunk's arrival to the last one's storing
    stage_ms: dict[str, float]
    cpu_ms: dict[str, float]  # a chunk, by kind of process
    peak_mb: dict[str, float]
    stream_mb: float  # the most that a file engine's folder was seen to hold

    @property
    def chunk_ms(self) -> float:
        return 1e3 * self.wall_s / self.n_stored


class Watcher:
    def __init__(self, streams: Path) -> None:
        self._streams, self.stream_bytes = streams, 0
        self.looks: list[tuple[int, dict[tuple[str, int], Usage]]] = []

    def __call__(self, done: int, total: int) -> None:
        if len(self.looks) < len(LOOKS) and done >= LOOKS[len(self.looks)] * total:
            self.looks.append((done, dict(_usage())))
            self.stream_bytes = max(self.stream_bytes, sum(_sizes(self._streams)))

    def by_kind(self) -> tuple[dict[str, float], dict[str, float]]:
        """CPU in ms a chunk, and the peak memory of one process in MB."""
        (start, first), (stop, last) = self.looks[0], self.looks[-2]
        cpu_ms: dict[str, float] = defaultdict(float)
        peak_mb: dict[str, float] = defaultdict(float)
        for process in sorted(first.keys() & last.keys()):
            used_s = last[process].cpu_s - first[process].cpu_s
            cpu_ms[process[0]] += 1e3 * used_s / max(stop - start, 1)
        for (kind, _), usage in sorted(each for _, look in self.looks for each in look.items()):
            peak_mb[kind] = max(peak_mb[kind], usage.peak_bytes / 1e6)
        return dict(cpu_ms), dict(peak_mb)


@contextmanager
def measure(
    settings: dict[str, Any],
    folder: Path,
    stop: Stop,
    ranks: int | None = None,
    *,
    at_once: bool = False,
    processors_words: Sequence[str] = (),
) -> Iterator[Measured]:
    """The results last until it is left. Unless `at_once`, a stream file is written first."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        storage = {"backend": "null", "path": "runs"} | settings.get("storage", {})
        path = Path(scratch, "config.json")
        path.write_text(json.dumps(settings | {"storage": storage}))
        file, run_id = ConfigFile(path), f"bench-{path.parent.name}"
        watcher = Watcher(Path(scratch, "streams"))
        config = file.load()
        with role_commands(file, config, run_id, ranks) as commands:
            commands["processor"] += processors_words
            if not (at_once or hops(config)[0].is_network):
                supervise({"generator": commands.pop("generator")}, stop, watcher, log.debug)
            supervise(commands, stop, watcher, log.debug)

        with open_run(storage.get("uri") or Path(scratch, "runs"), run_id) as run:
            stored = [entry for entry in run.ledger if entry.timings]
            timings = [timing for entry in stored for timing in entry.timings]
            wall_s = max(t.start + t.seconds for t in timings) - min(t.start for t in timings)
            stage_ms: dict[str, float] = defaultdict(float)
            for timing in timings:
                stage_ms[timing.stage] += 1e3 * timing.seconds / len(stored)
            yield Measured(
                run,
                len(stored),
                wall_s,
                dict(stage_ms),
                *watcher.by_kind(),
                watcher.stream_bytes / 1e6,
            )


def _sizes(folder: Path) -> Iterator[int]:
    for path in folder.rglob("*"):
        with suppress(OSError):  # it has just been deleted
            yield path.stat().st_size


def _usage() -> Iterator[tuple[tuple[str, int], Usage]]:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, OSError):  # it has just ended
            if kind := _kind(process):
                cpu = process.cpu_times()
                yield (kind, process.pid), Usage(cpu.user + cpu.system, _peak_bytes(process))


def _kind(process: psutil.Process) -> str | None:
    words = process.cmdline()
    if "delta.transport.adios.helper" in words:
        return "ADIOS2 helpers"
    if not process.name().startswith("python"):
        return "mongod" if process.name() == "mongod" else None
    if "delta.processor" in words:
        environment = process.environ()
        rank = environment.get("PMI_RANK") or environment.get("OMPI_COMM_WORLD_RANK") or "0"
        return "rank 0" if rank == "0" else "workers"
    return next((role for role in ROLES if f"delta.{role}" in words), None)


def _peak_bytes(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status")
    for line in status.read_text().splitlines() if status.exists() else ():
        if line.startswith("VmHWM:"):
            return int(line.split()[1]) * 1024
    return int(process.memory_info().rss)
