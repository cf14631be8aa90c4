"""Relays one shot after another, and first whatever its spool still holds."""

import logging
from collections.abc import Iterator
from pathlib import Path

from delta.config.hops import hops, stream_stem
from delta.config.loading import ConfigFile
from delta.day.configs import Configs
from delta.day.loop import Day, Due
from delta.day.offers import Offers
from delta.day.paths import shots_at
from delta.middleman.role import check_middleman, run_middleman
from delta.stop import Stop

log = logging.getLogger(__name__)


def watch_middleman(file: ConfigFile, stop: Stop) -> None:
    configs = Configs(file, check_middleman, may_be_live=True)
    offers = Offers(configs, lambda config: hops(config)[:1], "middleman", stop)

    def look() -> Iterator[Due]:
        config = configs.general
        spools = Path(config.spool.path, f"{stream_stem(config)}.relay-")
        yield from map(Due, shots_at(spools, "*/*.samples"))
        yield from offers.look()

    def relay(due: Due, own: Stop) -> None:
        log.info("%s", due)
        run_middleman(configs.of(due.shot), own, is_one_of_many=True)
        offers.note_finished(due)

    Day(configs, hops, stop).serve(look, relay)
