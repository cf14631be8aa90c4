"""Runs a worker's tasks in a child process, whose crash or hang fails one task and nothing else.

A run is resumed in this way if a task may have ended its last processor. So nothing has to be noted
of the tasks in flight, and a chunk is blamed only when its own task is seen to fail.
`isolated_worker.py` is the child's program.
"""

import logging
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any, Literal

from delta.errors import DeltaError
from delta.processor.arena import Arena, Handle, SharedMemory
from delta.processor.faults import CRASHED, OUT_OF_MEMORY, TIMEOUT_KEY, machine_error
from delta.runtime.child_processes import python_module, spawn
from delta.runtime.machine import count_out_of_memory_kills
from delta.runtime.stop import STOP_SIGNALS
from delta.runtime.stopwatch import Stopwatch
from delta.runtime.watchdog import WATCHDOG, Step
from delta.runtime.watchdog_process import TICK_S, is_suspended

log = logging.getLogger(__name__)

# Only a crash or a hang in this step is the chunk's fault.
COMPUTING = "computing"
# Starting a process and importing libraries may take this much longer than a task.
START_UP_S = 60.0
# Anyone may have sent a signal that kills, and the kernel may kill for another process's memory.
MAX_KILLS = 10
MAX_OUT_OF_MEMORY_KILLS = 2
# With these, a plug-in that imports MPI would try to join the job in its parent's place.
LAUNCHER_VARIABLES = re.compile(r"PMI_(FD|PORT|SIZE)|PMIX_|OMPI_MCA_(ess|orte|pmix)")

Request = Literal["step", "read", "write", "return", "raise"]


class LostTaskError(DeltaError):
    """A task has crashed or has run out of time."""


def timeout_error(task: str, rank: int, timeout_s: float) -> LostTaskError:
    """Return the error of a task that has run out of time."""
    return LostTaskError(
        f"{task} on rank {rank} did not finish within {TIMEOUT_KEY}, {timeout_s:g} s: mend the "
        "analysis or raise the limit, and resume the run"
    )


class Isolation:
    """One worker thread's child process, which is started again whenever it has ended."""

    def __init__(self, memory: SharedMemory, rank: int) -> None:
        self._memory = memory
        self._rank = rank
        self._process: subprocess.Popen[bytes] | None = None
        self._step = Step("", "")

    def run(self, task: str, function: Callable[[], Any], timeout_s: float) -> Any:
        """Call a function in the child, and return its result or raise its error.

        Raise LostTaskError if its computation crashes or hangs, and MachineError if the child ends
        for another cause.
        """
        where = f"{task} on rank {self._rank}"
        n_memory_kills = 0
        for _ in range(MAX_KILLS):
            kills_before = count_out_of_memory_kills()
            self._begin(Step(task, "starting a process", START_UP_S))
            try:
                request, value = self._serve(function, timeout_s)
            except (EOFError, ConnectionError):
                status = self.close(within_s=1.0)
            else:
                if request == "raise":
                    raise value
                return value
            cause = _describe_exit(status)
            if -status not in (signal.SIGKILL, *STOP_SIGNALS):
                break
            n_memory_kills += count_out_of_memory_kills() > kills_before
            if n_memory_kills == MAX_OUT_OF_MEMORY_KILLS:
                cause = OUT_OF_MEMORY
                break
            log.warning("the process of %s was killed", where)
        else:
            cause += f", {MAX_KILLS} times in a row"
        if self._step.action != COMPUTING:
            raise machine_error(f"a worker died ({cause}) in {self._step.describe(self._rank)}")
        raise LostTaskError(f"{where} {CRASHED} ({cause}): mend the analysis, and resume the run")

    def close(self, within_s: float = 0.0) -> int:
        """Kill the child and all that it has started, after a time to exit. Return its status."""
        process, self._process = self._process, None
        if process is None:
            return 0
        with suppress(subprocess.TimeoutExpired):
            process.wait(within_s)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        self._connection.close()
        return process.wait()

    def _start(self) -> "subprocess.Popen[bytes]":
        self._connection, childs_end = Pipe()
        files = [childs_end.fileno()]
        if isinstance(self._memory, Arena):
            files.append(self._memory.fileno())
        arguments = map(str, (os.getpid(), self._rank, *files))
        environment = {k: v for k, v in os.environ.items() if not LAUNCHER_VARIABLES.match(k)}
        with childs_end:
            command = [*python_module(), "delta.processor.isolated_worker", *arguments]
            return spawn(command, pass_fds=files, env=environment)

    def _serve(self, function: Callable[[], Any], timeout_s: float) -> tuple[Request, Any]:
        """Send the task, and answer the child until it has the result."""
        if self._process and self._process.poll() is not None:
            self.close()
        if self._process is None:
            self._process = self._start()
            self._connection.send(sys.path)
        self._connection.send(function)
        while True:
            self._wait_for_request(self._process, timeout_s)
            request, value = self._connection.recv()
            if request == "step":
                self._begin(value)
            elif request in ("read", "write"):
                self._transfer(request, value)
            else:
                return request, value

    def _transfer(self, request: Request, handle: Handle) -> None:
        """Pass a region of rank 0's memory to or from the child, which cannot use MPI."""
        if request == "read":
            self._connection.send_bytes(self._memory.read(handle).data)
        else:
            with self._memory.write(handle) as buffer:
                self._connection.recv_bytes_into(buffer.data)

    def _wait_for_request(self, process: "subprocess.Popen[bytes]", timeout_s: float) -> None:
        stopwatch = Stopwatch()
        while not self._connection.poll(TICK_S):
            if process.poll() is not None and not self._connection.poll():
                raise EOFError  # A process that it has forked keeps the connection open.
            if is_suspended(process.pid):
                stopwatch = Stopwatch()
            elif stopwatch.read() > timeout_s and self._step.action == COMPUTING:
                self.close()
                raise timeout_error(self._step.task, self._rank, timeout_s)

    def _begin(self, step: Step) -> None:
        self._step = step
        WATCHDOG.begin(step)


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    names = {each.value: each.name for each in signal.Signals}
    return f"{names.get(-status, 'signal')}, {signal.strsignal(-status)}"
