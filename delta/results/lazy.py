"""A stored result as an array that xarray reads only when, and where, it is asked to."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

from delta.analysis.summary import CROSS, POWER
from delta.config.section import Interval
from delta.model.output import SAMPLE, Output
from delta.results.snapshot import Rows, RunSnapshot
from delta.storage.record import Record


class _ByChunk(BackendArray):
    """(chunk, ...). The summary's spectra get their unit back."""

    def __init__(self, stored: RunSnapshot, output: Output) -> None:
        self._then, self._output = stored, output
        self._is_scaled = output in stored.record.summary and output.name in (POWER, CROSS)
        self.shape = (stored.record.n_chunks, *output.shape)
        self.dtype = np.result_type(output.dtype, np.float64 if self._is_scaled else np.float32)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        outer = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, outer, self._read)

    def _read(self, key: tuple[Any, ...]) -> NDArray[Any]:
        picked = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        indices = [np.atleast_1d(each) for each in picked]
        values = np.full(list(map(len, indices)), self._output.nan, self.dtype)
        if values.size:
            self._fill(self._then.now(), values, *indices)
        return values.reshape([size for part in picked for size in np.shape(part)])

    def _fill(self, stored: RunSnapshot, values: NDArray[Any], *indices: Rows) -> None:
        output, (chunks, *within) = self._output, indices
        rows, *columns = within if output.over else [np.zeros(1, int), *within]
        for i, chunk in enumerate(chunks.tolist()):
            if stored.has(output, chunk):
                block = stored.read(output, chunk, rows)
                for axis, taken in enumerate(columns, 1):
                    block = block.take(taken, axis)
                if self._is_scaled:
                    rms, (ref, cmp) = stored.rms(chunk), output.members()
                    block = block * (rms[ref] * rms[cmp if len(cmp) else ref])[rows, None]
                values[i] = block.reshape(values.shape[1:])


class _BySample(_ByChunk):
    """(channel, sample), with the chunks laid end to end."""

    def __init__(self, stored: RunSnapshot, output: Output, kept: list[range]) -> None:
        super().__init__(stored, output)
        self._firsts = np.array([each.start for each in kept], int)
        self._starts = np.cumsum([0, *map(len, kept)])
        self.shape = (output.n_rows, int(self._starts[-1]))

    def _fill(self, stored: RunSnapshot, values: NDArray[Any], *indices: Rows) -> None:
        rows, samples = indices
        chunks = np.searchsorted(self._starts, samples, "right") - 1
        order = np.argsort(chunks, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(chunks[order])) + 1):
            if stored.has(self._output, chunk := int(chunks[places[0]])):
                within = samples[places] - self._starts[chunk] + self._firsts[chunk]
                values[:, places] = stored.read(self._output, chunk, rows)[:, within]


def lazy_result(stored: RunSnapshot, output: Output) -> xr.DataArray:
    record = stored.record
    if output.is_by_sample:
        kept = samples_kept(record, output)
        array: _ByChunk = _BySample(stored, output, kept)
        dims, coordinates = ("channel", "time"), output.coordinates(record.header.channels)
        del coordinates[SAMPLE]
        coordinates["time"] = ("time", _times(record, output, kept), {"units": "s"})
    else:
        array, coordinates = _ByChunk(stored, output), record.coordinates(output)
        dims = ("time", *output.dims)  # type: ignore[assignment]
    variable = xr.Variable(dims, indexing.LazilyIndexedArray(array), output.attributes)
    return xr.DataArray(variable, coordinates, name=output.name)


def samples_kept(record: Record, output: Output, time_s: Interval | None = None) -> list[range]:
    """Those of each chunk that count, and lie within the window."""
    timebase, step = record.header.timebase, output.axis.step
    windows = [(-np.inf, np.inf), *filter(None, [output.time_s, time_s])]
    # The allowance keeps a time that falls on a sample from rounding past it.
    limits = np.array([max(w[0] for w in windows), min(w[1] for w in windows)]) - 1e-3 / timebase.fs
    spans = np.array([(c.start_s, c.n_samples) for c in timebase.chunks()]).reshape(-1, 2, 1)
    counts = np.minimum(np.ceil(spans[:, 1] / round(step * timebase.fs)), output.axis.count)
    ends = np.ceil((limits - spans[:, 0] - output.axis.start) / step).clip(0, counts)
    return [range(*each) for each in ends.astype(int).tolist()]


def _times(record: Record, output: Output, kept: list[range]) -> NDArray[np.float64]:
    since_start, chunks = output.axis.values, record.header.timebase.chunks()
    parts = (c.start_s + since_start[k.start : k.stop] for c, k in zip(chunks, kept, strict=True))
    return np.concatenate([np.empty(0), *parts])
