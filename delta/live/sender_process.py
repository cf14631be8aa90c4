"""The process that sends a live stream.

As a thread it would compete for the producer's GIL, and would die with the producer before it had
saved the ring.
"""

import logging
import os
import signal
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from delta.config.hops import Hop
from delta.errors import DeltaError, StoppedError, describe
from delta.live.backlog import KILLED
from delta.live.drainer import RingDrainer
from delta.live.ring import Ring, as_board_text
from delta.model.messages import Header
from delta.runtime.files import remove_if_empty
from delta.runtime.progress import start_logging
from delta.runtime.status_events import Failed, Ready, StatusEvent, encode_event
from delta.runtime.stop import STOP_SIGNALS, Stop
from delta.transport.addresses import PortInUseError
from delta.transport.endpoints import open_sender
from delta.transport.spool import Spool

log = logging.getLogger("delta.live")

# The ring is polled, so that a write needs no system call. Each look may cost the producer's core.
LOOK_EVERY_S, LOOK_WHEN_BUSY_S = 0.025, 0.002
RETRY_AFTER_S = 1.0
ORPHANS_LINGER_S = 10.0


class LeavingError(StoppedError):
    def __init__(self, why: str) -> None:
        DeltaError.__init__(self, why)


class SenderConfig(Struct, frozen=True):
    producer: int
    header: Header  # the board has the last word on its dtype
    hop: Hop
    spool: str
    max_bytes: float
    linger_s: float | None


class SenderProcess:
    def __init__(self, orders: SenderConfig, ring: Ring, spool: Spool) -> None:
        self._orders, self._board, self._spool = orders, ring.board, spool
        self.keeper, self._stop = RingDrainer(ring, spool, orders.header), Stop()
        self._fault: Exception | None = None
        self._is_signalled = False

    def work(self, *, is_first: bool) -> None:
        """The first courier of a stream refuses a hop that cannot work."""
        tending = threading.Thread(target=self._tend, name="keeper")
        tending.start()
        try:
            with suppress(StoppedError):
                self._send(is_first)
        finally:
            self._stop.trip(LeavingError("the stream has ended"))
            tending.join()
        if self._fault:
            raise self._fault
        self.keeper.give_up()
        if self._board.is_delivered:
            self._spool.remove()
            remove_if_empty(self._spool.folder.parent)

    def hear_signal(self, *_: object) -> None:
        """The producer decides when the stream ends, but a kill may be next."""
        self._is_signalled = self.keeper.is_urgent = True

    def _send(self, is_first: bool) -> None:
        said = None
        while not self._board.is_delivered:
            try:
                with open_sender(self._orders.hop, self._stop, self._orders.header.shot) as sender:
                    if is_first:
                        _answer(Ready(os.getpid()))
                        is_first = False
                    delivery = sender.deliver(self.keeper)
                    self.keeper.resume(delivery.have)
                    if delivery.failure:
                        self._board.failure = as_board_text(delivery.failure)
                    self._board.is_delivered = True
            except DeltaError as error:
                self._stop.check()
                # A port may be held by the courier of a producer that has just been killed.
                if is_first and not isinstance(error, PortInUseError):
                    raise
                if is_first:
                    _answer(Ready(os.getpid()))
                    is_first = False
                if str(error) != said:
                    log.warning("spooling, since %s", said := str(error))
                self._stop.wait(seconds=RETRY_AFTER_S)

    def _tend(self) -> None:
        board, linger_s, deadline = self._board, self._orders.linger_s, None
        try:
            while True:
                is_orphan = os.getppid() != self._orders.producer
                is_closed = bool(board.is_closed)
                reason = (board.why_closed.decode() or None) if is_closed else KILLED
                if (is_closed or is_orphan) and not board.written:  # so no run is used up on it
                    board.is_delivered = True
                    raise LeavingError("the producer has written nothing")
                released = board.released
                self.keeper.tend(has_ended=is_closed or is_orphan, reason=reason)
                if is_orphan or (is_closed and linger_s is not None):
                    # Nobody would end an orphan, and it would keep `flush` from its spool.
                    most_s = ORPHANS_LINGER_S if linger_s is None else linger_s
                    deadline = deadline or time.monotonic() + most_s
                    if time.monotonic() >= deadline or (is_orphan and self._is_signalled):
                        raise LeavingError("the producer has ended: send the rest with flush")
                is_busy = board.released > released
                self._stop.wait(seconds=LOOK_WHEN_BUSY_S if is_busy else LOOK_EVERY_S)
        except StoppedError as stopped:
            self._stop.trip(stopped)
        except Exception as error:  # noqa: BLE001  (the main thread raises it)
            self._fault = error
            self._stop.trip(error)


def _answer(news: StatusEvent) -> None:
    """Tells open_stream, which hears one line."""
    with suppress(OSError):  # the producer has gone
        os.write(sys.stdout.fileno(), f"{encode_event(news)}\n".encode())


def main(orders_file: int, ring_file: int, is_first: int) -> None:
    start_logging("stream")
    logging.getLogger("delta").setLevel(logging.WARNING)
    size = os.fstat(orders_file).st_size
    orders = msgspec.json.decode(os.pread(orders_file, size, 0), type=SenderConfig)
    try:
        with closing(Spool(Path(orders.spool), "spool.path", orders.max_bytes)) as spool:
            courier = SenderProcess(orders, Ring(ring_file), spool)
            for number in STOP_SIGNALS:
                signal.signal(number, courier.hear_signal)
            courier.work(is_first=bool(is_first))
            if spool.chunks and os.getppid() != orders.producer:
                log.warning(
                    "%s keeps %s: send them with the command flush", spool.folder, spool.chunks
                )
    except DeltaError as error:
        _answer(Failed(describe(error), error.exit_status, is_secondary=False))
        if not is_first:
            log.error("%s", error)
        sys.exit(error.exit_status)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
