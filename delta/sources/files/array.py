"""Any diagnostic's samples as a plain (channel, time) array."""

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
from delta.sources.files.formats import Sliceable, open_arrays
from delta.sources.files.time_axis import even_rate

TRANSPOSE = "store the samples as (channel, time), or state their order in source.axes"


class ArraySource(Source):
    BESIDE = ("fs", "time", "names", "R", "z")

    def _open(self, settings: SourceSettings, shot: int | None) -> Header:
        self._samples, found = self._arrays(settings, shot)
        # The exact spelling last, so that it stands.
        spellings = sorted(found, key=lambda name: name in self.BESIDE)
        beside = {
            own: found[n] for n in spellings for own in self.BESIDE if own.lower() == n.lower()
        }
        self._is_time_major = settings.axes == ("time", "channel")
        stored = tuple(self._samples.shape or ())
        shape = (1, *stored) if len(stored) == 1 else stored[:: -1 if self._is_time_major else 1]
        if len(shape) != 2 or 0 in shape:
            raise InputError(f"its samples have shape {stored}: store them as (channel, time)")
        # A record with more channels than samples is far more often a transposed one.
        if shape[0] > MAX_CHANNELS or (shape[0] > shape[1] and settings.axes is None):
            raise InputError(
                f"its samples have shape {stored}, which would be {shape[0]} channels: "
                + (TRANSPOSE if settings.axes is None else f"{MAX_CHANNELS} are allowed")
            )
        channels = _channels(beside, shape[0])
        self._rows = channels.select(settings.channels, "source.channels")
        fs, start_s = _clock(beside, settings.fs, shape[1])
        return Header(
            shot=shot,
            source=Path(self.name).name,
            channels=channels.subset(self._rows),
            timebase=Timebase(fs, settings.chunk_size, [Span(0, shape[1], start_s)]),
            dtype=stream_dtype(np.dtype(self._samples.dtype)),
        )

    def _arrays(
        self, settings: SourceSettings, shot: int | None
    ) -> tuple[Sliceable, Mapping[str, Sliceable]]:
        return open_arrays(self.path, settings.dataset, self._resources)

    def _read(self, first: int, out: NDArray[Any]) -> None:
        when = slice(first, first + out.shape[1])
        if len(self._samples.shape) == 1:
            out[0] = self._samples[when]
        elif self._is_time_major:
            out[...] = np.asarray(self._samples[when]).T[self._rows]
        else:
            order = np.argsort(self._rows)  # h5py takes rising indices only
            out[order] = self._samples[self._rows[order], when]


def _channels(beside: Mapping[str, Sliceable], count: int) -> Channels:
    def per_channel(key: str) -> NDArray[Any] | None:
        if key not in beside:
            return None
        if beside[key].shape != (count,):
            raise InputError(
                f"{key} has shape {beside[key].shape} but there are {count} channels: give one "
                f"value for each; {TRANSPOSE}"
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
        time: Any = beside["time"]
        if time.shape in ((1, n_samples), (n_samples, 1)):  # as MATLAB writes it
            time = np.ravel(time[...])
        if time.shape != (n_samples,) or time.dtype.kind not in "iuf":
            raise InputError(
                f"time has shape {time.shape} and type {time.dtype}, but there are {n_samples} "
                f"samples: give a number for each; {TRANSPOSE}"
            )
        if fs is None and configured is not None:
            with suppress(InputError):  # if not, the rate that it does have is named below
                return even_rate(time, configured)
        fs, start_s = even_rate(time, fs)
    if fs is None:
        if configured is None:
            raise InputError("it gives no sample rate: store fs or time in it, or set source.fs")
        return configured, start_s
    if configured is not None and not isclose(configured, fs, rel_tol=1e-4):
        raise InputError(f"its sample rate is {fs:g} Hz, not {configured:g}: remove source.fs")
    return fs, start_s
