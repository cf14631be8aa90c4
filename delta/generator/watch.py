"""The generator under `--watch`, which sends each shot once it is completely written."""

import logging
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

from msgspec import structs

from delta.analysis.shot_plan import check_at_sender, check_config
from delta.config.hops import hops
from delta.config.loading import ConfigFile
from delta.config.senders import require_one_sender
from delta.config.settings import Config
from delta.errors import InputError
from delta.generator.pollers import FOLLOWED, FilePoller, ServerPoller
from delta.generator.requests import GiveWayError, ShotRequests
from delta.generator.role import send_source
from delta.generator.source_supplier import Pacing
from delta.runtime.stop import Stop
from delta.sources import Source, open_source
from delta.transport.helper_pool import HelperPool
from delta.watch.config_watcher import ConfigWatcher
from delta.watch.journal import Journal
from delta.watch.loop import IncompleteFileError, PendingShot, WatchLoop
from delta.watch.shot_files import ANY_SHOT, find_shots

log = logging.getLogger(__name__)


def watch_generator(file: ConfigFile, pacing: Pacing, stop: Stop) -> None:
    """Send every shot that appears, from `file.shot` on, until a signal comes."""
    configs = ConfigWatcher(replace(file, shot=None), _check_config, may_be_live=False)
    journal = Journal(configs.template, "generator")
    files = FilePoller(configs, journal, first_shot=file.shot or 0)
    server = ServerPoller(configs, journal, file.shot, stop)

    def available() -> Collection[int]:
        source = configs.template.source
        return server.candidates() if source.server else find_shots(source.path)

    requests = ShotRequests(journal, available)

    def poll() -> Iterator[PendingShot]:
        requests.poll(configs.template)
        return server.poll() if configs.template.source.server else files.poll()

    def send(pending: PendingShot, shot_stop: Stop, helper_pool: HelperPool) -> None:
        assert pending.shot is not None
        # A shot that has grown after it was followed to its end is sent again, as a recorded one.
        opener = partial(_open_checked_source, stop=shot_stop, follow=pending.version == FOLLOWED)
        config, source = configs.prepare_shot(pending.shot, opener)
        with source:
            log.info("%s: %s", pending, source.name)
            requests.close()
            try:
                final = send_source(
                    config, source, pacing, shot_stop, helper_pool, requests.give_way
                )
            except GiveWayError as error:
                log.info("%s: %s", pending, error)
                return
        # A shot that was sent again moves to the journal's end, where the latest are.
        others = dict(journal.shots)
        others.pop(pending.shot, None)
        journal.write(others | {pending.shot: final or pending.version})
        server.forget(pending.shot)

    source = configs.template.source
    log.info("watching %s", source.server or source.path.replace(str(ANY_SHOT), "*"))
    if not source.server and (unsent := sorted(set(files.candidates()) - set(journal.shots))):
        log.info(
            "unsent shots there: %d, from shot %d on; --shot N starts at a later one",
            len(unsent),
            unsent[0],
        )
    with closing(requests), closing(server):
        WatchLoop(configs, lambda config: hops(config)[:1], stop).serve(poll, send)


def _check_config(config: Config) -> None:
    """Raise InputError for a config that a generator cannot use under `--watch`."""
    require_one_sender(config)
    check_config(config, is_sender=True)
    if not config.source.server and str(ANY_SHOT) not in config.source.path:
        raise InputError(
            "source.path has no {shot}, so there is nothing to watch for: "
            "write it as in ECEI.{shot:06d}.GT.h5"
        )


def _open_checked_source(config: Config, stop: Stop, *, follow: bool) -> tuple[Config, Source]:
    """Open the source and check the analyses against it. Return the config and the source."""
    config = structs.replace(config, source=structs.replace(config.source, follow=follow))
    try:
        source = open_source(config, stop)
    except InputError as error:
        raise IncompleteFileError(str(error)) from None
    try:
        check_at_sender(config, source.stream_header)
    except BaseException:
        source.close()
        raise
    return config, source
