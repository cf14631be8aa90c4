"""HDF5 files in which one dataset holds the samples of all channels."""

from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any

import h5py
import numpy as np

from delta.errors import InputError
from delta.runtime.hdf5 import read_hdf5
from delta.sources.files.formats.base import ArrayFormat, Arrays, no_dataset_error
from delta.sources.virtual_datasets import require_virtual_sources

SECOND_UNITS = ("", "s", "sec", "second", "seconds")


class Hdf5Format(ArrayFormat):
    """The HDF5 format, with metadata in attributes or datasets beside or above the samples."""

    def recognises(self, path: Path) -> bool:
        """Return whether the file has HDF5's signature."""
        return bool(h5py.is_hdf5(path))

    def open(self, path: Path, dataset: str, resources: ExitStack) -> Arrays:
        """Open the samples at the path `dataset` inside the file, and find their metadata."""
        read_hdf5(path).close()  # This fails while a writer has the file open.
        # The files that this one links to inherit its locking, and may lie where there is none.
        file = resources.enter_context(read_hdf5(path, lock=False))
        samples = file.get(dataset)
        if not isinstance(samples, h5py.Dataset):
            names: list[str] = []
            file.visit(names.append)
            raise no_dataset_error(dataset, [n for n in names if isinstance(file[n], h5py.Dataset)])
        require_virtual_sources(samples)
        metadata = _find_metadata(file, samples)
        unit = np.ravel(getattr(metadata.get("time"), "attrs", {}).get("units", "s"))[0]
        unit = unit.decode(errors="replace") if isinstance(unit, bytes) else str(unit)
        if unit.lower() not in SECOND_UNITS:
            raise InputError(f"its time is in {unit!r}: store it in seconds")
        return Arrays(samples, metadata, bool(samples.compression) and samples.file == file)


def _find_metadata(file: h5py.File, samples: h5py.Dataset) -> dict[str, Any]:
    """Collect the attributes and datasets from the root down to the samples. The nearest wins."""
    groups = [file[str(parent)] for parent in reversed(PurePosixPath(samples.name).parents)]
    fitting_sizes = (1, *(samples.shape or ()))
    metadata: dict[str, Any] = {}
    for node in (*groups, samples):
        items = {key: np.asarray(v) for key, v in node.attrs.items() if _is_usable(key, v)}
        if node is not samples:
            items |= {key: item for key, item in node.items() if isinstance(item, h5py.Dataset)}
        for key, item in items.items():
            # Above the samples' group, an item whose size does not fit is of another record.
            if node is samples or node is groups[-1] or item.size in fitting_sizes:
                metadata[key.lower()] = item
    return metadata


def _is_usable(key: str, value: Any) -> bool:
    """Return False for an empty attribute, and for a single `time`, which is often the date."""
    return not (isinstance(value, h5py.Empty) or (key.lower() == "time" and np.size(value) == 1))
