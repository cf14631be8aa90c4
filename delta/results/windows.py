"""Finds the stored samples that lie in a time window, exact to the sample."""

import warnings
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from delta.config.section import Interval
from delta.errors import InputError
from delta.model.chunkset import ChunkSet
from delta.model.timebase import Span
from delta.results.snapshot import RunSnapshot


@dataclass(frozen=True)
class Window:
    """The stored samples with from <= t < to.

    Attributes
    ----------
    time_s
        The window (from, to) in s as it was asked for, or None for the whole run.
    spans
        Its samples, as runs with no gap. A gap is a pause in the recording, or a missing chunk.
    chunks
        The chunks that hold those samples.
    is_whole_chunks
        Whether the window holds all the samples of those chunks.
    """

    time_s: Interval | None
    spans: list[Span]
    chunks: list[int]
    is_whole_chunks: bool

    @property
    def n_samples(self) -> int:
        """The number of samples of each channel."""
        return sum(span.n_samples for span in self.spans)

    def extent_s(self, fs: float) -> Interval:
        """Return the time of the first sample, and the time just after the last."""
        return self.spans[0].start_s, self.spans[-1].end_s(fs)


def find_windows(snapshot: RunSnapshot, time_s: Sequence[Interval] | None) -> list[Window]:
    """Return the stored samples in each window, or in the whole run if `time_s` is None.

    A window with no stored samples raises InputError. One that lacks some chunks gives a warning.
    """
    if time_s is None:
        return [_find_window(snapshot, None)]
    return [_find_window(snapshot, each) for each in time_s]


def chunks_of(snapshot: RunSnapshot, first_sample: int, stop_sample: int) -> range:
    """Return the chunks that hold a range of samples, which must lie within one recorded span."""
    starts = snapshot.chunk_starts
    return range(bisect_right(starts, first_sample) - 1, bisect_right(starts, stop_sample - 1))


def _find_window(snapshot: RunSnapshot, time_s: Interval | None) -> Window:
    timebase = snapshot.timebase
    samples = snapshot.samples
    recorded = [span for span in timebase.between(time_s, "time_s").spans if span.n_samples]
    touched = [chunk for span in recorded for chunk in _chunks_of_span(snapshot, span)]
    chunks = [chunk for chunk in touched if samples.has(chunk)]
    if not chunks or (time_s and len(chunks) < len(touched)):
        _report_missing(
            snapshot, time_s, [each for each in touched if not samples.has(each)], chunks
        )
    spans = [part for span in recorded for part in _stored_parts(snapshot, span)]
    n_in_chunks = sum(timebase.chunk(chunk).n_samples for chunk in chunks)
    return Window(time_s, spans, chunks, sum(span.n_samples for span in spans) == n_in_chunks)


def _chunks_of_span(snapshot: RunSnapshot, span: Span) -> range:
    return chunks_of(snapshot, span.first_sample, span.first_sample + span.n_samples)


def _stored_parts(snapshot: RunSnapshot, span: Span) -> Iterator[Span]:
    """Yield the parts of a recorded span that are left between its missing chunks."""
    timebase = snapshot.timebase
    stored = ChunkSet.of(*filter(snapshot.samples.has, _chunks_of_span(snapshot, span)))
    for first_chunk, last_chunk in stored.ranges():
        last = timebase.chunk(last_chunk)
        first = max(timebase.chunk(first_chunk).first_sample, span.first_sample)
        stop = min(last.first_sample + last.n_samples, span.first_sample + span.n_samples)
        yield Span(first, stop - first, span.start_s + (first - span.first_sample) / timebase.fs)


def _report_missing(
    snapshot: RunSnapshot, time_s: Interval | None, missing: list[int], stored: list[int]
) -> None:
    """Warn that a window lacks chunks, or raise InputError if it has none."""
    if time_s is None:
        raise InputError(f"run {snapshot.run_id} has stored no samples so far: see its status")
    start_s, end_s = snapshot.span_s(missing)
    cause = (
        f"time_s {list(time_s)} lies over the missing {ChunkSet.of(*missing)}, between "
        f"{start_s:g} and {end_s:g} s"
    )
    if not stored:
        raise InputError(f"{cause}: choose another time, or let the run finish or resume it")
    warnings.warn(f"{cause}, and the result leaves those samples out", stacklevel=2)
