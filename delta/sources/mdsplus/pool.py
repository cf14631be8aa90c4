"""Several connections to one MDSplus server, which are dialled again when they drop.

A request blocks its connection for a round trip, so requests overlap only on separate connections.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from math import inf
from typing import Any, TypeVar

from delta.config.server_settings import Address
from delta.config.source_settings import SourceSettings
from delta.errors import ServerError
from delta.runtime.stop import Stop
from delta.sources.mdsplus.session import DroppedError, Pulse, Session

log = logging.getLogger(__name__)

T = TypeVar("T")
# A task may be run again, on a new connection.
Task = Callable[[Session], T]

CHECK_STOP_EVERY_S = 0.1
FIRST_PAUSE_S = 0.1
MAX_PAUSE_S = 5.0
# After the server has refused a further connection, no more are tried for this long.
HOLD_SIZE_S = 30.0


@dataclass
class _Request:
    task: Task[Any]
    future: Future[Any] = field(default_factory=Future)
    n_drops: int = 0
    first_dropped_at: float = 0.0


class ConnectionPool:
    """Runs tasks on up to `source.connections` connections, which are opened as they are needed.

    If the server has answered before, a task whose connection drops is tried again for
    `source.redial_s`.

    Parameters
    ----------
    settings
        The config's section `source`.
    pulse
        The tree that every connection opens, if any.
    stop
        This ends each wait.

    Attributes
    ----------
    n_outages
        How often the server has been lost.
    round_trip_s
        The round-trip time to the server, once it has answered.
    """

    def __init__(self, settings: SourceSettings, pulse: Pulse | None, stop: Stop) -> None:
        self.size = settings.connections
        self.n_outages = 0
        self.round_trip_s = inf
        self._settings = settings
        self._address = Address.parse(settings.server or "")
        self._pulse = pulse
        self._stop = stop
        self._changed = threading.Condition()
        self._queue: deque[_Request] = deque()
        self._closed = threading.Event()
        self._n_threads = 0
        self._n_idle = 0
        self._n_connected = 0
        self._has_answered = False
        self._is_out = False
        self._may_grow_at = 0.0

    def submit(self, task: Task[T]) -> Future[T]:
        """Queue a task. Wait for it with `result`."""
        request = _Request(task)
        with self._changed:
            if self._closed.is_set():
                raise ServerError(f"the connection to {self._address.url} is closed: open it again")
            self._queue.append(request)
            self._changed.notify()
            self._grow()
        return request.future

    def result(self, future: Future[T]) -> T:
        """Wait for a task, and return its value or raise its error."""
        while not future.done():
            self._stop.check()
            wait([future], CHECK_STOP_EVERY_S)
        return future.result()

    def run(self, task: Task[T]) -> T:
        """Run one task, and return its value."""
        return self.result(self.submit(task))

    def run_all(self, tasks: Iterable[Task[T]]) -> list[T]:
        """Run tasks side by side, and return their values in order."""
        futures = [self.submit(task) for task in tasks]
        try:
            return [self.result(future) for future in futures]
        finally:
            for future in futures:
                future.cancel()

    def close(self) -> None:
        """Drop the waiting tasks. Each connection closes once its present request has ended."""
        with self._changed:
            self._closed.set()
            for request in self._queue:
                request.future.cancel()
            self._queue.clear()
            self._changed.notify_all()

    def _grow(self) -> None:
        """Start threads for the waiting tasks. A server that has never answered gets only one."""
        may_grow = self._has_answered and time.monotonic() >= self._may_grow_at
        n_wanted = self._n_threads + len(self._queue) - self._n_idle
        while self._n_threads < min(n_wanted, self.size if may_grow else 1):
            self._n_threads += 1
            self._n_idle += 1
            # A thread that waits for a stalled server must not keep the process from ending.
            threading.Thread(target=self._serve, name="mdsplus", daemon=True).start()

    def _serve(self) -> None:
        """Run tasks on one connection, until the pool closes or the server has no room for it."""
        session = None
        while request := self._take():
            try:
                if session is None:
                    session = self._dial()
                value = request.task(session)
            except DroppedError as error:
                if session is None and self._hand_over(request):
                    return
                self._hang_up(session)
                session = None
                self._retry_later(request, error)
            except BaseException as error:  # noqa: BLE001  (the caller gets it from the future)
                request.future.set_exception(error)
            else:
                self._note_answer(request)
                request.future.set_result(value)
                del value
            del request  # An idle thread must not keep the last reply in memory.
            with self._changed:
                self._n_idle += 1
        self._hang_up(session)

    def _take(self) -> _Request | None:
        """Wait for a task that is still wanted. Return None once the pool is closed."""
        with self._changed:
            while not self._closed.is_set():
                if not self._queue:
                    self._changed.wait()
                    continue
                request = self._queue.popleft()
                if request.future.running() or request.future.set_running_or_notify_cancel():
                    self._n_idle -= 1
                    return request
        return None

    def _dial(self) -> Session:
        session = Session(self._address, self._settings.timeout_s)
        try:
            if self._pulse:
                session.open(self._pulse)
        except BaseException:
            session.close()
            raise
        with self._changed:
            self.round_trip_s = min(self.round_trip_s, session.round_trip_s)
            self._n_connected += 1
            self._has_answered = True
            self._grow()
        return session

    def _hang_up(self, session: Session | None) -> None:
        if session:
            session.close()
            with self._changed:
                self._n_connected -= 1

    def _hand_over(self, request: _Request) -> bool:
        """Leave a task to the open connections, if there are any. A server may allow only a few."""
        with self._changed:
            if not self._n_connected:
                return False
            self._n_threads -= 1
            self._may_grow_at = time.monotonic() + HOLD_SIZE_S
            self._put_back(request)
            return True

    def _put_back(self, request: _Request) -> None:
        with self._changed:
            self._queue.appendleft(request)
            self._changed.notify()

    def _retry_later(self, request: _Request, error: DroppedError) -> None:
        """Queue a task again after a pause, or fail it if it has been tried for long enough."""
        now = time.monotonic()
        if not request.n_drops:
            request.first_dropped_at = now
        redial_s = self._settings.redial_s
        if not self._has_answered or now - request.first_dropped_at >= redial_s:
            request.future.set_exception(self._give_up(error))
            return
        with self._changed:
            if not (self._is_out or self._closed.is_set()):
                self._is_out = True
                self.n_outages += 1
                message = "the MDSplus server %s is lost (%s): dialling it again for up to %g s"
                log.warning(message, self._address.url, error, redial_s)
        self._closed.wait(min(FIRST_PAUSE_S * 2 ** min(request.n_drops, 10), MAX_PAUSE_S))
        request.n_drops += 1
        self._put_back(request)

    def _note_answer(self, request: _Request) -> None:
        with self._changed:
            if self._is_out and request.n_drops:
                self._is_out = False
                self._may_grow_at = 0.0
                log.info("the MDSplus server %s answers again", self._address.url)

    def _give_up(self, error: DroppedError) -> ServerError:
        server = f"the MDSplus server {self._address.url}"
        if self._has_answered:
            return ServerError(
                f"{server} is lost ({error}): start again once it is back, and the run resumes"
            )
        remedy = "check source.server, and that this machine may reach it"
        if self._address.is_ssh:
            remedy = (
                "check source.server, and that ssh logs in there without a question. The host's "
                "key must be in known_hosts"
            )
        return ServerError(f"{server} cannot be reached ({error}): {remedy}")
