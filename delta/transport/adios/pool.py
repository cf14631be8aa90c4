"""Engines started before they are needed, since a helper has Python and ADIOS2 to load."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from delta.config.hops import Hop
from delta.placement.affinity import AffinityGroup
from delta.runtime.stop import Stop
from delta.transport.adios.engine import Engine
from delta.transport.helper_pool import HelperPool
from delta.transport.outages import KilledError


class EnginePool:
    """An engine serves one connection or file, since nothing mends one that has gone wrong."""

    def __init__(
        self, hop: Hop, stop: Stop, affinity: AffinityGroup, helper_pool: HelperPool | None
    ) -> None:
        """Start one engine. While a `helper_pool` has any, engines are taken from there."""
        self.hop = hop
        self._stop = stop
        self._affinity = affinity
        self._helper_pool = helper_pool or HelperPool()
        self._spares: list[Engine] = []
        self.have_ready()

    def have_ready(self, count: int = 1) -> None:
        with suppress(KilledError):
            return self._start(count)
        return self._start(count)

    @contextmanager
    def several(self, count: int) -> Iterator[list[Engine]]:
        self.have_ready(count)
        engines, self._spares = self._spares[:count], self._spares[count:]
        with ExitStack() as stack:
            for engine in engines:
                stack.callback(engine.close)
            for member, engine in enumerate(engines, self.hop.sender_number * count):
                engine.take_seat(self._affinity, member)
            yield engines

    @contextmanager
    def fresh(self) -> Iterator[Engine]:
        with self.several(1) as (engine,):
            yield engine

    def close(self) -> None:
        while self._spares:
            self._spares.pop().close()

    def _start(self, count: int) -> None:
        try:
            while len(self._spares) < count:
                self._spares.append(self._helper_pool.take(self.hop) or Engine(self.hop))
            for engine in self._spares:
                engine.await_start(self._stop)
        except BaseException:
            self.close()
            raise
