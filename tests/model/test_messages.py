import numpy as np
import pytest
from msgspec.structs import replace

from delta.errors import LinkError
from delta.model.channels import Channels
from delta.model.messages import (
    ChunkData,
    End,
    Gap,
    Header,
    MalformedError,
    decode,
    encode,
    expected_chunks,
)
from delta.model.timebase import Span, Timebase

HEADER = Header(
    shot=1,
    source="a.h5",
    channels=Channels.in_a_line(["a", "b"]),
    timebase=Timebase(100.0, 10, [Span(0, 40, 0.0)]),
    dtype="<i2",
)
CHUNK = ChunkData.pack(HEADER, 1, np.arange(20).reshape(2, 10))
END = End.of(HEADER.timebase, [Gap([(1, 2)], "unreadable")])


@pytest.mark.parametrize("message", [HEADER, CHUNK.chunk, END], ids=["header", "chunk", "end"])
def test_a_message_comes_back_as_it_was_sent(message):
    assert decode(encode(message)) == message


def test_a_chunk_is_accepted_only_whole_and_in_its_place():
    received = ChunkData.unpack(HEADER, CHUNK.chunk, CHUNK.payload)
    assert received.samples.tolist() == np.arange(20).reshape(2, 10).tolist()
    damaged = CHUNK.payload.copy()
    damaged[7] ^= 1
    assert ChunkData.unpack(HEADER, CHUNK.chunk, damaged) is None
    assert ChunkData.unpack(HEADER, CHUNK.chunk, CHUNK.payload[:-2]) is None
    moved = replace(CHUNK.chunk, index=2, first_sample=20)
    assert ChunkData.unpack(HEADER, moved, CHUNK.payload) is None


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"channels": Channels([])}, "0 channels"),
        ({"dtype": "O"}, "samples of type 'O'"),
        ({"timebase": Timebase(100.0, 0, [Span(0, 40, 0.0)])}, "a time base without"),
        ({"timebase": Timebase(100.0, 10**9, [Span(0, 10**9, 0.0)])}, "chunks of 4.0 GB"),
        ({"timebase": Timebase(100.0, 1, [Span(0, 10**6, 0.0)])}, "1000000 chunks"),
        ({"timebase": Timebase(100.0, 10, [Span(5, 9, 0.0), Span(0, 9, 1.0)])}, "out of order"),
        ({"parts": {"a": HEADER, "b": HEADER}}, "senders with another number of channels"),
        ({"reference": [1.0]}, "another number of channels"),
    ],
)
def test_a_header_beyond_the_limits(change, phrase):
    with pytest.raises(MalformedError, match=phrase):
        decode(encode(replace(HEADER, **change)))


def test_another_version_is_told_apart_from_damage():
    with pytest.raises(LinkError, match="has format version 3"):
        decode(b'{"type": "something new", "version": 3}')
    with pytest.raises(MalformedError):
        decode(encode(HEADER)[:-1])


def test_the_chunks_that_a_receiver_can_expect():
    assert list(expected_chunks(HEADER, None)) == [0, 1, 2, 3]
    assert list(expected_chunks(HEADER, END)) == [0, 3]
    assert expected_chunks(replace(HEADER, timebase=Timebase.live(100.0, 10, 0.0)), None) is None
    assert END.fits(HEADER.timebase)
    assert not replace(END, n_samples=39).fits(HEADER.timebase)
