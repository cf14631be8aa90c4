"""The sample rate and the stretches without a gap, from a time axis that has been rounded."""

from math import isfinite

import numpy as np
from numpy.typing import NDArray

from delta.errors import InputError
from delta.sources.array_files import Sliceable
from delta.timebase import Span

BLOCK = 2**20
JITTER = 0.25  # of a sample. One that is dropped puts its neighbours out by a half
MOST_SPANS = 10_000


def even_rate(time: Sliceable, fs: float | None, name: str = "time") -> tuple[float, float]:
    """The rate and the first time of an axis that has no gap."""
    n_samples = time.shape[0]
    first, last = first_time(time), float(time[n_samples - 1])
    if not (first < last and isfinite(last - first)):
        raise InputError(f"{name} does not rise: store each sample's time in seconds")
    rate = fs or (n_samples - 1) / (last - first)
    if not isfinite(rate) or first_stray(time, Span(0, n_samples, first), rate) is not None:
        raise InputError(
            f"{name} is not evenly spaced at {rate:g} Hz: resample the record, cut it at its "
            "gaps, or correct fs"
        )
    return rate, first


def spans_at(time: Sliceable, fs: float) -> list[Span] | None:
    """None unless the axis runs at this rate, but for pauses."""
    spans: list[Span] = []
    first, n_samples = 0, time.shape[0]
    while first < n_samples and len(spans) < MOST_SPANS:
        rest = Span(first, n_samples - first, first_time(time, first))
        stop = first_stray(time, rest, fs)
        if stop is None:
            return [*spans, rest]
        # A wrong rate strays by a little, and a pause by more than the rounding.
        before, after = _read(time, max(stop - 1, first), stop + 1)[[0, -1]]
        if stop - first < 2 or not after - before > 2 * (1 / fs + _rounding(np.array([after]))):
            return None
        spans.append(Span(first, stop - first, rest.start_s))
        first = stop
    return None


def first_time(time: Sliceable, index: int = 0) -> float:
    """A single-precision -0.1 stands for -0.1, not for -0.10000000149."""
    return float(str(np.asarray(time[index])[()]))


def first_stray(time: Sliceable, span: Span, fs: float) -> int | None:
    """The first sample that is not where an even clock would put it."""
    start, size = span.first_sample, 2**12  # small at first, since a pause may be near
    stop = span.first_sample + span.n_samples
    while start < stop:
        block = _read(time, start, min(start + size, stop))
        even = span.start_s + (start - span.first_sample + np.arange(len(block))) / fs
        allowed = JITTER / fs + _rounding(block, span.start_s, float(time[stop - 1]))
        with np.errstate(invalid="ignore"):
            if len(strays := np.flatnonzero(~(np.abs(block - even) <= allowed))):
                return start + int(strays[0])
        start, size = start + size, min(4 * size, BLOCK)
    return None


def _read(time: Sliceable, start: int, stop: int) -> NDArray[np.float64]:
    return np.asarray(time[start:stop], float)


def _rounding(block: NDArray[np.float64], *ends: float) -> float:
    """Many time axes have passed through single precision, whatever their type is now."""
    with np.errstate(over="ignore", invalid="ignore"):
        is_single = np.allclose(block, block.astype(np.float32), rtol=1e-9, atol=0)
    largest = max(abs(each) for each in (block[0], block[-1], *ends))
    return 2.0**-22 * largest if is_single and isfinite(largest) else 0.0
