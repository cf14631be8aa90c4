"""Sizes from the other end are checked before anything is allocated by them."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from delta.errors import LinkError
from delta.model import messages
from delta.transport.network import control
from tests.support.hops import HEADER

CHANNEL = {"name": "a", "row": 0}


def timebase(chunk_size=10, n_samples=100, fs=1.0, **more):
    spans = [{"first_sample": 0, "n_samples": n_samples, "start_s": 0}]
    return {"timebase": {"fs": fs, "chunk_size": chunk_size, "spans": spans, **more}}


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"channels": {"streamed": [CHANNEL] * 4097}}, "4097 channels"),
        ({"channels": {"streamed": []}}, "0 channels"),
        ({"dtype": "O"}, "of type 'O'"),
        ({"dtype": "<U999999999"}, "of type"),
        (timebase(10**9, 10**9), "chunks of 6.0 GB"),
        (timebase(10**9, 0, is_live=True), "chunks of 6.0 GB"),
        (timebase(1, 10**15), "1000000000000000 chunks"),
        (timebase(0), "time base"),
        (timebase(n_samples=-5), "time base"),
        (timebase(fs=0), "time base"),
    ],
)
def test_a_header_beyond_the_limits(change, phrase):
    with pytest.raises(LinkError, match=phrase):
        messages.decode(msgspec.json.encode(msgspec.to_builtins(HEADER) | change))


@pytest.mark.parametrize(
    "text",
    [
        b'{"type": "resume", "have": [[0, 1000000000000]], "in_hand": []}',
        b'{"type": "ack", "index": -1}',
        b'{"type": "request", "shot": 1, "window": 1000000, "receiver": ""}',
    ],
)
def test_a_control_message_beyond_the_limits(text):
    with pytest.raises(msgspec.ValidationError, match=r"[<>]= "):
        msgspec.json.decode(text, type=control.FromReceiver | control.Request)


@given(st.data())
def test_a_damaged_header_is_read_or_refused_and_never_crashes(data):
    text = bytearray(messages.encode(HEADER))
    text[data.draw(st.integers(0, len(text) - 1))] = data.draw(st.integers(0, 255))
    try:
        header = messages.decode(bytes(text))
    except LinkError:
        return
    assert header.max_chunk_bytes <= messages.MAX_CHUNK_BYTES
