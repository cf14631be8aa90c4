"""Keep what the dashboard has read of a store's runs from one request to the next."""

import threading
import time
from collections import OrderedDict
from dataclasses import replace
from typing import NamedTuple

from delta.errors import NoSuchRunError, StoreError
from delta.results.cache import SummaryCache
from delta.results.listing import Summary, summarise, summarise_unreadable
from delta.results.run import Run
from delta.results.snapshot import RunSnapshot
from delta.storage import Store
from delta.view.view_cache import ViewCache

# That is enough for two runs side by side, and for one that has just begun.
MAX_OPEN_RUNS = 3
# The summary of the shot in Kube et al. (2020) takes 385 MB.
CACHE_BYTES_PER_RUN = 400 * 2**20
# A run that has ended changes only if it is resumed, replaced or damaged, and a store may hold
# thousands. So it is checked again only after this time, and only a few are in one request.
RECHECK_AFTER_S = 2.0
MAX_RECHECKS = 20


class _ListedRun(NamedTuple):
    """A run's entry in the list of runs, with what is needed to tell when it is out of date."""

    summary: Summary
    started: float  # in Unix time
    checked_at: float  # on the monotonic clock

    @property
    def is_running(self) -> bool:
        return bool(self.summary["status"] == "running")


class RunCache:
    """A store's list of runs, and the caches of the runs shown last. Any thread may use it."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._listed: dict[str, _ListedRun] = {}
        self._listed_lock = threading.Lock()
        # The key includes the run's start time, so that a run that is replaced gets new caches.
        self._caches: OrderedDict[tuple[str, float], tuple[RunSnapshot, ViewCache]] = OrderedDict()
        self._caches_lock = threading.Lock()

    def summaries(self) -> list[Summary]:
        """Return a summary of each of the store's runs, the newest first."""
        with self._listed_lock:
            old = self._listed
            now = time.monotonic()
            stale = [run_id for run_id in old if now - old[run_id].checked_at > RECHECK_AFTER_S]
            to_recheck = sorted(stale, key=lambda run_id: old[run_id].checked_at)[:MAX_RECHECKS]
            listed = {}
            for run_id in self.store.run_ids():
                run = old.get(run_id)
                if run is None or run.is_running or run_id in to_recheck:
                    run = self._check_run(run_id)
                listed[run_id] = run
            self._listed = listed
        return [run.summary for run in sorted(listed.values(), key=lambda run: -run.started)]

    def open(self, run_id: str) -> tuple[RunSnapshot, ViewCache]:
        """Return a new snapshot of a run, and the cache of its views."""
        # The id comes from a URL. Only one that the store lists may ever become part of a path.
        if run_id not in self.store.run_ids():
            raise NoSuchRunError(f"there is no run {run_id[:200]!r}: choose one from the list")
        record = self.store.record(run_id)
        key = run_id, record.started
        with self._caches_lock:
            if key not in self._caches:
                summary_cache = SummaryCache(CACHE_BYTES_PER_RUN)
                self._caches[key] = (
                    RunSnapshot(self.store, run_id, record, {}, summary_cache),
                    ViewCache(),
                )
            first, view_cache = self._caches[key]
            self._caches.move_to_end(key)
            if len(self._caches) > MAX_OPEN_RUNS:
                self._caches.popitem(last=False)
        return replace(first, record=record, entries={}).refreshed(), view_cache

    def others_version(self, snapshot: RunSnapshot) -> str:
        """Return a text that changes when another run of the shot is listed, or when it ends."""
        shot = snapshot.record.header.shot
        return " ".join(
            f"{run_id} {run.summary['status']}"
            for run_id, run in self._listed.items()
            if shot is not None and run.summary.get("shot") == shot and run_id != snapshot.run_id
        )

    def _check_run(self, run_id: str) -> _ListedRun:
        """Summarise a run as it is now."""
        try:
            run = Run(self.store, run_id)
            summary = summarise(run) | {"diagnostic": run.config.get("diagnostic")}
            return _ListedRun(summary, run.started.timestamp(), time.monotonic())
        except StoreError as error:
            return _ListedRun(summarise_unreadable(run_id, error), 0, time.monotonic())
