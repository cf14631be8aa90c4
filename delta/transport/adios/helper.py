"""The process in which ADIOS2 runs, and the only module that imports it.

ADIOS2 holds the GIL, spins while it waits, and hangs when its peer dies. Out here it can do all
that, at a low priority, while the role stays able to answer signals and to kill it.
"""

import mmap
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from adios2 import bindings as adios
from numpy.typing import NDArray

from delta.errors import DeltaError, describe
from delta.runtime.child_processes import end_with_parent
from delta.runtime.stop import STOP_SIGNALS, Stop
from delta.transport.adios.commands import (
    LOWEST_PRIORITY,
    Close,
    Command,
    Get,
    GetPlain,
    Open,
    PlainStep,
    Probe,
    Put,
    Reply,
    TuneIn,
)
from delta.transport.wire import MAX_MESSAGE_BYTES, Wire, WireError

STREAM_ATTRS = "stream_attrs"
PLAIN_TYPES = {"double": np.float64, "float": np.float32}


class Steps:
    """A step has the uint8 variables `message` and, for a chunk, `payload`."""

    def __init__(self, engine: str, shared: NDArray[np.uint8]) -> None:
        self._shared, self._message = shared, np.empty(MAX_MESSAGE_BYTES // 2, np.uint8)
        self._adios = adios.ADIOS()
        self._io = self._adios.DeclareIO("delta")
        self._io.SetEngine(engine)
        self._variables: dict[str, Any] = {}
        if engine == "DataMan":
            self._require_dataman()

    def carry_out(self, command: Command) -> Reply:
        match command:
            case Open(name, write, params, environment, niceness):
                os.environ.update(environment)
                self._io.SetParameters(params)
                self._engine = self._io.Open(name, adios.Mode.Write if write else adios.Mode.Read)
                if niceness:
                    _give_way(niceness)
            case Put(message, nbytes):
                self._engine.BeginStep()
                self._put("message", np.frombuffer(bytearray(message), np.uint8))
                if nbytes:
                    self._put("payload", self._shared[:nbytes])
                self._engine.EndStep()
            case Probe():
                self._engine.BeginStep()
                self._put("probe", np.zeros(1, np.uint8))
                self._engine.EndStep()
            case TuneIn():
                return self._get_step(-1.0) or Reply()
            case Get(within_s):
                while (reply := self._get_step(within_s)) is None:
                    pass
                return reply
            case PlainStep(variable, shape, stream_attrs):
                self._engine.BeginStep()
                if not self._variables:  # DataMan carries no attribute that is defined later
                    self._io.DefineAttribute(STREAM_ATTRS, stream_attrs)
                self._put(variable, np.ndarray(shape, np.float64, self._shared))
                self._engine.EndStep()
            case GetPlain(within_s):
                return self._get_plain(within_s)
            case Close():
                self._engine.Close()
        return Reply()

    def _get_step(self, within_s: float) -> Reply | None:
        """None for a probe."""
        status = self._engine.BeginStep(adios.StepMode.Read, within_s)
        if status != adios.StepStatus.OK:
            return Reply(is_end=status != adios.StepStatus.NotReady)
        reply = None
        if not self._io.InquireVariable("probe"):
            message = self._get("message", self._message).tobytes()
            reply = Reply(message=message, nbytes=len(self._get("payload", self._shared)))
        self._engine.EndStep()
        return reply

    def _get_plain(self, within_s: float) -> Reply:
        asked = time.monotonic()
        status = self._engine.BeginStep(adios.StepMode.Read, within_s)
        if status != adios.StepStatus.OK:
            # DataMan answers a time-out as it does an end, but an end at once.
            is_prompt = time.monotonic() - asked < within_s
            return Reply(is_end=status != adios.StepStatus.NotReady and is_prompt)
        reply, names = Reply(), list(self._io.AvailableVariables())
        if names:
            variable = self._io.InquireVariable(names[0])
            shape, dtype = variable.Shape(), PLAIN_TYPES.get(variable.Type())
            if len(names) > 1 or not (dtype and 0 < 8 * prod(shape) <= len(self._shared) and shape):
                raise DeltaError(f"a step with {', '.join(names[:3])} is not the original Delta's")
            volts = np.ndarray(shape, np.float64, self._shared)
            room = volts if dtype is np.float64 else np.empty(shape, dtype)
            variable.SetSelection(([0] * len(shape), shape))
            self._engine.Get(variable, room, adios.Mode.Sync)
            if room is not volts:
                volts[...] = room
            about = self._io.InquireAttribute(STREAM_ATTRS)
            text = about.DataString()[0] if about else None
            step = PlainStep(names[0], tuple(shape), text, self._engine.CurrentStep())
            reply = Reply(message=msgspec.json.encode(step))
        self._engine.EndStep()
        return reply

    def _put(self, name: str, data: NDArray[Any]) -> None:
        shape, start = list(data.shape), [0] * data.ndim
        if name not in self._variables:
            self._variables[name] = self._io.DefineVariable(name, data, shape, start, shape)
        variable = self._variables[name]
        variable.SetShape(shape)
        variable.SetSelection((start, shape))
        self._engine.Put(variable, data, adios.Mode.Sync)

    def _get(self, name: str, room: NDArray[np.uint8]) -> NDArray[np.uint8]:
        variable = self._io.InquireVariable(name)
        if not variable:
            return room[:0]
        shape = variable.Shape()
        if variable.Type() != "uint8_t" or len(shape) != 1 or shape[0] > len(room):
            raise DeltaError(f"a step's {name} is not Delta's")
        variable.SetSelection(([0], shape))
        self._engine.Get(variable, room[: shape[0]], adios.Mode.Sync)
        return room[: shape[0]]

    def _require_dataman(self) -> None:
        try:  # without an address it fails either way, and opens no socket
            self._io.Open("probe", adios.Mode.Write)
        except (ValueError, RuntimeError) as error:
            if "didn't compile" in str(error):
                raise DeltaError("this build of ADIOS2 has no DataMan engine") from None


def _give_way(niceness: int) -> None:
    """DataMan's own threads spin, and go last. ZeroMQ's move the bytes, and stay as they are."""
    os.nice(niceness)  # on Linux, this thread alone
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # it has ended
            thread = int(name.parent.name)
            if thread != os.getpid() and not name.read_text().startswith("ZMQ"):
                os.setpriority(os.PRIO_PROCESS, thread, LOWEST_PRIORITY)


def main(engine: str, parent: int, connection: int, memory: int) -> None:
    end_with_parent(parent, signal.SIGKILL)
    for number in STOP_SIGNALS:  # a batch system signals every process, and the role goes first
        signal.signal(number, signal.SIG_IGN)
    wire, never = Wire(socket.socket(fileno=connection)), Stop()
    try:
        steps = Steps(engine, np.frombuffer(mmap.mmap(memory, 0), np.uint8))
        wire.send(Reply())
        while True:
            wire.send(steps.carry_out(wire.receive(Command, never)))
    except WireError:  # the role has gone
        pass
    except Exception as error:  # noqa: BLE001  (the role reports it)
        wire.send(Reply(error=describe(error)))
    os._exit(0)  # DataMan's destructors wait for the peer for ever


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
