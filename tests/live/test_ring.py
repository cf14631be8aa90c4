"""The shared memory of a live stream."""

import ctypes

import pytest

from delta.live.ring import TEXT_FIELD_BYTES, Ring, RingState, encode_text_field
from delta.runtime.machine import PAGE_BYTES, anonymous_memory
from tests.support.live import CHUNK_BYTES, CHUNK_SIZE, HEADER, SAMPLES, Producer


def test_a_second_mapping_shares_the_state_and_the_samples():
    with anonymous_memory() as file:
        producer = Producer(file, n_slots=4)
        ring = Ring(file.fileno())
    producer.write(20)
    ring.state.n_released = 1
    assert ring.state.samples_written == 20
    assert producer.state.n_released == 1
    assert ring.slots(HEADER)[1].tolist() == SAMPLES[:, 10:20].tolist()


def test_the_slots_are_whole_chunks_and_do_not_overlap_the_state():
    with anonymous_memory() as file:
        file.truncate(PAGE_BYTES + 4 * CHUNK_BYTES - 1)
        ring = Ring(file.fileno())
    slots = ring.slots(HEADER)
    assert slots.shape == (3, 2, CHUNK_SIZE)
    before = bytes(ring.state)
    slots[...] = -1
    assert bytes(ring.state) == before
    assert ctypes.sizeof(RingState) <= 4096, "the state must fit the smallest page of any machine"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\0b", "a b"),
        ("a\udc80b", "a?b"),
        ("a" * 5000, "a" * (TEXT_FIELD_BYTES - 1)),
        ("é" * 5000, "é" * (TEXT_FIELD_BYTES // 2 - 1)),
    ],
    ids=["NUL", "surrogate", "too long", "cut inside a character"],
)
def test_any_text_can_be_read_back_from_a_field(text, expected):
    state = RingState()
    state.close_reason = encode_text_field(text)
    assert state.close_reason.decode() == expected
