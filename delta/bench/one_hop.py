"""Measures one hop, from a real generator over an emulated link to a receiver that only acks."""

import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from delta.bench.emulator import LOOPBACK, Emulator, Line
from delta.chain.ports import free_port
from delta.config.hop_settings import PORTS_PER_HOP
from delta.config.hops import Hop, hops
from delta.config.loading import ConfigFile
from delta.errors import DeltaError
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.runtime.child_processes import python_module, spawn_bound
from delta.runtime.stop import Stop
from delta.transport.endpoints import open_receiver

BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class HopMeasurement:
    """The amounts and times of one stream's transfer over a hop."""

    n_chunks: int
    sample_bytes: int
    seconds: float  # This runs from asking for the first chunk to having the last.
    connect_s: float  # This runs from the sender's listening to its header's arrival.
    link_bytes: int
    n_streams: int

    @property
    def mb_s(self) -> float:
        """The throughput of uncompressed samples, in MB/s."""
        return 1e-6 * self.sample_bytes / self.seconds


@contextmanager
def emulated_link(line: Line) -> Iterator[tuple[int, Emulator]]:
    """Start an emulated link. Yield the port for the sender, and the link that leads to it."""
    port = free_port(n_ports=PORTS_PER_HOP)
    with Emulator(line, free_port(n_ports=PORTS_PER_HOP), port, PORTS_PER_HOP) as emulator:
        yield port, emulator


def measure_hop(
    settings: dict[str, Any], line: Line | None, folder: Path, stop: Stop
) -> HopMeasurement:
    """Stream the source in the config `settings` over `line`, or directly if that is None.

    Every chunk has to arrive once, with the source's checksum.
    """
    with ExitStack() as stack:
        if line:
            port, emulator = stack.enter_context(emulated_link(line))
        else:
            port = free_port(n_ports=PORTS_PER_HOP)
            emulator = None
        path = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)), "config.json")
        transport = settings.get("transport", {}) | {"params": {"Port": port}, "redial_s": 5}
        path.write_text(json.dumps(settings | {"transport": transport}))
        (hop,) = hops(ConfigFile(path).load())
        command = [*python_module(), "delta.generator", f"--config={path}"]
        generator = stack.enter_context(spawn_bound(command, stderr=subprocess.PIPE))
        stack.callback(generator.kill)
        assert generator.stderr
        log = b""
        while hop.is_network and b"waiting for a receiver" not in log:
            log_line = generator.stderr.readline()
            log += log_line
            if not log_line:
                raise DeltaError(f"the generator failed: {log.decode()}")
        measurement = _receive(
            replace(hop, port=emulator.port) if emulator else hop, emulator, stop
        )
        log += generator.communicate()[1]
        if generator.returncode or b"lost the" in log:
            raise DeltaError(f"the hop was disturbed: {log.decode()}")
        return measurement


def _receive(hop: Hop, emulator: Emulator | None, stop: Stop) -> HopMeasurement:
    """Receive and ack a whole stream, and time it."""
    have = NO_CHUNKS
    nbytes = 0
    with open_receiver(hop, stop, None) as receiver:
        started_at = time.monotonic()
        header = receiver.connect()
        connected_at = time.monotonic()
        receiver.expect(header, lambda: have)
        for chunk, samples in receiver.chunks():
            have = have | ChunkSet.of(chunk.index)
            nbytes = nbytes + samples.nbytes
            receiver.ack(chunk.index)
        seconds = time.monotonic() - connected_at
        n_streams = receiver.n_streams
        receiver.finish()
    if nbytes != header.chunk_bytes(header.timebase.n_samples):
        raise DeltaError(f"{len(have)} of {header.timebase.n_chunks} chunks came: report this")
    link_bytes = emulator.outward.nbytes if emulator else 0
    return HopMeasurement(
        len(have), nbytes, seconds, connected_at - started_at, link_bytes, n_streams
    )


def plain_tcp_mb_s(line: Line, n_connections: int, seconds: float) -> float:
    """Return the MB/s of bare TCP connections over `line`, as a baseline for a hop.

    The bytes are neither read from a file nor checked. The timing starts when the first arrives.
    """
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(2 * n_connections))
        port, emulator = stack.enter_context(emulated_link(line))
        listener = stack.enter_context(socket.create_server((LOOPBACK, port)))
        clients = [
            socket.create_connection((LOOPBACK, emulator.port)) for _ in range(n_connections)
        ]
        for _ in clients:
            pool.submit(_send_until_closed, listener.accept()[0])
        return 1e-6 * sum(pool.map(_receive_bytes_per_s, clients, [seconds] * n_connections))


def _send_until_closed(connection: socket.socket) -> None:
    block = bytes(BLOCK_BYTES)
    with connection, suppress(OSError):  # The other end closes when its time is over.
        while True:
            connection.sendall(block)


def _receive_bytes_per_s(connection: socket.socket, seconds: float) -> float:
    with closing(connection):
        buffer = bytearray(BLOCK_BYTES)
        nbytes = 0
        connection.recv(1)
        started_at = time.monotonic()
        while (elapsed_s := time.monotonic() - started_at) < seconds:
            nbytes += connection.recv_into(buffer)
        return nbytes / elapsed_s
