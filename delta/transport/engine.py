"""A role's handle on the ADIOS2 engine of one hop, which runs in a helper process."""

import mmap
import os
import re
import signal
import socket
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from delta.children import python_module, spawn
from delta.config.hops import Hop
from delta.errors import InputError
from delta.machine import nameless_memory
from delta.messages import MAX_CHUNK_BYTES, Header, Message, Parcel
from delta.stop import Stop
from delta.transport.addresses import resolve
from delta.transport.commands import Close, Get, GetPlain, Open, PlainStep, Put, Reply
from delta.transport.outages import DamageError
from delta.transport.secret import TAG_BYTES, Cipher, ForgeryError
from delta.transport.wire import SilenceError, Wire, WireError

# In seconds, 23 days. DataMan takes a time-out for the end of the stream.
NEVER = str(2_000_000)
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


class KilledError(DamageError):
    """Something has killed the helper. Another may do."""


def step_within_s(hop: Hop, header: Header | None) -> float:
    """A step that takes longer than this is lost."""
    nbytes = header.chunk_bytes(header.timebase.longest_chunk) if header else 0
    return hop.settings.dead_after_s + nbytes / SLOWEST_BYTES_PER_S


class Engine:
    _cipher: Cipher | None = None

    def __init__(self, hop: Hop, stop: Stop) -> None:
        """Refuses an engine that this ADIOS2 lacks."""
        self.hop = hop
        with ExitStack() as resources:
            self._start(resources)
            try:
                reply = self._wire.receive(Reply, stop)
            except WireError:
                self._exit_status()
                raise InputError(
                    "ADIOS2 cannot be loaded (the cause is above): install conda-forge's adios2"
                ) from None
            if reply.error:
                raise InputError(
                    f"{hop.key}.engine: {reply.error}: install conda-forge's adios2 (PyPI's lacks "
                    f"it), or stream through files with --set {hop.key}.engine=BP5"
                )
            self._resources = resources.pop_all()

    def open(self, *, write: bool, file: Path | None = None, cipher: Cipher | None = None) -> None:
        """Starts to open a file, or else the network. Wait for the `reply`."""
        self._cipher = cipher
        if cipher and not write:
            self._plain = np.frombuffer(mmap.mmap(-1, MAX_CHUNK_BYTES), np.uint8)
        if file is None:
            params = {
                "IPAddress": resolve(self.hop),
                "Port": str(self.hop.data_port),
                "Timeout": NEVER,
            }
            params |= {"TransportMode": "reliable"} if write else {}  # a reader is told
            if write and self.hop.is_plain:  # it is closed, and that waits out one time-out, in ms
                params["Timeout"] = "1000"
        else:
            params = {} if write else {"OpenTimeoutSecs": f"{self.hop.settings.dead_after_s:.0f}"}
            params["BeginStepPollingFrequencySecs"] = "0.01"
        self._wire.send(Open(str(file or "delta"), write, params))

    def reply(self, stop: Stop | None, within_s: float | None = None) -> Reply:
        """Without a `stop`, the work is finished even while the role stops."""
        if stop is None:
            with closing(Stop()) as never:
                return self.reply(never, within_s)
        try:
            reply: Reply = self._wire.receive(Reply, stop, within_s)
        except SilenceError:
            raise DamageError(
                f"no step got through in {within_s:.0f} s; is port {self.hop.data_port} open?"
            ) from None
        except WireError:
            reply = Reply(error=f"its process ended with status {self._exit_status()}")
        if reply.error:
            cause = " ".join(re.sub(r"\x1b\[[0-9;]*m", "", reply.error).split())
            raise DamageError(f"ADIOS2 failed: {cause}")
        return reply

    def put(
        self,
        message: bytes,
        parcel: Parcel | None,
        stop: Stop | None = None,
        within_s: float | None = None,
    ) -> None:
        nbytes, cipher = 0, self._cipher
        message = cipher.seal(message) if cipher else message
        if parcel:
            payload = parcel.samples.reshape(-1).view(np.uint8)
            if cipher:
                nbytes = cipher.seal_into(payload.data, self._shared.data)
            else:
                nbytes = len(payload)
                self._shared[:nbytes] = payload
        self._wire.send(Put(message, nbytes))
        self.reply(stop, within_s)

    def get(
        self, stop: Stop, within_s: float | None = None, look_s: float = -1.0
    ) -> tuple[bytes, Bytes] | None:
        """A step's message and payload, which lasts until the next. None after `look_s`."""
        self._wire.send(Get(look_s))
        reply = self._step_reply(stop, within_s)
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

    def put_plain(
        self, variable: str, volts: NDArray[np.float64], stream_attrs: str, stop: Stop
    ) -> None:
        np.ndarray(volts.shape, np.float64, self._shared)[...] = volts
        self._wire.send(PlainStep(variable, volts.shape, stream_attrs))
        self.reply(stop)

    def get_plain(self, stop: Stop, look_s: float) -> tuple[PlainStep, NDArray[np.float64]] | None:
        """As `get`, of the original Delta's stream."""
        self._wire.send(GetPlain(look_s))
        if (message := self._step_reply(stop).message) is None:
            return None
        step = msgspec.json.decode(message, type=PlainStep)
        return step, np.ndarray(step.shape, np.float64, self._shared)

    def close_stream(self, stop: Stop | None = None, within_s: float | None = None) -> None:
        self._wire.send(Close())
        self.reply(stop, within_s)

    def fileno(self) -> int:
        """Readable when a reply is due."""
        return self._wire.fileno()

    def resident_bytes(self) -> int:
        import psutil

        return int(psutil.Process(self._helper.pid).memory_info().rss)

    def freeze(self) -> None:
        self._helper.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._helper.send_signal(signal.SIGCONT)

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
        with theirs, nameless_memory() as memory:
            memory.truncate(MAX_CHUNK_BYTES + TAG_BYTES)  # only pages that are used take memory
            self._shared = np.frombuffer(mmap.mmap(memory.fileno(), 0), np.uint8)
            passed = (theirs.fileno(), memory.fileno())
            arguments = (self.hop.engine, os.getpid(), *passed)
            self._helper = spawn(
                [*python_module(), "delta.transport.helper", *map(str, arguments)],
                pass_fds=passed,
                env=os.environ | HELPER_ENVIRONMENT,
            )
        resources.callback(self._helper.wait)
        resources.callback(self._helper.kill)


class Engines:
    """An engine serves one connection or file, since nothing mends one that has gone wrong."""

    def __init__(self, hop: Hop, stop: Stop) -> None:
        self.hop, self._stop = hop, stop
        self._spare: Engine | None = self._new()

    def have_one_ready(self) -> None:
        self._spare = self._spare or self._new()

    def fresh(self) -> AbstractContextManager[Engine]:
        engine, self._spare = self._spare or self._new(), None
        return closing(engine)

    def close(self) -> None:
        if self._spare:
            self._spare.close()

    def _new(self) -> Engine:
        with suppress(KilledError):
            return Engine(self.hop, self._stop)
        return Engine(self.hop, self._stop)
