"""A base class for arrays that xarray reads only when, and only where, their values are needed.

It imports only names that xarray exports: `BackendArray`, and a back end for `open_dataset`, which
adds the lazy indexing and the copy-on-write.
"""

from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import BackendArray, BackendEntrypoint


class LazyArray(BackendArray):
    """A read-only array that is read on demand. A subclass sets `shape` and `dtype`, and reads."""

    shape: tuple[int, ...]

    def read(self, key: tuple[Any, ...]) -> NDArray[Any]:
        """Read the values that `key` selects.

        The key has an integer, a rising slice or a 1-D array of indices for each axis. No index is
        negative. Each selects along its own axis alone, and an integer drops its axis.
        """
        raise NotImplementedError

    def to_variable(self, dims: tuple[str, ...], attrs: dict[str, Any]) -> xr.Variable:
        """Return the array as a lazy variable. An assignment to it changes a copy in memory."""
        source: Any = xr.Dataset({"values": xr.Variable(dims, self)})
        variable = xr.open_dataset(source, engine=_Backend, cache=False).variables["values"]
        # The attributes come last, so that xarray does not decode values by their unit.
        variable.attrs = attrs
        variable.encoding = {}
        return variable

    def __getitem__(self, indexer: Any) -> NDArray[Any]:
        key = tuple(map(_normalise_index, indexer.tuple, self.shape))
        # Only the indexer's class marks a selection of single points, and it is not exported.
        if type(indexer).__name__ != "VectorizedIndexer":
            return self.read(key)
        # The smallest block that holds all the points is read, and they are picked from it.
        block_key = tuple(map(np.unique, key))
        return self.read(block_key)[tuple(map(np.searchsorted, block_key, key))]

    def __deepcopy__(self, _memo: object) -> Self:
        # The array is never written to, and open files and connections cannot be copied.
        return self


def _normalise_index(index: Any, size: int) -> Any:
    """Return an index along an axis of `size` that is neither negative nor a falling slice."""
    if isinstance(index, slice):
        start, stop, step = index.indices(size)
        return slice(start, stop, step) if step > 0 else np.arange(start, stop, step)
    if np.any((index < -size) | (index >= size)):
        raise IndexError(f"index {index} is out of bounds for an axis of size {size}")
    return index % size


class _Backend(BackendEntrypoint):
    """The back end that `xarray.open_dataset` uses to open a Dataset of `LazyArray` variables."""

    def open_dataset(self, filename_or_obj: Any, **_options: Any) -> Any:
        # There is nothing to decode, but this is the step in which xarray adds lazy indexing.
        return xr.decode_cf(filename_or_obj)
