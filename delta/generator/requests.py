"""Lets a middleman ask a generator under `--watch` for shots that it has already finished."""

import logging
from collections.abc import Callable, Collection
from contextlib import suppress

from delta.config.hops import Hop, hops
from delta.config.settings import Config
from delta.errors import DeltaError, InputError
from delta.transport.network.listener import Listener
from delta.watch.journal import Journal

log = logging.getLogger(__name__)


class GiveWayError(DeltaError):
    """The shot on offer has to wait, because the middleman first needs an earlier one again."""


class ShotRequests:
    """Takes each shot that is asked for out of the journal, so that it is offered again.

    Parameters
    ----------
    journal
        The generator's finished shots.
    find_shots
        A function that returns the shots whose source files are there.
    """

    def __init__(self, journal: Journal, find_shots: Callable[[], Collection[int]]) -> None:
        self._journal = journal
        self._find_shots = find_shots
        self._listener: Listener | None = None
        self._hop: Hop | None = None

    def poll(self, config: Config) -> None:
        """Between shots, listen on the hop's port in place of a sender, and take any requests."""
        hop = hops(config)[0]
        if hop != self._hop:
            self.close()
        can_be_asked = config.relay is not None and hop.spec.has_control_connection
        if can_be_asked and self._journal.shots and not self._listener:
            with suppress(InputError):  # The next shot's sender meets that fault, and reports it.
                self._listener = Listener(hop, None, is_idle=True)
                self._hop = hop
        if self._listener:
            self._reopen(self._listener.take_wanted())

    def give_way(self, wanted: Collection[int]) -> None:
        """While a shot waits for its receiver, raise GiveWayError if another has to go first."""
        if self._reopen(wanted):
            raise GiveWayError("it waits, since the middleman first needs another shot again")

    def close(self) -> None:
        """Stop listening, so that a sender can have the port."""
        if self._listener:
            self._listener.close()
        self._listener = None

    def _reopen(self, wanted: Collection[int]) -> bool:
        """Take these shots out of the journal if their files are there. Return whether any is."""
        finished = self._journal.shots
        shots = set(wanted) & set(finished)
        if not (shots := shots and shots & set(self._find_shots())):
            return False
        for shot in sorted(shots):
            log.warning("shot %d is offered again, since the middleman lacks some of it", shot)
        self._journal.write({shot: finished[shot] for shot in finished if shot not in shots})
        return True
