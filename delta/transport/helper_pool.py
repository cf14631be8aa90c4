"""Helper processes that are started between shots, so that a shot need not wait for them."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any, Protocol

from delta.config.hops import Hop
from delta.runtime.stop import Stop
from delta.transport.outages import HelperKilledError


class Helper(Protocol):
    """An engine's helper process, as the pool sees it.

    `EngineSpec.helper` names such a class. Calling the class with a hop starts the process.
    """

    hop: Hop

    @property
    def is_alive(self) -> bool:
        """Whether the process still runs."""

    def await_start(self, stop: Stop) -> None:
        """Wait until the process is ready for work."""

    def close(self) -> None:
        """End the process."""


class HelperPool:
    """The idle helpers of a role that serves one shot after another."""

    def __init__(self) -> None:
        self._helpers: list[Helper] = []
        self._lock = threading.Lock()

    def fill(self, hops: Iterable[Hop], stop: Stop) -> None:
        """Start or end helpers, so that the pool has exactly those that these hops need.

        Call it from the main thread, while no shot is under way.
        """
        old = self._helpers
        self._helpers = []
        for hop in hops:
            if hop.spec.helper:
                for _ in range(hop.min_streams):
                    self._helpers.append(
                        _pop_matching(hop, old) or resolve_name(hop.spec.helper)(hop)
                    )
        for helper in old:
            helper.close()
        for helper in self._helpers:
            with suppress(HelperKilledError):  # The next call replaces it.
                helper.await_start(stop)

    def take(self, hop: Hop) -> Any:
        """Remove and return a helper for the hop's engine, or None. Any thread may call this."""
        with self._lock:
            return _pop_matching(hop, self._helpers)

    def close(self) -> None:
        """End the helpers that nobody has taken."""
        while self._helpers:
            self._helpers.pop().close()


def _pop_matching(hop: Hop, helpers: list[Helper]) -> Helper | None:
    for helper in helpers:
        if helper.hop.engine == hop.engine and helper.is_alive:
            helpers.remove(helper)
            helper.hop = hop
            return helper
    return None
