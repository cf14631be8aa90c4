"""Describes the array that an analysis yields for each chunk.

Stores and readers need to know nothing else about an analysis.
"""

from functools import cached_property
from math import ceil, prod
from operator import sub
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from delta.model.channels import Channels, Indices

# What each row of a result stands for. With None, there is a single row.
Over = Literal["pair", "channel"] | None
# What exchanging ref and cmp does to a pair's values.
Swap = Literal["nothing", "conjugate", "negate", "reverse", "unknown"]
# A coordinate as xarray takes it: its dimension, its values and its attributes.
Coordinate = tuple[str, NDArray[Any], dict[str, str]]

# This axis holds the time since the chunk's start. A result along it continues in the next chunk.
SAMPLE = "sample"

# A part consists of equal blocks of rows. A reader may have to load a whole block to get one row.
MAX_ROWS_PER_BLOCK = 600


class Axis(Struct, frozen=True, omit_defaults=True):
    """One axis of a result, such as the frequency, with `count` values.

    Value i is `start + (first + i) * step`, unless the values are `listed`.
    """

    name: str
    unit: str
    count: int
    first: int = 0
    step: float = 1.0
    start: float = 0.0
    listed: list[float | str] | None = None

    @classmethod
    def of(cls, name: str, unit: str, span: range, step: float) -> "Axis":
        """Return the axis whose values are the numbers in `span` times `step`."""
        return cls(name, unit, len(span), span.start, step)

    @property
    def span(self) -> range:
        """The step numbers of the values, such as the bins of a frequency axis."""
        return range(self.first, self.first + self.count)

    @property
    def values(self) -> NDArray[Any]:
        """The values along the axis, in its unit."""
        regular = self.start + np.arange(self.first, self.first + self.count) * self.step
        return regular if self.listed is None else np.array(self.listed)


class Output(Struct, frozen=True, dict=True, kw_only=True):
    """The layout of one analysis's result for one chunk.

    The result has a row for each pair or each channel, or else a single row. A row has any number
    of axes.

    Attributes
    ----------
    name : str
        The name under which the result is stored.
    kind : str
        The kind of analysis.
    unit, dtype : str
        The unit and the NumPy type of the values.
    over : {"pair", "channel", None}
        What each row stands for.
    ref, cmp : list of (int, int)
        Each row's reference channel and the channel that is compared with it, as numbers encoded in
        runs of (first, count). `cmp` is empty for a result over channels.
    axes : list of Axis
        The axes of a row.
    swap : str
        What exchanging ref and cmp does to a pair's values.
    part_rows : int
        A result is computed and stored in parts of this many rows. The last may be shorter.
    time_s : (float, float) or None
        For a time series, the time window that is wanted. None means all.
    """

    name: str
    kind: str
    unit: str
    dtype: str
    over: Over
    ref: list[tuple[int, int]]
    cmp: list[tuple[int, int]]
    axes: list[Axis]
    swap: Swap = "nothing"
    part_rows: int
    time_s: tuple[float, float] | None = None

    @property
    def axis(self) -> Axis:
        """The last axis of a row."""
        return self.axes[-1]

    @property
    def is_time_series(self) -> bool:
        """Whether each row is a time series that continues from chunk to chunk."""
        return [axis.name for axis in self.axes] == [SAMPLE]

    @property
    def dims(self) -> tuple[str, ...]:
        """The names of the dimensions of one chunk's result."""
        names = tuple(axis.name for axis in self.axes)
        return (self.over, *names) if self.over else names

    @cached_property
    def n_rows(self) -> int:
        """The number of pairs or channels, or 1 for a result over neither."""
        return sum(count for _, count in self.ref) if self.over else 1

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one row."""
        return tuple(axis.count for axis in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one chunk's result."""
        return self.shape_of(self.n_rows)

    def shape_of(self, n_rows: int) -> tuple[int, ...]:
        """Return the shape of `n_rows` rows of the result."""
        return (n_rows, *self.row_shape) if self.over else self.row_shape

    @property
    def n_parts(self) -> int:
        """The number of parts in which one chunk's result is computed and stored."""
        return ceil(self.n_rows / self.part_rows)

    def rows(self, part: int) -> range:
        """Return the rows in one part."""
        return range(self.n_rows)[part * self.part_rows : (part + 1) * self.part_rows]

    @property
    def row_bytes(self) -> int:
        """The size of one row."""
        return prod(self.row_shape) * np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        """The size of one chunk's result."""
        return self.n_rows * self.row_bytes

    @property
    def fill_value(self) -> complex:
        """The value that stands for a missing one: a NaN, or the integer furthest from zero."""
        dtype = np.dtype(self.dtype)
        if dtype.kind in "iu":
            return np.iinfo(dtype).min or np.iinfo(dtype).max
        return complex(np.nan, np.nan) if dtype.kind == "c" else np.nan

    @property
    def attributes(self) -> dict[str, str]:
        """The attributes of the result as an xarray array."""
        return {"kind": self.kind, "units": self.unit}

    def row_channels(self) -> tuple[Indices, Indices]:
        """Return the ref and the cmp channel number of each row."""
        ref = _run_length_decode(self.ref, rising=not self.cmp)
        return ref, _run_length_decode(self.cmp, rising=True)

    def rows_of(
        self, ref: Indices, cmp: Indices, n_channels: int
    ) -> tuple[Indices, NDArray[np.bool_]]:
        """Return each pair's row, or -1 if it has none, and whether it is stored swapped."""
        table = np.full((n_channels, n_channels), -1, np.int32)
        table[self.row_channels()] = np.arange(self.n_rows)
        is_swapped = table[ref, cmp] < 0
        return np.where(is_swapped, table[cmp, ref], table[ref, cmp]), is_swapped

    def swapped(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return a pair's values as they would be with ref and cmp exchanged."""
        if self.swap == "reverse":
            # With an even nfft the first lag has no mirror image, and wraps round to itself.
            return np.roll(values[..., ::-1], 1 - self.axis.count % 2, axis=-1)
        if self.swap == "conjugate":
            return values.conj()
        return -values if self.swap == "negate" else values

    def coordinates(self, channels: Channels) -> dict[str, Coordinate]:
        """Return the xarray coordinates of one chunk's result: its axes and its channels."""
        names = np.array(channels.names)
        ref, cmp = self.row_channels()
        coordinates: dict[str, Coordinate] = {
            axis.name: (axis.name, axis.values, {"units": axis.unit} if axis.unit else {})
            for axis in self.axes
        }
        if self.over == "pair":
            coordinates |= {"ref": ("pair", names[ref], {}), "cmp": ("pair", names[cmp], {})}
        elif self.over == "channel":
            coordinates |= channel_coordinates(channels, ref)
        return coordinates


def channel_coordinates(channels: Channels, rows: Indices) -> dict[str, Coordinate]:
    """Return the xarray coordinates of some channels: their names, and R and z where known."""
    coordinates: dict[str, Coordinate] = {
        "channel": ("channel", np.array(channels.names)[rows], {})
    }
    for name, values in zip("Rz", channels.positions, strict=True):
        if np.isfinite(values).any():
            coordinates[name] = ("channel", values[rows], {"units": "m"})
    return coordinates


def row_blocks(part_rows: int) -> tuple[int, int]:
    """Return how many equal blocks hold a part of this many rows, and the rows in each block."""
    n_blocks = ceil(part_rows / MAX_ROWS_PER_BLOCK)
    return n_blocks, ceil(part_rows / n_blocks)


def rows_per_part(n_rows: int, max_rows: float) -> int:
    """Return the `part_rows` that divides a result evenly into few parts of at most `max_rows`.

    A part has at least one row. Where there are several parts, equal blocks fill each exactly.
    """
    max_rows = max(max_rows, 1)
    n_parts = ceil(n_rows / max_rows)
    part_rows = n_rows
    while part_rows > max_rows:
        part_rows = prod(row_blocks(ceil(n_rows / n_parts)))
        n_parts += 1
    return part_rows


def run_length_encode(channels: Indices, rising: bool) -> list[tuple[int, int]]:
    """Encode channel numbers as runs of (first, count).

    Within a run the numbers rise by one if `rising`, and are equal otherwise. The 18,528 pairs of
    192 channels take 192 runs of each sort.
    """
    if not len(channels):
        return []
    # Every read from a store comes here, and np.diff would take most of a small one's time.
    starts = [0, *(np.flatnonzero(channels[1:] - channels[:-1] != int(rising)) + 1).tolist()]
    counts = map(sub, [*starts[1:], len(channels)], starts)
    return list(zip(channels[starts].tolist(), counts, strict=True))


def _run_length_decode(runs: list[tuple[int, int]], rising: bool) -> Indices:
    """Decode runs of (first, count) into channel numbers."""
    first, counts = np.array(runs, np.int32).reshape(-1, 2).T
    channels: Indices = np.repeat(first, counts)
    if rising:
        channels += np.arange(len(channels)) - np.repeat(np.cumsum(counts) - counts, counts)
    return channels


def row_fields(ref: Indices, cmp: Indices | None = None) -> dict[str, Any]:
    """Return the `ref`, `cmp` and `part_rows` of an `Output` that has these rows in one part."""
    cmp_runs = [] if cmp is None else run_length_encode(cmp, rising=True)
    return {
        "ref": run_length_encode(ref, rising=cmp is None),
        "cmp": cmp_runs,
        "part_rows": len(ref),
    }
