"""The middleman under `--watch`, which relays unfinished spools and then each offered shot."""

import glob
import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from delta.config.hops import hops
from delta.config.loading import ConfigFile
from delta.config.settings import Config
from delta.middleman.role import check_middleman, run_middleman, spool_prefix
from delta.runtime.stop import Stop
from delta.transport.helper_pool import HelperPool
from delta.watch.config_watcher import ConfigWatcher
from delta.watch.loop import PendingShot, WatchLoop
from delta.watch.shot_files import find_shots
from delta.watch.upstream_poller import UpstreamPoller

log = logging.getLogger(__name__)

# After "STEM.relay-", this matches the rest of a spool folder's name, and a chunk file in it.
CHUNK_GLOB = "*/*.samples"


def watch_middleman(file: ConfigFile, stop: Stop) -> None:
    """Relay one shot after another, until a signal comes."""
    configs = ConfigWatcher(file, check_middleman, may_be_live=True)
    upstream = UpstreamPoller(configs, lambda config: hops(config)[:1], "middleman", stop)

    def poll() -> Iterator[PendingShot]:
        yield from spooled_shots(configs.template)
        yield from upstream.poll()

    def relay(pending: PendingShot, shot_stop: Stop, helper_pool: HelperPool) -> None:
        log.info("%s", pending)
        config = configs.for_shot(pending.shot)
        spool_folder = Path(pending.version) if pending.version else None
        run_middleman(config, shot_stop, helper_pool=helper_pool, spool_folder=spool_folder)
        upstream.note_finished(pending)

    WatchLoop(configs, hops, stop).serve(poll, relay)


def spooled_shots(template: Config) -> Iterator[PendingShot]:
    """Yield the shots that still have chunks in a spool, each with that folder as its `version`.

    `template` is a config with `ANY_SHOT` for the shot. A stream without a shot number comes last.
    """
    for shot, chunk_file in find_shots(spool_prefix(template), CHUNK_GLOB).items():
        yield PendingShot(shot, str(chunk_file.parent))
    unnumbered = spool_prefix(replace(template, shot=None))
    chunk_files = unnumbered.parent.glob(glob.escape(unnumbered.name) + CHUNK_GLOB)
    for chunk_file in islice(chunk_files, 1):
        yield PendingShot(None, str(chunk_file.parent))
