"""Views of where the processor's time went, as in Figs. 5 to 9 of Kube et al. (2020)."""

from dataclasses import replace

import numpy as np

from delta.errors import InputError
from delta.results.throughput import WORK_STAGES, bottleneck, chunk_times
from delta.view.context import ViewContext
from delta.view.panels import BLUE, GREEN, GREY, ORANGE, Bars, Layer, Panel

STAGE_COLOURS = {"queue": GREY, "stft": ORANGE, "kernels": BLUE, "store": GREEN}

# One bar: its start in Unix time, its length in s, and the chunk or rank that it belongs to.
TimeSpan = tuple[float, float, int]


def queue_times(context: ViewContext) -> Panel:
    """Plot how long each chunk waited, from its arrival until a worker began on it."""
    spans = [
        (times.arrived, times.begun - times.arrived, times.chunk)
        for times in chunk_times(context.snapshot.entries.values())
    ]
    return _panel_by_chunk(context, "Time in the queue", "queue", spans)


def stft_times(context: ViewContext) -> Panel:
    """Plot when each chunk's STFT was computed, and how long it took."""
    spans = [
        (timing.start, timing.seconds, entry.chunk)
        for entry in context.snapshot.entries.values()
        for timing in entry.timings
        if timing.stage == "stft"
    ]
    return _panel_by_chunk(context, "STFT time", "stft", spans)


def rank_times(context: ViewContext) -> Panel:
    """Plot which stage each MPI rank was working on over time, and name the bottleneck."""
    entries = list(context.snapshot.entries.values())
    timings = [timing for entry in entries for timing in entry.timings]
    layers: list[Layer] = []
    for stage in WORK_STAGES:
        if spans := [(t.start, t.seconds, t.rank) for t in timings if t.stage == stage]:
            layers.append(_stage_bars(context, stage, spans))
    slowest = bottleneck(entries)
    subtitle = f"bottleneck: {slowest.name}" if slowest else ""
    return _timing_panel(context, "Each rank's activity", subtitle, "rank", layers)


def _panel_by_chunk(context: ViewContext, title: str, stage: str, spans: list[TimeSpan]) -> Panel:
    """Plot one stage with a bar for each chunk. A single stage needs no legend."""
    bars = replace(_stage_bars(context, stage, spans), label="")
    median_ms, longest_ms = np.percentile(1e3 * bars.length, [50, 100])
    subtitle = f"median {median_ms:,.1f} ms, longest {longest_ms:,.1f} ms"
    return _timing_panel(context, title, subtitle, "chunk", [bars])


def _stage_bars(context: ViewContext, stage: str, spans: list[TimeSpan]) -> Bars:
    first_arrival, _ = _wall_time_span(context)
    start, seconds, y = np.array(spans, float).reshape(-1, 3).T
    return Bars(start - first_arrival, seconds, y, stage, STAGE_COLOURS[stage])


def _timing_panel(
    context: ViewContext, title: str, subtitle: str, y_label: str, layers: list[Layer]
) -> Panel:
    first_arrival, last_finish = _wall_time_span(context)
    return Panel(
        title=title,
        subtitle=subtitle,
        x_label="wall time since the first chunk came [s]",
        y_label=y_label,
        layers=layers,
        x_range=(0, last_finish - first_arrival),
        is_y_integer=True,
    )


def _wall_time_span(context: ViewContext) -> tuple[float, float]:
    """Return when the first chunk arrived and when the last was finished, in Unix time."""
    done = chunk_times(context.snapshot.entries.values())
    if not done:
        raise InputError(f"run {context.snapshot.run_id} has analysed no chunk: wait for one")
    return min(times.arrived for times in done), done[-1].finished
