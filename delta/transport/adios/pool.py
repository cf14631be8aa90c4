"""Starts ADIOS2 helper processes before they are needed, because they are slow to load."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from delta.config.hops import Hop
from delta.placement.affinity import AffinityGroup
from delta.runtime.stop import Stop
from delta.transport.adios.engine import Engine
from delta.transport.helper_pool import HelperPool
from delta.transport.outages import HelperKilledError


class EnginePool:
    """The idle ADIOS2 helper processes of one end of a hop.

    Each serves only one connection or file, because nothing repairs one that has gone wrong.
    """

    def __init__(
        self, hop: Hop, stop: Stop, affinity: AffinityGroup, helper_pool: HelperPool | None
    ) -> None:
        """Start one helper. While `helper_pool` has any, helpers are taken from there."""
        self.hop = hop
        self._stop = stop
        self._affinity = affinity
        self._helper_pool = helper_pool or HelperPool()
        self._idle: list[Engine] = []
        self.ensure_ready()

    def ensure_ready(self, count: int = 1) -> None:
        """Wait until `count` helpers are idle. If one is killed as it starts, try once more."""
        with suppress(HelperKilledError):
            return self._start_engines(count)
        return self._start_engines(count)

    @contextmanager
    def acquire_many(self, count: int) -> Iterator[list[Engine]]:
        """Give the block `count` helpers, bound to their CPUs, and end them afterwards."""
        self.ensure_ready(count)
        engines = self._idle[:count]
        self._idle = self._idle[count:]
        with ExitStack() as stack:
            for engine in engines:
                stack.callback(engine.close)
            for member, engine in enumerate(engines, self.hop.sender_number * count):
                engine.bind_cpus(self._affinity, member)
            yield engines

    @contextmanager
    def acquire(self) -> Iterator[Engine]:
        """Give the block one helper, bound to its CPUs, and end it afterwards."""
        with self.acquire_many(1) as (engine,):
            yield engine

    def close(self) -> None:
        """End the idle helpers."""
        while self._idle:
            self._idle.pop().close()

    def _start_engines(self, count: int) -> None:
        try:
            while len(self._idle) < count:
                self._idle.append(self._helper_pool.take(self.hop) or Engine(self.hop))
            for engine in self._idle:
                engine.await_start(self._stop)
        except BaseException:
            self.close()
            raise
