"""Views of a whole shot over time: its modes, and each chunk's fate."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from delta.analysis.summary import POWER
from delta.config.section import Interval
from delta.model.chunkset import ChunkSet
from delta.physics.events.event_list import EventList
from delta.physics.modes import Mode
from delta.results.detections import EVENT_NOUNS
from delta.storage.ledger import Fate, format_counts
from delta.view.context import ViewContext
from delta.view.overlays import with_tracks
from delta.view.panels import (
    FREQUENCY_LABEL,
    GREEN,
    LIGHT_GREY,
    RED,
    SKY_BLUE,
    TIME_LABEL,
    Bars,
    Layer,
    Panel,
    axis_label,
    in_khz,
)
from delta.view.time_series import shot_span

# Spectra from a quarter of a brief mode spread it this far, in units of 1 / its length.
BLUR_CYCLES = 8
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
    """Plot each mode's track, and those of the harmonics and of pick-up."""
    n_modes = sum(mode.label == "mode" for mode in context.mode_list.modes)
    axes = Panel(
        title="Modes",
        subtitle=f"{n_modes} found",
        x_label=TIME_LABEL,
        y_label=FREQUENCY_LABEL,
        layers=[],
        x_range=context.time_range,
        y_range=in_khz(context.options.band_hz or (0, context.nyquist_hz)),
        shape="wide",
    )
    return with_tracks(axes, context)


def mode_table(modes: xr.Dataset) -> tuple[list[str], list[list[str]]]:
    """Return the headings and the rows of a table of modes, as text."""
    columns = {
        FREQUENCY_LABEL: (modes["frequency"] / 1e3, ".2f"),
        "kind": (modes["label"], "s"),
        "lowest": (modes["lowest_hz"] / 1e3, ".2f"),
        "highest": (modes["highest_hz"] / 1e3, ".2f"),
        "from [s]": (modes["start"], ".4f"),
        "to [s]": (modes["end"], ".4f"),
        "locks [s]": (modes["locked_at"], ".4f"),
        axis_label("amplitude", modes["amplitude"].units): (modes["amplitude"], ".3g"),
        "height [dB]": (modes["prominence"], ".0f"),
        "channels": (modes["n_channels"], "d"),
        "strongest in": (modes["channel"], "s"),
        **{f"{name} [m]": (modes[name], ".3f") for name in "Rz" if modes[name].notnull().any()},
    }
    specs = {"m": ".1f", "m_error": ".2f", "n": ".0f", "q": ".2f", "psi_n": ".2f"}
    for name, spec in specs.items():
        if name in modes and modes[name].notnull().any():
            columns[name.replace("_error", " error")] = modes[name], spec
    cells = [
        [
            format(value, spec) if is_known else ""
            for value, is_known in zip(values.to_numpy(), values.notnull().to_numpy(), strict=True)
        ]
        for values, spec in columns.values()
    ]
    return list(columns), [list(row) for row in zip(*cells, strict=True)]


def event_table(found: EventList) -> tuple[list[str], list[list[str]]]:
    """Return the headings and the rows of a table of events, as text."""
    events = found.events
    columns = {
        "kind": [EVENT_NOUNS[event.kind][0] for event in events],
        "time [s]": [f"{event.time:.5f}" for event in events],
        axis_label("size", found.unit): [f"{event.size:.2g}" for event in events],
        "deepest in": [event.channel for event in events],
    }
    for name in ("R", "z", "inversion_R", "psi_n", "q"):
        places = [getattr(event, name) for event in events]
        if any(place is not None for place in places):
            heading = name if name in ("psi_n", "q") else f"{name.replace('_', ' ')} [m]"
            columns[heading] = ["" if place is None else f"{place:.3f}" for place in places]
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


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
    length_s = mode.end - mode.start
    is_resolved = BLUR_CYCLES / length_s <= (high_hz - low_hz) / 2
    if is_resolved and len(steady) and np.ptp(steady) >= length_s / 2:
        return {"time_s": (float(steady[0]), float(steady[-1])), "band_hz": (low_hz, high_hz)}
    return mode_extent(context, mode)


def mode_extent(context: ViewContext, mode: Mode) -> dict[str, Interval]:
    """Return the window and the band that hold all of a mode."""
    blur_hz = BLUR_CYCLES / (mode.end - mode.start)
    low_hz = min(mode_band(context, mode.lowest_hz)[0], round(mode.lowest_hz - blur_hz, 3))
    high_hz = max(mode_band(context, mode.highest_hz)[1], round(mode.highest_hz + blur_hz, 3))
    band_hz = max(low_hz, 0), min(high_hz, context.nyquist_hz)
    return {"time_s": (round(mode.start, 9), round(mode.end, 9)), "band_hz": band_hz}
