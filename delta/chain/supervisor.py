"""Runs the roles as child processes, shows their output, and leaves none behind."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial

from delta.children import end_with_parent, spawn
from delta.errors import DeltaError, InputError, StoppedError
from delta.progress import RELAY_MARK, RELAY_VARIABLE, Report, progress, say
from delta.stop import Stop

LOOK_EVERY_S = 0.1
# A role that fails tells its neighbours why, and they end by themselves, if they had connected.
SIGNAL_AFTER_S = 3.0
KILL_AFTER_S = 60.0


class Child:
    def __init__(self, role: str, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self.role = role
        self.process = spawn(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**environment, **os.environ, RELAY_VARIABLE: "1"},
            preexec_fn=partial(end_with_parent, os.getpid(), signal.SIGTERM),
        )
        assert self.process.stdout
        self._output, self._partial_line = self.process.stdout, b""
        self.is_talking = True

    def fileno(self) -> int:
        return self._output.fileno()

    def relay(self, report: Report) -> None:
        data = os.read(self.fileno(), 2**16)
        self.is_talking = bool(data)
        *lines, self._partial_line = (self._partial_line + (data or b"\n")).split(b"\n")
        for line in (line.decode(errors="replace") for line in lines):
            if line.startswith(RELAY_MARK):
                if self.role == "processor":
                    report(*map(int, line.split()[1:]))
            elif line and not line.startswith("[mpiexec@"):  # its advice on Ctrl-C is not ours
                say(line)

    def close(self) -> None:
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._output.close()


def supervise(
    commands: Mapping[str, Sequence[str]], stop: Stop, environment: Mapping[str, str]
) -> None:
    """Returns if every role succeeds. `environment` has defaults for the roles' variables."""
    with ExitStack() as stack:
        children = [
            stack.enter_context(closing(Child(*each, environment))) for each in commands.items()
        ]
        with progress("stored") as report, closing(Stop()) as never:
            culprit = _watch(children, stop, never, report)
    if culprit is not None or any(child.process.returncode for child in children):
        stop.check()
    if culprit is not None:
        status = culprit.process.returncode
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else "failed"
        error = InputError if status == InputError.exit_status else DeltaError
        raise error(f"the {culprit.role} {how}" + ("" if status < 0 else ": the cause is above"))


def _watch(children: list[Child], stop: Stop, never: Stop, report: Report) -> Child | None:
    """Until all have ended. Returns the first to fail, unless a later one blames its input."""
    failed: list[Child] = []
    signal_at, signalled_at = float("inf"), None
    while True:
        running = [child for child in children if child.process.poll() is None]
        failed += [c for c in children if c.process.returncode and c not in failed]
        talking = [child for child in children if child.is_talking]
        ready = never.wait(*talking, seconds=LOOK_EVERY_S if running else 0)
        for child in talking:
            if child in ready:
                child.relay(report)
        now = time.monotonic()
        if not (running or ready) or (signalled_at and now > signalled_at + KILL_AFTER_S):
            refused = [c for c in failed if c.process.returncode == InputError.exit_status]
            return next(iter(refused + failed), None)

        if failed or stop.reason:
            signal_at = min(signal_at, now + (0 if stop.reason else SIGNAL_AFTER_S))
        if now >= signal_at and not signalled_at:
            signalled_at = now
            for child in reversed(running):  # the processor first, so that it records this cause
                child.process.send_signal(signal.SIGINT if _by_ctrl_c(stop) else signal.SIGTERM)


def _by_ctrl_c(stop: Stop) -> bool:
    return isinstance(stop.reason, StoppedError) and stop.reason.by == signal.SIGINT
