"""The samples, the signal and spectrograms, as arrays that are read while they are written."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.model.lazy_array import LazyArray
from delta.model.output import channel_coordinates
from delta.results.export.arrays import Block, ExportedArray, labels_only
from delta.results.export.request import Request
from delta.results.samples.time_series import (
    SeriesBlock,
    SignalSeries,
    SpectrogramSeries,
    TimeSeries,
)
from delta.results.samples.windows import chunks_of
from delta.results.snapshot import RunSnapshot
from delta.storage.samples import samples_output


class _LazyLabel(LazyArray):
    """The `time` or the `window` of each value of a series. A long shot's would fill the memory."""

    def __init__(self, series: TimeSeries, name: str) -> None:
        self._series = series
        self._name = name
        self.shape = (series.n_times,)
        self.dtype = series.labels(0, 0)[name].dtype

    def read(self, key: tuple[Any, ...]) -> NDArray[Any]:
        (index,) = key
        if isinstance(index, slice):
            return self._series.labels(index.start, index.stop)[self._name][:: index.step]
        return np.asarray(self._series.labels(0, np.max(index) + 1)[self._name][index])


def select_samples(snapshot: RunSnapshot, request: Request) -> list[ExportedArray]:
    """Return the samples as they were recorded, with the windows laid end to end."""
    header = snapshot.record.header
    # The unfiltered signal has the same channels and times.
    series = SignalSeries(snapshot, request.windows_s, request.selection.channels, [])
    rows = request.rows(snapshot.channels)
    rising, order = np.unique(rows, return_inverse=True)

    def blocks() -> Iterator[Block]:
        n_before = 0
        for span in (span for window in series.windows for span in window.spans):
            stop = span.first_sample + span.n_samples
            for chunk in chunks_of(snapshot, span.first_sample, stop):
                (samples,) = snapshot.samples.read([chunk], rising)
                start = snapshot.chunk_starts[chunk]
                piece = samples[order, max(span.first_sample - start, 0) : stop - start]
                yield (slice(None), slice(n_before, n_before + piece.shape[1])), piece
                n_before += piece.shape[1]

    coordinates: dict[str, Any] = series.coordinates | _time_coordinates(series)
    attributes = series.attributes | {"units": samples_output(header).unit}
    if calibration := header.calibration:
        attributes["comment"] = "volts = samples * scale - offset"
        coordinates["scale"] = ((), calibration.volts_per_count, {"units": "V/count"})
        offset_v = np.array(calibration.offset_v, float)[rows]
        coordinates["offset"] = ("channel", offset_v, {"units": "V"})
    dtype = np.dtype(header.dtype).newbyteorder("=")
    if dtype == np.float16:  # Neither NetCDF nor MATLAB has half precision.
        dtype = np.dtype(np.float32)
    array = labels_only("samples", series.dims, dtype, coordinates, attributes)
    return [ExportedArray("samples", array, blocks)]


def select_signal(snapshot: RunSnapshot, request: Request) -> list[ExportedArray]:
    """Return what `Run.signal` gives."""
    channels = request.selection.channels
    series = SignalSeries(snapshot, request.windows_s, channels, request.preprocess)

    def blocks() -> Iterator[Block]:
        for times, values in series.map(_times_and_values):
            yield (slice(None), times), values

    coordinates = series.coordinates | _time_coordinates(series)
    array = labels_only("signal", series.dims, np.float64, coordinates, series.attributes)
    return [ExportedArray("signal", array, blocks)]


def select_spectrograms(snapshot: RunSnapshot, request: Request) -> list[ExportedArray]:
    """Return what `Run.spectrogram` gives for each channel, as (channel, time, frequency)."""
    rows = request.rows(snapshot.channels)
    names = np.array(snapshot.channels.names)[rows]
    series_of = partial(
        SpectrogramSeries,
        snapshot,
        time_s=request.windows_s,
        stft=request.stft,
        band_hz=request.selection.band_hz,
        preprocess=request.preprocess,
    )

    def blocks() -> Iterator[Block]:
        for i, name in enumerate(names.tolist()):
            for times, values in series_of(name).map(_times_and_values):
                yield (slice(i, i + 1), times, slice(None)), values[None]

    first = series_of(str(names[0]))
    coordinates = channel_coordinates(snapshot.channels, rows)
    coordinates |= _time_coordinates(first) | first.coordinates
    dims = ("channel", *first.dims)
    array = labels_only("spectrogram", dims, np.float64, coordinates, first.attributes)
    return [ExportedArray("spectrogram", array, blocks)]


def _times_and_values(block: SeriesBlock) -> tuple[slice, NDArray[Any]]:
    return slice(block.first, block.first + len(block.time)), block.values


def _time_coordinates(series: TimeSeries) -> dict[str, Any]:
    """Return `time`, and if there are several windows, the number of each time's `window`."""
    coordinates = {"time": _LazyLabel(series, "time").to_variable(("time",), {"units": "s"})}
    if len(series.windows) > 1:
        coordinates["window"] = _LazyLabel(series, "window").to_variable(("time",), {})
    return coordinates
