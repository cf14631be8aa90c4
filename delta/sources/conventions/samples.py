"""Reads described arrays as (channel, time), whatever their axes and their packing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.model.channels import Indices
from delta.sources.conventions.description import Description

TILE_BYTES = 2**15


class Samples:
    """The values of some channels of one or more arrays that have one clock.

    `rows` are the chosen channels' numbers, counted through all of `parts`.
    """

    def __init__(self, parts: Sequence[Description], rows: Indices) -> None:
        starts = np.cumsum([0, *(len(part.channels) for part in parts)])
        owners = np.searchsorted(starts, rows, "right") - 1
        self._readers = []
        for owner in np.unique(owners):
            places = np.flatnonzero(owners == owner)
            reader = _PartReader(parts[owner], rows[places] - starts[owner])
            self._readers.append((_as_slice(places), reader))
        used = [reader.part for _, reader in self._readers]
        self.n_channels = len(rows)
        self.dtype = np.result_type(*(part.dtype for part in used))
        grains = [part.samples.chunks[part.axes.time] for part in used if part.samples.chunks]
        self.grain = max(grains, default=None)
        """The number of samples that are stored as one, or None if any read is cheap."""

    def read(self, first: int, out: NDArray[Any]) -> None:
        """Fill `out`, of shape (channel, time), from the sample number `first` on."""
        times = slice(first, first + out.shape[1])
        for places, reader in self._readers:
            values = reader.read(times)
            # Samples that are stored as (time, channel) are turned in pieces that fit the cache.
            is_turned = values.strides[1] > values.itemsize
            step = max(TILE_BYTES // values.strides[1], 64) if is_turned else out.shape[1]
            for start in range(0, out.shape[1], step):
                out[places, start : start + step] = values[:, start : start + step]


class _PartReader:
    """Reads some channels of one array, by way of the smallest block that holds them all."""

    def __init__(self, part: Description, rows: NDArray[Any]) -> None:
        self.part = part
        self._rows = rows
        axes = part.axes
        shape = [part.samples.shape[axis] for axis in axes.channels]
        cells = np.unravel_index(rows, shape) if shape else ()
        self._key = [slice(None)] * len(part.samples.shape)
        for axis, cell in zip(axes.channels, cells, strict=True):
            self._key[axis] = slice(int(cell.min()), int(cell.max()) + 1)
        inner = tuple(cell - cell.min() for cell in cells)
        sizes = [int(cell.max()) + 1 for cell in inner]
        self._picked = _as_slice(np.ravel_multi_index(inner, sizes)) if shape else slice(None)

    def read(self, times: slice) -> NDArray[Any]:
        """Return the channels' values at these samples, as (channel, time)."""
        part = self.part
        values = part.packing.unpack(self._block(part.samples.values, times), self._rows)
        if part.mask:
            return np.where(self._block(part.mask.values, times), np.nan, values)
        return values

    def _block(self, array: Any, times: slice) -> NDArray[Any]:
        axes = self.part.axes
        key = self._key.copy()
        key[axes.time] = times
        block = np.asarray(array[tuple(key) if len(key) > 1 else times])
        if block.shape[axes.time] != times.stop - times.start:
            raise EOFError("it is cut short")
        block = block.transpose(*axes.channels, axes.time)
        return block.reshape(-1, block.shape[-1])[self._picked]


def _as_slice(indices: NDArray[Any]) -> slice | NDArray[Any]:
    """Return consecutive indices as a slice, which takes no copy, and others as they are."""
    is_run = bool((np.diff(indices) == 1).all())
    return slice(int(indices[0]), int(indices[-1]) + 1) if is_run else indices
