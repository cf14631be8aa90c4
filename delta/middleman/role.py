"""Runs the middleman for one stream: one thread receives into a spool, and another sends from it.

A chunk is acked as soon as it is in the spool, so the generator can leave before the processor
has started.
"""

import logging
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec

from delta.analysis.shot_plan import check_config
from delta.config.hops import Hop, hops, stream_name_prefix
from delta.config.senders import require_one_sender
from delta.config.settings import Config
from delta.errors import InputError
from delta.middleman.refetch import ShotWantedError, refetch
from delta.middleman.relay import Relay
from delta.model.checksums import checksum
from delta.model.formatting import format_bytes, format_chunk_count
from delta.model.messages import End
from delta.placement.affinity import report_placement
from delta.runtime.files import remove_if_empty
from delta.runtime.progress import progress
from delta.runtime.status_channel import announce
from delta.runtime.status_events import Delivered
from delta.runtime.stop import Stop
from delta.transport.endpoints import open_receiver, open_sender
from delta.transport.helper_pool import HelperPool
from delta.transport.receiver import Receiver, ReceiverPolicy
from delta.transport.sender import Sender
from delta.transport.spool import Spool

log = logging.getLogger(__name__)


def check_middleman(config: Config) -> None:
    """Raise InputError for a config that a middleman cannot use."""
    require_one_sender(config)
    if config.relay is None:
        raise InputError(
            'relay is missing, so the middleman has nowhere to send: add "relay": {} '
            "to the config for DataMan on loopback"
        )
    check_config(config, is_sender=True)


def run_middleman(
    config: Config,
    stop: Stop,
    *,
    helper_pool: HelperPool | None = None,
    spool_folder: Path | None = None,
) -> None:
    """Relay one stream, through the spool, until the downstream receiver has all of it.

    Under `--watch`, `helper_pool` holds the idle helper processes, and `spool_folder` may name
    an unfinished spool to continue, whichever config it was begun with.
    """
    check_middleman(config)
    upstream, downstream = hops(config)
    with ExitStack() as stack:
        folder = spool_folder or _default_spool_folder(config)
        max_bytes = config.spool.max_gb * 1e9
        spool = stack.enter_context(closing(Spool(folder, "spool.path", max_bytes)))
        if spool.header_damage and spool_folder:
            raise ShotWantedError(f"{spool.header_damage}: let its sender offer the shot again")
        _recover_spool(spool, upstream)
        if spool.chunks:
            log.info("%s holds %s, %s", folder, spool.chunks, format_bytes(spool.nbytes))
        _log_other_spools(folder)
        stack.callback(_log_unsent_chunks, spool)
        policy = ReceiverPolicy(
            helper_pool=helper_pool,
            decompresses=False,
            wrong_stream_remedy=f"end the middleman and delete {spool.folder}",
            # Once the spool has the stream's end, the processor may have every chunk that is not
            # here, so the generator may go on to another shot.
            needs_sender=lambda: (
                not (spool.end and (spool.chunks or relay.lacking or spool_folder))
            ),
            # Neither hop gives up its peer while the other hop can still make progress.
            keep_waiting=lambda: bool(spool.chunks or relay.lacking),
        )
        receiver = stack.enter_context(open_receiver(upstream, stop, config.shot, policy=policy))

        def is_making_progress() -> bool:
            """Return whether chunks can still arrive, so that a lost processor is awaited."""
            return receiver.is_receiving and not relay.is_full

        sender = stack.enter_context(
            open_sender(downstream, stop, config.shot, helper_pool, is_making_progress)
        )
        report = stack.enter_context(progress("relayed"))
        relay = stack.enter_context(
            closing(Relay(spool, report, receiver.resync, receiver.can_ask_again))
        )
        relay.add_placement(report_placement("middleman", config.placement.middleman))
        # Under `--watch`, later shots must not wait long, and the shot is asked for again later.
        settings = upstream.settings
        refetch_s = 2 * settings.dead_after_s if policy.is_watching else settings.redial_s
        try:
            _store_and_forward(receiver, spool, relay, sender, refetch_s, stop)
        except ShotWantedError:
            if not spool.chunks:
                spool.remove()
            raise
        spool.remove()
        remove_if_empty(folder.parent)

    log.info("relayed %s", format_chunk_count(sender.delivery.n_sent))
    sender.delivery.require_no_failure()


def _recover_spool(spool: Spool, upstream: Hop) -> None:
    """Make up for a damaged end in a spool from an earlier start, or clear an empty spool."""
    if spool.header_damage:
        log.warning("%s, so its sender must offer the stream again", spool.header_damage)
    elif spool.header and spool.end_damage:
        timebase = spool.header.timebase
        if not timebase.is_live:
            spool.end = End.of(timebase, [])
        elif upstream.is_network or upstream.settings.delete_stored:  # The end will not come again.
            spool.end = spool.end_after_last_chunk(spool.end_damage)
    elif not (spool.chunks or spool.end):  # At most a header is here, and the generator has it.
        spool.remove()


def _store_and_forward(
    receiver: Receiver,
    spool: Spool,
    relay: Relay,
    sender: Sender,
    refetch_s: float | None,
    stop: Stop,
) -> None:
    """Receive on this thread and send on a second one. An error in any thread stops all.

    A third thread asks for chunks that the spool has lost, for up to `refetch_s`.
    """
    is_delivered = threading.Event()

    def forward() -> None:
        try:
            delivery = sender.deliver(relay)
            relay.resume(delivery.have)
            if relay.has_given_up and relay.lacking:
                raise ShotWantedError(
                    f"the stream has gone on without {relay.lacking}, which {spool.folder} has "
                    "lost: send the shot again, and resume its run"
                )
            announce(Delivered())
        except BaseException as error:  # noqa: BLE001  (the main thread raises it)
            stop.trip(error)
        is_delivered.set()
        relay.receiver_wakeup.set()

    def ask_again() -> None:
        try:
            refetch(relay, receiver, refetch_s, is_delivered, stop)
        except BaseException as error:  # noqa: BLE001  (the main thread raises it)
            stop.trip(error)

    threads = [threading.Thread(target=work, name=work.__name__) for work in (forward, ask_again)]
    for thread in threads:
        thread.start()
    try:
        _store(receiver, spool, relay, is_delivered, stop)
    except BaseException as error:
        stop.trip(error)
        raise
    finally:
        for thread in threads:
            thread.join()


def _store(
    receiver: Receiver, spool: Spool, relay: Relay, is_delivered: threading.Event, stop: Stop
) -> None:
    """Put each received chunk into the spool and ack it, until the sending thread has ended."""
    header = spool.header or receiver.connect()
    receiver.expect(header, relay.have, spool.end, is_strict=spool.header is None)
    if spool.header is None:
        relay.begin(header)
    while True:
        for chunk_data in receiver.chunks():
            relay.put(chunk_data, stop)
            receiver.ack(chunk_data.chunk.index)
        relay.put_end(receiver.end or End.of(header.timebase, []), stop)
        receiver.finish()
        # A new downstream receiver may lack chunks that an earlier one has acked. The stream is
        # then incomplete again, and the outer loop receives them a second time.
        while receiver.is_complete:
            if is_delivered.is_set():
                stop.check()
                return
            stop.wait(relay.receiver_wakeup)
            relay.receiver_wakeup.clear()


def spool_prefix(config: Config) -> Path:
    """Return the path of the stream's spool folder, without the checksum that ends its name."""
    return Path(config.spool.path, f"{stream_name_prefix(config)}.relay-")


def _default_spool_folder(config: Config) -> Path:
    """Return the folder in which to spool the config's stream.

    Its name has a checksum of the source's settings, so that chunks left over from one source are
    never taken for those of another.
    """
    source = config.source.as_streamed() | {"path": Path(config.source.path).name}
    source_checksum = checksum(msgspec.json.encode(source))[:8]
    return Path(f"{spool_prefix(config)}{source_checksum}")


def _log_unsent_chunks(spool: Spool) -> None:
    if spool.chunks:
        log.info("%s keeps %s: start the middleman again to send them", spool.folder, spool.chunks)


def _log_other_spools(folder: Path) -> None:
    """Log each spool beside `folder` that has chunks, since this middleman will not send them."""
    for other in sorted(set(folder.parent.glob("*.relay-*")) - {folder}):
        if any(other.glob("*.samples")):
            log.info("%s holds another stream, for a middleman with that one's config", other)
