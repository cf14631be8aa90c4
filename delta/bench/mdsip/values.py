"""What TDI's operators and functions of arrays do, and MDSplus's codes of the types."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from mdsthin import exceptions as mds

from delta.bench.mdsip.trees import Signal

# These are MDSplus's codes of the types.
TYPE_CODES = {
    **{"u1": 2, "u2": 3, "u4": 4, "u8": 5, "i1": 6, "i2": 7, "i4": 8, "i8": 9},
    **{"f4": 52, "f8": 53, "c8": 54, "c16": 55},
}
TEXT_CODE = 14
OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.add},
    **{"==": operator.eq, "!=": operator.ne, ">": operator.gt},
}


def data(value: Any) -> Any:
    """Return a signal's samples, or any other value as it is."""
    return value.samples if isinstance(value, Signal) else value


def type_code(value: Any) -> int:
    """Return MDSplus's code of a value's type."""
    return TEXT_CODE if isinstance(value, str) else TYPE_CODES[np.asarray(value).dtype.str[1:]]


def dimension(value: Any) -> Signal:
    """Return a signal's times with their unit. Those of a plain array count its values."""
    if isinstance(value, Signal) and value.times is not None:
        return Signal(value.times, unit=value.time_unit)
    if not np.ndim(data(value)):
        raise mds.TdiINVCLADSC
    return Signal(np.arange(np.shape(data(value))[-1], dtype=np.int32))


def vector(items: list[Any]) -> Any:
    """Return the value of [a, b, ...]. Items of different shapes are laid end to end."""
    is_regular = len({np.shape(item) for item in items}) == 1
    return np.array(items) if is_regular else np.concatenate([np.ravel(item) for item in items])


# These functions take the samples of any signal among their arguments.
ARRAY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "any": np.any,
    "data": lambda value: value,
    "extract": lambda starts, n, text: [text[start : start + n] for start in starts],
    "ft_float": lambda value: None if value is None else np.float64(value),
    "ichar": lambda letters: np.array([ord(letter) for letter in letters], np.uint8),
    "kind": lambda value: np.uint8(0 if value is None else type_code(value)),
    "len": lambda text: np.int32(len(text)),
    "mean": np.mean,
    "min": np.minimum,
    "quadword": np.int64,
    "ramp": lambda n: np.arange(n, dtype=np.int32),
    "rank": lambda value: np.int32(np.ndim(value)),
    "size": lambda value: np.int32(np.size(value)),
    "sum": np.sum,
}
