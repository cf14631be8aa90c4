"""When a source's samples were taken, and how they are cut into chunks."""

from collections.abc import Iterator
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


class Timebase(Struct, frozen=True):
    fs: float
    chunk_size: int
    spans: list[Span]

    @property
    def n_chunks(self) -> int:
        return sum(ceil(span.n_samples / self.chunk_size) for span in self.spans)

    @property
    def longest_chunk(self) -> int:
        return min(self.chunk_size, max(span.n_samples for span in self.spans))

    def chunks(self) -> Iterator[Span]:
        """No chunk crosses a gap, so each span's last may be short."""
        for span in self.spans:
            for offset in range(0, span.n_samples, self.chunk_size):
                n_samples = min(self.chunk_size, span.n_samples - offset)
                yield Span(span.first_sample + offset, n_samples, span.start_s + offset / self.fs)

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
