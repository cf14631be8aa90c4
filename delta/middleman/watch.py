"""Relays one shot after another, and first whatever its spool still holds."""

import glob
import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from delta.config.hops import hops, stream_stem
from delta.config.loading import ConfigFile
from delta.middleman.role import check_middleman, run_middleman
from delta.runtime.stop import Stop
from delta.transport.helper_pool import HelperPool
from delta.watch.config_watcher import ConfigWatcher
from delta.watch.loop import PendingShot, WatchLoop
from delta.watch.shot_files import find_shots
from delta.watch.upstream_poller import UpstreamPoller

log = logging.getLogger(__name__)

CHUNKS = "*/*.samples"


def watch_middleman(file: ConfigFile, stop: Stop) -> None:
    configs = ConfigWatcher(file, check_middleman, may_be_live=True)
    upstream = UpstreamPoller(configs, lambda config: hops(config)[:1], "middleman", stop)

    def look() -> Iterator[PendingShot]:
        config = configs.template
        numbered, other = (
            Path(config.spool.path, f"{stream_stem(each)}.relay-")
            for each in (config, replace(config, shot=None))
        )
        for shot, chunk in find_shots(numbered, CHUNKS).items():
            yield PendingShot(shot, str(chunk.parent))
        for chunk in islice(other.parent.glob(glob.escape(other.name) + CHUNKS), 1):
            yield PendingShot(None, str(chunk.parent))
        yield from upstream.poll()

    def relay(due: PendingShot, own: Stop, helper_pool: HelperPool) -> None:
        log.info("%s", due)
        left_in = Path(due.mark) if due.mark else None
        run_middleman(configs.for_shot(due.shot), own, helper_pool=helper_pool, left_in=left_in)
        upstream.note_finished(due)

    WatchLoop(configs, hops, stop).serve(look, relay)
