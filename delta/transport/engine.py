"""A role's handle on the ADIOS2 engine of one hop, which runs in a helper process."""

import mmap
import os
import re
import signal
import socket
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta import messages
from delta.children import python_module, spawn
from delta.config.settings import Hop
from delta.errors import InputError, LinkError
from delta.machine import nameless_memory
from delta.messages import MAX_CHUNK_BYTES, Message
from delta.stop import Stop
from delta.transport.commands import Close, Command, Get, Open, Put, Reply
from delta.transport.control import resolve
from delta.transport.wire import Wire, WireError

# In seconds, 23 days. DataMan takes a time-out for the end of the stream.
NEVER = str(2_000_000)
EXIT_WITHIN_S = 5.0
HELPER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # DataMan allocates several buffers a step. Kept in one heap, they need no fresh pages.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
}

Step = tuple[Message, NDArray[np.uint8]]


class Engine:
    def __init__(self, hop: Hop, stop: Stop) -> None:
        """Refuses an engine that this ADIOS2 lacks."""
        self._hop, self._stop = hop, stop
        with ExitStack() as resources:
            self._start(resources)
            try:
                reply = self._wire.receive(Reply, stop)
            except WireError:
                raise InputError(
                    "ADIOS2 cannot be loaded (the cause is above): install conda-forge's adios2"
                ) from None
            if reply.error:
                raise InputError(
                    f"{hop.key}.engine: {reply.error}: install conda-forge's adios2 (PyPI's lacks "
                    f"it), or stream through files with --set {hop.key}.engine=BP5"
                )
            self._resources = resources.pop_all()

    def fileno(self) -> int:
        """Readable when a reply is due."""
        return self._wire.fileno()

    def open(self, *, write: bool) -> None:
        """Starts to open; the first step waits for that."""
        hop = self._hop
        if hop.is_network:
            params = {
                "IPAddress": resolve(hop),
                "Port": str(hop.data_port),
                "TransportMode": "reliable",
                "Timeout": NEVER,
            }
        else:
            params = {} if write else {"OpenTimeoutSecs": NEVER}
            params["BeginStepPollingFrequencySecs"] = "0.01"
        self._wire.send(Open("delta" if hop.is_network else str(hop.file), write, params))

    def reply(self, stop: Stop | None = None) -> Reply:
        try:
            reply: Reply = self._wire.receive(Reply, stop or self._stop)
        except WireError:
            status = self._helper.wait(EXIT_WITHIN_S)
            reply = Reply(error=f"its process ended with status {status}")
        if reply.error:
            cause = " ".join(re.sub(r"\x1b\[[0-9;]*m", "", reply.error).split())
            raise LinkError(f"{self._hop} failed ({cause}): mend that, and send the shot again")
        return reply

    def put(self, message: Message, samples: NDArray[Any] | None = None) -> None:
        nbytes = 0 if samples is None else samples.nbytes
        if samples is not None:
            self._shared[:nbytes].view(samples.dtype).reshape(samples.shape)[...] = samples
        self._carry_out(Put(messages.encode(message), nbytes))

    def ask_for_step(self, within_s: float = -1.0) -> None:
        self._wire.send(Get(within_s))

    def step(self) -> Step | None:
        """The step that was asked for, if it came in time. Its payload lasts until the next."""
        reply = self.reply()
        if not reply.message:
            return None
        return messages.decode(reply.message), self._shared[: reply.nbytes]

    def close_file(self) -> None:
        self._carry_out(Close())

    def freeze(self) -> None:
        self._helper.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._helper.send_signal(signal.SIGCONT)

    def close(self) -> None:
        self._resources.close()

    def _carry_out(self, command: Command) -> None:
        self._wire.send(command)
        if self._hop.is_network:
            self.reply()
        else:  # a file's step needs no peer, so it is finished even while the role stops
            with closing(Stop()) as never:
                self.reply(never)

    def _start(self, resources: ExitStack) -> None:
        ours, theirs = socket.socketpair()
        self._wire = Wire(resources.enter_context(ours))
        with theirs, nameless_memory() as memory:
            memory.truncate(MAX_CHUNK_BYTES)  # only the pages that are used take memory
            self._shared = np.frombuffer(mmap.mmap(memory.fileno(), 0), np.uint8)
            passed = (theirs.fileno(), memory.fileno())
            arguments = (self._hop.engine, os.getpid(), *passed)
            self._helper = spawn(
                [*python_module(), "delta.transport.helper", *map(str, arguments)],
                pass_fds=passed,
                env=os.environ | HELPER_ENVIRONMENT,
            )
        resources.callback(self._helper.wait)
        resources.callback(self._helper.kill)
