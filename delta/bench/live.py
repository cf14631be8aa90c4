"""What `delta.open_stream` costs a simulation that makes 12 MB/s."""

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
from delta.bench.table import Row, Table, milliseconds
from delta.chain.run import free_port
from delta.errors import DeltaError
from delta.live.open_stream import open_stream
from delta.live.stream import Stream
from delta.results.run import open_run
from delta.runtime.child_processes import python_module, spawn_bound
from delta.runtime.stop import Stop

log = logging.getLogger(__name__)

BYTES_PER_S = 12e6
BLOCK_SAMPLES, STEPS_A_TURN = 500, 20  # a turn makes one chunk
TURNS_PER_REPEAT = 8


class Simulation:
    """A stencil in NumPy, driven from Python, with as many sweeps a step as give the rate."""

    def __init__(self) -> None:
        self._field = np.random.default_rng(0).random((128, 128))
        self._block = chunk(N_CHANNELS)[:, :BLOCK_SAMPLES].astype(np.int16)
        self._sweeps = 100
        sweep_ms = median(milliseconds(self._step) for _ in range(21)) / self._sweeps
        self._sweeps = round(1e3 * self._block.nbytes / BYTES_PER_S / sweep_ms)
        self.turn_bytes = self._block.nbytes * STEPS_A_TURN

    def turn(self, stream: Stream | None) -> tuple[float, float]:
        """Its time, and how much of that was in `write`, in ms."""
        start, in_write = time.perf_counter(), 0.0
        for _ in range(STEPS_A_TURN):
            self._step()
            if stream:
                in_write += milliseconds(lambda: stream.write(self._block))
        return 1e3 * (time.perf_counter() - start), in_write

    def _step(self) -> None:
        u = self._field
        for _ in range(self._sweeps):
            u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def live(folder: Path, repeats: int, stop: Stop) -> Iterator[Table]:
    logging.getLogger(Stream.__module__).setLevel(logging.ERROR)  # its spool is meant to be left
    rows = [
        {"link": link} | _measure(folder / link, link == "up", TURNS_PER_REPEAT * repeats, stop)
        for link in ("up", "down")
    ]
    yield Table("live", "A simulation's turns with a stream, against its turns without", rows)


def _measure(folder: Path, is_up: bool, n_turns: int, stop: Stop) -> Row:
    log.info("measuring a producer whose link is %s", folder.name)
    folder.mkdir()
    config = folder / "config.json"
    settings = {
        "transport": {"params": {"Port": free_port()}},
        "analysis": [{"kind": "auto_power", "channels": 0}],  # the far end is not what is measured
        "storage": {"backend": "null", "path": "runs"},
    }
    config.write_text(json.dumps(settings))
    simulation, turns = Simulation(), []
    with ExitStack() as stack:
        processor = stack.enter_context(_processor(config)) if is_up else None
        linger_s = None if is_up else 0
        with open_stream(config, FS, N_CHANNELS, dtype=np.int16, linger_s=linger_s) as stream:
            while not (stream.status.delivered if is_up else stream.status.spooled):
                stop.check()
                simulation.turn(stream)
            for _ in range(n_turns):
                stop.check()
                with _others_suspended():
                    alone_ms, _ = simulation.turn(None)
                turns.append((alone_ms, *simulation.turn(stream)))
        status = stream.status
        n_safe = _n_stored(processor, folder) if processor else status.spooled
    if n_safe != status.written:
        raise DeltaError(f"{n_safe} of {status.written} chunks are accounted for: report this")
    costs = [100 * (streaming / alone - 1) for alone, streaming, _ in turns]
    alone_ms, streaming_ms, in_write_ms = map(sum, zip(*turns, strict=True))
    return {
        "chunks": n_safe,
        "MB_s": 1e-3 * simulation.turn_bytes * n_turns / streaming_ms,
        "cost_%": 100 * (streaming_ms / alone_ms - 1),
        "standard_error_%": stdev(costs) / len(costs) ** 0.5,
        "in_write_%": 100 * in_write_ms / streaming_ms,
    }


@contextmanager
def _processor(config: Path) -> Iterator["subprocess.Popen[bytes]"]:
    command = [*python_module(), "delta.processor", f"--config={config}"]
    with spawn_bound(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def _n_stored(processor: "subprocess.Popen[bytes]", folder: Path) -> int:
    processor.wait()
    return open_run(folder / "runs").counts["stored"]


@contextmanager
def _others_suspended() -> Iterator[None]:
    """Or the turn without a stream would pay for the courier's polling and its leftover work."""
    others = psutil.Process().children(recursive=True)
    parents_first = [p for p in others if p.status() != psutil.STATUS_STOPPED]
    for process in parents_first:
        process.suspend()
    try:
        yield
    finally:
        for process in reversed(parents_first):
            process.resume()
