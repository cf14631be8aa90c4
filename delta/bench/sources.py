"""The benchmark `sources`: each file format and MDSplus, beside their bare libraries."""

import logging
import shutil
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import mdsthin
import numpy as np

from delta.bench.file_formats import EXAMPLES, Example
from delta.bench.mdsip.server import StandInServer
from delta.bench.mdsip.trees import Signal
from delta.bench.table import Row, Table, time_interleaved
from delta.config.loading import config_from
from delta.runtime.stop import Stop
from delta.sources import open_source
from delta.sources.mdsplus.session import USE_PRIVATE_CONTEXT

log = logging.getLogger(__name__)

FS = 5e5
CHUNK_SIZE = 10_000
N_FILE_CHANNELS = 32
N_TEXT_CHANNELS = 4
N_SERVER_CHANNELS = 192
SEGMENT_SIZE = 50_000
NODES = [f"\\CH{row}" for row in range(N_SERVER_CHANNELS)]
ROUND_TRIPS_S = (0.0, 0.02)
# The bare client is tried with each number of segments in a request, and of connections.
BARE_CLIENTS = ((8, 1), (8, 4), (32, 1), (32, 4))
REPEATS = 3
START_WITHIN_S = 120


def time_sources(folder: Path, n_chunks: int, stop: Stop) -> Iterator[Table]:
    """Time reading a record of `n_chunks` from each source, and measure the memory."""
    n_samples = n_chunks * CHUNK_SIZE
    rows = []
    for name, example in EXAMPLES.items():
        stop.check()
        n_channels = N_TEXT_CHANNELS if example.suffix == ".csv" else N_FILE_CHANNELS
        try:
            rows.append({"format": name} | _time_format(folder, example, n_channels, n_samples))
        except ModuleNotFoundError as error:
            log.warning("%s is left out, since %s is not installed", name, error.name)
    title = f"Reading {N_FILE_CHANNELS} channels of {n_samples} samples (text: {N_TEXT_CHANNELS})"
    yield Table("formats", title, rows)
    rows = [_time_server(n_samples, round_trip_s) for round_trip_s in ROUND_TRIPS_S]
    title = f"Reading {N_SERVER_CHANNELS} segmented nodes from the stand-in server"
    yield Table("mdsplus", title, rows)


def read_all(source: dict[str, Any], shot: int = 1) -> None:
    """Open a source, and read it chunk by chunk as a generator does."""
    with open_source(config_from({"shot": shot, "source": source}, Path())) as opened:
        opened.expect(opened.header.timebase)
        for span in opened.header.timebase.chunks():
            opened.read(span)


def _peak_mb(work: Callable[[], object]) -> float:
    """Return the most memory that Python and NumPy hold at once during a call."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def _time_format(folder: Path, example: Example, n_channels: int, n_samples: int) -> Row:
    (folder := folder / "record").mkdir(exist_ok=True)
    paths = []
    for length in (n_samples // 10, n_samples):
        paths.append(folder / f"{length}{example.suffix}")
        samples = np.random.default_rng(0).standard_normal((n_channels, length // 2), np.float32)
        example.write(paths[-1], np.tile(samples, 2), np.arange(length) / FS)
    short, long = (partial(read_all, {"kind": "array", "path": str(p), "fs": FS}) for p in paths)
    short()  # This imports the libraries.
    ms = time_interleaved({"library": partial(example.read, paths[1]), "delta": long}, REPEATS)
    row = {
        "library_ms": ms["library"],
        "delta_ms": ms["delta"],
        "ratio": ms["delta"] / ms["library"],
        "MB_at_a_tenth": _peak_mb(short),
        "MB": _peak_mb(long),
    }
    shutil.rmtree(folder)
    return row


def _time_server(n_samples: int, round_trip_s: float) -> Row:
    n_segments = max(n_samples // SEGMENT_SIZE, 1)
    # Over a long link, one connection would take minutes.
    clients = [client for client in BARE_CLIENTS if client[1] > 1 or not round_trip_s]
    with _server_process(n_segments, round_trip_s) as address:
        return {"round_trip_ms": 1e3 * round_trip_s} | compare_clients(address, n_segments, clients)


def compare_clients(address: str, n_segments: int, clients: Sequence[tuple[int, int]]) -> Row:
    """Time shot 1 of a server, and measure the memory for it and for the shorter shot 2."""
    read_shot = partial(
        read_all, {"kind": "mdsplus", "server": address, "tree": "ECEI", "nodes": NODES}
    )
    contenders: dict[Any, Callable[[], object]] = {
        client: partial(_read_bare, address, n_segments, *client) for client in clients
    }
    ms = time_interleaved({**contenders, "delta": read_shot}, REPEATS)
    kilobytes = 4 * len(NODES) * n_segments * SEGMENT_SIZE / 1e3
    best_ms = min(map(ms.__getitem__, clients))
    return {
        "best_bare_MB/s": kilobytes / best_ms,
        "delta_MB/s": kilobytes / ms["delta"],
        "share": best_ms / ms["delta"],
        "MB_at_a_tenth": _peak_mb(partial(read_shot, shot=2)),
        "MB": _peak_mb(read_shot),
    }


def _read_bare(address: str, n_segments: int, n_in_request: int, n_connections: int) -> None:
    """Fetch every segment with mdsthin alone, and do nothing with it."""
    pieces = [f"data(GetSegment({node},{k}))" for k in range(n_segments) for node in NODES]
    starts = range(0, len(pieces), n_in_request)
    requests = [f"[{','.join(pieces[start : start + n_in_request])}]" for start in starts]

    def fetch(share: int) -> None:
        with mdsthin.Connection(address) as connection:
            # A real server crashes if connections read at once through one context.
            connection.get(USE_PRIVATE_CONTEXT)
            connection.openTree("ECEI", 1)
            for request in requests[share::n_connections]:
                connection.get(request).data()

    with ThreadPoolExecutor(n_connections) as pool:
        list(pool.map(fetch, range(n_connections)))


@contextmanager
def _server_process(n_segments: int, round_trip_s: float) -> Iterator[str]:
    """Run the stand-in server in a process of its own, and yield its address."""
    context = get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, n_segments, round_trip_s), daemon=True)
    with ours:
        with theirs:
            process.start()
        if not ours.poll(START_WITHIN_S):
            raise TimeoutError("the stand-in server has not started")
        yield ours.recv()
    process.join()


def _serve(parent: Connection, n_segments: int, round_trip_s: float) -> None:
    """Serve shot 1, and shot 2 of a tenth of its length, until the parent hangs up."""
    samples = np.random.default_rng(0).standard_normal((len(NODES), SEGMENT_SIZE), np.float32)
    with StandInServer() as server:
        server.delay_s = round_trip_s
        for shot, count in ((1, n_segments), (2, max(n_segments // 10, 1))):
            pulse = server.trees.create_pulse("ECEI", shot)
            for times in np.arange(count * SEGMENT_SIZE).reshape(count, -1) / FS:
                for node, row in zip(NODES, samples, strict=True):
                    pulse.append(node, Signal(row, times))
        parent.send(server.address)
        parent.poll(None)
