"""What a picture shows, whoever draws it. All text is plain text."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from delta.config.section import Interval

Floats = NDArray[np.floating[Any]]
Texts = list[str]

# Okabe and Ito's, which the colour-blind can tell apart.
BLUE, ORANGE, GREEN, RED, PINK, SKY = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#cc79a7",
    "#56b4e9",
)
GREY, PALE, BLACK = "#777777", "#cfd4da", "#111111"
PALETTE = BLUE, ORANGE, GREEN, RED, PINK, SKY

# Matplotlib's names. All are perceptually uniform.
COLOUR_MAPS = {"rising": "viridis", "signed": "coolwarm", "cyclic": "twilight"}


@dataclass(frozen=True)
class Scale:
    label: str
    low: float
    high: float
    colours: Literal["rising", "signed", "cyclic"] = "rising"

    @classmethod
    def fitting(
        cls, label: str, values: Floats, *, is_signed: bool = False, cut: float = 0
    ) -> Self:
        """`cut` is the percentage of the values that may lie beyond either end."""
        known = values[np.isfinite(values)]
        low, high = np.percentile(known, [cut, 100 - cut]).tolist() if known.size else (0, 0)
        if is_signed:
            return cls(label, -(most := max(abs(low), abs(high)) or 1), most, "signed")
        return cls(label, low, high if high > low else low + (abs(low) or 1))

    @classmethod
    def of_phase(cls, label: str) -> Self:
        return cls(label, -np.pi, np.pi, "cyclic")


@dataclass(frozen=True, eq=False)
class Curve:
    """A line breaks at NaN. The other styles are marks."""

    x: Floats
    y: Floats
    label: str = ""
    colour: str = BLUE
    style: Literal["line", "dashed", "dot", "cross", "ring", "square"] = "line"
    error: Floats | None = None
    texts: Texts | None = None  # of each point, for whoever points at it
    names: Texts | None = None  # the channel, or the two, that a click on each point chooses


@dataclass(frozen=True, eq=False)
class Image:
    """Coloured by the panel's scale. Values are (y, x), between the edges."""

    x_edges: Floats
    y_edges: Floats
    values: Floats
    texts: Texts | None = None  # of a single column, as are the names
    names: Texts | None = None


@dataclass(frozen=True, eq=False)
class Dots:
    """Coloured by the panel's scale."""

    x: Floats
    y: Floats
    values: Floats
    texts: Texts
    names: Texts


@dataclass(frozen=True, eq=False)
class Bars:
    start: Floats
    length: Floats
    y: Floats
    label: str
    colour: str
    texts: Texts | None = None


Layer = Curve | Image | Dots | Bars


@dataclass(frozen=True, eq=False, kw_only=True)
class Panel:
    title: str
    x_label: str
    y_label: str
    layers: list[Layer]
    scale: Scale | None = None
    note: str = ""
    x_range: Interval | None = None
    y_range: Interval | None = None
    x_marked: Interval | None = None  # the chosen window or band
    y_marked: Interval | None = None
    shape: Literal["plain", "wide", "strip", "true"] = "plain"  # true: x and y to one scale
    is_y_log: bool = False
    is_y_whole: bool = False
    is_y_phase: bool = False


PHASE_TICKS = dict(
    zip(np.pi * np.arange(-1, 1.1, 0.5), ["-π", "-π/2", "0", "π/2", "π"], strict=True)
)


def labelled(quantity: str, unit: str) -> str:
    unit = unit.replace("^2", "²")
    return quantity if unit in ("", "1") else f"{quantity} [{unit}]"


def edges(centres: Floats, lone_step: float = 1.0) -> Floats:
    steps = np.diff(centres) if len(centres) > 1 else np.array([lone_step])
    before = centres - np.concatenate([steps[:1], steps])[: len(centres)] / 2
    return np.append(before, centres[-1] + steps[-1] / 2)


def decibels(power: Floats) -> Floats:
    return np.asarray(10 * np.log10(np.where(power > 0, power, np.nan)))
