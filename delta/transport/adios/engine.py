"""Controls one ADIOS2 stream that a helper process reads or writes for a role."""

import logging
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
from delta.registry.engines import BUILT_IN_ENGINE
from delta.runtime.child_processes import python_module, spawn
from delta.runtime.machine import anonymous_memory
from delta.runtime.stop import Stop
from delta.runtime.stopwatch import Stopwatch
from delta.transport.adios.commands import AwaitProbe, Close, Get, Open, Probe, Put, Reply, Skip
from delta.transport.outages import HelperKilledError, OverdueError, TransferError
from delta.transport.secret import TAG_BYTES, Cipher, ForgeryError
from delta.transport.wire import Wire, WireError, WireTimeoutError

log = logging.getLogger(__name__)

DELTA_LAYOUT = "delta.transport.adios.steps:Steps"
EXIT_TIMEOUT_S = 5.0
WARN_OF_OVERDUE_AFTER_S = 10.0
FILE_POLL_INTERVAL_S = 0.1
SLOWEST_BYTES_PER_S = 1e6
HELPER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    # DataMan allocates several buffers for each step. In one heap, they need no fresh pages.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
}

Bytes = NDArray[np.uint8]
Step = tuple[Message, Bytes]


class MissingEngineError(InputError):
    """ADIOS2 was built without a hop's engine."""


class EndOfFileError(TransferError):
    """The writer has closed the stream. A file has such an end, but DataMan has no true one."""


def step_timeout_s(hop: Hop, header: Header | None, n_streams: int = 1) -> float:
    """Return the seconds after which a step counts as lost, if `n_streams` share the link."""
    nbytes = header.max_chunk_bytes if header else 0
    return hop.settings.dead_after_s + n_streams * nbytes / SLOWEST_BYTES_PER_S


class Engine:
    """A helper process that runs ADIOS2 for one stream, and the commands that it takes.

    `open` and the methods named `start_...` return at once, so that several helpers can work at the
    same time.
    """

    _cipher: Cipher | None = None
    _stream = 0
    _is_suspended = False
    _has_started = False

    def __init__(self, hop: Hop) -> None:
        """Start the process without waiting for it. Call `await_start` before anything else."""
        self.hop = hop
        with ExitStack() as resources:
            self._start(resources)
            self._resources = resources.pop_all()

    def await_start(self, stop: Stop) -> None:
        """Wait until ADIOS2 is loaded. Raise InputError if that fails or it lacks the engine."""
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
            raise MissingEngineError(
                f"{self.hop.key}.engine: {reply.error}: install conda-forge's adios2 (PyPI's lacks "
                f"it), or give both ends --set {self.hop.key}.engine={BUILT_IN_ENGINE}"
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
        """Start to open a file, or one of a network hop's streams. Then call `await_reply`."""
        self._cipher = cipher
        self._stream = stream
        if cipher and not write:
            self._decrypted = np.frombuffer(mmap.mmap(-1, MAX_CHUNK_BYTES), np.uint8)
        assert self.hop.spec.adios_parameters
        set_up = resolve_name(self.hop.spec.adios_parameters)
        command = Open(str(file or "delta"), write, layout)
        self._wire.send(set_up(self.hop, command, stream, chunk_bytes))

    def await_reply(self, stop: Stop | None, timeout_s: float | None = None) -> Reply:
        """Wait for the helper's reply to a command, or raise TransferError.

        Without a `stop`, the wait goes on even while the role is stopping.
        """
        if stop is None:
            with closing(Stop()) as never:
                return self.await_reply(never, timeout_s)
        try:
            reply: Reply = self._wire.receive(Reply, stop, timeout_s)
        except WireTimeoutError:
            raise self.timeout_error(timeout_s or 0) from None
        except WireError:
            reply = Reply(error=f"its process ended with status {self._exit_status()}")
        if reply.error:
            cause = " ".join(re.sub(r"\x1b\[[0-9;]*m", "", reply.error).split())
            raise TransferError(f"ADIOS2 failed: {cause}")
        return reply

    def await_file(self, stop: Stop, what: str, limit_s: float | None) -> None:
        """Wait until the helper has a reply to a command on a file, or raise OverdueError.

        ADIOS2 waits for ever for the rest of a file that is cut short. `what` names the step for
        the log. Time for which the role was suspended does not count, or an intact file would be
        taken for such a one.
        """
        stopwatch = Stopwatch()
        has_warned = False
        while not stop.wait(self, seconds=FILE_POLL_INTERVAL_S):
            waited_s = stopwatch.read()
            if limit_s is not None and waited_s >= limit_s:
                raise OverdueError(f"it is overdue, and ADIOS2 was ended after {limit_s:.0f} s")
            if waited_s >= WARN_OF_OVERDUE_AFTER_S and not has_warned:
                log.warning(
                    "%s is overdue: ADIOS2 has been at it for %g s", what, WARN_OF_OVERDUE_AFTER_S
                )
                has_warned = True

    def timeout_error(self, timeout_s: float) -> TransferError:
        """Return the error for a step that did not get through in time."""
        hint = ""
        if self.hop.is_network:
            ports = self.hop.ports(self._stream + 1)
            hint = f"; are the ports {ports[1]} to {ports[-1]} open?"
        return TransferError(f"no step got through in {timeout_s:.0f} s{hint}")

    def start_put(self, message: bytes, payload: Bytes | None) -> None:
        """Copy the payload, and start to write it as a step. Then call `await_reply`."""
        nbytes = 0
        cipher = self._cipher
        message = cipher.encrypt(message) if cipher else message
        if payload is not None:
            if cipher:
                nbytes = cipher.encrypt_into(payload.data, self._shared_memory.data)
            else:
                nbytes = len(payload)
                self._shared_memory[:nbytes] = payload
        self._wire.send(Put(message, nbytes))

    def probe(self, stop: Stop) -> None:
        """Write a probe step, which shows a reader that steps get through."""
        self._wire.send(Probe())
        self.await_reply(stop)

    def await_probe(self, stop: Stop, timeout_s: float) -> None:
        """Wait until a probe step arrives from the writer."""
        self._wire.send(AwaitProbe())
        self._step_reply(stop, timeout_s)

    def start_get(self, timeout_s: float = -1.0) -> None:
        """Start to read a step, with no time limit by default. Then call `finish_get`."""
        self._wire.send(Get(timeout_s))

    def start_skip(self) -> None:
        """Start to pass over a step of a file. Then call `finish_get`, which returns None."""
        self._wire.send(Skip())

    def finish_get(self, stop: Stop) -> tuple[bytes, Bytes] | None:
        """Return the step's message and payload, or None if none came in time.

        The payload is in a buffer that the next step overwrites.
        """
        reply = self._step_reply(stop)
        if reply.message is None:
            return None
        payload = self._shared_memory[: reply.nbytes]
        cipher = self._cipher
        if cipher is None:
            return reply.message, payload
        try:
            message = cipher.decrypt(reply.message)
            nbytes = cipher.decrypt_into(payload.data, self._decrypted.data) if reply.nbytes else 0
        except ForgeryError:
            raise TransferError("a step is corrupt, forged, missing or doubled") from None
        return message, self._decrypted[:nbytes]

    def close_stream(self, stop: Stop | None = None, timeout_s: float | None = None) -> None:
        """Have ADIOS2 close the stream, and wait until it has."""
        self._wire.send(Close())
        self.await_reply(stop, timeout_s)

    def fileno(self) -> int:
        """Return a descriptor that is readable when the helper has replied."""
        return self._wire.fileno()

    @property
    def is_alive(self) -> bool:
        """Whether the helper process still runs."""
        return self._helper.poll() is None

    def bind_cpus(self, affinity: AffinityGroup, member: int) -> None:
        """Bind the helper to its CPUs. Call this before `open`: ADIOS2's threads inherit them."""
        affinity.bind(member, self._helper.pid)

    def resident_bytes(self) -> int:
        """Return the helper's resident memory, in bytes."""
        import psutil

        return int(psutil.Process(self._helper.pid).memory_info().rss)

    def suspend(self) -> None:
        """Suspend the helper while no step is due, if its engine's reader busy-waits."""
        if self.hop.spec.busy_waits and not self._is_suspended:
            self._helper.send_signal(signal.SIGSTOP)
            self._is_suspended = True

    def resume(self) -> None:
        """Let the helper run again, if it is suspended."""
        if self._is_suspended:
            self._helper.send_signal(signal.SIGCONT)
            self._is_suspended = False

    def close(self) -> None:
        """Kill the helper process, and wait until it has ended."""
        self._resources.close()

    def _step_reply(self, stop: Stop, timeout_s: float | None = None) -> Reply:
        """Wait for the reply to a read, and raise EndOfFileError if the stream has ended."""
        if (reply := self.await_reply(stop, timeout_s)).is_end:
            raise EndOfFileError("ADIOS2 takes the stream for ended")
        return reply

    def _exit_status(self) -> int:
        """Return the exit status of a helper that has ended, or raise HelperKilledError."""
        status = self._helper.wait(EXIT_TIMEOUT_S)
        if status in (-signal.SIGKILL, -signal.SIGTERM):
            raise HelperKilledError("ADIOS2's process was killed")
        return status

    def _start(self, resources: ExitStack) -> None:
        role_end, helper_end = socket.socketpair()
        self._wire = Wire(resources.enter_context(role_end))
        with helper_end, anonymous_memory() as memory:
            # Only the pages that are used take memory.
            memory.truncate(MAX_CHUNK_BYTES + TAG_BYTES)
            self._shared_memory = np.frombuffer(mmap.mmap(memory.fileno(), 0), np.uint8)
            descriptors = (helper_end.fileno(), memory.fileno())
            arguments = (self.hop.engine, os.getpid(), *descriptors)
            self._helper = spawn(
                [*python_module(), "delta.transport.adios.helper", *map(str, arguments)],
                pass_fds=descriptors,
                env=os.environ | HELPER_ENVIRONMENT,
            )
        resources.callback(self._helper.wait)
        resources.callback(self._helper.kill)
