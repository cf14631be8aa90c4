import pytest

from delta.errors import InputError
from delta.model.timebase import Span, Timebase

# 25 samples from 0 s, a pause, and 20 samples from 1 s.
PAUSED = Timebase(100.0, 10, [Span(0, 25, 0.0), Span(25, 20, 1.0)])


def test_no_chunk_crosses_a_pause():
    assert list(PAUSED.chunks()) == [
        Span(0, 10, 0.0),
        Span(10, 10, 0.1),
        Span(20, 5, 0.2),
        Span(25, 10, 1.0),
        Span(35, 10, 1.1),
    ]
    assert PAUSED.centres() == pytest.approx([0.05, 0.15, 0.225, 1.05, 1.15])
    assert [PAUSED.around(index, 1) for index in (0, 2, 3)] == [range(2), range(1, 3), range(3, 5)]


def test_only_its_own_chunks_belong_to_a_stream():
    assert PAUSED.has_chunk(2, 20, 5)
    assert not PAUSED.has_chunk(2, 20, 10)
    assert not PAUSED.has_chunk(5, 45, 10)


def test_the_first_chunks():
    assert list(PAUSED.first_chunks(4).chunks()) == list(PAUSED.chunks())[:4]
    assert PAUSED.first_chunks(99) == PAUSED


def test_a_window_includes_its_start_but_not_its_end():
    spans = PAUSED.between((0.07, 1.03), "time_s").spans
    assert [(span.first_sample, span.n_samples) for span in spans] == [(7, 18), (25, 3)]
    with pytest.raises(InputError, match=r"time_s \[0.5, 0.9\] holds no samples.* 0 and 1.2 s"):
        PAUSED.between((0.5, 0.9), "time_s")


def test_a_live_time_base_has_chunks_beyond_its_end():
    live = Timebase.live(100.0, 10, 2.0)
    assert (live.n_chunks, live.chunk(3)) == (0, Span(30, 10, 2.3))
    assert live.has_chunk(3, 30, 4)
    assert live.with_length(34).chunk(3) == Span(30, 4, 2.3)
