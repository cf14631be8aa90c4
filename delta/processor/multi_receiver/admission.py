"""Decides whether one of several receivers joins a run that is going on, or has to begin it."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from delta.analysis.resume import find_run_to_resume
from delta.config.settings import Config
from delta.errors import InputError, StoreError
from delta.model.messages import Header
from delta.processor.multi_receiver.roster import Presence, read_presences, silence_s
from delta.runtime.machine import Process
from delta.runtime.stop import Stop
from delta.storage import Store
from delta.storage.record import State

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.05
SEARCH_INTERVAL_S = 0.25  # Without a run's id, every run's state has to be read.


class OpenAttempt(NamedTuple):
    """An attempt at a run that other receivers are working on."""

    run_id: str
    state: State
    presences: dict[int, Presence]


def await_attempt(
    config: Config,
    store: Store,
    header: Header,
    run_id: str | None,
    limit_s: float,
    is_wanted: Callable[[], bool],
    stop: Stop,
) -> OpenAttempt | None:
    """Wait until other receivers are working on this stream, and return their attempt.

    Return None after `limit_s`, or once `is_wanted` is false. Raise InputError if the run has
    other settings, or if this receiver is running twice.
    """
    deadline = time.monotonic() + limit_s
    while not (attempt := _find_attempt(config, store, header, run_id)):
        if time.monotonic() >= deadline or not is_wanted():
            return None
        stop.wait(seconds=POLL_INTERVAL_S if run_id else SEARCH_INTERVAL_S)
    find_run_to_resume(store, attempt.run_id, config)
    _require_no_twin(config, store, attempt, stop)
    return attempt


def _find_attempt(
    config: Config, store: Store, header: Header, run_id: str | None
) -> OpenAttempt | None:
    for name in filter(store.has, [run_id]) if run_id else reversed(store.run_ids()):
        with suppress(StoreError):  # The run is of a newer release, or is being deleted.
            state = store.state(name)
            if state.status != "running":
                continue
            presences = read_presences(store, name, state.attempt, config.receivers)
            others = [each for number, each in presences.items() if number != config.receiver]
            is_open = any(other.seems_alive for other in others)
            if is_open and (run_id or store.record(name).header.is_same_source(header)):
                return OpenAttempt(name, state, presences)
    return None


def _require_no_twin(config: Config, store: Store, attempt: OpenAttempt, stop: Stop) -> None:
    """Wait until an earlier process with this receiver's number is dead, or raise InputError."""
    number = config.receiver or 0
    first = attempt.presences.get(number)
    deadline = time.monotonic() + silence_s(config)
    while first and first.process != Process.this() and time.monotonic() < deadline:
        presences = read_presences(store, attempt.run_id, first.attempt, config.receivers)
        latest = presences.get(number)
        if latest is None or not latest.seems_alive:
            return
        if latest.updated != first.updated:
            raise InputError(
                f"run {attempt.run_id} has its receiver {number} already, {latest.process}: end "
                "that one, or choose another --receiver"
            )
        stop.wait(seconds=SEARCH_INTERVAL_S)
