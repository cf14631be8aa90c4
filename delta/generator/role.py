"""Sends a source's chunks down the first hop."""

import logging
import time
from dataclasses import dataclass

from delta.analysis.shot import plan_shot
from delta.config.settings import Config, hops
from delta.errors import InputError
from delta.messages import Chunk
from delta.progress import Report, format_bytes, progress
from delta.sources import Source, open_source
from delta.stop import Stop
from delta.transport import Sender, open_sender

log = logging.getLogger(__name__)

LONGEST_WAIT_S = 3600.0  # poll() takes no longer than 24 days


@dataclass(frozen=True)
class Pace:
    """Without either, chunks go as fast as they are acked."""

    slow_s: float = 0.0
    realtime: bool = False


def run_generator(config: Config, pace: Pace, stop: Stop) -> None:
    with open_source(config) as source:
        header = source.header
        plan_shot(config, header)
        source.probe()
        with open_sender(hops(config)[0], stop, header.shot) as sender:
            sender.connect()
            started = time.monotonic()
            sender.send(header)
            try:
                with progress("sent") as report:
                    _send_chunks(source, sender, pace, stop, report)
            except InputError as unreadable:
                sender.finish(str(unreadable))  # what was read is still analysed
                raise
            sender.finish()

    nbytes = header.chunk_bytes(sum(span.n_samples for span in header.timebase.spans))
    seconds = time.monotonic() - started
    log.info("sent %d chunks, %s, in %.1f s", sender.n_sent, format_bytes(nbytes), seconds)
    sender.require_no_failures()


def _send_chunks(source: Source, sender: Sender, pace: Pace, stop: Stop, report: Report) -> None:
    timebase = source.header.timebase
    started = not_before = time.monotonic()
    for index, span in enumerate(timebase.chunks()):
        samples = source.read(span)
        if pace.realtime:  # a chunk exists once its last sample is taken
            recorded_s = span.end_s(timebase.fs) - timebase.spans[0].start_s
            not_before = max(not_before, started + recorded_s)
        while (left := not_before - time.monotonic()) > 0:
            stop.wait(seconds=min(left, LONGEST_WAIT_S))
        sender.send(Chunk(index, span.first_sample, span.n_samples), samples)
        not_before = time.monotonic() + pace.slow_s
        report(index + 1, timebase.n_chunks)
