"""One reason to stop, shared by a process's threads and signal handlers."""

import math
import selectors
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from delta.errors import StoppedError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# A terminal and a launcher may both deliver one key press.
SAME_CTRL_C_WITHIN_S = 1.0
LONGEST_S = 2e6  # poll() takes no more than 24 days


class Pollable(Protocol):
    def fileno(self) -> int: ...


class WakeEvent:
    """Wakes a thread that waits for it in `Stop.wait`. Safe from any thread or signal handler."""

    def __init__(self) -> None:
        self._heard, self._rung = socket.socketpair()
        self._heard.setblocking(False)
        self._rung.setblocking(False)

    def fileno(self) -> int:
        return self._heard.fileno()

    def set(self) -> None:
        with suppress(OSError):  # it rings already, or nobody listens any more
            self._rung.send(b"!")

    def clear(self) -> None:
        """Call it before looking for news, so that none is missed."""
        with suppress(BlockingIOError):
            self._heard.recv(2**16)

    def close(self) -> None:
        self._heard.close()
        self._rung.close()


class Stop:
    """Every blocking wait goes through `wait`, so a role stops between steps, never within one."""

    def __init__(self, *parents: "Stop") -> None:
        """It also stops when one of its `parents` does."""
        self.reason: BaseException | None = None
        self._bell = WakeEvent()
        self._line: list[Stop] = [stop for parent in parents for stop in parent._line] + [self]

    def trip(self, reason: BaseException) -> None:
        """The first reason stands. Safe from any thread and from a signal handler."""
        if self.reason is None:
            self.reason = reason
            self._bell.set()

    def check(self) -> None:
        for stop in self._line:
            if stop.reason is not None:
                raise stop.reason

    def checking(self, report: Callable[[int, int], None]) -> Callable[[int, int], None]:
        """A progress report that also raises the reason, for work that never waits."""

        def checked(done: int, total: int) -> None:
            self.check()
            report(done, total)

        return checked

    def wait(
        self, *sources: Pollable, seconds: float | None = None, event: int = selectors.EVENT_READ
    ) -> list[Pollable]:
        """The sources that are ready; none after `seconds`. Raises the reason once tripped."""
        with selectors.PollSelector() as selector:
            for stop in self._line:
                selector.register(stop._bell, selectors.EVENT_READ)
            for source in sources:
                selector.register(source, event, source)
            ready = [key.data for key, _ in selector.select(seconds and min(seconds, LONGEST_S))]
        self.check()
        return ready

    def close(self) -> None:
        self._bell.close()


def _raise_keyboard_interrupt() -> None:
    raise KeyboardInterrupt


@contextmanager
def stop_on_signals(quit_at_once: Callable[[], None] = _raise_keyboard_interrupt) -> Iterator[Stop]:
    """A signal trips the Stop. A second Ctrl-C calls `quit_at_once`."""
    stop, first_ctrl_c = Stop(), math.inf

    def handle(number: int, _frame: object) -> None:
        nonlocal first_ctrl_c
        stop.trip(StoppedError(number))
        if number == signal.SIGINT:
            if time.monotonic() > first_ctrl_c + SAME_CTRL_C_WITHIN_S:
                quit_at_once()
            first_ctrl_c = min(first_ctrl_c, time.monotonic())

    # Under nohup, a hang-up stays ignored.
    wanted = [
        s for s in STOP_SIGNALS if s != signal.SIGHUP or signal.getsignal(s) != signal.SIG_IGN
    ]
    previous = {number: signal.signal(number, handle) for number in wanted}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        stop.close()
