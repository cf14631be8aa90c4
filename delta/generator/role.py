"""Runs the generator for one shot: opens the source, and sends its chunks to the next role."""

import logging
import time
from collections.abc import Callable
from contextlib import closing

from msgspec.structs import replace

from delta.analysis.shot_plan import check_at_sender
from delta.config.hops import hops
from delta.config.senders import require_one_sender
from delta.config.settings import Config
from delta.errors import InputError, PeerError
from delta.generator.followed_supplier import FollowedSupplier
from delta.generator.source_supplier import Pacing, SourceSupplier
from delta.model.chunkset import ChunkSet
from delta.placement.affinity import report_placement
from delta.runtime.progress import progress
from delta.runtime.status_channel import announce
from delta.runtime.status_events import Delivered
from delta.runtime.stop import Stop
from delta.sources import Source, open_source
from delta.sources.factory import check_source
from delta.sources.followed import FollowedSource
from delta.transport.endpoints import open_sender
from delta.transport.helper_pool import HelperPool

log = logging.getLogger(__name__)


def run_generator(config: Config, pacing: Pacing, stop: Stop) -> None:
    """Open the config's source, check the analyses against it, and send it."""
    require_one_sender(config)
    with open_source(config, stop) as source:
        check_at_sender(config, source.stream_header)
        send_source(config, source, pacing, stop)


def send_source(
    config: Config,
    source: Source,
    pacing: Pacing,
    stop: Stop,
    helper_pool: HelperPool | None = None,
    on_wanted: Callable[[list[int]], None] | None = None,
) -> str | None:
    """Send an open source over the first hop, and raise an error unless every chunk arrives.

    Under `--watch`, `helper_pool` holds the role's idle helper processes, and `on_wanted` is the
    sender's attribute of that name. For a shot that was followed to its end, return its version.
    """
    cpu_sets = report_placement("generator", config.placement.generator)
    header = source.stream_header
    log.info("%s: %s: %s", header.source, header.in_words(), header.details_in_words())
    for remark in header.remarks:
        log.warning("%s", remark)
    supplier: SourceSupplier | FollowedSupplier
    with check_source(config, source, stop) as checked, progress("sent") as report:
        header = replace(checked.header, sender=config.sender, placement=cpu_sets)
        if isinstance(checked, FollowedSource):
            supplier = FollowedSupplier(checked, header, report)
        else:
            supplier = SourceSupplier(checked, header, pacing, report)
        with (
            closing(supplier),
            open_sender(hops(config)[0], stop, header.shot, helper_pool) as sender,
        ):
            sender.on_wanted = on_wanted or sender.on_wanted
            delivery = sender.deliver(supplier)
            announce(Delivered())

    seconds = time.monotonic() - supplier.started_at if supplier.started_at else 0.0
    log.info("sent %s, in %.1f s", delivery.describe(), seconds)
    if unsent := ChunkSet.below(supplier.n_chunks) - delivery.have:
        if cause := supplier.read_errors.get(unsent.first):
            raise InputError(f"{unsent} could not be sent: {cause}")
        raise PeerError(f"the receiver has closed the stream without {unsent}: send the shot again")
    delivery.require_no_failure()
    if not isinstance(checked, FollowedSource):
        return None
    if checked.growth.fault:
        raise InputError(f"the shot was not followed to its end: {checked.growth.fault}")
    return checked.growth.version
