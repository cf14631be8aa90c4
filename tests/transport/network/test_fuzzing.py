"""Wild bytes and wild messages at both ends of a control connection, before and after admission.

Each case ends with the fuzzer closing its half of the connection. A hang would reach TIMEOUT_S, and
pytest fails a test in which any thread ends with a traceback.
"""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from delta.errors import DeltaError, InputError
from delta.model.messages import STREAM_VERSION
from delta.runtime.stop import Stop
from delta.transport.accounting import Resume
from delta.transport.network import control
from delta.transport.network.connect import NotDeltaError, ask_offer, dial
from delta.transport.network.link import Link
from delta.transport.network.listener import Listener
from delta.transport.wire import Wire
from tests.support.control import (
    SECRET,
    connect_to,
    framed,
    greet,
    posing_as_sender,
    read_to_end,
)
from tests.support.hops import ALL, Consumer, with_settings
from tests.support.processes import TIMEOUT_S

REQUEST = control.Request(7, 3, "fuzzer")
FROM_RECEIVER = [
    control.StreamsReady(),
    control.Taken(),
    Resume([(0, 3)], [(4, 5)], 2),
    control.Ack(5),
    control.Done([(0, 3)], "a failure"),
]
FROM_SENDER = [control.Streams(1, 6000), control.Contact("text"), control.Sent("0"), control.Bye()]
FROM_EITHER = [
    control.Heartbeat(1.0),
    control.Echo(1.0),
    *(control.Abort("why", kind) for kind in ("away", "gone", "refused", "busy", "again")),
]
IN_HANDSHAKE = [
    control.Hello(STREAM_VERSION),
    control.Hello(STREAM_VERSION, has_secret=True),
    REQUEST,
    control.Inquiry(),
    control.Join("token", 0),
    control.Offer(7, "DataMan"),
    control.Welcome(),
    control.Welcome(bytes(32)),
]
WILD_NUMBERS = [0, -1, 1, 2, 2048, 499_999, 500_000, 2**63, 10**400, 0.5, 5e-324, 1e308, -1e308]
WILD_VALUES = [
    *WILD_NUMBERS,
    *(None, True, float("nan"), "", "a\nb\x1b[2J", "\ud800", "x" * 3000, "x" * 20_000, {}, []),
    *([[9, 2]], [[0, 499_999]], [[-1, 0]], [[0]], [[0, 1]] * 1000),
]


@st.composite
def wild_messages(draw, examples):
    """Return one of the messages as a frame, with some of its fields wild or left out."""
    fields = msgspec.to_builtins(draw(st.sampled_from(examples)))
    for name in draw(st.lists(st.sampled_from(sorted(fields)), max_size=2, unique=True)):
        fields[name] = draw(st.sampled_from([*WILD_VALUES, ...]))
    return framed(json.dumps({k: v for k, v in fields.items() if v is not ...}).encode())


@st.composite
def wild_bytes(draw):
    """Return a few messages in any order, among them damaged ones, and perhaps cut short."""
    messages = wild_messages(IN_HANDSHAKE + FROM_RECEIVER + FROM_SENDER + FROM_EITHER)
    junk = st.binary(max_size=40) | st.sampled_from([b"[" * 4000, b'{"type":"\xff"}'])
    tls_records = junk.map(lambda data: b"\x16\x03\x03" + len(data).to_bytes(2) + data)
    parts = st.one_of(messages, messages, junk.map(framed), junk, tls_records)
    data = b"".join(draw(st.lists(parts, min_size=1, max_size=4)))
    return data[: draw(st.none() | st.integers(0, len(data)))]


# The fuzzer begins at once, after its hello, or after it has proved the secret.
stages = st.sampled_from(["at once", "after hello", "authenticated"])


@pytest.fixture(params=[None, SECRET], ids=["plain", "tls"])
def secret(request, monkeypatch):
    if request.param:
        monkeypatch.setenv("DELTA_SECRET", request.param)
    return request.param


def send_and_leave(wire, connection, data):
    with suppress(OSError):  # The other end may hang up at the first bad byte.
        wire._write(data)
        connection.shutdown(socket.SHUT_WR)
    read_to_end(connection)


def fuzz_handshake(connection, role, secret, stage, data):
    wire = Wire(connection)
    if stage == "after hello":
        wire.send(control.Hello(STREAM_VERSION, has_secret=bool(secret)))
    elif stage == "authenticated":
        with closing(Stop()) as stop:
            wire = greet(connection, role, secret, stop)
    send_and_leave(wire, connection, data)


def assert_is_one_line(text):
    assert text.isprintable()
    assert len(text) < 2 * control.MAX_SHOWN_CHARACTERS


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["DataMan", "TCP"])
def test_no_client_disturbs_a_run(hop, producer, stop, secret, caplog):
    @settings(max_examples=200)
    @given(stages, wild_bytes())
    def fuzz(stage, data):
        with connect_to(hop) as connection:
            fuzz_handshake(connection, "receiver", secret, stage, data)

    hop = with_settings(hop, dead_after_s=TIMEOUT_S)
    sending = producer.start(hop)
    Consumer().receive(hop, stop, after_chunk=lambda index: index == 5 and fuzz()).has_it_all()
    assert (sending.result().have, len(producer.supply.resumed)) == (ALL, 1)
    assert "turned away" in caplog.text
    for message in caplog.messages:
        assert_is_one_line(message)


@pytest.mark.slow
def test_a_listener_without_a_receiver_goes_on_answering(hop, stop, secret):
    @given(wild_messages([REQUEST]), wild_bytes())
    def fuzz(request, data):
        with connect_to(hop) as connection:
            fuzz_handshake(connection, "receiver", secret, "authenticated", request + data)
        assert ask_offer(hop, stop) == control.Offer(7, hop.engine, is_busy=False)

    with closing(Listener(hop, 7)):
        fuzz()


@pytest.mark.slow
def test_a_receiver_names_whatever_answers_in_place_of_a_sender(hop, producer, stop, secret):
    @settings(max_examples=200)
    @given(stages, wild_messages(IN_HANDSHAKE + FROM_EITHER) | wild_bytes(), st.booleans())
    def fuzz(stage, data, is_inquiry):
        def answer(connection, _stop):
            fuzz_handshake(connection, "sender", secret, stage, data)

        with posing_as_sender(hop, producer.pool, answer):
            try:
                if is_inquiry:
                    believed = ask_offer(hop, stop)
                elif believed := dial(hop, hop.address, secret and secret.encode(), REQUEST, stop):
                    believed.close()
            except (InputError, NotDeltaError) as error:
                assert_is_one_line(str(error))
            else:
                assert not (believed and secret and stage != "authenticated")

    hop = with_settings(hop, dead_after_s=TIMEOUT_S)
    fuzz()


@pytest.mark.slow
@pytest.mark.parametrize("role", ["sender", "receiver"])
def test_a_link_ends_with_a_clear_error(stop, secret, role):
    peer, expected, examples = {
        "sender": ("receiver", control.FromReceiver, FROM_RECEIVER),
        "receiver": ("sender", control.FromSender, FROM_SENDER),
    }[role]

    @given(st.lists(wild_messages(examples + FROM_EITHER), max_size=4), wild_bytes(), st.booleans())
    def fuzz(messages, data, bypasses_tls):
        near, far = socket.socketpair()
        with near, far:
            far.settimeout(TIMEOUT_S)
            greeting = pool.submit(greet, far, peer, secret, stop)
            wire = greet(near, role, secret, stop)
            far_wire = greeting.result()
            with closing(Link(wire, None, peer, expected, TIMEOUT_S)) as link:
                far_wire = Wire(far) if bypasses_tls else far_wire
                send_and_leave(far_wire, far, b"".join(messages) + data)
                assert isinstance(link.lost.reason, DeltaError)
                assert_is_one_line(str(link.lost.reason))
                assert link.round_trip_s > 0
                assert not (secret and bypasses_tls and link.read())

    with ThreadPoolExecutor(1) as pool:
        fuzz()


def in_any_order(examples):
    """Return well-formed messages in any order, of which one may have wild values."""
    valid = st.sampled_from([framed(msgspec.json.encode(message)) for message in examples])
    return st.tuples(st.lists(valid, max_size=4), wild_messages(examples)).map(
        lambda parts: b"".join([*parts[0], parts[1]])
    )


@pytest.mark.slow
def test_a_sender_outlasts_receivers_that_speak_before_the_streams_are_open(hop, producer, stop):
    # `Done` is left out, because a receiver that says so has the right to end the stream.
    @settings(max_examples=6)
    @given(in_any_order(FROM_RECEIVER[:-1]))
    def fuzz(data):
        with connect_to(hop) as connection:
            wire = greet(connection, "receiver", None, stop)
            wire.send(REQUEST)
            wire.receive(control.Welcome, stop, TIMEOUT_S)
            while not isinstance(
                wire.receive(control.FromSender, stop, TIMEOUT_S), control.Streams
            ):
                pass
            send_and_leave(wire, connection, data)
        assert not sending.done()

    hop = with_settings(hop, dead_after_s=TIMEOUT_S)
    sending = producer.start(hop)
    fuzz()
    Consumer().receive(hop, stop).has_it_all()
    assert sending.result().have == ALL


@pytest.mark.slow
@pytest.mark.parametrize("end", ["sender", "receiver"])
@pytest.mark.parametrize("engine", ["DataMan", "TCP"])
def test_a_run_survives_wild_messages_in_its_midst(hop, producer, stop, monkeypatch, end):
    """One real end sends them among its own, and the run must still arrive whole."""
    peer, examples = {
        "sender": ("receiver", FROM_SENDER[:-1]),
        "receiver": ("sender", FROM_RECEIVER[:-1]),
    }[end]
    links = {}
    start_link = Link.__init__

    def note_link(link, wire, cipher, other, *arguments):
        start_link(link, wire, cipher, other, *arguments)
        links[other] = link

    @settings(max_examples=2)
    @given(st.lists(in_any_order(examples), min_size=2, max_size=2))
    def fuzz(bursts):
        def strike(index):
            if index in (3, 12) and bursts:
                wire = links[peer]._wire
                with wire._send_lock, suppress(OSError):
                    wire._write(bursts.pop())

        sending = producer.start(hop)
        Consumer().receive(hop, stop, after_chunk=strike).has_it_all()
        assert sending.result().have == ALL

    monkeypatch.setattr(Link, "__init__", note_link)
    monkeypatch.setenv("DELTA_SECRET", SECRET)
    hop = with_settings(hop, window_mb=0)
    fuzz()
