"""Lets `run` repair a run from its kept samples, when its source file is gone."""

import logging
import os
from contextlib import closing

from delta.analysis.resume import find_run_to_resume
from delta.config.senders import sender_configs
from delta.config.settings import Config
from delta.runtime.path_patterns import matching_paths
from delta.runtime.stop import Stop
from delta.storage import store_for

log = logging.getLogger(__name__)


def repair_if_source_is_gone(config: Config, run_id: str, stop: Stop) -> bool:
    """Resume a run in this process if no generator could, and return whether that was so.

    An interrupted run is left alone, because only its source can finish it.
    """
    paths = (sender_config.source.path for sender_config in sender_configs(config))
    gone = next((path for path in paths if path and not _is_there(path)), None)
    if gone is None:
        return False
    with closing(store_for(config.storage)) as store:
        record = find_run_to_resume(store, run_id, config)
        if record is None or record.samples is None:
            return False
        state = store.state(run_id)
        if state.status not in ("complete", "failed") and not state.is_lost:
            return False
        from delta.processor.detector import Detector
        from delta.processor.role import repair_run
        from delta.processor.worker_pools import start_worker_pools

        log.warning("%s is gone, so only the processor runs, on the kept samples", gone)
        with Detector(stop) as detector, start_worker_pools(config) as workers:
            workers.require_device(config)
            with detector.searching_after(config, run_id):
                repair_run(config, workers, store, record, stop)
    return True


def _is_there(path: str) -> bool:
    return os.path.lexists(path) or bool(matching_paths(path))
