"""Finds and stores the modes and events of each run that has ended, on a thread of rank 0."""

import logging
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Self

from delta.config.settings import Config
from delta.errors import DeltaError, InputError, MachineError, StoppedError, StoreError, describe
from delta.processor.equilibrium import attach_configured
from delta.results.derive import derive_documents
from delta.results.parallel import stopped_by
from delta.runtime.stop import Stop, WakeEvent
from delta.storage import store_for

log = logging.getLogger(__name__)

MAX_WAITING_RUNS = 100
# A search that is stopped ends between two chunks. One that is stuck is left behind after this.
LEAVE_AFTER_S = 1.0


class Detector:
    """Searches runs one at a time, while the processor goes on to the next shot or closes down.

    It is a context manager, and leaving it waits for the runs that were handed over. A signal ends
    that wait. No failure reaches the caller, since a run is whole without its modes and events.
    """

    def __init__(self, stop: Stop) -> None:
        self._stop = stop
        self._executor = ThreadPoolExecutor(1, "detector")
        self._searches: dict[str, Future[None]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown()

    @property
    def is_idle(self) -> bool:
        """Whether no run is being searched, and none waits."""
        return all(search.done() for search in self._searches.values())

    @contextmanager
    def searching_after(self, config: Config, run_id: str) -> Iterator[None]:
        """Search a run once the block has written it, even if some chunks failed or never came."""
        try:
            yield
        except (InputError, MachineError, StoppedError, StoreError):
            raise
        except DeltaError:
            self.search(config, run_id)
            raise
        self.search(config, run_id)

    def search(self, config: Config, run_id: str) -> None:
        """Have a run of the config's store searched, unless it is up to date. Return at once."""
        if earlier := self._searches.get(run_id):
            earlier.cancel()
        self._searches = {name: each for name, each in self._searches.items() if not each.done()}
        if len(self._searches) >= MAX_WAITING_RUNS:
            _log_failure(run_id, DeltaError(f"{MAX_WAITING_RUNS} earlier runs still wait for that"))
        else:
            self._searches[run_id] = self._executor.submit(self._search_in_time, config, run_id)

    def _search_in_time(self, config: Config, run_id: str) -> None:
        """Run one search on a thread of its own, and wait no longer than its time limit."""
        limit_s = config.processor.detect_timeout_s
        outcome: Future[str | None] = Future()
        started = time.monotonic()
        with closing(Stop(self._stop)) as stop, closing(WakeEvent()) as finished:
            outcome.add_done_callback(lambda _: finished.set())
            thread = threading.Thread(
                target=_search, args=(config, run_id, stop, outcome), name="search", daemon=True
            )
            try:
                stop.check()
                thread.start()
                if not stop.wait(finished, seconds=limit_s):
                    raise DeltaError(f"that took over processor.detect_timeout_s, {limit_s:g} s")
                if found := outcome.result():
                    log.info(
                        "run %s: found %s, in %.1f s", run_id, found, time.monotonic() - started
                    )
            except Exception as error:  # noqa: BLE001  (It must not fail the run.)
                stop.trip(error)
                _log_failure(run_id, error)
                if thread.is_alive():
                    thread.join(LEAVE_AFTER_S)


def _search(config: Config, run_id: str, stop: Stop, outcome: Future[str | None]) -> None:
    try:
        with closing(store_for(config.storage)) as store, stopped_by(stop):
            attach_configured(config, store, run_id)
            found = derive_documents(store, run_id, should_detect=config.processor.detect)
    except Exception as error:  # noqa: BLE001  (The waiting thread reports it.)
        outcome.set_exception(error)
    else:
        outcome.set_result(found)


def _log_failure(run_id: str, error: Exception) -> None:
    log.warning(
        "the modes and events of run %s are not stored (%s): resume the run to store them",
        *(run_id, describe(error)),
        exc_info=None if isinstance(error, DeltaError) else error,
    )
