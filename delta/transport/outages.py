"""The errors that interrupt a hop, and how long its ends then wait for each other."""

import logging
import time
from collections.abc import Callable

from delta.config.hops import Hop
from delta.errors import DeltaError, LinkError, PeerError

log = logging.getLogger(__name__)


class OutageError(LinkError):
    """The hop is interrupted in a way that a new connection may repair."""


class TransferError(OutageError):
    """The peer is there, but its steps are lost, late or corrupt."""


class HelperKilledError(TransferError):
    """Something has killed a helper process. A new one may succeed."""


class OverdueError(TransferError):
    """A helper process has not read or written a step of a file in time."""


def unexpected_message(message: object) -> OutageError:
    """Return the error for a message that the protocol does not allow at this point."""
    return OutageError(f"it sent {type(message).__name__} out of turn")


class PeerLeftError(OutageError):
    """The peer has closed the connection, and has said why."""


class ResyncError(OutageError):
    """The receiver is reconnecting, because it needs other chunks than it has asked for."""


class ReopenError(DeltaError):
    """The role closes its receiver in order to open another, which asks for other chunks."""


class GaveUpError(PeerError):
    """The peer has been away for longer than the hop's `redial_s`."""


class ReconnectPolicy:
    """Tracks the outages of a hop, logs them, and decides when to give up on the peer.

    The first wait for a peer has no limit. After an outage, the limit is the hop's `redial_s`.
    """

    def __init__(self, hop: Hop, peer: str, keep_waiting: Callable[[], bool] | None) -> None:
        """Start unconnected. `peer` is "sender" or "receiver"; `keep_waiting` lifts the limit."""
        self._hop = hop
        self._peer = peer
        self._keep_waiting = keep_waiting
        self.has_connected = False
        self._has_warned = False
        # This holds the time at which the outage began, and its latest cause.
        self._outage: tuple[float, str] | None = None

    @property
    def is_connected(self) -> bool:
        """Whether the peer has connected, and has not been lost since."""
        return self.has_connected and self._outage is None

    @property
    def outage(self) -> str | None:
        """A description of the current outage, or None if there is none."""
        outage = self._outage
        return outage and self._describe(outage[1])

    def note_outage(self, cause: object) -> None:
        """Record that the peer is lost, and log a warning if the cause is a new one."""
        since, last_cause = self._outage or (time.monotonic(), None)
        if str(cause) != last_cause and not isinstance(cause, ResyncError):
            self._has_warned = True
            limit_s = self._hop.settings.redial_s
            how_long = "" if limit_s is None else f" up to {limit_s:g} s"
            log.warning("%s; waiting%s for it", self._describe(cause), how_long)
        self.has_connected = True
        self._outage = (since, str(cause))

    def note_contact(self) -> None:
        """Record that the peer is there, which ends any outage."""
        if self._has_warned:
            log.info("the %s on %s is back", self._peer, self._hop)
        self.has_connected = True
        self._has_warned = False
        self._outage = None

    def clear_outage(self) -> None:
        """Forget the current outage, so that the next one gets the whole time limit."""
        self._outage = None

    def check(self) -> None:
        """Raise GaveUpError if the outage has lasted longer than the hop's `redial_s`."""
        limit_s = self._hop.settings.redial_s
        if self._outage is None or limit_s is None or (self._keep_waiting and self._keep_waiting()):
            return
        since, cause = self._outage
        if time.monotonic() - since >= limit_s:
            raise GaveUpError(
                f"{self._describe(cause)} and gave up after {limit_s:g} s: start the same commands "
                f"again to go on, and raise {self._hop.key}.redial_s to wait longer"
            )

    def _describe(self, cause: object) -> str:
        return f"lost the {self._peer} on {self._hop} ({cause})"
