"""The store's runs, as the server keeps them between requests."""

import threading
import time
from collections import OrderedDict
from typing import Any, NamedTuple

from delta.errors import NoSuchRunError, StoreError
from delta.results.cache import SummaryCache
from delta.results.listing import Summary, summarise, summarise_unreadable
from delta.results.run import Run
from delta.results.snapshot import RunSnapshot
from delta.storage import Store
from delta.view.view_cache import ViewCache

# Two side by side, and the one that has just begun. The paper's shot has 385 MB of summary.
MAX_RUNS_OPEN, CACHE_BYTES = 3, 400 * 2**20
# A run that has ended changes only if it is resumed or replaced. A store may hold thousands.
LOOK_AGAIN_S, MAX_LOOKED_AT_AGAIN = 2.0, 20


class Listed(NamedTuple):
    summary: Summary
    started: float
    state: Any
    looked_at: float


class RunCache:
    """Safe from any thread."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._listed: dict[str, Listed] = {}
        self._open: OrderedDict[tuple[str, float], tuple[SummaryCache, ViewCache]] = OrderedDict()
        self._listing, self._opening = threading.Lock(), threading.Lock()

    def runs(self) -> list[Summary]:
        """The newest first."""
        with self._listing:
            known, now = self._listed, time.monotonic()
            stale = (name for name in known if now - known[name].looked_at > LOOK_AGAIN_S)
            due = sorted(stale, key=lambda name: known[name].looked_at)[:MAX_LOOKED_AT_AGAIN]
            self._listed = {
                name: self._look(name, known.get(name))
                if name not in known or name in due or known[name].summary["status"] == "running"
                else known[name]
                for name in self.store.run_ids()
            }
            newest_first = sorted(self._listed.values(), key=lambda each: -each.started)
        return [each.summary for each in newest_first]

    def open(self, run_id: str) -> tuple[RunSnapshot, ViewCache]:
        """Only an id that the store lists is ever made into a path."""
        if run_id not in self.store.run_ids():
            raise NoSuchRunError(f"there is no run {run_id[:200]!r}: choose one from the list")
        record = self.store.record(run_id)
        with self._opening:
            key = run_id, record.started
            cache, memory = self._open.setdefault(key, (SummaryCache(CACHE_BYTES), ViewCache()))
            self._open.move_to_end(key)
            if len(self._open) > MAX_RUNS_OPEN:
                self._open.popitem(last=False)
        return RunSnapshot(self.store, run_id, record, {}, cache).refreshed(), memory

    def _look(self, run_id: str, before: Listed | None) -> Listed:
        try:
            state = self.store.state(run_id)
            if before and state == before.state and before.summary["status"] != "running":
                return before._replace(looked_at=time.monotonic())
            run = Run(self.store, run_id)
            return Listed(summarise(run), run.started.timestamp(), state, time.monotonic())
        except StoreError as error:
            return Listed(summarise_unreadable(run_id, error), 0, None, time.monotonic())
