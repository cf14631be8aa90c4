"""Runs the roles as child processes, shows their output, and leaves none behind."""

import logging
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import pairwise

from delta.errors import DeltaError, StoppedError
from delta.runtime.child_processes import spawn_bound
from delta.runtime.progress import ProgressCallback
from delta.runtime.status_events import (
    SUPERVISED_VARIABLE,
    Delivered,
    Failed,
    Progressed,
    Ready,
    decode_event,
)
from delta.runtime.stop import Stop

log = logging.getLogger(__name__)

LOOK_EVERY_S = 0.1
# Roles wait for one that has ended, and here it will not be back.
SIGNAL_AFTER_S = 2.0
SAY_AFTER_S = 2.0
KILL_UNREADY_AFTER_S = 20.0
# Rank 0 mostly waits, so it needs no core of its own. MPICH allows that; Open MPI has to be asked.
OVERSUBSCRIBE = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}

Show = Callable[[str], None]


class Child:
    def __init__(self, role: str, command: Sequence[str], show: Show) -> None:
        self.role, self._show = role, show
        self.process = spawn_bound(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**OVERSUBSCRIBE, **os.environ, SUPERVISED_VARIABLE: "1"},
        )
        assert self.process.stdout
        self._output, self._partial_line = self.process.stdout, b""
        self.is_talking = True
        self.failure: Failed | None = None
        self.is_ready = self.has_delivered = False
        self._unsignalled: int | None = None

    def fileno(self) -> int:
        return self._output.fileno()

    def relay(self, report: ProgressCallback) -> None:
        data = os.read(self.fileno(), 2**16)
        self.is_talking = bool(data)
        *lines, self._partial_line = (self._partial_line + (data or b"\n")).split(b"\n")
        for line in (line.decode(errors="replace") for line in lines):
            match decode_event(line):
                case Ready(pid):
                    self.is_ready, self._unsignalled = True, pid
                case Progressed(done, total):
                    if self.role == "processor":
                        report(done, total)
                case Delivered():
                    self.has_delivered = True
                case Failed() as failure:
                    self.failure = failure
                case None if line:
                    self._show(line)

    def stop(self, by: signal.Signals) -> None:
        """Only the role itself, and once it is ready: MPI cannot take a signal as it starts."""
        pid, self._unsignalled = self._unsignalled, None
        if pid is not None:
            with suppress(ProcessLookupError):
                os.kill(pid, by)

    @property
    def has_ended(self) -> bool:
        return self.process.returncode is not None

    def kill(self) -> None:
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self.process.wait()
        self._output.close()


def supervise(
    commands: Mapping[str, Sequence[str]],
    stop: Stop,
    report: ProgressCallback,
    show: Show,
    *,
    is_endless: bool = False,
) -> None:
    """Commands come in the stream's order. `report` gets the processor's progress."""
    with ExitStack() as stack:
        children = [stack.enter_context(closing(Child(*each, show))) for each in commands.items()]
        _watch(children, stop, stack.enter_context(closing(Stop())), report, is_endless)
    failed = [child for child in children if child.process.returncode]
    for child in failed:
        if child.failure and not child.failure.is_echo:
            raise child.failure.as_error(f"the {child.role} failed: ")
    processor = next((child for child in children if child.role == "processor"), None)
    if failed and (is_endless or processor is None or processor in failed):
        stop.check()
        # Only echoes are left. A role that said nothing was the first to go.
        child = next((each for each in failed if each.failure is None), failed[-1])
        raise DeltaError(
            f"the {child.role} failed: {child.failure.message}"
            if child.failure
            else f"the {child.role} died with status {child.process.returncode}: see the log "
            "above, and whether memory ran out"
        )


def _watch(
    children: list[Child], stop: Stop, never: Stop, report: ProgressCallback, is_endless: bool
) -> None:
    signal_at, has_said = float("inf"), False
    while True:
        running = [child for child in children if child.process.poll() is None]
        talking = [child for child in children if child.is_talking]
        ready = never.wait(*talking, seconds=LOOK_EVERY_S if running else 0)
        for child in talking:
            if child in ready:
                child.relay(report)
        now = time.monotonic()
        if not (running or ready):
            return
        if stop.reason or _is_broken(children) or (is_endless and running != children):
            signal_at = min(signal_at, now + (0 if stop.reason else SIGNAL_AFTER_S))
        else:  # the bulletin of a delivery may come after the end that it explains
            signal_at = float("inf")
        for child in running if now >= signal_at else ():
            child.stop(signal.SIGINT if _by_ctrl_c(stop) else signal.SIGTERM)
            if not child.is_ready and now > signal_at + KILL_UNREADY_AFTER_S:
                child.kill()
        if now > signal_at + SAY_AFTER_S and not has_said:
            has_said = True
            log.info("finishing the chunks in flight; a second Ctrl-C gives them up")


def _is_broken(children: list[Child]) -> bool:
    """Whether a role has ended while a hop of its own has not."""
    return any(
        not sender.has_delivered and (sender.has_ended or receiver.has_ended)
        for sender, receiver in _hops(children)
    )


def _hops(children: list[Child]) -> Iterator[tuple[Child, Child]]:
    """Each of several senders has its own line to the last, with roles such as "generator GT"."""
    for name in {child.role.partition(" ")[2] for child in children[:-1]}:
        line = [child for child in children[:-1] if child.role.partition(" ")[2] == name]
        yield from pairwise([*line, children[-1]])


def _by_ctrl_c(stop: Stop) -> bool:
    return isinstance(stop.reason, StoppedError) and stop.reason.by == signal.SIGINT
