"""Any diagnostic's samples as a plain (channel, time) array."""

from collections.abc import Mapping
from math import isclose, isfinite
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.channels import MAX_CHANNELS, Channels
from delta.config.settings import SourceSettings
from delta.errors import InputError
from delta.messages import Header
from delta.sources.array_files import Sliceable, open_arrays
from delta.sources.base import Source, as_text, finite_or_none, travel_dtype
from delta.timebase import Span, Timebase

TIME_BLOCK = 2**20


class ArraySource(Source):
    def _open(self, settings: SourceSettings, shot: int | None) -> Header:
        self._samples, beside = open_arrays(self.path, settings.dataset, self._resources)
        shape = self._samples.shape
        if len(shape or ()) != 2 or 0 in shape or shape[0] > MAX_CHANNELS:
            raise InputError(
                f"its samples have shape {shape}: store them as (channel, time), "
                f"with {MAX_CHANNELS} channels at most"
            )
        channels = _channels(beside, shape[0])
        self._rows = channels.select(settings.channels, "source.channels")
        fs, start_s = _clock(beside, settings.fs, shape[1])
        timebase = Timebase(fs, settings.chunk_size, [Span(0, shape[1], start_s)])
        return Header(
            shot=shot,
            source=self.path.name,
            channels=channels.subset(self._rows),
            timebase=timebase.between(settings.time_s, "source.time_s"),
            dtype=travel_dtype(self._samples.dtype),
        )

    def _read(self, first: int, out: NDArray[Any]) -> None:
        order = np.argsort(self._rows)  # h5py takes rising indices only
        out[order] = self._samples[self._rows[order], first : first + out.shape[1]]


def _channels(beside: Mapping[str, Sliceable], count: int) -> Channels:
    def per_channel(key: str) -> NDArray[Any] | None:
        if key not in beside:
            return None
        if beside[key].shape != (count,):
            raise InputError(
                f"{key} has shape {beside[key].shape} but there are {count} channels: give one "
                "value for each, and store the samples as (channel, time)"
            )
        return np.asarray(beside[key][...])

    names, R, z = map(per_channel, ("names", "R", "z"))
    return Channels.in_a_line(
        [as_text(name) for name in (range(count) if names is None else names)],
        None if R is None else finite_or_none(R.astype(float)),
        None if z is None else finite_or_none(z.astype(float)),
    )


def _clock(
    beside: Mapping[str, Sliceable], configured: float | None, n_samples: int
) -> tuple[float, float]:
    """The sample rate and the first sample's time. The file's word goes before the config's."""
    fs = None
    if "fs" in beside:
        values = np.ravel(beside["fs"][...]).astype(float)
        if values.size != 1 or not (values[0] > 0 and isfinite(values[0])):
            raise InputError("fs is not one positive number: store the sample rate in Hz")
        fs = float(values[0])
    start_s = 0.0
    if "time" in beside:
        fs, start_s = _even_time_axis(beside["time"], fs, n_samples)
    if fs is None:
        if configured is None:
            raise InputError("it gives no sample rate: store fs or time in it, or set source.fs")
        return configured, start_s
    if configured is not None and not isclose(configured, fs, rel_tol=1e-4):
        raise InputError(f"its sample rate is {fs:g} Hz, not {configured:g}: remove source.fs")
    return fs, start_s


def _even_time_axis(time: Sliceable, fs: float | None, n_samples: int) -> tuple[float, float]:
    if time.shape != (n_samples,):
        raise InputError(
            f"time has shape {time.shape} but there are {n_samples} samples: give one value for "
            "each, and store the samples as (channel, time)"
        )
    first, last = float(time[0]), float(time[n_samples - 1])
    if not (first < last and isfinite(last - first)):
        raise InputError("time does not rise: store each sample's time in seconds")
    rate = fs or (n_samples - 1) / (last - first)
    for start in range(0, n_samples, TIME_BLOCK):
        block = np.asarray(time[start : start + TIME_BLOCK], float)
        # Many time axes have passed through single precision, whatever their type is now.
        rounded = np.allclose(block, block.astype(np.float32), rtol=1e-9, atol=0)
        allowed = 0.25 / rate + rounded * 2.0**-22 * max(abs(first), abs(last))
        even = first + (start + np.arange(len(block))) / rate
        if not (np.abs(block - even) <= allowed).all():
            raise InputError(
                f"time is not evenly spaced at {rate:g} Hz: resample the record, cut it at its "
                "gaps, or correct fs"
            )
    return rate, first
