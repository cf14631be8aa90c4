"""Values of channels, or of neighbours, laid out as the diagnostic sees them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from delta.model.channels import Channels, Indices

Quantities = Mapping[str, tuple[NDArray[Any], str]]  # name: values and their unit


def on_grid(
    channels: Channels, ref: Indices, cmp: Indices | None, quantities: Quantities
) -> xr.Dataset:
    """(row, column), with R and z. Neighbours sit midway. A second axis of values is the lag."""
    places = np.array([(channel.row, channel.column) for channel in channels.streamed])[ref]
    (rows, i), (columns, j) = (np.unique(side, return_inverse=True) for side in places.T)

    def laid_out(values: NDArray[Any], blank: Any = np.nan) -> NDArray[Any]:
        grid = np.full((*values.shape[1:], len(rows), len(columns)), blank, values.dtype)
        grid[..., i, j] = values.T
        return grid

    # Channels that were not streamed still give the corners of the cells.
    known = {(c.row, c.column): (c.R, c.z) for c in (*channels.omitted, *channels.streamed)}

    def positions(up: int) -> NDArray[np.float64]:
        cells = [[known.get((r + up, c), (None, None)) for c in columns] for r in rows]
        return np.moveaxis(np.array(cells, float), -1, 0)

    dims, names = ("row", "column"), np.array(channels.names)
    R, z = positions(0) if cmp is None else (positions(0) + positions(1)) / 2
    labels = {"channel": ref} if cmp is None else {"ref": ref, "cmp": cmp}
    return xr.Dataset(
        {
            name: ((*["lag"] * (values.ndim - 1), *dims), laid_out(values), {"units": unit})
            for name, (values, unit) in quantities.items()
        },
        {
            "R": (dims, R, {"units": "m"}),
            "z": (dims, z, {"units": "m"}),
            **{name: (dims, laid_out(names[which], "")) for name, which in labels.items()},
        },
    )
