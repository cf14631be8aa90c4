"""The channel grid of an ECEI device: 24 rows of 8 channels, named VVHH by row and column."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from delta.errors import InputError
from delta.model.channels import Channel, Channels
from delta.sources.base import finite_or_none

ROWS = 24
COLUMNS = 8


def channel_name(row: int, column: int) -> str:
    """Return the name of the channel in a row and column counted from 0: "0101" for (0, 0)."""
    return f"{row + 1:02d}{column + 1:02d}"


def grid_channels(
    device: str, names: Collection[str], R: NDArray[np.float64], z: NDArray[np.float64]
) -> Channels:
    """Return the whole grid row by row, with the named channels streamed and the rest omitted.

    `R` and `z` are in metres, and have the shape (row, column).
    """
    grid = [
        Channel(channel_name(*cell), *cell, *finite_or_none(np.array([R[cell], z[cell]])))
        for cell in np.ndindex(ROWS, COLUMNS)
    ]
    if outside := set(names) - {channel.name for channel in grid}:
        raise InputError(
            f"channel {min(outside)} lies outside the {ROWS} x {COLUMNS} array: "
            'use source.kind "array" for other cameras'
        )
    return Channels(
        streamed=[channel for channel in grid if channel.name in names],
        omitted=[channel for channel in grid if channel.name not in names],
        prefixes=[device, f"ECEI_{device}"],
    )


def as_ranges(names: Collection[str]) -> str:
    """Return channel names as rectangular ranges that a config accepts: "1204-1304, 1303"."""
    remaining = {(int(name[:2]) - 1, int(name[2:]) - 1) for name in names}
    texts = []
    while remaining:
        # Grow a rectangle from the lowest channel: first along its row, and then upwards.
        bottom, first = min(remaining)
        top = bottom
        last = first
        while (bottom, last + 1) in remaining:
            last += 1
        while all((top + 1, column) in remaining for column in range(first, last + 1)):
            top += 1
        remaining -= {(r, c) for r in range(bottom, top + 1) for c in range(first, last + 1)}
        corners = dict.fromkeys([channel_name(bottom, first), channel_name(top, last)])
        texts.append("-".join(corners))
    return ", ".join(texts)
