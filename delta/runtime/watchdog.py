"""Ends a role that cannot end by itself, because one of its threads is stuck."""

import logging
import math
import mmap
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

from delta.errors import DeltaError, StalledError, StoppedError
from delta.runtime import watchdog_process
from delta.runtime.child_processes import spawn
from delta.runtime.machine import anonymous_memory
from delta.runtime.status_channel import announce
from delta.runtime.status_events import Failed
from delta.runtime.stop import Stop
from delta.runtime.watchdog_process import NOTE_BYTES, TICK_S

log = logging.getLogger(__name__)

# After SIGTERM, the work in progress has this long to finish.
FINISH_WITHIN_S = 15.0
# A role that has given its work up has this long to store its status and to tell its peers.
CLOSE_WITHIN_S = 5.0
EXIT_WITHIN_S = 30.0
MAX_STEPS_NOTED = 8


class Step(NamedTuple):
    """What a thread is doing, such as "computing" for the task "chunk 5, analysis coherence".

    `extra_s` is added to the step's time limit.
    """

    task: str
    action: str
    extra_s: float = 0.0

    def describe(self, rank: int) -> str:
        """Return the step as text, for a thread of this MPI rank."""
        return f"{self.task} on rank {rank} ({self.action})"


class Watchdog:
    """Knows what each thread of this process is doing, and bounds the time that a stop takes.

    Attributes
    ----------
    given_up : DeltaError or None
        The reason why the work in progress is no longer waited for.
    limit_s : float
        How long a step may keep Python from running, before the process is killed.
    abort : callable or None
        It ends the other MPI ranks too. Rank 0 sets it if there are any.
    """

    def __init__(self) -> None:
        self.given_up: DeltaError | None = None
        self.limit_s = math.inf
        self.abort: Callable[[], None] | None = None
        self._steps: dict[int, tuple[int, Step]] = {}
        self._serial = count()
        self._stop: Stop | None = None
        self._note: mmap.mmap | None = None

    def begin(self, step: Step | None) -> None:
        """Note the calling thread's next step, or with None that it has no more."""
        if step:
            self._steps[threading.get_ident()] = next(self._serial), step
        else:
            self._steps.pop(threading.get_ident(), None)
        self._note_steps()

    @contextmanager
    def during(self, step: Step) -> Iterator[None]:
        """Note the block as one step of the calling thread."""
        self.begin(step)
        try:
            yield
        finally:
            self.begin(None)

    def steps(self) -> dict[int, Step]:
        """Return the steps in progress, each under a number that no other step has had."""
        return dict(self._steps.copy().values())

    def give_up(self, error: DeltaError) -> None:
        """Stop the role without waiting for its work, and exit soon even if it does not return."""
        if self._stop and not self.given_up:
            self.given_up = error
            self._stop.trip(error)

    def check(self) -> None:
        """Raise the reason if the work in progress has been given up."""
        if self.given_up:
            raise self.given_up

    def exit_if_given_up(self) -> None:
        """If the work has been given up, report why and exit, without waiting for any thread."""
        if error := self.given_up:
            is_signal = isinstance(error, StoppedError)
            failed = Failed(str(error), 1, is_signal, may_restart=isinstance(error, StalledError))
            if not announce(failed):
                log.error("%s", error)
            if self.abort:
                time.sleep(TICK_S)  # The launcher drops the output that it has not passed on.
                self.abort()
            os._exit(1)

    @contextmanager
    def guarding(self, role: str, stop: Stop) -> Iterator[None]:
        """Guard the role that runs in the block. Call this inside `stop_on_signals`."""
        signals_out, signals_in = os.pipe()
        os.set_blocking(signals_in, False)
        with anonymous_memory() as file:
            file.truncate(NOTE_BYTES)
            self._note = mmap.mmap(file.fileno(), NOTE_BYTES)
            self._note_steps()
            files = signals_out, file.fileno()
            program = [sys.executable, "-I", "-S", watchdog_process.__file__]
            process = spawn([*program, role, *map(str, (os.getpid(), *files))], pass_fds=files)
        os.close(signals_out)
        # Python writes to this pipe from its handler in C, which needs no GIL.
        previous_pipe = signal.set_wakeup_fd(signals_in, warn_on_full_buffer=False)
        self._stop = stop
        done = threading.Event()
        thread = threading.Thread(target=self._keep_time, args=(stop, done), name="watchdog")
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self.exit_if_given_up()
            signal.set_wakeup_fd(previous_pipe)
            # Python's exit waits for the other threads, and MPI's for the other ranks.
            if self.abort:
                remedy = "a worker rank is frozen, so check the nodes; what is stored is safe"
                self._write_note(EXIT_WITHIN_S, "the wait for the other ranks to exit", remedy)
            elif not (stop.reason and _has_other_threads()):
                process.kill()
                process.wait()
                os.close(signals_in)
            self._stop = self._note = None

    def _keep_time(self, stop: Stop, done: threading.Event) -> None:
        """Show the watchdog's process that Python runs, and keep the deadlines of a stop."""
        give_up_at = exit_at = math.inf
        while not done.wait(TICK_S):
            self._note_steps()
            now = time.monotonic()
            # After Ctrl-C there is someone who can decide how long to wait.
            if isinstance(stop.reason, StoppedError) and stop.reason.by != signal.SIGINT:
                give_up_at = min(give_up_at, now + FINISH_WITHIN_S)
                if now > give_up_at:
                    detail = f"the work in progress was given up after {FINISH_WITHIN_S:g} s"
                    self.give_up(StoppedError(stop.reason.by, detail))
            if self.given_up:
                exit_at = min(exit_at, now + CLOSE_WITHIN_S)
                if now > exit_at:
                    self.exit_if_given_up()

    def _note_steps(self) -> None:
        if self._note is not None:
            steps = list(self.steps().values())[:MAX_STEPS_NOTED]
            limit_s = self.limit_s + max((step.extra_s for step in steps), default=0)
            remedy = "resume the run, which passes what exceeds processor.task_timeout_s"
            self._write_note(limit_s, "; ".join(step.describe(0) for step in steps), remedy)

    def _write_note(self, limit_s: float, work: str, remedy: str) -> None:
        text = f"{next(self._serial)}\n{limit_s}\n{work[: NOTE_BYTES // 2]}\n{remedy}\0".encode()
        if (note := self._note) is not None:
            note[: len(text)] = text


def _has_other_threads() -> bool:
    return sum(not thread.daemon for thread in threading.enumerate()) > 1


# This is process-wide, as signals and the exit are.
WATCHDOG = Watchdog()
