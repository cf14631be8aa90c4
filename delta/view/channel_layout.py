"""Values of channels or of neighbours, drawn where they are: on (R, z), or along a line."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from delta.model.channels import Channels, Indices
from delta.physics.grid import on_grid
from delta.view.panels import BLACK, Curve, Dots, Floats, Image, Layer, Panel, Scale, edges

# Channels that spread less than this across, for their length, lie along a line.
THINNEST = 0.1
Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class ChannelLayout:
    """Arrays are (row, column). A place with no channel has no name."""

    x: Floats
    y: Floats
    x_label: str
    y_label: str
    layout: Literal["cells", "dots", "line"]
    is_true: bool
    names: NDArray[Any]  # a pair's two are on two lines

    @classmethod
    def of(cls, grid: xr.DataArray | xr.Dataset, channels: Channels) -> Self:
        ends = ["channel"] if "channel" in grid.coords else ["ref", "cmp"]
        first, last = (grid[end].to_numpy().astype(object) for end in (ends[0], ends[-1]))
        names = np.where((first == "") | (len(ends) == 1), first, first + "\n" + last)
        R, z = grid["R"].to_numpy(), grid["z"].to_numpy()
        at = {channel.name: (channel.row, channel.column) for channel in channels.streamed}
        numbers = np.array([[at.get(name, (np.nan, np.nan)) for name in each] for each in first])
        row, column = numbers[..., 0], numbers[..., 1]
        row = np.broadcast_to(np.nanmax(row, axis=1, keepdims=True), R.shape) + (len(ends) - 1) / 2
        if min(R.shape) > 1:
            if np.isfinite(R + z).all() and np.ptp(R) and np.ptp(z):
                return cls(R, z, "R [m]", "z [m]", "cells", True, names)
            column = np.broadcast_to(np.nanmax(column, axis=0), R.shape)
            return cls(column + 1, row + 1, "column", "row", "cells", False, names)
        if _spreads(channels.positions) and _spreads(np.stack([R.ravel(), z.ravel()])):
            return cls(R, z, "R [m]", "z [m]", "dots", True, names)
        lengths = [np.ptp(x[np.isfinite(x)]) if np.isfinite(x).any() else 0 for x in (R, z)]
        if max(lengths):
            x, label = (R, "R [m]") if lengths[0] >= lengths[1] else (z, "z [m]")
            return cls(x, x, label, "", "line", False, names)
        along = row if R.shape[1] == 1 else column
        return cls(along, along, "channel number", "", "line", False, names)

    @classmethod
    def with_values(cls, channels: Channels, rows: Indices, values: Floats) -> tuple[Self, Floats]:
        grid = on_grid(channels, rows, None, {"values": (values, "")})["values"]
        return cls.of(grid, channels), grid.to_numpy()

    @property
    def is_radial(self) -> bool:
        return self.layout == "line" and self.x_label == "R [m]"

    def panel(
        self,
        title: str,
        values: Floats,
        scale: Scale,
        marks: list[Curve],
        *,
        note: str = "",
        error: Floats | None = None,
    ) -> Panel:
        texts = np.reshape(list(self._texts(values, error)), values.shape)
        about = Panel(title=title, x_label=self.x_label, y_label=self.y_label, layers=[], note=note)
        marks = [mark for mark in marks if len(mark.x)]
        if self.layout == "line":
            shown = np.isfinite(values)
            points = Curve(self.x[shown], values[shown], style="dot")
            points = replace(points, texts=texts[shown].tolist(), names=self.names[shown].tolist())
            points = replace(points, error=None if error is None else error[shown])
            margin = 0.06 * (scale.high - scale.low)
            # Marks lie along the foot, since most have no value.
            marks = [replace(m, y=np.full(len(m.x), scale.low - margin)) for m in marks]
            return replace(
                about,
                y_label=scale.label,
                layers=[points, *marks],
                y_range=(scale.low - 2 * margin, scale.high + margin),
                is_y_phase=scale.colours == "cyclic",
            )
        layers = self._dots(values, texts) if self.layout == "dots" else self._cells(values, texts)
        shape: Any = "true" if self.is_true else "plain"
        return replace(about, layers=[*layers, *marks], scale=scale, shape=shape)

    def marks(self, where: Mask, label: str, style: Any = "cross", colour: str = BLACK) -> Curve:
        names = self.names[where := where & (self.names != "")].tolist()
        texts = [f"{_spoken(name)}: {label}" for name in names]
        return Curve(self.x[where], self.y[where], label, colour, style, None, texts, names)

    def _texts(self, values: Floats, error: Floats | None) -> Iterator[str]:
        for index, value in np.ndenumerate(values):
            deviation = "" if error is None else f" ± {error[index]:.2g}"
            said = f"{value:.4g}{deviation}" if np.isfinite(value) else "no value"
            yield f"{_spoken(str(self.names[index]))}: {said}"

    def _dots(self, values: Floats, texts: NDArray[Any]) -> list[Layer]:
        shown = np.isfinite(values)
        names = self.names[shown].tolist()
        return [Dots(self.x[shown], self.y[shown], values[shown], texts[shown].tolist(), names)]

    def _cells(self, values: Floats, texts: NDArray[Any]) -> list[Layer]:
        """A column at a time, since the optics give each its own heights."""
        x = edges(self.x.mean(axis=0))
        return [
            Image(x[j : j + 2], edges(y), values[:, [j]], texts[:, j].tolist(), [*self.names[:, j]])
            for j, y in enumerate(self.y.T)
        ]


def _spreads(positions: Floats) -> bool:
    known = positions[:, np.isfinite(positions).all(axis=0)]
    if known.shape[1] < 3:
        return False
    along, across = np.linalg.svd(known - known.mean(axis=1, keepdims=True), compute_uv=False)
    return bool(across > THINNEST * along)


def _spoken(name: str) -> str:
    return name.replace("\n", " with ")
