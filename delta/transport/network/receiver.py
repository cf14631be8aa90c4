"""Receives over the network. Whatever goes wrong, it calls again and says what it has."""

import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from enum import Enum, auto
from math import inf

from delta.errors import InputError, PeerError
from delta.model import messages
from delta.model.messages import ChunkData, ChunkMeta, End, Header, MalformedError
from delta.runtime.stop import Stop
from delta.transport.addresses import resolve, tcp_window_bytes
from delta.transport.adios.engine import Step, step_within_s
from delta.transport.adios.pool import EnginePool
from delta.transport.network.connect import BusyError, StrangerError, dial
from delta.transport.network.control import Abort, Ack, Done, Request, Streams, Taken
from delta.transport.network.link import Link
from delta.transport.network.streams import Inlet
from delta.transport.outages import DamageError, DepartureError, OutageError, RenewalError
from delta.transport.receiver import Receiver, WrongStreamError
from delta.transport.secret import read_secret

log = logging.getLogger(__name__)

REDIAL_AFTER_S = 0.1
REDIAL_REFUSED_AFTER_S = 1.0
MAX_DOUBLINGS = 6
FAREWELL_SILENCES = 6  # of dead_after_s each


class SenderState(Enum):
    """What a receiver knows about whether its sender will answer again."""

    EXPECTED = auto()  # It is connected, has not yet come, or was lost without notice.
    LEFT = auto()  # It ended the latest connection, and said why.
    RELEASED = auto()  # It has heard that nothing more is needed, or has gone on to another shot.


class Call:
    """One connection, and the channels that its sender asks for."""

    _inlet: Inlet

    def __init__(self, link: Link, stop: Stop) -> None:
        self.link, self._stop = link, stop
        self.has_resumed = False

    def open(self, engines: EnginePool, resources: ExitStack, within_s: float) -> int:
        """Returns their number."""
        streams: Streams = self.link.next(Streams, self._stop)
        started = resources.enter_context(engines.several(streams.count))
        self._inlet = Inlet(self.link, started, self._stop)
        self._inlet.open(streams.chunk_bytes, within_s)
        return streams.count

    def take(self, within_s: float) -> Step:
        message, payload = self._inlet.take(within_s)
        self.link.send(Taken())
        return messages.decode(message), payload

    def part(self, done: Done) -> None:
        self.link.send(done)
        while not self._inlet.has_heard_bye:
            self._inlet.hear()


class NetworkReceiver(Receiver):
    _call: Call | None = None
    _busy_since: float | None = None
    _sender_state = SenderState.EXPECTED
    _last_refusal = ""
    _n_damaged = 0  # connections in a row

    def resync(self) -> None:
        with self._account_lock:
            if self._call and self._call.has_resumed:
                self._call.link.send(Abort("it calls again", "again"))
                self._call.link.lost.trip(RenewalError("it calls again"))

    def _open(self) -> None:
        self._address, self._secret = resolve(self.hop), read_secret(self.hop)
        self._request = Request(
            self._shot,
            self._window,
            secrets.token_hex(8),
            self.hop.engine,
            self.hop.settings.window_mb * 1e6,
            tcp_window_bytes(sending=False),
        )
        self._of_call = ExitStack()
        engines = EnginePool(self.hop, self._stop, self._affinity, self._policy.helper_pool)
        self._engines = self._resources.enter_context(closing(engines))

    def _receive(self) -> ChunkData | None:
        if self._sender_state is SenderState.RELEASED:
            self._sender_state = SenderState.EXPECTED
            self.reconnect.lose(
                f"it has left, and {self._account.missing} must be sent again: start it"
            )
        with self._riding_out_outages():
            if self._call is None:
                self._dial()
                return None
            self._resume(self._call)
            message, payload = self._call.take(self._within_s())
            if isinstance(message, ChunkMeta):
                if not (chunk_data := self._unpack(message, payload)):
                    raise DamageError(f"chunk {message.index} is corrupt")
                self._n_damaged = 0
                self.reconnect.regain()
                return chunk_data
            if not (isinstance(message, End) and message.fits(self._account.header.timebase)):
                raise DamageError("its end does not fit its header")
            self._account.end = message
            if missing := self._account.missing:
                raise DamageError(f"it ended without {missing}")
        return None

    def _send_ack(self, index: int) -> None:
        """Without a connection, the next one's Resume says as much."""
        if self._call and self._call.has_resumed:
            self._call.link.send(Ack(index))

    def _send_done(self, failure: str | None) -> None:
        done = Done(self._account.resume().have, failure)
        since, told_at, silence_s = time.monotonic(), inf, self.hop.settings.dead_after_s
        while self.is_complete and self._sender_state is not SenderState.RELEASED:
            # It may have heard us and left, and only its answer been lost.
            if not self._call and time.monotonic() - told_at > FAREWELL_SILENCES * silence_s:
                return
            # One that we have not met, or that has said it leaves, gets only a moment.
            has_left = self._sender_state is SenderState.LEFT
            may_be_back = self._call or (self.reconnect.has_connected and not has_left)
            if not may_be_back and time.monotonic() - since > silence_s:
                return
            try:
                with self._riding_out_outages():
                    if self._call is None:
                        self._dial()
                        continue
                    told_at = time.monotonic()
                    self._call.part(done)
                    self._disconnect(None)
                    self._sender_state = SenderState.RELEASED
            except PeerError:  # nothing is lacking here, and the sender has its own limit
                return

    def _disconnect(self, error: BaseException | None) -> None:
        with self._account_lock:
            call, self._call = self._call, None
        self._of_call.close()  # first, or its DataMan could take the next connection's steps
        if call:
            call.link.close(error)

    @contextmanager
    def _riding_out_outages(self) -> Iterator[None]:
        try:
            yield
        except OutageError as outage:
            self._n_damaged += isinstance(outage, DamageError)
            has_left = isinstance(outage, DepartureError)
            self._sender_state = SenderState.LEFT if has_left else SenderState.EXPECTED
            if not isinstance(outage, DamageError) and self._call and self._call.has_resumed:
                self.reconnect.forget()  # an earlier outage, which no chunk has followed
            self._disconnect(outage)
            self.reconnect.lose(outage)
        except (InputError, StrangerError, MalformedError) as refusal:
            if self._policy.is_watching and self.is_complete:
                self._disconnect(refusal)
                self._sender_state = SenderState.RELEASED
                return
            if self._policy.is_watching and self._policy.needs_sender():
                raise PeerError(f"the sender has gone on without it: {refusal}") from None
            if self._is_strict and not self.reconnect.has_connected:
                raise
            if self._call and isinstance(refusal, WrongStreamError):
                self._call.link.send(Abort(str(refusal), "refused"))
            self._disconnect(refusal)
            if self.reconnect.has_connected:
                self.reconnect.lose(refusal)
            elif str(refusal) != self._last_refusal:
                log.warning("%s", refusal)
            self._last_refusal = str(refusal)
            self._stop.wait(seconds=REDIAL_REFUSED_AFTER_S)

    def _dial(self) -> None:
        """On success, the header has been read."""
        self.reconnect.check()
        self._engines.have_ready(self.hop.min_streams)
        if not (link := self._try_to_get_through()):
            self._stop.wait(seconds=REDIAL_AFTER_S)
            return
        stop = self._of_call.enter_context(closing(Stop(self._stop, link.lost)))
        call = self._call = Call(link, stop)
        self.n_streams = call.open(self._engines, self._of_call, self._within_s())
        self._accept_header(call.take(self._within_s())[0])
        if not self._n_damaged:  # or a link that damages every chunk would be tried for ever
            self.reconnect.regain()

    def _try_to_get_through(self) -> Link | None:
        try:
            link = dial(self.hop, self._address, self._secret, self._request, self._stop)
        except BusyError:
            # If we replace a dead receiver, the sender will soon notice.
            self._busy_since = self._busy_since or time.monotonic()
            if time.monotonic() - self._busy_since > 2 * self.hop.settings.dead_after_s:
                raise
            return None
        self._busy_since = None
        return link

    def _resume(self, call: Call) -> None:
        with self._account_lock:
            if not call.has_resumed:
                call.link.send(self._account.resume())
                call.has_resumed = True

    def _within_s(self) -> float:
        """It grows, so that the slowest link gets a step through in the end."""
        header: Header | None = self._header
        within_s = step_within_s(self.hop, header, self.n_streams)
        return within_s * float(2 ** min(self._n_damaged, MAX_DOUBLINGS))
