"""What an analysis yields for each chunk. Stores and readers need to know nothing else of it."""

from functools import cached_property
from math import ceil, prod
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from delta.model.channels import Channels, Indices

Over = Literal["pair", "channel"] | None
# What exchanging ref and cmp does to a pair's values.
Swap = Literal["nothing", "conjugate", "negate", "reverse", "unknown"]
# Dimension, values and attributes, as xarray takes them.
Coordinate = tuple[str, NDArray[Any], dict[str, str]]

# The axis of a result that goes on from chunk to chunk: the time since the chunk's start.
SAMPLE = "sample"

# A part consists of equal blocks of rows. A reader may have to load a whole block to get one row.
MAX_ROWS_PER_BLOCK = 600


class Axis(Struct, frozen=True, omit_defaults=True):
    """The values that are listed, or else start + first * step and so on, a step at a time."""

    name: str
    unit: str
    count: int
    first: int = 0
    step: float = 1.0
    start: float = 0.0
    listed: list[float | str] | None = None

    @classmethod
    def of(cls, name: str, unit: str, span: range, step: float) -> "Axis":
        return cls(name, unit, len(span), span.start, step)

    @property
    def span(self) -> range:
        return range(self.first, self.first + self.count)

    @property
    def values(self) -> NDArray[Any]:
        regular = self.start + np.arange(self.first, self.first + self.count) * self.step
        return regular if self.listed is None else np.array(self.listed)


class Output(Struct, frozen=True, dict=True, kw_only=True):
    """A row for each pair or channel, or else a single one. A row has any number of axes."""

    name: str
    kind: str
    unit: str
    dtype: str
    over: Over
    # Channel numbers, as runs of (first, count). There is no `cmp` for a result over channels.
    ref: list[tuple[int, int]]
    cmp: list[tuple[int, int]]
    axes: list[Axis]
    swap: Swap = "nothing"
    # A chunk's result is computed and stored in parts of this many rows; the last may be shorter.
    part_rows: int
    time_s: tuple[float, float] | None = None  # of a result by sample: the part that is wanted

    @property
    def axis(self) -> Axis:
        return self.axes[-1]

    @property
    def is_by_sample(self) -> bool:
        return [axis.name for axis in self.axes] == [SAMPLE]

    @property
    def dims(self) -> tuple[str, ...]:
        return (*filter(None, [self.over]), *(axis.name for axis in self.axes))

    @cached_property
    def n_rows(self) -> int:
        return sum(count for _, count in self.ref) if self.over else 1

    @property
    def row_shape(self) -> tuple[int, ...]:
        return tuple(axis.count for axis in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shape_of(self.n_rows)

    def shape_of(self, n_rows: int) -> tuple[int, ...]:
        return (n_rows, *self.row_shape) if self.over else self.row_shape

    @property
    def n_parts(self) -> int:
        return ceil(self.n_rows / self.part_rows)

    def rows(self, part: int) -> range:
        return range(self.n_rows)[part * self.part_rows : (part + 1) * self.part_rows]

    @property
    def row_bytes(self) -> int:
        return prod(self.row_shape) * np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        return self.n_rows * self.row_bytes

    @property
    def nan(self) -> complex:
        return complex(np.nan, np.nan) if np.dtype(self.dtype).kind == "c" else np.nan

    @property
    def attributes(self) -> dict[str, str]:
        return {"kind": self.kind, "units": self.unit}

    def members(self) -> tuple[Indices, Indices]:
        """The ref and cmp channel of each row."""
        ref, cmp = _unpack(self.ref, not self.cmp), _unpack(self.cmp, True)
        return ref, cmp

    def rows_of(
        self, ref: Indices, cmp: Indices, n_channels: int
    ) -> tuple[Indices, NDArray[np.bool_]]:
        """Each pair's row, or -1, and whether it is stored the other way round."""
        table = np.full((n_channels, n_channels), -1, np.int32)
        table[self.members()] = np.arange(self.n_rows)
        is_swapped = table[ref, cmp] < 0
        return np.where(is_swapped, table[cmp, ref], table[ref, cmp]), is_swapped

    def swapped(self, values: NDArray[Any]) -> NDArray[Any]:
        """A pair's values with ref and cmp exchanged."""
        if self.swap == "reverse":
            # With an even nfft the first lag has no mirror image, and wraps round to itself.
            return np.roll(values[..., ::-1], 1 - self.axis.count % 2, axis=-1)
        if self.swap == "conjugate":
            return values.conj()
        return -values if self.swap == "negate" else values

    def coordinates(self, channels: Channels) -> dict[str, Coordinate]:
        names, (ref, cmp) = np.array(channels.names), self.members()
        found: dict[str, Coordinate] = {
            axis.name: (axis.name, axis.values, {"units": axis.unit} if axis.unit else {})
            for axis in self.axes
        }
        if self.over == "pair":
            found |= {"ref": ("pair", names[ref], {}), "cmp": ("pair", names[cmp], {})}
        elif self.over == "channel":
            found["channel"] = ("channel", names[ref], {})
            for name, values in zip("Rz", channels.positions, strict=True):
                if np.isfinite(values).any():
                    found[name] = ("channel", values[ref], {"units": "m"})
        return found


def row_blocks(part_rows: int) -> tuple[int, int]:
    """Return how many equal blocks hold a part of this many rows, and the rows in each block."""
    n_blocks = ceil(part_rows / MAX_ROWS_PER_BLOCK)
    return n_blocks, ceil(part_rows / n_blocks)


def round_up_to_blocks(rows: int) -> int:
    """Return the smallest number from `rows` up that equal blocks fill exactly."""
    return prod(row_blocks(rows))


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


def packed_rows(ref: Indices, cmp: Indices | None = None) -> dict[str, Any]:
    """An Output's `ref`, `cmp` and `part_rows`, in one part."""
    cmps = [] if cmp is None else pack(cmp, rising=True)
    return {"ref": pack(ref, rising=cmp is None), "cmp": cmps, "part_rows": len(ref)}
