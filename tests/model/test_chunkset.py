from hypothesis import given
from hypothesis import strategies as st

from delta.model.chunkset import ChunkSet

numbers = st.sets(st.integers(0, 150))


@given(numbers, numbers)
def test_it_behaves_as_a_set(a, b):
    x, y = ChunkSet.of(*a), ChunkSet.of(*b)
    assert (list(x), len(x), bool(x)) == (sorted(a), len(a), bool(a))
    assert (set(x | y), set(x & y), set(x - y)) == (a | b, a & b, a - b)
    assert {n for n in range(200) if n in x} == a
    assert (x.first, x.extent) == (min(a, default=-1), max(a, default=-1) + 1)
    assert ChunkSet.from_ranges(y.ranges() + x.ranges()) == x | y


def test_in_words():
    assert str(ChunkSet.of(7)) == "chunk 7"
    assert str(ChunkSet.of(0, 1, 2, 3, 7)) == "chunks 0-3, 7"
    assert ChunkSet.of(0, 2, 4).in_words(2) == "chunks 0, 2, ..."
