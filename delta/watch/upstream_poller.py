"""The shots that a receiver could take next."""

import logging
from collections.abc import Callable, Iterator

from delta.config.hops import Hop
from delta.config.settings import Config
from delta.runtime.stop import Stop
from delta.transport.network.connect import ask_offer
from delta.watch.config_watcher import ConfigWatcher
from delta.watch.journal import Journal
from delta.watch.loop import PendingShot
from delta.watch.shot_files import find_shots

log = logging.getLogger(__name__)


class UpstreamPoller:
    """A network sender is asked. Stream files are looked for, and a journal has the finished."""

    def __init__(
        self, configs: ConfigWatcher, upstream: Callable[[Config], list[Hop]], role: str, stop: Stop
    ) -> None:
        self._configs, self._upstream, self._role, self._stop = configs, upstream, role, stop
        self._journal: Journal | None = None
        log.info("watching %s", ", ".join(map(_in_words, upstream(configs.template))))

    def poll(self) -> Iterator[PendingShot]:
        config, in_files = self._configs.template, set[int]()
        offered = []
        for hop in self._upstream(config):
            if not hop.is_network:
                self._journal = self._journal or Journal(config, self._role)
                in_files.update(find_shots(hop.file))
            elif offer := ask_offer(hop, self._stop):
                offered.append(PendingShot(offer.shot, is_offered=True))
        yield from sorted(offered, key=lambda due: due.shot or 0)
        if journal := self._journal:
            # A stream that is deleted and written again is a new one.
            journal.write(dict.fromkeys(sorted(in_files & set(journal.shots)), ""))
            yield from map(PendingShot, sorted(in_files - set(journal.shots)))

    def note_finished(self, due: PendingShot) -> None:
        if self._journal and due.shot is not None:
            self._journal.write(self._journal.shots | {due.shot: ""})


def _in_words(hop: Hop) -> str:
    return str(hop) if hop.is_network else f"{hop.file.parent} for {hop.engine} streams"
