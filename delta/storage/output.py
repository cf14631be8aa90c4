"""What an analysis yields for each chunk. Stores and readers need to know nothing else of it."""

from collections.abc import Sequence
from functools import cached_property
from math import ceil
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from delta.channels import Indices

# What exchanging ref and cmp does to a pair's values.
Swap = Literal["nothing", "conjugate", "negate", "reverse"]
# Dimension, values and attributes, as xarray takes them.
Coordinate = tuple[str, NDArray[Any], dict[str, str]]

AXIS_UNITS = {"frequency": "Hz", "lag": "s"}


class Axis(Struct, frozen=True):
    """The values first * step, (first + 1) * step, and so on."""

    name: Literal["frequency", "lag"]
    first: int
    count: int
    step: float

    @property
    def span(self) -> range:
        return range(self.first, self.first + self.count)


class Output(Struct, frozen=True, dict=True, kw_only=True):
    name: str
    kind: str
    unit: str
    dtype: str
    over: Literal["pair", "channel"]
    # Channel numbers, as runs of (first, count). There is no `cmp` for a result over channels.
    ref: list[tuple[int, int]]
    cmp: list[tuple[int, int]]
    axis: Axis
    swap: Swap
    # A chunk's result is computed and stored in parts of this many rows; the last may be shorter.
    part_rows: int

    @property
    def dims(self) -> tuple[str, str]:
        return self.over, self.axis.name

    @cached_property
    def shape(self) -> tuple[int, int]:
        return sum(count for _, count in self.ref), self.axis.count

    @property
    def n_parts(self) -> int:
        return ceil(self.shape[0] / self.part_rows)

    def rows(self, part: int) -> range:
        return range(self.shape[0])[part * self.part_rows : (part + 1) * self.part_rows]

    @property
    def row_bytes(self) -> int:
        return self.axis.count * np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        return self.shape[0] * self.row_bytes

    @property
    def nan(self) -> complex:
        return complex(np.nan, np.nan) if np.dtype(self.dtype).kind == "c" else np.nan

    @property
    def attributes(self) -> dict[str, str]:
        return {"kind": self.kind, "units": self.unit}

    def members(self) -> tuple[Indices, Indices]:
        """The ref and cmp channel of each row."""
        ref, cmp = _unpack(self.ref, self.over == "channel"), _unpack(self.cmp, True)
        return ref, cmp

    def swapped(self, values: NDArray[Any]) -> NDArray[Any]:
        """A pair's values with ref and cmp exchanged."""
        if self.swap == "reverse":
            # With an even nfft the first lag has no mirror image, and wraps round to itself.
            return np.roll(values[..., ::-1], 1 - self.axis.count % 2, axis=-1)
        if self.swap == "conjugate":
            return values.conj()
        return -values if self.swap == "negate" else values

    def coordinates(self, channel_names: Sequence[str]) -> dict[str, Coordinate]:
        names, (ref, cmp), axis = np.array(channel_names), self.members(), self.axis
        values = np.arange(axis.first, axis.first + axis.count) * axis.step
        along: dict[str, Coordinate] = {
            axis.name: (axis.name, values, {"units": AXIS_UNITS[axis.name]})
        }
        if self.over == "channel":
            return along | {"channel": ("channel", names[ref], {})}
        return along | {"ref": ("pair", names[ref], {}), "cmp": ("pair", names[cmp], {})}


def pack(channels: Indices, rising: bool) -> list[tuple[int, int]]:
    """Runs of rising channel numbers, or else of equal ones: 18,528 pairs take 192 of each."""
    starts = np.flatnonzero(np.diff(channels, prepend=-2) != int(rising))
    counts = np.diff(starts, append=len(channels))
    return list(zip(channels[starts].tolist(), counts.tolist(), strict=True))


def _unpack(runs: list[tuple[int, int]], rising: bool) -> Indices:
    first, counts = np.array(runs, np.int32).reshape(-1, 2).T
    channels: Indices = np.repeat(first, counts)
    if rising:
        channels += np.arange(len(channels)) - np.repeat(np.cumsum(counts) - counts, counts)
    return channels
