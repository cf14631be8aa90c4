"""Present a stored result as an xarray object that reads from the store only what is selected."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from delta.analysis.summary import CROSS, POWER
from delta.config.section import Interval
from delta.model.lazy_array import LazyArray
from delta.model.output import SAMPLE, Output
from delta.results.snapshot import Rows, RunSnapshot, unscale
from delta.storage.record import Record


class _ChunkArray(LazyArray):
    """A stored result as (chunk, ...), with NaN for the chunks that are not stored."""

    def __init__(self, snapshot: RunSnapshot, output: Output) -> None:
        self._snapshot = snapshot
        self._output = output
        # The summary's spectra are stored divided by the channels' RMS, and are scaled back here.
        self._is_scaled = output in snapshot.record.summary and output.name in (POWER, CROSS)
        self.shape = (snapshot.record.n_chunks, *output.shape)
        self.dtype = np.result_type(output.dtype, np.float64 if self._is_scaled else np.float32)

    def read(self, key: tuple[Any, ...]) -> NDArray[Any]:
        selected = [np.arange(size)[index] for size, index in zip(self.shape, key, strict=True)]
        indices = [np.atleast_1d(index) for index in selected]
        values = np.full(list(map(len, indices)), self._output.fill_value, self.dtype)
        if values.size:
            # A run in progress may have stored more chunks since this array was made.
            self._fill(self._snapshot.refreshed(), values, *indices)
        return values.reshape([size for index in selected for size in np.shape(index)])

    def _fill(self, snapshot: RunSnapshot, values: NDArray[Any], *indices: Rows) -> None:
        """Copy the stored values at `indices`, one array for each axis, into `values`."""
        output = self._output
        chunks, *columns = indices
        # A result that is neither of pairs nor of channels is stored as a single row.
        rows = columns.pop(0) if output.over else np.zeros(1, int)
        for i, chunk in enumerate(chunks.tolist()):
            if snapshot.has(output, chunk):
                block = snapshot.read(output, chunk, rows)
                for axis, index in enumerate(columns, 1):
                    block = block.take(index, axis)
                if self._is_scaled:
                    rms = snapshot.rms(chunk)
                    ref, cmp = output.row_channels()
                    block = unscale(block, (rms[ref] * rms[cmp if len(cmp) else ref])[rows])
                values[i] = block.reshape(values.shape[1:])


class _SampleArray(_ChunkArray):
    """A stored signal as (channel, sample), with the kept samples of the chunks laid end to end."""

    def __init__(self, snapshot: RunSnapshot, output: Output, kept: list[range]) -> None:
        super().__init__(snapshot, output)
        self._first_kept = np.array([samples.start for samples in kept], int)
        self._offsets = np.cumsum([0, *map(len, kept)])
        self.shape = (output.n_rows, int(self._offsets[-1]))

    def _fill(self, snapshot: RunSnapshot, values: NDArray[Any], *indices: Rows) -> None:
        rows, samples = indices
        chunks = np.searchsorted(self._offsets, samples, "right") - 1
        # The samples are grouped by chunk, so that each chunk is read once.
        order = np.argsort(chunks, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(chunks[order])) + 1):
            chunk = int(chunks[group[0]])
            if snapshot.has(self._output, chunk):
                in_chunk = samples[group] - self._offsets[chunk] + self._first_kept[chunk]
                values[:, group] = snapshot.read(self._output, chunk, rows)[:, in_chunk]


def lazy_result(snapshot: RunSnapshot, output: Output) -> xr.DataArray:
    """Return a stored result with its coordinates, without reading any of its values."""
    if output.is_time_series:
        kept = samples_kept(snapshot.record, output)
        since_start_s = output.axis.values
        times = [
            span.start_s + since_start_s[samples.start : samples.stop]
            for span, samples in zip(snapshot.timebase.chunks(), kept, strict=True)
        ]
        coordinates = output.coordinates(snapshot.channels)
        del coordinates[SAMPLE]
        coordinates["time"] = ("time", np.concatenate([np.empty(0), *times]), {"units": "s"})
        array = _SampleArray(snapshot, output, kept)
        variable = array.to_variable(("channel", "time"), output.attributes)
    else:
        coordinates = snapshot.record.coordinates(output)
        dims = ("time", *output.dims)
        variable = _ChunkArray(snapshot, output).to_variable(dims, output.attributes)
    return xr.DataArray(variable, coordinates, name=output.name)


def samples_kept(record: Record, output: Output, time_s: Interval | None = None) -> list[range]:
    """Return for each chunk which samples of a stored signal are valid and lie within `time_s`.

    A signal is stored in whole chunks. So a short chunk is padded, and a chunk may reach beyond
    the time window of its analysis.
    """
    timebase = record.header.timebase
    step_s = output.axis.step
    starts, ends = np.array([window or (-np.inf, np.inf) for window in (output.time_s, time_s)]).T
    # A thousandth of a sample keeps a time that falls on a sample from rounding past it.
    limits_s = np.array([starts.max(), ends.min()]) - 1e-3 / timebase.fs
    spans = np.array([(span.start_s, span.n_samples) for span in timebase.chunks()])
    start_s, n_recorded = spans.reshape(-1, 2).T[..., None]
    n_valid = np.minimum(np.ceil(n_recorded / round(step_s * timebase.fs)), output.axis.count)
    limits = np.ceil((limits_s - start_s - output.axis.start) / step_s).clip(0, n_valid)
    return [range(first, stop) for first, stop in limits.astype(int).tolist()]
