"""The memory that a receiver borrows for a chunk, and the workers read."""

from contextlib import closing

import numpy as np
import pytest

from delta.processor.arena import Arena


@pytest.fixture
def arena():
    with closing(Arena()) as arena:
        yield arena


def test_a_region_is_lent_again_only_once_no_view_of_it_is_left(arena):
    first = arena.lend(5000)
    region = arena.find(first.view("i2"))
    view = first.view("i2").reshape(2, -1)[:, :7]
    del first
    second = arena.lend(5000)
    assert arena.find(second[:]) != region
    del view
    assert arena.find(arena.lend(5000)[:]) == region


def test_samples_are_copied_only_from_elsewhere(arena):
    samples = np.arange(600.0).reshape(3, -1)
    held = arena.hold(samples)
    assert arena.hold(held) is held
    np.testing.assert_array_equal(arena.read(arena.find(held)).view(float), samples.ravel())
    assert arena.find(samples) is arena.find(held[1:]) is arena.find(held.T) is None


def test_the_next_shot_does_not_get_what_is_still_lent(arena):
    kept = arena.hold(np.ones(5000, np.uint8))
    arena.rewind()
    arena.read(arena.allocate(5000))[:] = arena.lend(5000)[:] = 0
    assert kept.all()
