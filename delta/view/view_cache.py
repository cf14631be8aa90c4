"""Keep what the views compute from a run's chunks, so that a redraw works only on new chunks."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import replace
from itertools import takewhile
from typing import Any, TypeVar

import numpy as np

from delta.analysis.summary import POWER
from delta.physics.events.event_list import EventList
from delta.physics.modes import ModeList
from delta.results.detections import ModesAndEvents, basis_of, read_stored
from delta.results.events import find_events
from delta.results.health import RunHealth
from delta.results.modes.search import ModeSearch
from delta.results.snapshot import RunSnapshot
from delta.storage.overview import Basis
from delta.storage.record import State
from delta.view.panels import Floats

Result = TypeVar("Result")

MAX_RESULTS = 32
MAX_RESULT_BYTES = 100 * 2**20
# Looking at all of a run's files is slow on a network file system. What it shows is therefore
# reused for this many times as long as it took.
HEALTH_REUSE_FACTOR = 10


class ViewCache:
    """The mean spectra, modes and events of one run, and its latest averages and movies.

    Any thread may use it. Chunks are known by their revision, so a chunk that is processed again
    counts as new.
    """

    def __init__(self) -> None:
        self._mean_power: dict[Hashable, Floats] = {}
        self._search_lock = threading.Lock()
        self._search = ModeSearch()
        self._stored: tuple[Basis, ModesAndEvents] | None = None
        self._events_lock = threading.Lock()
        self._events: tuple[Basis, EventList] | None = None
        self._results: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._results_lock = threading.Lock()
        self._health: tuple[State, RunHealth, float] | None = None

    def health(self, snapshot: RunSnapshot, state: State) -> RunHealth:
        """Return the run's status and ledger. Those of a run that has ended are briefly reused."""
        started = time.monotonic()
        if self._health:
            earlier_state, health, expiry = self._health
            if earlier_state == state and started < expiry:
                return health
        health = snapshot.read_health()
        if health.status != "running":
            now = time.monotonic()
            self._health = state, health, now + HEALTH_REUSE_FACTOR * (now - started)
        return health

    def remember(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Return the result that has this key, computing it if it is not among the latest."""
        with self._results_lock:
            if key in self._results:
                self._results.move_to_end(key)
                found: Result = self._results[key][0]
                return found
        result = compute()
        with self._results_lock:
            results = self._results
            results[key] = result, _size_of(result)
            while len(results) > MAX_RESULTS or (
                sum(size for _, size in results.values()) > MAX_RESULT_BYTES
            ):
                results.popitem(last=False)
        return result

    def mean_power(self, snapshot: RunSnapshot, chunks: list[int]) -> dict[int, Floats]:
        """Return each stored chunk's auto-power spectrum, as a mean over its good channels."""
        cached = self._mean_power
        output = snapshot.summary[POWER]
        names = np.array(snapshot.channels.names)
        revisions = {chunk: snapshot.revision(chunk) for chunk in chunks}
        new_chunks = [chunk for chunk in chunks if revisions[chunk] not in cached]
        for chunk in snapshot.chunks_with(new_chunks, output):
            # The summary's spectra are those of signals that were scaled to unit variance.
            power = snapshot.read(output, chunk)
            variance = snapshot.rms(chunk) ** 2
            is_used = np.isfinite(power[:, 0]) & np.isfinite(variance)
            # Bad channels that were not masked have values. They count only if all are bad.
            is_good = ~np.isin(names, list(snapshot.entries[chunk].bad_channels))
            if is_good.any():
                is_used &= is_good
            total = variance[is_used] @ power[is_used]
            cached[revisions[chunk]] = total / (is_used.sum() or np.nan)
        return {chunk: cached[key] for chunk, key in revisions.items() if key in cached}

    def mode_list(
        self, snapshot: RunSnapshot, *, is_running: bool, max_new_chunks: int | None = None
    ) -> tuple[ModeList, bool]:
        """Return the stored modes, or else search the new chunks and return all found so far.

        Also return whether `max_new_chunks` has left some chunks unsearched.
        """
        if stored := self.stored(snapshot):
            return stored.modes, False
        if is_running:
            # Chunks finish in any order, and one that is late must not break a mode in two.
            chunks = range(snapshot.record.n_chunks)
            finished = takewhile(snapshot.entries.__contains__, chunks)
            snapshot = replace(snapshot, entries={i: snapshot.entries[i] for i in finished})
        with self._search_lock:
            return self._search.update(snapshot, max_new_chunks), self._search.is_partial

    def event_list(self, snapshot: RunSnapshot) -> EventList:
        """Return the stored events, or else search the whole run unless it is unchanged."""
        if stored := self.stored(snapshot):
            return stored.events
        basis = basis_of(snapshot)
        with self._events_lock:
            if self._events is None or self._events[0] != basis:
                self._events = basis, find_events(snapshot)
            return self._events[1]

    def stored(self, snapshot: RunSnapshot) -> ModesAndEvents | None:
        """Return the modes and events that are stored with the run, if they are up to date."""
        basis = basis_of(snapshot)
        if (last := self._stored) and last[0] == basis:
            return last[1]
        if stored := read_stored(snapshot):
            self._stored = basis, stored
        return stored


def _size_of(result: Any) -> int:
    """Return a result's `nbytes`, or else the bytes of the arrays among its attributes."""
    parts = (
        [result] if hasattr(result, "nbytes") else list(getattr(result, "__dict__", {}).values())
    )
    return sum(getattr(part, "nbytes", 0) for part in parts)
