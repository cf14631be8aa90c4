"""One device's shot file as a source."""

import logging
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from delta.channels import Channel, Channels
from delta.config.settings import SourceSettings
from delta.errors import InputError
from delta.messages import Calibration, Header
from delta.sources.base import Source, finite_or_none, travel_dtype
from delta.sources.kstar.layout import COLUMNS, ROWS, VOLTS_PER_COUNT, EceiFile, channel_name
from delta.sources.kstar.positions import positions
from delta.sources.kstar.timing import default_offset_window, recording_spans
from delta.timebase import Timebase

log = logging.getLogger(__name__)


class KstarSource(Source):
    def _open(self, settings: SourceSettings, shot: int | None) -> Header:
        file = EceiFile(self.path, self._resources)
        recorded_shot = int(file.numbers("ShotNum")[0]) if "ShotNum" in file.attributes else shot
        if shot is not None and shot != recorded_shot:
            log.warning("%s says that it is shot %s, not %d", self.path.name, recorded_shot, shot)

        channels = _channels(file, recorded_shot)
        channels = channels.subset(channels.select(settings.channels, "source.channels"))
        self._voltages = [file.voltage(name) for name in channels.names]
        lengths = [len(voltage) for voltage in self._voltages]
        shortest = channels.names[int(np.argmin(lengths))]
        if not min(lengths):
            raise InputError(f"channel {shortest} is empty: leave it out of source.channels")
        if min(lengths) < max(lengths):
            log.warning(
                "channel %s has %d samples and others %d: the shot ends with the shortest",
                *(shortest, min(lengths), max(lengths)),
            )

        fs = file.numbers("SampleRate")[0] * 1e3
        if fs <= 0:
            raise InputError(f"SampleRate is {fs:g}: restore it from the shot's log")
        spans = recording_spans(file.numbers("TriggerTime"), fs, min(lengths))
        timebase = Timebase(fs, settings.chunk_size, spans)
        return Header(
            shot=recorded_shot if shot is None else shot,
            source=self.path.name,
            channels=channels,
            timebase=timebase.between(settings.time_s, "source.time_s"),
            dtype=travel_dtype(*(voltage.dtype for voltage in self._voltages)),
            calibration=self._calibrate(
                timebase, settings.offset_window_s or default_offset_window(timebase)
            ),
            attributes={"device": file.device, **file.attributes},
        )

    def _read(self, first: int, out: NDArray[Any]) -> None:
        # h5py's low level, since its slicing takes longer than reading 20 kB does.
        n_samples, dtype = out.shape[1], h5py.h5t.py_create(out.dtype)
        memory = h5py.h5s.create_simple((n_samples,))
        for row, voltage in zip(out, self._voltages, strict=True):
            on_file = voltage.id.get_space()
            on_file.select_hyperslab((first,), (n_samples,))
            voltage.id.read(memory, on_file, row, dtype)

    def _calibrate(self, timebase: Timebase, window_s: tuple[float, float]) -> Calibration:
        """The window may span chunks, or lie outside the times that are analysed."""
        spans = timebase.between(window_s, "source.offset_window_s").spans
        offset, deviation = np.empty((2, len(self._voltages)))
        for i, voltage in enumerate(self._voltages):
            parts = [voltage[s.first_sample : s.first_sample + s.n_samples] for s in spans]
            volts = np.concatenate(parts, dtype=float) * VOLTS_PER_COUNT
            with np.errstate(invalid="ignore"):  # the processor flags a non-finite offset
                offset[i], deviation[i] = np.median(volts), volts.std()
        return Calibration(
            VOLTS_PER_COUNT, window_s, finite_or_none(offset), finite_or_none(deviation)
        )


def _channels(file: EceiFile, shot: int | None) -> Channels:
    R, z = positions(file.device, shot, file.attributes)
    grid = [
        Channel(channel_name(*place), *place, *finite_or_none(np.array([R[place], z[place]])))
        for place in np.ndindex(ROWS, COLUMNS)
    ]
    if strangers := file.names - {channel.name for channel in grid}:
        raise InputError(
            f"channel {min(strangers)} lies outside the {ROWS} x {COLUMNS} array: "
            'use source.kind "array" for other cameras'
        )
    return Channels(
        streamed=[channel for channel in grid if channel.name in file.names],
        omitted=[channel for channel in grid if channel.name not in file.names],
        prefixes=[file.device, f"ECEI_{file.device}"],
    )
