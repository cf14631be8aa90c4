"""The sample rate and the pauses of a signal, from the times at the ends of its segments.

A whole time axis is twice the size of a channel, so only that of the first segment is fetched.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.errors import InputError
from delta.model.timebase import Span
from delta.sources.conventions.rounding import SINGLE_ERROR
from delta.sources.conventions.time_axis import (
    MAX_JITTER_SAMPLES,
    MAX_SPANS,
    fit_with_pauses,
)
from delta.sources.mdsplus.signals import DTYPES, Piece


class Stamp(NamedTuple):
    """A sample's time in s, how far rounding may have moved it, and whether that was float32's."""

    sample: int
    time_s: float
    error_s: float
    is_single: bool


# These are the stamps at the two ends of a segment.
Ends = tuple[Stamp, Stamp]


def ends_of(piece: Piece, first_sample: int, per_second: float) -> Ends:
    """Return the stamps of a piece that begins at `first_sample`, and whose unit is given."""
    times = np.array([piece.first_time, piece.last_time])
    dtype = np.dtype(DTYPES.get(piece.time_kind, "f8"))
    with np.errstate(over="ignore"):
        singles = times.astype(np.float32)
    # Times may have passed through single precision, whatever type they have now. Whole numbers
    # fit that type too, and have lost nothing.
    is_single = bool(dtype == "f4" or ((singles == times).all() and (times % 1).any()))
    error = np.abs(times).max() * (SINGLE_ERROR if is_single else 2.0**-50)
    error += dtype.kind != "f" and _has_uneven_steps(piece)
    first, last = (float(str(time)) for time in (singles if is_single else times))
    last_sample = first_sample + min(piece.n_samples, piece.n_times) - 1
    return (
        Stamp(first_sample, first / per_second, error / per_second, is_single),
        Stamp(last_sample, last / per_second, error / per_second, is_single),
    )


def _has_uneven_steps(piece: Piece) -> bool:
    """Return whether integer times cannot all be one whole step apart, and so are rounded."""
    n_steps = min(piece.n_samples, piece.n_times) - 1
    return bool(n_steps and (piece.last_time - piece.first_time) % n_steps)


@dataclass(frozen=True)
class Clock:
    """When a signal's samples were taken: the rate in Hz, and the spans between its pauses."""

    fs: float
    spans: list[Span]

    def time_s(self, sample: int) -> float:
        """Return the time of a sample. The last span counts as endless."""
        span = self._span_of(sample)
        return span.start_s + (sample - span.first_sample) / self.fs

    def fits(self, stamp: Stamp) -> bool:
        """Return whether a sample has the time that this clock gives it."""
        # The span's start has been rounded too, and near time zero its error is the larger one.
        start_s = self._span_of(stamp.sample).start_s
        error_s = max(stamp.error_s, SINGLE_ERROR * abs(start_s) * stamp.is_single)
        allowed_s = MAX_JITTER_SAMPLES / self.fs + error_s
        return abs(stamp.time_s - self.time_s(stamp.sample)) <= allowed_s

    def _span_of(self, sample: int) -> Span:
        return self.spans[bisect_right(self.spans, sample, key=lambda s: s.first_sample) - 1]


def fit_clock(
    times: NDArray[Any], ends: Sequence[Ends], fs: float | None, per_second: float, name: str
) -> Clock:
    """Return the clock of a signal, or raise InputError if it has no even one.

    The last span's length is left to the caller.

    Parameters
    ----------
    times
        The time of each sample of the first segment, of which `per_second` make a second.
    ends
        The ends of every segment. A pause may lie between two segments, or within the first.
    fs
        The rate in Hz, if it is known.
    name
        What messages call the signal.
    """
    if len(times) > 1:
        first = Clock(*fit_with_pauses(times, fs, f"the time of {name}", per_second))
    elif fs or len(ends) > 1:
        steps = [(b.time_s - a.time_s) / (b.sample - a.sample) for (a, _), (b, _) in pairwise(ends)]
        step_s = 1 / fs if fs else float(np.median(steps))
        if not step_s > 0:
            raise InputError(f"the times of {name} do not rise: check the node's dimension")
        first = Clock(fs or float(f"{1 / step_s:.12g}"), [Span(0, 1, ends[0][0].time_s)])
    else:
        raise InputError(f"{name} has one sample, which gives no rate: set source.fs")

    faults = []
    for rate in [fs] if fs else _likely_rates(first.fs, ends, is_rough=len(times) < 2):
        try:
            return _through_segments(Clock(rate, list(first.spans)), ends, name)
        except InputError as error:
            faults.append(error)
    raise faults[0]


def _likely_rates(first_fs: float, ends: Sequence[Ends], *, is_rough: bool) -> Iterator[float]:
    """Yield the first segment's rate, and then ever less round ones from the longest stretch."""
    if not is_rough:
        yield first_fs
    stretches = [list(ends[0])]
    for first, last in ends[1:]:
        if _is_pause(stretches[-1][1], first, first_fs):
            stretches.append([first, last])
        stretches[-1][1] = last
    start, end = max(stretches, key=lambda stretch: stretch[1].sample - stretch[0].sample)
    if end.time_s > start.time_s:
        rate = (end.sample - start.sample) / (end.time_s - start.time_s)
        yield from (float(f"{rate:.{digits}g}") for digits in range(1, 13))
    yield first_fs


def _is_pause(before: Stamp, after: Stamp, fs: float) -> bool:
    delay_s = after.time_s - before.time_s - (after.sample - before.sample) / fs
    return delay_s > 2 * MAX_JITTER_SAMPLES / fs + after.error_s


def _through_segments(clock: Clock, ends: Sequence[Ends], name: str) -> Clock:
    """Extend the clock of the first segment over the others, with a span after each pause."""
    spans = clock.spans
    for segment, ((_, before), (first, last)) in enumerate(pairwise(ends), 1):
        if _is_pause(before, first, clock.fs) and len(spans) < MAX_SPANS:
            latest = spans.pop()
            n_samples = first.sample - latest.first_sample
            spans.append(Span(latest.first_sample, n_samples, latest.start_s))
            spans.append(Span(first.sample, 1, first.time_s))
        if not (clock.fits(first) and clock.fits(last)):
            raise InputError(
                f"segment {segment} of {name} runs from {first.time_s:.9g} to {last.time_s:.9g} s, "
                f"where a rate of {clock.fs:.9g} Hz gives {clock.time_s(first.sample):.9g} to "
                f"{clock.time_s(last.sample):.9g} s: only evenly spaced samples can be read, with "
                "any pauses between segments"
            )
    return clock
