"""Lay out the values of channels, or of neighbouring pairs, on the diagnostic's grid."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from delta.model.channels import Channels, Indices

NO_CHANNEL = "no channel was streamed here"


def on_grid(
    channels: Channels,
    ref: Indices,
    cmp: Indices | None,
    quantities: Mapping[str, tuple[NDArray[Any], str]],
    reasons: NDArray[np.str_] | None = None,
) -> xr.Dataset:
    """Arrange quantities by the row and column of their channels.

    Parameters
    ----------
    channels
        The diagnostic's channels.
    ref
        For each value, the index of its channel, or of the lower channel of its pair.
    cmp
        For each value, the index of the channel above `ref`. None if the values are not of pairs.
    quantities
        The values and the unit of each quantity, by name. A second axis of values is the lag.
    reasons
        For each value, why it is NaN, or "". They become the coordinate `reason`.

    Returns
    -------
    xarray.Dataset
        Each quantity on (row, column) or (lag, row, column), with NaN in the empty cells. The
        coordinates are the channels' names, and R and z in m. A pair lies midway between its
        channels.
    """
    cells = np.array([(channel.row, channel.column) for channel in channels.streamed])[ref]
    rows, i = np.unique(cells[:, 0], return_inverse=True)
    columns, j = np.unique(cells[:, 1], return_inverse=True)
    dims = ("row", "column")

    def variable(values: NDArray[Any], fill: Any, **attrs: str) -> xr.Variable:
        grid = np.full((*values.shape[1:], len(rows), len(columns)), fill, values.dtype)
        grid[..., i, j] = values.T
        return xr.Variable(dims if values.ndim == 1 else ("lag", *dims), grid, attrs)

    # Channels that were not streamed still give the corners of the cells.
    known = {(c.row, c.column): (c.R, c.z) for c in channels.omitted + channels.streamed}

    def positions(rows: Indices) -> NDArray[np.float64]:
        grid = [[known.get((row, column), (None, None)) for column in columns] for row in rows]
        return np.moveaxis(np.array(grid, float), -1, 0)

    R, z = positions(rows) if cmp is None else (positions(rows) + positions(rows + 1)) / 2
    if cmp is not None:  # In a plain list of channels, the one above need not be in the next row.
        R[i, j], z[i, j] = (channels.positions[:, ref] + channels.positions[:, cmp]) / 2
    names = np.array(channels.names)
    labels = {"channel": ref} if cmp is None else {"ref": ref, "cmp": cmp}
    coordinates = {label: variable(names[indices], "") for label, indices in labels.items()}
    if reasons is not None:
        wide_enough = np.promote_types(reasons.dtype, np.array(NO_CHANNEL).dtype)
        coordinates["reason"] = variable(reasons.astype(wide_enough), NO_CHANNEL)
    return xr.Dataset(
        {name: variable(values, np.nan, units=unit) for name, (values, unit) in quantities.items()},
        {
            "R": (dims, R, {"units": "m"}),
            "z": (dims, z, {"units": "m"}),
            **coordinates,
        },
    )
