"""Starts commands as a user does, waits for conditions, and hands out ports."""

import atexit
import json
import os
import secrets
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from delta.config.hop_settings import PORTS_PER_HOP
from tests.support.parts import need_engine, program
from tests.support.port_blocks import PortAllocator

# This limit is for a hang, and tests no speed. Linux shares the CPU out by session, so beside other
# tests a command may get a tenth of the machine.
TIMEOUT_S = 360
MARK = "DELTA_TEST_MARK"

_port_allocator = PortAllocator()
atexit.register(_port_allocator.close)


def free_port(n_streams=1):
    """Return the first of the ports for a hop, which no other test is given meanwhile."""
    return _port_allocator.allocate(1 + 2 * n_streams)


def hop(engine="DataMan", **settings):
    """Return a config's `transport` or `relay` section, on free ports of loopback."""
    need_engine(engine)
    # SST may take any of a hop's ports, and a config whose two hops are closer is refused.
    port = free_port(PORTS_PER_HOP // 2 if engine == "SST" else settings.get("streams", 1))
    return {"engine": engine, "params": {"IPAddress": "127.0.0.1", "Port": port}, **settings}


def wait_for(condition, what, min_interval_s=0.03):
    """Call `condition` until it returns something true, and return that.

    Use this in place of a sleep. `what` completes the message "gave up waiting for".
    """
    deadline = time.monotonic() + TIMEOUT_S
    while True:
        cpu_before_s = time.thread_time()
        if result := condition():
            return result
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        # A costly condition is tried less often, to leave the CPU to what it waits for.
        cost_s = time.thread_time() - cpu_before_s
        time.sleep(min(min_interval_s + 10 * cost_s, 0.5))


def command_line(process):
    """Return a process's arguments, or an empty list if it has ended."""
    with suppress(psutil.NoSuchProcess):
        return process.cmdline()
    return []


class Command:
    """A command that runs in a session of its own, with its output in files."""

    def __init__(self, words, folder, number, environment):
        self._out = folder / f"{number}.out"
        self.log_path = folder / f"{number}.err"
        with self._out.open("w") as out, self.log_path.open("w") as err:
            self.process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                cwd=folder,
                env=environment,
                start_new_session=True,
            )

    @property
    def out(self):
        """The standard output so far."""
        return self._out.read_text()

    @property
    def log(self):
        """The standard error so far, which is where Delta logs."""
        return self.log_path.read_text()

    def wait_for_log(self, text):
        """Wait until the log has the text. Fail if the command ends without it."""
        wait_for(lambda: text in self.log or self.process.poll() is not None, repr(text))
        assert text in self.log

    def processes(self):
        """Return the command's process and its descendants, or none once it has ended."""
        with suppress(psutil.NoSuchProcess):
            if self.process.poll() is None:
                parent = psutil.Process(self.process.pid)
                return [parent, *parent.children(recursive=True)]
        return []

    def signal(self, number):
        """Send a signal to the whole process group, as a terminal does."""
        os.killpg(self.process.pid, number)

    def kill(self):
        """Send SIGKILL to the process group, and wait until the command has died."""
        self.signal(signal.SIGKILL)
        self.process.wait()

    def ends_with(self, status, *phrases):
        """Wait for the end, check the exit status and the log, and return the command."""
        with suppress(subprocess.TimeoutExpired):  # The log, below, says more.
            self.process.wait(TIMEOUT_S)
        assert self.process.returncode == status, self.log
        assert "Traceback" not in self.log
        assert "Abort" not in self.log
        for phrase in phrases:
            assert phrase in self.log
        return self


class Launcher:
    """Starts commands in one folder, and can find every process that came of them.

    Variables that are added to `environment` reach the commands that start afterwards.
    """

    def __init__(self, folder):
        self.folder = folder
        self.environment = {MARK: secrets.token_hex(8)}
        self._commands = []

    def config(self, name="shot.json", **settings):
        """Write the settings as a config file, and return its path."""
        path = self.folder / name
        path.write_text(json.dumps(settings, default=str))
        return path

    def start(self, *words):
        """Start any program, and return its `Command` without waiting."""
        environment = os.environ | self.environment
        self._commands.append(
            Command(list(map(str, words)), self.folder, len(self._commands), environment)
        )
        return self._commands[-1]

    def delta(self, *words):
        """Start `python -m delta` with these arguments."""
        return self.start(sys.executable, "-m", "delta", *words)

    def run(self, config, *words, ranks=2):
        """Start `delta run`, by default with one worker, since each rank is slow to start."""
        return self.delta("run", "--config", config, "--ranks", ranks, *words)

    def role(self, role, config, *words, ranks=None, apart=False):
        """Start the generator, the middleman or the processor.

        With `ranks` it runs under mpiexec: through mpi4py.futures, or directly if `apart`.
        """
        python = [sys.executable, "-m"]
        if ranks:
            futures = [] if apart else ["mpi4py.futures", "-m"]
            python = [program("mpiexec"), "-n", ranks, *python, *futures]
        return self.start(*python, f"delta.{role}", "--config", config, *words)

    def survivors(self):
        """Return the living processes that came of these commands, even orphaned ones.

        They are known by a variable that they all inherit.
        """
        mark = self.environment[MARK]
        everyone = psutil.process_iter(["environ"])
        return [
            process for process in everyone if (process.info["environ"] or {}).get(MARK) == mark
        ]

    def leaves_nothing(self):
        """Wait until every process has ended by itself."""
        wait_for(lambda: not self.survivors(), "the last process to end")

    def require_no_traceback(self):
        """Fail if any command has logged a traceback."""
        for command in self._commands:
            assert "Traceback" not in command.log, command.log

    def end_all(self):
        """Kill every process that came of these commands."""
        for process in self.survivors():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for command in self._commands:
            command.process.kill()
            command.process.wait()
