"""A source's samples as a labelled array that reads only what is selected."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from delta.errors import InputError
from delta.model.channels import Channels, Indices
from delta.model.lazy_array import LazyArray
from delta.model.timebase import Span, Timebase

BLOCK_BYTES = 2**26


class LazySamples(LazyArray):
    """The samples of an open source as (channel, time), with its spans laid end to end.

    Parameters
    ----------
    name
        What messages call the source.
    channels, timebase, dtype
        Those of the values that `read_rows` returns.
    read_rows
        Returns the values of some channels in a span.
    close
        Closes the source.
    """

    def __init__(
        self,
        name: str,
        channels: Channels,
        timebase: Timebase,
        dtype: np.dtype[Any],
        read_rows: Callable[[Indices, Span], NDArray[Any]],
        close: Callable[[], None],
    ) -> None:
        self._name = name
        self._channels = channels
        self._timebase = timebase
        self._read_rows = read_rows
        self._close = close
        self._is_closed = False
        self.shape = (len(channels), timebase.n_samples)
        self.dtype = dtype

    def labelled(self, name: str, attrs: Mapping[str, Any], remarks: Sequence[str]) -> xr.DataArray:
        """Return the samples with their coordinates, and with the rate among these attributes."""
        fs = self._timebase.fs
        times = [span.start_s + np.arange(span.n_samples) / fs for span in self._timebase.spans]
        R, z = self._channels.positions
        attrs = {**attrs, "fs": fs} | ({"remarks": "; ".join(remarks)} if remarks else {})
        coords = {
            "channel": self._channels.names,
            "time": ("time", np.concatenate(times), {"units": "s"}),
            "R": ("channel", R, {"units": "m"}),
            "z": ("channel", z, {"units": "m"}),
        }
        array = xr.DataArray(self.to_variable(("channel", "time"), attrs), coords, name=name)
        array.set_close(self.close)
        return array

    def close(self) -> None:
        """Close the source."""
        self._is_closed = True
        self._close()

    def read(self, key: tuple[Any, ...]) -> NDArray[Any]:
        """Read the channels and the samples that `key` selects."""
        rows = np.arange(self.shape[0], dtype=np.int32)[key[0]]
        times = range(self.shape[1])[key[1]] if isinstance(key[1], slice) else key[1]
        shape = np.shape(rows) + ((len(times),) if isinstance(times, range) else np.shape(times))
        if 0 in shape:
            return np.empty(shape, self.dtype)
        if self._is_closed:
            raise InputError(f"{self._name} has been closed: open it again")
        # A source reads each channel and each time once, in rising order.
        rows, row_order = np.unique(rows, return_inverse=True)
        if isinstance(times, range):
            values = self._read_rising(rows, times)
        else:
            times, time_order = np.unique(times, return_inverse=True)
            values = self._read_rising(rows, times)[:, time_order.ravel()]
        is_in_order = np.array_equal(row_order.ravel(), np.arange(len(rows)))
        return (values if is_in_order else values[row_order.ravel()]).reshape(shape)

    def _read_rising(self, rows: Indices, times: Any) -> NDArray[Any]:
        """Read these samples in blocks of bounded size, none of which crosses a pause."""
        # A source may read the channels between those that are asked for.
        length = max(BLOCK_BYTES // (int(np.ptp(rows)) + 1) // self.dtype.itemsize, 1)
        values = np.empty((len(rows), len(times)), self.dtype)
        done = n_before = 0
        for span in self._timebase.spans:
            while done < len(times) and (first := int(times[done])) < n_before + span.n_samples:
                stop = bisect_left(times, min(first + length, n_before + span.n_samples))
                offset = first - n_before
                start_s = span.start_s + offset / self._timebase.fs
                count = int(times[stop - 1]) + 1 - first
                block = self._read_rows(rows, Span(span.first_sample + offset, count, start_s))
                picked = (
                    slice(None, None, times.step)
                    if isinstance(times, range)
                    else times[done:stop] - first
                )
                values[:, done:stop] = block[:, picked]
                done = stop
            n_before += span.n_samples
        return values
