"""Runs the roles as child processes, shows their output, and leaves no process behind."""

import logging
import math
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress

from delta.errors import DeltaError, StoppedError
from delta.runtime.child_processes import spawn_bound
from delta.runtime.machine import count_out_of_memory_kills
from delta.runtime.progress import ProgressCallback
from delta.runtime.status_channel import StatusChannel, open_status_channel
from delta.runtime.status_events import Delivered, Failed, Progressed, Ready
from delta.runtime.stop import Pollable, Stop

log = logging.getLogger(__name__)

POLL_INTERVAL_S = 0.1
# A role waits for a peer that has ended to come back. Here none will, so the role gets a signal.
SIGNAL_AFTER_S = 2.0
# These times count from the moment at which the signal is due.
LOG_STOPPING_AFTER_S = 2.0
KILL_UNREADY_AFTER_S = 20.0
KILL_AFTER_S = 26.0  # A role's own watchdog acts before this, unless the role is frozen.
# A process that SIGKILL ends has one of these, by itself or under Open MPI. MPICH's status 9 tells
# nothing: after a crash its launcher kills the other ranks, and at times reports that kill.
KILLED_STATUSES = (-signal.SIGKILL, 128 + signal.SIGKILL)
ONE_MACHINE_ENVIRONMENT = {
    # Each rank would spin for 0.3 s while UCX hooks memory calls, which only RDMA needs. Each
    # process would spin for 0.1 s in OpenBLAS's idle threads.
    "UCX_MEM_EVENTS": "no",
    "OPENBLAS_THREAD_TIMEOUT": "4",
    # Rank 0 mostly waits, so it needs no core of its own. Open MPI has to be asked to allow that.
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}

LineCallback = Callable[[str], None]


class RoleProcess:
    """A role that runs as a child process, and what its status events have said so far."""

    def __init__(self, role: str, command: Sequence[str], channel: StatusChannel) -> None:
        self.role = role
        self._command = command
        self._channel = channel
        self.is_processor = role.partition(" ")[0] == "processor"
        self._may_restart = self.is_processor
        self.progress = 0, 0
        self._most_done = 0
        self._start()

    def _start(self) -> None:
        self._memory_kills_before = count_out_of_memory_kills()
        self.process = spawn_bound(
            self._command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**ONE_MACHINE_ENVIRONMENT, **os.environ, **self._channel.environment},
        )
        assert self.process.stdout
        self._output = self.process.stdout
        self._partial_line = b""
        self.pollables: list[Pollable] = [self._output, *self._channel.sockets]
        self.failure: Failed | None = None
        self.is_ready = False
        self.has_delivered = False
        self._pid_to_signal: int | None = None

    def read(
        self, readable: list[Pollable], report: Callable[[], None], show: LineCallback
    ) -> None:
        """Take in the output and the events that have arrived, without waiting for more."""
        if self._output in readable:
            self._read_output(show)
        for event in self._channel.receive():
            match event:
                case Ready(pid):
                    self.is_ready = True
                    self._pid_to_signal = pid
                case Progressed(done, total) if self.is_processor:
                    # Without a ledger a restart begins again, which is no progress.
                    self._may_restart |= done > self._most_done or done == total
                    self._most_done = max(self._most_done, done)
                    self.progress = done, total
                    report()
                case Delivered():
                    self.has_delivered = True
                case Failed():
                    self.failure = event

    def _read_output(self, show: LineCallback) -> None:
        data = os.read(self._output.fileno(), 2**16)
        if not data:  # The output has ended, and so has its last line.
            self.pollables.remove(self._output)
            data = b"\n"
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in filter(None, lines):
            show(line.decode(errors="replace"))

    def restart_if_crashed(self) -> None:
        """Start a processor again that a task may have ended, since it then isolates its tasks.

        One that someone killed is not started again, nor one that got no further after a restart.
        """
        status = self.process.returncode
        lacked_memory = count_out_of_memory_kills() > self._memory_kills_before
        was_killed = status in KILLED_STATUSES and not lacked_memory
        has_crashed = self.is_ready and not self.has_delivered and not was_killed
        if self._may_restart and (self.failure.may_restart if self.failure else has_crashed):
            cause = self.failure.message if self.failure else f"it died with status {status}"
            log.warning("starting the processor again, after this: %s", cause)
            self._may_restart = False
            self.close()
            self._start()

    def signal_once(self, number: signal.Signals) -> None:
        """Send a signal to the role itself, not to its launcher, if it is ready and has had none.

        MPI cannot take a signal while it starts.
        """
        if self._pid_to_signal is not None:
            with suppress(ProcessLookupError):
                os.kill(self._pid_to_signal, number)
            self._pid_to_signal = None

    @property
    def has_ended(self) -> bool:
        """Whether the process had ended when it was last polled."""
        return self.process.returncode is not None

    def kill(self) -> None:
        """Kill the role's whole process group, if the role still runs."""
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> None:
        """Kill the role if it still runs, and wait for its end."""
        self.kill()
        self.process.wait()
        self._output.close()


def supervise(
    commands: Mapping[str, Sequence[str]],
    stop: Stop,
    report: ProgressCallback,
    show: LineCallback,
    *,
    is_endless: bool = False,
) -> None:
    """Run the roles until all have ended, and raise one error if the run has failed.

    Parameters
    ----------
    commands : mapping of str to sequence of str
        The command line of each role, in the order in which a chunk passes them. With several
        senders, a role's name ends with that of its sender, as in "generator GT".
    stop : Stop
        Once it has a reason, each role gets a signal and may finish the chunks in flight.
    report : callable
        Called with the processor's progress: the chunks done, and their total.
    show : callable
        Called with each line that a role prints.
    is_endless : bool
        Whether the roles serve one shot after another. If so, the end of one role stops them all.
    """
    children = []
    with ExitStack() as stack:
        for role, command in commands.items():
            channel = stack.enter_context(open_status_channel())
            children.append(stack.enter_context(closing(RoleProcess(role, command, channel))))
        _wait_for_roles(children, stop, report, show, is_endless)

    # One of several receivers succeeds only if the run is complete, whatever became of the others.
    is_complete = any(child.is_processor and not child.process.returncode for child in children)
    failed = [child for child in children if child.process.returncode]
    if is_complete and not is_endless:
        failed = [child for child in failed if not child.is_processor]
    for child in failed:
        if child.failure and not child.failure.is_secondary:
            raise child.failure.as_error(f"the {child.role} failed: ")
    if failed and (is_endless or not is_complete):
        stop.check()
        # Each reported failure only follows from another, so a silent role was the first to end.
        child = next((child for child in failed if child.failure is None), failed[-1])
        if child.failure:
            raise DeltaError(f"the {child.role} failed: {child.failure.message}")
        raise DeltaError(
            f"the {child.role} died with status {child.process.returncode}: see the log "
            "above, and whether memory ran out"
        )


def _wait_for_roles(
    children: list[RoleProcess],
    stop: Stop,
    report: ProgressCallback,
    show: LineCallback,
    is_endless: bool,
) -> None:
    """Pass on output and progress until all roles have ended, and stop them when that is due."""
    signal_at = math.inf
    has_logged = False

    def report_total() -> None:
        shares = [child.progress for child in children]
        report(sum(done for done, _ in shares), sum(total for _, total in shares))

    # `stop.wait` raises once `stop` has a reason, but the roles must be followed to their end.
    with closing(Stop()) as never_stopped:
        while True:
            # The processes are polled first, so that all that an ended one has sent is read below.
            running = [child for child in children if child.process.poll() is None]
            pollables = [pollable for child in children for pollable in child.pollables]
            readable = never_stopped.wait(*pollables, seconds=POLL_INTERVAL_S if running else 0)
            for child in children:
                child.read(readable, report_total, show)
            if not stop.cause and time.monotonic() < signal_at:
                for child in children:
                    if child.has_ended and not set(child.pollables) & set(readable):
                        child.restart_if_crashed()
                running = [child for child in children if not child.has_ended]
            if not (running or readable):
                return

            now = time.monotonic()
            if stop.cause:
                signal_at = min(signal_at, now)
            elif _has_broken_hop(children) or (is_endless and running != children):
                signal_at = min(signal_at, now + SIGNAL_AFTER_S)
            else:  # A sender may report its delivery only after its receiver has ended.
                signal_at = math.inf
            if now >= signal_at:
                for child in running:
                    child.signal_once(_signal_for(stop))
                    if now > signal_at + _time_to_stop(child, stop):
                        child.kill()
            if now > signal_at + LOG_STOPPING_AFTER_S and not has_logged:
                has_logged = True
                log.info("finishing the chunks in flight; a second Ctrl-C gives them up")


def _time_to_stop(child: RoleProcess, stop: Stop) -> float:
    """Return how long after its signal is due a role is killed. After Ctrl-C the user decides."""
    if not child.is_ready:
        return KILL_UNREADY_AFTER_S
    return math.inf if _signal_for(stop) == signal.SIGINT else KILL_AFTER_S


def _has_broken_hop(children: list[RoleProcess]) -> bool:
    """Return whether a role at either end of a hop has ended before the stream was delivered."""
    return any(
        not sender.has_delivered and (sender.has_ended or all(each.has_ended for each in receivers))
        for sender, receivers in _hops(children)
    )


def _hops(children: list[RoleProcess]) -> Iterator[tuple[RoleProcess, list[RoleProcess]]]:
    """Yield the two ends of each hop. Each sender has its own chain of roles to the last role."""
    last = [child for child in children if child.is_processor] or children[-1:]
    upstream = [child for child in children if child not in last]
    for sender in {child.role.partition(" ")[2] for child in upstream}:
        chain = [child for child in upstream if child.role.partition(" ")[2] == sender]
        yield from zip(chain, [*([child] for child in chain[1:]), last], strict=True)


def _signal_for(stop: Stop) -> signal.Signals:
    """Return SIGINT if Ctrl-C was the reason to stop, and otherwise SIGTERM."""
    is_ctrl_c = isinstance(stop.cause, StoppedError) and stop.cause.by == signal.SIGINT
    return signal.SIGINT if is_ctrl_c else signal.SIGTERM
