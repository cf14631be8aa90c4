"""The real generator, sending through an emulated link to a receiver that only checks and acks."""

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
class Crossing:
    n_chunks: int
    sample_bytes: int
    seconds: float  # from asking for the first chunk to having the last
    connect_s: float  # from the sender's listening to its header's arrival
    link_bytes: int
    n_streams: int

    @property
    def mb_s(self) -> float:
        return 1e-6 * self.sample_bytes / self.seconds


@contextmanager
def emulated(line: Line) -> Iterator[tuple[int, Emulator]]:
    """The sender's port, and the link that leads to it."""
    port = free_port(n_ports=PORTS_PER_HOP)
    with Emulator(line, free_port(n_ports=PORTS_PER_HOP), port, PORTS_PER_HOP) as emulator:
        yield port, emulator


def cross(settings: dict[str, Any], line: Line | None, folder: Path, stop: Stop) -> Crossing:
    """`settings` are a config's. Every chunk has to come once, with the source's checksum."""
    with ExitStack() as stack:
        port, emulator = (
            stack.enter_context(emulated(line))
            if line
            else (free_port(n_ports=PORTS_PER_HOP), None)
        )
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
            log += (line_of_log := generator.stderr.readline())
            if not line_of_log:
                raise DeltaError(f"the generator failed: {log.decode()}")
        crossing = _receive(replace(hop, port=emulator.port) if emulator else hop, emulator, stop)
        log += generator.communicate()[1]
        if generator.returncode or b"lost the" in log:
            raise DeltaError(f"the hop was disturbed: {log.decode()}")
        return crossing


def _receive(hop: Hop, emulator: Emulator | None, stop: Stop) -> Crossing:
    have, nbytes = NO_CHUNKS, 0
    with open_receiver(hop, stop, None) as receiver:
        began = time.monotonic()
        header = receiver.connect()
        connected = time.monotonic()
        receiver.expect(header, lambda: have)
        for chunk, samples in receiver.chunks():
            have, nbytes = have | ChunkSet.of(chunk.index), nbytes + samples.nbytes
            receiver.ack(chunk.index)
        seconds, n_streams = time.monotonic() - connected, receiver.n_streams
        receiver.finish()
    if nbytes != header.chunk_bytes(header.timebase.n_samples):
        raise DeltaError(f"{len(have)} of {header.timebase.n_chunks} chunks came: report this")
    link_bytes = emulator.outward.nbytes if emulator else 0
    return Crossing(len(have), nbytes, seconds, connected - began, link_bytes, n_streams)


def plain_tcp_mb_s(line: Line, n_connections: int, seconds: float) -> float:
    """Of bytes that are neither read from a file nor checked, from the first one's arrival on."""
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(2 * n_connections))
        port, emulator = stack.enter_context(emulated(line))
        listener = stack.enter_context(socket.create_server((LOOPBACK, port)))
        near = [socket.create_connection((LOOPBACK, emulator.port)) for _ in range(n_connections)]
        for _ in near:
            pool.submit(_pour, listener.accept()[0])
        return 1e-6 * sum(pool.map(_drink, near, [seconds] * n_connections))


def _pour(connection: socket.socket) -> None:
    block = bytes(BLOCK_BYTES)
    with connection, suppress(OSError):  # until the other end has had enough
        while True:
            connection.sendall(block)


def _drink(connection: socket.socket, seconds: float) -> float:
    with closing(connection):
        room, nbytes = bytearray(BLOCK_BYTES), 0
        connection.recv(1)
        began = time.monotonic()
        while (taken_s := time.monotonic() - began) < seconds:
            nbytes += connection.recv_into(room)
        return nbytes / taken_s
