"""`delta.plot`: a view on Matplotlib's axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from delta.errors import InputError, suggest
from delta.results.arguments import validate_arguments
from delta.results.run import Run, Window, snapshot_of
from delta.view.catalogue import GROUPS, VIEWS, panel_or_reason
from delta.view.context import Name, ViewContext, ViewOptions
from delta.view.matplotlib_figure import draw, figure_of
from delta.view.panels import Panel


def plot(
    run: Run,
    view: str = "spectrogram",
    ax: Any = None,
    *,
    time_s: Window = None,
    band_hz: Window = None,
    ref: Name | None = None,
    cmp: Name | None = None,
    channel: Name | None = None,
    analysis: str | None = None,
    at_s: float | None = None,
    fill: bool = False,
) -> Any:
    """Draw a view, a group of views or an analysis. Returns the axes: for a group, a list.

    Without `ax`, it makes a pyplot figure. docs/views.md lists the views.
    """
    names = {"ref": ref, "cmp": cmp, "channel": channel, "analysis": analysis}
    choice = validate_arguments(
        ViewOptions, time_s=time_s, band_hz=band_hz, at_s=at_s, fill=fill, **names
    )
    panels = panels_of(ViewContext(snapshot_of(run), choice), view)
    if ax is None:
        from matplotlib import pyplot

        figure = figure_of(panels, pyplot.figure())
        axes = [each for each in figure.axes if each.get_label() != "<colorbar>"]
    else:
        axes = _axes(ax, view, len(panels))
        for panel, each in zip(panels, axes, strict=True):
            draw(panel, each)
    return axes if view in GROUPS else axes[0]


def panels_of(scene: ViewContext, view: str) -> Sequence[Panel | str]:
    analyses = [output.name for output in scene.run.record.outputs]
    if view in GROUPS:
        panels = [panel_or_reason(scene, name) for name in GROUPS[view]]
        if all(isinstance(panel, str) for panel in panels):
            raise InputError(str(panels[0]))
        return panels
    if view in VIEWS:
        return [VIEWS[view](scene)]
    if view in analyses:
        return [VIEWS["result"](scene.choosing(analysis=view))]
    remedy = suggest(str(view), [*GROUPS, *VIEWS, *analyses], most=50)
    raise InputError(
        f"{view!r} is neither a view nor an analysis of run {scene.run.run_id}: {remedy}"
    )


def _axes(given: Any, view: str, count: int) -> list[Axes]:
    axes = list(np.ravel(given))
    if len(axes) != count or not all(isinstance(each, Axes) for each in axes):
        raise InputError(f"ax does not fit {view}: give {count} of Matplotlib's axes")
    return axes
