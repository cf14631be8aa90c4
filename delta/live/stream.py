"""`delta.Stream`, which copies a producer's samples into the ring buffer of a live stream."""

import logging
import os
import subprocess
import time
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from delta.errors import DeltaError, InputError, describe
from delta.live.ring import Ring, RingState, encode_text_field
from delta.live.sender_process import SenderConfig
from delta.model.chunkset import MAX_CHUNKS
from delta.model.formatting import format_bytes, format_chunk_count
from delta.runtime.child_processes import python_module, spawn
from delta.runtime.machine import PAGE_BYTES, anonymous_memory
from delta.runtime.status_events import Failed, Ready, decode_event
from delta.sources.base import stream_dtype

log = logging.getLogger(__name__)

WAIT_FOR_DISK_S = 0.001
# The stream fails once this many new sender processes in a row have died without freeing a slot.
MAX_FUTILE_RESTARTS = 5


class StreamStatus(NamedTuple):
    """The numbers of a live stream's chunks that are written, delivered, spooled and lost.

    A chunk that is written, but not delivered, spooled or lost, is still in the buffer. The last
    three counts come from the sender process, so they lag a little until the stream is closed.

    Attributes
    ----------
    written : int
        The complete chunks that `Stream.write` has taken. After closing, this includes the last,
        shorter chunk.
    delivered : int
        The chunks that are durable at the middleman or the processor, or in a file engine's files.
    spooled : int
        The chunks that wait on the disk, under ``spool.path``.
    lost : int
        The chunks that were dropped because both the buffer and the spool were full, or that
        became corrupt in the spool.

    Examples
    --------
    >>> config = {"shot": 2, "source": {"chunk_size": 1000}, "transport": {"engine": "HDF5"}}
    >>> with delta.open_stream(config, fs=5e5, channels=3, linger_s=60) as stream:
    ...     stream.write(np.zeros((3, 2500)))
    >>> stream.status
    StreamStatus(written=3, delivered=3, spooled=0, lost=0)
    """

    written: int
    delivered: int
    spooled: int
    lost: int


class Stream:
    """A live stream to which a program writes its samples. Get one from `delta.open_stream`.

    Use it in a ``with`` block, which closes it. If the block raises an exception, everything that
    was written is still sent or spooled, and the run is ``incomplete`` with that exception as its
    reason. Only one thread at a time may write.

    Examples
    --------
    Only complete chunks count as written until the stream is closed.

    >>> config = {"shot": 3, "source": {"chunk_size": 1000}, "transport": {"engine": "HDF5"}}
    >>> with delta.open_stream(config, fs=5e5, channels=3, linger_s=60) as stream:
    ...     stream.write(np.zeros((3, 2500)))
    ...     stream.status.written
    2
    >>> stream.status.written
    3
    """

    def __init__(
        self, config: SenderConfig, buffer_bytes: int, flush_command: str, *, is_dtype_given: bool
    ) -> None:
        self._config = config
        self._header = config.header
        self._buffer_bytes = buffer_bytes
        self._flush_command = flush_command
        self._may_round = is_dtype_given
        self._slots: NDArray[Any] | None = None  # Their shape depends on the sample type.
        self._is_closed = False
        self._futile_restarts = 0
        self._n_released_at_restart = -1
        with ExitStack() as self._resources:
            self._config_file = self._resources.enter_context(anonymous_memory())
            self._config_file.write(msgspec.json.encode(config))
            self._ring_file = self._resources.enter_context(anonymous_memory())
            self._ring_file.truncate(PAGE_BYTES + buffer_bytes)
            self._ring: Ring | None = Ring(self._ring_file.fileno())
            self._state = self._ring.state
            if is_dtype_given:
                self._set_dtype(np.dtype(self._header.dtype))
            self._start_first_sender()
            self._resources = self._resources.pop_all()

    @property
    def status(self) -> StreamStatus:
        """The numbers of chunks that are written, delivered, spooled and lost so far.

        It is a `~delta.live.stream.StreamStatus`, and can still be read after closing.
        """
        state = self._state
        n_chunks, n_left_over = divmod(state.samples_written, self._header.timebase.chunk_size)
        if self._is_closed and n_left_over:
            n_chunks += 1
        return StreamStatus(n_chunks, state.n_delivered, state.n_spooled, state.n_lost)

    def write(self, block: ArrayLike) -> None:
        """Append a block of samples to the stream.

        The block is copied into the buffer, so its array can be used again at once. The call never
        waits for the network. If the buffer is full, it waits until a chunk has moved to the spool
        on disk. If the spool is full too, the oldest chunks in the buffer are dropped.

        Parameters
        ----------
        block : array_like
            Integers or real numbers, shaped (channel, time), of any length in time. A
            one-dimensional block is one sample of every channel or, if the stream has only one
            channel, a series of its samples.

        Raises
        ------
        InputError
            If the block has the wrong shape, if the stream's `dtype` cannot hold its type, if the
            stream would exceed 500,000 chunks, or if it is closed. Nothing is written then.
        DeltaError
            If the sender process dies again and again.

        Examples
        --------
        >>> config = {"shot": 4, "source": {"chunk_size": 1000}, "transport": {"engine": "HDF5"}}
        >>> with delta.open_stream(config, fs=5e5, channels=3, linger_s=60) as stream:
        ...     stream.write(np.zeros((3, 999)))
        ...     stream.write([0.1, 0.2, 0.3])  # This sample completes the first chunk.
        ...     stream.status.written
        1
        """
        samples, slots = self._validate_block(block)
        assert self._ring
        state = self._state
        n_slots, _, chunk_size = slots.shape
        n_samples = samples.shape[1]
        start = 0
        while start < n_samples:
            index, offset = divmod(state.samples_written, chunk_size)
            if not offset:  # Checking only once a chunk keeps system calls out of most writes.
                self._restart_sender_if_dead()
                while index - state.n_released >= n_slots:
                    time.sleep(WAIT_FOR_DISK_S)
                    self._restart_sender_if_dead()
                self._ring.barrier()
            count = min(chunk_size - offset, n_samples - start)
            slots[index % n_slots, :, offset : offset + count] = samples[:, start : start + count]
            # The count comes after the copy, because the sender process may read at once. It reads
            # only whole chunks until the stream ends, so only those need a barrier.
            if offset + count == chunk_size:
                self._ring.barrier()
            state.samples_written += count
            start += count

    def close(self) -> None:
        """End the stream, and wait up to `linger_s` for its delivery.

        The samples after the last complete chunk are sent as a shorter chunk. What is not delivered
        in time stays in the spool, and a warning gives the ``flush`` command that sends it later.
        A stream without samples creates no run. Closing again does nothing.

        Raises
        ------
        DeltaError
            If chunks were lost, or if the receiver is a processor and it failed on some chunks.

        Examples
        --------
        >>> config = {"shot": 5, "source": {"chunk_size": 1000}, "transport": {"engine": "HDF5"}}
        >>> stream = delta.open_stream(config, fs=5e5, channels=3, linger_s=60)
        >>> stream.write(np.zeros((3, 1500)))
        >>> stream.close()
        >>> stream.status.delivered
        2
        """
        self._close(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        reason = None
        is_successful_exit = isinstance(error, SystemExit) and not error.code
        if error is not None and not is_successful_exit:
            reason = f"the producer failed: {describe(error)}"
        try:
            self._close(reason)
        except DeltaError as close_error:
            if reason is None:
                raise
            log.warning("%s", close_error)  # Raising it would hide the producer's exception.

    def _validate_block(self, block: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
        """Check a block, and return it shaped (channel, time), with the slots to copy it to."""
        if self._is_closed:
            raise InputError("the stream is closed: open another")
        samples = np.asarray(block)
        n_channels = len(self._header.channels)
        # A one-dimensional block is the only channel, or one sample of every channel.
        if samples.ndim == 1 and n_channels in (1, len(samples)):
            samples = samples.reshape(n_channels, -1)
        if samples.ndim != 2 or len(samples) != n_channels:
            raise InputError(
                f"the block has shape {samples.shape}: give it as (channel, time), "
                f"with {n_channels} channels"
            )
        slots = self._set_dtype(samples.dtype) if self._slots is None else self._slots
        if samples.dtype != slots.dtype and not self._can_convert(samples.dtype, slots.dtype):
            raise InputError(
                f"the block is {samples.dtype} and the stream {slots.dtype}, which cannot hold it: "
                "convert the block, or give open_stream a wider dtype"
            )
        if self._state.samples_written + samples.shape[1] > MAX_CHUNKS * slots.shape[2]:
            raise InputError(
                f"a stream has {MAX_CHUNKS} chunks at most: close it, and open another"
            )
        return samples, slots

    def _can_convert(self, source: np.dtype[Any], target: np.dtype[Any]) -> bool:
        """Return whether the conversion is safe, or only rounds to a type that the user chose."""
        is_rounding = source.kind == target.kind == "f"
        return np.can_cast(source, target) or (self._may_round and is_rounding)

    def _set_dtype(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        """Set the stream's sample type, and return the ring's slots for chunks of that type."""
        assert self._ring
        try:
            header = replace(self._header, dtype=stream_dtype(dtype))
        except InputError:
            raise InputError(f"samples cannot be {dtype}: give integers or real numbers") from None
        if violation := header.limit_violation():
            raise InputError(f"the stream would have {violation}: lower source.chunk_size")
        nbytes = header.chunk_bytes(header.timebase.chunk_size)
        if 2 * nbytes > self._buffer_bytes:
            raise InputError(
                f"the buffer must hold two chunks of {format_bytes(nbytes)}: raise buffer_mb"
            )
        self._header = header
        self._slots = self._ring.slots(header)
        self._state.dtype = header.dtype.encode()
        return self._slots

    def _close(self, reason: str | None) -> None:
        """Close the stream. `reason` says why it ends early, and is None for a normal end."""
        if self._is_closed:
            return
        self._is_closed = True
        state = self._state
        state.close_reason = encode_text_field(reason or "")
        assert self._ring
        self._ring.barrier()
        state.is_closed = True
        with self._resources:
            while self._sender.wait():  # Any status but 0 means that it did not finish.
                self._restart_sender_if_dead()
        # The caller may keep this object for its status, so copy that and free the buffer.
        self._state = RingState.from_buffer_copy(state)
        self._ring = None
        self._slots = None
        if not state.is_delivered:
            log.warning(
                "the stream is not delivered yet, and %s holds %s of it: send it with `%s`",
                self._config.spool_folder,
                format_chunk_count(state.n_spooled),
                self._flush_command,
            )
        if state.n_lost:
            raise DeltaError(
                f"the stream lost {format_chunk_count(state.n_lost)}: {state.loss_reason.decode()}"
            )
        if state.processor_failure:
            raise DeltaError(f"at the processor, {state.processor_failure.decode()}")

    def _spawn_sender(self, *, is_first: bool) -> None:
        """Start a sender process, which inherits the files of its settings and of the ring."""
        descriptors = self._config_file.fileno(), self._ring_file.fileno()
        arguments = map(str, (*descriptors, int(is_first)))
        self._sender = spawn(
            [*python_module(), "delta.live.sender_process", *arguments],
            pass_fds=descriptors,
            stdout=subprocess.PIPE if is_first else subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )

    def _start_first_sender(self) -> None:
        """Start the first sender process, and wait until it is ready or reports an error."""
        self._spawn_sender(is_first=True)
        assert self._sender.stdout
        with self._sender.stdout as pipe:
            event = None
            try:
                event = decode_event(pipe.readline().decode())
            finally:
                if not isinstance(event, Ready):
                    self._sender.kill()
                    self._sender.wait()
        if isinstance(event, Failed):
            raise event.as_error()
        if event is None:
            raise DeltaError("the stream's sender process did not start: the cause is above")

    def _restart_sender_if_dead(self) -> None:
        """Start a new sender process if the current one has exited.

        The producer holds the ring open too, so the new process continues where the old one ended.
        """
        status = self._sender.poll()
        if status is None:
            return
        if self._state.n_released == self._n_released_at_restart:
            self._futile_restarts += 1
        else:
            self._futile_restarts = 0
        if self._futile_restarts >= MAX_FUTILE_RESTARTS:
            raise DeltaError(
                f"the stream's sender process keeps ending, with status {status}: see its "
                f"messages above, and send what is in {self._config.spool_folder} "
                "with the command flush"
            )
        log.warning("the stream's sender process ended with status %d; starting another", status)
        self._n_released_at_restart = self._state.n_released
        self._spawn_sender(is_first=False)
