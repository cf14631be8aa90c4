"""The main loop of `--watch`: serves shot after shot, and retries failed ones with a backoff."""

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

POLL_INTERVAL_S = 0.05
POLL_INTERVAL_AFTER_ERROR_S = 1.0
# The delay before a failed shot is tried again doubles each time, from the first to the maximum.
FIRST_DELAY_S = 30.0
MAX_DELAY_S = 3600.0
# The delays are shorter while a sender offers the shot, because that sender can send no other.
FIRST_DELAY_IF_OFFERED_S = 0.5
MAX_DELAY_IF_OFFERED_S = 15.0
# A file that does not open is probably still being written, so a warning waits for this long.
WARN_OF_INCOMPLETE_FILE_AFTER_S = 3.0


class PendingShot(NamedTuple):
    """A shot that waits to be served.

    Attributes
    ----------
    shot
        The shot number, or None for a stream without one.
    version
        The fingerprint of a generator's files, the folder of a middleman's spool, or else empty.
        A shot with a new version is tried at once, even if an earlier version has failed.
    is_offered
        Whether a network sender is waiting with this shot.
    replacement
        The mark of a stream file that has replaced an earlier one. It acts like a new `version`.
    """

    shot: int | None
    version: str = ""
    is_offered: bool = False
    replacement: str = ""

    def __str__(self) -> str:
        return "a stream without a shot number" if self.shot is None else f"shot {self.shot}"


# This returns the shots that are waiting, in the order in which they should be served.
ShotPoller = Callable[[], Iterable[PendingShot]]
# This serves one shot. It is given a Stop for that shot alone, and the role's idle helpers.
ShotHandler = Callable[[PendingShot, Stop, HelperPool], None]


class IncompleteFileError(InputError):
    """A shot's file does not open. It may still be being written."""


@dataclass
class _Backoff:
    """The failures of one shot so far, and the time of its next try on the monotonic clock."""

    first_failed_at: float
    retry_at: float = 0.0
    n_failures: int = 0
    logged_error: str = ""  # The same error is not logged twice in a row.


class WatchLoop:
    """Serves shots one at a time, and reloads the config and starts helper processes between them.

    Parameters
    ----------
    configs
        The role's config file.
    role_hops
        A function that returns those hops of a config at which this role has an end.
    stop
        This ends the loop.
    """

    def __init__(
        self, configs: ConfigWatcher, role_hops: Callable[[Config], list[Hop]], stop: Stop
    ) -> None:
        self._configs = configs
        self._role_hops = role_hops
        self._stop = stop
        self._backoffs: dict[PendingShot, _Backoff] = {}
        self._logged_poll_error = ""
        self._helper_pool = HelperPool()

    def serve(self, poll: ShotPoller, handle: ShotHandler) -> None:
        """Call `handle` for each shot that `poll` finds, until a signal comes.

        A signal between shots makes this return. A signal during a shot raises StoppedError.
        """
        with closing(self._helper_pool):
            self._fill_helper_pool()
            while pending := self._wait_for_shot(poll):
                self._attempt(pending, handle)
                # A shot's buffers are in reference cycles, and little else triggers a collection.
                gc.collect()

    def _fill_helper_pool(self) -> None:
        self._helper_pool.fill(self._role_hops(self._configs.template), self._stop)

    def _wait_for_shot(self, poll: ShotPoller) -> PendingShot | None:
        """Return the next shot to serve, or None if a signal comes first."""
        try:
            while not (pending := self._poll_once(poll)):
                self._stop.wait(seconds=POLL_INTERVAL_S)
        except StoppedError as stopped:
            log.info("%s, between shots", stopped)
            return None
        return pending

    def _poll_once(self, poll: ShotPoller) -> PendingShot | None:
        """Return a new shot, or else a failed one whose delay is over, or else None."""
        self._stop.check()
        if self._configs.refresh():  # The edit may have removed the cause of a failure.
            self._backoffs.clear()
        try:
            self._fill_helper_pool()
            found = list(poll())
        except StoppedError:
            raise
        except DeltaError as error:
            if str(error) != self._logged_poll_error:
                log.error("%s", error)
            self._logged_poll_error = str(error)
            self._stop.wait(seconds=POLL_INTERVAL_AFTER_ERROR_S)
            return None
        self._logged_poll_error = ""

        # The failures of a shot that is no longer waiting are forgotten.
        self._backoffs = {shot: self._backoffs[shot] for shot in found if shot in self._backoffs}
        now = time.monotonic()
        new = [shot for shot in found if shot not in self._backoffs]
        retries = [shot for shot, backoff in self._backoffs.items() if backoff.retry_at < now]
        return next(iter(new or retries), None)

    def _attempt(self, pending: PendingShot, handle: ShotHandler) -> None:
        """Serve one shot, and schedule another try if it fails."""
        try:
            # A failure trips the shot's own Stop, and leaves the role's as it is.
            with closing(Stop(self._stop)) as shot_stop:
                handle(pending, shot_stop, self._helper_pool)
        except Exception as error:  # noqa: BLE001  (one shot must not end the role)
            self._stop.check()
            backoff = self._backoffs.setdefault(pending, _Backoff(time.monotonic()))
            if isinstance(error, IncompleteFileError):
                _delay_for_incomplete_file(pending, backoff, error)
            else:
                _delay_after_failure(pending, backoff, error)
        else:
            self._backoffs.pop(pending, None)


def _delay_for_incomplete_file(pending: PendingShot, backoff: _Backoff, error: Exception) -> None:
    """Schedule the next try after a twentieth of the time waited so far, but at least 0.2 s."""
    now = time.monotonic()
    waited_s = now - backoff.first_failed_at
    backoff.retry_at = now + min(max(waited_s / 20, 0.2), FIRST_DELAY_S)
    if waited_s > WARN_OF_INCOMPLETE_FILE_AFTER_S and backoff.logged_error != str(error):
        backoff.logged_error = str(error)
        log.warning("%s waits, as its source is not whole or is bad: %s", pending, error)


def _delay_after_failure(pending: PendingShot, backoff: _Backoff, error: Exception) -> None:
    """Schedule the next try after twice the last delay, and log the error if it is a new one."""
    first_s = FIRST_DELAY_IF_OFFERED_S if pending.is_offered else FIRST_DELAY_S
    max_s = MAX_DELAY_IF_OFFERED_S if pending.is_offered else MAX_DELAY_S
    delay_s = min(first_s * 2 ** min(backoff.n_failures, 20), max_s)
    backoff.retry_at = time.monotonic() + delay_s
    backoff.n_failures += 1
    if backoff.logged_error != describe(error):
        backoff.logged_error = describe(error)
        duration = "" if pending.is_offered else f" for {delay_s:g} s"
        unexpected = None if isinstance(error, DeltaError) else error  # It gets a traceback.
        log.error("%s is set aside%s: %s", pending, duration, describe(error), exc_info=unexpected)
