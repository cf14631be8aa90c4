"""Commands run as a user runs them."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count

import psutil

from delta.chain import run
from tests.support.parts import need_engine, program

# For a hang, not for speed. Linux shares the CPU out by session, so beside other tests a command
# may get a tenth of the machine.
PATIENCE_S = 360
MARK = "DELTA_TEST_MARK"

# Each of pytest's workers has ports of its own, and two test runs at once seldom meet.
_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
_ports = count(10_000 + _worker % 4 * 2500 + os.getpid() % 10 * 100, 3)


def free_port(n_streams=1):
    """A hop's, below the ports of outgoing connections, and never the same ones twice."""
    port = run.free_port(_ports, 1 + 2 * n_streams)
    for _ in range(n_streams - 1):
        next(_ports)
    return port


def hop(engine="DataMan", **settings):
    need_engine(engine)
    port = free_port(49 if engine == "SST" else settings.get("streams", 1))
    return {"engine": engine, "params": {"IPAddress": "127.0.0.1", "Port": port}, **settings}


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def words_of(process):
    """Its command line, or none if it has ended."""
    with suppress(psutil.NoSuchProcess):
        return process.cmdline()
    return []


class Command:
    def __init__(self, words, folder, number, environment):
        self._out, self._err = folder / f"{number}.out", folder / f"{number}.err"
        with self._out.open("w") as out, self._err.open("w") as err:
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
        return self._out.read_text()

    @property
    def log(self):
        return self._err.read_text()

    def wait_for_log(self, text):
        wait_for(lambda: text in self.log or self.process.poll() is not None, repr(text))
        assert text in self.log

    def family(self):
        """None of them, once it has ended."""
        with suppress(psutil.NoSuchProcess):
            if self.process.poll() is None:
                return [(head := psutil.Process(self.process.pid)), *head.children(recursive=True)]
        return []

    def signal(self, number):
        """As a terminal does: to the whole foreground group."""
        os.killpg(self.process.pid, number)

    def ends_with(self, status, *phrases):
        with suppress(subprocess.TimeoutExpired):  # the log says more
            self.process.wait(PATIENCE_S)
        assert self.process.returncode == status, self.log
        assert "Traceback" not in self.log
        assert "Abort" not in self.log
        for phrase in phrases:
            assert phrase in self.log
        return self


class Launcher:
    def __init__(self, folder):
        self.folder = folder
        self.environment = {MARK: secrets.token_hex(8)}
        self._commands = []

    def config(self, name="shot.json", **settings):
        path = self.folder / name
        path.write_text(json.dumps(settings, default=str))
        return path

    def start(self, *words):
        environment = os.environ | self.environment
        self._commands.append(
            Command(list(map(str, words)), self.folder, len(self._commands), environment)
        )
        return self._commands[-1]

    def delta(self, *words):
        return self.start(sys.executable, "-m", "delta", *words)

    def run(self, config, *words, ranks=2):
        """With one worker, since each rank takes a while to start."""
        return self.delta("run", "--config", config, "--ranks", ranks, *words)

    def role(self, role, config, *words, ranks=None, apart=False):
        python = [sys.executable, "-m"]
        if ranks:
            futures = [] if apart else ["mpi4py.futures", "-m"]
            python = [program("mpiexec"), "-n", ranks, *python, *futures]
        return self.start(*python, f"delta.{role}", "--config", config, *words)

    def survivors(self):
        """Every process that came of these commands, however far removed, has their mark."""
        mark = self.environment[MARK]
        everyone = psutil.process_iter(["environ"])
        return [
            process for process in everyone if (process.info["environ"] or {}).get(MARK) == mark
        ]

    def leaves_nothing(self):
        wait_for(lambda: not self.survivors(), "the last process to end")

    def require_no_traceback(self):
        for command in self._commands:
            assert "Traceback" not in command.log, command.log

    def end_all(self):
        for process in self.survivors():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for command in self._commands:
            command.process.kill()
            command.process.wait()
