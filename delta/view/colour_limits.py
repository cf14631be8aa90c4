"""Give a panel the colour limits that a user has chosen."""

import warnings
from dataclasses import replace
from math import isfinite

import numpy as np

from delta.config.section import Interval, Section
from delta.errors import InputError
from delta.results.arguments import Range, validate_arguments
from delta.view.channel_layout import with_profile_range
from delta.view.panels import ColourScale, Curve, Floats, Heatmap, Panel, Scatter


class _Arguments(Section, frozen=True):
    """The argument `colour_limits`."""

    colour_limits: tuple[float, float] | None

    def __post_init__(self) -> None:
        low, high = self.colour_limits or (0, 1)
        if not (low < high and isfinite(high - low)):
            raise ValueError(
                f"colour_limits cannot be {[low, high]}: give two finite numbers, the lower first"
            )


def validate_colour_limits(limits: Range) -> Interval | None:
    """Return a user's colour limits as a tuple of floats, or raise InputError."""
    return validate_arguments(_Arguments, colour_limits=limits).colour_limits


def with_colour_limits(panel: Panel, limits: Interval) -> Panel:
    """Return a panel whose colours span the limits. In a profile, the y axis spans them."""
    if panel.is_profile:
        points = panel.layers[0]
        assert isinstance(points, Curve)
        _warn_if_all_outside(panel.y_label, limits, points.y)
        return with_profile_range(panel, *limits)
    if panel.colour_scale is None:
        raise InputError(f"{panel.title!r} has no colour scale: leave out colour_limits")
    layers = [layer for layer in panel.layers if isinstance(layer, Heatmap | Scatter)]
    values = np.concatenate([layer.values.ravel() for layer in layers])
    return replace(panel, colour_scale=limit_scale(panel.colour_scale, limits, values))


def limit_scale(scale: ColourScale, limits: Interval, values: Floats) -> ColourScale:
    """Return a scale with other limits, and warn if they leave all the values in one colour."""
    _warn_if_all_outside(scale.label, limits, values)
    low, high = limits
    # A diverging map's neutral colour must mean zero, and a cyclic one's ends must mean the same.
    is_signed = scale.kind != "sequential" and low == -high
    return ColourScale(scale.label, low, high, "diverging" if is_signed else "sequential")


def _warn_if_all_outside(label: str, limits: Interval, values: Floats) -> None:
    finite = values[np.isfinite(values)]
    if finite.size and (finite.max() < limits[0] or finite.min() > limits[1]):
        warnings.warn(
            f"colour_limits {list(limits)} hold no value: {label} lies between "
            f"{finite.min():.3g} and {finite.max():.3g}, so give limits in that unit",
            stacklevel=2,
        )
