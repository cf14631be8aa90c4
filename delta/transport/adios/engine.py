"""A role's handle on the ADIOS2 engine of one hop, which runs in a helper process."""

import mmap
import os
import re
import signal
import socket
from contextlib import ExitStack, closing
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
from numpy.typing import NDArray

from delta.config.hops import Hop
from delta.errors import InputError
from delta.model.messages import MAX_CHUNK_BYTES, Header, Message
from delta.placement.affinity import AffinityGroup
from delta.runtime.child_processes import python_module, spawn
from delta.runtime.machine import anonymous_memory
from delta.runtime.stop import Stop
from delta.transport.adios.commands import Close, Get, Open, Probe, Put, Reply, TuneIn
from delta.transport.outages import DamageError, KilledError
from delta.transport.secret import TAG_BYTES, Cipher, ForgeryError
from delta.transport.wire import SilenceError, Wire, WireError

DELTA_LAYOUT = "delta.transport.adios.steps:Steps"
EXIT_WITHIN_S = 5.0
SLOWEST_BYTES_PER_S = 1e6
HELPER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # DataMan allocates several buffers a step. Kept in one heap, they need no fresh pages.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
}

Bytes = NDArray[np.uint8]
Step = tuple[Message, Bytes]


class EndOfFileError(DamageError):
    """A stream file's writer has closed it. DataMan has no true end."""


def step_within_s(hop: Hop, header: Header | None, n_streams: int = 1) -> float:
    """A step that takes longer than this is lost. The channels share the link."""
    nbytes = header.max_chunk_bytes if header else 0
    return hop.settings.dead_after_s + n_streams * nbytes / SLOWEST_BYTES_PER_S


class Engine:
    _cipher: Cipher | None = None
    _stream = 0
    _is_frozen = _has_started = False

    def __init__(self, hop: Hop) -> None:
        """Call `await_start` before anything else. Several can start side by side."""
        self.hop = hop
        with ExitStack() as resources:
            self._start(resources)
            self._resources = resources.pop_all()

    def await_start(self, stop: Stop) -> None:
        """Refuses an engine that this ADIOS2 lacks."""
        if self._has_started:
            return
        try:
            reply = self._wire.receive(Reply, stop)
        except WireError:
            self._exit_status()
            raise InputError(
                "ADIOS2 cannot be loaded (the cause is above): install conda-forge's adios2"
            ) from None
        if reply.error:
            raise InputError(
                f"{self.hop.key}.engine: {reply.error}: install conda-forge's adios2 (PyPI's lacks "
                f"it), or stream through files with --set {self.hop.key}.engine=BP5"
            )
        self._has_started = True

    def open(
        self,
        *,
        write: bool,
        file: Path | None = None,
        stream: int = 0,
        cipher: Cipher | None = None,
        chunk_bytes: int = MAX_CHUNK_BYTES,
        layout: str = DELTA_LAYOUT,
    ) -> None:
        """Starts to open a file, or one of a network hop's channels. Wait for the `reply`."""
        self._cipher, self._stream = cipher, stream
        if cipher and not write:
            self._plain = np.frombuffer(mmap.mmap(-1, MAX_CHUNK_BYTES), np.uint8)
        assert self.hop.spec.adios_parameters
        set_up = resolve_name(self.hop.spec.adios_parameters)
        command = Open(str(file or "delta"), write, layout)
        self._wire.send(set_up(self.hop, command, stream, chunk_bytes))

    def reply(self, stop: Stop | None, within_s: float | None = None) -> Reply:
        """Without a `stop`, the work is finished even while the role stops."""
        if stop is None:
            with closing(Stop()) as never:
                return self.reply(never, within_s)
        try:
            reply: Reply = self._wire.receive(Reply, stop, within_s)
        except SilenceError:
            raise self.silence(within_s or 0) from None
        except WireError:
            reply = Reply(error=f"its process ended with status {self._exit_status()}")
        if reply.error:
            cause = " ".join(re.sub(r"\x1b\[[0-9;]*m", "", reply.error).split())
            raise DamageError(f"ADIOS2 failed: {cause}")
        return reply

    def silence(self, within_s: float) -> DamageError:
        question = ""
        if self.hop.is_network:
            ports = self.hop.ports(self._stream + 1)
            question = f"; are the ports {ports[1]} to {ports[-1]} open?"
        return DamageError(f"no step got through in {within_s:.0f} s{question}")

    def start_put(self, message: bytes, payload: Bytes | None) -> None:
        """Start to write a step, and copy its payload at once. Wait for the `reply`."""
        nbytes, cipher = 0, self._cipher
        message = cipher.seal(message) if cipher else message
        if payload is not None:
            if cipher:
                nbytes = cipher.seal_into(payload.data, self._shared.data)
            else:
                nbytes = len(payload)
                self._shared[:nbytes] = payload
        self._wire.send(Put(message, nbytes))

    def probe(self, stop: Stop) -> None:
        self._wire.send(Probe())
        self.reply(stop)

    def tune_in(self, stop: Stop, within_s: float) -> None:
        self._wire.send(TuneIn())
        self._step_reply(stop, within_s)

    def start_get(self, look_s: float = -1.0) -> None:
        self._wire.send(Get(look_s))

    def got(self, stop: Stop) -> tuple[bytes, Bytes] | None:
        """A step's message and payload, which lasts until the next. None after `look_s`."""
        reply = self._step_reply(stop)
        if reply.message is None:
            return None
        payload, cipher = self._shared[: reply.nbytes], self._cipher
        if cipher is None:
            return reply.message, payload
        try:
            message = cipher.open(reply.message)
            nbytes = cipher.open_into(payload.data, self._plain.data) if reply.nbytes else 0
        except ForgeryError:
            raise DamageError("a step is corrupt, forged, missing or doubled") from None
        return message, self._plain[:nbytes]

    def close_stream(self, stop: Stop | None = None, within_s: float | None = None) -> None:
        self._wire.send(Close())
        self.reply(stop, within_s)

    def fileno(self) -> int:
        """Readable when a reply is due."""
        return self._wire.fileno()

    @property
    def is_alive(self) -> bool:
        return self._helper.poll() is None

    def take_seat(self, crew: AffinityGroup, member: int) -> None:
        """Before it opens, so that ADIOS2's threads inherit the seat."""
        crew.bind(member, self._helper.pid)

    def resident_bytes(self) -> int:
        import psutil

        return int(psutil.Process(self._helper.pid).memory_info().rss)

    def freeze(self) -> None:
        """Suspend the helper while no step is due, if its engine's reader busy-waits."""
        if self.hop.spec.busy_waits and not self._is_frozen:
            self._helper.send_signal(signal.SIGSTOP)
            self._is_frozen = True

    def thaw(self) -> None:
        if self._is_frozen:
            self._helper.send_signal(signal.SIGCONT)
            self._is_frozen = False

    def close(self) -> None:
        self._resources.close()

    def _step_reply(self, stop: Stop, within_s: float | None = None) -> Reply:
        if (reply := self.reply(stop, within_s)).is_end:
            raise EndOfFileError("ADIOS2 takes the stream for ended")
        return reply

    def _exit_status(self) -> int:
        status = self._helper.wait(EXIT_WITHIN_S)
        if status in (-signal.SIGKILL, -signal.SIGTERM):
            raise KilledError("ADIOS2's process was killed")
        return status

    def _start(self, resources: ExitStack) -> None:
        ours, theirs = socket.socketpair()
        self._wire = Wire(resources.enter_context(ours))
        with theirs, anonymous_memory() as memory:
            memory.truncate(MAX_CHUNK_BYTES + TAG_BYTES)  # only pages that are used take memory
            self._shared = np.frombuffer(mmap.mmap(memory.fileno(), 0), np.uint8)
            passed = (theirs.fileno(), memory.fileno())
            arguments = (self.hop.engine, os.getpid(), *passed)
            self._helper = spawn(
                [*python_module(), "delta.transport.adios.helper", *map(str, arguments)],
                pass_fds=passed,
                env=os.environ | HELPER_ENVIRONMENT,
            )
        resources.callback(self._helper.wait)
        resources.callback(self._helper.kill)
