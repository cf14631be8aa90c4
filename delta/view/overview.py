"""Views of a whole shot."""

from dataclasses import replace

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
    GREEN,
    ORANGE,
    PALE,
    RED,
    SKY,
    Bars,
    Curve,
    Layer,
    Panel,
    Scale,
    decibels,
    labelled,
)
from delta.view.time_series import TIME, image_of, shot_span, trace_of

FATE_COLOURS: dict[Fate, str] = {"stored": GREEN, "skipped": SKY, "failed": RED, "missing": PALE}
DEEPEST_DB = 60


def spectrogram(scene: ViewContext) -> Panel:
    stored, name = scene.stored, scene.choice.channel
    output, chunks = stored.summary[POWER], list(range(stored.record.n_chunks))
    if name is None:
        columns, title = scene.memory.mean_power(stored, chunks), "mean of the good channels"
    else:
        row = scene.channels.index(name)
        columns = {
            chunk: stored.read(output, chunk)[row] * stored.rms(chunk)[row] ** 2
            for chunk in stored.chunks_with(chunks, output)
        }
        title = scene.channels.names[row]
    image = image_of(stored, columns, output.axis.values / 1e3, output.axis.step / 1e3)
    image = replace(image, values=decibels(image.values))
    unit = f"dB re 1 {DENSITY.format(stored.signal_unit)}"
    scale = Scale.fitting(labelled("power", unit), image.values[1:], cut=0.05)
    return Panel(
        title=f"Spectrogram, {title}",
        x_label=TIME,
        y_label="frequency [kHz]",
        layers=[image],
        scale=replace(scale, low=max(scale.low, scale.high - DEEPEST_DB)),
        x_range=shot_span(stored),
        y_range=(0, scene.nyquist_hz / 1e3),
        x_marked=scene.choice.time_s,
        y_marked=_in_khz(scene.choice.band_hz),
        shape="wide",
    )


def traces(scene: ViewContext) -> Panel:
    return replace(_traces(scene, "Time traces", None), x_marked=scene.choice.time_s)


def window_traces(scene: ViewContext) -> Panel:
    return _traces(scene, "Time traces in the window", scene.choice.time_s)


def _traces(scene: ViewContext, title: str, time_s: Interval | None) -> Panel:
    stored, names = scene.stored, scene.channels.names
    output, rows = stored.summary[TRACE], {scene.cmp: ORANGE, scene.ref: BLUE}
    return Panel(
        title=title,
        x_label=TIME,
        y_label=labelled("level", output.unit),
        layers=[
            Curve(*trace_of(stored, output, row, time_s), names[row], colour)
            for row, colour in rows.items()
        ],
        note=f"means over {output.axis.step * 1e6:.3g} µs",
        x_range=time_s or shot_span(stored),
        shape="wide",
    )


def fates(scene: ViewContext) -> Panel:
    run, n_chunks = scene.run, scene.run.record.n_chunks
    stretches: list[tuple[Fate, str | None, list[int]]] = []
    for entry in run.ledger(scene.state):
        follows = stretches and run.record.header.timebase.offset(entry.chunk)
        if not follows or stretches[-1][:2] != (entry.fate, entry.reason):
            stretches.append((entry.fate, entry.reason, []))
        stretches[-1][2].append(entry.chunk)
    layers: list[Layer] = []
    for fate, colour in FATE_COLOURS.items():
        if found := [(why, chunks) for each, why, chunks in stretches if each == fate]:
            start, end = np.array([run.span_s(chunks) for _, chunks in found]).T
            texts = [
                f"{ChunkSet.of(*chunks)} {fate}" + (f": {why}" if why else "")
                for why, chunks in found
            ]
            layers.append(Bars(start, end - start, np.zeros(len(found)), fate, colour, texts))
    return Panel(
        title="Each chunk's fate",
        x_label=TIME,
        y_label="",
        layers=layers,
        note=format_counts(count_fates(run.entries.values(), n_chunks)),
        x_range=shot_span(run),
        shape="strip",
    )


def modes(scene: ViewContext) -> Panel:
    found = scene.modes
    kHz, gap = found["frequency"].to_numpy() / 1e3, np.full(found.sizes["mode"], np.nan)
    spans = np.ravel([found["start"], found["end"], gap], "F"), np.ravel([kHz, kHz, gap], "F")
    middles = ((found["start"] + found["end"]) / 2).to_numpy()
    return Panel(
        title="Modes",
        x_label=TIME,
        y_label="frequency [kHz]",
        layers=[Curve(*spans), Curve(middles, kHz, style="dot")],
        note=f"{len(kHz)} found",
        x_range=shot_span(scene.run),
        y_range=(0, scene.nyquist_hz / 1e3),
        shape="wide",
    )


def mode_table(found: xr.Dataset) -> tuple[list[str], list[list[str]]]:
    """Its heads and its rows."""
    columns = {
        "frequency [kHz]": (found["frequency"] / 1e3, ".2f"),
        "from [s]": (found["start"], ".6g"),
        "to [s]": (found["end"], ".6g"),
        labelled("amplitude", found["amplitude"].units): (found["amplitude"], ".4g"),
        "height [dB]": (found["prominence"], ".0f"),
        "channels": (found["n_channels"], "d"),
        "strongest in": (found["channel"], "s"),
        **{f"{x} [m]": (found[x], ".3f") for x in "Rz" if found[x].notnull().any()},
    }
    cells = [[format(v, how) for v in values.to_numpy()] for values, how in columns.values()]
    return list(columns), [list(row) for row in zip(*cells, strict=True)]


def mode_band(scene: ViewContext, frequency_hz: float) -> Interval:
    """As far as the window spreads a line."""
    reach = scene.run.record.summary_segmenting.lobe * scene.run.summary[POWER].axis.step
    return max(round(frequency_hz - reach, 3), 0), round(frequency_hz + reach, 3)


def _in_khz(band_hz: Interval | None) -> Interval | None:
    return band_hz and (band_hz[0] / 1e3, band_hz[1] / 1e3)
