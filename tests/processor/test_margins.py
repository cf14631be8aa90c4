"""Whatever the order, the holes and the restarts: right margins, and no deadlock."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from delta.model.chunkset import NO_CHUNKS, ChunkSet
from delta.model.messages import ChunkData, ChunkMeta
from delta.model.timebase import Span, Timebase
from delta.processor.margins import MarginBuffer

SIZE, WINDOW = 10, 3
PULSED = Timebase(1.0, SIZE, [Span(0, 253, 0.0), Span(253, 400, 1000.0)])
LIVE = Timebase.live(1.0, SIZE, 0.0)


class Stream:
    """A sender that forgets what is acked, and a processor that may be killed."""

    def __init__(self, timebase, margin, lost=()):
        self.timebase, self.margin, self.lost = timebase, margin, set(lost)
        self.whole = timebase.with_length(444) if timebase.is_live else timebase
        self.acked, self.settled, self.padded_chunks = set(), NO_CHUNKS, {}

    def attempt(self, random, first=(), n_steps=10**6):
        buffer = MarginBuffer(self.timebase, self.margin, self.settled, self.acked.add)
        due = [i for i in range(self.whole.n_chunks) if i not in buffer.have and i not in self.lost]
        due = [i for i in due if i not in self.acked]
        due.sort(key=lambda i: i not in first)
        sent, working, has_ended = set(), [], False
        for _ in range(n_steps):
            has_room = len(sent - self.acked) < WINDOW + buffer.max_waiting
            if working and (has_ended or not has_room or random.random() < 0.5):
                padded = working.pop(random.randrange(len(working)))
                assert self.padded_chunks.setdefault(padded.chunk.index, padded) is padded
                self.settled |= ChunkSet.of(padded.chunk.index)
                buffer.settle(padded.chunk.index)
            elif has_ended:
                assert sent <= self.acked
                return
            else:
                assert has_room, "deadlock"
                has_ended = not due
                sent |= set(due[:1])
                working += (
                    buffer.put(self.chunk_data(due.pop(0)))
                    if due
                    else buffer.finish(self.whole.n_chunks)
                )

    def chunk_data(self, index):
        span = self.whole.chunk(index)
        numbers = span.first_sample + np.arange(span.n_samples)
        return ChunkData(ChunkMeta(index, span.first_sample, span.n_samples), numbers[None])

    def check(self):
        assert set(self.padded_chunks) == set(range(self.whole.n_chunks)) - self.lost
        for index, padded in self.padded_chunks.items():
            first, stop = (
                padded.chunk.first_sample,
                padded.chunk.first_sample + padded.chunk.n_samples,
            )
            span = [s for s in self.whole.spans if s.first_sample <= first][-1]
            start = max(first - self.margin, span.first_sample)
            end = min(stop + self.margin, span.first_sample + span.n_samples)
            holes = [self.whole.chunk(i) for i in self.lost]
            holes = [
                h for h in holes if h.first_sample < end and start < h.first_sample + h.n_samples
            ]
            start = max(
                [start, *(h.first_sample + h.n_samples for h in holes if h.first_sample < first)]
            )
            end = min([end, *(h.first_sample for h in holes if h.first_sample > first)])
            assert np.hstack(padded.pieces)[0].tolist() == list(range(start, end)), index
            assert (padded.n_before, bool(padded.missing_neighbours)) == (
                first - start,
                bool(holes),
            )


timebases, margins = st.sampled_from([PULSED, LIVE]), st.sampled_from([0, 3, 10, 11, 37])


@pytest.mark.slow
@settings(max_examples=100)
@given(
    timebases, margins, st.lists(st.integers(0, 60), max_size=4), st.randoms(use_true_random=False)
)
def test_after_any_kill_the_sender_still_has_the_margins(timebase, margin, lives, random):
    stream = Stream(timebase, margin)
    for n_steps in [*lives, 10**6]:
        stream.attempt(random, n_steps=n_steps)
    stream.check()


@given(
    timebases, margins, st.integers(0, 40), st.integers(1, 30), st.randoms(use_true_random=False)
)
@pytest.mark.slow
def test_what_a_spool_had_left_may_come_first(timebase, margin, start, count, random):
    stream = Stream(timebase, margin)
    stream.attempt(random, first=range(start, start + count))
    stream.check()


@given(
    timebases, margins, st.sets(st.integers(0, 44), max_size=20), st.randoms(use_true_random=False)
)
@pytest.mark.slow
def test_chunks_that_never_come_are_gaps(timebase, margin, lost, random):
    stream = Stream(timebase, margin, lost)
    stream.attempt(random)
    stream.check()
