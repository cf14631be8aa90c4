"""A control connection between two ends that have met. A thread of its own keeps its pulse."""

import socket
import threading
import time
from collections import deque
from math import inf
from typing import Any

from msgspec import Struct

from delta.errors import DeltaError, InputError, PeerError, describe
from delta.runtime.stop import Stop, WakeEvent
from delta.transport.accounting import MAX_WINDOW
from delta.transport.network.control import Abort, Beat, Echo
from delta.transport.outages import (
    DepartureError,
    GaveUpError,
    OutageError,
    RenewalError,
    out_of_turn,
)
from delta.transport.secret import Cipher, ForgeryError
from delta.transport.wire import MAX_MESSAGE_BYTES, Wire, WireError

BEAT_EVERY_S = 0.25
PART_WITHIN_S = 1.0
MAX_UNREAD = 4 * MAX_WINDOW


class Link:
    def __init__(
        self, wire: Wire, steps: Cipher | None, peer: str, expected: Any, dead_after_s: float
    ) -> None:
        """`steps` seals the steps that travel beside it."""
        wire.max_bytes = MAX_MESSAGE_BYTES
        self._wire, self.steps = wire, steps
        self._peer, self._expected, self._dead_after_s = peer, expected, dead_after_s
        self.lost = Stop()  # what came before the loss can still be read
        self.wakeup = WakeEvent()
        self.round_trip_s = inf  # the shortest so far, since a queue can only add to it
        self.has_echoed = False
        self._unread: deque[Any] = deque()
        self._listening = threading.Thread(target=self._listen, name="link", daemon=True)
        self._listening.start()

    def send(self, message: Struct) -> None:
        self._wire.send(message)

    def read(self) -> Any:
        """The oldest unread message, or None. `wakeup` rings at the next."""
        self.wakeup.clear()
        return self._unread.popleft() if self._unread else None

    def next(self, expected: Any, stop: Stop) -> Any:
        """Waits for the next message. `stop` has to include the link's loss."""
        while True:
            is_lost = self.lost.reason is not None  # first: a message may come just before
            if (message := self.read()) is not None:
                if not isinstance(message, expected):
                    raise out_of_turn(message)
                return message
            try:
                stop.wait(self.wakeup)
            except OutageError:
                if is_lost:
                    raise

    def note_round_trip(self, seconds: float) -> None:
        self.round_trip_s = min(self.round_trip_s, max(seconds, 0.0))

    def drop(self, why: str) -> None:
        """Safe from any thread."""
        self.lost.trip(OutageError(why))

    def close(self, error: BaseException | None = None) -> None:
        """The peer hears of the error, unless it came from there."""
        if error is not None and self.lost.reason is None:
            self.send(Abort(describe(error), "gone" if isinstance(error, GaveUpError) else "away"))
        # Closing with something unread would reset the connection, and our last words with it.
        self._wire.hang_up(socket.SHUT_WR)
        self._listening.join(PART_WITHIN_S)
        self.drop("it was closed here")
        self._wire.hang_up()
        self._listening.join()
        for resource in (self._wire, self.lost, self.wakeup):
            resource.close()

    def _listen(self) -> None:
        heard = beat_at = time.monotonic()
        try:
            while True:
                if time.monotonic() >= beat_at:
                    self.send(Beat(time.monotonic()))
                    beat_at = time.monotonic() + BEAT_EVERY_S
                if self.lost.wait(self._wire, seconds=BEAT_EVERY_S):
                    self._hear(self._wire.receive(self._expected, self.lost, self._dead_after_s))
                    heard = time.monotonic()
                elif time.monotonic() - heard > self._dead_after_s:
                    raise WireError(f"no heartbeat for {self._dead_after_s:g} s")
        except WireError as error:
            self.drop(str(error))
        except ForgeryError:
            self.drop("a control message was changed on its way")
        except Exception as error:  # noqa: BLE001  (the thread that uses the link raises it)
            self.lost.trip(error)
        self._wire.hang_up()

    def _hear(self, message: Any) -> None:
        if isinstance(message, Abort):
            raise self._as_error(message)
        if len(self._unread) >= MAX_UNREAD:
            raise WireError("it says more than a window allows")
        if isinstance(message, Beat):
            self.send(Echo(message.at))
        elif isinstance(message, Echo):
            self.note_round_trip(time.monotonic() - message.at)
            if not self.has_echoed:
                self.has_echoed = True
                self.wakeup.set()
        else:
            self._unread.append(message)
            self.wakeup.set()

    def _as_error(self, abort: Abort) -> DeltaError:
        if abort.kind == "gone":
            return PeerError(f"the {self._peer} stopped: {abort.reason}")
        if abort.kind == "refused":
            return InputError(f"the {self._peer} refuses: {abort.reason}")
        return (RenewalError if abort.kind == "again" else DepartureError)(abort.reason)
