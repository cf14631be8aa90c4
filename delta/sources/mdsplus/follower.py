"""Follows nodes whose segments are still being written.

MDSplus has no mark for a finished shot. So it has ended once no node has changed for
`source.idle_s`.
"""

import logging
import time
from collections.abc import Sequence

from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.runtime.stop import Stop
from delta.sources.mdsplus.pool import ConnectionPool
from delta.sources.mdsplus.signals import Signal, Status
from delta.sources.mdsplus.survey import Timing, Track, extend_tracks, read_status

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.1
# A poll describes at most this many segments, so that chunks keep coming while it catches up.
MAX_NEW_PIECES = 1024


class Follower:
    """Polls the nodes, and adds each segment to its track once it is full.

    Attributes
    ----------
    statuses
        The status of each signal at the latest poll.
    has_ended
        Whether the tracks have all that they will get.
    fault
        Why they end before the shot does, or None.
    """

    def __init__(
        self, pool: ConnectionPool, signals: Sequence[Signal], settings: SourceSettings, stop: Stop
    ) -> None:
        self._pool = pool
        self._signals = signals
        self._settings = settings
        self._stop = stop
        self._n_outages = 0
        self._changed_at = time.monotonic()
        self.statuses = read_status(pool, signals)
        self.has_ended = False
        self.fault: str | None = None

    def wait_for_start(self) -> None:
        """Wait until every node has a full segment, or until the others seem never to get one.

        If none has begun, that is after `source.redial_s`.
        """
        deadline = time.monotonic() + self._settings.redial_s
        n_begun = 0
        begun_at = 0.0
        has_logged = False
        while True:
            in_tree = [status for status in self.statuses if status.nbytes >= 0]
            self._require_segments()
            begun = [status for status in in_tree if status.n_segments]
            if len(begun) > n_begun:
                n_begun, begun_at = len(begun), time.monotonic()
            are_all_in = n_begun == len(in_tree)
            is_late = time.monotonic() - begun_at >= self._settings.idle_s
            are_full = all(status.n_full_segments for status in begun)
            if (are_all_in or (begun and is_late)) and (are_full or self._is_idle):
                break
            if not begun and time.monotonic() >= deadline:
                break
            if not has_logged:
                log.info("waiting for the first segments of %s", self._signals[0].tdi)
                has_logged = True
            self._stop.wait(seconds=POLL_INTERVAL_S)
            self._read_status()
        # A first segment that was never filled is the whole shot.
        self.has_ended = not are_full

    def poll(self, tracks: Sequence[Track], timing: Timing) -> bool:
        """Add the new segments to the tracks, and return whether there were any."""
        if self.has_ended:
            return False
        self._read_status()
        is_idle = self._is_idle
        statuses = dict(zip(self._signals, self.statuses, strict=True))
        n_before = {track: len(track.pieces) for track in tracks}
        stops = {}
        is_behind = False
        for track in tracks:
            track.status = status = statuses[track.signal]
            if status.n_segments < len(track.pieces):
                return self._fail(f"{track.signal.tdi} has lost segments while it was followed")
            n_ready = status.n_segments if is_idle else status.n_full_segments
            stops[track] = min(n_ready, len(track.pieces) + max(MAX_NEW_PIECES // len(tracks), 1))
            is_behind |= stops[track] < n_ready
        faults = []
        try:
            extend_tracks(self._pool, stops)
        except InputError as error:
            faults.append((min(track.edges[-1] for track in tracks), str(error)))
        for track in tracks:
            for index in range(n_before[track], len(track.pieces)):
                try:
                    timing.require_fit(track, index)
                except InputError as error:
                    cause = str(error).rpartition(": ")[0]
                    faults.append((track.edges[index], f"{cause}: read the shot without follow"))
                    del track.pieces[index:], track.edges[index + 1 :]
                    break
        if faults:
            self._fail(min(faults)[1])
        self.has_ended |= is_idle and not is_behind
        return any(len(track.pieces) > n_before[track] for track in tracks)

    def wait_for(self, tracks: Sequence[Track], timing: Timing, n_samples: int) -> None:
        """Poll until every track has this many samples, or has ended."""
        while min(track.edges[-1] for track in tracks) < n_samples and not self.has_ended:
            if not self.poll(tracks, timing):
                self._stop.wait(seconds=POLL_INTERVAL_S)

    @property
    def _is_idle(self) -> bool:
        return time.monotonic() - self._changed_at >= self._settings.idle_s

    def _read_status(self) -> None:
        statuses = read_status(self._pool, self._signals)
        # While the server was away, its writers may have had to wait too.
        if statuses != self.statuses or self._pool.n_outages != self._n_outages:
            self._changed_at = time.monotonic()
        self.statuses = statuses
        self._n_outages = self._pool.n_outages

    def _require_segments(self) -> None:
        for signal, status in zip(self._signals, self.statuses, strict=True):
            if _is_whole(status):
                raise InputError(
                    f"{signal.tdi} is not stored in segments, so it cannot be followed: remove "
                    "source.follow"
                )

    def _fail(self, fault: str) -> bool:
        self.fault = fault
        self.has_ended = True
        return False


def _is_whole(status: Status) -> bool:
    return status.nbytes > 0 and not status.n_segments
