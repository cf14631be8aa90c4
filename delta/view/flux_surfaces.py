"""Draws an equilibrium's flux surfaces on a map, or lays a map out as a profile against psi_n."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from delta.config.section import Interval
from delta.errors import InputError
from delta.physics.equilibrium.surfaces import FluxSurfaces
from delta.results.geometry import Geometry
from delta.results.mode_numbers import NO_EQUILIBRIUM, NO_POSITIONS
from delta.view.channel_layout import ChannelLayout, with_profile_range
from delta.view.context import ViewContext
from delta.view.panels import (
    BLACK,
    GREEN,
    ORANGE,
    PINK,
    RED,
    SKY_BLUE,
    Curve,
    CurveStyle,
    Heatmap,
    Panel,
)

PSI_N_LABEL = "normalised flux psi_n"
PLAIN_LEVELS = np.arange(1, 10) / 10
PLAIN_COLOUR = "#80808080"
RATIONAL_SURFACES = {
    "1": (1, SKY_BLUE),
    "3/2": (1.5, PINK),
    "2": (2, RED),
    "3": (3, GREEN),
    "4": (4, ORANGE),
}
OUTSIDE = "outside the plasma"
# Channels that are drawn as dots get this share of their extent as a margin.
DOT_MARGIN = 0.06


def chosen_layout(context: ViewContext, layout: ChannelLayout) -> ChannelLayout:
    """Return a layout as it is, or as a profile if the user has asked for one against psi_n."""
    if not context.options.psi_n:
        return layout
    if context.geometry is None:
        raise InputError(NO_EQUILIBRIUM.removesuffix(", or give equilibrium="))
    psi_n = context.geometry.surfaces.psi_n(layout.R, layout.z)
    if np.isnan(psi_n).all():
        raise InputError(f"{NO_POSITIONS}, on the equilibrium's grid")
    return replace(
        layout, x=psi_n, y=psi_n, x_label=PSI_N_LABEL, y_label="", kind="line", shape="plain"
    )


def with_surfaces(panel: Panel, layout: ChannelLayout, geometry: Geometry | None) -> Panel:
    """Return a map with the flux surfaces in it, and a mark on each channel outside the plasma."""
    if geometry is None:
        return panel
    surfaces = geometry.surfaces
    remarks = [f"{remark[0].upper()}{remark[1:]}." for remark in geometry.remarks()]
    panel = replace(panel, warning=" ".join([panel.warning, *remarks]).strip())
    is_outside = surfaces.coordinates(layout.R, layout.z).is_outside
    marks = [layout.markers(is_outside, OUTSIDE, "triangle")] if is_outside.any() else []
    if layout.shape == "true":
        x_range, y_range = _extent(panel, layout)
        n_below = sum(not isinstance(layer, Curve) for layer in panel.layers)
        lines = _lines(surfaces, x_range, y_range)
        layers = [*panel.layers[:n_below], *lines, *panel.layers[n_below:], *marks]
        return replace(panel, layers=layers, x_range=x_range, y_range=y_range)
    if not panel.is_profile:
        return replace(panel, layers=[*panel.layers, *marks]) if layout.kind == "cells" else panel
    if layout.x_label == PSI_N_LABEL:
        for label, colour, levels in _rational_levels(surfaces):
            x = np.array([at for at in levels if np.nanmin(layout.x) <= at <= np.nanmax(layout.x)])
            marks += [Curve(x, x, label, colour, "square")] if len(x) else []
    assert panel.profile_range
    return with_profile_range(replace(panel, layers=[*panel.layers, *marks]), *panel.profile_range)


def _extent(panel: Panel, layout: ChannelLayout) -> tuple[Interval, Interval]:
    """Return the limits of the axes, which the surfaces must not widen."""
    if cells := [layer for layer in panel.layers if isinstance(layer, Heatmap)]:
        x = np.concatenate([each.x_edges for each in cells])
        y = np.concatenate([each.y_edges for each in cells])
        margin = 0.0
    else:
        x, y = layout.x, layout.y
        margin = DOT_MARGIN * max(float(np.nanmax(each) - np.nanmin(each)) for each in (x, y))
    x_range, y_range = ((np.nanmin(v) - margin, np.nanmax(v) + margin) for v in (x, y))
    return x_range, y_range


def _rational_levels(surfaces: FluxSurfaces) -> list[tuple[str, str, list[float]]]:
    return [
        (f"q = {name}", colour, surfaces.surfaces_with(q))
        for name, (q, colour) in RATIONAL_SURFACES.items()
    ]


# A movie asks for the same lines in each frame.
@lru_cache(4)
def _lines(surfaces: FluxSurfaces, x_range: Interval, y_range: Interval) -> list[Curve]:
    """Return the plain surfaces, the rational ones and the boundary, as far as they are in view."""
    groups = [("", PLAIN_COLOUR, list(PLAIN_LEVELS)), *_rational_levels(surfaces)]
    curves = []
    for label, colour, levels in [*groups, ("boundary", BLACK, [1.0])]:
        outlines = [surfaces.outline(level) for level in levels]
        R, z = np.hstack([np.empty((2, 0)), *(np.c_[each, [np.nan] * 2] for each in outlines)])
        in_view = (x_range[0] < R) & (x_range[1] > R) & (y_range[0] < z) & (y_range[1] > z)
        if in_view.any():
            style: CurveStyle = "dashed" if label.startswith("q") else "line"
            curves.append(Curve(R, z, label, colour, style, is_guide=True))
    return curves
