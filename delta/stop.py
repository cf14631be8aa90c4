"""One reason to stop, shared by a process's threads and signal handlers."""

import selectors
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from delta.errors import StoppedError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Pollable(Protocol):
    def fileno(self) -> int: ...


class Stop:
    """Every blocking wait goes through `wait`, so a role stops between steps, never within one."""

    def __init__(self) -> None:
        self.reason: BaseException | None = None
        self._tripped, self._trigger = socket.socketpair()

    def trip(self, reason: BaseException) -> None:
        """The first reason stands. Safe from any thread and from a signal handler."""
        if self.reason is None:
            self.reason = reason
            self._trigger.send(b"!")

    def check(self) -> None:
        if self.reason is not None:
            raise self.reason

    def wait(
        self, *sources: Pollable, seconds: float | None = None, event: int = selectors.EVENT_READ
    ) -> list[Pollable]:
        """The sources that are ready; none after `seconds`. Raises the reason once tripped."""
        with selectors.PollSelector() as selector:
            selector.register(self._tripped, selectors.EVENT_READ)
            for source in sources:
                selector.register(source, event, source)
            ready = [key.data for key, _ in selector.select(seconds)]
        self.check()
        return ready

    def close(self) -> None:
        self._tripped.close()
        self._trigger.close()


@contextmanager
def stop_on_signals() -> Iterator[Stop]:
    stop = Stop()

    def handle(number: int, _frame: object) -> None:
        stop.trip(StoppedError(number))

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
