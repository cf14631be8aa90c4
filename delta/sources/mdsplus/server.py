"""What `--watch` and `doctor` ask an MDSplus server."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import chain

import msgspec
from msgspec.structs import replace

from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.model.checksums import checksum
from delta.runtime.stop import Stop
from delta.sources.mdsplus.diagnostics import Diagnostic, diagnostic_for
from delta.sources.mdsplus.pool import ConnectionPool
from delta.sources.mdsplus.session import MAX_SHOT, NoSuchShotError, Pulse, Session
from delta.sources.mdsplus.signals import (
    EMPTY,
    MAX_DESCRIBED,
    Piece,
    Signal,
    Status,
    ask_status,
    batches,
)
from delta.sources.mdsplus.survey import absence, describe_each
from delta.sources.mdsplus.version import fingerprint
from delta.sources.shot_server import ShotServer

MAX_REMEMBERED_SHOTS = 100


class MdsplusServer(ShotServer):
    """The shots on an MDSplus server, seen through one connection."""

    def __init__(self, settings: SourceSettings, stop: Stop) -> None:
        self._settings = settings
        # Whoever polls asks again anyway, so a lost server is reported at once.
        self._pool = ConnectionPool(replace(settings, connections=1, redial_s=0), None, stop)
        self._tree = diagnostic_for(settings, 1).tree
        self._arrived: dict[int, set[Signal]] = {}

    def current_shot(self) -> int | None:
        """Return the tree's current shot, or None if it has none."""
        shot = self._pool.run(
            lambda session: session.get("TreeShr->TreeGetCurrentShotId($)", self._tree)
        )
        return int(shot) if shot and shot > 0 else None

    def version(self, shot: int) -> str | None:
        """Return a fingerprint of the shot's signals, or None if none has samples."""
        if not 0 < shot <= MAX_SHOT:
            return None
        diagnostic = diagnostic_for(self._settings, shot)
        if diagnostic.pulse is None:
            arrived = self._arrived_points(diagnostic)
            return checksum(msgspec.json.encode(sorted(arrived))) if arrived else None
        try:
            statuses = self._statuses(diagnostic.pulse, diagnostic.signals())
        except NoSuchShotError:
            return None
        return fingerprint(statuses) if not all(status.absence for status in statuses) else None

    def check(self, shot: int | None) -> str:
        """Ask for the current shot, and for the signals of `shot`. Describe what is found."""
        self.current_shot()  # This also dials, which is not to be timed.
        started = time.perf_counter()
        current = self.current_shot()
        found = f"{self._settings.server} answers in {1e3 * (time.perf_counter() - started):.1f} ms"
        if current:
            found += f", and the current shot of {self._tree} is {current}"
        if shot is None:
            self.version(current or 1)  # This raises an error if there is no such tree.
            return found if current else f"{found}, and {self._tree} has no current shot"
        diagnostic = diagnostic_for(self._settings, shot)
        signals = diagnostic.signals()
        if diagnostic.pulse:
            statuses = self._statuses(diagnostic.pulse, signals)
            causes = {s: status.absence for s, status in zip(signals, statuses, strict=True)}
        else:  # The server would have to read the whole shot to tell about every point.
            signals = signals[:1]
            causes = {signals[0]: self._pool.run(partial(_absence_of_point, signal=signals[0]))}
        absent = {signal: cause for signal, cause in causes.items() if cause}
        is_awaited = self._settings.follow and set(absent.values()) == {EMPTY}
        if absent and not is_awaited:
            diagnostic.remark_on_absent(absent, len(signals))
        if diagnostic.pulse is None:
            return f"{found}; {signals[0].tdi} has samples"
        n_found = len(signals) - len(absent)
        return f"{found}; in shot {shot}, {n_found} of {len(signals)} channels have samples"

    def close(self) -> None:
        """Close the connection."""
        self._pool.close()

    def _statuses(self, pulse: Pulse, signals: Sequence[Signal]) -> list[Status]:
        def ask(session: Session) -> list[Status]:
            # The tree is opened anew, because a shot may have been deleted and made again.
            with session.opened(pulse):
                groups = batches(signals, MAX_DESCRIBED)
                return list(chain.from_iterable(ask_status(session, group) for group in groups))

        return self._pool.run(ask)

    def _arrived_points(self, diagnostic: Diagnostic) -> set[Signal]:
        """Return the points that have samples. Each costs the server a read, so ask once."""
        arrived = self._arrived.pop(diagnostic.shot, set())
        self._arrived[diagnostic.shot] = arrived
        if len(self._arrived) > MAX_REMEMBERED_SHOTS:
            del self._arrived[next(iter(self._arrived))]
        awaited = [signal for signal in diagnostic.signals() if signal not in arrived]
        # A shot that has none of a few points spread over the array has not come yet.
        if not arrived and all(map(self._is_absent, awaited[:: max(len(awaited) // 4, 1)])):
            return arrived
        arrived.update(signal for signal in awaited if not self._is_absent(signal))
        return arrived

    def _is_absent(self, point: Signal) -> bool:
        return bool(self._pool.run(partial(_absence_of_point, signal=point)))


def _absence_of_point(session: Session, signal: Signal) -> str | None:
    (piece,) = describe_each(session, [signal.tdi])
    if not isinstance(piece, Piece) and not absence(signal, piece):
        raise InputError(f"{signal.tdi} cannot be read ({piece}): check source.server")
    return absence(signal, piece)
