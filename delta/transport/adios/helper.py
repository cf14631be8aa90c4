"""The helper process in which ADIOS2 runs. No role imports ADIOS2 itself.

ADIOS2 holds the GIL, busy-waits, and hangs when its peer dies. In a separate process it can do all
that at a low priority, while the role stays able to answer signals and to kill it.
"""

import mmap
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
from adios2 import bindings as adios
from numpy.typing import NDArray

from delta.errors import DeltaError, describe
from delta.registry.engines import ENGINES
from delta.runtime.child_processes import end_with_parent
from delta.runtime.stop import STOP_SIGNALS, Stop
from delta.transport.adios.commands import (
    LOWEST_PRIORITY,
    AwaitProbe,
    Close,
    Command,
    Get,
    Open,
    Probe,
    Put,
    Reply,
    Skip,
)
from delta.transport.adios.steps import Steps
from delta.transport.wire import Wire, WireError


class Session:
    """ADIOS2 with one engine, which carries out a role's commands on one stream.

    Making it raises DeltaError if this build of ADIOS2 turns out to lack the engine.
    """

    def __init__(self, engine: str, shared: NDArray[np.uint8]) -> None:
        self._shared = shared
        self._adios = adios.ADIOS()
        self._io = self._adios.DeclareIO("delta")
        self._io.SetEngine(engine)
        if ENGINES[engine].needs_build_check:
            try:  # Without an address this fails either way, and opens no socket.
                self._io.Open("probe", adios.Mode.Write)
            except (ValueError, RuntimeError) as error:
                if "didn't compile" in str(error):
                    raise DeltaError(f"this build of ADIOS2 has no {engine} engine") from None

    def execute(self, command: Command) -> Reply:
        """Carry out one command, and return the reply to it."""
        match command:
            case Open(name, write, layout, params, environment, niceness):
                steps_class: type[Steps] = resolve_name(layout)
                os.environ.update(environment)
                self._io.SetParameters(params)
                self._engine = self._io.Open(name, adios.Mode.Write if write else adios.Mode.Read)
                self._steps = steps_class(self._io, self._engine, self._shared)
                if niceness:
                    _lower_priority(niceness)
            case Put(message, nbytes):
                self._steps.put(message, nbytes)
            case Probe():
                self._steps.put_probe()
            case AwaitProbe():
                return self._steps.get(-1.0) or Reply()
            case Get(timeout_s):
                while (reply := self._steps.get(timeout_s)) is None:
                    pass
                return reply
            case Skip():
                return self._steps.skip()
            case Close():
                self._engine.Close()
        return Reply()


def _lower_priority(niceness: int) -> None:
    """Lower the priority of DataMan's threads, which busy-wait, but not that of ZeroMQ's.

    ZeroMQ's threads move the bytes.
    """
    os.nice(niceness)  # On Linux, this affects only the calling thread.
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # The thread may have ended.
            thread = int(name.parent.name)
            if thread != os.getpid() and not name.read_text().startswith("ZMQ"):
                os.setpriority(os.PRIO_PROCESS, thread, LOWEST_PRIORITY)


def main(engine: str, parent: int, connection: int, memory: int) -> None:
    """Execute the commands that arrive on the socket `connection`, until the role has gone.

    `parent` is the role's process id, and `memory` is the descriptor of the shared memory.
    """
    end_with_parent(parent, signal.SIGKILL)
    # A batch system signals every process, but the role has to stop first.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    wire = Wire(socket.socket(fileno=connection))
    never = Stop()
    try:
        session = Session(engine, np.frombuffer(mmap.mmap(memory, 0), np.uint8))
        wire.send(Reply())
        while True:
            wire.send(session.execute(wire.receive(Command, never)))
    except WireError:  # The role has gone.
        pass
    except Exception as error:  # noqa: BLE001  (the role reports it)
        wire.send(Reply(error=describe(error)))
    os._exit(0)  # DataMan's destructors would wait for the peer for ever.


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
