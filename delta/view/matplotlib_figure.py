"""A Panel on Matplotlib's axes."""

import textwrap
from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from delta.view.panels import COLOUR_MAPS, GREY, PHASE_TICKS, RED, Bars, Curve, Dots, Image, Panel

Options = dict[str, Any]

INCHES = {"plain": (5.2, 3.7), "wide": (10.4, 3.4), "strip": (10.4, 1.5), "true": (3.5, 5.2)}
WIDEST_INCHES = 10.6
STYLES: dict[str, Options] = {
    "line": {"linewidth": 1},
    "dashed": {"linewidth": 1, "linestyle": "--"},
    "dot": {"linestyle": "", "marker": "o", "markersize": 3},
    "cross": {"linestyle": "", "marker": "x", "markersize": 5},
    "ring": {"linestyle": "", "marker": "o", "markersize": 8, "fillstyle": "none", "mew": 1.8},
    "square": {"linestyle": "", "marker": "s", "markersize": 6},
}
BAR_HEIGHT = 0.8


def figure_of(panels: Sequence[Panel | str], figure: Figure | None = None) -> Figure:
    """Side by side, as far as they fit. Text stands for a view that there is not."""
    shapes = [panel.shape for panel in panels if isinstance(panel, Panel)]
    width, height = INCHES[shapes[0] if shapes else "plain"]
    n_columns = min(int(WIDEST_INCHES / width), len(panels))
    n_rows = ceil(len(panels) / n_columns)
    figure = figure or Figure()
    figure.set_size_inches(width * n_columns, height * n_rows)
    figure.set_layout_engine("compressed" if shapes.count("true") > 1 else "constrained")
    for number, panel in enumerate(panels, 1):
        draw(panel, figure.add_subplot(n_rows, n_columns, number))
    return figure


def draw(panel: Panel | str, ax: Axes) -> None:
    if isinstance(panel, str):
        ax.set_axis_off()
        ax.text(0.5, 0.5, _plain(textwrap.fill(panel, 36)), ha="center", va="center", color=GREY)
        return
    colours: Options = {}
    if scale := panel.scale:
        colours = {"cmap": COLOUR_MAPS[scale.colours], "norm": Normalize(scale.low, scale.high)}
        bar = ax.figure.colorbar(
            ScalarMappable(**colours), ax=ax, label=_plain(scale.label), pad=0.02
        )
        if scale.colours == "cyclic":
            bar.set_ticks(list(PHASE_TICKS), labels=list(PHASE_TICKS.values()))
        else:
            bar.ax.ticklabel_format(scilimits=(-2, 4))
            bar.ax.yaxis.get_offset_text().set(horizontalalignment="left", size="small")
    legend = {}
    for layer in panel.layers:
        if isinstance(layer, Image):
            ax.pcolormesh(
                layer.x_edges,
                layer.y_edges,
                layer.values,
                rasterized=layer.values.size > 1000,
                **colours,
            )
        elif isinstance(layer, Dots):
            ax.scatter(
                layer.x, layer.y, c=layer.values, s=50, edgecolors=GREY, linewidths=0.3, **colours
            )
        else:
            legend[_plain(layer.label)] = (
                _curve(layer, ax) if isinstance(layer, Curve) else _bars(layer, ax)
            )
    legend.pop("", None)
    _frame(panel, ax)
    _mark(panel, ax)
    if legend:
        # Under the axes, where it hides nothing.
        below = ax.transAxes + ScaledTranslation(0, -0.5, ax.figure.dpi_scale_trans)
        where: Options = {
            "loc": "upper center",
            "bbox_to_anchor": (0.5, 0),
            "bbox_transform": below,
        }
        style: Options = {
            "frameon": False,
            "fontsize": "small",
            "columnspacing": 1,
            "handletextpad": 0.4,
        }
        n_letters = 10 * INCHES[panel.shape][0]
        n_columns = max(int(n_letters / (max(map(len, legend)) + 4)), 1)
        ax.legend(legend.values(), legend, ncols=n_columns, **where, **style)


def _curve(curve: Curve, ax: Axes) -> Any:
    if curve.error is not None:
        ax.errorbar(curve.x, curve.y, curve.error, fmt="none", color=curve.colour, elinewidth=0.7)
    return ax.plot(curve.x, curve.y, color=curve.colour, **STYLES[curve.style])[0]


def _bars(bars: Bars, ax: Axes) -> Any:
    x = bars.start[:, None] + np.outer(bars.length, [0, 1, 1, 0])
    y = bars.y[:, None] + BAR_HEIGHT / 2 * np.array([-1, -1, 1, 1])
    # An edge keeps a brief one in sight.
    shapes = PolyCollection(list(np.stack([x, y], -1)), color=bars.colour, linewidth=0.3)
    ax.add_collection(shapes)
    ax.autoscale_view()
    return shapes


def _frame(panel: Panel, ax: Axes) -> None:
    ax.set(xlabel=_plain(panel.x_label), ylabel=_plain(panel.y_label))
    note = textwrap.fill(panel.note, 38 if panel.shape == "true" else 70)
    ax.set_title(_plain(panel.title), size="medium", pad=8 + 11 * len(note.splitlines()))
    above: Options = {
        "xy": (0.5, 1),
        "xycoords": ax.transAxes,
        "xytext": (0, 5),
        "textcoords": "offset points",
    }
    ax.annotate(_plain(note), ha="center", va="bottom", size="small", color=GREY, **above)
    ax.ticklabel_format(useOffset=False)
    if panel.is_y_log and any(isinstance(c, Curve) and (c.y > 0).any() for c in panel.layers):
        ax.set_yscale("log")
    if panel.is_y_phase:
        ax.set_yticks(list(PHASE_TICKS), list(PHASE_TICKS.values()))
    if panel.is_y_whole:
        ax.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if not panel.y_label:
        ax.set_yticks([])
    if panel.shape == "true":
        ax.set_aspect("equal")
        ax.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5]))
    ax.set(xlim=panel.x_range or ax.get_xlim(), ylim=panel.y_range or ax.get_ylim())


def _mark(panel: Panel, ax: Axes) -> None:
    if panel.x_marked or panel.y_marked:
        (left, right), (low, high) = (
            panel.x_marked or ax.get_xlim(),
            panel.y_marked or ax.get_ylim(),
        )
        style: Options = (
            {"color": RED, "fill": False} if panel.scale else {"color": GREY, "alpha": 0.15}
        )
        ax.add_artist(Rectangle((left, low), right - left, high - low, linewidth=1.2, **style))


def _plain(text: str) -> str:
    """Matplotlib would take a name with dollar signs for a formula."""
    return text.replace("$", r"\$")
