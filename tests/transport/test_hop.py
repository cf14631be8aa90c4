"""Both ends of one hop in this process, over real ADIOS2 engines."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import adios2
import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from delta.channels import Channels
from delta.config.settings import Hop
from delta.errors import InputError, LinkError, StoppedError
from delta.messages import Chunk, Header
from delta.stop import Stop
from delta.timebase import Span, Timebase
from delta.transport import Ack, control, open_receiver, open_sender
from tests.support.parts import need_engine
from tests.support.processes import free_port, wait_for

SAMPLES = np.random.default_rng(0).integers(-30_000, 30_000, (3, 2050)).astype("<i2")
HEADER = Header(
    shot=7,
    source="a.npz",
    channels=Channels.in_a_line(["a", "b", "c"]),
    timebase=Timebase(1e3, 100, [Span(0, 2050, 0.0)]),
    dtype="<i2",
)
CHUNKS = [Chunk(i, s.first_sample, s.n_samples) for i, s in enumerate(HEADER.timebase.chunks())]

every_engine = pytest.mark.parametrize("engine", ["DataMan", "BP5", "BP4"])
dataman = pytest.mark.parametrize("engine", ["DataMan"])


@pytest.fixture
def hop(engine, tmp_path):
    need_engine(engine)
    return Hop("transport", engine, "127.0.0.1", free_port(), tmp_path / "stream.bp")


class Producer:
    """The sending end, in a thread."""

    def __init__(self, hop, pool):
        self._hop, self._pool = hop, pool
        self.stop, self.acks, self.sender = Stop(), [], None

    def start(self, header=HEADER, chunks=CHUNKS, reason=None):
        return self._pool.submit(self._send, header, chunks, reason)

    def _send(self, header, chunks, reason):
        with open_sender(self._hop, self.stop, 7, self.acks.append) as sender:
            self.sender = sender
            sender.connect()
            sender.send(header)
            for chunk in chunks:
                # Not contiguous, which ADIOS2 would garble.
                sender.send(chunk, SAMPLES[:, chunk.first_sample :][:, : chunk.n_samples])
            sender.finish(reason)


@pytest.fixture
def producer(hop):
    with ThreadPoolExecutor(1) as pool:
        made = Producer(hop, pool)
        yield made
        made.stop.trip(StoppedError(15))
    made.stop.close()


def receive_all(hop, stop, shot=7):
    with open_receiver(hop, stop, shot) as receiver:
        header, parts = receiver.connect(window=3), []
        for chunk, samples in receiver.chunks():
            parts.append(samples.copy())
            receiver.ack(Ack(chunk.index))
        receiver.finish()
    return header, np.hstack(parts), receiver.end


@every_engine
def test_every_chunk_arrives_whole_and_is_acked(hop, producer, stop):
    sending = producer.start()
    header, samples, end = receive_all(hop, stop)
    sending.result()
    assert (header, end.n_chunks, end.reason) == (HEADER, 21, None)
    np.testing.assert_array_equal(samples, SAMPLES)
    assert [ack.index for ack in producer.acks] == list(range(21))


@every_engine
def test_an_early_end_gives_its_reason(hop, producer, stop):
    sending = producer.start(chunks=CHUNKS[:4], reason="the disk broke")
    with pytest.raises(LinkError, match="the sender stopped: the disk broke"):
        receive_all(hop, stop)
    sending.result()
    assert [ack.index for ack in producer.acks] == [0, 1, 2, 3]


@every_engine
@pytest.mark.parametrize("sent", [[0, 1, 3], [0, 1, 1], [0, 1]], ids=["gap", "double", "short"])
def test_a_chunk_out_of_turn_is_noticed(hop, producer, stop, sent):
    producer.start(chunks=[CHUNKS[i] for i in sent])
    with pytest.raises(LinkError, match=r"index=2.* was due"):
        receive_all(hop, stop)


@every_engine
def test_a_newer_stream_is_refused(hop, producer, stop):
    producer.start(header=replace(HEADER, version=99))
    with pytest.raises(LinkError, match="format version 99"):
        receive_all(hop, stop)


@dataman
def test_the_sender_is_never_more_than_a_window_ahead(hop, producer, stop):
    sending = producer.start()
    with open_receiver(hop, stop, 7) as receiver:
        receiver.connect(window=3)
        chunks = receiver.chunks()
        held = [next(chunks)[0].index for _ in range(3)]
        for n_acked in range(18):
            stop.wait(seconds=0.02)  # time enough to overrun, if it could
            assert producer.sender.n_sent == n_acked + 3
            receiver.ack(Ack(held.pop(n_acked % 3)))  # in any order
            held.append(next(chunks)[0].index)
        assert next(chunks, None) is None
        assert not sending.done()
        for index in held:
            receiver.ack(Ack(index))
        receiver.finish()
    sending.result()


@dataman
def test_strangers_are_turned_away_and_disturb_nothing(hop, producer, stop):
    sending = producer.start()
    wait_for(lambda: producer.sender, "the sender to listen")
    for junk in (b"", b"GET / HTTP/1.1\r\n\r\n", b"\0\0\0\2{}"):
        with socket.create_connection((hop.address, hop.port)) as stranger:
            stranger.sendall(junk)
    with pytest.raises(InputError, match="shot 8 was asked for, and it has 7"):
        receive_all(hop, stop, shot=8)
    with pytest.raises(InputError, match="stream version 2 was asked for"):
        control.dial(hop, control.Hello(2, 7, 1), stop)
    np.testing.assert_array_equal(receive_all(hop, stop)[1], SAMPLES)
    sending.result()


@dataman
def test_each_end_hears_why_the_other_stopped(hop, producer, stop):
    sending = producer.start()
    with pytest.raises(InputError), open_receiver(hop, stop, 7) as receiver:  # noqa: PT012
        receiver.connect(window=3)
        raise InputError("no such channel")
    with pytest.raises(LinkError, match="the receiver stopped: no such channel"):
        sending.result()


@dataman
def test_a_port_in_use_is_refused(hop, stop):
    for port in (hop.port, hop.data_port):
        with (
            socket.create_server((hop.address, port)),
            pytest.raises(InputError, match="another Port"),
        ):
            open_sender(hop, stop, 7)


@every_engine
def test_a_waiting_receiver_can_be_stopped(hop):
    with closing(Stop()) as stop, open_receiver(hop, stop, 7) as receiver:
        timer = threading.Timer(0.2, stop.trip, [StoppedError(2)])
        timer.start()
        with pytest.raises(StoppedError):
            receiver.connect(window=1)
        timer.join()


@pytest.mark.parametrize("engine", ["BP5", "BP4"])
def test_a_stream_file_is_plain_adios2_and_is_not_overwritten(hop, producer, stop):
    producer.start().result()
    with pytest.raises(InputError, match="holds an earlier stream"):
        open_sender(hop, stop, 7)
    with adios2.FileReader(str(hop.file)) as file:
        message = file.read("message", start=[0], count=[16], step_selection=[1, 1])
        payload = file.read("payload", start=[0], count=[600], step_selection=[0, 1])
    assert msgspec.json.encode(CHUNKS[0]).startswith(message.tobytes())
    np.testing.assert_array_equal(payload.view("<i2").reshape(3, 100), SAMPLES[:, :100])
    with pytest.raises(InputError, match="shot 8 was asked for"):
        receive_all(hop, stop, shot=8)
