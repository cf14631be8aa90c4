"""What a sender makes of an admitted receiver that makes no progress, or reports a failure."""

from contextlib import closing

import pytest

from delta.errors import PeerError
from delta.model.chunkset import NO_CHUNKS
from delta.transport.endpoints import open_receiver
from delta.transport.network import sender_connection, streams
from delta.transport.network.connect import dial
from delta.transport.network.control import Request
from tests.support.hops import ALL, Consumer
from tests.support.processes import wait_for

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("engine", ["DataMan", "TCP"])
def test_a_full_window_is_logged_and_the_stream_then_goes_on(
    hop, producer, stop, caplog, monkeypatch
):
    def hold_back(index):
        if index == 5:
            wait_for(lambda: "is alive, but has not acked chunks 6-" in caplog.text, "the warning")

    monkeypatch.setattr(sender_connection, "HELD_WARNING_S", 0.1)
    sending = producer.start(hop)
    Consumer().receive(hop, stop, after_chunk=hold_back).has_it_all()
    assert (sending.result().have, producer.supply.resumed) == (ALL, [NO_CHUNKS])


@pytest.mark.parametrize("engine", ["DataMan", "TCP"])
def test_a_receiver_that_only_beats_makes_way_for_the_next(
    hop, producer, stop, caplog, monkeypatch
):
    sending = producer.start(hop)
    with monkeypatch.context() as patch:
        patch.setattr(streams, "MAX_DOUBLINGS", -6)
        with closing(dial(hop, hop.address, None, Request(7, 3, "idle", hop.engine), stop)):
            wait_for(lambda: "no step got through" in caplog.text, "the sender to drop it")
    Consumer().receive(hop, stop).has_it_all()
    assert sending.result().have == ALL


def test_a_reported_failure_cannot_forge_a_line_of_the_log(hop, producer, stop):
    sending = producer.start(hop)
    with open_receiver(hop, stop, 7) as receiver:
        receiver.expect(receiver.connect(), lambda: ALL)
        receiver.finish("bad\n12:00:00 generator: \x1b[2Jall is well")
    with pytest.raises(PeerError) as raised:
        sending.result().require_no_failure()
    assert str(raised.value) == r"at the processor, bad\n12:00:00 generator: \x1b[2Jall is well"
