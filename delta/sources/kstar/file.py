"""The base class of KSTAR's two ECEI file layouts."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from delta.errors import InputError
from delta.model.channels import Channels
from delta.model.timebase import Span, Timebase
from delta.runtime.hdf5 import read_hdf5
from delta.sources.kstar.attributes import Attributes
from delta.sources.kstar.grid import grid_channels
from delta.sources.kstar.positions import positions
from delta.sources.virtual_datasets import require_virtual_sources

log = logging.getLogger(__name__)

CHANNEL_PATTERN = re.compile(r"ECEI_([A-Z]{1,2})(\d{4})")
FILE_NAME_PATTERN = re.compile(r"ECEI\.(\d{6})\.")
CACHE_BYTES = 2**20  # This is small, because HDF5 keeps a cache for each of 192 datasets.
CACHE_SLOTS = 521  # This and the next are the defaults of HDF5.
CACHE_PREEMPTION = 0.75


class EceiFile(ABC):
    """One ECEI device's open file of one shot, in either layout.

    Parameters
    ----------
    path : Path
        The file.
    keys : iterable
        The names in the HDF5 group that holds the channels.
    resources : ExitStack
        Any further file that is opened is entered into this.

    Attributes
    ----------
    device : str
        The device's name, such as "GT".
    names : set of str
        The names of the file's channels, as VVHH: the row and the column, each from 01.
    fs : float
        The sample rate in Hz.
    volts_per_count : float
        The scale of the stored samples.
    attributes : Attributes
        The shot's attributes.
    """

    volts_per_count: float
    fs: float
    attributes: Attributes

    def __init__(self, path: Path, keys: Iterable[Any], resources: ExitStack) -> None:
        self.path = path
        self._resources = resources
        # Files get renamed, so the device comes from the channels inside.
        matches = [match for key in keys if (match := CHANNEL_PATTERN.fullmatch(str(key)))]
        devices = sorted({match[1] for match in matches})
        if len(devices) != 1:
            contents = f"the channels of {' and '.join(devices)}" if devices else "no ECEI channel"
            raise InputError(f"it holds {contents}: give one device's file")
        self.device: str = devices[0]
        self.names = {match[2] for match in matches}

    @abstractmethod
    def _datasets(self, names: Sequence[str]) -> list[Any]:
        """Return what the file holds as each channel's samples, or None where it has nothing."""

    @abstractmethod
    def spans(self, n_samples: int) -> list[Span]:
        """Return the spans of time in which a channel's first `n_samples` samples were taken."""

    @abstractmethod
    def offset_window(self, timebase: Timebase) -> tuple[float, float]:
        """Return the start and end in seconds of a time without plasma, for the offsets."""

    def shot(self, wanted: int | None) -> int | None:
        """Return the shot number that is stored, or else `wanted`, or else the file name's.

        A disagreement among the three is logged as a warning.
        """
        match = FILE_NAME_PATTERN.match(self.path.name)
        named = int(match[1]) if match else None
        recorded = self.attributes.number("ShotNum")
        stored = int(recorded) if recorded > 0 and recorded.is_integer() else None
        claimed = stored or named
        if wanted is not None and claimed not in (None, wanted):
            log.warning("%s says that it is shot %d, not %d", self.path.name, claimed, wanted)
        elif wanted is None and stored and named not in (None, stored):
            log.warning("%s says inside that it is shot %d", self.path.name, stored)
        return stored or (named if wanted is None else wanted)

    def channels(self, shot: int | None) -> Channels:
        """Return the file's channels with their positions, and warn if any position is unknown."""
        R, z = self._positions(shot)
        channels = grid_channels(self.device, self.names, R, z)
        if any(None in (channel.R, channel.z) for channel in channels.streamed):
            log.warning(
                "%s: channel positions are not known without %s: give source.attributes or "
                "source.positions if you need them",
                self.path.name,
                self._missing_for_positions(shot),
            )
        return channels

    def voltages(self, names: Sequence[str]) -> list[h5py.Dataset]:
        """Return the dataset of each named channel, or raise InputError if one has no samples."""
        datasets = self._datasets(names)
        for name, dataset in zip(names, datasets, strict=True):
            if not isinstance(dataset, h5py.Dataset) or dataset.ndim != 1 or not len(dataset):
                raise InputError(
                    f"channel {name} has no record of samples: copy the file again, "
                    "or leave the channel out of source.channels"
                )
            require_virtual_sources(dataset)
        # Each is taken off the list, so that no reference keeps a dataset open with its old cache.
        return [_with_fitting_cache(datasets.pop(0)) for _ in names]

    def _positions(self, shot: int | None) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return positions(self.device, shot, self.attributes)

    def _missing_for_positions(self, shot: int | None) -> str:
        """Return what would be needed to compute the positions, as part of a warning."""
        if missing := self.attributes.missing_position_keys():
            return "a usable " + ", ".join(missing)
        if np.isnan(self._positions(shot)[0]).any():
            return "a TFcurrent and a LoFreq that put them near the machine"
        return "a shot number" if shot is None else f"the optics of {self.device} in shot {shot}"


def open_hdf5(path: Path, resources: ExitStack) -> h5py.File:
    """Open an HDF5 file for short reads from many datasets. It is closed with `resources`."""
    return resources.enter_context(read_hdf5(path, tune=_for_short_reads))


def _for_short_reads(access: h5py.h5p.PropFAID) -> None:
    access.set_cache(0, CACHE_SLOTS, CACHE_BYTES, CACHE_PREEMPTION)
    # With a sieve buffer, HDF5 would read 64 kB for each channel's 20 kB.
    access.set_sieve_buf_size(0)


def _with_fitting_cache(dataset: h5py.Dataset) -> h5py.Dataset:
    """Return the dataset, opened again with a larger cache if one compressed block needs that.

    A block that does not fit the cache would be decompressed again at every read.
    """
    nbytes = dataset.chunks[0] * dataset.dtype.itemsize if dataset.compression else 0
    if nbytes <= CACHE_BYTES:
        return dataset
    file = dataset.file
    name = dataset.name
    access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
    dataset.id.close()  # A dataset that is still open would keep its old cache.
    access.set_chunk_cache(CACHE_SLOTS, nbytes, CACHE_PREEMPTION)
    return h5py.Dataset(h5py.h5d.open(file.id, name.encode(), access))
