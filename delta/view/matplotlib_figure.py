"""Draw panels with Matplotlib."""

import re
import textwrap
from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from delta.view.panels import (
    COLOUR_MAPS,
    GREY,
    PHASE_TICKS,
    RED,
    Bars,
    ColourScale,
    Curve,
    Heatmap,
    Layer,
    Panel,
    Scatter,
)

Keywords = dict[str, Any]

# The width and the height of a panel of each shape.
SIZE_INCHES = {"plain": (5.2, 3.7), "wide": (10.4, 3.4), "strip": (10.4, 1.5), "true": (3.5, 5.2)}
MAX_WIDTH_INCHES = 10.6
CURVE_STYLES: dict[str, Keywords] = {
    "line": {"linewidth": 1},
    "dashed": {"linewidth": 1, "linestyle": "--"},
    "dot": {"linestyle": "", "marker": "o", "markersize": 3},
    "cross": {"linestyle": "", "marker": "x", "markersize": 5},
    "ring": {"linestyle": "", "marker": "o", "markersize": 8, "fillstyle": "none", "mew": 1.8},
    "square": {"linestyle": "", "marker": "s", "markersize": 6},
    "triangle": {"linestyle": "", "marker": "v", "markersize": 7, "mec": "white", "mew": 0.5},
}
BAR_HEIGHT = 0.8


def draw_figure(panels: Sequence[Panel | str], figure: Figure | None = None) -> Figure:
    """Draw panels side by side, in as many rows as they need, on the given figure or a new one.

    A string in place of a panel is the reason why a view is missing.
    """
    shapes = [panel.shape for panel in panels if isinstance(panel, Panel)]
    width, height = SIZE_INCHES[shapes[0] if shapes else "plain"]
    n_columns = min(int(MAX_WIDTH_INCHES / width), len(panels))
    n_rows = ceil(len(panels) / n_columns)
    figure = figure or Figure()
    figure.set_size_inches(width * n_columns, height * n_rows)
    figure.set_layout_engine("compressed" if shapes.count("true") > 1 else "constrained")
    for number, panel in enumerate(panels, 1):
        draw_panel(panel, figure.add_subplot(n_rows, n_columns, number))
    return figure


def add_caption(figure: Figure, text: str) -> None:
    """Add a line of small print above all of a figure's panels."""
    figure.suptitle(text, size="small", color=GREY, parse_math=False)


def draw_panel(panel: Panel | str, ax: Axes) -> None:
    """Draw a panel on the given axes. A string is shown as text, with the axes hidden."""
    if isinstance(panel, str):
        ax.set_axis_off()
        ax.text(0.5, 0.5, _escape(textwrap.fill(panel, 36)), ha="center", va="center", color=GREY)
        return
    colours = _add_colour_bar(panel.colour_scale, ax) if panel.colour_scale else {}
    legend = {}
    for layer in panel.layers:
        artist = draw_layer(layer, colours, ax)
        if isinstance(layer, Curve | Bars) and layer.label:
            legend[_escape(layer.label)] = artist
    _add_titles(panel, ax)
    _format_axes(panel, ax)
    if panel.x_highlight or panel.y_highlight:
        _draw_highlight(panel, ax)
    if legend:
        _add_legend(legend, SIZE_INCHES[panel.shape][0], ax)


def draw_layer(layer: Layer, colours: Keywords, ax: Axes) -> Artist:
    """Draw one layer of a panel. `colours` comes from `colour_keywords`, if it has a scale."""
    if isinstance(layer, Heatmap):
        is_large = layer.values.size > 1000
        return ax.pcolormesh(
            layer.x_edges, layer.y_edges, layer.values, rasterized=is_large, **colours
        )
    if isinstance(layer, Scatter):
        return ax.scatter(
            layer.x, layer.y, c=layer.values, s=50, edgecolors=GREY, linewidths=0.3, **colours
        )
    return _draw_curve(layer, ax) if isinstance(layer, Curve) else _draw_bars(layer, ax)


def colour_keywords(scale: ColourScale | None) -> Keywords:
    """Return the keywords that make Matplotlib colour a layer by a scale."""
    if scale is None:
        return {}
    return {"cmap": COLOUR_MAPS[scale.kind], "norm": Normalize(scale.low, scale.high)}


def _add_colour_bar(scale: ColourScale, ax: Axes) -> Keywords:
    """Add a colour bar beside the axes. Return the keywords that give a layer the same colours."""
    colours = colour_keywords(scale)
    bar = ax.figure.colorbar(ScalarMappable(**colours), ax=ax, label=_escape(scale.label), pad=0.02)
    if scale.kind == "cyclic":
        bar.set_ticks(list(PHASE_TICKS), labels=list(PHASE_TICKS.values()))
    else:
        bar.ax.ticklabel_format(scilimits=(-2, 4))
        bar.ax.yaxis.get_offset_text().set(horizontalalignment="left", size="small")
    return colours


def _draw_curve(curve: Curve, ax: Axes) -> Artist:
    if curve.error is not None:
        ax.errorbar(curve.x, curve.y, curve.error, fmt="none", color=curve.colour, elinewidth=0.7)
    return ax.plot(curve.x, curve.y, color=curve.colour, **CURVE_STYLES[curve.style])[0]


def _draw_bars(bars: Bars, ax: Axes) -> Artist:
    corners_x = bars.start[:, None] + np.outer(bars.length, [0, 1, 1, 0])
    corners_y = bars.y[:, None] + BAR_HEIGHT / 2 * np.array([-1, -1, 1, 1])
    corners = np.stack([corners_x, corners_y], axis=-1)
    # The outline keeps a very short bar visible.
    rectangles = PolyCollection(list(corners), color=bars.colour, linewidth=0.3)
    ax.add_collection(rectangles)
    ax.autoscale_view()
    return rectangles


def _add_titles(panel: Panel, ax: Axes) -> None:
    subtitle = _wrap_at_commas(panel.subtitle, 38 if panel.shape == "true" else 70)
    ax.set_title(_escape(panel.title), size="medium", pad=8 + 11 * len(subtitle.splitlines()))
    ax.annotate(
        _escape(subtitle),
        xy=(0.5, 1),
        xycoords=ax.transAxes,
        xytext=(0, 5),
        textcoords="offset points",
        ha="center",
        va="bottom",
        size="small",
        color=GREY,
    )


def _wrap_at_commas(text: str, width: int) -> str:
    """Wrap a text between its phrases, so that a number stays with its unit."""
    lines: list[str] = []
    for phrase in re.split(r"(?<=[,:.]) ", text):
        if lines and len(lines[-1]) + len(phrase) < width:
            lines[-1] += f" {phrase}"
        else:
            lines += textwrap.wrap(phrase, width)
    return "\n".join(lines)


def _format_axes(panel: Panel, ax: Axes) -> None:
    """Set the axes' labels, scales, ticks and limits."""
    ax.set(xlabel=_escape(panel.x_label), ylabel=_escape(panel.y_label))
    ax.ticklabel_format(useOffset=False)
    # Matplotlib warns of a logarithmic axis that has no positive value.
    curves = (layer for layer in panel.layers if isinstance(layer, Curve))
    if panel.is_y_log and any((curve.y > 0).any() for curve in curves):
        ax.set_yscale("log")
    if panel.is_y_phase:
        ax.set_yticks(list(PHASE_TICKS), list(PHASE_TICKS.values()))
    if panel.is_y_integer:
        ax.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if not panel.y_label:
        ax.set_yticks([])
    if panel.shape == "true":
        ax.set_aspect("equal")
        ax.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5]))
    ax.set(xlim=panel.x_range or ax.get_xlim(), ylim=panel.y_range or ax.get_ylim())


def _draw_highlight(panel: Panel, ax: Axes) -> None:
    """Show the selected window or band: outlined on a heatmap, and shaded elsewhere."""
    left, right = panel.x_highlight or ax.get_xlim()
    bottom, top = panel.y_highlight or ax.get_ylim()
    outlined: Keywords = {"color": RED, "fill": False}
    shaded: Keywords = {"color": GREY, "alpha": 0.15}
    style = outlined if panel.colour_scale else shaded
    ax.add_artist(Rectangle((left, bottom), right - left, top - bottom, linewidth=1.2, **style))


def _add_legend(artists: dict[str, Artist], width_inches: float, ax: Axes) -> None:
    """Add a legend under the axes, where it hides nothing, in as many columns as fit."""
    letters_per_line = 10 * width_inches
    letters_per_entry = max(map(len, artists)) + 4
    ax.legend(
        artists.values(),
        artists,
        ncols=max(int(letters_per_line / letters_per_entry), 1),
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=ax.transAxes + ScaledTranslation(0, -0.5, ax.figure.dpi_scale_trans),
        frameon=False,
        fontsize="small",
        columnspacing=1,
        handletextpad=0.4,
    )


def _escape(text: str) -> str:
    """Escape dollar signs, since Matplotlib takes the text between them for a formula."""
    return text.replace("$", r"\$")
