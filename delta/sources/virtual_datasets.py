"""Checks that an HDF5 virtual dataset has its sources. HDF5 reads a missing one as zeros."""

import os
from pathlib import Path

import h5py

from delta.errors import InputError
from delta.runtime.hdf5 import read_hdf5

SAME_FILE = "."


def require_virtual_sources(dataset: h5py.Dataset) -> None:
    """Raise InputError if the dataset is virtual, and a dataset that it maps cannot be found."""
    if not dataset.is_virtual:
        return
    parent = Path(dataset.file.filename)
    mapped = {(source.file_name, source.dset_name) for source in dataset.virtual_sources()}
    for file_name, name in sorted(mapped):
        if "%" in file_name + name:  # This is a pattern, which maps as many datasets as there are.
            continue
        path = parent if file_name == SAME_FILE else _find_file(parent, Path(file_name))
        if path is None or not _has_dataset(path, name):
            raise InputError(
                f"{dataset.name} takes samples from {name} in {path or file_name}, which is "
                "missing: copy that file beside this one"
            )


def _find_file(parent: Path, target: Path) -> Path | None:
    """Return the file that HDF5 takes for `target`, looking where it does and in its order."""
    if target.is_absolute():
        if target.is_file():
            return target
        target = Path(target.name)
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", str(parent.parent))
    folders = [Path(prefix) for prefix in prefixes.split(":") if prefix]
    folders += [parent.parent, Path(), parent.resolve().parent]
    return next(filter(Path.is_file, (folder / target for folder in folders)), None)


def _has_dataset(path: Path, name: str) -> bool:
    with read_hdf5(path, lock=False) as file:
        return isinstance(file.get(name), h5py.Dataset)
