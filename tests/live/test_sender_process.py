"""The sender process's two threads, run in this process with a stand-in for the hop."""

import os
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import pytest

from delta.errors import InputError, LinkError
from delta.live import sender_process
from delta.live.backlog import NOT_CLOSED_REASON
from delta.live.sender_process import SenderConfig, SenderProcess
from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import End
from delta.runtime.machine import anonymous_memory
from delta.runtime.status_events import Ready
from delta.transport.addresses import PortInUseError
from delta.transport.sender import DeliveryStats
from delta.transport.spool import Spool, SpoolFullError
from tests.support.live import PROVISIONAL_HEADER, Producer, take_all
from tests.support.processes import wait_for

pytestmark = pytest.mark.timeout(60)  # A process that fails to end would otherwise hang its test.


class StandInHop:
    """Raises each of `errors` when it is opened. After that it takes the stream, if `is_up`."""

    def __init__(self):
        self.errors = []
        self.is_up = True
        self.failure = None
        self.received = None
        self.on_connect = lambda: None

    @contextmanager
    def open_sender(self, _hop, stop, _shot):
        if self.errors:
            raise self.errors.pop(0)
        self._stop = stop
        yield self

    def deliver(self, supplier):
        if self.is_up:
            supplier.resume(NO_CHUNKS)
            self.on_connect()
        while not (self.is_up and supplier.end):
            self._stop.wait(supplier.wakeup)
            supplier.wakeup.clear()
        self.received = take_all(supplier, NO_CHUNKS)
        return DeliveryStats(have=ChunkSet.of(*self.received[0]), failure=self.failure)


@pytest.fixture
def live(tmp_path, monkeypatch, stop):
    """Return a producer, its spool and its hop, with a function that makes their sender process."""
    hop = StandInHop()
    reports = []
    monkeypatch.setattr(sender_process, "open_sender", hop.open_sender)
    monkeypatch.setattr(sender_process, "_report_to_producer", reports.append)
    monkeypatch.setattr(sender_process, "Stop", lambda: stop)
    monkeypatch.setattr(sender_process, "RETRY_AFTER_S", 0)
    with ExitStack() as stack:
        producer = Producer(stack.enter_context(anonymous_memory()), n_slots=4)
        spool = stack.enter_context(closing(Spool(tmp_path / "spool/stream", "spool.path")))

        def make_process(*, producer_is_alive=True, linger_s=None):
            # The process takes its producer for dead if that is not its parent.
            pid = os.getppid() if producer_is_alive else os.getpid()
            config = SenderConfig(pid, PROVISIONAL_HEADER, None, str(spool.folder), 1e9, linger_s)
            process = SenderProcess(config, producer.ring, spool)
            stack.callback(process._drainer.close)
            return process

        yield SimpleNamespace(
            producer=producer, spool=spool, hop=hop, reports=reports, make_process=make_process
        )


@pytest.mark.parametrize("reason", [None, "the producer failed"])
def test_a_closed_stream_is_delivered_and_its_spool_removed(live, reason):
    live.producer.write(25)
    live.producer.state.close_reason = (reason or "").encode()
    live.producer.state.is_closed = True
    live.hop.failure = "chunk 2 failed"
    live.make_process().run(is_first=True)
    assert live.reports == [Ready(os.getpid())]
    assert live.hop.received == ([0, 1, 2], End(3, 25, [], reason))
    assert live.producer.state.is_delivered
    assert live.producer.state.processor_failure == b"chunk 2 failed"
    assert live.producer.counts == (3, 0, 0)
    assert not live.spool.folder.parent.exists()


def test_all_that_a_dead_producer_wrote_is_delivered_with_the_reason(live):
    live.producer.write(25)
    live.make_process(producer_is_alive=False).run(is_first=True)
    assert live.hop.received == ([0, 1, 2], End(3, 25, [], NOT_CLOSED_REASON))


@pytest.mark.parametrize("cause", ["linger_s", "the orphan's limit", "a signal to the orphan"])
def test_without_a_receiver_the_process_spools_everything_and_ends_at(live, monkeypatch, cause):
    live.hop.is_up = False
    live.producer.write(25)
    monkeypatch.setattr(sender_process, "ORPHAN_LINGER_S", 0 if "limit" in cause else 1e6)
    if cause == "linger_s":
        live.producer.state.is_closed = True
        process = live.make_process(linger_s=0)
    else:
        process = live.make_process(producer_is_alive=False)
    if "signal" in cause:
        process.handle_signal()
    process.run(is_first=True)
    assert not live.producer.state.is_delivered
    assert list(live.spool.chunks) == [0, 1, 2]
    assert live.spool.end == End(3, 25, [], None if cause == "linger_s" else NOT_CLOSED_REASON)


def test_after_a_signal_chunks_are_spooled_at_once_and_the_stream_goes_on(live):
    process = live.make_process()

    def produce():
        process.handle_signal()
        live.producer.write(10)
        wait_for(lambda: live.spool.chunks, "the chunk to be spooled")
        live.producer.write(10)
        live.producer.state.is_closed = True

    live.hop.on_connect = produce
    process.run(is_first=True)
    assert live.hop.received == ([0, 1], End(2, 20))


def test_what_is_still_in_the_ring_at_the_exit_counts_as_lost(live, monkeypatch):
    def refuse(_chunk_data):
        raise SpoolFullError("the disk is full")

    monkeypatch.setattr(live.spool, "put", refuse)
    live.hop.is_up = False
    live.producer.write(20)
    live.producer.state.is_closed = True
    live.make_process(linger_s=0).run(is_first=True)
    assert live.producer.counts == (0, 0, 2)


def test_a_stream_without_samples_sends_nothing(live):
    live.producer.state.is_closed = True
    live.make_process().run(is_first=True)
    assert live.producer.state.is_delivered
    assert live.hop.received is None


def test_the_first_process_refuses_a_hop_that_cannot_be_opened(live):
    live.producer.write(10)
    live.producer.state.is_closed = True
    live.hop.errors = [InputError("no such address")]
    with pytest.raises(InputError, match="no such address"):
        live.make_process().run(is_first=True)
    assert not live.reports


@pytest.mark.parametrize(("is_first", "error"), [(True, PortInUseError), (False, LinkError)])
def test_a_busy_port_or_a_later_error_is_retried_with_one_warning(live, caplog, is_first, error):
    live.producer.write(10)
    live.producer.state.is_closed = True
    live.hop.errors = [error("not now"), error("not now")]
    live.make_process().run(is_first=is_first)
    assert live.hop.received == ([0], End(1, 10))
    assert len(live.reports) == is_first
    assert caplog.messages == ["spooling, since not now"]
