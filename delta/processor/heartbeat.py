"""The loop with which a processor shows, through the store, that it is alive."""

import logging
import threading
from collections.abc import Callable

from delta.errors import StoreError, SupersededError
from delta.runtime.stop import Stop

log = logging.getLogger(__name__)


def send_heartbeats(
    write: Callable[[], None], every_s: float, is_over: threading.Event, stop: Stop
) -> None:
    """Call `write` regularly until `is_over` is set. Trip `stop` if the run has been taken over."""
    is_failing = False
    while not is_over.wait(every_s):
        try:
            write()
            is_failing = False
        except SupersededError as error:
            stop.trip(error)
        except StoreError as error:  # The run ends only if storing a result fails too.
            if not is_failing:
                log.warning("%s", error)
            is_failing = True
