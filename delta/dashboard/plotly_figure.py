"""Convert a panel to the JSON of a Plotly figure, which the browser draws."""

import base64
import html
import textwrap
from functools import cache
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from delta.view.panels import (
    COLOUR_MAPS,
    GREY,
    PHASE_TICKS,
    Bars,
    ColourScale,
    Curve,
    Floats,
    Heatmap,
    Layer,
    Panel,
    Scatter,
)

Json = dict[str, Any]

MARKER_STYLES: dict[str, Json] = {
    "dot": {"size": 5},
    "cross": {"symbol": "x-thin", "size": 7},
    "ring": {"symbol": "circle-open", "size": 12},
    "square": {"symbol": "square", "size": 10},
    "triangle": {"symbol": "triangle-down", "size": 11},
}
# These characters stand for the markers in the legend that the page writes under a map.
MARKER_CHARACTERS = {"dot": "•", "cross": "✕", "ring": "○", "square": "■", "triangle": "▼"}
KEY_CHARACTERS = MARKER_CHARACTERS | {"line": "―", "dashed": "╌"}
PHASE_AXIS = {"tickvals": list(PHASE_TICKS), "ticktext": list(PHASE_TICKS.values())}
N_COLOUR_STOPS = 33
# Stacked axes are this share of the plot's height apart.
STACK_GAP = 0.05


def plotly_figure(panel: Panel) -> Json:
    """Return a panel as Plotly's `data` and `layout`, with the parts that the page draws itself.

    Those are the `title`, the subtitle (`note`), the `warning`, the `shape`, the highlighted ranges
    (`marked`) and a map's legend (`key`). Their text is not escaped, since the page sets it as
    plain text.
    """
    layout: Json = {
        "xaxis": _axis(panel.x_label, panel.x_range) | {"constrain": "domain"},
        "yaxis": _y_axis(panel),
        "barmode": "overlay",
    }
    if any(isinstance(layer, Curve) and layer.y_axis for layer in panel.layers):
        layout |= _stacked_y_axes(panel)
        layout["xaxis"]["mirror"] = "all"
    if panel.colour_scale:
        layout["coloraxis"] = _colour_axis(panel.colour_scale)
    return {
        "title": panel.title,
        "note": panel.subtitle,
        "warning": panel.warning,
        "is_preview": panel.is_preview,
        "shape": panel.shape,
        "marked": {"x": panel.x_highlight, "y": panel.y_highlight},
        "key": [
            {"mark": KEY_CHARACTERS[layer.style], "colour": layer.colour, "label": layer.label}
            for layer in panel.layers
            if isinstance(layer, Curve) and layer.label
            if layer.style in MARKER_CHARACTERS or layer.is_guide
        ],
        "data": [_trace(layer) for layer in panel.layers],
        "layout": layout,
    }


def _axis(label: str, limits: tuple[float, float] | None) -> Json:
    axis: Json = {
        "title": {"text": _escape(label), "standoff": 6},
        "exponentformat": "power",
        "zeroline": False,
        "showgrid": False,
        "showline": True,
        "mirror": True,
        "ticks": "outside",
    }
    if limits:
        axis["range"] = [float(limit) for limit in limits]
    return axis


def _y_axis(panel: Panel) -> Json:
    axis = _axis(panel.y_label, panel.y_range)
    axis |= {"visible": bool(panel.y_label), "automargin": panel.shape == "plain"}
    if panel.shape == "true":
        axis |= {"scaleanchor": "x", "constrain": "domain"}
    if panel.is_y_log:
        axis |= _log_axis(panel)
    elif panel.is_y_phase:
        axis |= PHASE_AXIS
    if panel.is_y_integer:
        axis |= {"tickformat": ",d", "nticks": 4}
    return axis


def _stacked_y_axes(panel: Panel) -> Json:
    """Return a y axis for each number that the curves name, one above the other."""
    n_axes = 1 + max(layer.y_axis for layer in panel.layers if isinstance(layer, Curve))
    height = (1 + STACK_GAP) / n_axes
    return {
        f"yaxis{i + 1 if i else ''}": _y_axis(panel)
        | {"domain": [i * height, min((i + 1) * height - STACK_GAP, 1)], "nticks": 5}
        for i in range(n_axes)
    }


def _log_axis(panel: Panel) -> Json:
    """Return a logarithmic axis. If it spans over two decades, only the decades get labels."""
    y = np.concatenate([layer.y for layer in panel.layers if isinstance(layer, Curve)])
    positive = y[y > 0]
    if positive.size and positive.max() > 100 * positive.min():
        return {"type": "log", "dtick": 1}
    return {"type": "log", "minorloglabels": "complete"}


def _colour_axis(scale: ColourScale) -> Json:
    title = {"text": _escape(scale.label), "side": "right"}
    ticks: Json = PHASE_AXIS if scale.kind == "cyclic" else {"exponentformat": "power"}
    return {
        "colorscale": _colour_stops(scale.kind),
        "colorbar": {"title": title, "thickness": 10, "xpad": 4, "outlinewidth": 0, **ticks},
        "cmin": float(scale.low),
        "cmax": float(scale.high),
    }


@cache
def _colour_stops(kind: str) -> list[tuple[float, str]]:
    """Sample Matplotlib's colour map, so that the page has the same colours as the image files."""
    colour_map = colormaps[COLOUR_MAPS[kind]]
    return [(x, to_hex(colour_map(x))) for x in np.linspace(0, 1, N_COLOUR_STOPS).tolist()]


def _trace(layer: Layer) -> Json:
    """Return a layer as a trace, which is Plotly's word for one set of data in a figure."""
    tooltips = layer.tooltips and [
        "<br>".join(map(_escape, textwrap.wrap(text, 70))) for text in layer.tooltips
    ]
    if isinstance(layer, Heatmap):
        return _heatmap_trace(layer, tooltips)
    hover = {"hovertext": tooltips, "hoverinfo": "text"} if tooltips else {"hoverinfo": "x+y"}
    if isinstance(layer, Scatter):
        return _scatter_trace(layer) | hover
    if isinstance(layer, Curve) and layer.is_guide:
        hover = {"hoverinfo": "skip"}
    trace = _curve_trace(layer) if isinstance(layer, Curve) else _bar_trace(layer)
    return trace | hover | {"name": _escape(layer.label), "showlegend": bool(layer.label)}


def _heatmap_trace(heatmap: Heatmap, tooltips: list[str] | None) -> Json:
    trace = {
        "type": "heatmap",
        "coloraxis": "coloraxis",
        "hoverongaps": bool(tooltips),
        "x": heatmap.x_edges.tolist(),
        "y": heatmap.y_edges.tolist(),
        "z": _typed_array(heatmap.values),
    }
    if not (tooltips and heatmap.channels):
        return trace | {"hovertemplate": "%{x:.9~g}, %{y:.4g}: %{z:.3g}<extra></extra>"}
    return trace | {
        "text": [[text] for text in tooltips],
        "customdata": [[name] for name in heatmap.channels],
        "hoverinfo": "text",
    }


def _scatter_trace(scatter: Scatter) -> Json:
    colours = {"color": _typed_array(scatter.values), "coloraxis": "coloraxis"}
    return {
        "mode": "markers",
        "marker": colours | {"size": 12, "line": {"color": GREY, "width": 0.5}},
        "x": _typed_array(scatter.x),
        "y": _typed_array(scatter.y),
        "customdata": scatter.channels,
        "showlegend": False,
    }


def _curve_trace(curve: Curve) -> Json:
    colour = {"color": curve.colour}
    points = {"x": _typed_array(curve.x), "y": _typed_array(curve.y)}
    trace: Json = points | {"customdata": curve.channels}
    if curve.y_axis:
        trace["yaxis"] = f"y{curve.y_axis + 1}"
    if curve.error is not None:
        trace["error_y"] = colour | {"array": _typed_array(curve.error), "width": 0, "thickness": 1}
    if curve.style in MARKER_STYLES:
        outline = colour | {"width": 2 if curve.style in ("cross", "ring") else 0}
        marker = MARKER_STYLES[curve.style] | colour | {"line": outline}
        return trace | {"mode": "markers", "marker": marker}
    dash = "dash" if curve.style == "dashed" else "solid"
    return trace | {"mode": "lines", "line": colour | {"width": 1.3, "dash": dash}}


def _bar_trace(bars: Bars) -> Json:
    marker = {"color": bars.colour, "line": {"color": bars.colour, "width": 0.4}}
    extents = {
        "base": bars.start.tolist(),
        "x": _typed_array(bars.length),
        "y": _typed_array(bars.y),
    }
    return {"type": "bar", "orientation": "h", "width": 0.8, "marker": marker, **extents}


def _typed_array(values: Floats) -> Json:
    """Encode an array in Plotly's binary form.

    Only a large heatmap is big enough to be worth sending in single precision.
    """
    dtype = "f4" if values.size > 10_000 and values.ndim == 2 else "f8"
    data = base64.b64encode(np.ascontiguousarray(values, f"<{dtype}").tobytes()).decode()
    return {"dtype": dtype, "bdata": data, "shape": ", ".join(map(str, values.shape))}


def _escape(text: str) -> str:
    """Escape HTML, since Plotly interprets tags and entities in its labels."""
    return html.escape(text, quote=False)
