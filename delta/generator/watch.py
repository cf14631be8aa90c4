"""The generator under `--watch`, which sends each shot once its files are completely written."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from delta.analysis.shot_plan import check_at_sender, check_config
from delta.config.hops import hops
from delta.config.loading import ConfigFile
from delta.config.senders import require_one_sender
from delta.config.settings import Config
from delta.errors import InputError
from delta.generator.requests import GiveWayError, ShotRequests
from delta.generator.role import send_source
from delta.generator.source_supplier import Pacing
from delta.runtime.stop import Stop
from delta.sources import Source, open_source
from delta.sources.kstar.recorded import linked_files
from delta.transport.helper_pool import HelperPool
from delta.watch.config_watcher import ConfigWatcher
from delta.watch.journal import Journal
from delta.watch.loop import IncompleteFileError, PendingShot, WatchLoop
from delta.watch.shot_files import ANY_SHOT, FileStability, find_shots, is_same_version

log = logging.getLogger(__name__)

# This many of the latest finished shots are sent again if their files change.
N_RECHECKED_SHOTS = 20


class SourcePoller:
    """Looks for shots whose source files are new or changed, and are no longer being written."""

    def __init__(self, configs: ConfigWatcher, journal: Journal, first_shot: int) -> None:
        self._configs = configs
        self._journal = journal
        self._first_shot = first_shot
        self._stability = FileStability()
        # This has each source file's fingerprint, and the files that it linked to at that time.
        self._links: dict[Path, tuple[str, list[Path]]] = {}

    def candidates(self) -> dict[int, Path]:
        """Return the source file of each shot that is unsent, or is among the latest sent."""
        finished = self._journal.shots
        rechecked = list(finished)[-N_RECHECKED_SHOTS:]
        return {
            shot: path
            for shot, path in find_shots(self._configs.template.source.path).items()
            if shot >= self._first_shot and (shot not in finished or shot in rechecked)
        }

    def poll(self) -> Iterator[PendingShot]:
        """Yield the shots that are ready to be sent, each with the fingerprint of its files."""
        paths = self.candidates()
        still_s = self._configs.template.watch.still_s
        self._links = {path: self._links[path] for path in paths.values() if path in self._links}
        for shot, path in paths.items():
            fingerprint = self._fingerprint_with_links(path, still_s)
            if fingerprint and not is_same_version(self._journal.shots.get(shot), fingerprint):
                yield PendingShot(shot, fingerprint)

    def _fingerprint_with_links(self, path: Path, still_s: float) -> str | None:
        """Return the fingerprint of a file and those that it links to, or None while any changes.

        A KSTAR master file links to the files with the samples, which may arrive after it. Any
        other file has no links. Listing them opens the file, so that is done once for each version.
        """
        fingerprint = self._stability.fingerprint([path], still_s)
        if fingerprint is None:
            return None
        listed_for, links = self._links.get(path, (None, []))
        if listed_for != fingerprint:
            links = linked_files(path)
            self._links[path] = fingerprint, links
        return self._stability.fingerprint([path, *links], still_s)


def watch_generator(file: ConfigFile, pacing: Pacing, stop: Stop) -> None:
    """Send every shot that appears, from `file.shot` on, until a signal comes."""
    configs = ConfigWatcher(replace(file, shot=None), _check_config, may_be_live=False)
    journal = Journal(configs.template, "generator")
    sources = SourcePoller(configs, journal, first_shot=file.shot or 0)
    requests = ShotRequests(journal, lambda: find_shots(configs.template.source.path))

    def poll() -> Iterator[PendingShot]:
        requests.poll(configs.template)
        return sources.poll()

    def send(pending: PendingShot, shot_stop: Stop, helper_pool: HelperPool) -> None:
        assert pending.shot is not None
        config, source = configs.prepare_shot(pending.shot, _open_checked_source)
        with source:
            log.info("%s: %s", pending, config.source.path)
            requests.close()
            try:
                send_source(config, source, pacing, shot_stop, helper_pool, requests.give_way)
            except GiveWayError as error:
                log.info("%s: %s", pending, error)
                return
        # A shot that was sent again moves to the journal's end, where the latest are.
        others = dict(journal.shots)
        others.pop(pending.shot, None)
        journal.write(others | {pending.shot: pending.version})

    log.info("watching %s", configs.template.source.path.replace(str(ANY_SHOT), "*"))
    if unsent := sorted(set(sources.candidates()) - set(journal.shots)):
        log.info(
            "unsent shots there: %d, from shot %d on; --shot N starts at a later one",
            len(unsent),
            unsent[0],
        )
    with closing(requests):
        WatchLoop(configs, lambda config: hops(config)[:1], stop).serve(poll, send)


def _check_config(config: Config) -> None:
    """Raise InputError for a config that a generator cannot use under `--watch`."""
    require_one_sender(config)
    check_config(config, is_sender=True)
    if str(ANY_SHOT) not in config.source.path:
        raise InputError(
            "source.path has no {shot}, so there is nothing to watch for: "
            "write it as in ECEI.{shot:06d}.GT.h5"
        )


def _open_checked_source(config: Config) -> tuple[Config, Source]:
    """Open the source and check the analyses against it. Return the config and the source."""
    try:
        source = open_source(config)
    except InputError as error:
        raise IncompleteFileError(str(error)) from None
    try:
        check_at_sender(config, source.header)
    except BaseException:
        source.close()
        raise
    return config, source
