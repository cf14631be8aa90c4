"""What KSTAR's two file layouts have in common."""

import logging
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median_high
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from delta.errors import InputError
from delta.model.channels import Channels
from delta.model.timebase import Span, Timebase
from delta.sources.kstar.attributes import Attributes
from delta.sources.kstar.grid import grid_channels
from delta.sources.kstar.positions import positions

log = logging.getLogger(__name__)

CHANNEL = re.compile(r"ECEI_([A-Z]{1,2})(\d{4})")
SHOT_IN_NAME = re.compile(r"ECEI\.(\d{6})\.")
CACHE_BYTES = 2**20  # HDF5 keeps one for each of 192 datasets


class EceiFile(ABC):
    volts_per_count: float
    fs: float
    attributes: Attributes

    def __init__(self, path: Path, keys: Iterable[Any], resources: ExitStack) -> None:
        self.path, self._resources = path, resources
        # Files get renamed, so the device comes from the channels inside.
        matches = [match for key in keys if (match := CHANNEL.fullmatch(str(key)))]
        devices = sorted({match[1] for match in matches})
        if len(devices) != 1:
            found = f"the channels of {' and '.join(devices)}" if devices else "no ECEI channel"
            raise InputError(f"it holds {found}: give one device's file")
        self.device: str = devices[0]
        self.names = {match[2] for match in matches}

    @abstractmethod
    def _datasets(self, names: Sequence[str]) -> list[Any]: ...

    @abstractmethod
    def spans(self, n_samples: int) -> list[Span]:
        """When a channel's first `n_samples` were taken."""

    @abstractmethod
    def offset_window(self, timebase: Timebase) -> tuple[float, float]:
        """A time without plasma."""

    def shot(self, wanted: int | None) -> int | None:
        """The file's word stands, and then the user's. Its name is only a hint."""
        named = int(match[1]) if (match := SHOT_IN_NAME.match(self.path.name)) else None
        recorded = self.attributes.number("ShotNum")
        own = int(recorded) if recorded > 0 and recorded.is_integer() else None
        said = own or named
        if wanted is not None and said not in (None, wanted):
            log.warning("%s says that it is shot %d, not %d", self.path.name, said, wanted)
        elif wanted is None and own and named not in (None, own):
            log.warning("%s says inside that it is shot %d", self.path.name, own)
        return own or (named if wanted is None else wanted)

    def channels(self, shot: int | None) -> Channels:
        R, z = self._positions(shot)
        channels = grid_channels(self.device, self.names, R, z)
        if any(None in (channel.R, channel.z) for channel in channels.streamed):
            log.warning(
                "%s: channel positions are not known without %s: give source.attributes or "
                "source.positions if you need them",
                *(self.path.name, self._lacking_for_positions(shot)),
            )
        return channels

    def voltages(self, names: Sequence[str]) -> list[h5py.Dataset]:
        datasets = self._datasets(names)
        for name, dataset in zip(names, datasets, strict=True):
            if not isinstance(dataset, h5py.Dataset) or dataset.ndim != 1 or not len(dataset):
                raise InputError(
                    f"channel {name} has no record of samples: copy the file again, "
                    "or leave the channel out of source.channels"
                )
        return [_with_cache_for_a_chunk(datasets.pop(0)) for _ in names]

    def common_length(self, names: Sequence[str], voltages: Sequence[h5py.Dataset]) -> int:
        lengths = [len(voltage) for voltage in voltages]
        if min(lengths) < (usual := median_high(lengths)):
            log.warning(
                "channel %s has %d samples and others %d, so the shot ends there: leave it out of "
                "source.channels to have the rest",
                *(names[int(np.argmin(lengths))], min(lengths), usual),
            )
        elif max(lengths) > usual:
            longest = names[int(np.argmax(lengths))]
            log.warning("channel %s has more samples than others, which are left out", longest)
        return min(lengths)

    def _positions(self, shot: int | None) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return positions(self.device, shot, self.attributes)

    def _lacking_for_positions(self, shot: int | None) -> str:
        if lacking := self.attributes.lacking_for_positions():
            return "a usable " + ", ".join(lacking)
        if np.isnan(self._positions(shot)[0]).any():
            return "a TFcurrent and a LoFreq that put them near the machine"
        return "a shot number" if shot is None else f"the optics of {self.device} in shot {shot}"


def open_hdf5(path: Path, resources: ExitStack) -> h5py.File:
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_cache(0, 521, CACHE_BYTES, 0.75)
    # Or it would read 64 kB for each channel's 20 kB.
    access.set_sieve_buf_size(0)
    file = h5py.File(h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDONLY, access))
    return resources.enter_context(file)


def _with_cache_for_a_chunk(dataset: h5py.Dataset) -> h5py.Dataset:
    """A compressed piece that does not fit would be unpacked again at every read."""
    nbytes = dataset.chunks[0] * dataset.dtype.itemsize if dataset.compression else 0
    if nbytes <= CACHE_BYTES:
        return dataset
    file, name, access = dataset.file, dataset.name, h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    dataset.id.close()  # an open one keeps its cache
    access.set_chunk_cache(521, nbytes, 0.75)
    return h5py.Dataset(h5py.h5d.open(file.id, name.encode(), access))
