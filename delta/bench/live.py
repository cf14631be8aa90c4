"""A benchmark of how much `delta.open_stream` slows a simulation that produces 12 MB/s."""

import json
import logging
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median, stdev

import numpy as np
import psutil

from delta.bench.kernels import FS, N_CHANNELS, chunk
from delta.bench.table import Row, Table, time_ms
from delta.chain.ports import free_port
from delta.errors import DeltaError
from delta.live.open_stream import open_stream
from delta.live.stream import Stream
from delta.results.run import open_run
from delta.runtime.child_processes import python_module, spawn_bound
from delta.runtime.stop import Stop

log = logging.getLogger(__name__)

BYTES_PER_S = 12e6
BLOCK_SAMPLES = 500  # Each step of the simulation writes this many samples.
STEPS_PER_CHUNK = 20
CHUNKS_PER_REPEAT = 8


class Simulation:
    """A NumPy stencil driven from Python, calibrated to produce `BYTES_PER_S` on this machine."""

    def __init__(self) -> None:
        self._field = np.random.default_rng(0).random((128, 128))
        self._block = chunk(N_CHANNELS)[:, :BLOCK_SAMPLES].astype(np.int16)
        self._sweeps = 100
        sweep_ms = median(time_ms(self._step) for _ in range(21)) / self._sweeps
        self._sweeps = round(1e3 * self._block.nbytes / BYTES_PER_S / sweep_ms)
        self.chunk_bytes = self._block.nbytes * STEPS_PER_CHUNK

    def produce_chunk(self, stream: Stream | None) -> tuple[float, float]:
        """Run one chunk's steps, and write each step's samples to `stream` if there is one.

        Return the total time and the part of it that was spent in `write`, both in ms.
        """
        write_ms = 0.0
        start = time.perf_counter()
        for _ in range(STEPS_PER_CHUNK):
            self._step()
            if stream:
                write_ms += time_ms(lambda: stream.write(self._block))
        return 1e3 * (time.perf_counter() - start), write_ms

    def _step(self) -> None:
        u = self._field
        for _ in range(self._sweeps):
            u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def stream_overhead(folder: Path, repeats: int, stop: Stop) -> Iterator[Table]:
    """Yield a table of a stream's cost to the simulation, with the link up and with it down."""
    # With the link down, the stream would warn that it leaves a spool, which is intended here.
    logging.getLogger(Stream.__module__).setLevel(logging.ERROR)
    rows = [
        {"link": link} | _measure(folder / link, link == "up", CHUNKS_PER_REPEAT * repeats, stop)
        for link in ("up", "down")
    ]
    yield Table("live", "A simulation's turns with a stream, against its turns without", rows)


def _measure(folder: Path, is_up: bool, n_chunks: int, stop: Stop) -> Row:
    """Time `n_chunks` without a stream and as many with one, alternately, and return the row."""
    log.info("measuring a producer whose link is %s", folder.name)
    folder.mkdir()
    config = folder / "config.json"
    settings = {
        "transport": {"params": {"Port": free_port()}},
        # The analysis is trivial, because the processor is not what is measured.
        "analysis": [{"kind": "auto_power", "channels": 0}],
        "storage": {"backend": "null", "path": "runs"},
    }
    config.write_text(json.dumps(settings))
    simulation = Simulation()
    timings = []
    with ExitStack() as stack:
        processor = stack.enter_context(_running_processor(config)) if is_up else None
        linger_s = None if is_up else 0
        with open_stream(config, FS, N_CHANNELS, dtype=np.int16, linger_s=linger_s) as stream:
            # Warm up until the first chunk has passed all the way.
            while not (stream.status.delivered if is_up else stream.status.spooled):
                stop.check()
                simulation.produce_chunk(stream)
            for _ in range(n_chunks):
                stop.check()
                with _children_suspended():
                    alone_ms, _ = simulation.produce_chunk(None)
                timings.append((alone_ms, *simulation.produce_chunk(stream)))
        status = stream.status
        n_accounted = _wait_and_count_stored(processor, folder) if processor else status.spooled
    if n_accounted != status.written:
        raise DeltaError(f"{n_accounted} of {status.written} chunks are accounted for: report this")
    costs = [100 * (streaming / alone - 1) for alone, streaming, _ in timings]
    alone_ms, streaming_ms, in_write_ms = map(sum, zip(*timings, strict=True))
    return {
        "chunks": n_accounted,
        "MB_s": 1e-3 * simulation.chunk_bytes * n_chunks / streaming_ms,
        "cost_%": 100 * (streaming_ms / alone_ms - 1),
        "standard_error_%": stdev(costs) / len(costs) ** 0.5,
        "in_write_%": 100 * in_write_ms / streaming_ms,
    }


@contextmanager
def _running_processor(config: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a processor in a child process for the duration of a `with` block."""
    command = [*python_module(), "delta.processor", f"--config={config}"]
    with spawn_bound(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def _wait_and_count_stored(processor: "subprocess.Popen[bytes]", folder: Path) -> int:
    processor.wait()
    return open_run(folder / "runs").counts["stored"]


@contextmanager
def _children_suspended() -> Iterator[None]:
    """Suspend every descendant process for the duration of a `with` block.

    Otherwise the time without a stream would include the sender process's polling, and the work
    that it has left over from the chunk before.
    """
    children = psutil.Process().children(recursive=True)
    parents_first = [child for child in children if child.status() != psutil.STATUS_STOPPED]
    for process in parents_first:
        process.suspend()
    try:
        yield
    finally:
        for process in reversed(parents_first):
            process.resume()
