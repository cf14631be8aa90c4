"""Runs the generator for one shot: opens the source, and sends its chunks to the next role."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing

from msgspec.structs import replace

from delta.analysis.shot_plan import check_at_sender, plan_shot
from delta.config.hops import hops
from delta.config.senders import require_one_sender
from delta.config.settings import Config
from delta.errors import InputError, PeerError
from delta.generator.followed_supplier import FollowedSupplier
from delta.generator.source_supplier import POLL_INTERVAL_S, Pacing, SourceSupplier
from delta.model.chunkset import ChunkSet
from delta.model.formatting import format_bytes
from delta.model.messages import ChunkData, Header
from delta.model.reduction import Ranking
from delta.placement.affinity import report_placement
from delta.runtime.progress import progress
from delta.runtime.status_channel import announce
from delta.runtime.status_events import Delivered
from delta.runtime.stop import Stop
from delta.sources import Source, open_source
from delta.sources.checked import CheckedSource, SourceChangedError
from delta.sources.factory import check_source
from delta.sources.followed import FollowedSource
from delta.transport.endpoints import open_sender
from delta.transport.helper_pool import HelperPool
from delta.triage.ranking import LiveRanking, rank_shot
from delta.triage.rounding import Rounder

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
    for remark in header.caveats:
        log.warning("%s", remark)
    with check_source(config, source, stop) as checked, ExitStack() as stack:
        header = replace(checked.header, sender=config.sender, placement=cpu_sets)
        supplier = _open_supplier(config, checked, header, pacing, stop, stack)
        sender = stack.enter_context(open_sender(hops(config)[0], stop, header.shot, helper_pool))
        sender.on_wanted = on_wanted or sender.on_wanted
        delivery = sender.deliver(supplier)
        announce(Delivered())

    seconds = time.monotonic() - supplier.started_at if supplier.started_at else 0.0
    log.info("sent %s, in %.1f s", delivery.describe(), seconds)
    if unsent := ChunkSet.below(supplier.n_chunks) - delivery.have - supplier.withheld:
        if cause := supplier.read_errors.get(unsent.first):
            raise InputError(f"{unsent} could not be sent: {cause}")
        raise PeerError(f"the receiver has closed the stream without {unsent}: send the shot again")
    delivery.require_no_failure()
    if not isinstance(checked, FollowedSource):
        return None
    if checked.growth.fault:
        raise InputError(f"the shot was not followed to its end: {checked.growth.fault}")
    return checked.growth.version


def _open_supplier(
    config: Config,
    source: CheckedSource | FollowedSource,
    header: Header,
    pacing: Pacing,
    stop: Stop,
    resources: ExitStack,
) -> SourceSupplier | FollowedSupplier:
    """Return the supplier of a source's chunks, with any triage and rounding."""
    if isinstance(source, FollowedSource):
        ranking = (
            resources.enter_context(closing(LiveRanking(config, header))) if config.triage else None
        )
        report = resources.enter_context(progress("sent"))
        return resources.enter_context(closing(FollowedSupplier(source, header, report, ranking)))
    if config.triage:
        header = replace(header, ranking=_rank(config, source, header, stop))
    rounder = None
    if config.transport.tolerance:
        rounder = resources.enter_context(closing(Rounder(config, header)))
        resources.callback(_log_rounding, rounder)
    report = resources.enter_context(progress("sent"))
    return resources.enter_context(closing(SourceSupplier(source, header, pacing, report, rounder)))


def _rank(config: Config, source: CheckedSource, header: Header, stop: Stop) -> Ranking | None:
    """Read and score every chunk."""
    has_changed = False

    def read(index: int) -> ChunkData | None:
        nonlocal has_changed
        stop.check()
        report(index, header.timebase.n_chunks)
        try:
            while not has_changed:
                if chunk_data := source.read(index):
                    return chunk_data
                stop.wait(seconds=POLL_INTERVAL_S)
        except InputError as error:  # It is reported when the chunk is to be sent.
            has_changed = isinstance(error, SourceChangedError)
        return None

    started_at = time.monotonic()
    with progress("scored") as report:
        ranking = rank_shot(config, header, plan_shot(config, header, is_sender=True).margin, read)
    if ranking:
        log.info(
            "scored by %s in %.1f s: %d of %d chunks go, and the first are %s",
            ranking.method,
            time.monotonic() - started_at,
            len(ranking.order),
            len(ranking.scores),
            ", ".join(map(str, ranking.order[:5])),
        )
    return ranking


def _log_rounding(rounder: Rounder) -> None:
    if rounder.sent_bytes:
        ratio = rounder.exact_bytes / rounder.sent_bytes
        log.info(
            "rounding has shrunk %s of samples %.2f to 1", format_bytes(rounder.exact_bytes), ratio
        )
