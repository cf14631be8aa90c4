"""Benchmarks of whole runs on this machine, by scenario, ranks, store and size of shot."""

import logging
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from delta.bench import kernels
from delta.bench.agreement import require_agreement
from delta.bench.baseline import baseline
from delta.bench.disk import disk_rate
from delta.bench.measurement import Measurement, measure
from delta.bench.mongod import storage_settings
from delta.bench.samples import CONFIG as BETWEEN_SHOTS
from delta.bench.samples import light_workload
from delta.bench.shots import looped_shot, noise_shot
from delta.bench.table import Row, Table
from delta.bench.timed_checksums import total_seconds
from delta.config.settings import Config
from delta.errors import InputError
from delta.model.formatting import format_bytes
from delta.registry.engines import BUILT_IN_ENGINE
from delta.results.run import Run
from delta.runtime.machine import free_bytes, usable_cores
from delta.runtime.stop import Stop
from delta.sources import open_source

log = logging.getLogger(__name__)

# These are the sizes of one chunk's samples and of its default results.
SAMPLES_MB = 3.84
RESULTS_MB = 95.1
# With a small spool the generator works for as long as the others, and can be measured with them.
THREE_ROLES: dict[str, Any] = {"relay": {}, "spool": {"max_gb": 0.1}}
SCENARIOS: dict[str, dict[str, Any]] = {
    "file": {"transport": {"engine": "BP5"}},
    "two roles": {},
    "three roles": THREE_ROLES,
    "three roles, encrypted": THREE_ROLES
    | {hop: {"secret_file": "../secret"} for hop in ("transport", "relay")},
    "three roles, TCP": THREE_ROLES
    | {hop: {"engine": BUILT_IN_ENGINE} for hop in ("transport", "relay")},
}


@dataclass(frozen=True)
class ChainBench:
    """The benchmarks that run the real roles. Each public method is one part of `bench`.

    "The paper's workload" is the four default quantities of all pairs of 192 ECEI channels.

    Attributes
    ----------
    folder
        An empty folder on the disk to be measured.
    n_chunks
        The number of chunks in a shot. The slower parts use a fraction of it.
    repeats
        The number of times that the baseline is timed.
    stop
        Ends a benchmark early when it is set.
    """

    folder: Path
    n_chunks: int
    repeats: int
    stop: Stop

    def chain(self) -> Iterator[Table]:
        """Yield a table of each scenario's speed against the baseline, and one of its usage."""
        source = looped_shot(self.folder, self.n_chunks)
        rows = []
        usage = []
        secret = self.folder / "secret"
        secret.write_text(secrets.token_hex(32))
        secret.chmod(0o600)
        for scenario, settings in SCENARIOS.items():
            before_ms = kernels.time_baseline_ms(self.repeats)
            measured = self._measure(scenario, source=source, **settings)
            baseline_ms = (before_ms + kernels.time_baseline_ms(self.repeats)) / 2
            rows.append(
                {"scenario": scenario, **_rate_columns(measured), "baseline_ms": baseline_ms}
                | {"speedup": baseline_ms / measured.chunk_ms, **_stage_columns(measured)}
            )
            usage += _usage_rows(scenario, measured)
        title = "The paper's workload into the null store, in ms a chunk; the file is written first"
        yield Table("chain", title, rows)
        yield Table("usage", "CPU time a chunk, and the peak memory of one process", usage)

    def ranks(self) -> Iterator[Table]:
        """Yield a table of the speed by number of ranks, with arrays in shared memory or by MPI."""
        source = looped_shot(self.folder, max(self.n_chunks // 5, 10))
        rows = []
        for arrays in ("auto", "mpi"):
            for n_workers in kernels.powers_of_two_to(usable_cores()):
                n_ranks = n_workers + 1  # Rank 0 is not a worker.
                measured = self._measure(
                    f"{n_ranks} ranks", n_ranks, source=source, processor={"arrays": arrays}
                )
                row = {"ranks": n_ranks, "arrays": arrays, **_rate_columns(measured)}
                row.update(_stage_columns(measured), rank_0_cpu_ms=measured.cpu_ms.get("rank 0"))
                rows.append(row)
        title = "Two roles into the null store, in ms a chunk; MPI stays within this node"
        yield Table("ranks", title, rows)

    def stores(self) -> Iterator[Table]:
        """Yield a table of each store's speed against the disk's own rate."""
        n_chunks = max(self.n_chunks // 5, 10)
        self._require_room(n_chunks)
        source = looped_shot(self.folder, n_chunks)
        rows = []
        with ExitStack() as stack:
            for name, storage in storage_settings(self.folder, stack).items():
                log.info("measuring the disk, and the store %s", name)
                disk_mb_s = None
                if name != "null":
                    disk_mb_s = disk_rate(self.folder, n_chunks * RESULTS_MB)
                settings = {"source": source, "storage": storage} | SCENARIOS["file"]
                with measure(settings, self.folder, self.stop) as measured:
                    row = {"store": name, **_rate_columns(measured), **_stage_columns(measured)}
                    if disk_mb_s:
                        mb_s = 1e3 * RESULTS_MB / measured.chunk_ms
                        row.update(results_MB_s=mb_s, disk_MB_s=disk_mb_s, of_disk=mb_s / disk_mb_s)
                        _verify_last_chunk(name, measured.run, source)
                    rows.append(row)
        title = "From a file, beside the disk's own synced writes; ms are for a chunk"
        yield Table("stores", title, rows)

    def checksums(self) -> Iterator[Table]:
        """Yield a table of the share of a run that goes into checksums, in all roles together.

        They are timed inside the run. Two runs would differ by more than the checksums take.
        """
        n_paper_chunks = max(self.n_chunks // 5, 10)
        self._require_room(n_paper_chunks)
        example = light_workload(self.folder, self.n_chunks)
        paper = {"source": looped_shot(self.folder, n_paper_chunks)}
        local = {"storage": {"backend": "local"}}
        with ExitStack() as stack:
            stores = storage_settings(self.folder, stack)
            del stores["null"]
            cases = {
                (workload, store): settings | {"storage": storage}
                for workload, settings in ((BETWEEN_SHOTS.name, example), ("the paper's", paper))
                for store, storage in stores.items()
            }
            cases[BETWEEN_SHOTS.name, "local, three roles"] = example | local | THREE_ROLES
            rows = [
                {"workload": workload, "store": store, **self._checksum_columns(settings)}
                for (workload, store), settings in cases.items()
            ]
        title = "The checksums' CPU time, as a share of the cores' time and of the CPU time used"
        yield Table("checksums", f"{title}; ms are for a chunk", rows)

    def scale(self) -> Iterator[Table]:
        """Yield a table of speed and peak memory with ten times the chunks, and the pairs."""
        n_noise_chunks = max(self.n_chunks // 10, 10)
        sources = {}
        for n in (self.n_chunks, 10 * self.n_chunks):
            sources[f"{n} chunks"] = looped_shot(self.folder, n, by_reference=True)
        for n in (kernels.N_CHANNELS, kernels.MANY_CHANNELS):
            sources[f"{n} channels"] = noise_shot(self.folder, n, n_noise_chunks)
        rows = []
        for case, source in sources.items():
            measured = self._measure(case, source=source, **THREE_ROLES)
            peaks = {f"{kind.replace(' ', '_')}_MB": mb for kind, mb in measured.peak_mb.items()}
            rows.append(
                {"case": case, "stored": measured.n_stored, "ms": measured.chunk_ms, **peaks}
            )
        yield Table("scale", "Three roles into the null store: ms a chunk, and peak memory", rows)

    def _measure(self, case: str, ranks: int | None = None, **settings: Any) -> Measurement:
        """Measure one run with these config settings. The run itself is deleted on return."""
        log.info("measuring %s", case)
        with measure(settings, self.folder, self.stop, ranks) as measured:
            return measured

    def _checksum_columns(self, settings: dict[str, Any]) -> Row:
        """Measure one run with these config settings, and return what its checksums took."""
        log.info("measuring the checksums, with the store %s", settings["storage"]["backend"])
        with (
            tempfile.TemporaryDirectory(dir=self.folder) as times,
            measure(settings, self.folder, self.stop, checksum_times=Path(times)) as measured,
        ):
            checksum_ms, read_ms = (1e3 * s / measured.n_stored for s in total_seconds(Path(times)))
        added_ms = checksum_ms / usable_cores()
        cpu_ms = sum(measured.cpu_ms.values())
        return {
            "stored": measured.n_stored,
            "ms": measured.chunk_ms,
            "cpu_ms": cpu_ms,
            "checksum_ms": checksum_ms,
            "of_time_%": 100 * added_ms / measured.chunk_ms,
            "of_cpu_%": 100 * checksum_ms / cpu_ms if cpu_ms else None,
            # The generator reads the source once before the run's time begins, on one core.
            "first_read_ms": read_ms,
            "with_read_%": 100 * (added_ms + read_ms) / (measured.chunk_ms + read_ms),
        }

    def _require_room(self, n_chunks: int) -> None:
        """Raise InputError unless the disk holds this many chunks of the paper's workload."""
        needed_bytes = 2.5 * n_chunks * RESULTS_MB * 1e6
        if needed_bytes > free_bytes(self.folder):
            raise InputError(
                f"the stores need {format_bytes(needed_bytes)}: give --dir a larger disk"
            )


def _rate_columns(measured: Measurement) -> Row:
    return {
        "stored": measured.n_stored,
        "wall_s": measured.wall_s,
        "ms": measured.chunk_ms,
        "samples_MB_s": 1e3 * SAMPLES_MB / measured.chunk_ms,
    }


def _stage_columns(measured: Measurement) -> Row:
    return {f"{stage}_ms": ms for stage, ms in measured.stage_ms.items() if stage != "queue"}


def _usage_rows(scenario: str, measured: Measurement) -> list[Row]:
    return [
        {"scenario": scenario, "process": kind, "cpu_ms": cpu_ms, "peak_MB": measured.peak_mb[kind]}
        for kind, cpu_ms in measured.cpu_ms.items()
    ]


def _verify_last_chunk(store: str, run: Run, source: dict[str, Any]) -> None:
    """Raise DeltaError unless the last chunk's coherence and phase agree with the baseline.

    These two do not depend on normalisation, so the baseline can take the raw counts.
    """
    with open_source(msgspec.convert({"source": source}, Config)) as opened:
        *_, last = opened.header.timebase.chunks()
        counts = opened.read(last).astype(np.float32)
    with np.errstate(divide="ignore", invalid="ignore"):  # One simulated channel is stuck.
        expected = baseline(counts - counts.mean(axis=1, keepdims=True), kernels.FS, kernels.NFFT)
    good = ~run.channels.bad[-1].to_numpy()
    rows = np.outer(good, good)[np.triu_indices(len(good))]
    stored = {name: run[name][-1].to_numpy()[rows] for name in ("coherence", "cross_phase")}
    require_agreement(store, stored, {name: values[rows] for name, values in expected.items()})
