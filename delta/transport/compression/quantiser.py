"""Turns samples into small whole numbers of steps, which compress well, and back."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.float64]
# Below this, double precision holds every whole number and its neighbours.
MAX_EXACT = 2.0**52


class Quantised(NamedTuple):
    """A chunk whose samples are (codes + base) * step, rounded to their own type.

    Attributes
    ----------
    table
        The rows' steps and then their bases, as (2, channel). A step of 0 marks an exact row.
    codes
        Unsigned numbers of the samples' size, as (channel, time). An exact row has its own bytes.
    """

    table: Floats
    codes: NDArray[Any]

    def restore(self, dtype: DTypeLike, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Return the rounded samples. Every machine gets the same bits."""
        samples = np.empty(self.codes.shape, dtype) if out is None else out
        for row, codes, step, base in zip(samples, self.codes, *self.table, strict=True):
            row[:] = _values(codes, step, base, row.dtype) if step else codes.view(row.dtype)
        return samples


def code_type(dtype: DTypeLike) -> np.dtype[Any]:
    """Return the type of the codes for samples of this type."""
    return np.dtype(f"<u{np.dtype(dtype).itemsize}")


def quantise(samples: NDArray[Any], steps: Floats) -> Quantised:
    """Round each row of `samples` to multiples of its step.

    A row stays exact if any sample would change by more than half the step, as one that is not
    finite would, or one whose type is too coarse.
    """
    table = np.zeros((2, len(samples)))
    codes = samples.view(code_type(samples.dtype)).copy()
    max_code = min(np.iinfo(codes.dtype).max, MAX_EXACT)
    for index in np.flatnonzero(steps):  # One row at a time stays in cache.
        step = steps[index]
        with np.errstate(invalid="ignore", over="ignore"):
            exact = samples[index].astype(float)
            multiples = np.rint(exact / step)
            base, top = multiples.min(), multiples.max()
            size = max(-base, top) * (1 if samples.dtype.kind == "f" else step)
            if not (top - base <= max_code and size < MAX_EXACT):
                continue
            row_codes = (multiples - base).astype(codes.dtype)
            if np.abs(_values(row_codes, step, base, samples.dtype) - exact).max() <= step / 2:
                codes[index] = row_codes
                table[:, index] = step, base
    return Quantised(table, codes)


def _values(codes: NDArray[Any], step: float, base: float, dtype: np.dtype[Any]) -> NDArray[Any]:
    with np.errstate(invalid="ignore", over="ignore"):
        values = (codes.astype(float) + base) * step
        if dtype.kind != "f":
            limits = np.iinfo(dtype)
            values = values.clip(limits.min, limits.max)
        return np.asarray(values.astype(dtype))
