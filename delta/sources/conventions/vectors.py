"""Reads the small arrays that describe the samples, and a time axis, as the values they mean."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.sources.conventions.packing import Packing
from delta.sources.conventions.units import as_text
from delta.sources.conventions.variables import Variable

# A double holds no larger integer exactly.
MAX_EXACT_INTEGER = 2**53
N_PROBED = 2**12


def numbers_of(variable: Variable) -> NDArray[np.float64]:
    """Return all of a variable's values, unpacked, with NaN for the missing ones."""
    stored = variable.load()
    values = Packing.of(stored.dtype, variable.attrs).unpack(np.atleast_1d(np.ma.getdata(stored)))
    return np.where(np.ma.getmaskarray(stored), np.nan, values.astype(float))


def texts_of(variable: Variable) -> list[str]:
    """Return a variable's values as names. A whole number has no decimal point."""
    values = variable.load()
    if values.dtype == "S1" and values.ndim > 1:  # Classic NetCDF has only single characters.
        return [as_text(row.tobytes()) for row in values.reshape(-1, values.shape[-1])]
    is_whole = values.dtype.kind == "f" and bool((np.abs(values) < 1e15).all())
    if is_whole and (values == np.rint(values)).all():
        values = values.astype(np.int64)
    return [as_text(value) for value in values.ravel()]


class TimeVector:
    """A vector of times as a `Sliceable` of plain numbers along one axis.

    Attributes
    ----------
    unit
        The unit of NumPy's dates and durations, or else empty text.
    is_date
        Whether the times are dates. They then count from the first, as no shot's clock is in them.
    """

    def __init__(self, variable: Variable) -> None:
        self._variable = variable
        self._axis = variable.shape.index(variable.size)
        self.shape = (variable.size,)
        self.dtype = np.dtype(float)
        stored = variable.values.dtype
        self.unit = "ns" if stored.kind in "mM" else ""
        self._packing = Packing.of(np.dtype(np.int64) if self.unit else stored, variable.attrs)
        self._origin = self._stored(slice(0, 1))[0]
        is_large = self._origin.dtype.kind in "iu" and abs(int(self._origin)) > MAX_EXACT_INTEGER
        self.is_date = stored.kind == "M" or is_large

    def __getitem__(self, part: slice) -> NDArray[Any]:
        stored = self._stored(part)
        if self.is_date:
            return np.asarray(stored - self._origin, float)
        packing = self._packing
        if packing.scale is None and packing.offset is None:
            return stored  # A missing time is far from the clock, and is refused for that.
        scale = 1.0 if packing.scale is None else float(str(packing.scale[0]))
        offset = 0.0 if packing.offset is None else float(str(packing.offset[0]))
        return stored.astype(float) * scale + offset

    @property
    def rises(self) -> bool:
        """Whether the first times never fall, and the last is later than the first."""
        head = np.asarray(self[0:N_PROBED], float)
        last = self[self.shape[0] - 1 : self.shape[0]][0]
        return bool((head[1:] >= head[:-1]).all() and last > head[0])

    @property
    def counts_samples(self) -> bool:
        """Whether the values are 0, 1, 2 and so on."""
        head = self[0:N_PROBED]
        last = self[self.shape[0] - 1 : self.shape[0]][0]
        return bool(last == self.shape[0] - 1 and (head == np.arange(len(head))).all())

    def _stored(self, part: slice) -> NDArray[Any]:
        key = [slice(None)] * len(self._variable.shape)
        key[self._axis] = slice(*part.indices(self.shape[0])[:2])
        values = np.ravel(self._variable.values[tuple(key) if len(key) > 1 else key[0]])
        return values.astype(f"{values.dtype.kind}8[ns]").view(np.int64) if self.unit else values
