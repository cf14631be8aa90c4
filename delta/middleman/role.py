"""Joins the two hops. It acks a chunk only when the far end has."""

import logging

from delta.analysis.shot import check_config
from delta.config.settings import Config, hops
from delta.errors import InputError
from delta.progress import progress
from delta.stop import Stop
from delta.transport import open_receiver, open_sender

log = logging.getLogger(__name__)


def run_middleman(config: Config, stop: Stop) -> None:
    if config.relay is None:
        raise InputError(
            'relay is missing, so the middleman has nowhere to send: add "relay": {} '
            "to the config for DataMan on loopback"
        )
    check_config(config)
    upstream, downstream = hops(config)
    with (
        open_receiver(upstream, stop, config.shot) as receiver,
        open_sender(downstream, stop, config.shot, receiver.ack) as sender,
    ):
        # One window spans both hops, so nothing piles up here.
        header = receiver.connect(window=sender.connect())
        sender.send(header)
        with progress("relayed") as report:
            for chunk, samples in receiver.chunks():
                sender.send(chunk, samples)
                report(sender.n_sent, header.timebase.n_chunks)
        sender.finish(receiver.end.reason)
        receiver.finish()

    log.info("relayed %d chunks", sender.n_sent)
    sender.require_no_failures()
