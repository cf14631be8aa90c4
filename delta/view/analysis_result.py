"""The view of any analysis's result, a plugin's too, chosen by the shape that it declares."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.config.section import Interval
from delta.errors import InputError
from delta.model.output import Axis, Output
from delta.registry.analyses import kind_spec
from delta.view.averages import describe_chunks
from delta.view.channel_layout import ChannelLayout, with_reasons
from delta.view.context import ViewContext
from delta.view.flux_surfaces import chosen_layout, with_surfaces
from delta.view.panels import (
    PALETTE,
    TIME_LABEL,
    ColourScale,
    Curve,
    Floats,
    Heatmap,
    Layer,
    Panel,
    axis_label,
    cell_edges,
    decibels,
    format_duration,
)
from delta.view.time_series import heatmap_over_time, limit_rows, nan_mean, read_trace

# For a stored unit, the unit in which an axis is shown, and the factor that converts to it.
DISPLAY_UNITS = {"Hz": ("kHz", 1e-3), "s": ("µs", 1e6)}


class _DisplayAxis(NamedTuple):
    """An axis of a result as it is plotted: in rising order, and in a convenient unit."""

    values: Floats
    step: float
    label: str
    order: np.ndarray  # the indices that put the stored values in that order
    limits: Interval | None = None  # the selected band, on a frequency axis


def analysis_result(context: ViewContext) -> Panel:
    """Plot the selected analysis, or else the first, for the selected channel or pair.

    A number for each channel becomes a map. Otherwise, a number or a few named ones become points
    over time, one axis becomes a heatmap over time, and more axes a heatmap of the mean over time.
    """
    snapshot = context.snapshot_with_results
    output = snapshot.output(context.options.analysis or snapshot.record.outputs[0].name)
    if output.over == "channel" and not output.axes:
        return _channel_map(context, output)
    band_hz = context.options.band_hz
    row, is_swapped, title = _nearest_row(context, output)
    panel = Panel(title=title, x_label=TIME_LABEL, y_label="", layers=[], shape="wide")
    if output.is_time_series:
        curve = Curve(*read_trace(snapshot, output, row, context.options.time_s))
        label = axis_label(output.name, output.unit)
        return replace(panel, y_label=label, layers=[curve], x_range=context.options.time_s)

    def read_row(chunk: int) -> NDArray[Any]:
        values = snapshot.read(output, chunk, np.array([row]))[0]
        return output.swapped(values) if is_swapped else values

    if len(output.axes) > 1:
        mean, subtitle = _mean_over_window(context, output, read_row)
        return _with_last_two_axes(replace(panel, subtitle=subtitle), output, mean, band_hz)
    chunks = snapshot.chunks_with(context.touched_chunks, output)
    by_chunk = {chunk: _magnitude_if_complex(np.atleast_1d(read_row(chunk))) for chunk in chunks}
    if context.options.time_s and not by_chunk:
        raise _did_not_run_error(output)
    chunk_s = format_duration(snapshot.timebase.longest_chunk / snapshot.timebase.fs)
    subtitle = f"as stored, for each chunk of {chunk_s}"
    panel = replace(panel, subtitle=subtitle, x_range=context.time_range)
    if not output.axes or _has_text_values(output.axis):
        return _with_points(panel, context, output, by_chunk)
    y = _display_axis(output.axis, band_hz)
    by_chunk = {chunk: values[y.order] for chunk, values in by_chunk.items()}
    heatmap = heatmap_over_time(snapshot, by_chunk, y.values, y.step)
    return _with_heatmap(replace(panel, y_label=y.label, y_range=y.limits), output, heatmap)


def _nearest_row(context: ViewContext, output: Output) -> tuple[int, bool, str]:
    """Find the stored channel or pair that is nearest on the grid to the selected one.

    Return its row, whether the pair is stored in the other order, and a title that names it.
    """
    if output.over is None:
        return 0, False, output.name
    refs, cmps = output.row_channels()
    names = context.channels.names
    cells = context.grid_cells
    to_ref = np.abs(cells - cells[context.ref]).sum(axis=1)
    if output.over == "channel":
        row = int(np.argmin(to_ref[refs]))
        return row, False, f"{output.name}, {names[refs[row]]}"

    # Some kinds, such as the bicoherence, are by default of one channel with itself.
    prefers_self_pair = (
        kind_spec(output.kind).default_pairs == "self" and context.options.cmp is None
    )
    to_cmp = to_ref if prefers_self_pair else np.abs(cells - cells[context.cmp]).sum(axis=1)
    distances = [to_ref[refs] + to_cmp[cmps]]
    if output.swap != "unknown":
        distances.append(to_ref[cmps] + to_cmp[refs])
    is_swapped, row = divmod(int(np.argmin(distances)), len(refs))
    ref, cmp = (cmps[row], refs[row]) if is_swapped else (refs[row], cmps[row])
    return row, bool(is_swapped), f"{output.name}, {names[ref]} with {names[cmp]}"


def _mean_over_window(
    context: ViewContext, output: Output, read: Callable[[int], NDArray[Any]]
) -> tuple[Floats, str]:
    """Average the finite values that `read` gives for each chunk. Also return a subtitle."""
    total = np.array(0.0)
    count = np.array(0)
    for chunk in context.snapshot_to_average.chunks_with(context.chunks, output):
        values = read(chunk)
        is_finite = np.isfinite(values)
        total = total + np.where(is_finite, values, 0)
        count = count + is_finite
    if not total.ndim:
        raise _did_not_run_error(output)
    # Dividing a complex number by NaN would warn, and multiplying does not.
    mean = total * (1 / np.where(count, count, np.nan))
    subtitle = f"mean over chunks, {describe_chunks(context, output.name)}"
    return _magnitude_if_complex(mean), subtitle


def _did_not_run_error(output: Output) -> InputError:
    return InputError(f"{output.name} did not run in that time window: choose another")


def _channel_map(context: ViewContext, output: Output) -> Panel:
    """Map a result that has one number for each channel, as its mean over the time window."""
    mean, subtitle = _mean_over_window(context, output, lambda i: context.snapshot.read(output, i))
    layout, values = ChannelLayout.arrange(context.channels, output.row_channels()[0], mean)
    layout = chosen_layout(context, layout)
    bad = context.bad_channels
    markers = layout.bad_markers(np.isnan(values) | np.isin(layout.names, list(bad)), bad)
    scale = _colour_scale(output, values)
    panel = layout.panel(output.name, values, scale, [markers])
    panel = replace(panel, subtitle=with_reasons(subtitle, bad))
    return with_surfaces(panel, layout, context.geometry)


def _with_points(
    panel: Panel, context: ViewContext, output: Output, by_chunk: dict[int, Floats]
) -> Panel:
    """Add a point for each chunk to a panel, in one colour for each of the result's values."""
    labels = output.axis.values.tolist() if output.axes else [""]
    times = np.array(context.snapshot.timebase.centres())[list(by_chunk)]
    if context.options.time_s:  # A chunk that only reaches into the window is drawn at its edge.
        times = times.clip(*context.options.time_s)
    series = np.reshape(list(by_chunk.values()), (-1, len(labels))).T
    curves: list[Layer] = [
        Curve(times, values, label, PALETTE[i % len(PALETTE)], "dot")
        for i, (label, values) in enumerate(zip(labels, series, strict=True))
    ]
    return replace(panel, y_label=_value_label(output, output.unit), layers=curves)


def _with_last_two_axes(
    panel: Panel, output: Output, values: Floats, band_hz: Interval | None
) -> Panel:
    """Add a heatmap over a result's last two axes to a panel, as a mean over any others."""
    x, y = (_display_axis(axis, band_hz) for axis in output.axes[-2:])
    plane = nan_mean(values.reshape(-1, *values.shape[-2:]))[x.order][:, y.order]
    # The plane is (x, y). So it is first reduced along x, and then transposed and reduced along y.
    sideways = Heatmap(cell_edges(y.values, y.step), cell_edges(x.values, x.step), plane)
    sideways = limit_rows(sideways)
    heatmap = limit_rows(Heatmap(sideways.y_edges, sideways.x_edges, sideways.values.T))
    subtitle = panel.subtitle + "".join(f", and over {axis.name}" for axis in output.axes[:-2])
    panel = replace(panel, subtitle=subtitle, x_label=x.label, y_label=y.label, shape="plain")
    return _with_heatmap(replace(panel, x_range=x.limits, y_range=y.limits), output, heatmap)


def _with_heatmap(panel: Panel, output: Output, heatmap: Heatmap) -> Panel:
    """Add a heatmap and its colour scale to a panel. A spectral density is shown in dB."""
    if output.unit.endswith("/Hz"):
        heatmap = replace(heatmap, values=decibels(heatmap.values))
        label = _value_label(output, f"dB re 1 {output.unit}")
        scale = ColourScale.from_values(label, heatmap.values, clip_percent=0.05)
    else:
        scale = _colour_scale(output, heatmap.values)
    return replace(panel, layers=[heatmap], colour_scale=scale)


def _colour_scale(output: Output, values: Floats) -> ColourScale:
    label = _value_label(output, output.unit)
    if output.unit == "rad":
        return ColourScale.for_phase(label)
    if kind_spec(output.kind).is_drawn_from_0_to_1:
        return ColourScale(label, 0, 1)
    has_both_signs = bool((values < 0).any() and (values > 0).any())
    return ColourScale.from_values(label, values, is_signed=has_both_signs)


def _display_axis(axis: Axis, band_hz: Interval | None) -> _DisplayAxis:
    """Return an axis for plotting. One of frequencies keeps the cells that reach into the band."""
    if _has_text_values(axis):
        numbers = np.arange(axis.count)
        return _DisplayAxis(numbers.astype(float), 1, f"{axis.name}, by number", numbers)
    is_converted = axis.listed is None and axis.unit in DISPLAY_UNITS
    unit, factor = DISPLAY_UNITS[axis.unit] if is_converted else (axis.unit, 1)
    order = np.argsort(axis.values)
    label = axis_label(axis.name, unit)
    limits = None
    if band_hz and axis.unit == "Hz":
        edges = cell_edges(axis.values[order], axis.step)
        order = order[(edges[1:] > band_hz[0]) & (edges[:-1] < band_hz[1])]
        limits = band_hz[0] * factor, band_hz[1] * factor
        if not len(order):
            raise InputError(
                f"band_hz {list(band_hz)} holds no stored {axis.name}: choose one between "
                f"{axis.values.min():g} and {axis.values.max():g} Hz"
            )
    return _DisplayAxis(axis.values[order] * factor, axis.step * factor, label, order, limits)


def _has_text_values(axis: Axis) -> bool:
    return axis.values.dtype.kind == "U"


def _magnitude_if_complex(values: NDArray[Any]) -> Floats:
    return np.abs(values) if values.dtype.kind == "c" else values


def _value_label(output: Output, unit: str) -> str:
    """Return the label of a result's values. A complex result is shown as its |magnitude|."""
    is_complex = np.dtype(output.dtype).kind == "c"
    return axis_label(f"|{output.name}|" if is_complex else output.name, unit)
