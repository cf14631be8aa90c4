"""The sample rate and the gaps of a record, found from a time axis that may have been rounded."""

from math import ceil, inf, isfinite, isnan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.errors import InputError
from delta.model.timebase import Span
from delta.sources.conventions.rounding import SINGLE_ERROR, Rounding
from delta.sources.conventions.variables import Sliceable

MAX_BLOCK_SAMPLES = 2**18
PROBE_SAMPLES = 2**11
# A dropped sample puts its neighbours half a sample off the fitted clock, so allow less than that.
MAX_JITTER_SAMPLES = 0.25
MAX_SPANS = 10_000
MAX_FITTED_SAMPLES = 2**16
# Times that are rounded by more than this share of the record give no trustworthy rate.
MAX_ROUNDED_SHARE = 0.02


def fit_rate_and_start(
    time: Sliceable, fs: float | None, name: str = "time", per_second: float = 1.0
) -> tuple[float, float]:
    """Return the rate in Hz and the start in seconds of an evenly spaced time axis.

    A given `fs` is checked, and with None the rate is fitted. An axis that has a gap or does not
    fit raises InputError, whose message calls it `name`. `per_second` of its unit make a second.
    """
    n_samples = time.shape[0]
    first = _time_at(time, 0)
    last = _time_at(time, n_samples - 1)
    if isnan(first) or isnan(last):
        raise InputError(f"{name} lacks its first or its last value: store each sample's time")
    if not (first < last and isfinite(last - first)):
        raise InputError(f"{name} does not rise: store each sample's time")
    starts = {0, max(n_samples - PROBE_SAMPLES, 0) // 2, max(n_samples - PROBE_SAMPLES, 0)}
    probes = [_read(time, start, start + PROBE_SAMPLES) for start in sorted(starts)]
    rounding = Rounding.of(probes)
    if not fs and rounding.digits and _hides_rate(probes[0], rounding, first, last):
        raise InputError(f"{name} repeats its values, and so gives no rate: store more digits")
    rate, fitted_start = _fit_clock(time, fs and fs / per_second)
    rate_hz = fs or float(f"{rate * per_second:.12g}")
    for start in (first, fitted_start) if 0 < rate < inf else ():
        if _first_outlier(time, Span(0, n_samples, start), rate, rounding) is None:
            return rate_hz, start / per_second
    raise InputError(
        f"{name} is not evenly spaced at {rate_hz:.9g} Hz: resample the record, cut it at its "
        "gaps, or correct the rate"
    )


def fit_with_pauses(
    times: NDArray[Any], fs: float | None, name: str, per_second: float
) -> tuple[float, list[Span]]:
    """Do as `fit_rate_and_start` for an axis that may have pauses. Return its rate and spans."""
    try:
        rate, start_s = fit_rate_and_start(times, fs, name, per_second)
        return rate, [Span(0, len(times), start_s)]
    except InputError as error:
        uneven = InputError(f"{str(error).partition(': ')[0]}: check those times")
    steps = np.diff(times)
    rising = steps[steps > 0]
    if not len(rising):
        raise uneven
    rounding = 2 * SINGLE_ERROR * np.abs(times).max() if times.dtype == "f4" else 0
    pauses = np.flatnonzero(steps > 1.5 * np.median(rising) + rounding)
    longest = max(np.split(times, pauses[:MAX_SPANS] + 1), key=len)
    try:
        rate, _ = fit_rate_and_start(longest, fs, name, per_second)
    except InputError:
        raise uneven from None
    if not (spans := split_at_pauses(times, rate / per_second)):
        raise uneven
    return rate, [Span(s.first_sample, s.n_samples, s.start_s / per_second) for s in spans]


def _hides_rate(head: NDArray[np.float64], rounding: Rounding, first: float, last: float) -> bool:
    """Return whether decimal times are too coarse to give a rate, or may be several channels'."""
    run_lengths = np.diff(np.flatnonzero(np.diff(head)), prepend=-1)
    is_interleaved = len(set(run_lengths)) == 1 and run_lengths[0] > 1
    error = np.max(rounding.decimal_error(np.array([first, last])))
    return bool(is_interleaved or (error > MAX_ROUNDED_SHARE * (last - first)))


def _fit_clock(time: Sliceable, fs: float | None) -> tuple[float, float]:
    """Fit a line to the axis, and return its rate and its start.

    The two ends alone would give a rate with their rounding error in it.
    """
    stride = ceil(time.shape[0] / MAX_FITTED_SAMPLES)
    size = stride * ceil(MAX_BLOCK_SAMPLES / stride)
    starts = range(0, time.shape[0], size)
    t = np.concatenate([_read(time, start, start + size)[::stride].copy() for start in starts])
    x = stride * (np.arange(len(t)) - (len(t) - 1) / 2)
    y = t - t[0]
    with np.errstate(all="ignore"):
        step = 1 / fs if fs else (x * y).sum() / (x * x).sum()
        uncertainty = 4 * np.std(y - step * x) / np.sqrt((x * x).sum())
        # Digitisers run at round rates, so the roundest that the axis allows is the best guess.
        rounded = (float(f"{1 / step:.{digits}g}") for digits in range(1, 13))
        fitting = (rate for rate in rounded if rate and abs(1 / rate - step) <= uncertainty)
        rate = fs or next(fitting, float(f"{1 / step:.12g}"))
        return rate, float(t[0] + y.mean() + x[0] * step)


def split_at_pauses(time: Sliceable, fs: float) -> list[Span] | None:
    """Split a time axis into spans at its pauses, or return None if it does not run at `fs`."""
    spans: list[Span] = []
    rounding = Rounding()
    first = 0
    n_samples = time.shape[0]
    while first < n_samples and len(spans) < MAX_SPANS:
        rest = Span(first, n_samples - first, _time_at(time, first))
        stop = _first_outlier(time, rest, fs, rounding)
        if stop is None:
            return [*spans, rest]
        # A wrong rate drifts off slowly, whereas a pause is a jump larger than the rounding.
        before, after = _read(time, max(stop - 1, first), stop + 1)[[0, -1]]
        shortest_pause_s = 1.5 / fs + 2 * rounding.error(np.array([after]), fs)
        if stop - first < 2 or not after - before > shortest_pause_s:
            return None
        spans.append(Span(first, stop - first, rest.start_s))
        first = stop
    return None


def _time_at(time: Sliceable, index: int) -> float:
    """Return one time as its shortest decimal: -0.1 in single precision is not -0.10000000149."""
    return float(str(np.asarray(time[index : index + 1])[0]))


def _first_outlier(time: Sliceable, span: Span, fs: float, rounding: Rounding) -> int | None:
    """Return the span's first sample that is not where an even clock would put it, or None."""
    start = span.first_sample
    size = 2**12  # The first block is small, because a pause may be near.
    stop = span.first_sample + span.n_samples
    while start < stop:
        block = _read(time, start, min(start + size, stop))
        even = span.start_s + (start - span.first_sample + np.arange(len(block))) / fs
        allowed = np.maximum(MAX_JITTER_SAMPLES / fs, rounding.decimal_error(block))
        allowed = allowed + rounding.error(block, fs, span.start_s)
        with np.errstate(invalid="ignore"):
            outliers = np.flatnonzero(~(np.abs(block - even) <= allowed))
        if len(outliers):
            return start + int(outliers[0])
        start += size
        size = min(4 * size, MAX_BLOCK_SAMPLES)
    return None


def _read(time: Sliceable, start: int, stop: int) -> NDArray[np.float64]:
    return np.asarray(time[start:stop], float)
