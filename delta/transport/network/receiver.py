"""The receiver of the network engines. After any outage it reconnects and says what it has."""

import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from enum import Enum, auto
from math import inf
from pkgutil import resolve_name

from delta.errors import InputError, PeerError
from delta.model import messages
from delta.model.messages import ChunkData, ChunkMeta, End, Gap, Header, MalformedError
from delta.runtime.stop import Stop
from delta.transport.addresses import resolve, tcp_window_bytes
from delta.transport.adios.engine import Step, step_timeout_s
from delta.transport.network.connect import BusyError, NotDeltaError, dial
from delta.transport.network.control import Abort, Ack, Done, Request, Streams, Taken
from delta.transport.network.link import Link
from delta.transport.network.streams import MAX_DOUBLINGS, DataStreams, StripedReader
from delta.transport.outages import OutageError, PeerLeftError, ResyncError, TransferError
from delta.transport.receiver import OtherSourceError, Receiver, WrongStreamError
from delta.transport.secret import read_secret

log = logging.getLogger(__name__)

REDIAL_AFTER_S = 0.1
REDIAL_REFUSED_AFTER_S = 1.0
MAX_BYE_TIMEOUTS = 6  # The wait for a lost `Bye` lasts this many times `dead_after_s`.


class SenderState(Enum):
    """What a receiver knows about whether its sender will answer again."""

    EXPECTED = auto()  # It is connected, has not yet come, or was lost without notice.
    LEFT = auto()  # It ended the latest connection, and said why.
    RELEASED = auto()  # It has heard that nothing more is needed, or has gone on to another shot.


class ReceiverConnection:
    """A receiver's connection to its sender: the control link and the parallel data streams."""

    _reader: StripedReader

    def __init__(self, link: Link, stop: Stop) -> None:
        self.link = link
        self._stop = stop
        self.has_resumed = False

    def open(self, data_streams: DataStreams, resources: ExitStack, timeout_s: float) -> int:
        """Open as many data streams as the sender asks for, and return their number."""
        streams: Streams = self.link.next(Streams, self._stop)
        self._reader = data_streams.open_reader(
            self.link, streams, timeout_s, self._stop, resources
        )
        return streams.count

    def read_step(self, timeout_s: float) -> Step:
        """Read the next step, and tell the sender that it has been taken."""
        message, payload = self._reader.read_step(timeout_s)
        self.link.send(Taken())
        return messages.decode(message), payload

    def send_done(self, done: Done) -> None:
        """Tell the sender that nothing more is needed, and wait for its `Bye`."""
        self.link.send(done)
        while not self._reader.has_received_bye:
            self._reader.await_announcement()


class NetworkReceiver(Receiver):
    """The receiver of the engines DataMan, SST and TCP. It is the end that opens the connection."""

    _connection: ReceiverConnection | None = None
    _busy_since: float | None = None
    _sender_state = SenderState.EXPECTED
    _last_refusal = ""
    _n_failed_transfers = 0  # This counts the connections in a row that had a TransferError.

    def resync(self) -> None:
        """Drop the connection, so that the next one tells the sender anew what is missing."""
        with self._account_lock:
            if self._connection and self._connection.has_resumed:
                self._connection.link.send(Abort("it calls again", "again"))
                self._connection.link.lost.trip(ResyncError("it calls again"))

    def _open(self) -> None:
        self._address = resolve(self.hop)
        self._secret = read_secret(self.hop)
        self._request = Request(
            self._shot,
            self._window,
            secrets.token_hex(8),
            self.hop.engine,
            self.hop.settings.window_mb * 1e6,
            tcp_window_bytes(sending=False),
            self.hop.n_receivers,
            self.hop.receiver_number,
        )
        self._connection_resources = ExitStack()
        kind: type[DataStreams] = resolve_name(self.hop.spec.streams)
        policy = self._policy
        streams = kind(self.hop, self._stop, self._affinity, policy.helper_pool, policy.allocate)
        self._streams = self._resources.enter_context(closing(streams))

    def _receive(self) -> ChunkData | None:
        if self._sender_state is SenderState.RELEASED:
            self._sender_state = SenderState.EXPECTED
            self.reconnect.note_outage(
                f"it has left, and {self._account.missing} must be sent again: start it"
            )
        with self._surviving_outages():
            if self._connection is None:
                self._dial()
                return None
            self._send_resume(self._connection)
            message, payload = self._connection.read_step(self._timeout_s())
            if isinstance(message, ChunkMeta):
                if not (chunk_data := self._unpack(message, payload)):
                    raise TransferError(f"chunk {message.index} is corrupt")
                self._n_failed_transfers = 0
                self.reconnect.note_contact()
                return chunk_data
            if not (isinstance(message, End) and message.fits(self._account.header.timebase)):
                raise TransferError("its end does not fit its header")
            self._account.end = message
            if missing := self._account.missing:
                raise TransferError(f"it ended without {missing}")
        return None

    def _send_ack(self, index: int) -> None:
        """Send an ack if connected. Otherwise the next connection's `Resume` includes the chunk."""
        if self._connection and self._connection.has_resumed:
            self._connection.link.send(Ack(index))

    def _send_done(self, failure: str | None) -> None:
        """Tell the sender that the stream is complete, and reconnect for that if necessary."""
        resume = self._account.resume()
        done = Done(resume.have, failure, resume.others)
        started_at = time.monotonic()
        done_sent_at = inf
        dead_after_s = self.hop.settings.dead_after_s
        while self.is_complete and self._sender_state is not SenderState.RELEASED:
            # The sender may have received `Done` and left, and only its `Bye` been lost.
            if (
                not self._connection
                and time.monotonic() - done_sent_at > MAX_BYE_TIMEOUTS * dead_after_s
            ):
                return
            # A sender that has never connected, or has said that it leaves, gets only a moment.
            has_left = self._sender_state is SenderState.LEFT
            may_be_back = self._connection or (self.reconnect.has_connected and not has_left)
            if not may_be_back and time.monotonic() - started_at > dead_after_s:
                return
            try:
                with self._surviving_outages():
                    if self._connection is None:
                        self._dial()
                        continue
                    done_sent_at = time.monotonic()
                    self._connection.send_done(done)
                    self._disconnect(None)
                    self._sender_state = SenderState.RELEASED
            except PeerError:  # Nothing is missing here, and the sender has its own time limit.
                return

    def _disconnect(self, error: BaseException | None) -> None:
        with self._account_lock:
            connection = self._connection
            self._connection = None
        # The helpers end first, or their DataMan could take the next connection's steps.
        self._connection_resources.close()
        if connection:
            connection.link.close(error)

    @contextmanager
    def _surviving_outages(self) -> Iterator[None]:
        """Disconnect after an outage or a wrong sender, so that the caller can try again."""
        try:
            yield
        except OutageError as outage:
            self._n_failed_transfers += isinstance(outage, TransferError)
            has_left = isinstance(outage, PeerLeftError)
            self._sender_state = SenderState.LEFT if has_left else SenderState.EXPECTED
            if (
                not isinstance(outage, TransferError)
                and self._connection
                and self._connection.has_resumed
            ):
                # This connection had worked, so an earlier outage is over although no chunk came.
                self.reconnect.clear_outage()
            self._disconnect(outage)
            self.reconnect.note_outage(outage)
        except (InputError, NotDeltaError, MalformedError) as refusal:
            if self._policy.is_watching and isinstance(refusal, OtherSourceError):
                self._give_up_missing(refusal)
            if self._policy.is_watching and self.is_complete:
                self._disconnect(refusal)
                self._sender_state = SenderState.RELEASED
                return
            if self._policy.is_watching and self._policy.needs_sender():
                raise PeerError(f"the sender has gone on without it: {refusal}") from None
            if self._is_strict and not self.reconnect.has_connected:
                raise
            if self._connection and isinstance(refusal, WrongStreamError):
                self._connection.link.send(Abort(str(refusal), "refused"))
            self._disconnect(refusal)
            if self.reconnect.has_connected:
                self.reconnect.note_outage(refusal)
            elif str(refusal) != self._last_refusal:
                log.warning("%s", refusal)
            self._last_refusal = str(refusal)
            self._stop.wait(seconds=REDIAL_REFUSED_AFTER_S)

    def _give_up_missing(self, refusal: OtherSourceError) -> None:
        """End a recorded shot's stream with a gap, because its source has been replaced.

        Waiting for the earlier version would keep the role from ever taking the new one.
        """
        if not hasattr(self, "_account") or self._account.header.timebase.is_live:
            return
        account = self._account
        if self._policy.needs_sender() and (missing := account.missing):
            log.warning("%s will not come, since %s", missing, refusal)
            reason = f"{account.header.source} has changed since its stream began"
            gaps = [*(account.end.gaps if account.end else []), Gap(missing.ranges(), reason)]
            account.end = End.of(account.header.timebase, gaps)

    def _dial(self) -> None:
        """Try once to connect. On success, open the data streams and read the header."""
        self.reconnect.check()
        self._streams.ensure_ready()
        if not (link := self._try_to_connect()):
            self._stop.wait(seconds=REDIAL_AFTER_S)
            return
        stop = self._connection_resources.enter_context(closing(Stop(self._stop, link.lost)))
        connection = ReceiverConnection(link, stop)
        self._connection = connection
        self.n_streams = connection.open(
            self._streams, self._connection_resources, self._timeout_s()
        )
        message, _ = connection.read_step(self._timeout_s())
        self._accept_header(message)
        # Without this condition, a link that corrupts every chunk would be tried for ever.
        if not self._n_failed_transfers:
            self.reconnect.note_contact()

    def _try_to_connect(self) -> Link | None:
        """Return a link to the sender, or None. A busy sender is an error only after a while."""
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

    def _send_resume(self, connection: ReceiverConnection) -> None:
        """Tell the sender, once on each connection, which chunks to leave out."""
        with self._account_lock:
            if not connection.has_resumed:
                connection.link.send(self._account.resume())
                connection.has_resumed = True

    def _timeout_s(self) -> float:
        """Return the time limit for a step. Failures double it, so that even a slow link works."""
        header: Header | None = self._header
        timeout_s = step_timeout_s(self.hop, header, self.n_streams)
        return timeout_s * float(2 ** min(self._n_failed_transfers, MAX_DOUBLINGS))
