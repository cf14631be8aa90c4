"""The source kind "kstar_ecei": one ECEI device's file of one shot."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from math import isclose
from pathlib import Path
from statistics import median_high
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.model.messages import Calibration, Header
from delta.model.timebase import Timebase
from delta.sources.base import Source, finite_or_none, stream_dtype
from delta.sources.kstar.attributes import configured_device
from delta.sources.kstar.channel_reader import ChannelReader
from delta.sources.kstar.exported import TIME, ExportedFile
from delta.sources.kstar.file import EceiFile, open_hdf5
from delta.sources.kstar.recorded import GROUP, RecordedFile, linked_files
from delta.sources.kstar.remarks import remark_on_lengths, remark_on_missing_channels
from delta.sources.open_files import OpenFiles

log = logging.getLogger(__name__)

OFFSET_KEY = "source.offset_window_s"


def open_ecei_file(path: Path, fallbacks: Mapping[str, Any], resources: ExitStack) -> EceiFile:
    """Open an ECEI file of either layout. It is closed with `resources`.

    `fallbacks` are the user's values for attributes that the file lacks.
    """
    file = open_hdf5(path, resources)
    if isinstance(file.get(GROUP), h5py.Group):
        return RecordedFile(path, file, fallbacks, resources)
    if TIME in file:
        return ExportedFile(path, file, fallbacks, resources)
    raise InputError(
        f'it has neither /{GROUP} nor /{TIME}: check source.path, or use source.kind "array"'
    )


class KstarSource(Source):
    """A source that reads an ECEI file, and measures each channel's offset when it opens it."""

    def _open(self, settings: SourceSettings, shot: int | None) -> Header:
        file = open_ecei_file(self.path, settings.attributes, self._resources)
        require_rate(file.fs, settings)
        wanted = configured_device(settings.attributes)
        if wanted not in ("", file.device):
            log.warning("%s is of the device %s, not %s", self.path.name, file.device, wanted)
        recorded_shot = file.shot(shot)
        channels = file.channels(recorded_shot)
        rows = channels.select(settings.channels, "source.channels")
        remarks = remark_on_missing_channels(self.path.name, channels, settings.channels)
        channels = channels.subset(rows)
        voltages = file.voltages(channels.names)
        dtype = stream_dtype(*(voltage.dtype for voltage in voltages))
        self._readers = [ChannelReader(voltage, dtype) for voltage in voltages]
        assert isinstance(self.files, OpenFiles)
        self.is_slow = all(v.compression and v.file.filename in self.files for v in voltages)
        lengths = [len(voltage) for voltage in voltages]

        # One channel of another length must not move the others' offset window.
        usual_length = median_high(lengths)
        whole = Timebase(file.fs, settings.chunk_size, file.spans(usual_length))
        window_s = settings.offset_window_s or file.offset_window(whole)
        spans = whole.between(window_s, OFFSET_KEY).spans
        baselines = (
            np.concatenate([voltage[s.first_sample : s.first_sample + s.n_samples] for s in spans])
            for voltage in voltages
        )
        remarks += remark_on_lengths(file, dict(zip(channels.names, lengths, strict=True)))
        return Header(
            shot=recorded_shot if shot is None else shot,
            source=self.path.name,
            channels=channels,
            timebase=Timebase(file.fs, settings.chunk_size, file.spans(min(lengths))),
            dtype=dtype,
            calibration=measure_calibration(baselines, file.volts_per_count, window_s),
            attributes={**file.attributes, "device": file.device},
            remarks=remarks,
        )

    def _paths(self) -> list[Path]:
        return [self.path, *linked_files(self.path)]

    def _read(self, first: int, out: NDArray[Any]) -> None:
        for row, reader in zip(out, self._readers, strict=True):
            reader.read(first, row)


def require_rate(fs: float, settings: SourceSettings) -> None:
    """Raise InputError if `source.fs` is given and differs from the true rate `fs`, in Hz."""
    if settings.fs is not None and not isclose(settings.fs, fs, rel_tol=1e-4):
        raise InputError(
            f"its sample rate is {fs:g} Hz, and the config says {settings.fs:g}: correct or "
            "remove the config's fs"
        )


def measure_calibration(
    baselines: Iterable[NDArray[Any]], volts_per_count: float, window_s: tuple[float, float]
) -> Calibration:
    """Return the offsets and their noise, from each channel's samples in the offset window.

    An offset is the median of those samples. A channel without any gets None, and the processor
    flags it.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        volts = (counts.astype(float) * volts_per_count for counts in baselines)
        stats = np.array([(np.median(v), v.std()) if len(v) else (np.nan,) * 2 for v in volts])
    return Calibration(volts_per_count, window_s, *map(finite_or_none, stats.T))
