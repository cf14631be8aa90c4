"""Lets a process's threads and signal handlers stop each other between steps."""

import math
import selectors
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from delta.errors import StoppedError
from delta.runtime.watchdog_process import SAME_SIGNAL_WITHIN_S

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
MAX_WAIT_S = 2e6  # poll() accepts no more than 24 days.


class Pollable(Protocol):
    """Anything with a file descriptor that `Stop.wait` can wait for."""

    def fileno(self) -> int:
        """Return the file descriptor."""


class WakeEvent:
    """An event that wakes a thread in `Stop.wait`. Any thread or signal handler may set it."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)

    def fileno(self) -> int:
        """Return a file descriptor that is readable while the event is set."""
        return self._reader.fileno()

    def set(self) -> None:
        """Set the event. This never blocks, and does nothing after `close`."""
        with suppress(OSError):  # The event is set already, or it is closed.
            self._writer.send(b"!")

    def clear(self) -> None:
        """Reset the event. Call this before looking for new work, so that none is missed."""
        with suppress(BlockingIOError):
            self._reader.recv(2**16)

    def close(self) -> None:
        """Release the event's sockets."""
        self._reader.close()
        self._writer.close()


class Stop:
    """A request to stop, with its reason, which threads and signal handlers share.

    Every blocking wait goes through `wait`, so a role stops between steps and never within one.

    Parameters
    ----------
    *parents : Stop
        `check` and `wait` also raise the reason of any of these, and of their parents.

    Attributes
    ----------
    reason : BaseException or None
        The reason that was given to this object itself, or None if there is none yet.
    """

    def __init__(self, *parents: "Stop") -> None:
        self.reason: BaseException | None = None
        self._wake = WakeEvent()
        self._lineage: list[Stop] = [stop for parent in parents for stop in parent._lineage] + [
            self
        ]

    def trip(self, reason: BaseException) -> None:
        """Request the stop, from any thread or signal handler. Only the first reason is kept."""
        if self.reason is None:
            self.reason = reason
            self._wake.set()

    @property
    def cause(self) -> BaseException | None:
        """The reason that `check` would raise, which may be a parent's, or None."""
        return next((stop.reason for stop in self._lineage if stop.reason is not None), None)

    def check(self) -> None:
        """Raise the reason if a stop has been requested, here or in a parent."""
        if (cause := self.cause) is not None:
            raise cause

    def checking(self, report: Callable[[int, int], None]) -> Callable[[int, int], None]:
        """Wrap a progress callback so that it calls `check` first, for work that never waits."""

        def checked(done: int, total: int) -> None:
            self.check()
            report(done, total)

        return checked

    def wait(
        self, *sources: Pollable, seconds: float | None = None, event: int = selectors.EVENT_READ
    ) -> list[Pollable]:
        """Wait until a source is ready or the time is up. Raise the reason of a stop at once.

        Parameters
        ----------
        *sources : Pollable
            The files, sockets and wake events to wait for.
        seconds : float or None
            The longest time to wait. None means no limit.
        event : int
            `selectors.EVENT_READ` or `selectors.EVENT_WRITE`.

        Returns
        -------
        list of Pollable
            The sources that are ready. It is empty if the time is up.
        """
        timeout_s = None if seconds is None else min(seconds, MAX_WAIT_S)
        with selectors.PollSelector() as selector:
            for stop in self._lineage:
                selector.register(stop._wake, selectors.EVENT_READ)
            for source in sources:
                selector.register(source, event, source)
            ready = [key.data for key, _ in selector.select(timeout_s)]
        self.check()
        return ready

    def close(self) -> None:
        """Release the sockets behind `wait`."""
        self._wake.close()


@contextmanager
def stop_on_signals(quit_at_once: Callable[[], None] | None = None) -> Iterator[Stop]:
    """Yield a `Stop` that SIGINT, SIGTERM and SIGHUP set.

    A second Ctrl-C or SIGTERM calls `quit_at_once`, or else raises an exception at once.
    Only the main thread may use this. The previous handlers are restored afterwards.
    """
    stop = Stop()
    first_signal_at = math.inf

    def handle(number: int, _frame: object) -> None:
        nonlocal first_signal_at
        stop.trip(StoppedError(number))
        if number != signal.SIGHUP:
            if time.monotonic() > first_signal_at + SAME_SIGNAL_WITHIN_S:
                if quit_at_once is None:
                    raise KeyboardInterrupt if number == signal.SIGINT else StoppedError(number)
                quit_at_once()
            first_signal_at = min(first_signal_at, time.monotonic())

    numbers = set(STOP_SIGNALS)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # Under nohup, a hang-up stays ignored.
        numbers.remove(signal.SIGHUP)
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        stop.close()
