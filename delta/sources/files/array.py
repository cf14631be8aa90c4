"""The source kind "array": any diagnostic's samples as a plain (channel, time) array."""

import os
from collections.abc import Mapping
from contextlib import suppress
from math import isclose, isfinite
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.model.channels import MAX_CHANNELS, Channels
from delta.model.messages import Header
from delta.model.timebase import Span, Timebase
from delta.sources.base import Source, as_text, finite_or_none, stream_dtype
from delta.sources.files.formats import find_format, open_arrays
from delta.sources.files.formats.base import Arrays, Sliceable
from delta.sources.files.time_axis import fit_rate_and_start

METADATA_NAMES = ("fs", "time", "names", "R", "z")
AXES_REMEDY = "store the samples as (channel, time), or state their order in source.axes"


class ArraySource(Source):
    """A source that reads an array of samples from a file of any format in the table of formats."""

    def _open(self, settings: SourceSettings, shot: int | None) -> Header:
        self._samples, arrays, self.is_compressed = self._open_arrays(settings, shot)
        # Names may be in any letter case. The exact spelling comes last, so that it wins.
        spellings = sorted(arrays, key=lambda name: name in METADATA_NAMES)
        metadata = {name.lower(): arrays[name] for name in spellings}
        self._is_time_major = settings.axes == ("time", "channel")
        stored = tuple(self._samples.shape or ())
        shape = stored[::-1] if self._is_time_major else stored
        if len(shape) == 1:
            shape = (1, *shape)
        if len(shape) != 2 or 0 in shape:
            raise InputError(f"its samples have shape {stored}: store them as (channel, time)")
        # A record with more channels than samples is far more often a transposed one.
        if shape[0] > MAX_CHANNELS or (shape[0] > shape[1] and settings.axes is None):
            raise InputError(
                f"its samples have shape {stored}, which would be {shape[0]} channels: "
                + (AXES_REMEDY if settings.axes is None else f"{MAX_CHANNELS} are allowed")
            )
        channels = _make_channels(metadata, shape[0])
        self._rows = channels.select(settings.channels, "source.channels")
        fs, start_s = _rate_and_start(metadata, settings.fs, shape[1])
        return Header(
            shot=shot,
            source=Path(self.name).name,
            channels=channels.subset(self._rows),
            timebase=Timebase(fs, settings.chunk_size, [Span(0, shape[1], start_s)]),
            dtype=stream_dtype(np.dtype(self._samples.dtype)),
        )

    def _exists(self) -> bool:
        """Return whether the path is a file, or a folder of a known format."""
        return super()._exists() or (os.path.isdir(self.path) and bool(find_format(self.path)))  # noqa: PTH112

    def _open_arrays(self, settings: SourceSettings, shot: int | None) -> Arrays:
        return open_arrays(self.path, settings.dataset, self._resources)

    def _read(self, first: int, out: NDArray[Any]) -> None:
        time_slice = slice(first, first + out.shape[1])
        if len(self._samples.shape) == 1:
            out[0] = self._samples[time_slice]
        elif self._is_time_major:
            out[...] = np.asarray(self._samples[time_slice]).T[self._rows]
        else:
            order = np.argsort(self._rows)  # h5py takes rising indices only.
            out[order] = self._samples[self._rows[order], time_slice]


def _make_channels(metadata: Mapping[str, Sliceable], count: int) -> Channels:
    """Return `count` channels in a line, with any names and positions that the metadata have."""

    def per_channel(key: str) -> NDArray[Any] | None:
        array = metadata.get(key.lower())
        if array is None:
            return None
        if array.shape != (count,):
            raise InputError(
                f"{key} has shape {array.shape} but there are {count} channels: give one "
                f"value for each; {AXES_REMEDY}"
            )
        return np.asarray(array[...])

    names, R, z = map(per_channel, ("names", "R", "z"))
    return Channels.in_a_line(
        [as_text(name) for name in (range(count) if names is None else names)],
        None if R is None else finite_or_none(R.astype(float)),
        None if z is None else finite_or_none(z.astype(float)),
    )


def _rate_and_start(
    metadata: Mapping[str, Sliceable], configured_fs: float | None, n_samples: int
) -> tuple[float, float]:
    """Return the sample rate in Hz and the first sample's time in seconds.

    The file's rate is used if it has one, and a configured rate must then agree with it.
    """
    fs = None
    if "fs" in metadata:
        values = np.ravel(metadata["fs"][...]).astype(float)
        if values.size != 1 or not (values[0] > 0 and isfinite(values[0])):
            raise InputError("fs is not one positive number: store the sample rate in Hz")
        fs = float(values[0])
    start_s = 0.0
    if "time" in metadata:
        time: Any = metadata["time"]
        if time.shape in ((1, n_samples), (n_samples, 1)):  # MATLAB writes it so.
            time = np.ravel(time[...])
        if time.shape != (n_samples,) or time.dtype.kind not in "iuf":
            raise InputError(
                f"time has shape {time.shape} and type {time.dtype}, but there are {n_samples} "
                f"samples: give a number for each; {AXES_REMEDY}"
            )
        if fs is None and configured_fs is not None:
            # If the axis does not fit the configured rate, an error below names its true rate.
            with suppress(InputError):
                return fit_rate_and_start(time, configured_fs)
        fs, start_s = fit_rate_and_start(time, fs)
    if fs is None:
        if configured_fs is None:
            raise InputError("it gives no sample rate: store fs or time in it, or set source.fs")
        return configured_fs, start_s
    if configured_fs is not None and not isclose(configured_fs, fs, rel_tol=1e-4):
        raise InputError(f"its sample rate is {fs:g} Hz, not {configured_fs:g}: remove source.fs")
    return fs, start_s
