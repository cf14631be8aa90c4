"""An established control connection, with a thread that receives and sends heartbeats."""

import socket
import threading
import time
from collections import deque
from math import inf
from typing import Any, Literal

from msgspec import Struct

from delta.errors import DeltaError, InputError, PeerError, describe
from delta.runtime.stop import Stop, WakeEvent
from delta.transport.accounting import MAX_WINDOW
from delta.transport.network.control import Abort, Echo, Heartbeat, printable
from delta.transport.outages import (
    GaveUpError,
    OutageError,
    PeerLeftError,
    ReopenError,
    ResyncError,
    unexpected_message,
)
from delta.transport.secret import Cipher
from delta.transport.wire import MAX_MESSAGE_BYTES, Wire, WireError

HEARTBEAT_INTERVAL_S = 0.25
CLOSE_TIMEOUT_S = 1.0
MAX_UNREAD = 4 * MAX_WINDOW
ABORT_KINDS: dict[type, Literal["gone", "again"]] = {GaveUpError: "gone", ReopenError: "again"}


class Link:
    """A control connection after its handshake, at either end.

    Attributes
    ----------
    step_cipher
        The cipher for the steps on the data streams, or None without a secret.
    lost
        This trips when the connection is lost. Earlier messages can still be read.
    wakeup
        This is set when a message arrives, and at the first echo.
    round_trip_s
        The shortest round-trip time so far, because a queue can only add to it.
    """

    def __init__(
        self, wire: Wire, step_cipher: Cipher | None, peer: str, expected: Any, dead_after_s: float
    ) -> None:
        """Start the thread. `peer` names the other end, and `expected` is its message types."""
        wire.max_bytes = MAX_MESSAGE_BYTES
        self._wire = wire
        self.step_cipher = step_cipher
        self._peer = peer
        self._expected = expected
        self._dead_after_s = dead_after_s
        self.lost = Stop()
        self.wakeup = WakeEvent()
        self.round_trip_s = inf
        self.has_echoed = False
        self._unread: deque[Any] = deque()
        self._thread = threading.Thread(target=self._run, name="link", daemon=True)
        self._thread.start()

    def send(self, message: Struct) -> None:
        """Send a message. A failure shows later, as `lost`."""
        self._wire.send(message)

    def read(self) -> Any:
        """Return the oldest unread message, or None. `wakeup` is set when the next arrives."""
        self.wakeup.clear()
        return self._unread.popleft() if self._unread else None

    def next(self, expected: Any, stop: Stop) -> Any:
        """Wait for the next message, which must be of the type `expected`.

        `stop` must have `lost` as a parent, or a lost connection would not end the wait.
        """
        while True:
            # This comes first, because a message may arrive just before the loss.
            is_lost = self.lost.reason is not None
            if (message := self.read()) is not None:
                if not isinstance(message, expected):
                    raise unexpected_message(message)
                return message
            try:
                stop.wait(self.wakeup)
            except OutageError:
                if is_lost:
                    raise

    def note_round_trip(self, seconds: float) -> None:
        """Record a round trip. It must never be too short, because the minimum is kept."""
        self.round_trip_s = min(self.round_trip_s, max(seconds, 0.0))

    def drop(self, reason: str) -> None:
        """Mark the connection as lost. Any thread may call this."""
        self.lost.trip(OutageError(reason))

    def close(self, error: BaseException | None = None) -> None:
        """Close the connection, and tell the peer of the error unless it came from there."""
        if error is not None and self.lost.reason is None:
            self.send(Abort(describe(error), ABORT_KINDS.get(type(error), "away")))
        # Closing with unread data would reset the connection, and lose our last message.
        self._wire.shutdown(socket.SHUT_WR)
        self._thread.join(CLOSE_TIMEOUT_S)
        self.drop("it was closed here")
        self._wire.shutdown()
        self._thread.join()
        for resource in (self._wire, self.lost, self.wakeup):
            resource.close()

    def _run(self) -> None:
        """Receive messages and send heartbeats, until the connection is lost."""
        last_heard_at = time.monotonic()
        next_heartbeat_at = last_heard_at
        try:
            while True:
                if time.monotonic() >= next_heartbeat_at:
                    self.send(Heartbeat(time.monotonic()))
                    next_heartbeat_at = time.monotonic() + HEARTBEAT_INTERVAL_S
                if self._wire.wait(self.lost, HEARTBEAT_INTERVAL_S):
                    self._handle(self._wire.receive(self._expected, self.lost, self._dead_after_s))
                    last_heard_at = time.monotonic()
                elif time.monotonic() - last_heard_at > self._dead_after_s:
                    raise WireError(f"no heartbeat for {self._dead_after_s:g} s")
        except WireError as error:
            self.drop(str(error))
        except Exception as error:  # noqa: BLE001  (the thread that uses the link raises it)
            self.lost.trip(error)
        self._wire.shutdown()

    def _handle(self, message: Any) -> None:
        """Answer a heartbeat, time an echo, or queue any other message for `read`."""
        if isinstance(message, Abort):
            raise self._as_error(message)
        if len(self._unread) >= MAX_UNREAD:
            raise WireError("it says more than a window allows")
        if isinstance(message, Heartbeat):
            self.send(Echo(message.at))
        elif isinstance(message, Echo):
            if (seconds := time.monotonic() - message.at) < 0:
                raise WireError("it echoed a heartbeat that was never sent")
            self.note_round_trip(seconds)
            if not self.has_echoed:
                self.has_echoed = True
                self.wakeup.set()
        else:
            self._unread.append(message)
            self.wakeup.set()

    def _as_error(self, abort: Abort) -> DeltaError:
        reason = printable(abort.reason)
        if abort.kind == "gone":
            return PeerError(f"the {self._peer} stopped: {reason}")
        if abort.kind == "refused":
            return InputError(f"the {self._peer} refuses: {reason}")
        return (ResyncError if abort.kind == "again" else PeerLeftError)(reason)
