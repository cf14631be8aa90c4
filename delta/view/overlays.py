"""Draw a run's mode tracks over a spectrogram and its events on traces, and say where to zoom."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from delta.analysis.summary import POWER
from delta.config.section import Interval
from delta.physics.events.event_list import Event
from delta.physics.mode_names import name_of_numbers
from delta.physics.modes import Mode, select_modes
from delta.results.detections import EVENT_NOUNS
from delta.view.context import ViewContext
from delta.view.panels import BLACK, GREEN, PINK, RED, Curve, CurveStyle, Layer, Panel

TRACK_STYLES: dict[str, tuple[str, str, CurveStyle]] = {
    "mode": ("mode", RED, "line"),
    "harmonic": ("harmonic", PINK, "dashed"),
    "pickup": ("pick-up", "#aaaaaa", "dashed"),
}
EVENT_STYLES: dict[str, tuple[str, CurveStyle]] = {
    "sawtooth": (GREEN, "triangle"),
    "elm": (RED, "triangle"),
    "crash": (BLACK, "square"),
}
# A track that is shorter than this share of the time axis gets a ring, or it could not be seen.
MIN_VISIBLE_SHARE = 0.01
# An event's window reaches this far to each side, if the run has its samples.
EVENT_MARGIN_S = 2e-3


def with_tracks(panel: Panel, context: ViewContext) -> Panel:
    """Return a panel of frequency against time, with the track of each mode that is in it."""
    found = context.mode_list
    numbers = select_modes(found, panel.x_range, context.options.band_hz)
    start_s, end_s = panel.x_range or (0, 0)
    layers: list[Layer] = []
    # The plasma's modes are drawn last, on top.
    for label, (name, colour, style) in reversed(TRACK_STYLES.items()):
        modes = {i: found.modes[i] for i in numbers if found.modes[i].label == label}
        if modes:
            layers.append(replace(_tracks(modes), label=name, colour=colour, style=style))
        shortest_s = MIN_VISIBLE_SHARE * (end_s - start_s)
        if brief := {i: mode for i, mode in modes.items() if mode.end - mode.start < shortest_s}:
            points = [((mode.start + mode.end) / 2, mode.frequency) for mode in brief.values()]
            layers.append(_markers(brief, points, f"brief {name}", colour, "ring"))
    if locked := {i: found.modes[i] for i in numbers if found.modes[i].locked_at is not None}:
        points = [(mode.end, 0.0) for mode in locked.values()]
        layers.append(_markers(locked, points, "locks", RED, "square"))
    return replace(panel, layers=[*panel.layers, *layers])


def with_events(panel: Panel, context: ViewContext) -> Panel:
    """Return a panel of traces with a marker at each event in it.

    The markers of one kind are on a trace in which such an event is deepest, or else on the last.
    """
    traces = {each.label: each for each in panel.layers if isinstance(each, Curve) and each.label}
    start_s, end_s = panel.x_range or (-np.inf, np.inf)
    events = context.event_list.events
    by_kind = {event.kind: event.channel for event in events if event.channel in traces}
    groups: dict[tuple[str, str], dict[int, Event]] = {}
    for number, event in enumerate(events):
        if start_s <= event.time <= end_s:
            name = by_kind.get(event.kind, list(traces)[-1])
            groups.setdefault((event.kind, name), {})[number] = event
    layers: list[Layer] = []
    for (kind, name), group in groups.items():
        trace = traces[name]
        times = np.array([event.time for event in group.values()])
        colour, style = EVENT_STYLES[kind]
        layers.append(
            Curve(
                *(times, _values_before(trace, times), EVENT_NOUNS[kind][0], colour, style),
                tooltips=list(map(describe_event, group.values())),
                targets=[f"event-{number}" for number in group],
                y_axis=trace.y_axis,
            )
        )
    return replace(panel, layers=[*panel.layers, *layers])


def mode_zoom(context: ViewContext, mode: Mode) -> dict[str, object]:
    """Return the options with which a spectrogram shows a mode best, with some room around it."""
    length_s = mode.end - mode.start
    margin_s = max(length_s / 5, 500 / context.fs)
    margin_hz = max((mode.highest_hz - mode.lowest_hz) / 3, mode.frequency / 2, 20 / length_s)
    if not context.has_samples:
        margin_s = max(margin_s, 2 * context.snapshot.timebase.chunk_size / context.recorded_fs)
        margin_hz = max(margin_hz, 8 * context.snapshot.summary[POWER].axis.step)
    low_hz = max(mode.lowest_hz - margin_hz, 0.0)
    return {
        "time_s": _within_shot(context, mode.start - margin_s, mode.end + margin_s),
        "band_hz": (low_hz, min(mode.highest_hz + margin_hz, context.nyquist_hz)),
        "channel": mode.clearest,
    }


def event_zoom(context: ViewContext, event: Event) -> dict[str, object]:
    """Return the options with which the traces show an event best."""
    margin_s = max(EVENT_MARGIN_S * (1 if context.has_samples else 3), 50 / context.recorded_fs)
    time_s = _within_shot(context, event.time - margin_s, event.time + margin_s)
    return {"time_s": time_s, "ref": event.channel}


def describe_mode(number: int, mode: Mode) -> str:
    """Return a mode's number, frequency and times as one line."""
    name = TRACK_STYLES[mode.label][0]
    kind = "" if mode.label == "mode" else f" ({name})"
    if numbers := name_of_numbers(mode.m, mode.m_error, mode.n):
        kind += f" ({numbers})"
    end = (
        f"to {mode.end:.6g} s" if mode.locked_at is None else f"until it locks at {mode.end:.6g} s"
    )
    return f"mode {number}{kind}: {mode.frequency / 1e3:.3g} kHz, from {mode.start:.6g} {end}"


def describe_event(event: Event) -> str:
    """Return an event's kind and time as one line."""
    return f"{EVENT_NOUNS[event.kind][0]} at {event.time:.5f} s, deepest in {event.channel}"


def whole_track(mode: Mode) -> tuple[list[float], list[float]]:
    """Return the times and frequencies of a mode's track, extended to its start and its end."""
    hz = mode.track.frequency
    return [mode.start, *mode.track.time, mode.end], [hz[0], *hz, hz[-1]]


def _tracks(modes: dict[int, Mode]) -> Curve:
    """Return one curve with all tracks from their starts to their ends, and a NaN after each."""
    x: list[float] = []
    y: list[float] = []
    tooltips = []
    targets = []
    for number, mode in modes.items():
        time_s, hz = whole_track(mode)
        x += [*time_s, np.nan]
        y += [*hz, np.nan]
        tooltips += [describe_mode(number, mode)] * (len(hz) + 1)
        targets += [f"mode-{number}"] * (len(hz) + 1)
    return Curve(np.array(x), np.array(y) / 1e3, tooltips=tooltips, targets=targets)


def _markers(
    modes: dict[int, Mode],
    points: Sequence[tuple[float, float]],
    label: str,
    colour: str,
    style: CurveStyle,
) -> Curve:
    time_s, hz = np.transpose(points)
    tooltips = [describe_mode(number, mode) for number, mode in modes.items()]
    targets = [f"mode-{number}" for number in modes]
    return Curve(time_s, hz / 1e3, label, colour, style, tooltips=tooltips, targets=targets)


def _values_before(trace: Curve, times: np.ndarray) -> np.ndarray:
    """Return a trace's last finite value before each time, or 0 if it has none at all."""
    is_finite = np.isfinite(trace.y)
    if not is_finite.any():
        return np.zeros(len(times))
    before = np.searchsorted(trace.x[is_finite], times) - 1
    return np.asarray(trace.y[is_finite][before.clip(0)])


def _within_shot(context: ViewContext, start_s: float, end_s: float) -> Interval:
    first_s, last_s = context.snapshot.timebase.extent_s
    return round(max(start_s, first_s), 9), round(min(end_s, last_s), 9)
