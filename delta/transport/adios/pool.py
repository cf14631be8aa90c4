"""Engines started before they are needed, since a helper has Python and ADIOS2 to load."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from delta.config.hops import Hop
from delta.placement.affinity import AffinityGroup
from delta.runtime.stop import Stop
from delta.transport.adios.engine import Engine, KilledError


class EnginePool:
    """An engine serves one connection or file, since nothing mends one that has gone wrong."""

    def __init__(self, hop: Hop, stop: Stop, crew: AffinityGroup) -> None:
        self.hop, self._stop, self._affinity = hop, stop, crew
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
                self._spares.append(RESERVE.take(self.hop) or Engine(self.hop))
            for engine in self._spares:
                engine.await_start(self._stop)
        except BaseException:
            self.close()
            raise


class Reserve:
    """Those started between shots."""

    def __init__(self) -> None:
        self._engines: list[Engine] = []
        self._lock = threading.Lock()

    def fill(self, hops: Iterable[Hop], stop: Stop) -> None:
        """From the main thread, while no shot is under way."""
        old, self._engines = self._engines, []
        for hop in hops:
            for _ in range(0 if hop.engine == "HDF5" else hop.min_streams):
                self._engines.append(_pop_for(hop, old) or Engine(hop))
        for engine in old:
            engine.close()
        for engine in self._engines:
            with suppress(KilledError):  # the next call replaces it
                engine.await_start(stop)

    def take(self, hop: Hop) -> Engine | None:
        with self._lock:
            return _pop_for(hop, self._engines)

    def close(self) -> None:
        while self._engines:
            self._engines.pop().close()


def _pop_for(hop: Hop, engines: list[Engine]) -> Engine | None:
    for engine in engines:
        if engine.hop.engine == hop.engine and engine.is_alive:
            engines.remove(engine)
            engine.hop = hop
            return engine
    return None


RESERVE = Reserve()
