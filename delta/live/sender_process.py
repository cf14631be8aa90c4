"""The background process that takes a live stream's chunks from the ring buffer and sends them.

A thread would compete for the producer's GIL, and would die with the producer before it had saved
the ring's content.
"""

import logging
import os
import signal
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from delta.config.hops import Hop
from delta.config.settings import Config
from delta.errors import DeltaError, StoppedError, describe
from delta.live.backlog import NOT_CLOSED_REASON
from delta.live.drainer import RingDrainer
from delta.live.ring import Ring, encode_text_field
from delta.model.messages import Header
from delta.runtime.files import remove_if_empty
from delta.runtime.progress import start_logging
from delta.runtime.status_events import Failed, Ready, StatusEvent, encode_event
from delta.runtime.stop import STOP_SIGNALS, Stop
from delta.transport.addresses import PortInUseError
from delta.transport.endpoints import open_sender
from delta.transport.files.sender import OccupiedError
from delta.transport.spool import Spool

log = logging.getLogger("delta.live")

# The ring is polled, so that a write needs no system call. Polls are rare while there is little to
# do, because each one may take time from the producer's core.
IDLE_POLL_S = 0.025
BUSY_POLL_S = 0.002
RETRY_AFTER_S = 1.0
# After the producer has died, this takes the place of an unlimited `linger_s`.
ORPHAN_LINGER_S = 10.0


class ShutdownError(StoppedError):
    """The sender process has decided to exit, and stops its threads without a signal."""

    def __init__(self, reason: str) -> None:
        DeltaError.__init__(self, reason)


class SenderConfig(Struct, frozen=True):
    """The settings that a producer passes to its sender process.

    Attributes
    ----------
    producer_pid : int
        The producer's process id. Once the parent has another id, the producer has died.
    header : Header
        The stream's header. The sample type in the ring overrides its `dtype`.
    hop : Hop
        The settings of the link to the middleman or the processor.
    spool_folder : str
        The folder for chunks that cannot be sent yet.
    max_spool_bytes : float
        The limit on that folder's size.
    linger_s : float or None
        How long to go on sending after the stream's end. None means until it is delivered.
    triaged : Config or None
        The config, if it has `triage`.
    """

    producer_pid: int
    header: Header
    hop: Hop
    spool_folder: str
    max_spool_bytes: float
    linger_s: float | None
    triaged: Config | None = None


class SenderProcess:
    """The two threads of a sender process: one sends chunks, and one drains the ring buffer."""

    def __init__(self, config: SenderConfig, ring: Ring, spool: Spool) -> None:
        self._config = config
        self._ring = ring
        self._state = ring.state
        self._spool = spool
        self._drainer = RingDrainer(ring, spool, config.header, config.triaged)
        self._stop = Stop()
        self._drain_error: Exception | None = None
        self._got_signal = False

    def run(self, *, is_first: bool) -> None:
        """Send the stream until it is delivered, or until `linger_s` after its end.

        `is_first` is False if this process replaces one that died. Only the first process raises
        an error for a hop that cannot work, because `open_stream` is then waiting to report it.
        """
        drain_thread = threading.Thread(target=self._drain_until_stopped, name="drainer")
        drain_thread.start()
        try:
            with suppress(StoppedError):
                self._send_until_delivered(is_starting=is_first)
        finally:
            self._stop.trip(ShutdownError("the stream has ended"))
            drain_thread.join()
        if self._drain_error:
            raise self._drain_error
        self._drainer.finish()
        if self._state.is_delivered:
            self._spool.remove()
            remove_if_empty(self._spool.folder.parent)

    def handle_signal(self, *_: object) -> None:
        """Spool every chunk from now on, because SIGKILL may follow this signal.

        The process goes on, since only the producer decides when the stream ends.
        """
        self._drainer.must_spool = True
        self._got_signal = True

    def _send_until_delivered(self, *, is_starting: bool) -> None:
        """Send the stream, and open the hop again after each error.

        While `is_starting` holds, the producer is waiting to learn whether the hop can be opened.
        """
        last_warning = None
        while not self._state.is_delivered:
            try:
                with open_sender(self._config.hop, self._stop, self._config.header.shot) as sender:
                    if is_starting:
                        _report_to_producer(Ready(os.getpid()))
                        is_starting = False
                    delivery = sender.deliver(self._drainer)
                    self._drainer.resume(delivery.have)
                    if delivery.failure:
                        self._state.processor_failure = encode_text_field(delivery.failure)
                    self._state.is_delivered = True
            except DeltaError as error:
                self._stop.check()
                if is_starting:
                    # The sender process of a producer that was just killed may still hold the port.
                    if not isinstance(error, PortInUseError):
                        raise
                    _report_to_producer(Ready(os.getpid()))
                    is_starting = False
                if str(error) != last_warning:
                    last_warning = str(error)
                    log.warning("spooling, since %s", last_warning)
                # Only a receiver that deletes what it has stored will ever free the folder.
                is_hopeless = (
                    isinstance(error, OccupiedError) and not self._config.hop.settings.delete_stored
                )
                if is_hopeless and self._drainer.end:
                    return
                self._stop.wait(seconds=RETRY_AFTER_S)

    def _drain_until_stopped(self) -> None:
        """Poll and drain the ring, and stop the process when its time after the end is up."""
        state = self._state
        linger_s = self._config.linger_s
        deadline = None
        try:
            while True:
                is_orphan = os.getppid() != self._config.producer_pid
                is_closed = bool(state.is_closed)
                self._ring.barrier()
                has_ended = is_closed or is_orphan
                reason = (state.close_reason.decode() or None) if is_closed else NOT_CLOSED_REASON
                if has_ended and not state.samples_written:
                    # An empty stream is not sent, so that no processor spends its run on it.
                    state.is_delivered = True
                    raise ShutdownError("the producer has written nothing")
                n_released_before = state.n_released
                self._drainer.drain(has_ended=has_ended, reason=reason)
                if is_orphan or (is_closed and linger_s is not None):
                    # An orphan always gets a deadline. Nobody else would end it, and its lock on
                    # the spool would keep `flush` out.
                    limit_s = ORPHAN_LINGER_S if linger_s is None else linger_s
                    deadline = deadline or time.monotonic() + limit_s
                    if time.monotonic() >= deadline or (is_orphan and self._got_signal):
                        raise ShutdownError("the producer has ended: send the rest with flush")
                is_busy = state.n_released > n_released_before
                self._stop.wait(seconds=BUSY_POLL_S if is_busy else IDLE_POLL_S)
        except StoppedError as stopped:
            self._stop.trip(stopped)
        except Exception as error:  # noqa: BLE001  (the main thread raises it)
            self._drain_error = error
            self._stop.trip(error)


def _report_to_producer(event: StatusEvent) -> None:
    """Write a status event to standard output, of which `open_stream` reads the first line."""
    with suppress(OSError):  # The producer has died, or no longer reads.
        os.write(sys.stdout.fileno(), f"{encode_event(event)}\n".encode())


def main(config_fd: int, ring_fd: int, is_first: int) -> None:
    """Run a sender process, given the file descriptors of its `SenderConfig` and of the ring.

    `is_first` is 1 for a stream's first sender process, and 0 for one that replaces it.
    """
    start_logging("stream")
    logging.getLogger("delta").setLevel(logging.WARNING)
    config_json = os.pread(config_fd, os.fstat(config_fd).st_size, 0)
    config = msgspec.json.decode(config_json, type=SenderConfig)
    folder = Path(config.spool_folder)
    try:
        with closing(Spool(folder, "spool.path", config.max_spool_bytes)) as spool:
            process = SenderProcess(config, Ring(ring_fd), spool)
            for signal_number in STOP_SIGNALS:
                signal.signal(signal_number, process.handle_signal)
            process.run(is_first=bool(is_first))
            # A producer that is still alive gives this warning itself.
            if spool.chunks and os.getppid() != config.producer_pid:
                log.warning("%s keeps %s: send them with the command flush", folder, spool.chunks)
    except DeltaError as error:
        _report_to_producer(Failed(describe(error), error.exit_status, is_secondary=False))
        if not is_first:
            log.error("%s", error)
        sys.exit(error.exit_status)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
