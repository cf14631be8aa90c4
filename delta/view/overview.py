"""Views of a whole shot over time: its modes, and each chunk's fate."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from delta.analysis.summary import POWER
from delta.config.section import Interval
from delta.model.chunkset import ChunkSet
from delta.physics.modes import Mode
from delta.storage.ledger import Fate, format_counts
from delta.view.context import ViewContext
from delta.view.panels import (
    FREQUENCY_LABEL,
    GREEN,
    LIGHT_GREY,
    RED,
    SKY_BLUE,
    TIME_LABEL,
    Bars,
    Curve,
    Layer,
    Panel,
    axis_label,
    in_khz,
)
from delta.view.time_series import shot_span

FATE_COLOURS: dict[Fate, str] = {
    "stored": GREEN,
    "skipped": SKY_BLUE,
    "failed": RED,
    "missing": LIGHT_GREY,
}


class _ChunkGroup(NamedTuple):
    """Consecutive chunks with the same fate for the same reason, and no gap between them."""

    fate: Fate
    reason: str | None
    chunks: list[int]


def chunk_fates(context: ViewContext) -> Panel:
    """Plot a strip over time that shows which chunks were stored, skipped, failed or missing."""
    snapshot = context.snapshot
    groups: list[_ChunkGroup] = []
    for entry in context.health.ledger:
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
        subtitle=format_counts(context.health.counts),
        x_label=TIME_LABEL,
        y_label="",
        layers=layers,
        x_range=shot_span(snapshot),
        x_highlight=context.options.time_s,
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
        x_range=context.time_range,
        y_range=in_khz(context.options.band_hz or (0, context.nyquist_hz)),
        shape="wide",
    )


def mode_table(modes: xr.Dataset) -> tuple[list[str], list[list[str]]]:
    """Return the headings and the rows of a table of modes, as text."""
    columns = {
        FREQUENCY_LABEL: (modes["frequency"] / 1e3, ".2f"),
        "kind": (modes["label"], "s"),
        "lowest": (modes["lowest_hz"] / 1e3, ".2f"),
        "highest": (modes["highest_hz"] / 1e3, ".2f"),
        "from [s]": (modes["start"], ".6g"),
        "to [s]": (modes["end"], ".6g"),
        "locks [s]": (modes["locked_at"], ".4f"),
        axis_label("amplitude", modes["amplitude"].units): (modes["amplitude"], ".4g"),
        "height [dB]": (modes["prominence"], ".0f"),
        "channels": (modes["n_channels"], "d"),
        "strongest in": (modes["channel"], "s"),
        **{f"{name} [m]": (modes[name], ".3f") for name in "Rz" if modes[name].notnull().any()},
    }
    cells = [
        [
            format(value, spec) if is_known else ""
            for value, is_known in zip(values.to_numpy(), values.notnull().to_numpy(), strict=True)
        ]
        for values, spec in columns.values()
    ]
    return list(columns), [list(row) for row in zip(*cells, strict=True)]


def mode_band(context: ViewContext, frequency_hz: float) -> Interval:
    """Return the band in Hz over which the STFT's window function spreads a spectral line."""
    snapshot = context.snapshot
    half_width_hz = snapshot.record.summary_segmenting.lobe * snapshot.summary[POWER].axis.step
    return max(round(frequency_hz - half_width_hz, 3), 0), round(frequency_hz + half_width_hz, 3)


def mode_selection(context: ViewContext, mode: Mode) -> dict[str, Interval]:
    """Return the window and the band in which to map a mode.

    They select the time that it spends near its frequency, or all of it if it sweeps throughout.
    """
    low_hz, high_hz = mode_band(context, mode.frequency)
    time = np.array([mode.start, *mode.track.time[1:-1], mode.end])
    hz = np.interp(time, mode.track.time, mode.track.frequency)
    steady = time[(low_hz <= hz) & (hz <= high_hz)]
    if len(steady) and np.ptp(steady) >= (mode.end - mode.start) / 2:
        return {"time_s": (float(steady[0]), float(steady[-1])), "band_hz": (low_hz, high_hz)}
    band_hz = mode_band(context, mode.lowest_hz)[0], mode_band(context, mode.highest_hz)[1]
    return {"time_s": (mode.start, mode.end), "band_hz": band_hz}
