"""The view of the shot's other diagnostics, on this run's time axis."""

from dataclasses import replace

import numpy as np

from delta.errors import DamageError, InputError
from delta.results.shot_runs import name_of
from delta.results.snapshot import RunSnapshot
from delta.view.context import ViewContext, ViewOptions
from delta.view.panels import BLUE, PALETTE, TIME_LABEL, Curve, Layer, Panel
from delta.view.traces import traces

# Each trace fills this share of the height that it has.
TRACE_HEIGHT = 0.85


def other_runs(context: ViewContext) -> Panel:
    """Plot a channel of each other run of the shot, one above another, each to its own scale."""
    if not context.other_runs:
        raise InputError("the store has no run of another diagnostic of this shot: add one")
    layers: list[Layer] = []
    ranges: list[str] = []
    reasons = []
    for number, run in enumerate(context.other_runs):
        try:
            panel = _one_trace(context, run)
        except (InputError, DamageError) as error:
            reasons.append(f"Run {run.run_id} is not shown: {error}.")
            continue
        curves = [layer for layer in panel.layers if isinstance(layer, Curve)]
        values = np.concatenate([curve.y for curve in curves])
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
        for curve in curves:
            y = TRACE_HEIGHT * (curve.y - low) / ((high - low) or 1) - len(ranges)
            colour = curve.colour.replace(BLUE, PALETTE[number % len(PALETTE)])
            layers.append(replace(curve, y=y, colour=colour, is_guide=True))
        name = next(curve.label for curve in curves if curve.label)
        unit = panel.y_label.removeprefix("level")
        ranges.append(f"{name} ({name_of(run)}) from {low:.3g} to {high:.3g}{unit}")
    if not ranges:
        raise InputError(" ".join(reasons))
    return Panel(
        title="Other diagnostics",
        subtitle=", ".join(ranges),
        warning=" ".join(reasons),
        x_label=TIME_LABEL,
        y_label="",
        layers=layers,
        x_range=context.time_range,
        shape="wide",
    )


def context_of(run: RunSnapshot, context: ViewContext) -> ViewContext:
    """Return a context of another run, whose window is its share of this one's time axis."""
    start_s, end_s = run.timebase.extent_s
    from_s, to_s = context.time_range or (start_s, end_s)
    if end_s <= from_s or to_s <= start_s:
        raise InputError(f"it is from {start_s:g} to {end_s:g} s, outside this window")
    options = ViewOptions(time_s=(max(from_s, start_s), min(to_s, end_s)))
    return ViewContext(run, options, is_interactive=True)


def _one_trace(context: ViewContext, run: RunSnapshot) -> Panel:
    theirs = context_of(run, context)
    return traces(theirs.with_options(ref=theirs.ref_name, cmp=theirs.ref_name))
