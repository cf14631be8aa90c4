"""Hands out ports that no other test process on this machine hands out at the same time.

A free port is not enough. A hop binds its ports some time after the test has chosen them, and a
killed role leaves them free until it is started again.
"""

import socket
from collections import deque
from contextlib import suppress
from itertools import cycle, islice

from delta.chain.ports import PORTS, free_port

BLOCK_SIZE = 200
# The blocks lie below the ports that `delta run` chooses and those of outgoing connections.
BLOCK_STARTS = range(10_000, PORTS.start, BLOCK_SIZE)
# No test uses ports from more blocks than this, so older blocks are given back.
N_BLOCKS_KEPT = 4


class PortAllocator:
    """Hands out ports from blocks, each of which it reserves by binding the block's first port."""

    def __init__(self):
        self._block_starts = cycle(BLOCK_STARTS)
        self._reservations = deque()
        self._next_port = 0
        self._block_end = 0

    def allocate(self, n_ports):
        """Return the first of `n_ports` consecutive free ports."""
        assert n_ports < BLOCK_SIZE
        return free_port(self._candidates(n_ports), n_ports)

    def close(self):
        """Give back all blocks."""
        while self._reservations:
            self._reservations.pop().close()

    def _candidates(self, n_ports):
        while True:
            if self._next_port + n_ports > self._block_end:
                self._reserve_block()
            first = self._next_port
            self._next_port += n_ports
            yield first

    def _reserve_block(self):
        if len(self._reservations) == N_BLOCKS_KEPT:
            self._reservations.popleft().close()
        reservation = socket.socket()
        for start in islice(self._block_starts, len(BLOCK_STARTS)):
            with suppress(OSError):
                reservation.bind(("127.0.0.1", start))
                self._reservations.append(reservation)
                self._next_port = start + 1
                self._block_end = start + BLOCK_SIZE
                return
        reservation.close()
        raise OSError("other test runs have reserved every block of ports: wait for one to end")
