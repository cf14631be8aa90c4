"""Shot after shot, until a signal. One that fails is set aside, and tried again later."""

import gc
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from delta.config.hops import Hop
from delta.config.settings import Config
from delta.errors import DeltaError, InputError, StoppedError, describe
from delta.runtime.stop import Stop
from delta.transport.helper_pool import HelperPool
from delta.watch.config_watcher import ConfigWatcher

log = logging.getLogger(__name__)

LOOK_EVERY_S = 0.05
# Each wait is twice the last. A sender that still offers a shot can send no other.
FIRST_WAIT_S, LONGEST_WAIT_S = 30.0, 3600.0
FIRST_WAIT_IF_OFFERED_S, LONGEST_WAIT_IF_OFFERED_S = 0.5, 15.0
NOT_WHOLE_FOR_S = 3.0  # before that is worth a word


class PendingShot(NamedTuple):
    shot: int | None
    mark: str = ""  # changes with its files
    is_offered: bool = False

    def __str__(self) -> str:
        return "a stream without a shot number" if self.shot is None else f"shot {self.shot}"


# This serves one shot. It is given a Stop for that shot alone, and the role's idle helpers.
ShotHandler = Callable[[PendingShot, Stop, HelperPool], None]


class IncompleteFileError(InputError):
    """A shot's file does not open. It may still be being written."""


@dataclass
class _Setback:
    since: float
    again_at: float = 0.0
    count: int = 0
    said: str = ""


class WatchLoop:
    def __init__(
        self, configs: ConfigWatcher, own_hops: Callable[[Config], list[Hop]], stop: Stop
    ) -> None:
        self._configs, self._own_hops, self._stop = configs, own_hops, stop
        self._setbacks: dict[PendingShot, _Setback] = {}
        self._trouble = ""
        self._helper_pool = HelperPool()

    def serve(self, look: Callable[[], Iterable[PendingShot]], work: ShotHandler) -> None:
        """A signal between shots ends it well. Within one, it raises."""
        with closing(self._helper_pool):
            self._helper_pool.fill(self._own_hops(self._configs.template), self._stop)
            while due := self._next(look):
                self._attempt(due, work)
                gc.collect()  # a shot's buffers hang in cycles, and little else would start one

    def _next(self, look: Callable[[], Iterable[PendingShot]]) -> PendingShot | None:
        try:
            while not (due := self._look_once(look)):
                self._stop.wait(seconds=LOOK_EVERY_S)
        except StoppedError as stopped:
            log.info("%s, between shots", stopped)
            return None
        return due

    def _look_once(self, look: Callable[[], Iterable[PendingShot]]) -> PendingShot | None:
        self._stop.check()
        if self._configs.refresh():
            self._setbacks.clear()
        try:
            self._helper_pool.fill(self._own_hops(self._configs.template), self._stop)
            found, self._trouble = list(look()), ""
        except StoppedError:
            raise
        except DeltaError as error:
            if str(error) != self._trouble:
                log.error("%s", error)
            self._trouble = str(error)
            self._stop.wait(seconds=1)
            return None
        known = self._setbacks = {d: self._setbacks[d] for d in found if d in self._setbacks}
        ready = (due for due in found if due not in known or known[due].again_at < time.monotonic())
        return min(ready, key=known.__contains__, default=None)  # a new shot comes first

    def _attempt(self, due: PendingShot, work: ShotHandler) -> None:
        try:
            with closing(Stop(self._stop)) as own:  # which a failure trips
                work(due, own, self._helper_pool)
        except Exception as error:  # noqa: BLE001  (one shot must not end the day)
            self._stop.check()
            self._set_aside(due, error)
        else:
            self._setbacks.pop(due, None)

    def _set_aside(self, due: PendingShot, error: Exception) -> None:
        now = time.monotonic()
        setback = self._setbacks.setdefault(due, _Setback(now))
        if isinstance(error, IncompleteFileError):
            waited_s = now - setback.since
            setback.again_at = now + min(max(waited_s / 20, 0.2), FIRST_WAIT_S)
            if waited_s > NOT_WHOLE_FOR_S and setback.said != str(error):
                setback.said = str(error)
                log.warning("%s waits, as its file is not whole or is bad: %s", due, error)
            return
        first_s = FIRST_WAIT_IF_OFFERED_S if due.is_offered else FIRST_WAIT_S
        longest_s = LONGEST_WAIT_IF_OFFERED_S if due.is_offered else LONGEST_WAIT_S
        wait_s = min(first_s * 2 ** min(setback.count, 20), longest_s)
        setback.again_at, setback.count = now + wait_s, setback.count + 1
        if setback.said != describe(error):
            setback.said = describe(error)
            when = "" if due.is_offered else f" for {wait_s:g} s"
            trace = None if isinstance(error, DeltaError) else error
            log.error("%s is set aside%s: %s", due, when, setback.said, exc_info=trace)
