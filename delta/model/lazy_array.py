"""A base class for arrays that xarray reads only when, and only where, their values are needed.

This is the only module that imports from `xarray.core`. A back end cannot do without it: xarray's
guide "How to add a new backend" prescribes `LazilyIndexedArray`, `explicit_indexing_adapter` and
`IndexingSupport`, and xarray exports them nowhere else. Only the adapter can tell an outer
selection from a pointwise one.
"""

from typing import Any, Self

import xarray as xr
from numpy.typing import NDArray
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing


class LazyArray(BackendArray):
    """A read-only array that is read on demand. A subclass sets `shape` and `dtype`, and reads."""

    shape: tuple[int, ...]

    def read(self, key: tuple[Any, ...]) -> NDArray[Any]:
        """Read the values that `key` selects.

        The key has an integer, a slice or a 1-D array of indices for each axis. Each selects along
        its own axis alone (outer indexing), and an integer drops its axis.
        """
        raise NotImplementedError

    def to_variable(self, dims: tuple[str, ...], attrs: dict[str, Any]) -> xr.Variable:
        """Return the array as a lazy variable. An assignment to it changes a copy in memory."""
        variable = xr.Variable(dims, indexing.LazilyIndexedArray(self), attrs)
        source: Any = xr.Dataset({"values": variable})
        return xr.open_dataset(source, engine=_Backend, cache=False).variables["values"]

    def __getitem__(self, key: Any) -> Any:
        outer = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, outer, self.read)

    def __deepcopy__(self, _memo: object) -> Self:
        # The array is never written to, and open files and connections cannot be copied.
        return self


class _Backend(BackendEntrypoint):
    """The back end through which `xarray.open_dataset` adds copy-on-write to a lazy Dataset."""

    def open_dataset(self, filename_or_obj: Any, **_options: Any) -> Any:
        return filename_or_obj
