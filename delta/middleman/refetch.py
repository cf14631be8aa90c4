"""Gets chunks again that the spool has lost after the generator had finished the shot."""

import logging
import threading
import time
from contextlib import suppress

from delta.errors import DeltaError, InputError, LinkError
from delta.middleman.relay import Relay
from delta.runtime.stop import Stop
from delta.transport.network.connect import ask_offer
from delta.transport.receiver import Receiver

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.25


class ShotWantedError(DeltaError):
    """The spool has lost part of a shot, which only the generator can give again."""


def refetch(
    relay: Relay, receiver: Receiver, limit_s: float | None, is_over: threading.Event, stop: Stop
) -> None:
    """Ask the generator for the shot while the relay lacks chunks, until `is_over` is set.

    A generator under `--watch` then offers the shot again, and `receiver` takes what is missing.
    If none does within `limit_s`, the relay gives those chunks up.
    """
    hop = receiver.hop
    waiting_since = time.monotonic()
    while not is_over.wait(POLL_INTERVAL_S):
        stop.check()
        lacking = relay.lacking
        if not lacking or receiver.is_receiving:
            waiting_since = time.monotonic()
        elif limit_s is not None and time.monotonic() - waiting_since > limit_s:
            log.warning("no sender has brought %s again in %g s", lacking, limit_s)
            relay.give_up()
            return
        elif hop.spec.has_control_connection and relay.header and relay.header.shot is not None:
            with suppress(InputError, LinkError):  # The receiver reports what answers there.
                ask_offer(hop, stop, wanted=[relay.header.shot])
