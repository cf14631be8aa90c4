"""HDF5 files, with dimension scales or without."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import h5py

from delta.config.source_settings import SourceSettings
from delta.runtime.hdf5 import H5PY_ERRORS, read_hdf5
from delta.sources.conventions.variables import Group, Members, Variable
from delta.sources.files.formats.base import ArrayFormat
from delta.sources.virtual_datasets import require_virtual_sources

# These hold references, and no facts about the values.
SCALE_ATTRIBUTES = ("DIMENSION_LIST", "REFERENCE_LIST", "DIMENSION_LABELS")


class Hdf5Format(ArrayFormat):
    """The HDF5 format. A group is listed only when it is looked into."""

    def recognises(self, path: Path) -> bool:
        """Return whether the file has HDF5's signature."""
        return bool(h5py.is_hdf5(path))

    def open(self, path: Path, settings: SourceSettings, resources: ExitStack) -> Group:
        """Open the file, and return its root group."""
        read_hdf5(path).close()  # This fails while a writer has the file open.
        # The files that this one links to inherit its locking, and may lie where there is none.
        file = resources.enter_context(read_hdf5(path, lock=False))
        return self._group(file, file)

    def _group(self, group: h5py.Group, file: h5py.File) -> Group:
        broken_links: dict[str, str] = {}

        def members() -> Members:
            found: dict[str, Variable | Group] = {}
            for name, item in group.items():
                if item is None:
                    broken_links[name] = _target(group.get(name, getlink=True))
                elif member := self._member(name, item, file):
                    found[name] = member
            return found

        return Group(members, read_attributes(group.attrs), broken_links=broken_links)

    def _member(self, name: str, item: Any, file: h5py.File) -> Variable | Group | None:
        if isinstance(item, h5py.Group):
            return self._group(item, file)
        has_values = isinstance(item, h5py.Dataset) and item.shape is not None
        return self._variable(name, item, file) if has_values else None

    def _variable(self, name: str, dataset: h5py.Dataset, file: h5py.File) -> Variable:
        attrs = read_attributes(dataset.attrs)
        # HDF5 gives this for what was never written. Its default of 0 is also a valid sample.
        if dataset.dtype.kind in "iuf" and dataset.fillvalue:
            attrs.setdefault("_FillValue", dataset.fillvalue)
        has_dims = any(key in dataset.attrs for key in ("DIMENSION_LIST", "DIMENSION_LABELS"))
        # Among hundreds of datasets, a call for each channel and chunk would take too long.
        chunks = dataset.chunks or ((1,) if dataset.ndim == 1 else None)
        return Variable(
            name,
            _CheckedVirtual(dataset) if dataset.is_virtual else dataset,
            tuple(map(_dimension_name, dataset.dims)) if has_dims else (),
            attrs,
            chunks,
            is_compressed=bool(dataset.compression) and dataset.file == file,
        )


def read_attributes(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the attributes that have a value, and a type that h5py can read."""
    found = {}
    for key in attrs:
        with suppress(*H5PY_ERRORS):
            if key not in SCALE_ATTRIBUTES and not isinstance(value := attrs[key], h5py.Empty):
                found[key] = value
    return found


def _target(link: Any) -> str:
    return f"{link.path} in {link.filename}" if isinstance(link, h5py.ExternalLink) else link.path


def _dimension_name(dimension: Any) -> str:
    """Return the path of an axis's scale, or else its label."""
    with suppress(*H5PY_ERRORS):  # A copied dataset may refer to a scale in another file.
        if len(dimension) and dimension[0].name:
            return str(dimension[0].name)
    return str(dimension.label)


class _CheckedVirtual:
    """A virtual dataset whose sources are looked for before it is first read."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset = dataset
        self._is_checked = False
        self.shape = dataset.shape
        self.dtype = dataset.dtype

    def __getitem__(self, key: Any) -> Any:
        if not self._is_checked:
            require_virtual_sources(self._dataset)
            self._is_checked = True
        return self._dataset[key]
