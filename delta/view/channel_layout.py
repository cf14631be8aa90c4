"""Draw the values of channels, or of neighbouring pairs, at their positions in the plasma."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from delta.model.channels import Channels, Indices
from delta.physics.grid import on_grid
from delta.results.bad_channels import Reasons, describe_cell, describe_reasons
from delta.view.panels import (
    BLACK,
    ColourScale,
    Curve,
    CurveStyle,
    Floats,
    Heatmap,
    Layer,
    Panel,
    PanelShape,
    Scatter,
    cell_edges,
)

# Channels count as lying along a line if their spread across it is at most this share of their
# spread along it.
MAX_LINE_WIDTH = 0.1
Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class ChannelLayout:
    """Where a plot puts each channel, or each pair of vertical neighbours.

    All arrays are (row, column) of the diagnostic's grid.

    Attributes
    ----------
    x, y
        The coordinates in the plot: R and z in m if they are known, and otherwise numbers of rows,
        columns or channels. For a line, only `x` has a meaning.
    x_label, y_label
        The axes' labels.
    kind
        "cells" for a camera's grid, "dots" for channels scattered over a plane, and "line" for
        channels along a line, whose values are drawn as a profile.
    shape
        The panel's shape: "true" to scale if the axes are R and z, and otherwise "plain".
    names
        The channels' names, which are empty where the grid has no channel. The two names of a pair
        are on two lines.
    R, z
        The positions in m, with NaN where they are unknown.
    """

    x: Floats
    y: Floats
    x_label: str
    y_label: str
    kind: Literal["cells", "dots", "line"]
    shape: PanelShape
    names: NDArray[Any]
    R: NDArray[np.float64]
    z: NDArray[np.float64]

    @classmethod
    def from_grid(cls, grid: xr.DataArray | xr.Dataset, channels: Channels) -> Self:
        """Return the layout that suits a map on (row, column), given its channels' positions."""
        has_pairs = "channel" not in grid.coords
        lower = grid["ref" if has_pairs else "channel"].to_numpy().astype(object)
        names = lower
        if has_pairs:
            upper = grid["cmp"].to_numpy().astype(object)
            names = np.where(lower == "", lower, lower + "\n" + upper)

        R = grid["R"].to_numpy()
        z = grid["z"].to_numpy()
        cells = {channel.name: (channel.row, channel.column) for channel in channels.streamed}
        numbers = np.array([[cells.get(name, (np.nan, np.nan)) for name in row] for row in lower])
        row, column = np.moveaxis(numbers, -1, 0)
        # A cell without a channel takes the number of the others in its row.
        row = np.broadcast_to(np.nanmax(row, axis=1, keepdims=True), R.shape)
        if has_pairs:
            row = row + 0.5

        if min(R.shape) > 1:
            if np.isfinite(R + z).all() and np.ptp(R) and np.ptp(z):
                return cls(R, z, "R [m]", "z [m]", "cells", "true", names, R, z)
            column = np.broadcast_to(np.nanmax(column, axis=0), R.shape)
            return cls(column + 1, row + 1, "column", "row", "cells", "plain", names, R, z)
        if _covers_plane(channels.positions) and _covers_plane(np.stack([R.ravel(), z.ravel()])):
            return cls(R, z, "R [m]", "z [m]", "dots", "true", names, R, z)
        if _extent(R) or _extent(z):
            x, label = (R, "R [m]") if _extent(R) >= _extent(z) else (z, "z [m]")
            return cls(x, x, label, "", "line", "plain", names, R, z)
        x = row if R.shape[1] == 1 else column
        return cls(x, x, "channel number", "", "line", "plain", names, R, z)

    @classmethod
    def arrange(cls, channels: Channels, indices: Indices, values: Floats) -> tuple[Self, Floats]:
        """Return the layout of the channels with these indices, and their values on its grid."""
        grid = on_grid(channels, indices, None, {"values": (values, "")})["values"]
        return cls.from_grid(grid, channels), grid.to_numpy()

    @property
    def is_radial(self) -> bool:
        """Whether the channels lie along a line that runs mainly in R."""
        return self.kind == "line" and self.x_label == "R [m]"

    def empty_panel(self, title: str, subtitle: str) -> Panel:
        """Return a panel with this layout's axes and no layers."""
        labels: dict[str, Any] = {"x_label": self.x_label, "y_label": self.y_label}
        return Panel(title=title, subtitle=subtitle, layers=[], shape=self.shape, **labels)

    def panel(
        self,
        title: str,
        values: Floats,
        scale: ColourScale,
        markers: list[Curve],
        *,
        subtitle: str = "",
        error: Floats | None = None,
    ) -> Panel:
        """Return a map or a profile of values on (row, column), with the markers on top.

        A profile has error bars. A map gives the errors only in its tooltips.
        """
        panel = self.empty_panel(title, subtitle)
        tooltips = np.reshape(list(self._tooltips(values, error)), values.shape)
        markers = [curve for curve in markers if len(curve.x)]
        if self.kind == "cells":
            layers = self._heatmaps(values, tooltips)
            return replace(panel, layers=[*layers, *markers], colour_scale=scale)

        has_value = np.isfinite(values)
        x = self.x[has_value]
        names = self.names[has_value].tolist()
        texts = tooltips[has_value].tolist()
        if self.kind == "dots":
            dots = Scatter(x, self.y[has_value], values[has_value], texts, names)
            return replace(panel, layers=[dots, *markers], colour_scale=scale)

        error = None if error is None else error[has_value]
        points = Curve(
            x, values[has_value], style="dot", error=error, tooltips=texts, channels=names
        )
        panel = replace(
            panel,
            y_label=scale.label,
            layers=[points, *markers],
            is_y_phase=scale.kind == "cyclic",
        )
        return with_profile_range(panel, scale.low, scale.high)

    def markers(
        self, where: Mask, label: str, style: CurveStyle = "cross", colour: str = BLACK
    ) -> Curve:
        """Return a marker for each channel or pair at which `where` is true."""
        where = where & (self.names != "")
        names = self.names[where].tolist()
        tooltips = [f"{_on_one_line(name)}: {label}" for name in names]
        return Curve(self.x[where], self.y[where], label, colour, style, None, tooltips, names)

    def bad_markers(
        self, where: Mask, bad: Reasons, label: str = "bad", colour: str = BLACK
    ) -> Curve:
        """Return a cross for each channel or pair in `where`, whose tooltip gives the reasons."""
        curve = self.markers(where, label, "cross", colour)
        tooltips = [
            f"{_on_one_line(name)}: {label} ({why})"
            if (why := describe_cell(name.split("\n"), bad))
            else f"{_on_one_line(name)}: {label}"
            for name in curve.channels or ()
        ]
        return replace(curve, tooltips=tooltips)

    def _tooltips(self, values: Floats, error: Floats | None) -> Iterator[str]:
        for index, value in np.ndenumerate(values):
            deviation = "" if error is None else f" ± {error[index]:.2g}"
            text = f"{value:.4g}{deviation}" if np.isfinite(value) else "no value"
            yield f"{_on_one_line(str(self.names[index]))}: {text}"

    def _heatmaps(self, values: Floats, tooltips: NDArray[Any]) -> list[Layer]:
        """Return a heatmap for each column, since the optics give each column its own heights."""
        x_edges = cell_edges(self.x.mean(axis=0))
        return [
            Heatmap(
                x_edges[column : column + 2],
                cell_edges(heights),
                values[:, [column]],
                tooltips[:, column].tolist(),
                list(self.names[:, column]),
            )
            for column, heights in enumerate(self.y.T)
        ]


def with_reasons(subtitle: str, bad: Reasons) -> str:
    """Return a map's subtitle followed by the bad channels, since a picture has no tooltips."""
    return f"{subtitle}. {describe_reasons(bad)}" if bad else subtitle


def with_profile_range(panel: Panel, low: float, high: float) -> Panel:
    """Return a profile whose y axis spans a range of values, with its markers along the bottom.

    The markers have no height of their own, since most of their channels have no value.
    """
    points, *markers = (layer for layer in panel.layers if isinstance(layer, Curve))
    margin = 0.06 * (high - low)
    markers = [replace(curve, y=np.full(len(curve.x), low - margin)) for curve in markers]
    y_range = low - 2 * margin, high + margin
    return replace(panel, layers=[points, *markers], y_range=y_range, profile_range=(low, high))


def _covers_plane(positions: Floats) -> bool:
    """Return whether points, given as (2, point), spread over a plane and not along a line."""
    known = positions[:, np.isfinite(positions).all(axis=0)]
    if known.shape[1] < 3:
        return False
    along, across = np.linalg.svd(known - known.mean(axis=1, keepdims=True), compute_uv=False)
    return bool(across > MAX_LINE_WIDTH * along)


def _extent(coordinates: Floats) -> float:
    """Return the range of the finite coordinates, or 0 if there are none."""
    finite = coordinates[np.isfinite(coordinates)]
    return float(np.ptp(finite)) if finite.size else 0


def _on_one_line(name: str) -> str:
    """Write the two lines of a pair's name as "1204 with 1304"."""
    return name.replace("\n", " with ")
