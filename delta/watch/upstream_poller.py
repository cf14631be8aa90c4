"""Finds out which shots the senders upstream of a middleman or a processor have for it."""

import logging
from collections.abc import Callable, Collection, Iterator

from delta.config.hops import Hop
from delta.config.settings import Config
from delta.runtime.stop import Stop
from delta.transport.files.replacement import replacement_mark
from delta.transport.network.connect import ask_offer
from delta.watch.config_watcher import ConfigWatcher
from delta.watch.journal import Journal
from delta.watch.loop import PendingShot
from delta.watch.shot_files import find_shots

log = logging.getLogger(__name__)


class UpstreamPoller:
    """Asks each network sender for its shot, and lists the streams that file engines have written.

    A stream's files may stay after it is received, so a journal lists the finished ones.

    Parameters
    ----------
    configs
        The role's config file.
    input_hops
        A function that returns those hops of a config on which this role receives.
    role
        The role's name, which names its journal.
    stop
        This ends a wait for a sender's answer.
    """

    def __init__(
        self,
        configs: ConfigWatcher,
        input_hops: Callable[[Config], list[Hop]],
        role: str,
        stop: Stop,
    ) -> None:
        self._configs = configs
        self._input_hops = input_hops
        self._role = role
        self._stop = stop
        self._journal: Journal | None = None  # It is opened once a hop has a file engine.
        self._marks: dict[int, str] = {}  # This has each shot in files, at the latest poll.
        log.info("watching %s", ", ".join(map(_describe_hop, input_hops(configs.template))))

    def poll(self, wanted: Collection[int] = ()) -> Iterator[PendingShot]:
        """Yield the offered shots and then the unfinished ones in files, each group by number.

        The network senders are asked to offer the `wanted` shots again.
        """
        config = self._configs.template
        offered = []
        marks = self._marks = {}
        for hop in self._input_hops(config):
            if not hop.is_network:
                self._journal = self._journal or Journal(config, self._role)
                for shot, folder in find_shots(hop.folder).items():
                    marks[shot] = marks.get(shot, "") + replacement_mark(folder)
            elif offer := ask_offer(hop, self._stop, wanted):
                offered.append(PendingShot(offer.shot, is_offered=True))
        yield from sorted(offered, key=lambda pending: pending.shot or 0)
        if journal := self._journal:
            # A stream that is deleted or replaced leaves the journal, so that it counts as new.
            journal.write(dict(sorted(marks.items() & journal.shots.items())))
            for shot in sorted(marks.keys() - journal.shots.keys()):
                yield PendingShot(shot, replacement=marks[shot])

    def note_finished(self, pending: PendingShot) -> None:
        """Record that a shot has been received, so that its files are not found again."""
        if self._journal and pending.shot is not None:
            mark = self._marks.get(pending.shot, "")
            self._journal.write(self._journal.shots | {pending.shot: mark})


def _describe_hop(hop: Hop) -> str:
    return str(hop) if hop.is_network else f"{hop.folder.parent} for {hop.engine} streams"
