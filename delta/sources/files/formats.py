"""Named arrays in .npy, .npz and HDF5 files, read a slice at a time."""

import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Any, Protocol

import h5py
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from delta.errors import InputError, suggest

DEFAULT_DATASET = "data"
SECONDS = ("", "s", "sec", "second", "seconds")


class Sliceable(Protocol):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, key: Any) -> Any: ...


class NpyArray:
    """Holds no lasting map of its file, which would grow to the file's size."""

    def __init__(self, head: IO[bytes], mappable: Callable[[], IO[bytes]]) -> None:
        first_version = npy.read_magic(head) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        self.shape, self._fortran, self.dtype = read_header(head)
        self._offset = head.tell()
        self._mappable = mappable

    @cached_property
    def _file(self) -> IO[bytes]:
        return self._mappable()

    def __getitem__(self, key: Any) -> Any:
        if self.dtype.hasobject:
            raise InputError("it holds pickled objects: save plain numbers and strings instead")
        if isinstance(key, tuple) and not self._fortran:
            return self._pieces_of_rows(*key)
        mapped = np.memmap(
            self._file, self.dtype, "r", self._offset, self.shape, "F" if self._fortran else "C"
        )
        return np.array(mapped[key])

    def _pieces_of_rows(self, rows: NDArray[np.int32], columns: slice) -> NDArray[Any]:
        """Not mapped, since the system would map megabytes around each row's piece."""
        pieces = np.empty((len(rows), columns.stop - columns.start), self.dtype)
        for piece, row in zip(pieces, rows.tolist(), strict=True):
            start = self._offset + (row * self.shape[1] + columns.start) * self.dtype.itemsize
            if os.preadv(self._file.fileno(), [piece.view(np.uint8).data], start) < piece.nbytes:
                raise EOFError("it is cut short")
        return pieces


def open_arrays(
    path: Path, dataset: str | None, resources: ExitStack
) -> tuple[Sliceable, Mapping[str, Sliceable]]:
    """The samples, and the arrays beside them by name."""
    dataset = dataset or DEFAULT_DATASET
    file = resources.enter_context(path.open("rb"))
    magic = file.read(len(npy.MAGIC_PREFIX))
    file.seek(0)
    if magic == npy.MAGIC_PREFIX:
        return NpyArray(file, lambda: file), {}
    if h5py.is_hdf5(path):
        return _open_hdf5(resources.enter_context(h5py.File(path)), dataset)
    if magic.startswith(b"PK"):
        archive = resources.enter_context(zipfile.ZipFile(file))
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = {name.removesuffix(".npy"): _member(archive, name, resources) for name in members}
        if dataset not in arrays:
            raise _no_dataset(dataset, list(arrays))
        return arrays[dataset], arrays
    raise InputError("it is not a .npz, .npy or HDF5 file: convert it, or check source.path")


def _member(archive: zipfile.ZipFile, name: str, resources: ExitStack) -> NpyArray:
    def unpacked() -> IO[bytes]:
        # A chunk is a piece of every row, which a compressed stream cannot seek to.
        copy = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with archive.open(name) as member:
            shutil.copyfileobj(member, copy)
        copy.flush()
        return copy

    with archive.open(name) as head:
        return NpyArray(head, unpacked)


def _open_hdf5(file: h5py.File, name: str) -> tuple[Sliceable, Mapping[str, Sliceable]]:
    samples = file.get(name)
    if not isinstance(samples, h5py.Dataset):
        names: list[str] = []
        file.visititems(lambda n, item: names.append(n) if isinstance(item, h5py.Dataset) else None)
        raise _no_dataset(name, names)
    groups = [file[str(parent)] for parent in reversed(PurePosixPath(samples.name).parents)]
    beside: dict[str, Any] = {}
    for place in (*groups, samples):  # the nearest stands
        found = {key: np.asarray(v) for key, v in place.attrs.items() if _is_of_use(key, v)}
        if place is not samples:
            found |= {key: item for key, item in place.items() if isinstance(item, h5py.Dataset)}
        # Further up, what does not fit is of another record.
        is_own = place is samples or place is groups[-1]
        fitting = (1, *(samples.shape or ()))
        beside |= {
            key.lower(): item for key, item in found.items() if is_own or item.size in fitting
        }
    unit = np.ravel(getattr(beside.get("time"), "attrs", {}).get("units", "s"))[0]
    unit = unit.decode(errors="replace") if isinstance(unit, bytes) else str(unit)
    if unit.lower() not in SECONDS:
        raise InputError(f"its time is in {unit!r}: store it in seconds")
    return samples, beside


def _is_of_use(key: str, value: Any) -> bool:
    """An attribute `time` is as often the date."""
    return not (isinstance(value, h5py.Empty) or (key.lower() == "time" and np.size(value) == 1))


def _no_dataset(name: str, names: list[str]) -> InputError:
    remedy = f"set source.dataset; {suggest(name, names)}" if names else "check source.path"
    return InputError(f"it has no array {name!r}: {remedy}")
