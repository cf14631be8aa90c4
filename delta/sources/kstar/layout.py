"""The HDF5 layout of shots up to 35000: /ECEI/ECEI_<device><VVHH>/Voltage."""

import os
import re
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np

from delta.errors import InputError
from delta.sources.base import as_text

ROWS, COLUMNS = 24, 8
VOLTS_PER_COUNT = 1e-4
GROUP = "ECEI"
CHANNEL = re.compile(r"ECEI_([A-Z]{1,2})(\d\d)(\d\d)")


def channel_name(row: int, column: int) -> str:
    return f"{row + 1:02d}{column + 1:02d}"


class EceiFile:
    def __init__(self, path: Path, resources: ExitStack) -> None:
        self._path = path
        self._resources = resources
        self._siblings: dict[Path, h5py.File] = {}
        file = self._open(path)
        self._group = file.get(GROUP)
        if not isinstance(self._group, h5py.Group):
            if "TIME" in file:
                raise InputError(
                    "it has the layout of shots after 35000, which this version does not read: "
                    'save its channels as a (channel, time) array and use source.kind "array"'
                )
            raise InputError('it has no /ECEI group: check source.path, or use source.kind "array"')
        # Files get renamed, so the device comes from the channels inside.
        matches = [match for key in self._group if (match := CHANNEL.fullmatch(key))]
        devices = sorted({match[1] for match in matches})
        if len(devices) != 1:
            raise InputError(
                f"/ECEI holds the channels of {len(devices)} devices: give one device's file"
            )
        self.device: str = devices[0]
        self.names = {match[2] + match[3] for match in matches}
        self.attributes = {key: _plain(value) for key, value in self._group.attrs.items()}

    def numbers(self, key: str) -> list[float]:
        """An attribute that the file cannot be read without."""
        try:
            values = np.ravel(self.attributes[key]).astype(float)
        except (KeyError, ValueError):
            values = np.empty(0)
        if not values.size or not np.isfinite(values).all():
            raise InputError(f"/ECEI has no usable attribute {key}: restore it from the shot's log")
        return [float(value) for value in values]

    def voltage(self, name: str) -> h5py.Dataset:
        key = f"ECEI_{self.device}{name}"
        link = self._group.get(key, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            dataset = self._sibling(link.filename, name).get(f"{link.path}/Voltage")
        else:
            dataset = self._group.get(f"{key}/Voltage")
        if not isinstance(dataset, h5py.Dataset) or dataset.ndim != 1:
            raise InputError(
                f"channel {name} has no Voltage record: copy the file again, "
                "or leave the channel out of source.channels"
            )
        return dataset

    def _sibling(self, target: str, channel: str) -> h5py.File:
        # Links name the folder in which the shot was recorded, which is usually gone.
        beside = self._path.with_name(PurePosixPath(target).name)
        path = next((p for p in (beside, self._path.parent / target) if p.is_file()), None)
        if path is None:
            raise InputError(
                f"channel {channel} is in {beside.name}, which is missing: "
                "copy the shot's acq132 files beside this one"
            )
        if path not in self._siblings:
            self._siblings[path] = self._open(path)
        return self._siblings[path]

    def _open(self, path: Path) -> h5py.File:
        access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        # HDF5 keeps a cache for each of 192 datasets, so each has to be small.
        access.set_cache(0, 521, 2**20, 0.75)
        # Or it would read 64 kB for each channel's 20 kB.
        access.set_sieve_buf_size(0)
        file = h5py.File(h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDONLY, access))
        return self._resources.enter_context(file)


def _plain(value: Any) -> Any:
    """An attribute as JSON can hold it. Scalars are often stored as one-element arrays."""
    array = np.ravel(value)
    items = array.tolist() if array.dtype.kind in "biuf" else [as_text(item) for item in array]
    return items[0] if len(items) == 1 else items
