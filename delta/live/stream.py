"""The producer's side of a live stream."""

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
from delta.live.ring import Ring, as_board_text
from delta.live.sender_process import SenderConfig
from delta.model.chunkset import MAX_CHUNKS
from delta.model.formatting import format_bytes, format_chunk_count
from delta.runtime.child_processes import python_module, spawn
from delta.runtime.machine import PAGE_BYTES, anonymous_memory
from delta.runtime.status_events import Failed, Ready, decode_event
from delta.sources.base import stream_dtype

log = logging.getLogger(__name__)

WAIT_FOR_DISK_S = 0.001
MAX_FUTILE_RESTARTS = 5


class StreamStatus(NamedTuple):
    """In chunks. Those that are written and none of the others are in the buffer."""

    written: int
    delivered: int  # durable at the next role
    spooled: int  # waiting on the disk
    lost: int


class Stream:
    """A live stream, from `open_stream`. One thread at a time may write to it."""

    def __init__(
        self, orders: SenderConfig, buffer_bytes: int, flush_command: str, *, is_typed: bool
    ) -> None:
        self._orders, self._header, self._buffer_bytes = orders, orders.header, buffer_bytes
        self._may_round, self._flush_command = is_typed, flush_command
        self._slots: NDArray[Any] | None = None
        self._is_closed = False
        self._futile_restarts, self._released_at_restart = 0, -1
        with ExitStack() as self._resources:
            self._orders_file, self._ring_file = (
                self._resources.enter_context(anonymous_memory()) for _ in range(2)
            )
            self._orders_file.write(msgspec.json.encode(orders))
            self._ring_file.truncate(PAGE_BYTES + buffer_bytes)
            self._ring: Ring | None = Ring(self._ring_file.fileno())
            self._board = self._ring.board
            if is_typed:
                self._fix_type(np.dtype(self._header.dtype))
            self._await_courier()
            self._resources = self._resources.pop_all()

    @property
    def status(self) -> StreamStatus:
        """How many chunks are `written`, `delivered`, `spooled` and `lost` so far."""
        board, size = self._board, self._header.timebase.chunk_size
        written = -(-board.written // size) if self._is_closed else board.written // size
        return StreamStatus(written, board.delivered, board.spooled, board.lost)

    def write(self, block: ArrayLike) -> None:
        """Copies samples of shape (channel, time), of any length, and returns.

        It waits only if the buffer is full, and then for the disk, never for the network.
        """
        samples, slots = self._checked(block)
        board, (n_slots, _, size) = self._board, slots.shape
        done, n_samples = 0, samples.shape[1]
        while done < n_samples:
            index, offset = divmod(board.written, size)
            if not offset:
                self._keep_courier()
                while index - board.released >= n_slots:
                    time.sleep(WAIT_FOR_DISK_S)
                    self._keep_courier()
            count = min(size - offset, n_samples - done)
            slots[index % n_slots, :, offset : offset + count] = samples[:, done : done + count]
            board.written += count
            done += count

    def close(self) -> None:
        """Ends the stream, and waits up to `linger_s` for its delivery.

        Raises DeltaError if chunks were lost, or if the processor is known to have failed on some.
        """
        self._close(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        is_orderly = error is None or (isinstance(error, SystemExit) and not error.code)
        try:
            self._close(
                None if is_orderly or not error else f"the producer failed: {describe(error)}"
            )
        except DeltaError as second:
            if is_orderly:
                raise
            log.warning("%s", second)  # it must not hide the producer's own

    def _checked(self, block: ArrayLike) -> tuple[NDArray[Any], NDArray[Any]]:
        if self._is_closed:
            raise InputError("the stream is closed: open another")
        samples, n_channels = np.asarray(block), len(self._header.channels)
        if samples.ndim == 1 and n_channels in (1, len(samples)):  # one channel, or one sample
            samples = samples.reshape(n_channels, -1)
        if samples.ndim != 2 or len(samples) != n_channels:
            raise InputError(
                f"the block has shape {samples.shape}: give it as (channel, time), "
                f"with {n_channels} channels"
            )
        slots = self._fix_type(samples.dtype) if self._slots is None else self._slots
        if samples.dtype != slots.dtype and not self._takes(samples.dtype, slots.dtype):
            raise InputError(
                f"the block is {samples.dtype} and the stream {slots.dtype}, which cannot hold it: "
                "convert the block, or give open_stream a wider dtype"
            )
        if self._board.written + samples.shape[1] > MAX_CHUNKS * slots.shape[2]:
            raise InputError(
                f"a stream has {MAX_CHUNKS} chunks at most: close it, and open another"
            )
        return samples, slots

    def _takes(self, given: np.dtype[Any], own: np.dtype[Any]) -> bool:
        return np.can_cast(given, own) or (self._may_round and given.kind == own.kind == "f")

    def _fix_type(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        assert self._ring
        try:
            header = replace(self._header, dtype=stream_dtype(dtype))
        except InputError:
            raise InputError(f"samples cannot be {dtype}: give integers or real numbers") from None
        if excess := header.limit_violation():
            raise InputError(f"the stream would have {excess}: lower source.chunk_size")
        nbytes = header.chunk_bytes(header.timebase.chunk_size)
        if 2 * nbytes > self._buffer_bytes:
            raise InputError(
                f"the buffer must hold two chunks of {format_bytes(nbytes)}: raise buffer_mb"
            )
        self._header, self._slots = header, self._ring.slots(header)
        self._board.dtype = header.dtype.encode()
        return self._slots

    def _close(self, reason: str | None) -> None:
        if self._is_closed:
            return
        self._is_closed, board = True, self._board
        board.why_closed = as_board_text(reason or "")
        board.is_closed = True
        with self._resources:
            while self._courier.wait():
                self._keep_courier()
        # The stream may be kept for its status, and the buffer need not be.
        self._board, self._ring, self._slots = type(board).from_buffer_copy(board), None, None
        if not board.is_delivered:
            log.warning(
                "the stream is not delivered yet, and %s holds %s of it: send it with `%s`",
                *(self._orders.spool, format_chunk_count(board.spooled), self._flush_command),
            )
        if board.lost:
            raise DeltaError(
                f"the stream lost {format_chunk_count(board.lost)}: {board.why_lost.decode()}"
            )
        if board.failure:
            raise DeltaError(f"at the processor, {board.failure.decode()}")

    def _start_courier(self, *, is_first: bool) -> None:
        passed = self._orders_file.fileno(), self._ring_file.fileno()
        self._courier = spawn(
            [*python_module(), "delta.live.sender_process", *map(str, (*passed, int(is_first)))],
            pass_fds=passed,
            stdout=subprocess.PIPE if is_first else subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )

    def _await_courier(self) -> None:
        self._start_courier(is_first=True)
        assert self._courier.stdout
        with self._courier.stdout as answers:
            answer = None
            try:
                answer = decode_event(answers.readline().decode())
            finally:
                if not isinstance(answer, Ready):
                    self._courier.kill()
                    self._courier.wait()
        if isinstance(answer, Failed):
            raise answer.as_error()
        if answer is None:
            raise DeltaError("the stream's sending process did not start: the cause is above")

    def _keep_courier(self) -> None:
        """The ring is ours too, so a new courier goes on where a dead one left off."""
        if (status := self._courier.poll()) is None:
            return
        released = self._board.released
        self._futile_restarts = (
            self._futile_restarts + 1 if released == self._released_at_restart else 0
        )
        if self._futile_restarts >= MAX_FUTILE_RESTARTS:
            raise DeltaError(
                f"the stream's sending process keeps ending, with status {status}: see its "
                f"messages above, and send what is in {self._orders.spool} with the command flush"
            )
        log.warning("the stream's sending process ended with status %d; starting another", status)
        self._released_at_restart = released
        self._start_courier(is_first=False)
