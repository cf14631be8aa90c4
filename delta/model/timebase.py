"""When a source's samples were taken, and how they are cut into chunks."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, pairwise
from math import ceil, ulp

from msgspec import Struct

from delta.errors import InputError

# A time that is this many samples after a sample counts as falling on it, so that rounding does not
# move a window. The wider limit is for sample times that were rounded themselves, as in a file that
# holds them in single precision.
EDGE_TOLERANCE = 1e-6
INEXACT_EDGE_TOLERANCE = 1e-3
# Two clocks count as one within this. At the Nyquist frequency, it shifts a phase by 0.03 rad.
MAX_SHIFT_SAMPLES = 0.01
# Within these limits, no arithmetic on positions and times overflows.
MAX_SAMPLES = 2**62
MIN_FS = 1e-30


class Span(Struct, frozen=True):
    """A run of consecutive samples, with no gap in the recording.

    `first_sample` is the position of its first sample in the source, and `start_s` that sample's
    time.
    """

    first_sample: int
    n_samples: int
    start_s: float

    def between(self, from_s: float, to_s: float, fs: float) -> "Span":
        """Return the part with from_s <= t < to_s, which may be empty. `fs` is in Hz."""
        start = self.start_s * fs
        is_exact = fs == round(fs) and abs(start - round(start)) < EDGE_TOLERANCE
        rounding = 4 * ulp(abs(self.start_s) + self.n_samples / fs) * fs
        tolerance = EDGE_TOLERANCE + rounding if is_exact else INEXACT_EDGE_TOLERANCE
        tolerance = min(tolerance, INEXACT_EDGE_TOLERANCE)

        def sample_at(t: float) -> int:
            return ceil(min(max((t - self.start_s) * fs - tolerance, 0), self.n_samples))

        first = sample_at(from_s)
        stop = sample_at(to_s)
        return Span(self.first_sample + first, max(stop - first, 0), self.start_s + first / fs)

    def end_s(self, fs: float) -> float:
        """Return the time just after the last sample, at the sampling rate `fs` in Hz."""
        return self.start_s + self.n_samples / fs


def first_samples(spans: list[Span], n_samples: int) -> list[Span]:
    """Return the spans, cut off after a total of `n_samples`."""
    before = accumulate((span.n_samples for span in spans), initial=0)
    return [
        Span(span.first_sample, min(span.n_samples, n_samples - count), span.start_s)
        for span, count in zip(spans, before, strict=False)
        if count < n_samples
    ]


class Timebase(Struct, frozen=True, dict=True):
    """The times of a stream's samples, and their division into numbered chunks.

    No chunk crosses a gap in the recording, so the last chunk of each span may be short.

    Attributes
    ----------
    fs : float
        The sampling rate in Hz.
    chunk_size : int
        The samples of each channel in a full chunk.
    spans : list of Span
        The parts of the recording, in the order of time.
    is_live : bool
        Whether the recording is live. If so, `spans` hold only the samples known so far.
    pulses : list of Span
        For a live recording with pauses, the spans that it will have if it goes on. Each consists
        of whole chunks.
    """

    fs: float
    chunk_size: int
    spans: list[Span]
    is_live: bool = False
    pulses: list[Span] = []

    @classmethod
    def live(cls, fs: float, chunk_size: int, start_s: float) -> "Timebase":
        """Return the time base of a live recording that has no samples yet."""
        return cls(fs, chunk_size, [Span(0, 0, start_s)], is_live=True)

    def with_length(self, n_samples: int) -> "Timebase":
        """Return this live time base as it is after `n_samples` samples."""
        *earlier, last = first_samples(self.pulses, n_samples) or self.spans[:1]
        last = Span(last.first_sample, n_samples - last.first_sample, last.start_s)
        return Timebase(self.fs, self.chunk_size, [*earlier, last], True, self.pulses)

    def first_chunks(self, count: int | None) -> "Timebase":
        """Return the time base of the first `count` chunks, or of all if `count` is None."""
        if count is None or count >= self.n_chunks:
            return self
        n_samples = sum(self.chunk(index).n_samples for index in range(count))
        return Timebase(self.fs, self.chunk_size, first_samples(self.spans, n_samples))

    @property
    def is_sound(self) -> bool:
        """Whether the rate and the chunk size are positive, and every span has samples.

        A live recording's span may still be empty.
        """
        shortest = min((span.n_samples for span in self.spans), default=-1)
        min_samples = 0 if self.is_live else 1
        return shortest >= min_samples and self.fs > MIN_FS and 0 < self.chunk_size < MAX_SAMPLES

    @property
    def is_in_order(self) -> bool:
        """Whether the spans of a sound time base follow each other in the source.

        A live recording's spans and pulses lie end to end from 0, and break only between chunks.
        """
        if not self.is_live:
            edges = [e for s in self.spans for e in (s.first_sample, s.first_sample + s.n_samples)]
            return all(a <= b for a, b in pairwise([0, *edges, MAX_SAMPLES]))

        def lie_end_to_end(spans: list[Span]) -> bool:
            starts = list(accumulate((span.n_samples for span in spans), initial=0))
            return starts[-1] < MAX_SAMPLES and all(
                span.first_sample == start and start % self.chunk_size == 0
                for span, start in zip(spans, starts, strict=False)
            )

        has_empty_pulse = any(pulse.n_samples <= 0 for pulse in self.pulses)
        return lie_end_to_end(self.spans) and lie_end_to_end(self.pulses) and not has_empty_pulse

    @property
    def n_samples(self) -> int:
        """The number of samples of each channel, in all spans."""
        return sum(span.n_samples for span in self.spans)

    @property
    def n_chunks(self) -> int:
        """The number of chunks, in all spans."""
        return self._chunks_before[-1]

    @property
    def stop_sample(self) -> int:
        """The position in the source that follows the last sample."""
        return self.spans[-1].first_sample + self.spans[-1].n_samples

    @property
    def extent_s(self) -> tuple[float, float]:
        """The time of the first sample, and the time just after the last, in s."""
        return self.spans[0].start_s, self.spans[-1].end_s(self.fs)

    @property
    def longest_chunk(self) -> int:
        """The number of samples of each channel in the longest chunk."""
        if self.is_live:
            return self.chunk_size
        return min(self.chunk_size, max(span.n_samples for span in self.spans))

    def chunk(self, index: int) -> Span:
        """Return the samples of one chunk. A live time base also has chunks beyond its end."""
        if self.is_live and index >= self.n_chunks:
            return self.with_length((index + 1) * self.chunk_size).chunk(index)
        span, offset = self._locate(index)
        left = span.n_samples - offset
        n_samples = left if 0 < left < self.chunk_size else self.chunk_size
        return Span(span.first_sample + offset, n_samples, span.start_s + offset / self.fs)

    def offset(self, index: int) -> int:
        """Return the number of samples from the start of a chunk's span to the chunk."""
        if self.is_live and index >= self.n_chunks:
            return self.with_length((index + 1) * self.chunk_size).offset(index)
        return self._locate(index)[1]

    def reach(self, margin: int) -> int:
        """Return the number of chunks that a margin of this many samples reaches into."""
        return -(-margin // self.chunk_size)

    def around(self, index: int, max_distance: int) -> range:
        """Return the chunks of the same span that are at most `max_distance` from `index`."""
        first = index - min(max_distance, self.offset(index) // self.chunk_size)
        last = (
            index + max_distance if self.is_live else min(index + max_distance, self.n_chunks - 1)
        )
        stop = next((i for i in range(index + 1, last + 1) if not self.offset(i)), last + 1)
        return range(first, stop)

    def margin(self, wanted: int) -> int:
        """Limit a margin of `wanted` samples to the most that any chunk has beside it."""
        if self.is_live:
            return wanted
        longest = max(span.n_samples for span in self.spans)
        return min(wanted, (longest - 1) // self.chunk_size * self.chunk_size)

    def chunks(self) -> Iterator[Span]:
        """Iterate over the samples of each chunk, in order."""
        return map(self.chunk, range(self.n_chunks))

    def has_chunk(self, index: int, first_sample: int, n_samples: int) -> bool:
        """Return whether a chunk with this number, start and length belongs to the stream."""
        span = self.chunk(index)
        if self.is_live:
            return first_sample == span.first_sample and 0 < n_samples <= self.chunk_size
        is_as_expected = (first_sample, n_samples) == (span.first_sample, span.n_samples)
        return index < self.n_chunks and is_as_expected

    def centres(self) -> list[float]:
        """Return the time of the middle of each chunk, in s."""
        return [chunk.start_s + chunk.n_samples / (2 * self.fs) for chunk in self.chunks()]

    def between(self, window_s: tuple[float, float] | None, key: str) -> "Timebase":
        """Return the time base of the samples in a time window, or of all if it is None.

        An empty window is an InputError that names the setting `key`.
        """
        if window_s is None:
            return self
        parts = [span.between(*window_s, self.fs) for span in self.spans]
        if not any(part.n_samples for part in parts):
            raise self.nothing_in(window_s, key)
        return Timebase(self.fs, self.chunk_size, [part for part in parts if part.n_samples])

    def nothing_in(self, window_s: tuple[float, float], key: str) -> InputError:
        """Return the error for a time window, set by `key`, that holds no samples."""
        start_s, end_s = self.extent_s
        middle_s = sum(window_s) / 2
        before = [span for span in self.spans if span.start_s <= middle_s]
        if not before or middle_s >= end_s:
            cause = "lies outside the shot" + " so far" * self.is_live
        elif middle_s >= (pause_s := before[-1].end_s(self.fs)):
            cause = f"lies in the pause from {pause_s:g} to {self.spans[len(before)].start_s:g} s"
        else:
            cause = f"lies between two samples, which are {1 / self.fs:g} s apart"
        return InputError(
            f"{key} {list(window_s)} holds no samples: choose recorded times between "
            f"{start_s:g} and {end_s:g} s. This window {cause}"
        )

    def _locate(self, index: int) -> tuple[Span, int]:
        """Return the span that holds a chunk, and the chunk's offset in it, in samples."""
        number = min(bisect_right(self._chunks_before, index), len(self.spans)) - 1
        return self.spans[number], (index - self._chunks_before[number]) * self.chunk_size

    @cached_property
    def _chunks_before(self) -> list[int]:
        """The number of chunks before each span, followed by the total."""
        counts = (-(-span.n_samples // self.chunk_size) for span in self.spans)
        return list(accumulate(counts, initial=0))
