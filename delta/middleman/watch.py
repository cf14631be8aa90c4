"""The middleman under `--watch`, which relays unfinished spools and then each offered shot."""

import glob
import logging
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from msgspec.structs import replace

from delta.config.hops import hops
from delta.config.loading import ConfigFile
from delta.config.settings import Config
from delta.middleman.refetch import ShotWantedError
from delta.middleman.role import check_middleman, run_middleman, spool_prefix
from delta.runtime.stop import Stop
from delta.transport.helper_pool import HelperPool
from delta.watch.config_watcher import ConfigWatcher
from delta.watch.journal import Journal
from delta.watch.loop import PendingShot, WatchLoop
from delta.watch.shot_files import find_shots
from delta.watch.upstream_poller import UpstreamPoller

log = logging.getLogger(__name__)

# After "STEM.relay-", these match the rest of a spool folder's name, and a file that shows that the
# spool is unfinished. One with only an end may have lost all its chunks.
UNFINISHED_GLOBS = ("*/*.samples", "*/end*.json")
MAX_WANTED_SHOTS = 50  # They have to fit one inquiry.


def watch_middleman(file: ConfigFile, stop: Stop) -> None:
    """Relay one shot after another, until a signal comes."""
    configs = ConfigWatcher(file, check_middleman, may_be_live=True)
    upstream = UpstreamPoller(configs, lambda config: hops(config)[:1], "middleman", stop)
    wanted = Journal(configs.template, "middleman", "wanted")

    def poll() -> Iterator[PendingShot]:
        yield from spooled_shots(configs.template)
        yield from upstream.poll(wanted.shots)

    def relay(pending: PendingShot, shot_stop: Stop, helper_pool: HelperPool) -> None:
        log.info("%s", pending)
        config = configs.for_shot(pending.shot)
        spool_folder = Path(pending.version) if pending.version else None
        others = {shot: "" for shot in wanted.shots if shot != pending.shot}
        if pending.is_offered:  # The generator goes on offering it until it is delivered.
            wanted.write(others)
        try:
            run_middleman(config, shot_stop, helper_pool=helper_pool, spool_folder=spool_folder)
        except ShotWantedError:
            if pending.shot is not None:
                wanted.write(dict.fromkeys([*others, pending.shot][-MAX_WANTED_SHOTS:], ""))
            raise
        upstream.note_finished(pending)

    WatchLoop(configs, hops, stop).serve(poll, relay)


def spooled_shots(template: Config) -> Iterator[PendingShot]:
    """Yield the shots that have an unfinished spool, each with that folder as its `version`.

    `template` is a config with `ANY_SHOT` for the shot. A stream without a shot number comes last.
    """
    files: dict[int, Path] = {}
    for pattern in reversed(UNFINISHED_GLOBS):
        files |= find_shots(spool_prefix(template), pattern)
    for shot, file in sorted(files.items()):
        yield PendingShot(shot, str(file.parent))
    unnumbered = spool_prefix(replace(template, shot=None))
    patterns = (glob.escape(unnumbered.name) + pattern for pattern in UNFINISHED_GLOBS)
    for file in islice(chain.from_iterable(map(unnumbered.parent.glob, patterns)), 1):
        yield PendingShot(None, str(file.parent))
