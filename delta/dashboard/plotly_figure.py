"""A Panel as one of Plotly's figures."""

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
    Curve,
    Dots,
    Floats,
    Image,
    Panel,
    Scale,
)

Json = dict[str, Any]

MARKS: dict[str, Json] = {
    "dot": {"size": 5},
    "cross": {"symbol": "x-thin", "size": 7},
    "ring": {"symbol": "circle-open", "size": 12},
    "square": {"symbol": "square", "size": 10},
}
GLYPHS = {"dot": "•", "cross": "✕", "ring": "○", "square": "■"}
PHASE_AXIS = {"tickvals": [*map(float, PHASE_TICKS)], "ticktext": [*PHASE_TICKS.values()]}
N_COLOURS = 33


def figure_of(panel: Panel) -> Json:
    """`title`, `note` and `key` are for the page, which sets them as text."""
    y_axis = _axis(panel.y_label, panel.y_range) | {"visible": bool(panel.y_label)}
    if panel.shape == "true":
        y_axis |= {"scaleanchor": "x", "constrain": "domain"}
    y_axis |= _log_axis(panel) if panel.is_y_log else PHASE_AXIS if panel.is_y_phase else {}
    y_axis |= {"tickformat": ",d", "nticks": 4} if panel.is_y_whole else {}
    y_axis |= {"automargin": panel.shape == "plain"}
    layout = {
        "xaxis": _axis(panel.x_label, panel.x_range) | {"constrain": "domain"},
        "yaxis": y_axis,
        "barmode": "overlay",
    }
    return {
        "title": panel.title,
        "note": panel.note,
        "shape": panel.shape,
        "marked": {"x": panel.x_marked, "y": panel.y_marked},
        "key": [
            {"mark": GLYPHS[layer.style], "colour": layer.colour, "label": layer.label}
            for layer in panel.layers
            if isinstance(layer, Curve) and layer.label and layer.style in GLYPHS
        ],
        "data": [_trace(layer, panel) for layer in panel.layers],
        "layout": layout | ({"coloraxis": _colours(panel.scale)} if panel.scale else {}),
    }


def _axis(label: str, limits: tuple[float, float] | None) -> Json:
    axis: Json = {"title": {"text": _text(label), "standoff": 6}, "exponentformat": "power"}
    axis |= {
        "zeroline": False,
        "showgrid": False,
        "showline": True,
        "mirror": True,
        "ticks": "outside",
    }
    return axis | ({"range": [*map(float, limits)]} if limits else {})


def _log_axis(panel: Panel) -> Json:
    y = np.concatenate([layer.y for layer in panel.layers if isinstance(layer, Curve)])
    is_tall = (y > 0).any() and y[y > 0].max() > 100 * y[y > 0].min()
    return {"type": "log"} | ({"dtick": 1} if is_tall else {"minorloglabels": "complete"})


def _colours(scale: Scale) -> Json:
    bar = {"title": {"text": _text(scale.label), "side": "right"}, "thickness": 10, "xpad": 4}
    bar |= PHASE_AXIS if scale.colours == "cyclic" else {"exponentformat": "power"}
    limits = {"cmin": float(scale.low), "cmax": float(scale.high)}
    return {"colorscale": _stops(scale.colours), "colorbar": bar | {"outlinewidth": 0}, **limits}


@cache
def _stops(colours: str) -> list[tuple[float, str]]:
    colour_at = colormaps[COLOUR_MAPS[colours]]
    return [(at, to_hex(colour_at(at))) for at in np.linspace(0, 1, N_COLOURS).tolist()]


def _trace(layer: Curve | Image | Dots | Bars, panel: Panel) -> Json:
    texts = layer.texts and [
        "<br>".join(map(_text, textwrap.wrap(each, 70))) for each in layer.texts
    ]
    if isinstance(layer, Image):
        trace: Json = {"type": "heatmap", "coloraxis": "coloraxis", "hoverongaps": bool(texts)}
        trace |= {
            "x": layer.x_edges.tolist(),
            "y": layer.y_edges.tolist(),
            "z": _packed(layer.values),
        }
        if texts and layer.names:
            column = {"text": [[each] for each in texts], "customdata": [[n] for n in layer.names]}
            return trace | column | {"hoverinfo": "text"}
        return trace | {"hovertemplate": "%{x:.6g}, %{y:.4g}: %{z:.3g}<extra></extra>"}
    hover = {"hovertext": texts, "hoverinfo": "text"} if texts else {"hoverinfo": "x+y"}
    if isinstance(layer, Dots):
        marker = {"color": _packed(layer.values), "coloraxis": "coloraxis", "size": 12}
        trace = {"mode": "markers", "marker": marker | {"line": {"color": GREY, "width": 0.5}}}
        places = {"x": _packed(layer.x), "y": _packed(layer.y), "customdata": layer.names}
        return trace | places | hover | {"showlegend": False}
    named = {"name": _text(layer.label), "showlegend": bool(layer.label)}
    return named | hover | (_curve(layer) if isinstance(layer, Curve) else _bars(layer))


def _curve(curve: Curve) -> Json:
    trace: Json = {"x": _packed(curve.x), "y": _packed(curve.y), "customdata": curve.names}
    line = {"color": curve.colour, "width": 1.3}
    if curve.error is not None:
        trace["error_y"] = {"array": _packed(curve.error), "width": 0, "thickness": 1}
        trace["error_y"]["color"] = curve.colour
    if curve.style in MARKS:
        marker = MARKS[curve.style] | {
            "color": curve.colour,
            "line": line | {"width": 2 * (curve.style in ("cross", "ring"))},
        }
        return trace | {"mode": "markers", "marker": marker}
    dash = "dash" if curve.style == "dashed" else "solid"
    return trace | {"mode": "lines", "line": line | {"dash": dash}}


def _bars(bars: Bars) -> Json:
    marker = {"color": bars.colour, "line": {"color": bars.colour, "width": 0.4}}
    places = {"base": bars.start.tolist(), "x": _packed(bars.length), "y": _packed(bars.y)}
    return {"type": "bar", "orientation": "h", "width": 0.8, "marker": marker, **places}


def _packed(values: Floats) -> Json:
    """Plotly's form of a typed array. Only an image is large enough for single precision to pay."""
    dtype = "f4" if values.size > 10_000 and values.ndim == 2 else "f8"
    data = base64.b64encode(np.ascontiguousarray(values, f"<{dtype}").tobytes()).decode()
    return {"dtype": dtype, "bdata": data, "shape": ", ".join(map(str, values.shape))}


def _text(text: str) -> str:
    """Plotly reads tags and entities in its labels."""
    return html.escape(text, quote=False)
