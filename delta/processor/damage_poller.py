"""Looks through a store for damaged runs, while a processor under `--watch` has nothing to do."""

from collections.abc import Iterator
from contextlib import closing, suppress

from delta.errors import StoreError
from delta.processor.detector import Detector
from delta.results.parallel import stopped_by
from delta.results.verify import read_everything
from delta.runtime.stop import Stop
from delta.storage import store_for
from delta.storage.damage import RunChecker, reports_damage
from delta.watch.config_watcher import ConfigWatcher
from delta.watch.loop import PendingShot

# The latest runs are read in full up to this size in all, which delays a shot by seconds at most.
MAX_READ_BYTES = 2e9
MAX_RUNS_SEARCHED = 10


class DamagedRun(PendingShot):
    """A shot whose run is to be repaired without a sender. Its `version` is the run's id."""


class DamagePoller:
    """Checks each run once that was in the store when the processor started, the latest first.

    The latest also go to the detector, in case their modes and events are missing or out of date.
    """

    def __init__(self, configs: ConfigWatcher, detector: Detector, stop: Stop) -> None:
        self._config = configs.template
        self._storage = configs.template.storage
        self._detector = detector
        self._stop = stop
        self._bytes_left = MAX_READ_BYTES
        with closing(store_for(self._storage)) as store:
            # Under `--watch` a run is named after its shot, and a longer number is a later one.
            self._unchecked = sorted(store.run_ids(), key=lambda run_id: (len(run_id), run_id))
        self._to_search = set(self._unchecked[-MAX_RUNS_SEARCHED:])

    def poll(self) -> Iterator[DamagedRun]:
        """Check one more run, and yield it if it is damaged."""
        # An old run must not queue before a new shot's search.
        if not (self._unchecked and self._detector.is_idle):
            return
        run_id = self._unchecked.pop()
        # An unreadable run cannot be resumed. `runs` and `verify` name it.
        with closing(store_for(self._storage)) as store, suppress(StoreError):
            checker = RunChecker.read(store, run_id)
            if not self._is_ours(checker):
                return
            if self._is_damaged(checker):
                yield DamagedRun(checker.record.header.shot, run_id)
            elif run_id in self._to_search:
                self._detector.search(self._config, run_id)

    @staticmethod
    def _is_ours(checker: RunChecker) -> bool:
        """Return whether a run came from a stream, and neither a processor nor that goes on."""
        record = checker.record
        is_running = checker.state.status == "running" and not checker.state.is_abandoned
        awaits_end = record.header.timebase.is_live and record.end is None
        return not (record.origin or is_running or awaits_end)

    def _is_damaged(self, checker: RunChecker) -> bool:
        # An earlier repair may have been interrupted.
        unrepaired = filter(reports_damage, checker.entries.values())
        can_go_on = checker.record.samples and any(entry.checksum for entry in unrepaired)
        if can_go_on or checker.state.is_lost or checker.quick_findings():
            return True
        if checker.nbytes > self._bytes_left:
            return False
        self._bytes_left -= checker.nbytes
        with stopped_by(self._stop):
            return bool(read_everything(checker)[0])
