"""The benchmarks of the transport: a long link, compression, and the engines side by side."""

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
from delta.bench.one_hop import HopMeasurement, emulated_link, measure_hop, plain_tcp_mb_s
from delta.bench.shots import looped_shot
from delta.bench.table import Row, Table
from delta.config.hop_settings import HopSettings
from delta.errors import DeltaError
from delta.registry.engines import BUILT_IN_ENGINE, ENGINES
from delta.runtime.child_processes import python_module, spawn_bound
from delta.runtime.stop import Stop
from delta.transport.addresses import USUAL_TCP_BUFFER_BYTES

log = logging.getLogger(__name__)

PLAIN_TCP_S = 3.0
USUAL_CAP_MB_S = 100.0
# The processor still screens every channel and keeps its summary.
LIGHT_WORK = {"analysis": [{"kind": "coherence", "pairs": "vertical"}]}
ENGINE_CASES: dict[str, dict[str, Any]] = {
    **{name: {"transport": {"engine": name}} for name in ENGINES},
    "HDF5, deleted": {
        "transport": {"engine": "HDF5", "delete_stored": True},
        "spool": {"max_gb": 0.1},
    },
}


@dataclass(frozen=True)
class LinkBench:
    """The transport's benchmarks, on a shot of `n_chunks` that is written into `folder`.

    The emulated link has a round trip of `round_trip_ms`, and carries at most `cap_mb_s`.
    """

    folder: Path
    n_chunks: int
    round_trip_ms: float
    cap_mb_s: float | None
    stop: Stop

    def link(self) -> Iterator[Table]:
        """Yield the table of a long link's throughput, by number of streams and TCP window."""
        source = looped_shot(self.folder, self.n_chunks)
        tuned = self._line(self.cap_mb_s)
        usual = replace(tuned, window_bytes=USUAL_TCP_BUFFER_BYTES)
        (secret := self.folder / "secret").write_text(secrets.token_hex(32))
        secret.chmod(0o600)
        tcp: dict[str, Any] = {"engine": BUILT_IN_ENGINE}
        cases: list[tuple[str, Line, dict[str, Any], float]] = [
            ("streams auto", tuned, {}, 1),
            ("streams 1", tuned, {"streams": 1}, 1),
            ("streams 1, encrypted", tuned, {"streams": 1, "secret_file": str(secret)}, 1),
            ("streams auto", usual, {}, 1),
            # This case is slow, so it sends only a tenth of the shot.
            ("streams 1", usual, {"streams": 1}, 0.1),
            ("streams 4", usual, {"streams": 4}, 0.4),
            ("streams 16", usual, {"streams": 16}, 1),
            ("TCP, streams auto", usual, tcp, 1),
            ("TCP, streams 1", tuned, tcp | {"streams": 1}, 1),
            (
                "TCP, streams 1, encrypted",
                tuned,
                tcp | {"streams": 1, "secret_file": str(secret)},
                1,
            ),
        ]
        rows = []
        for case, line, transport, share in cases:
            part = source | {"max_chunks": max(round(share * self.n_chunks), 10)}
            result = self._measure(case, line, source=part, transport=transport)
            tcp_mb_s = plain_tcp_mb_s(line, result.n_streams, PLAIN_TCP_S)
            rows.append(
                {
                    "case": case,
                    "TCP_window_MiB": line.window_bytes >> 20,
                    "streams": result.n_streams,
                }
                | {
                    "chunks": result.n_chunks,
                    "connect_s": result.connect_s,
                    "samples_MB_s": result.mb_s,
                }
                | {"plain_TCP_MB_s": tcp_mb_s, "of_TCP": result.mb_s / tcp_mb_s}
            )
        rows += [self._measure_with_processor(source, tuned, streams) for streams in ("auto", 1)]
        yield Table("link", f"One hop, {self._describe_link(self.cap_mb_s)}", rows)

    def compression(self) -> Iterator[Table]:
        """Yield the table of each codec's ratio and throughput, on a capped link and loopback."""
        source = looped_shot(self.folder, self.n_chunks)
        rows = []
        cap = self.cap_mb_s or USUAL_CAP_MB_S
        for link, line in ((self._describe_link(cap), self._line(cap)), ("loopback", Line())):
            results = {
                codec: self._measure(
                    codec, line, source=source, transport={"compression": codec, "streams": 1}
                )
                for codec in ("none", "lz4", "zstd", "auto")
            }
            for codec, result in results.items():
                ratio = result.sample_bytes / result.link_bytes
                gain = result.mb_s / results["none"].mb_s
                rows.append(
                    {"link": link, "compression": codec, "samples_MB_s": result.mb_s}
                    | {"ratio": ratio, "gain": gain, "gain_over_ratio": gain / ratio}
                )
        yield Table("compression", "The simulated shot, through one hop", rows)

    def engines(self) -> Iterator[Table]:
        """Yield the table of each engine's throughput, time to solution and peak memory."""
        title = "Time to solution of the paper's workload, and the peak memory of one process"
        if not is_isolated() and (isolation := isolation_prefix()):
            yield Table("engines", title, self._rerun_isolated(isolation))
            return
        source = looped_shot(self.folder, self.n_chunks)
        rows = []
        for name, settings in ENGINE_CASES.items():
            if HopSettings(**settings["transport"]).spec.listens_everywhere and not is_isolated():
                log.warning(
                    "%s is left out: it listens everywhere, and no namespace can be made", name
                )
                continue
            hop_alone = self._measure(name, None, source=source, **settings)
            started_at = time.monotonic()
            with measure(
                {"source": source, **settings}, self.folder, self.stop, concurrent=True
            ) as result:
                rows.append(
                    {"engine": name, "hop_alone_MB_s": hop_alone.mb_s, "stored": result.n_stored}
                    | {"solution_s": time.monotonic() - started_at}
                    | {f"{kind.replace(' ', '_')}_MB": mb for kind, mb in result.peak_mb.items()}
                    | {"files_MB": result.stream_mb}
                )
        yield Table("engines", title, rows)

    def _rerun_isolated(self, isolation: list[str]) -> list[Row]:
        """Run the engines' benchmark in a network namespace, and return its rows."""
        arguments = [
            "bench",
            "engines",
            "--json",
            f"--chunks={self.n_chunks}",
            f"--dir={self.folder}",
        ]
        command = [*isolation, *python_module(), "delta", *arguments]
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

    def _measure_with_processor(
        self, source: dict[str, Any], line: Line, streams: int | str
    ) -> Row:
        """Return the row for a link that feeds a real processor, which has little to compute."""
        log.info("measuring the link with a processor")
        with emulated_link(line) as (port, emulator):
            transport = {"params": {"Port": port}, "streams": streams}
            settings = {"source": source, "transport": transport, **LIGHT_WORK}
            port_option = [f"--set=transport.params.Port={emulator.port}"]
            with measure(settings, self.folder, self.stop, processor_args=port_option) as result:
                return {
                    "case": f"streams {streams}, into a processor",
                    "TCP_window_MiB": line.window_bytes >> 20,
                    "chunks": result.n_stored,
                    "samples_MB_s": 1e3 * SAMPLES_MB / result.chunk_ms,
                }

    def _measure(self, label: str, line: Line | None, **settings: Any) -> HopMeasurement:
        log.info("measuring %s", label)
        return measure_hop(settings, line, self.folder, self.stop)

    def _line(self, cap_mb_s: float | None) -> Line:
        return Line(self.round_trip_ms / 1e3, cap_mb_s * 1e6 if cap_mb_s else inf)

    def _describe_link(self, cap_mb_s: float | None) -> str:
        return f"{self.round_trip_ms:g} ms" + (f" and {cap_mb_s:g} MB/s" if cap_mb_s else "")
