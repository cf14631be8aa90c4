"""When a source's samples were taken, and how they are cut into chunks."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from math import ceil

from msgspec import Struct

from delta.errors import InputError


class Span(Struct, frozen=True):
    """Consecutive samples with no gap in the recording."""

    first_sample: int
    n_samples: int
    start_s: float

    def between(self, from_s: float, to_s: float, fs: float) -> "Span":
        """The part with from_s <= t < to_s, which may be empty."""

        def sample_at(t: float) -> int:
            # The allowance keeps a time that falls on a sample from rounding past it.
            return ceil(min(max((t - self.start_s) * fs - 1e-3, 0), self.n_samples))

        first, stop = sample_at(from_s), sample_at(to_s)
        return Span(self.first_sample + first, max(stop - first, 0), self.start_s + first / fs)

    def end_s(self, fs: float) -> float:
        return self.start_s + self.n_samples / fs


def first_samples(spans: list[Span], n_samples: int) -> list[Span]:
    """The spans, as far as they take to hold so many."""
    before = accumulate((span.n_samples for span in spans), initial=0)
    return [
        Span(span.first_sample, min(span.n_samples, n_samples - count), span.start_s)
        for span, count in zip(spans, before, strict=False)
        if count < n_samples
    ]


class Timebase(Struct, frozen=True, dict=True):
    fs: float
    chunk_size: int
    spans: list[Span]
    # A live recording's spans are as long as is known so far.
    is_live: bool = False
    # Of a live recording with pauses: its spans, should it go on. All are of whole chunks.
    pulses: list[Span] = []

    @classmethod
    def live(cls, fs: float, chunk_size: int, start_s: float) -> "Timebase":
        return cls(fs, chunk_size, [Span(0, 0, start_s)], is_live=True)

    def with_length(self, n_samples: int) -> "Timebase":
        *earlier, last = first_samples(self.pulses, n_samples) or self.spans[:1]
        last = Span(last.first_sample, n_samples - last.first_sample, last.start_s)
        return Timebase(self.fs, self.chunk_size, [*earlier, last], True, self.pulses)

    def first_chunks(self, count: int | None) -> "Timebase":
        if count is None or count >= self.n_chunks:
            return self
        n_samples = sum(self.chunk(index).n_samples for index in range(count))
        return Timebase(self.fs, self.chunk_size, first_samples(self.spans, n_samples))

    @property
    def is_sound(self) -> bool:
        shortest = min((span.n_samples for span in self.spans), default=-1)
        return shortest >= (not self.is_live) and self.fs > 0 and self.chunk_size > 0

    @property
    def n_samples(self) -> int:
        return sum(span.n_samples for span in self.spans)

    @property
    def n_chunks(self) -> int:
        return self._chunks_before[-1]

    @property
    def longest_chunk(self) -> int:
        if self.is_live:
            return self.chunk_size
        return min(self.chunk_size, max(span.n_samples for span in self.spans))

    def chunk(self, index: int) -> Span:
        """No chunk crosses a gap, so each span's last may be short. A live one runs on."""
        if self.is_live and index >= self.n_chunks:
            return self.with_length((index + 1) * self.chunk_size).chunk(index)
        number = min(bisect_right(self._chunks_before, index), len(self.spans)) - 1
        span, offset = self.spans[number], (index - self._chunks_before[number]) * self.chunk_size
        left = span.n_samples - offset
        n_samples = left if 0 < left < self.chunk_size else self.chunk_size
        return Span(span.first_sample + offset, n_samples, span.start_s + offset / self.fs)

    def offset(self, index: int) -> int:
        """The samples before a chunk, since the recording's start or its latest gap."""
        if self.is_live and index >= self.n_chunks:
            return self.with_length((index + 1) * self.chunk_size).offset(index)
        number = min(bisect_right(self._chunks_before, index), len(self.spans)) - 1
        return (index - self._chunks_before[number]) * self.chunk_size

    def around(self, index: int, reach: int) -> range:
        """The chunks up to `reach` away from one, with no gap between."""
        first = index - min(reach, self.offset(index) // self.chunk_size)
        last = index + reach if self.is_live else min(index + reach, self.n_chunks - 1)
        stop = next((i for i in range(index + 1, last + 1) if not self.offset(i)), last + 1)
        return range(first, stop)

    def margin(self, wanted: int) -> int:
        """No more of one than a chunk can have beside it."""
        longest = max(span.n_samples for span in self.spans)
        return (
            wanted
            if self.is_live
            else min(wanted, (longest - 1) // self.chunk_size * self.chunk_size)
        )

    def chunks(self) -> Iterator[Span]:
        return map(self.chunk, range(self.n_chunks))

    def has_chunk(self, index: int, first_sample: int, n_samples: int) -> bool:
        span = self.chunk(index)
        if self.is_live:
            return first_sample == span.first_sample and 0 < n_samples <= self.chunk_size
        is_as_due = (first_sample, n_samples) == (span.first_sample, span.n_samples)
        return index < self.n_chunks and is_as_due

    def centres(self) -> list[float]:
        return [chunk.start_s + chunk.n_samples / (2 * self.fs) for chunk in self.chunks()]

    def between(self, window_s: tuple[float, float] | None, key: str) -> "Timebase":
        if window_s is None:
            return self
        parts = [span.between(*window_s, self.fs) for span in self.spans]
        if not any(part.n_samples for part in parts):
            raise self.nothing_in(window_s, key)
        return Timebase(self.fs, self.chunk_size, [part for part in parts if part.n_samples])

    def nothing_in(self, window_s: tuple[float, float], key: str) -> InputError:
        return InputError(
            f"{key} {list(window_s)} holds no samples: choose recorded times between "
            f"{self.spans[0].start_s:g} and {self.spans[-1].end_s(self.fs):g} s"
        )

    @cached_property
    def _chunks_before(self) -> list[int]:
        """Each span, and then the end."""
        counts = (-(-span.n_samples // self.chunk_size) for span in self.spans)
        return list(accumulate(counts, initial=0))
