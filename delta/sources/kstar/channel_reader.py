"""Reads a short stretch of one channel of an HDF5 file, as is done 192 times for each chunk."""

import os
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray


class ChannelReader:
    """Reads a dataset with one axis as samples of the type `dtype`.

    The library takes several times as long over a call as the system does over a read of 20 kB. So
    samples that lie in the file as one plain array of that type are read without it.
    """

    def __init__(self, dataset: h5py.Dataset, dtype: str) -> None:
        self._dataset = dataset.id
        self._type = h5py.h5t.py_create(np.dtype(dtype))
        self._offset = dataset.id.get_offset()  # It is None unless the samples are in one piece.
        file = dataset.file
        is_plain = (
            self._offset is not None
            and dataset.id.get_storage_size() == dataset.nbytes
            and dataset.id.get_type() == self._type
            and file.driver == "sec2"
        )
        self._descriptor = file.id.get_vfd_handle() if is_plain else None

    def read(self, first: int, out: NDArray[Any]) -> None:
        """Fill the contiguous array `out` with the samples from number `first` on."""
        # Once the file is closed, its descriptor may stand for another.
        if self._descriptor is not None and self._dataset.valid:
            if os.preadv(self._descriptor, [out], self._offset + first * out.itemsize) < out.nbytes:
                raise EOFError("the file is cut short")
            return
        # This is h5py's low-level interface, because its slicing is slower still.
        file_space = self._dataset.get_space()
        file_space.select_hyperslab((first,), out.shape)
        self._dataset.read(h5py.h5s.create_simple(out.shape), file_space, out, self._type)
