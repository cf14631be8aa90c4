"""What interrupts a hop, and how long its ends wait for each other afterwards."""

import logging
import time
from collections.abc import Callable

from delta.config.hops import Hop
from delta.errors import LinkError, PeerError

log = logging.getLogger(__name__)


class OutageError(LinkError):
    """A new connection may mend it."""


class DamageError(OutageError):
    """The peer is there, but steps do not arrive as they were sent."""


class KilledError(DamageError):
    """Something has killed a helper process. A new one may succeed."""


def out_of_turn(message: object) -> OutageError:
    return OutageError(f"it sent {type(message).__name__} out of turn")


class DepartureError(OutageError):
    """The peer has said why it left."""


class RenewalError(OutageError):
    """The receiver calls again, since it needs other chunks than it has said."""


class GaveUpError(PeerError):
    """The peer has been away for longer than the hop allows."""


class ReconnectPolicy:
    """The first wait for a peer has no limit. After an outage it has the hop's `redial_s`."""

    def __init__(self, hop: Hop, peer: str, keep_waiting: Callable[[], bool] | None) -> None:
        """`peer` names the other end. While `keep_waiting` returns True, there is no limit."""
        self._hop = hop
        self._peer = peer
        self._keep_waiting = keep_waiting
        self.has_connected = self._has_warned = False
        self._outage: tuple[float, str] | None = None  # since when, and the latest cause

    @property
    def is_connected(self) -> bool:
        return self.has_connected and self._outage is None

    @property
    def outage(self) -> str | None:
        """In words."""
        outage = self._outage
        return outage and self._account(outage[1])

    def lose(self, cause: object) -> None:
        since, known = self._outage or (time.monotonic(), None)
        if str(cause) != known and not isinstance(cause, RenewalError):
            self._has_warned = True
            limit_s = self._hop.settings.redial_s
            how_long = "" if limit_s is None else f" up to {limit_s:g} s"
            log.warning("%s; waiting%s for it", self._account(cause), how_long)
        self.has_connected, self._outage = True, (since, str(cause))

    def regain(self) -> None:
        if self._has_warned:
            log.info("the %s on %s is back", self._peer, self._hop)
        self.has_connected, self._has_warned, self._outage = True, False, None

    def forget(self) -> None:
        self._outage = None

    def check(self) -> None:
        limit_s = self._hop.settings.redial_s
        if self._outage is None or limit_s is None or (self._keep_waiting and self._keep_waiting()):
            return
        since, cause = self._outage
        if time.monotonic() - since >= limit_s:
            raise GaveUpError(
                f"{self._account(cause)} and gave up after {limit_s:g} s: start the same commands "
                f"again to go on, and raise {self._hop.key}.redial_s to wait longer"
            )

    def _account(self, cause: object) -> str:
        return f"lost the {self._peer} on {self._hop} ({cause})"
