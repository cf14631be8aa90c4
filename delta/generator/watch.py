"""Sends each shot once its files are whole."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from delta.analysis.shot_plan import check_at_sender, check_config
from delta.config.hops import hops
from delta.config.loading import ConfigFile
from delta.config.senders import require_one_sender
from delta.config.settings import Config
from delta.errors import InputError
from delta.generator.role import send_source
from delta.generator.source_supplier import Pacing
from delta.runtime.stop import Stop
from delta.sources import Source, open_source
from delta.sources.kstar.recorded import linked_files
from delta.transport.helper_pool import HelperPool
from delta.watch.config_watcher import ConfigWatcher
from delta.watch.journal import Journal
from delta.watch.loop import IncompleteFileError, PendingShot, WatchLoop
from delta.watch.shot_files import ANY_SHOT, FileStability, find_shots

log = logging.getLogger(__name__)

LATEST_FOLLOWED = 20  # finished shots, which are sent again if their files change


class Arrivals:
    def __init__(self, configs: ConfigWatcher, journal: Journal, first: int) -> None:
        self._configs, self._journal, self._first = configs, journal, first
        self._stillness = FileStability()
        self._linked: dict[Path, tuple[str, list[Path]]] = {}

    def unfinished(self) -> dict[int, Path]:
        found, finished = find_shots(self._configs.template.source.path), self._journal.shots
        followed = list(finished)[-LATEST_FOLLOWED:]
        return {
            shot: path
            for shot, path in found.items()
            if shot >= self._first and (shot not in finished or shot in followed)
        }

    def look(self) -> Iterator[PendingShot]:
        paths, still_s = self.unfinished(), self._configs.template.watch.still_s
        self._linked = {path: self._linked[path] for path in paths.values() if path in self._linked}
        for shot, path in paths.items():
            if not (own := self._stillness.mark([path], still_s)):
                continue
            if self._linked.get(path, [""])[0] != own:
                self._linked[path] = own, linked_files(path)
            mark = self._stillness.mark([path, *self._linked[path][1]], still_s)
            if mark and mark != self._journal.shots.get(shot):
                yield PendingShot(shot, mark)


def watch_generator(file: ConfigFile, pace: Pacing, stop: Stop) -> None:
    configs = ConfigWatcher(replace(file, shot=None), _check, may_be_live=False)
    journal = Journal(configs.template, "generator")
    arrivals = Arrivals(configs, journal, first=file.shot or 0)

    def send(due: PendingShot, own: Stop, helper_pool: HelperPool) -> None:
        assert due.shot is not None
        config, source = configs.prepare_shot(due.shot, _opened)
        with source:
            log.info("%s: %s", due, config.source.path)
            send_source(config, source, pace, own, helper_pool)
        others = {shot: mark for shot, mark in journal.shots.items() if shot != due.shot}
        journal.write(others | {due.shot: due.mark})

    log.info("watching %s", configs.template.source.path.replace(str(ANY_SHOT), "*"))
    if waiting := sorted(set(arrivals.unfinished()) - set(journal.shots)):
        log.info(
            "%d there are not sent, from shot %d; --shot N starts later", len(waiting), waiting[0]
        )
    WatchLoop(configs, lambda config: hops(config)[:1], stop).serve(arrivals.look, send)


def _check(config: Config) -> None:
    require_one_sender(config)
    check_config(config, is_sender=True)
    if str(ANY_SHOT) not in config.source.path:
        raise InputError(
            "source.path has no {shot}, so there is nothing to watch for: "
            "write it as in ECEI.{shot:06d}.GT.h5"
        )


def _opened(config: Config) -> tuple[Config, Source]:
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
