"""Turns samples into small whole numbers of steps, which compress well, and back."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

Floats = NDArray[np.float64]
# Below this, double precision holds every whole number and its neighbours.
MAX_EXACT = 2.0**52
TABLE_ROWS = 3


class Quantised(NamedTuple):
    """A chunk whose samples are multiples of each row's step, rounded to their own type.

    The multiples are codes + base. In a row with a start, they are that plus the running sum of
    those, since a strong wave's differences are smaller than its values.

    Attributes
    ----------
    table
        The rows' steps, bases and starts, as (3, channel). A step of 0 marks an exact row, and NaN
        one without a start.
    codes
        Unsigned numbers of the samples' size, as (channel, time). An exact row has its own bytes.
    """

    table: Floats
    codes: NDArray[Any]

    def restore(self, dtype: DTypeLike, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Return the rounded samples. Every machine gets the same bits."""
        samples = np.empty(self.codes.shape, dtype) if out is None else out
        for row, codes, step, base, start in zip(samples, self.codes, *self.table, strict=True):
            if not step:
                row[:] = codes.view(row.dtype)
                continue
            with np.errstate(invalid="ignore", over="ignore"):
                multiples = codes.astype(float) + base
                if not np.isnan(start):
                    multiples = np.cumsum(multiples) + start
                row[:] = _values(multiples, step, row.dtype)
        return samples


def code_type(dtype: DTypeLike) -> np.dtype[Any]:
    """Return the type of the codes for samples of this type."""
    return np.dtype(f"<u{np.dtype(dtype).itemsize}")


def quantise(samples: NDArray[Any], steps: Floats) -> tuple[Quantised, NDArray[Any]]:
    """Round each row to multiples of its step, and return the codes and the rounded samples.

    A row stays exact if any sample would change by more than half the step, as one that is not
    finite would, or one whose type is too coarse.
    """
    table = np.zeros((TABLE_ROWS, len(samples)))
    codes = samples.view(code_type(samples.dtype)).copy()
    rounded = samples.copy()
    max_code = min(np.iinfo(codes.dtype).max, MAX_EXACT)
    for index in np.flatnonzero(steps):  # One row at a time stays in cache.
        step = steps[index]
        with np.errstate(invalid="ignore", over="ignore"):
            exact = samples[index].astype(float)
            multiples = np.rint(exact / step) + 0.0  # The codes cannot give a zero its sign.
            size = np.abs(multiples).max() * (1 if samples.dtype.kind == "f" else step)
            values = _values(multiples, step, samples.dtype)
            change = np.abs(values - exact).max()
        if not (size < MAX_EXACT and change <= step / 2):
            continue
        differences = np.zeros_like(multiples)
        np.subtract(multiples[1:], multiples[:-1], out=differences[1:])
        centred = multiples - multiples.mean()
        is_smooth = np.abs(differences).sum() < np.abs(centred).sum()
        numbers, start = (differences, multiples[0]) if is_smooth else (multiples, np.nan)
        base = numbers.min()
        if numbers.max() - base <= max_code:
            codes[index] = numbers - base
            table[:, index] = step, base, start
            rounded[index] = values
    return Quantised(table, codes), rounded


def _values(multiples: Floats, step: float, dtype: np.dtype[Any]) -> NDArray[Any]:
    values = multiples * step
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        values = values.clip(limits.min, limits.max)
    return np.asarray(values.astype(dtype))
