"""Names the tasks that are overdue, and ends the processor if a worker does not come back.

A worker itself bounds what it can: a plug-in, and whatever runs in an isolated worker. This module
covers the rest, such as a frozen rank or a write that never returns. It blames no chunk.
"""

import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from delta.errors import StalledError
from delta.processor.faults import TIMEOUT_KEY
from delta.runtime.stopwatch import Stopwatch
from delta.runtime.watchdog import WATCHDOG, Step
from delta.runtime.watchdog_process import OVERDUE_AFTER_S, TICK_S

if TYPE_CHECKING:
    from delta.processor.mpi.roll_call import RollCall

log = logging.getLogger(__name__)

T = TypeVar("T")
# The ranks are asked what they are doing only once something has taken this long.
ASK_AFTER_S = 1.0
# Beyond the time limit, a worker has this long to end its task by itself.
GRACE_S = 5.0


@dataclass(frozen=True)
class NamedTask:
    """A function to run in a pool, with a name for the log, such as "chunk 5"."""

    name: str
    function: Callable[..., Any]

    def __call__(self, *args: Any) -> Any:
        """Run the function."""
        return self.function(*args)


class _Submitted(NamedTuple):
    name: str
    outcome: Future[Any]  # What the caller waits for. Unlike the pool's own, it can be failed.


class _Work(NamedTuple):
    description: str
    age_s: float
    extra_s: float = 0.0


class TaskMonitor:
    """A thread on rank 0 that follows the tasks of the pools, and the steps of rank 0 itself.

    Attributes
    ----------
    roll_call : RollCall or None
        The way to ask the worker ranks, once they have started.
    """

    def __init__(self, timeout_s: float) -> None:
        self.set_timeout(timeout_s)
        self.roll_call: RollCall | None = None
        self._submitted: dict[Future[Any], _Submitted] = {}
        self._seen_at: dict[object, float] = {}
        self._warn_at_age: dict[object, float] = {}
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._follow, name="task monitor", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        if self.roll_call:
            self.roll_call.close()

    def set_timeout(self, timeout_s: float) -> None:
        """Set the time that one task may take."""
        self._timeout_s = timeout_s
        WATCHDOG.limit_s = timeout_s + GRACE_S

    def submit(
        self, pool: Executor, function: Callable[..., T], /, *args: Any, **kwargs: Any
    ) -> Future[T]:
        """Submit a task to a pool. Its future fails if the processor gives its work up."""
        outcome: Future[T] = Future()
        name = function.name if isinstance(function, NamedTask) else "a task"
        future = pool.submit(function, *args, **kwargs)
        self._submitted[future] = _Submitted(name, outcome)
        future.add_done_callback(self._pass_on)
        return outcome

    def _pass_on(self, future: Future[Any]) -> None:
        outcome = self._submitted.pop(future).outcome
        with suppress(InvalidStateError):  # It has been given up.
            if error := future.exception():
                outcome.set_exception(error)
            else:
                outcome.set_result(future.result())

    def _follow(self) -> None:
        stopwatch = Stopwatch()
        while not self._done.wait(TICK_S):
            if WATCHDOG.given_up is None:
                self._look(stopwatch.read())
                continue
            for _, outcome in self._submitted.copy().values():
                with suppress(InvalidStateError):
                    outcome.set_exception(WATCHDOG.given_up)

    def _look(self, now: float) -> None:
        """Find out how long each piece of work has taken, and act on those that are late."""
        # A task that waits in a pool's queue is not running.
        running = {key: task.name for key, task in self._submitted.copy().items() if key.running()}
        steps = {0: WATCHDOG.steps()}
        silences: dict[int, float] = {}
        if self.roll_call:
            steps |= self.roll_call.answers()
            silences = self.roll_call.silences(now)
        last_steps = {rank: steps.pop(rank, {}) for rank in silences}
        by_key = {(rank, n): step for rank, each in steps.items() for n, step in each.items()}
        self._seen_at = {key: self._seen_at.get(key, now) for key in (*by_key, *running)}
        if self.roll_call and now - min(self._seen_at.values(), default=now) > ASK_AFTER_S:
            self.roll_call.ask(now)

        # Silent ranks come first, because the others may only be waiting behind their transfers.
        work: dict[object, _Work] = {}
        for rank, silent_s in silences.items():
            unreported = _not_among(running.values(), by_key.values())
            work[rank] = _Work(_describe_silence(rank, last_steps[rank], unreported), silent_s)
        for key, step in by_key.items():
            work[key] = _Work(step.describe(key[0]), now - self._seen_at[key], step.extra_s)
        self._warn_at_age = {key: self._warn_at_age.get(key, OVERDUE_AFTER_S) for key in work}
        limit = f"{TIMEOUT_KEY}, {self._timeout_s:g} s"
        for name, (description, age_s, extra_s) in work.items():
            if age_s > self._timeout_s + GRACE_S + extra_s:
                cause = next(iter(work.values())).description if silences else description
                remedy = "check the node and the store, and resume the run"
                WATCHDOG.give_up(StalledError(f"{limit}, has run out for {cause}: {remedy}"))
            elif age_s > self._warn_at_age[name]:
                self._warn_at_age[name] *= 2
                log.warning("overdue after %.0f s: %s; the limit is %s", age_s, description, limit)


def _not_among(names: Iterable[str], steps: Iterable[Step]) -> list[str]:
    """Return the names of the tasks to which none of the steps belongs."""
    reported = [f"{step.task}," for step in steps]
    return [name for name in names if not any(task.startswith(f"{name},") for task in reported)]


def _describe_silence(rank: int, last_steps: dict[int, Step], unreported: list[str]) -> str:
    """Describe a rank that does not answer, with the task that it has, or those it may have."""
    known = [
        step.task for step in last_steps.values() if _not_among(unreported, [step]) != unreported
    ]
    tasks = " or ".join(known or unreported)
    where = f"{tasks} on rank {rank}" if tasks else f"rank {rank}"
    return f"{where}, which does not answer (it is frozen, or stuck in compiled code)"


class MonitoredExecutor(Executor):
    """Passes tasks on to a pool, with a `TaskMonitor` following them."""

    def __init__(self, pool: Executor, monitor: TaskMonitor) -> None:
        self._pool = pool
        self._monitor = monitor

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Submit a task."""
        return self._monitor.submit(self._pool, fn, *args, **kwargs)
