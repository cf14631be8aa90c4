"""A view of any analysis, made from what it declares of its output."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.errors import InputError
from delta.model.output import Axis, Output
from delta.registry.analyses import kind_spec
from delta.results.snapshot import RunSnapshot
from delta.view.channel_layout import ChannelLayout
from delta.view.context import ViewContext
from delta.view.panels import (
    PALETTE,
    Curve,
    Floats,
    Image,
    Layer,
    Panel,
    Scale,
    decibels,
    edges,
    labelled,
)
from delta.view.time_series import TIME, image_of, mean_of_known, shot_span, thinned, trace_of

HANDY_UNITS = {"Hz": ("kHz", 1e-3), "s": ("µs", 1e6)}


def result(scene: ViewContext) -> Panel:
    stored = scene.stored
    output = stored.output(scene.choice.analysis or stored.record.outputs[0].name)
    if output.over == "channel" and not output.axes:
        return _map(scene, output)
    row, is_swapped, title = _row(scene, output)
    about = Panel(title=title, x_label=TIME, y_label="", layers=[], shape="wide")
    if output.is_by_sample:
        curve = Curve(*trace_of(stored, output, row, scene.choice.time_s))
        return replace(about, y_label=labelled(output.name, output.unit), layers=[curve])

    def read(source: RunSnapshot, chunk: int) -> NDArray[Any]:
        values = source.read(output, chunk, np.array([row]))[0]
        return output.swapped(values) if is_swapped else values

    if len(output.axes) > 1:
        mean = _mean(scene.windowed, scene.chunks, output, read)
        return _plane(
            replace(about, note=f"mean over chunks, {scene.caption(of=output.name)}"), output, mean
        )
    chunks = stored.chunks_with(range(stored.record.n_chunks), output)
    columns = {chunk: _real(np.atleast_1d(read(stored, chunk))) for chunk in chunks}
    about = replace(about, x_range=shot_span(stored), x_marked=scene.choice.time_s)
    if not output.axes or output.axis.values.dtype.kind == "U":
        return _lines(about, stored, output, columns)
    y, step, label, order = _axis(output.axis)
    image = image_of(stored, {chunk: values[order] for chunk, values in columns.items()}, y, step)
    return _coloured(replace(about, y_label=label), output, image)


def _row(scene: ViewContext, output: Output) -> tuple[int, bool, str]:
    """The chosen pair's or channel's. Failing that, the nearest to the choice that there is."""
    (refs, cmps), names = output.members(), scene.channels.names
    if output.over is None:
        return 0, False, output.name
    places = np.array([(channel.row, channel.column) for channel in scene.channels.streamed])
    is_of_one = kind_spec(output.kind).default_pairs == "self" and scene.choice.cmp is None
    from_ref, from_cmp = (
        np.abs(places - places[end]).sum(axis=1)
        for end in (scene.ref, scene.ref if is_of_one else scene.cmp)
    )
    if output.over == "channel":
        row = int(np.argmin(from_ref[refs]))
        return row, False, f"{output.name}, {names[refs[row]]}"
    apart = [from_ref[refs] + from_cmp[cmps], from_ref[cmps] + from_cmp[refs]]
    turn, row = divmod(int(np.argmin(apart[: 1 if output.swap == "unknown" else 2])), len(refs))
    ref, cmp = (cmps[row], refs[row]) if turn else (refs[row], cmps[row])
    return row, bool(turn), f"{output.name}, {names[ref]} with {names[cmp]}"


def _mean(stored: RunSnapshot, chunks: list[int], output: Output, read: Any) -> Floats:
    total, count = np.array(0.0), np.array(0)
    for chunk in stored.chunks_with(chunks, output):
        is_known = np.isfinite(values := read(stored, chunk))
        total, count = total + np.where(is_known, values, 0), count + is_known
    if not total.ndim:
        raise InputError(f"{output.name} did not run in that time window: choose another")
    return _real(total * (1 / np.where(count, count, np.nan)))


def _map(scene: ViewContext, output: Output) -> Panel:
    mean = _mean(scene.windowed, scene.chunks, output, lambda source, i: source.read(output, i))
    places, values = ChannelLayout.with_values(scene.channels, output.members()[0], mean)
    marks, note = (
        [places.marks(np.isnan(values), "bad")],
        f"mean over chunks, {scene.caption(of=output.name)}",
    )
    return places.panel(output.name, values, _scale(output, values), marks, note=note)


def _lines(about: Panel, stored: RunSnapshot, output: Output, columns: dict[int, Floats]) -> Panel:
    labels = output.axis.values.tolist() if output.axes else [""]
    times = np.array(stored.record.header.timebase.centres())[list(columns)]
    values = np.reshape(list(columns.values()), (-1, len(labels))).T
    curves: list[Layer] = [
        Curve(times, y, label, PALETTE[i % len(PALETTE)], "dot")
        for i, (label, y) in enumerate(zip(labels, values, strict=True))
    ]
    return replace(about, y_label=labelled(_quantity(output), output.unit), layers=curves)


def _plane(about: Panel, output: Output, values: Floats) -> Panel:
    *others, across, up = output.axes
    (x, x_step, x_label, columns), (y, y_step, y_label, rows) = _axis(across), _axis(up)
    plane = mean_of_known(values.reshape(-1, len(x), len(y)))[columns][:, rows]
    narrow = thinned(Image(edges(y, y_step), edges(x, x_step), plane))
    image = thinned(Image(narrow.y_edges, narrow.x_edges, narrow.values.T))
    note = about.note + "".join(f", and over {axis.name}" for axis in others)
    about = replace(about, x_label=x_label, y_label=y_label, shape="plain", note=note)
    return _coloured(about, output, image)


def _coloured(about: Panel, output: Output, image: Image) -> Panel:
    if output.unit.endswith("/Hz"):
        image = replace(image, values=decibels(image.values))
        label = labelled(_quantity(output), f"dB re 1 {output.unit}")
        return replace(about, layers=[image], scale=Scale.fitting(label, image.values, cut=0.05))
    return replace(about, layers=[image], scale=_scale(output, image.values))


def _scale(output: Output, values: Floats) -> Scale:
    label = labelled(_quantity(output), output.unit)
    if output.unit == "rad":
        return Scale.of_phase(label)
    if kind_spec(output.kind).is_drawn_from_0_to_1:
        return Scale(label, 0, 1)
    return Scale.fitting(label, values, is_signed=bool((values < 0).any() and (values > 0).any()))


def _axis(axis: Axis) -> tuple[Floats, float, str, np.ndarray]:
    """Its rising values, their step, its label, and the order that makes them rise."""
    if axis.values.dtype.kind == "U":
        return (
            np.arange(axis.count, dtype=float),
            1,
            f"{axis.name}, by number",
            np.arange(axis.count),
        )
    is_handy = axis.listed is None and axis.unit in HANDY_UNITS
    unit, factor = HANDY_UNITS[axis.unit] if is_handy else (axis.unit, 1)
    order = np.argsort(axis.values)
    return axis.values[order] * factor, axis.step * factor, labelled(axis.name, unit), order


def _real(values: NDArray[Any]) -> Floats:
    return np.abs(values) if values.dtype.kind == "c" else values


def _quantity(output: Output) -> str:
    return f"|{output.name}|" if np.dtype(output.dtype).kind == "c" else output.name
