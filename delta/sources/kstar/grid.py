"""An ECEI array: 24 rows of 8 channels, named VVHH."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from delta.errors import InputError
from delta.model.channels import Channel, Channels
from delta.sources.base import finite_or_none

ROWS, COLUMNS = 24, 8


def channel_name(row: int, column: int) -> str:
    return f"{row + 1:02d}{column + 1:02d}"


def grid_channels(
    device: str, names: Collection[str], R: NDArray[np.float64], z: NDArray[np.float64]
) -> Channels:
    """Those that are named are streamed, row by row."""
    grid = [
        Channel(channel_name(*place), *place, *finite_or_none(np.array([R[place], z[place]])))
        for place in np.ndindex(ROWS, COLUMNS)
    ]
    if strangers := set(names) - {channel.name for channel in grid}:
        raise InputError(
            f"channel {min(strangers)} lies outside the {ROWS} x {COLUMNS} array: "
            'use source.kind "array" for other cameras'
        )
    return Channels(
        streamed=[channel for channel in grid if channel.name in names],
        omitted=[channel for channel in grid if channel.name not in names],
        prefixes=[device, f"ECEI_{device}"],
    )


def as_ranges(names: Collection[str]) -> str:
    """As a config would take them."""
    left, texts = {(int(name[:2]) - 1, int(name[2:]) - 1) for name in names}, []
    while left:
        bottom, first = top, last = min(left)
        while (bottom, last + 1) in left:
            last += 1
        while all((top + 1, column) in left for column in range(first, last + 1)):
            top += 1
        left -= {(r, c) for r in range(bottom, top + 1) for c in range(first, last + 1)}
        corners = dict.fromkeys([channel_name(bottom, first), channel_name(top, last)])
        texts.append("-".join(corners))
    return ", ".join(texts)
