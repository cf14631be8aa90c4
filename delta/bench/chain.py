"""The real roles on this machine: the paper's scenarios, ranks, stores, and larger shots."""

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
from delta.bench.mongod import Mongod
from delta.bench.shots import looped_shot, noise_shot
from delta.bench.table import Row, Table
from delta.bench.watch import Measured, measure
from delta.chain.run import free_port
from delta.config.settings import Config
from delta.errors import InputError
from delta.model.formatting import format_bytes
from delta.results.run import Run
from delta.runtime.machine import find_program, free_bytes, usable_cores
from delta.runtime.stop import Stop
from delta.sources import open_source

log = logging.getLogger(__name__)

SAMPLES_MB, RESULTS_MB = 3.84, 95.1  # of a chunk
# With a small spool the generator works for as long as the others, and can be measured with them.
THREE_ROLES: dict[str, Any] = {"relay": {}, "spool": {"max_gb": 0.1}}
SCENARIOS: dict[str, dict[str, Any]] = {
    "file": {"transport": {"engine": "BP5"}},
    "two roles": {},
    "three roles": THREE_ROLES,
    "three roles, encrypted": THREE_ROLES
    | {hop: {"secret_file": "../secret"} for hop in ("transport", "relay")},
}


@dataclass(frozen=True)
class ChainBench:
    folder: Path
    n_chunks: int
    repeats: int
    stop: Stop

    def chain(self) -> Iterator[Table]:
        source, rows, usage = looped_shot(self.folder, self.n_chunks), [], []
        (secret := self.folder / "secret").write_text(secrets.token_hex(32))
        secret.chmod(0o600)
        for scenario, settings in SCENARIOS.items():
            before = kernels.baseline_ms(self.repeats)
            measured = self._measure(scenario, source=source, **settings)
            baseline_ms = (before + kernels.baseline_ms(self.repeats)) / 2
            rows.append(
                {"scenario": scenario, **_pace(measured), "baseline_ms": baseline_ms}
                | {"speedup": baseline_ms / measured.chunk_ms, **_stages(measured)}
            )
            usage += _usage({"scenario": scenario}, measured)
        yield Table(
            "chain",
            "The paper's workload into the null store, in ms a chunk; the file is written first",
            rows,
        )
        yield Table("usage", "CPU time a chunk, and the peak memory of one process", usage)

    def ranks(self) -> Iterator[Table]:
        source, rows = looped_shot(self.folder, max(self.n_chunks // 5, 10)), []
        for arrays in ("auto", "mpi"):
            for n in (workers + 1 for workers in kernels.doublings(usable_cores())):
                measured = self._measure(
                    f"{n} ranks", n, source=source, processor={"arrays": arrays}
                )
                rows.append(
                    {"ranks": n, "arrays": arrays, **_pace(measured), **_stages(measured)}
                    | {"rank_0_cpu_ms": measured.cpu_ms.get("rank 0")}
                )
        yield Table(
            "ranks",
            "Two roles into the null store, in ms a chunk; MPI stays within this node",
            rows,
        )

    def stores(self) -> Iterator[Table]:
        n_chunks = max(self.n_chunks // 5, 10)
        needed = 2.5 * n_chunks * RESULTS_MB * 1e6
        if needed > free_bytes(self.folder):
            raise InputError(f"the stores need {format_bytes(needed)}: give --dir a larger disk")
        source, rows = looped_shot(self.folder, n_chunks), []
        with ExitStack() as stack:
            for name, storage in self._storages(stack).items():
                log.info("measuring the disk, and the store %s", name)
                disk_mb_s = (
                    None if name == "null" else disk_rate(self.folder, n_chunks * RESULTS_MB)
                )
                with measure(
                    {"source": source, "storage": storage} | SCENARIOS["file"],
                    self.folder,
                    self.stop,
                ) as got:
                    rows.append({"store": name, **_pace(got), **_stages(got)})
                    if disk_mb_s:
                        mb_s = 1e3 * RESULTS_MB / got.chunk_ms
                        rows[-1] |= {"results_MB_s": mb_s, "disk_MB_s": disk_mb_s}
                        rows[-1]["of_disk"] = mb_s / disk_mb_s
                        _require_last_chunk_right(name, got.run, source)
        yield Table(
            "stores", "From a file, beside the disk's own synced writes; ms are for a chunk", rows
        )

    def scale(self) -> Iterator[Table]:
        few = max(self.n_chunks // 10, 10)
        sources = {
            **{
                f"{n} chunks": looped_shot(self.folder, n, by_reference=True)
                for n in (self.n_chunks, 10 * self.n_chunks)
            },
            **{
                f"{n} channels": noise_shot(self.folder, n, few)
                for n in (kernels.N_CHANNELS, kernels.MANY_CHANNELS)
            },
        }
        rows = []
        for case, source in sources.items():
            measured = self._measure(case, source=source, **THREE_ROLES)
            peaks = {f"{kind.replace(' ', '_')}_MB": mb for kind, mb in measured.peak_mb.items()}
            rows.append(
                {"case": case, "stored": measured.n_stored, "ms": measured.chunk_ms, **peaks}
            )
        yield Table("scale", "Three roles into the null store: ms a chunk, and peak memory", rows)

    def _measure(self, what: str, ranks: int | None = None, **settings: Any) -> Measured:
        log.info("measuring %s", what)
        with measure(settings, self.folder, self.stop, ranks) as measured:
            return measured

    def _storages(self, stack: ExitStack) -> dict[str, dict[str, str]]:
        storages = {"null": {"backend": "null"}, "local": {"backend": "local"}}
        if program := find_program("mongod"):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self.folder)))
            server = stack.enter_context(Mongod(program, folder, free_port()))
            for datastore in ("files", "gridfs"):
                mongo = {"backend": "mongo", "datastore": datastore, "uri": server.uri(datastore)}
                storages[f"mongo, {datastore}"] = mongo
        else:
            log.warning("mongod is not installed, so the mongo store is left out")
        return storages


def _pace(measured: Measured) -> Row:
    return {
        "stored": measured.n_stored,
        "wall_s": measured.wall_s,
        "ms": measured.chunk_ms,
        "samples_MB_s": 1e3 * SAMPLES_MB / measured.chunk_ms,
    }


def _stages(measured: Measured) -> Row:
    return {f"{stage}_ms": ms for stage, ms in measured.stage_ms.items() if stage != "queue"}


def _usage(labels: Row, measured: Measured) -> list[Row]:
    return [
        {**labels, "process": kind, "cpu_ms": cpu_ms, "peak_MB": measured.peak_mb[kind]}
        for kind, cpu_ms in measured.cpu_ms.items()
    ]


def _require_last_chunk_right(store: str, run: Run, source: dict[str, Any]) -> None:
    """Coherence and phase need no normalising, so the baseline can take the counts as they are."""
    with open_source(msgspec.convert({"source": source}, Config)) as opened:
        *_, last = opened.header.timebase.chunks()
        counts = opened.read(last).astype(np.float32)
    with np.errstate(divide="ignore", invalid="ignore"):  # the stuck channel
        expected = baseline(counts - counts.mean(axis=1, keepdims=True), kernels.FS, kernels.NFFT)
    good = ~run.channels.bad[-1].to_numpy()
    rows = np.outer(good, good)[np.triu_indices(len(good))]
    found = {name: run[name][-1].to_numpy()[rows] for name in ("coherence", "cross_phase")}
    require_agreement(store, found, {name: values[rows] for name, values in expected.items()})
