"""Sends a source's chunks down the first hop."""

import logging
import time
from contextlib import closing

from msgspec.structs import replace

from delta.analysis.shot_plan import check_at_sender
from delta.config.hops import hops
from delta.config.senders import require_one_sender
from delta.config.settings import Config
from delta.errors import InputError, PeerError
from delta.generator.source_supplier import Pacing, SourceSupplier
from delta.model.chunkset import ChunkSet
from delta.placement.affinity import report_placement
from delta.runtime.progress import progress
from delta.runtime.status_channel import announce
from delta.runtime.status_events import Delivered
from delta.runtime.stop import Stop
from delta.sources import Source, open_source
from delta.transport.endpoints import open_sender
from delta.transport.helper_pool import HelperPool

log = logging.getLogger(__name__)


def run_generator(config: Config, pace: Pacing, stop: Stop) -> None:
    require_one_sender(config)
    with open_source(config) as source:
        check_at_sender(config, source.header)
        send_source(config, source, pace, stop)


def send_source(
    config: Config, source: Source, pace: Pacing, stop: Stop, helper_pool: HelperPool | None = None
) -> None:
    cpu_sets = report_placement("generator", config.placement.generator)
    header = replace(source.header_with_identity(), sender=config.sender, placement=cpu_sets)
    with (
        progress("sent") as report,
        closing(SourceSupplier(source, header, pace, report)) as supply,
        open_sender(hops(config)[0], stop, header.shot, helper_pool) as sender,
    ):
        delivery = sender.deliver(supply)
        announce(Delivered())

    seconds = time.monotonic() - supply.started if supply.started else 0.0
    log.info("sent %s, in %.1f s", delivery.describe(), seconds)
    if left := ChunkSet.below(header.timebase.n_chunks) - delivery.have:
        if cause := supply.unreadable.get(left.first):
            raise InputError(f"{left} could not be sent: {cause}")
        raise PeerError(f"the receiver has closed the stream without {left}: send the shot again")
    delivery.require_no_failure()
