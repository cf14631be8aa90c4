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


class Timebase(Struct, frozen=True, dict=True):
    fs: float
    chunk_size: int
    spans: list[Span]
    # A live recording has one span, which is as long as is known so far.
    is_live: bool = False

    @classmethod
    def live(cls, fs: float, chunk_size: int, start_s: float) -> "Timebase":
        return cls(fs, chunk_size, [Span(0, 0, start_s)], is_live=True)

    def with_length(self, n_samples: int) -> "Timebase":
        return Timebase(self.fs, self.chunk_size, [Span(0, n_samples, self.spans[0].start_s)], True)

    @property
    def is_sound(self) -> bool:
        if self.is_live:
            has_samples = len(self.spans) == 1 and self.n_samples >= 0
        else:
            has_samples = min((span.n_samples for span in self.spans), default=0) > 0
        return has_samples and self.fs > 0 and self.chunk_size > 0

    @property
    def n_samples(self) -> int:
        return sum(span.n_samples for span in self.spans)

    @property
    def n_chunks(self) -> int:
        return self._first_chunks[-1]

    @property
    def longest_chunk(self) -> int:
        if self.is_live:
            return self.chunk_size
        return min(self.chunk_size, max(span.n_samples for span in self.spans))

    def chunk(self, index: int) -> Span:
        """No chunk crosses a gap, so each span's last may be short. A live one runs on."""
        number = min(bisect_right(self._first_chunks, index), len(self.spans)) - 1
        span, offset = self.spans[number], (index - self._first_chunks[number]) * self.chunk_size
        left = span.n_samples - offset
        n_samples = left if 0 < left < self.chunk_size else self.chunk_size
        return Span(span.first_sample + offset, n_samples, span.start_s + offset / self.fs)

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
            raise InputError(
                f"{key} {list(window_s)} holds no samples: choose recorded times between "
                f"{self.spans[0].start_s:g} and {self.spans[-1].end_s(self.fs):g} s"
            )
        return Timebase(self.fs, self.chunk_size, [part for part in parts if part.n_samples])

    @cached_property
    def _first_chunks(self) -> list[int]:
        """Of each span, and then the count of all."""
        counts = (-(-span.n_samples // self.chunk_size) for span in self.spans)
        return list(accumulate(counts, initial=0))
