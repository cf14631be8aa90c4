"""The measurement of one run of the real roles: its times, and each process's CPU and memory."""

import json
import logging
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from delta.bench.timed_checksums import with_timed_checksums
from delta.chain.run import role_commands
from delta.chain.supervisor import supervise
from delta.config.hops import hops
from delta.config.loading import ConfigFile
from delta.errors import DeltaError
from delta.results.run import Run, open_run
from delta.runtime.stop import Stop

log = logging.getLogger(__name__)

ROLES = ("generator", "middleman", "processor")
# A snapshot is taken when each of these fractions of the shot is done. CPU time counts from the
# first to the last but one. That leaves out the start, and the end, when the generator is idle.
SNAPSHOT_FRACTIONS = (0.1, 0.5, 0.8, 0.96)


class Usage(NamedTuple):
    """A process's CPU time and peak resident memory since it started."""

    cpu_s: float
    peak_bytes: int


@dataclass(frozen=True)
class Measurement:
    """What was measured of one run.

    Attributes
    ----------
    run
        The stored run, which is open only inside the `with` block of `measure`.
    n_stored
        The number of chunks that were processed and stored.
    wall_s
        The time from the first chunk's arrival until the last one was stored.
    stage_ms
        The mean time per chunk in each stage of the processor.
    cpu_ms
        The CPU time per chunk, summed over the processes of each kind.
    peak_mb
        The peak memory of the largest process of each kind.
    stream_mb
        The most that a file engine's folder was seen to hold.
    """

    run: Run
    n_stored: int
    wall_s: float
    stage_ms: dict[str, float]
    cpu_ms: dict[str, float]
    peak_mb: dict[str, float]
    stream_mb: float

    @property
    def chunk_ms(self) -> float:
        """The wall time per chunk."""
        return 1e3 * self.wall_s / self.n_stored


class UsageSampler:
    """A progress callback that takes snapshots of the child processes' usage during a run.

    Attributes
    ----------
    snapshots
        For each snapshot, the number of chunks done and the usage by (kind of process, pid).
    stream_bytes
        The largest size of the file engines' folder at any snapshot.
    """

    def __init__(self, stream_folder: Path) -> None:
        self._stream_folder = stream_folder
        self.stream_bytes = 0
        self.snapshots: list[tuple[int, dict[tuple[str, int], Usage]]] = []

    def __call__(self, done: int, total: int) -> None:
        """Take a snapshot if `done` chunks of `total` reach the next fraction that is due."""
        n_taken = len(self.snapshots)
        if n_taken < len(SNAPSHOT_FRACTIONS) and done >= SNAPSHOT_FRACTIONS[n_taken] * total:
            self.snapshots.append((done, dict(_children_usage())))
            self.stream_bytes = max(self.stream_bytes, sum(_file_sizes(self._stream_folder)))

    def by_kind(self) -> tuple[dict[str, float], dict[str, float]]:
        """Return the CPU ms per chunk and one process's peak MB, each by kind of process."""
        start, first = self.snapshots[0]
        stop, last = self.snapshots[-2]
        cpu_ms: dict[str, float] = defaultdict(float)
        peak_mb: dict[str, float] = defaultdict(float)
        for process in sorted(first.keys() & last.keys()):
            used_s = last[process].cpu_s - first[process].cpu_s
            cpu_ms[process[0]] += 1e3 * used_s / max(stop - start, 1)
        seen = [item for _, usages in self.snapshots for item in usages.items()]
        for (kind, _), usage in sorted(seen):
            peak_mb[kind] = max(peak_mb[kind], usage.peak_bytes / 1e6)
        return dict(cpu_ms), dict(peak_mb)


@contextmanager
def measure(
    settings: dict[str, Any],
    folder: Path,
    stop: Stop,
    ranks: int | None = None,
    *,
    concurrent: bool = False,
    processor_args: Sequence[str] = (),
    checksum_times: Path | None = None,
) -> Iterator[Measurement]:
    """Run the roles to the end of a shot, and yield what was measured.

    The run's files are deleted when the `with` block ends.

    Parameters
    ----------
    settings
        The contents of a config. The store is the null store unless they name another.
    folder
        Where to make the run's temporary folder.
    stop
        Ends the run early when it is set.
    ranks
        The processor's number of MPI ranks, or None for the default.
    concurrent
        Whether all roles run together even with a file engine. By default the generator writes
        the whole stream file first.
    processor_args
        Further command-line arguments for the processor.
    checksum_times
        A folder in which each process is to keep the CPU time of its checksums, if any.
    """
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        storage = {"backend": "null", "path": "runs"} | settings.get("storage", {})
        path = Path(scratch, "config.json")
        path.write_text(json.dumps(settings | {"storage": storage}))
        file = ConfigFile(path)
        run_id = f"bench-{path.parent.name}"
        sampler = UsageSampler(Path(scratch, "streams"))
        config = file.load()
        with role_commands(file, config, run_id, ranks) as commands:
            if processor_args:
                commands["processor"] += processor_args
            if checksum_times:
                for role, command in commands.items():
                    commands[role] = with_timed_checksums(command, checksum_times)
            if not (concurrent or hops(config)[0].is_network):
                supervise({"generator": commands.pop("generator")}, stop, sampler, log.debug)
            supervise(commands, stop, sampler, log.debug)

        with open_run(storage.get("uri") or Path(scratch, "runs"), run_id) as run:
            stored = [entry for entry in run.ledger if entry.timings]
            timings = [timing for entry in stored for timing in entry.timings]
            wall_s = processing_s(run)
            stage_ms: dict[str, float] = defaultdict(float)
            for timing in timings:
                stage_ms[timing.stage] += 1e3 * timing.seconds / len(stored)
            cpu_ms, peak_mb = sampler.by_kind()
            stream_mb = sampler.stream_bytes / 1e6
            yield Measurement(run, len(stored), wall_s, dict(stage_ms), cpu_ms, peak_mb, stream_mb)


def processing_s(run: Run) -> float:
    """Return the time from the start of the work on a run's first chunk to the end of the last."""
    timings = [timing for entry in run.ledger for timing in entry.timings]
    return max(t.start + t.seconds for t in timings) - min(t.start for t in timings)


def time_command(name: str, command: list[str], stop: Stop) -> tuple[float, list[str]]:
    """Run a command, and return its time in s and its lines of output. A failure logs those."""
    lines: list[str] = []
    start = time.perf_counter()
    try:
        supervise({name: command}, stop, lambda _done, _total: None, lines.append)
    except DeltaError:
        stop.check()
        log.error("%s", "\n".join(lines))
        raise
    return time.perf_counter() - start, lines


def _file_sizes(folder: Path) -> Iterator[int]:
    for path in folder.rglob("*"):
        with suppress(OSError):  # The file may have just been deleted.
            yield path.stat().st_size


def _children_usage() -> Iterator[tuple[tuple[str, int], Usage]]:
    """Yield ((kind, pid), usage) for each descendant process of a known kind."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error, OSError):  # The process may have just ended.
            if kind := _process_kind(process):
                cpu = process.cpu_times()
                yield (kind, process.pid), Usage(cpu.user + cpu.system, peak_bytes(process))


def _process_kind(process: psutil.Process) -> str | None:
    """Return the label under which a process is reported, or None if it is not reported."""
    arguments = process.cmdline()
    if "delta.transport.adios.helper" in arguments:
        return "ADIOS2 helpers"
    if not process.name().startswith("python"):
        return "mongod" if process.name() == "mongod" else None
    if "delta.processor" in arguments:
        environment = process.environ()
        rank = environment.get("PMI_RANK") or environment.get("OMPI_COMM_WORLD_RANK") or "0"
        return "rank 0" if rank == "0" else "workers"
    return next((role for role in ROLES if f"delta.{role}" in arguments), None)


def peak_bytes(process: psutil.Process) -> int:
    """Return a process's peak resident memory, or its present one where /proc does not tell."""
    status = Path(f"/proc/{process.pid}/status")
    if status.exists():
        for line in status.read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return int(process.memory_info().rss)
