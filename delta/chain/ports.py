"""Finds free ports on loopback, for hops whose two ends run on this machine."""

import random
import socket
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle, islice

from delta.config.hop_settings import PORTS_PER_HOP
from delta.errors import LinkError

# These lie below the ports that the kernel gives to outgoing connections.
PORTS = range(20_000, 32_000, PORTS_PER_HOP)
# Each process shifts and shuffles them, so that two commands at once seldom want the same ports.
_shift = random.randrange(PORTS_PER_HOP)
_candidates = cycle(port + _shift for port in random.sample(PORTS, len(PORTS)))


def free_port(candidates: Iterator[int] = _candidates, n_ports: int = 3) -> int:
    """Return the first of `n_ports` consecutive free ports, and a different one at each call.

    `candidates` yields the first ports to try.
    """
    for first in islice(candidates, len(PORTS)):
        with suppress(OSError):
            for port in range(first, first + n_ports):
                socket.create_server(("127.0.0.1", port)).close()
            return first
    raise LinkError(f"no port from {PORTS.start} to {PORTS.stop} is free: give the hops a Port")
