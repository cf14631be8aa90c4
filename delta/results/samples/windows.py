"""Finds the stored samples that lie in a time window, exact to the sample."""

import json
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

from msgspec.structs import replace

from delta.config.section import Interval
from delta.config.settings import MIN_NFFT, StftSettings
from delta.errors import InputError, ShortWindowError
from delta.model.chunkset import ChunkSet
from delta.model.segments import MIN_SEGMENTS
from delta.model.timebase import Span
from delta.results.snapshot import RunSnapshot
from delta.results.user_warnings import warn_user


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
    missing
        The chunks in the window whose samples are not stored.
    recorded_starts
        The first sample of each part of the whole recording. A decimation's grid starts there.
    """

    time_s: Interval | None
    spans: list[Span]
    chunks: list[int]
    is_whole_chunks: bool
    missing: tuple[int, ...] = ()
    recorded_starts: Sequence[int] = (0,)

    @property
    def n_samples(self) -> int:
        """The number of samples of each channel."""
        return sum(span.n_samples for span in self.spans)

    def extent_s(self, fs: float) -> Interval:
        """Return the time of the first sample, and the time just after the last."""
        return self.spans[0].start_s, self.spans[-1].end_s(fs)

    def samples_before_grid(self, span: Span, decimation: int) -> int:
        """Return how many samples of a span come before the first one that a decimation keeps.

        The kept samples do not depend on the window, so they are those that the workers keep.
        """
        start = self.recorded_starts[bisect_right(self.recorded_starts, span.first_sample) - 1]
        return (start - span.first_sample) % decimation

    def segment_counts(self, nfft: int, hop: int, decimation: int = 1) -> list[int]:
        """Return the number of segments in each span. `nfft` and `hop` count decimated samples."""
        lengths = (
            ceil((span.n_samples - self.samples_before_grid(span, decimation)) / decimation)
            for span in self.spans
        )
        return [max((length - nfft) // hop + 1, 0) for length in lengths]

    def require_two_segments(
        self, stft: StftSettings, fs: float, decimation: int = 1, argument: str = "nfft=%d"
    ) -> None:
        """Raise InputError, with an nfft that fits, if the window holds fewer than two segments.

        `fs` is the recorded sample rate in Hz, before the `decimation`. `argument` shows how the
        caller's user would give an nfft.
        """

        def fits(settings: StftSettings) -> bool:
            return sum(self.segment_counts(settings.nfft, settings.hop, decimation)) >= MIN_SEGMENTS

        if fits(stft):
            return
        n_samples = sum(self.segment_counts(1, 1, decimation))
        name = f"time_s {list(self.time_s)}" if self.time_s else "the run"
        length = f"{n_samples} {'decimated ' * (decimation > 1)}sample{'s' * (n_samples != 1)}"
        parts = f" in {len(self.spans)} parts" * (len(self.spans) > 1)
        powers_of_two = (2**power for power in range(stft.nfft.bit_length(), 0, -1))
        shorter = (nfft for nfft in powers_of_two if MIN_NFFT <= nfft < stft.nfft)
        nfft = next((nfft for nfft in shorter if fits(replace(stft, nfft=nfft))), None)
        cause = (
            f"{name} holds {length} ({self.n_samples / fs:g} s){parts}, which is too short for two "
            f"segments of nfft {stft.nfft}"
        )
        raise ShortWindowError(cause, nfft, argument)


def find_windows(snapshot: RunSnapshot, time_s: Sequence[Interval] | None) -> list[Window]:
    """Return the stored samples in each window, or in the whole run if `time_s` is None.

    A window with no stored samples raises InputError. One that lacks some chunks gives a warning.
    """
    if time_s is None:
        return [_find_window(snapshot, None)]
    windows = [_find_window(snapshot, each) for each in time_s]
    partial = [window for window in windows if window.missing]
    if partial:
        others = f" (and {len(partial) - 1} more of the windows lack chunks)" * (len(partial) > 1)
        cause = _describe_missing(snapshot, partial[0].time_s, partial[0].missing)
        warn_user(f"{cause}, and the result leaves those samples out{others}")
    return windows


def window_attributes(snapshot: RunSnapshot, windows: Sequence[Window]) -> dict[str, Any]:
    """Return the `attrs` that tell which samples a result came from. NetCDF can hold them.

    `time_s` runs from the first sample to just after the last. `cut` is there only if a window
    reaches past an end of the shot, and `missing` only if one lacks chunks.
    """
    timebase = snapshot.timebase
    starts, ends = zip(*(window.extent_s(timebase.fs) for window in windows), strict=True)
    attributes = {
        "run": snapshot.run_id,
        "source": "samples",
        "time_s": (min(starts), max(ends)),
        "n_windows": len(windows),
    }
    asked = [time for window in windows for time in window.time_s or ()]
    start_s, end_s = timebase.extent_s
    sample_s = 0.999 / timebase.fs
    if asked and (min(asked) < start_s - sample_s or max(asked) > end_s + sample_s):
        attributes["cut"] = f"to the recording, from {start_s:g} to {end_s:g} s"
    if missing := [chunk for window in windows for chunk in window.missing]:
        attributes["missing"] = str(ChunkSet.of(*missing))
    return attributes


def stft_attributes(stft: StftSettings) -> dict[str, Any]:
    """Return the `attrs` that give the settings of a result's segments. NetCDF can hold them."""
    window = stft.window if isinstance(stft.window, str) else json.dumps(stft.window)
    return {"nfft": stft.nfft, "overlap": stft.overlap, "window": window, "detrend": stft.detrend}


def chunks_of(snapshot: RunSnapshot, first_sample: int, stop_sample: int) -> range:
    """Return the chunks that hold a range of samples, which must lie within one recorded span."""
    starts = snapshot.chunk_starts
    return range(bisect_right(starts, first_sample) - 1, bisect_right(starts, stop_sample - 1))


def _find_window(snapshot: RunSnapshot, time_s: Interval | None) -> Window:
    timebase = snapshot.timebase
    samples = snapshot.samples
    if not any(map(samples.has, snapshot.entries)):
        raise InputError(f"run {snapshot.run_id} has stored no samples so far: see its status")
    recorded = [span for span in timebase.between(time_s, "time_s").spans if span.n_samples]
    touched = [chunk for span in recorded for chunk in _chunks_of_span(snapshot, span)]
    chunks = [chunk for chunk in touched if samples.has(chunk)]
    missing = tuple(chunk for chunk in touched if not samples.has(chunk))
    if not chunks:
        raise InputError(
            f"{_describe_missing(snapshot, time_s, missing)}: choose another time, or let the run "
            "finish or resume it"
        )
    spans = [part for span in recorded for part in _stored_parts(snapshot, span)]
    n_in_chunks = sum(timebase.chunk(chunk).n_samples for chunk in chunks)
    is_whole_chunks = sum(span.n_samples for span in spans) == n_in_chunks
    starts = [span.first_sample for span in timebase.spans]
    return Window(time_s, spans, chunks, is_whole_chunks, missing, starts)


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


def _describe_missing(
    snapshot: RunSnapshot, time_s: Interval | None, missing: Sequence[int]
) -> str:
    start_s, end_s = snapshot.span_s(missing)
    return (
        f"time_s {list(time_s or ())} lies over the missing {ChunkSet.of(*missing)}, between "
        f"{start_s:g} and {end_s:g} s"
    )
