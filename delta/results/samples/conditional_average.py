"""Averages a run's signal around the times of events, reading one event at a time."""

from itertools import groupby
from math import ceil

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from delta.config.section import Interval, Section, require_rising
from delta.errors import InputError
from delta.model.channels import Selection
from delta.model.output import channel_coordinates
from delta.model.timebase import EDGE_TOLERANCE, Span, Timebase
from delta.physics.events.mean_event import MeanEvent
from delta.results.arguments import (
    Steps,
    validate_arguments,
    validate_preprocess,
    validate_selection,
)
from delta.results.parallel import require_memory
from delta.results.samples.window_reader import Block, WindowReader
from delta.results.samples.windows import Window, chunks_of
from delta.results.snapshot import RunSnapshot
from delta.results.user_warnings import warn_user
from delta.spectral.signal import Floats, Signal

# The arrays of the result's size that exist at once.
N_ARRAYS = 7


class _Lags(Section, frozen=True):
    """The argument `lag_s`."""

    lag_s: Interval

    def __post_init__(self) -> None:
        require_rising("lag_s", self.lag_s)


def conditional_average(
    snapshot: RunSnapshot,
    times: ArrayLike,
    lag_s: Interval,
    channels: Selection | None,
    preprocess: Steps,
) -> xr.Dataset:
    """Return the mean of the signal around some times. See `Run.conditional_average`."""
    times_s = _validate_times(times)
    lag_s = validate_arguments(_Lags, lag_s=lag_s).lag_s
    selection = validate_selection(None, None, channels=channels)
    rows = snapshot.channels.select(selection.channels, "channels")
    steps = validate_preprocess(preprocess, snapshot.settings.preprocess)
    reader = WindowReader(snapshot, np.sort(rows), steps)
    lags = _lags(lag_s, reader.fs, snapshot.timebase)
    remedy = "choose fewer channels or a shorter lag_s, or add a decimate step to preprocess"
    require_memory(N_ARRAYS * 8 * len(rows) * len(lags), "the conditional average", remedy)
    windows, left_out = _find_windows(snapshot, times_s, lags, reader.preprocessing.decimation)

    order = np.searchsorted(reader.channels, rows).astype(np.int32)

    def read(number: int, _: Block, signal: Signal) -> tuple[int, Floats]:
        return number, signal.channels(order).values()

    blocks = [(window, reader.blocks(window)) for window in windows]
    event = MeanEvent(len(rows), len(lags))
    for _, parts in groupby(reader.map_blocks(read, blocks, "averaging"), lambda part: part[0]):
        event.add(np.concatenate([values for _, values in parts], axis=1))

    dims = ("channel", "lag")
    lag = ("lag", np.array(lags) / reader.fs, {"units": "s"})
    return xr.Dataset(
        {
            "signal": (dims, event.mean(), {"units": reader.unit}),
            "error": (dims, event.error(), {"units": reader.unit}),
            "n_events": ("channel", event.counts),
            "reason": ("channel", event.reasons()),
        },
        channel_coordinates(snapshot.channels, rows) | {"lag": lag},
        {"run": snapshot.run_id, "source": "samples", **left_out, **reader.attributes},
    )


def _validate_times(times: ArrayLike) -> Floats:
    """Return one time or several as an array, or raise InputError."""
    remedy = "give a list of times in s, such as run.events().time"
    try:
        values = np.atleast_1d(times)
    except (TypeError, ValueError):
        values = np.array([None])
    if values.ndim != 1 or values.dtype.kind not in "iuf":
        raise InputError(f"times is not a list of numbers: {remedy}")
    if not len(values):
        raise InputError(f"times is empty, so there is nothing to average: {remedy}")
    if not np.isfinite(values).all():
        raise InputError("times holds a value that is NaN or infinite: leave it out")
    return values.astype(float)


def _lags(lag_s: Interval, fs: float, timebase: Timebase) -> range:
    """Return the lags with from <= lag < to, in samples at the rate `fs` in Hz."""
    start_s, end_s = timebase.extent_s
    if not max(map(abs, lag_s)) <= end_s - start_s:
        raise InputError(
            f"lag_s {list(lag_s)} reaches further than the shot is long, {end_s - start_s:g} s: "
            "give the window around each event in s, such as (-1e-3, 2e-3)"
        )
    lags = range(*(ceil(lag * fs - EDGE_TOLERANCE) for lag in lag_s))
    if not lags:
        raise InputError(
            f"lag_s {list(lag_s)} lies between two samples, which are {1 / fs:g} s apart: widen it"
        )
    return lags


def _find_windows(
    snapshot: RunSnapshot, times_s: Floats, lags: range, decimation: int
) -> tuple[list[Window], dict[str, int]]:
    """Return the window of each event that has all its samples, and the counts of the others."""
    timebase, samples = snapshot.timebase, snapshot.samples
    starts = [span.first_sample for span in timebase.spans]
    n_samples = (len(lags) - 1) * decimation + 1
    windows = []
    n_inside = n_missing = 0
    for span in timebase.spans:
        # A decimation keeps the samples on a grid that begins with the span.
        centres = np.rint((times_s - span.start_s) * timebase.fs / decimation)
        firsts = (centres + lags.start) * decimation
        firsts = firsts[(firsts >= 0) & (firsts + n_samples <= span.n_samples)]
        n_inside += len(firsts)
        for first in np.unique(firsts).astype(int).tolist():
            part = Span(span.first_sample + first, n_samples, span.start_s + first / timebase.fs)
            chunks = list(chunks_of(snapshot, part.first_sample, part.first_sample + n_samples))
            if all(map(samples.has, chunks)):
                windows.append(Window(None, [part], chunks, False, (), starts))
            else:
                n_missing += 1

    n_outside = len(times_s) - n_inside
    start_s, end_s = timebase.extent_s
    causes = {
        f"{n_outside} outside the recording (from {start_s:g} to {end_s:g} s)": n_outside,
        f"{n_missing} over missing chunks": n_missing,
    }
    cause = " and ".join(text for text, count in causes.items() if count)
    if not windows:
        raise InputError(
            f"no event has all the samples of its window, with {cause}: "
            "give times in s within the shot, or shorten lag_s"
        )
    if cause:
        warn_user(f"of the {len(times_s)} events, the average leaves out {cause}")
    return windows, {"n_outside": n_outside, "n_missing": n_missing}
