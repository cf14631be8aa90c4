"""Draw the report's pictures, and find the places in them at which a click leads somewhere."""

import base64
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib import rcParams
from matplotlib.figure import Figure

from delta.view.catalogue import panel_or_reason
from delta.view.context import ViewContext, ViewOptions
from delta.view.image_files import encode_figure
from delta.view.matplotlib_figure import draw_figure
from delta.view.panels import FREQUENCY_LABEL, Curve, Panel, in_khz

DPI = 110
CLOSE_UP_DPI = 80
# Links lie along a track at about this distance from each other.
LINK_SPACING_INCHES = 0.1


class Link(NamedTuple):
    """A place in a picture, in percent from its left and its top, that leads to a close-up."""

    left: float
    top: float
    target: str
    title: str


class Picture(NamedTuple):
    """One or more views side by side, and the reasons why any is missing or not as asked for."""

    title: str
    png_base64: str | None  # None if no view could be drawn
    reasons: list[str]
    links: Sequence[Link] = ()


class PictureRequest(NamedTuple):
    """Views to be drawn side by side.

    Attributes
    ----------
    context, views
        The selection, and the names of the views.
    marked
        Options whose window and band are marked on views against time.
    targets
        The close-ups that the report has, to which the picture's tracks and events then lead.
    is_close_up
        Whether the picture is a small one, of a single mode or event.
    """

    context: ViewContext
    views: Sequence[str]
    marked: ViewOptions | None = None
    targets: Container[str] = ()
    is_close_up: bool = False

    def draw(self) -> Picture:
        """Draw the views that the run can give."""
        outcomes = [panel_or_reason(self.context, name) for name in self.views]
        panels = [outcome for outcome in outcomes if isinstance(outcome, Panel)]
        reasons = [outcome for outcome in outcomes if isinstance(outcome, str)]
        reasons += [panel.warning for panel in panels if panel.warning]
        if not panels:
            return Picture("", None, reasons)
        if self.marked:
            panels = [_mark(panel, self.marked) for panel in panels]
        if self.is_close_up:
            panels = [replace(panel, shape="plain") for panel in panels]
        figure = draw_figure(panels)
        png = encode_figure(figure, "png", CLOSE_UP_DPI if self.is_close_up else DPI)
        links = list(_links(figure, panels[0], self.targets)) if self.targets else []
        title = "; ".join(panel.title for panel in panels)
        return Picture(title, base64.b64encode(png).decode(), reasons, links)


def _mark(panel: Panel, options: ViewOptions) -> Panel:
    band_khz = in_khz(options.band_hz) if panel.y_label == FREQUENCY_LABEL else None
    return replace(panel, x_highlight=options.time_s, y_highlight=band_khz)


def _links(figure: Figure, panel: Panel, targets: Container[str]) -> Iterator[Link]:
    """Yield links on the curves of a figure's first panel, once the figure has been saved."""
    cropped = figure.get_tightbbox().padded(rcParams["savefig.pad_inches"])
    to_inches = figure.axes[0].transData + figure.dpi_scale_trans.inverted()
    for curve in panel.layers:
        if not (isinstance(curve, Curve) and curve.targets and curve.tooltips):
            continue
        points = to_inches.transform(np.column_stack([curve.x, curve.y]))
        for target, title in dict(zip(curve.targets, curve.tooltips, strict=True)).items():
            if target in targets:
                own = points[(np.array(curve.targets) == target) & np.isfinite(curve.x)]
                for x, y in _spaced_along(own):
                    left, top = (x - cropped.x0) / cropped.width, (cropped.y1 - y) / cropped.height
                    yield Link(round(100 * left, 2), round(100 * top, 2), target, title)


def _spaced_along(points: np.ndarray) -> Iterator[tuple[float, float]]:
    """Yield evenly spaced points on the line through some points, which are (point, 2)."""
    distance = np.append(0, np.cumsum(np.hypot(*np.diff(points, axis=0).T)))
    # Noise makes a track much longer than it looks.
    length = min(distance[-1], np.ptp(points, axis=0).sum())
    count = int(length / LINK_SPACING_INCHES) + 1
    along = (np.arange(count) + 0.5) / count * distance[-1]
    return zip(*(np.interp(along, distance, each) for each in points.T), strict=True)
