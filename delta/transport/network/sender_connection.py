"""A sender's connection to one receiver, from its admission until it is done or lost."""

import logging
import time
from contextlib import ExitStack, closing, suppress

from delta.errors import DeltaError, StoppedError
from delta.model import messages
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, End, Header
from delta.runtime.stop import Stop
from delta.transport.accounting import MAX_WINDOW, Resume, SenderAccount
from delta.transport.addresses import tcp_window_bytes
from delta.transport.adios.engine import step_timeout_s
from delta.transport.compression.packer import Packer
from delta.transport.network.control import Ack, Bye, Done, Streams, Taken, printable
from delta.transport.network.listener import Listener, Peer
from delta.transport.network.streams import DataStreams
from delta.transport.network.window import ExtraWindow, streams_to_fill
from delta.transport.outages import (
    OutageError,
    ReconnectPolicy,
    unexpected_message,
)
from delta.transport.sender import ChunkSupplier, DeliveryStats, wait_for_header

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.25
# A receiver that holds the stream back for this long is logged, and again at each doubling.
HELD_WARNING_S = 30.0


class SenderConnection:
    """A sender's connection to one receiver: the control link and the parallel data streams.

    ADIOS2 queues without bound, so only the window of unacked chunks bounds the memory. A receiver
    may keep that window full for as long as it answers heartbeats, as it must if its spool is full.

    Attributes
    ----------
    left_to_others
        If the receiver is done with only its share, the chunks that others have yet to store.
    """

    left_to_others: ChunkSet | None = None

    def __init__(
        self,
        peer: Peer,
        listener: Listener,
        streams: DataStreams,
        packer: Packer,
        supplier: ChunkSupplier,
        delivery: DeliveryStats,
        reconnect: ReconnectPolicy,
    ) -> None:
        self._link, self._request = peer
        self._hop = streams.hop
        self._listener = listener
        self._streams = streams
        self._supplier = supplier
        self._packer = packer
        self._delivery = delivery
        self._reconnect = reconnect
        self._account: SenderAccount | None = None
        self._has_ended = False
        self._is_done = False
        self._note_progress()

    def serve(self, stop: Stop) -> None:
        """Send chunks until the receiver is done, and close the link. A loss raises OutageError."""
        error = None
        try:
            with closing(Stop(stop, self._link.lost)) as until_lost:
                self._send_until_done(until_lost)
        except BaseException as raised:
            error = raised
            raise
        finally:
            self._supplier.pause()
            self._link.close(error)

    def _send_until_done(self, stop: Stop) -> None:
        with ExitStack() as resources:
            self._open(stop, resources)
            try:
                while not self._is_done:
                    self._advance(stop)
            except StoppedError:
                with suppress(DeltaError):  # Whatever is not acked is sent again next time.
                    self._await_acks()
                raise
            except OutageError:
                self._handle_messages()  # The acks that came before the loss still count.
                if not self._is_done:
                    raise
            self._link.send(Bye())

    def _open(self, stop: Stop, resources: ExitStack) -> None:
        """Open the data streams, and send the header."""
        header = wait_for_header(self._supplier, stop)
        count = min(self._choose_stream_count(header, stop), self._hop.max_streams)
        nbytes = min(header.max_chunk_bytes, messages.MAX_CHUNK_BYTES)
        timeout_s = step_timeout_s(self._hop, header)
        self._writer = self._streams.open_writer(
            self._link, self._listener, Streams(count, nbytes), timeout_s, stop, resources
        )
        self._writer.put(messages.encode(header))
        self._packer.restart(count)
        max_bytes = min(self._hop.settings.window_mb * 1e6, self._request.window_bytes)
        self._extra_window = ExtraWindow(header, max_bytes, MAX_WINDOW - self._request.window)
        self._delivery.n_streams = count
        self._delivery.round_trip_s = self._link.round_trip_s
        to_one = f" to receiver {self._request.number}" if self._request.n_receivers > 1 else ""
        log.info("sending%s on %s", to_one, self._delivery.describe_link())

    def _choose_stream_count(self, header: Header, stop: Stop) -> int:
        """Return the hop's `streams`, or for "auto" as many as the round trip needs."""
        if self._hop.settings.streams != "auto":
            return self._hop.settings.streams
        local_bytes = tcp_window_bytes(sending=True)
        link = self._link
        window_bytes = min(local_bytes, self._request.tcp_window_bytes or local_bytes)
        # One long round trip may be due to a busy machine, so wait for a second measurement.
        while streams_to_fill(header, link.round_trip_s, window_bytes) > 1 and not link.has_echoed:
            if not stop.wait(link.wakeup, seconds=self._hop.settings.dead_after_s):
                break
            link.wakeup.clear()
        return streams_to_fill(header, link.round_trip_s, window_bytes)

    def _advance(self, stop: Stop) -> None:
        """Send one step if the window has room for it, or else wait until something changes."""
        self._supplier.wakeup.clear()
        self._handle_messages()
        if self._is_done:
            return
        stop.check()
        account = self._account
        writer = self._writer
        extra_window = self._extra_window.chunks(self._link.round_trip_s, time.monotonic())
        if account and account.has_room(extra_window) and writer.has_room and not self._has_ended:
            step = self._supplier.next(account.covered)
            self._note_progress()
            if step is not None:
                self._send(step, account)
                return
            seconds = self._supplier.due_in_s()
        else:
            seconds = self._warn_if_held()
        ready = stop.wait(
            self._link.wakeup, self._supplier.wakeup, *writer.wakeups, seconds=seconds
        )
        writer.note_ready(ready)

    def _note_progress(self) -> None:
        """Note that the receiver is not holding the stream back."""
        self._held_since = time.monotonic()
        self._warn_after_s = HELD_WARNING_S

    def _warn_if_held(self) -> float:
        """Log a long wait for the receiver, and return the seconds until the next such line."""
        held_s = time.monotonic() - self._held_since
        if held_s >= self._warn_after_s:
            self._warn_after_s = 2 * held_s
            unacked = self._account.in_flight if self._account else NO_CHUNKS
            log.warning(
                "the receiver on %s is alive, but has %s for %.0f s: its log may say why",
                self._hop,
                f"not acked {unacked}" if unacked else "asked for nothing",
                held_s,
            )
        return self._warn_after_s - held_s

    def _send(self, step: ChunkData | End, account: SenderAccount) -> None:
        if isinstance(step, End):
            self._has_ended = True
            self._writer.put(messages.encode(step))
        else:
            account.send(step.chunk.index)
            packed = self._packer.pack(step)
            self._writer.put(messages.encode(packed.chunk), packed.payload)
            self._delivery.count(step, packed)

    def _handle_messages(self) -> None:
        """Act on every control message that has arrived."""
        while (message := self._link.read()) is not None:
            self._note_progress()
            match message:
                case Taken():
                    self._writer.note_taken()
                case Resume() if self._account is None:
                    self._account = SenderAccount(message, self._request.window)
                    self._delivery.have = self._account.have
                    self._reconnect.note_contact()
                    self._supplier.make_room_for(message.waiting)
                    if message.others is not None:
                        self._supplier.share(ChunkSet.from_ranges(message.others), message.reach)
                    self._supplier.resume(self._account.have)
                case Ack(index) if self._account and index in self._account.in_flight:
                    self._account.ack(index)
                    self._extra_window.note_ack(time.monotonic())
                    self._delivery.have = self._account.have
                    self._packer.note_ack(index)
                    self._supplier.ack(index)
                case Done(have, failure, others):
                    self.left_to_others = None if others is None else ChunkSet.from_ranges(others)
                    self._delivery.have = ChunkSet.from_ranges(have)
                    self._delivery.failure = failure and printable(failure)
                    self._is_done = True
                case _:
                    raise unexpected_message(message)

    def _await_acks(self) -> None:
        """Before stopping, wait up to `dead_after_s` for the acks of the chunks in flight."""
        deadline = time.monotonic() + self._hop.settings.dead_after_s
        self._handle_messages()
        account = self._account
        while account and len(account.in_flight) > account.waiting and time.monotonic() < deadline:
            try:
                self._link.lost.wait(self._link.wakeup, seconds=POLL_INTERVAL_S)
            finally:
                self._handle_messages()
