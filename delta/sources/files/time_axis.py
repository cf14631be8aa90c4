"""The sample rate and the stretches without a gap, from a time axis that has been rounded."""

from math import inf, isfinite
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.errors import InputError
from delta.model.timebase import Span
from delta.sources.files.formats import Sliceable

BLOCK = 2**20
JITTER = 0.25  # of a sample. One that is dropped puts its neighbours out by a half
MAX_SPANS = 10_000
MAX_FITTED = 2**16


def even_rate(time: Sliceable, fs: float | None, name: str = "time") -> tuple[float, float]:
    """The rate and the first time of an axis that has no gap."""
    n_samples = time.shape[0]
    first, last = first_time(time), float(time[n_samples - 1])
    if not (first < last and isfinite(last - first)):
        raise InputError(f"{name} does not rise: store each sample's time in seconds")
    rate, fitted_start = _fit(time, fs)
    for start_s in (first, fitted_start) if 0 < rate < inf else ():
        if first_stray(time, Span(0, n_samples, start_s), rate) is None:
            return rate, start_s
    raise InputError(
        f"{name} is not evenly spaced at {rate:.9g} Hz: resample the record, cut it at its gaps, "
        "or correct the rate"
    )


def _fit(time: Sliceable, fs: float | None) -> tuple[float, float]:
    """The two ends alone would give a rate with their rounding in it."""
    stride = -(-time.shape[0] // MAX_FITTED)
    t = np.asarray(time[::stride], float)
    x, y = stride * (np.arange(len(t)) - (len(t) - 1) / 2), t - t[0]
    with np.errstate(all="ignore"):
        step = 1 / fs if fs else (x * y).sum() / (x * x).sum()
        doubt = 4 * np.std(y - step * x) / np.sqrt((x * x).sum())
        # Digitisers run at round rates, so the roundest that the axis allows is the best guess.
        rounded = (float(f"{1 / step:.{digits}g}") for digits in range(1, 13))
        rate = fs or next(
            (r for r in rounded if r and abs(1 / r - step) <= doubt), float(f"{1 / step:.12g}")
        )
        return rate, float(t[0] + y.mean() + x[0] * step)


def spans_at(time: Sliceable, fs: float) -> list[Span] | None:
    """None unless the axis runs at this rate, but for pauses."""
    spans: list[Span] = []
    first, n_samples = 0, time.shape[0]
    while first < n_samples and len(spans) < MAX_SPANS:
        rest = Span(first, n_samples - first, first_time(time, first))
        stop = first_stray(time, rest, fs)
        if stop is None:
            return [*spans, rest]
        # A wrong rate strays by a little, and a pause by more than the rounding.
        before, after = _read(time, max(stop - 1, first), stop + 1)[[0, -1]]
        if stop - first < 2 or not after - before > 1.5 / fs + 2 * _rounding(np.array([after]), fs):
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
        allowed = JITTER / fs + _rounding(block, fs, span.start_s)
        with np.errstate(invalid="ignore"):
            if len(strays := np.flatnonzero(~(np.abs(block - even) <= allowed))):
                return start + int(strays[0])
        start, size = start + size, min(4 * size, BLOCK)
    return None


def _read(time: Sliceable, start: int, stop: int) -> NDArray[np.float64]:
    return np.asarray(time[start:stop], float)


def _rounding(block: NDArray[np.float64], fs: float, start_s: float = 0.0) -> Any:
    """At each time. Many axes have passed through single precision, whatever their type is now."""
    with np.errstate(over="ignore", invalid="ignore"):
        off = np.abs(block - block.astype(np.float32))
        is_single = (off <= np.minimum(1e-9 * np.abs(block), 0.01 / fs)).all()
    return 2.0**-22 * np.maximum(np.abs(block), abs(start_s)) if is_single else 0.0
