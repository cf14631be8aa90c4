"""Whatever bytes a step holds, they give a usable message or a clear error."""

import json
from contextlib import suppress
from copy import deepcopy

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from delta.analysis.shot_plan import plan_shot
from delta.config.settings import Config
from delta.errors import InputError, LinkError
from delta.model.channels import Channel, Channels
from delta.model.chunkset import NO_CHUNKS
from delta.model.messages import (
    Calibration,
    ChunkData,
    ChunkMeta,
    Compressed,
    End,
    Gap,
    Header,
    decode,
    encode,
)
from delta.model.timebase import Span, Timebase
from delta.sources.joined_header import join_headers
from delta.transport.accounting import ReceiverAccount

SPANS = [Span(0, 512, -0.01), Span(512, 600, 0.5)]
RECORDED = Header(
    identity="seven",
    shot=7,
    source="a.h5",
    channels=Channels([Channel("0101", 0, 0, 1.8, 0.1), Channel("0201", 1)], [Channel("0301", 2)]),
    timebase=Timebase(1e5, 256, SPANS),
    dtype="<i2",
    calibration=Calibration(1e-4, (-0.01, -0.005), [0.1, None], [0.01, 0.01]),
    reference=[1e4, 2e4],
    settings={"chunk_size": 256},
    checksums=["0123456789abcdef", None],
)
LIVE = replace(RECORDED, timebase=replace(Timebase.live(1e5, 256, -0.01), pulses=SPANS))
JOINED = join_headers({"a": RECORDED, "b": RECORDED})
CHUNK = ChunkData.pack(RECORDED, 1, np.ones((2, 256)))
MESSAGES = {
    "recorded": RECORDED,
    "live": LIVE,
    "joined": JOINED,
    "chunk": CHUNK.chunk,
    "compressed": replace(CHUNK.chunk, compressed=Compressed("lz4", CHUNK.chunk.checksum)),
    "end": End.of(RECORDED.timebase, [Gap([(1, 2)], "unreadable")], "stopped"),
}
CONFIG = msgspec.convert(
    {
        "source": {"kind": "live"},
        "stft": {"nfft": 32},
        "analysis": [{"kind": "coherence", "pairs": "vertical"}, {"kind": "cross_correlation"}],
    },
    Config,
)
EXTREMES = [None, True, "", "\0", [], {}, 0, -1, 1, 2**31, 2**63, -(2**63), 10**400]
EXTREMES += [0.5, 5e-324, 1e-300, 1e300, -1e300, 1.7e308]
JSON_VALUES = st.sampled_from(EXTREMES) | st.integers() | st.floats() | st.text(max_size=4)


def paths_in(value, path=()):
    """Yield the path of keys to each value inside a JSON document."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from paths_in(value[key], (*path, key))


def with_value(document, path, value):
    document = parent = deepcopy(document)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return document


def receive(data):
    """Do with a step's bytes what a receiver and the processor do. Only a clear error may come."""
    with suppress(LinkError, InputError):
        match message := decode(data):
            case Header():
                use_header(message)
            case ChunkMeta():
                for header in (RECORDED, LIVE):
                    if chunk_data := ChunkData.unpack(header, message, CHUNK.payload):
                        assert chunk_data.chunk.index == CHUNK.chunk.index
                    header.contradicts(message)
            case End():
                for header in (RECORDED, LIVE):
                    if message.fits(header.timebase):
                        missing = ReceiverAccount(header, message, lambda: NO_CHUNKS).missing
                        assert missing.extent <= message.n_chunks


def use_header(header):
    assert decode(encode(header)).is_same_source(header)
    RECORDED.describe_difference(header)
    ReceiverAccount(header, None, lambda: NO_CHUNKS).resume()
    ChunkData.unpack(header, CHUNK.chunk, CHUNK.payload)
    header.absent_rows(header.parts)
    timebase = header.timebase
    for index in (0, max(timebase.n_chunks - 1, 0)):
        span = timebase.chunk(index)
        assert 0 <= span.first_sample < 2**63
        assert np.isfinite(span.end_s(timebase.fs))
    plan_shot(CONFIG, header).result_bytes()


@pytest.mark.parametrize("message", MESSAGES.values(), ids=MESSAGES)
def test_the_unchanged_messages_are_accepted(message):
    assert decode(encode(message)) == message
    if isinstance(message, Header):
        use_header(message)


@given(st.binary() | st.text().map(str.encode) | st.just(b"[" * 10**5))
def test_random_bytes_are_refused(data):
    with pytest.raises(LinkError):
        decode(data)


@given(st.sampled_from(list(MESSAGES.values())), st.data())
def test_damaged_bytes(message, data):
    encoded = encode(message)
    start = data.draw(st.integers(0, len(encoded)))
    stop = start + data.draw(st.integers(0, 3))
    receive(encoded[:start] + data.draw(st.binary(max_size=3)) + encoded[stop:])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["recorded", "live", "chunk", "compressed", "end"])
def test_each_field_with_each_extreme_value(name):
    document = json.loads(encode(MESSAGES[name]))
    for path in paths_in(document):
        for value in EXTREMES:
            receive(json.dumps(with_value(document, path, value)).encode())


@pytest.mark.slow
@settings(max_examples=400)
@given(st.sampled_from(list(MESSAGES.values())), st.data())
def test_several_fields_with_any_values(message, data):
    document = json.loads(encode(message))
    for _ in range(data.draw(st.integers(1, 3))):
        path = data.draw(st.sampled_from(list(paths_in(document))))
        document = with_value(document, path, data.draw(JSON_VALUES))
    receive(json.dumps(document).encode())
