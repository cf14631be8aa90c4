"""Views of a whole shot over time: its spectrogram, traces, modes, and each chunk's fate."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from delta.analysis.summary import POWER, TRACE
from delta.config.section import Interval
from delta.model.chunkset import ChunkSet
from delta.registry.analyses import DENSITY
from delta.storage.ledger import Fate, count_fates, format_counts
from delta.view.context import ViewContext
from delta.view.panels import (
    BLUE,
    FREQUENCY_LABEL,
    GREEN,
    LIGHT_GREY,
    ORANGE,
    RED,
    SKY_BLUE,
    TIME_LABEL,
    Bars,
    ColourScale,
    Curve,
    Layer,
    Panel,
    axis_label,
    decibels,
    in_khz,
)
from delta.view.time_series import heatmap_over_time, read_trace, shot_span

FATE_COLOURS: dict[Fate, str] = {
    "stored": GREEN,
    "skipped": SKY_BLUE,
    "failed": RED,
    "missing": LIGHT_GREY,
}
MAX_DYNAMIC_RANGE_DB = 60


class _ChunkGroup(NamedTuple):
    """Consecutive chunks with the same fate for the same reason, and no gap between them."""

    fate: Fate
    reason: str | None
    chunks: list[int]


def spectrogram(context: ViewContext) -> Panel:
    """Plot the auto-power over time, of the selected channel or as the mean of the good ones."""
    snapshot = context.snapshot_with_results
    output = snapshot.summary[POWER]
    chunks = list(range(snapshot.record.n_chunks))
    if context.options.channel is None:
        subject = "mean of the good channels"
        spectra = context.cache.mean_power(snapshot, chunks)
    else:
        row = context.channels.index(context.options.channel)
        subject = context.channels.names[row]
        spectra = {
            chunk: snapshot.read(output, chunk)[row] * snapshot.rms(chunk)[row] ** 2
            for chunk in snapshot.chunks_with(chunks, output)
        }
    heatmap = heatmap_over_time(snapshot, spectra, output.axis.values / 1e3, output.axis.step / 1e3)
    heatmap = replace(heatmap, values=decibels(heatmap.values))
    label = axis_label("power", f"dB re 1 {DENSITY.format(snapshot.signal_unit)}")
    # The scale ignores zero frequency, which detrending empties.
    scale = ColourScale.from_values(label, heatmap.values[1:], clip_percent=0.05)
    return Panel(
        title=f"Spectrogram, {subject}",
        x_label=TIME_LABEL,
        y_label=FREQUENCY_LABEL,
        layers=[heatmap],
        colour_scale=replace(scale, low=max(scale.low, scale.high - MAX_DYNAMIC_RANGE_DB)),
        x_range=shot_span(snapshot),
        y_range=(0, context.nyquist_hz / 1e3),
        x_highlight=context.options.time_s,
        y_highlight=in_khz(context.options.band_hz),
        shape="wide",
    )


def traces(context: ViewContext) -> Panel:
    """Plot the levels of the ref and cmp channels over the whole shot."""
    return replace(_traces_panel(context, "Time traces", None), x_highlight=context.options.time_s)


def window_traces(context: ViewContext) -> Panel:
    """Plot the levels of the ref and cmp channels over the selected time window."""
    return _traces_panel(context, "Time traces in the window", context.options.time_s)


def _traces_panel(context: ViewContext, title: str, time_s: Interval | None) -> Panel:
    snapshot = context.snapshot_with_results
    output = snapshot.summary[TRACE]
    # The reference is drawn last, on top. If both are the same channel, it is drawn once.
    colours = {context.cmp: ORANGE, context.ref: BLUE}
    return Panel(
        title=title,
        subtitle=f"means over {output.axis.step * 1e6:.3g} µs",
        x_label=TIME_LABEL,
        y_label=axis_label("level", output.unit),
        layers=[
            Curve(*read_trace(snapshot, output, row, time_s), context.channels.names[row], colour)
            for row, colour in colours.items()
        ],
        x_range=time_s or shot_span(snapshot),
        shape="wide",
    )


def chunk_fates(context: ViewContext) -> Panel:
    """Plot a strip over time that shows which chunks were stored, skipped, failed or missing."""
    snapshot = context.snapshot
    groups: list[_ChunkGroup] = []
    for entry in snapshot.ledger(context.state):
        starts_group = not groups or snapshot.timebase.offset(entry.chunk) == 0
        if starts_group or (groups[-1].fate, groups[-1].reason) != (entry.fate, entry.reason):
            groups.append(_ChunkGroup(entry.fate, entry.reason, []))
        groups[-1].chunks.append(entry.chunk)

    layers: list[Layer] = []
    for fate, colour in FATE_COLOURS.items():
        if with_fate := [group for group in groups if group.fate == fate]:
            start, end = np.array([snapshot.span_s(group.chunks) for group in with_fate]).T
            tooltips = [
                f"{ChunkSet.of(*chunks)} {fate}" + (f": {reason}" if reason else "")
                for _, reason, chunks in with_fate
            ]
            layers.append(Bars(start, end - start, np.zeros(len(start)), fate, colour, tooltips))
    return Panel(
        title="Each chunk's fate",
        subtitle=format_counts(count_fates(snapshot.entries.values(), snapshot.record.n_chunks)),
        x_label=TIME_LABEL,
        y_label="",
        layers=layers,
        x_range=shot_span(snapshot),
        shape="strip",
    )


def modes(context: ViewContext) -> Panel:
    """Plot each mode as a line at its frequency, from its start to its end."""
    frequency_khz = context.modes["frequency"].to_numpy() / 1e3
    start = context.modes["start"].to_numpy()
    end = context.modes["end"].to_numpy()
    # One curve holds all the lines, with a NaN after each to break it.
    gap = np.full(len(start), np.nan)
    x = np.column_stack([start, end, gap]).ravel()
    y = np.column_stack([frequency_khz, frequency_khz, gap]).ravel()
    return Panel(
        title="Modes",
        subtitle=f"{len(start)} found",
        x_label=TIME_LABEL,
        y_label=FREQUENCY_LABEL,
        layers=[Curve(x, y), Curve((start + end) / 2, frequency_khz, style="dot")],
        x_range=shot_span(context.snapshot),
        y_range=(0, context.nyquist_hz / 1e3),
        shape="wide",
    )


def mode_table(modes: xr.Dataset) -> tuple[list[str], list[list[str]]]:
    """Return the headings and the rows of a table of modes, as text."""
    columns = {
        FREQUENCY_LABEL: (modes["frequency"] / 1e3, ".2f"),
        "from [s]": (modes["start"], ".6g"),
        "to [s]": (modes["end"], ".6g"),
        axis_label("amplitude", modes["amplitude"].units): (modes["amplitude"], ".4g"),
        "height [dB]": (modes["prominence"], ".0f"),
        "channels": (modes["n_channels"], "d"),
        "strongest in": (modes["channel"], "s"),
        **{f"{name} [m]": (modes[name], ".3f") for name in "Rz" if modes[name].notnull().any()},
    }
    cells = [
        [format(value, spec) for value in values.to_numpy()] for values, spec in columns.values()
    ]
    return list(columns), [list(row) for row in zip(*cells, strict=True)]


def mode_band(context: ViewContext, frequency_hz: float) -> Interval:
    """Return the band in Hz over which the STFT's window function spreads a spectral line."""
    snapshot = context.snapshot
    half_width_hz = snapshot.record.summary_segmenting.lobe * snapshot.summary[POWER].axis.step
    return max(round(frequency_hz - half_width_hz, 3), 0), round(frequency_hz + half_width_hz, 3)
