"""Sends over DataMan, to one receiver after another until one needs nothing more."""

import logging
import time
from contextlib import closing, suppress

from delta import messages
from delta.chunkset import ChunkSet
from delta.errors import DeltaError, StoppedError
from delta.messages import End, Message, Parcel
from delta.stop import Stop
from delta.transport.accounts import Dispatch
from delta.transport.control import Ack, Bye, Done, Resume, Sent, Taken
from delta.transport.door import Door, Guest
from delta.transport.engine import Engine, step_within_s
from delta.transport.outages import DepartureError, GaveUpError, OutageError, Patience
from delta.transport.sender import Delivery, Sender, Supply, header_of

log = logging.getLogger(__name__)

LOOK_EVERY_S = 0.25


class NetworkSender(Sender):
    def _claim(self) -> None:
        self._door = self._resources.enter_context(closing(Door(self.hop, self._shot)))

    def deliver(self, supply: Supply) -> Delivery:
        log.info("waiting for a receiver on %s", self.hop)
        while True:
            while not (guest := self._door.next_guest(self._stop, LOOK_EVERY_S)):
                try:
                    self.patience.check()
                except GaveUpError:
                    if self._is_all_acked(supply):  # only the receiver's last word was lost
                        return self.delivery
                    raise
            try:
                self._serve(guest, supply)
            except OutageError as outage:
                if isinstance(outage, DepartureError) and not self.patience.has_met:
                    log.warning("a receiver left before it took a chunk: %s", outage)
                else:
                    self.patience.lose(outage)
            else:
                return self.delivery

    def _serve(self, guest: Guest, supply: Supply) -> None:
        error = None
        try:
            with (
                self._engines.fresh() as engine,
                closing(Stop(self._stop, guest.link.lost)) as stop,
            ):
                Connection(guest, engine, supply, self.delivery, self.patience).serve(stop)
        except BaseException as raised:
            error = raised
            raise
        finally:
            supply.pause()
            guest.link.close(error)

    def _is_all_acked(self, supply: Supply) -> bool:
        wanted = messages.due(supply.header, None) if supply.header else None
        return wanted is not None and not wanted - self.delivery.have


class Connection:
    """DataMan queues without bound, so the window of unacked chunks is what bounds memory."""

    def __init__(
        self, guest: Guest, engine: Engine, supply: Supply, delivery: Delivery, patience: Patience
    ) -> None:
        self._link, self._window = guest.link, guest.request.window
        self._engine, self._supply = engine, supply
        self._delivery, self._patience = delivery, patience
        self._dispatch: Dispatch | None = None
        self._untaken = 0
        self._has_ended = self._is_done = False

    def serve(self, stop: Stop) -> None:
        try:
            self._open(stop)
            while not self._is_done:
                self._advance(stop)
        except StoppedError:
            with suppress(DeltaError):  # what is not acked is sent again next time
                self._drain()
            raise
        except OutageError:
            self._catch_up()  # acks that came before the loss still count
            if not self._is_done:
                raise
        self._link.send(Bye())

    def _open(self, stop: Stop) -> None:
        header = header_of(self._supply, stop)
        self._put_within_s = step_within_s(self._engine.hop, header)
        self._engine.open(write=True, cipher=self._link.steps)
        # Announced first, since DataMan opens only together with its reader.
        self._link.send(Sent(messages.checksum(messages.encode(header))))
        self._engine.reply(stop)
        self._put(header)

    def _advance(self, stop: Stop) -> None:
        self._supply.news.hush()
        self._catch_up()
        if self._is_done:
            return
        stop.check()
        dispatch, seconds = self._dispatch, None
        if dispatch and dispatch.has_room and not self._has_ended:
            if (step := self._supply.next(dispatch.covered)) is not None:
                self._send(step, dispatch)
                return
            seconds = self._supply.due_in_s()
        stop.wait(self._link.news, self._supply.news, seconds=seconds)

    def _send(self, step: Parcel | End, dispatch: Dispatch) -> None:
        if isinstance(step, End):
            self._has_ended = True
            self._link.send(Sent(self._put(step)))
        else:
            dispatch.send(step.chunk.index)
            self._link.send(Sent(self._put(step.chunk, step)))
            self._delivery.count(step)

    def _put(self, message: Message, parcel: Parcel | None = None) -> str:
        self._count_untaken(+1)
        data = messages.encode(message)
        self._engine.put(data, parcel, self._link.lost, self._put_within_s)
        return messages.checksum(data)

    def _count_untaken(self, change: int) -> None:
        # With nothing to send, DataMan's writer spins a core. It has nothing else to do either.
        self._untaken += change
        (self._engine.thaw if self._untaken > 0 else self._engine.freeze)()

    def _catch_up(self) -> None:
        while (message := self._link.read()) is not None:
            match message:
                case Taken():
                    self._count_untaken(-1)
                case Resume() if self._dispatch is None:
                    self._dispatch = Dispatch(message, self._window)
                    self._delivery.have = self._dispatch.have
                    self._patience.regain()
                    self._supply.allow_for(message.waiting)
                    self._supply.resume(self._dispatch.have)
                case Ack(index) if self._dispatch and index in self._dispatch.in_flight:
                    self._dispatch.ack(index)
                    self._delivery.have = self._dispatch.have
                    self._supply.ack(index)
                case Done(have, failure):
                    self._delivery.have = ChunkSet.from_ranges(have)
                    self._delivery.failure, self._is_done = failure, True
                case _:
                    raise OutageError(f"it sent {type(message).__name__} out of turn")

    def _drain(self) -> None:
        deadline = time.monotonic() + self._engine.hop.settings.dead_after_s
        self._catch_up()
        dispatch = self._dispatch
        while (
            dispatch and len(dispatch.in_flight) > dispatch.waiting and time.monotonic() < deadline
        ):
            try:
                self._link.lost.wait(self._link.news, seconds=LOOK_EVERY_S)
            finally:
                self._catch_up()
