"""A long link, compression and the engines."""

import json
import logging
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Any

from delta.bench.chain import SAMPLES_MB
from delta.bench.emulator import Line
from delta.bench.isolated import is_isolated, isolation_prefix
from delta.bench.measurement import measure
from delta.bench.one_hop import Crossing, cross, emulated, plain_tcp_mb_s
from delta.bench.shots import looped_shot
from delta.bench.table import Row, Table
from delta.config.hop_settings import HopSettings
from delta.errors import DeltaError
from delta.runtime.child_processes import python_module, spawn_bound
from delta.runtime.stop import Stop
from delta.transport.addresses import USUAL_TCP_BUFFER_BYTES

log = logging.getLogger(__name__)

PLAIN_TCP_S = 3.0
USUAL_CAP_MB_S = 100.0
# The processor still screens every channel and keeps its summary.
LIGHT_WORK = {"analysis": [{"kind": "coherence", "pairs": "vertical"}]}
ENGINES: dict[str, dict[str, Any]] = {
    **{name: {"transport": {"engine": name}} for name in ("DataMan", "SST", "BP5", "BP4", "HDF5")},
    "HDF5, deleted": {
        "transport": {"engine": "HDF5", "delete_stored": True},
        "spool": {"max_gb": 0.1},
    },
}


@dataclass(frozen=True)
class LinkBench:
    folder: Path
    n_chunks: int
    round_trip_ms: float
    cap_mb_s: float | None
    stop: Stop

    def link(self) -> Iterator[Table]:
        source, tuned = looped_shot(self.folder, self.n_chunks), self._line(self.cap_mb_s)
        usual = replace(tuned, window_bytes=USUAL_TCP_BUFFER_BYTES)
        (secret := self.folder / "secret").write_text(secrets.token_hex(32))
        secret.chmod(0o600)
        cases: list[tuple[str, Line, dict[str, Any], float]] = [
            ("streams auto", tuned, {}, 1),
            ("streams 1", tuned, {"streams": 1}, 1),
            ("streams 1, encrypted", tuned, {"streams": 1, "secret_file": str(secret)}, 1),
            ("streams auto", usual, {}, 1),
            ("streams 1", usual, {"streams": 1}, 0.1),  # a share of the shot, since it is slow
            ("streams 4", usual, {"streams": 4}, 0.4),
            ("streams 16", usual, {"streams": 16}, 1),
        ]
        rows = []
        for case, line, transport, share in cases:
            part = source | {"max_chunks": max(round(share * self.n_chunks), 10)}
            got = self._cross(case, line, source=part, transport=transport)
            tcp_mb_s = plain_tcp_mb_s(line, got.n_streams, PLAIN_TCP_S)
            rows.append(
                {"case": case, "TCP_window_MiB": line.window_bytes >> 20, "streams": got.n_streams}
                | {"chunks": got.n_chunks, "connect_s": got.connect_s, "samples_MB_s": got.mb_s}
                | {"plain_TCP_MB_s": tcp_mb_s, "of_TCP": got.mb_s / tcp_mb_s}
            )
        rows += [self._with_a_processor(source, tuned, streams) for streams in ("auto", 1)]
        yield Table("link", f"One hop, {self._in_words(self.cap_mb_s)}", rows)

    def compression(self) -> Iterator[Table]:
        source, rows = looped_shot(self.folder, self.n_chunks), []
        cap = self.cap_mb_s or USUAL_CAP_MB_S
        for link, line in ((self._in_words(cap), self._line(cap)), ("loopback", Line())):
            crossings = {
                codec: self._cross(
                    codec, line, source=source, transport={"compression": codec, "streams": 1}
                )
                for codec in ("none", "lz4", "zstd", "auto")
            }
            for codec, got in crossings.items():
                ratio, gain = got.sample_bytes / got.link_bytes, got.mb_s / crossings["none"].mb_s
                rows.append(
                    {"link": link, "compression": codec, "samples_MB_s": got.mb_s}
                    | {"ratio": ratio, "gain": gain, "gain_over_ratio": gain / ratio}
                )
        yield Table("compression", "The simulated shot, through one hop", rows)

    def engines(self) -> Iterator[Table]:
        title = "Time to solution of the paper's workload, and the peak memory of one process"
        if not is_isolated() and (isolation := isolation_prefix()):
            yield Table("engines", title, self._run_again(isolation))
            return
        source, rows = looped_shot(self.folder, self.n_chunks), []
        for name, settings in ENGINES.items():
            if HopSettings(**settings["transport"]).spec.listens_everywhere and not is_isolated():
                log.warning(
                    "%s is left out: it listens everywhere, and no namespace can be made", name
                )
                continue
            alone = self._cross(name, None, source=source, **settings)
            began = time.monotonic()
            with measure(
                {"source": source, **settings}, self.folder, self.stop, concurrent=True
            ) as got:
                rows.append(
                    {"engine": name, "hop_alone_MB_s": alone.mb_s, "stored": got.n_stored}
                    | {"solution_s": time.monotonic() - began}
                    | {f"{kind.replace(' ', '_')}_MB": mb for kind, mb in got.peak_mb.items()}
                    | {"files_MB": got.stream_mb}
                )
        yield Table("engines", title, rows)

    def _run_again(self, isolation: list[str]) -> list[Row]:
        words = ["bench", "engines", "--json", f"--chunks={self.n_chunks}", f"--dir={self.folder}"]
        command = [*isolation, *python_module(), "delta", *words]
        with spawn_bound(command, stdout=subprocess.PIPE, stderr=sys.stderr) as child:
            assert child.stdout
            try:
                self.stop.wait(child.stdout)
            except BaseException:
                child.terminate()
                raise
            printed = child.stdout.read()
        if child.returncode:
            raise DeltaError("the engines could not be measured: the cause is above")
        rows: list[Row] = json.loads(printed)["engines"]
        return rows

    def _with_a_processor(self, source: dict[str, Any], line: Line, streams: int | str) -> Row:
        log.info("measuring the link with a processor")
        with emulated(line) as (port, emulator):
            transport = {"params": {"Port": port}, "streams": streams}
            settings = {"source": source, "transport": transport, **LIGHT_WORK}
            dialling = [f"--set=transport.params.Port={emulator.port}"]
            with measure(settings, self.folder, self.stop, processor_args=dialling) as got:
                return {
                    "case": f"streams {streams}, into a processor",
                    "TCP_window_MiB": line.window_bytes >> 20,
                    "chunks": got.n_stored,
                    "samples_MB_s": 1e3 * SAMPLES_MB / got.chunk_ms,
                }

    def _cross(self, what: str, line: Line | None, **settings: Any) -> Crossing:
        log.info("measuring %s", what)
        return cross(settings, line, self.folder, self.stop)

    def _line(self, cap_mb_s: float | None) -> Line:
        return Line(self.round_trip_ms / 1e3, cap_mb_s * 1e6 if cap_mb_s else inf)

    def _in_words(self, cap_mb_s: float | None) -> str:
        return f"{self.round_trip_ms:g} ms" + (f" and {cap_mb_s:g} MB/s" if cap_mb_s else "")
