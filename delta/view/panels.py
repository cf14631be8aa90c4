"""Describe what a plot shows, in a form that both Matplotlib and Plotly can draw.

All text is plain text. The code that draws a panel escapes it.
"""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from delta.config.section import Interval

Floats = NDArray[np.floating[Any]]
CurveStyle = Literal["line", "dashed", "dot", "cross", "ring", "square", "triangle"]
PanelShape = Literal["plain", "wide", "strip", "true"]

# These are Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE = "#0072b2"
ORANGE = "#e69f00"
GREEN = "#009e73"
RED = "#d55e00"
PINK = "#cc79a7"
SKY_BLUE = "#56b4e9"
PALETTE = BLUE, ORANGE, GREEN, RED, PINK, SKY_BLUE

BLACK = "#111111"
GREY = "#777777"
LIGHT_GREY = "#cfd4da"

# These are Matplotlib's names. All three colour maps are perceptually uniform.
COLOUR_MAPS = {"sequential": "viridis", "diverging": "coolwarm", "cyclic": "twilight"}

PHASE_TICKS = {-np.pi: "-π", -np.pi / 2: "-π/2", 0.0: "0", np.pi / 2: "π/2", np.pi: "π"}
TIME_LABEL = "time [s]"
FREQUENCY_LABEL = "frequency [kHz]"


@dataclass(frozen=True)
class ColourScale:
    """The range of values that a colour bar covers, with its label and its kind of colour map."""

    label: str
    low: float
    high: float
    kind: Literal["sequential", "diverging", "cyclic"] = "sequential"

    @classmethod
    def from_values(
        cls, label: str, values: Floats, *, is_signed: bool = False, clip_percent: float = 0
    ) -> Self:
        """Return a scale that covers the finite values. Its range is never empty.

        A signed scale is symmetric about zero. Up to `clip_percent` of the values may lie beyond
        each end.
        """
        finite = values[np.isfinite(values)]
        percentiles = [clip_percent, 100 - clip_percent]
        low, high = np.percentile(finite, percentiles).tolist() if finite.size else (0, 0)
        if is_signed:
            limit = max(abs(low), abs(high)) or 1
            return cls(label, -limit, limit, "diverging")
        if high <= low:
            high = low + (abs(low) or 1)
        return cls(label, low, high)

    @classmethod
    def for_phase(cls, label: str) -> Self:
        """Return a cyclic scale from -π to π."""
        return cls(label, -np.pi, np.pi, "cyclic")


@dataclass(frozen=True, eq=False)
class Curve:
    """Points of one colour, drawn as a line or as markers.

    Attributes
    ----------
    x, y
        The points. A line breaks at NaN.
    label
        The legend's entry. A curve without a label has none.
    colour, style
        The styles "line" and "dashed" join the points. The others are shapes of markers.
    error
        The half-length of each point's vertical error bar.
    tooltips
        For each point, the text that the dashboard shows under the mouse pointer.
    channels
        For each point, the channel that a click selects. The names of a pair are on two lines.
    y_axis
        The dashboard gives each number a y axis of its own, stacked from the bottom.
    targets
        For each point, the mode or the event that a click leads to, such as "mode-0" or "event-3".
    is_guide
        Whether the pointer passes through it, as through a flux surface to the cell below.
    """

    x: Floats
    y: Floats
    label: str = ""
    colour: str = BLUE
    style: CurveStyle = "line"
    error: Floats | None = None
    tooltips: list[str] | None = None
    channels: list[str] | None = None
    y_axis: int = 0
    targets: list[str] | None = None
    is_guide: bool = False


@dataclass(frozen=True, eq=False)
class Heatmap:
    """A grid of cells, coloured by the panel's colour scale.

    The values are (y, x), and lie between the edges. Only a heatmap of a single column may have
    `tooltips` and `channels`, which are as for a `Curve`.
    """

    x_edges: Floats
    y_edges: Floats
    values: Floats
    tooltips: list[str] | None = None
    channels: list[str] | None = None


@dataclass(frozen=True, eq=False)
class Scatter:
    """Dots coloured by the panel's colour scale, with tooltips and channels as for a `Curve`."""

    x: Floats
    y: Floats
    values: Floats
    tooltips: list[str]
    channels: list[str]


@dataclass(frozen=True, eq=False)
class Bars:
    """Horizontal bars of one colour, each from `start` to `start + length` at the height `y`."""

    start: Floats
    length: Floats
    y: Floats
    label: str
    colour: str
    tooltips: list[str] | None = None


Layer = Curve | Heatmap | Scatter | Bars


@dataclass(frozen=True, eq=False, kw_only=True)
class Panel:
    """One plot: a pair of axes, and the layers that are drawn on them.

    Attributes
    ----------
    title, subtitle
        The two lines above the axes.
    warning
        Why the dashboard's plot is not quite what was asked for, if it is not.
    is_preview
        Whether the same view is finer if it is not asked for as a preview.
    x_label, y_label
        The axes' labels. A y axis without a label has no ticks either.
    layers
        What is drawn, from the bottom to the top.
    colour_scale
        The scale of the heatmaps and scatter plots among the layers.
    x_range, y_range
        The axes' limits. None fits them to the layers.
    x_highlight, y_highlight
        The sides of a rectangle that shows the selected time window or band. None spans the axis.
    shape
        The proportions: "plain" is the usual one, "wide" suits a whole shot, "strip" is wide and
        low, and "true" is true to scale, with equal units on both axes.
    is_y_log, is_y_integer, is_y_phase
        Whether the y axis is logarithmic, has ticks only at integers, or at multiples of π/2.
    profile_range
        For a map of channels along a line, the values that its y axis has in place of colours.
    """

    title: str
    subtitle: str = ""
    warning: str = ""
    is_preview: bool = False
    x_label: str
    y_label: str
    layers: list[Layer]
    colour_scale: ColourScale | None = None
    x_range: Interval | None = None
    y_range: Interval | None = None
    x_highlight: Interval | None = None
    y_highlight: Interval | None = None
    shape: PanelShape = "plain"
    is_y_log: bool = False
    is_y_integer: bool = False
    is_y_phase: bool = False
    profile_range: Interval | None = None

    @property
    def is_profile(self) -> bool:
        """Whether this is a map of channels along a line."""
        return self.profile_range is not None


def axis_label(quantity: str, unit: str) -> str:
    """Return a label such as "power [V²]". A dimensionless quantity gets no brackets."""
    unit = unit.replace("^2", "²")
    return quantity if unit in ("", "1") else f"{quantity} [{unit}]"


def format_duration(seconds: float) -> str:
    """Write a short time with a unit that suits it, such as "80 µs"."""
    units = (("s", 1), ("ms", 1e-3), ("µs", 1e-6))
    unit, size = next((each for each in units if seconds >= 0.9995 * each[1]), ("ns", 1e-9))
    return f"{seconds / size:.3g} {unit}"


def cell_edges(centres: Floats, default_width: float = 1.0) -> Floats:
    """Return the edges of the cells around some centres. A single cell has the default width."""
    steps = np.diff(centres) if len(centres) > 1 else np.array([default_width])
    step_before = np.concatenate([steps[:1], steps])[: len(centres)]
    return np.append(centres - step_before / 2, centres[-1] + steps[-1] / 2)


def decibels(power: Floats) -> Floats:
    """Return a power in dB, with NaN where it is not positive."""
    return np.asarray(10 * np.log10(np.where(power > 0, power, np.nan)))


def in_khz(band_hz: Interval | None) -> Interval | None:
    """Convert a band from Hz to kHz. None stays None."""
    return band_hz and (band_hz[0] / 1e3, band_hz[1] / 1e3)
