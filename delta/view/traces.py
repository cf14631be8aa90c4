"""The view of two channels against time, from the whole shot down to single samples."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np

from delta.analysis.screening import Screen
from delta.analysis.summary import TRACE
from delta.config.section import Interval
from delta.model.channels import Indices
from delta.model.timebase import Span
from delta.results.parallel import map_in_threads
from delta.results.samples.window_reader import Block, Scaling, WindowReader
from delta.view.context import ViewContext
from delta.view.overlays import with_events
from delta.view.panels import (
    BLUE,
    ORANGE,
    TIME_LABEL,
    Curve,
    Floats,
    Layer,
    Panel,
    axis_label,
    format_duration,
)
from delta.view.resolution import choose_detail
from delta.view.time_series import read_trace

# A window of up to this many samples is drawn sample by sample, and one of up to that many in dots.
MAX_PLAIN_SAMPLES = 2500
MAX_DOTTED_SAMPLES = 150
# A longer window is cut into about this many groups of samples.
N_GROUPS = 600
# This is appended to a colour as its opacity, in hexadecimal.
ENVELOPE_ALPHA = "40"


class _Groups(NamedTuple):
    """The centre times of groups of samples, and their statistics as (channel, group)."""

    times: Floats
    means: Floats
    minima: Floats
    maxima: Floats


def traces(context: ViewContext) -> Panel:
    """Plot the ref and cmp channels over the time window, or else over the whole shot.

    They are the recorded levels, unless the user has chosen a filter.
    """
    panel = _plain_traces(context)
    return with_events(panel, context) if context.options.overlay else panel


def _plain_traces(context: ViewContext) -> Panel:
    snapshot = context.snapshot_with_results
    context.require_stored_chunk()
    # The reference is drawn last, on top. If both are the same channel, it is drawn once.
    colours = {context.cmp: ORANGE, context.ref: BLUE}
    output = snapshot.summary[TRACE]
    panel = Panel(
        title="Time traces",
        warning=context.window_warning,
        x_label=TIME_LABEL,
        y_label=axis_label("level", output.unit),
        layers=[],
        x_range=context.time_range,
        shape="wide",
    )
    is_filtered = bool(context.options.preprocess)
    is_zoomed = context.options.time_s is not None
    detail = choose_detail(context, len(colours), is_zoomed=is_zoomed, must=is_filtered)
    if detail == "samples":
        return _from_samples(context, panel, colours)

    time_s = _widened(context.options.time_s, output.axis.step)
    names = context.channels.names
    if is_filtered and detail == "summary":
        warning = f"{panel.warning} The filter is not applied to so long a window: zoom in."
        panel = replace(panel, warning=warning.strip())
    return replace(
        panel,
        subtitle=f"means over {format_duration(output.axis.step)}, from the summary",
        is_preview=detail == "preview",
        layers=[
            Curve(*read_trace(snapshot, output, row, time_s), names[row], colour, y_axis=number)
            for number, (row, colour) in enumerate(colours.items())
        ],
    )


def window_traces(context: ViewContext) -> Panel:
    """Plot the same as `traces`, under a title that tells it from a plot of the whole shot."""
    return replace(traces(context), title="Time traces in the window")


def _widened(time_s: Interval | None, step_s: float) -> Interval | None:
    """Add a step to both ends of a window, so that a line through its points reaches them."""
    return time_s and (time_s[0] - step_s, time_s[1] + step_s)


def _from_samples(context: ViewContext, panel: Panel, colours: dict[int, str]) -> Panel:
    """Fill a panel with every sample, or with the means and the envelope of groups of samples."""
    rows = np.array(sorted(colours), np.int32)
    is_filtered = bool(context.options.preprocess)
    fs = context.fs if is_filtered else context.recorded_fs
    n_samples = round(context.window.n_samples * fs / context.recorded_fs)
    size = 1 if n_samples <= MAX_PLAIN_SAMPLES else ceil(n_samples / N_GROUPS)
    blocks = _filtered_blocks(context, rows) if is_filtered else _level_blocks(context, rows)
    groups = _group_blocks(blocks, size, fs, context.recorded_fs)

    envelopes: list[Layer] = []
    lines: list[Layer] = []
    for number, (channel, colour) in enumerate(colours.items()):
        row = np.searchsorted(rows, channel)
        line = Curve(groups.times, groups.means[row], colour=colour, y_axis=number)
        lines.append(replace(line, label=context.channels.names[channel]))
        if size > 1:
            # A line that zigzags between the extremes fills the band between them.
            extremes = np.column_stack([groups.minima[row], groups.maxima[row]]).ravel()
            times = groups.times.repeat(2)
            envelopes.append(replace(line, x=times, y=extremes, colour=colour + ENVELOPE_ALPHA))
        elif n_samples <= MAX_DOTTED_SAMPLES:
            lines.append(replace(line, style="dot"))

    subtitle = f"every sample, {format_duration(1 / fs)} apart"
    if size > 1:
        subtitle = f"mean, minimum and maximum of the samples in each {format_duration(size / fs)}"
    if is_filtered:
        panel = replace(panel, y_label=axis_label("signal", context.snapshot.signal_unit))
    if is_filtered or context.snapshot.settings.preprocess:
        subtitle += ", filtered" if is_filtered else ", not filtered"
    return replace(panel, subtitle=subtitle, layers=envelopes + lines)


def _level_blocks(context: ViewContext, rows: Indices) -> Iterator[tuple[Span, Floats]]:
    """Yield the window's recorded levels in blocks. They are shown also where a channel is bad."""
    snapshot = context.snapshot
    screen = Screen.of(snapshot.record.header, snapshot.settings.source)
    at_zero, at_one = (screen.levels(np.full(len(snapshot.channels), count)) for count in (0, 1.0))
    reader = WindowReader(snapshot, rows, [])
    # The recorded values are taken as they are, so no pass for the mean is needed.
    unscaled = Scaling(np.zeros(len(at_zero)), np.ones(len(at_zero)))

    def read(block: Block) -> tuple[Span, Floats]:
        samples = reader.read(block, unscaled).inner
        return block.span, samples * (at_one - at_zero)[rows, None] + at_zero[rows, None]

    return map_in_threads(read, reader.blocks(context.window), "traces")


def _filtered_blocks(context: ViewContext, rows: Indices) -> Iterator[tuple[Span, Floats]]:
    """Yield the window's normalised and preprocessed signal in blocks."""
    reader = WindowReader(context.snapshot, rows, context.options.preprocess)
    blocks = [(context.window, reader.blocks(context.window))]
    return reader.map_blocks(
        lambda _, block, signal: (block.span, signal.values()), blocks, "traces"
    )


def _group_blocks(
    blocks: Iterator[tuple[Span, Floats]], size: int, fs: float, recorded_fs: float
) -> _Groups:
    """Reduce blocks of samples to groups of `size`, with a group of NaN at each gap."""
    parts = []
    end_s = None
    for span, values in blocks:
        if end_s is not None and span.start_s > end_s + 1 / fs - 0.5 / recorded_fs:
            blank = np.full((len(values), 1), np.nan)
            parts.append(_Groups(np.array([end_s]), blank, blank, blank))
        end_s = span.end_s(recorded_fs)
        starts = np.arange(0, values.shape[1], size)
        counts = np.diff(starts, append=values.shape[1])
        values = np.where(np.isfinite(values), values, np.nan)
        parts.append(
            _Groups(
                span.start_s + (starts + (counts - 1) / 2) / fs,
                np.add.reduceat(values, starts, axis=1) / counts,
                np.fmin.reduceat(values, starts, axis=1),
                np.fmax.reduceat(values, starts, axis=1),
            )
        )
    return _Groups(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))
