"""Sends over the network, to one receiver after another until one needs nothing more."""

import logging
import time
from contextlib import ExitStack, closing, suppress

from delta.errors import DeltaError, StoppedError
from delta.model import messages
from delta.model.chunkset import ChunkSet
from delta.model.messages import ChunkData, End, Header
from delta.runtime.stop import Stop
from delta.transport.accounting import MAX_WINDOW, Resume, SenderAccount
from delta.transport.addresses import tcp_window_bytes
from delta.transport.adios.engine import step_within_s
from delta.transport.adios.pool import EnginePool
from delta.transport.compression.packer import Packer
from delta.transport.network.control import Ack, Bye, Done, Streams, Taken
from delta.transport.network.listener import Listener, Peer
from delta.transport.network.streams import Outlet
from delta.transport.network.window import Allowance, streams_to_fill
from delta.transport.outages import (
    DepartureError,
    GaveUpError,
    OutageError,
    ReconnectPolicy,
    out_of_turn,
)
from delta.transport.sender import ChunkSupplier, DeliveryStats, Sender, wait_for_header

log = logging.getLogger(__name__)

LOOK_EVERY_S = 0.25


class NetworkSender(Sender):
    def _open(self) -> None:
        engines = EnginePool(self.hop, self._stop, self._affinity, self._helper_pool)
        self._engines = self._resources.enter_context(closing(engines))
        self._door = self._resources.enter_context(closing(Listener(self.hop, self._shot)))
        if self.hop.spec.listens_everywhere and not self.hop.settings.insecure:
            log.warning(
                "%s listens on every interface of both ends, whatever IPAddress says: use it "
                "behind a firewall, and set %s.insecure to true to hear no more of this",
                self.hop.engine,
                self.hop.key,
            )

    def _deliver(self, supply: ChunkSupplier) -> None:
        log.info("waiting for a receiver on %s", self.hop)
        while True:
            self._engines.have_ready(self.hop.min_streams)
            while not (peer := self._door.next_peer(self._stop, LOOK_EVERY_S)):
                try:
                    self.reconnect.check()
                except GaveUpError:
                    if self._is_all_acked(supply):  # only the receiver's last word was lost
                        return
                    raise
            try:
                self._serve(peer, supply)
            except OutageError as outage:
                if isinstance(outage, DepartureError) and not self.reconnect.has_connected:
                    log.warning("a receiver left before it took a chunk: %s", outage)
                else:
                    self.reconnect.lose(outage)
            else:
                return

    def _serve(self, peer: Peer, supply: ChunkSupplier) -> None:
        error = None
        try:
            with closing(Stop(self._stop, peer.link.lost)) as stop:
                ends = self._engines, self._packer, supply
                Connection(peer, *ends, self.delivery, self.reconnect).serve(stop)
        except BaseException as raised:
            error = raised
            raise
        finally:
            supply.pause()
            peer.link.close(error)

    def _is_all_acked(self, supply: ChunkSupplier) -> bool:
        wanted = messages.expected_chunks(supply.header, None) if supply.header else None
        return wanted is not None and not wanted - self.delivery.have


class Connection:
    """ADIOS2 queues without bound, so the window of unacked chunks is what bounds memory."""

    def __init__(
        self,
        peer: Peer,
        engines: EnginePool,
        packer: Packer,
        supply: ChunkSupplier,
        delivery: DeliveryStats,
        reconnect: ReconnectPolicy,
    ) -> None:
        self._link, self._request = peer
        self._hop, self._engines, self._supply = engines.hop, engines, supply
        self._packer, self._delivery, self._reconnect = packer, delivery, reconnect
        self._dispatch: SenderAccount | None = None
        self._has_ended = self._is_done = False

    def serve(self, stop: Stop) -> None:
        with ExitStack() as resources:
            self._open(stop, resources)
            try:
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

    def _open(self, stop: Stop, resources: ExitStack) -> None:
        header = wait_for_header(self._supply, stop)
        count = self._count_streams(header, stop)
        nbytes = min(header.max_chunk_bytes, messages.MAX_CHUNK_BYTES)
        self._link.send(Streams(count, nbytes))  # first, so that both start their helpers at once
        engines = resources.enter_context(self._engines.several(count))
        self._outlet = Outlet(self._link, engines, step_within_s(self._hop, header))
        self._outlet.open(stop)
        self._outlet.put(messages.encode(header))
        self._packer.restart(count)
        max_bytes = min(self._hop.settings.window_mb * 1e6, self._request.window_bytes)
        self._allowance = Allowance(header, max_bytes, MAX_WINDOW - self._request.window)
        self._delivery.n_streams, self._delivery.round_trip_s = count, self._link.round_trip_s
        log.info("sending on %s", self._delivery.describe_link())

    def _count_streams(self, header: Header, stop: Stop) -> int:
        if self._hop.settings.streams != "auto":
            return self._hop.settings.streams
        ours, link = tcp_window_bytes(sending=True), self._link
        window_bytes = min(ours, self._request.tcp_window_bytes or ours)
        # One slow answer may have been a busy machine's.
        while streams_to_fill(header, link.round_trip_s, window_bytes) > 1 and not link.has_echoed:
            stop.wait(link.wakeup)
            link.wakeup.clear()
        return streams_to_fill(header, link.round_trip_s, window_bytes)

    def _advance(self, stop: Stop) -> None:
        self._supply.wakeup.clear()
        self._catch_up()
        if self._is_done:
            return
        stop.check()
        dispatch, outlet, seconds = self._dispatch, self._outlet, None
        allowance = self._allowance.chunks(self._link.round_trip_s, time.monotonic())
        if dispatch and dispatch.has_room(allowance) and outlet.has_room and not self._has_ended:
            if (step := self._supply.next(dispatch.covered)) is not None:
                self._send(step, dispatch)
                return
            seconds = self._supply.due_in_s()
        ready = stop.wait(self._link.wakeup, self._supply.wakeup, *outlet.engines, seconds=seconds)
        for engine in outlet.engines:
            if engine in ready:
                outlet.hear_from(engine)

    def _send(self, step: ChunkData | End, dispatch: SenderAccount) -> None:
        if isinstance(step, End):
            self._has_ended = True
            self._outlet.put(messages.encode(step))
        else:
            dispatch.send(step.chunk.index)
            packed = self._packer.pack(step)
            self._outlet.put(messages.encode(packed.chunk), packed.payload)
            self._delivery.count(step, packed)

    def _catch_up(self) -> None:
        while (message := self._link.read()) is not None:
            match message:
                case Taken():
                    self._outlet.note_taken()
                case Resume() if self._dispatch is None:
                    self._dispatch = SenderAccount(message, self._request.window)
                    self._delivery.have = self._dispatch.have
                    self._reconnect.regain()
                    self._supply.make_room_for(message.waiting)
                    self._supply.resume(self._dispatch.have)
                case Ack(index) if self._dispatch and index in self._dispatch.in_flight:
                    self._dispatch.ack(index)
                    self._allowance.note_ack(time.monotonic())
                    self._delivery.have = self._dispatch.have
                    self._packer.note_ack(index)
                    self._supply.ack(index)
                case Done(have, failure):
                    self._delivery.have = ChunkSet.from_ranges(have)
                    self._delivery.failure, self._is_done = failure, True
                case _:
                    raise out_of_turn(message)

    def _drain(self) -> None:
        deadline = time.monotonic() + self._hop.settings.dead_after_s
        self._catch_up()
        dispatch = self._dispatch
        while (
            dispatch and len(dispatch.in_flight) > dispatch.waiting and time.monotonic() < deadline
        ):
            try:
                self._link.lost.wait(self._link.wakeup, seconds=LOOK_EVERY_S)
            finally:
                self._catch_up()
