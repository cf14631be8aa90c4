"""Turns stored numbers into the values that they stand for, by the CF conventions' attributes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.errors import InputError
from delta.sources.conventions.units import as_text, attribute, squash

# No convention says whether these multiply or divide, or whether they have been applied already.
UNCLEAR_ATTRIBUTES = {"scale": 1, "gain": 1, "slope": 1, "yinc": 1, "offset": 0, "intercept": 0}


@dataclass(frozen=True)
class Packing:
    """The rule that a value is stored * scale + offset, or NaN where the stored one is missing.

    Attributes
    ----------
    stored
        The type of the stored numbers. It is unsigned if `_Unsigned` says so.
    dtype
        The type of the values.
    scale, offset
        One number, one for each channel, or None.
    missing
        The stored numbers that stand for no value.
    lowest, highest
        The limits of the valid stored numbers, or None.
    """

    stored: np.dtype[Any]
    dtype: np.dtype[Any]
    scale: NDArray[Any] | None = None
    offset: NDArray[Any] | None = None
    missing: tuple[Any, ...] = ()
    lowest: Any = None
    highest: Any = None

    @classmethod
    def of(cls, dtype: np.dtype[Any], attrs: Mapping[str, Any], n_channels: int = 1) -> "Packing":
        """Return the packing that the attributes of an array of this type state."""
        stored = dtype
        if dtype.kind == "i" and as_text(attribute(attrs, "unsigned")).lower() == "true":
            stored = np.dtype(dtype.str.replace("i", "u"))
        scale = _factor(attrs, "scale_factor", 1, n_channels)
        offset = _factor(attrs, "add_offset", 0, n_channels)

        def as_stored(name: str) -> list[Any]:
            numbers = _numbers(attrs, name)
            if stored != dtype and numbers.dtype.kind == "i":
                numbers = numbers.astype(stored)
            elif stored.kind == "f":  # A double such as -999.9 is not equal to its single.
                with np.errstate(over="ignore"):
                    numbers = numbers.astype(stored)
            return [number for number in numbers if not np.isnan(number)]

        missing = (*as_stored("_FillValue"), *as_stored("missing_value"))
        valid_range = as_stored("valid_range")
        lowest = next(iter(valid_range[:1] or as_stored("valid_min")), None)
        highest = next(iter(valid_range[1:] or as_stored("valid_max")), None)
        factors = [factor for factor in (scale, offset) if factor is not None]
        if factors and dtype.kind != "f" and any(map(_is_fraction, (lowest, highest))):
            lowest = highest = None  # These are limits of the unpacked values, against the rule.
        if not (factors or missing or lowest is not None or highest is not None):
            return cls(stored, stored)
        # In single precision, a large offset would swallow the fluctuations.
        least = np.float32 if offset is None else np.float64
        unpacked = np.result_type(stored, least, *factors)
        return cls(stored, unpacked, scale, offset, missing, lowest, highest)

    def unpack(self, numbers: NDArray[Any], rows: Any = slice(None)) -> NDArray[Any]:
        """Return the values of stored numbers. If they are (channel, time), `rows` are theirs."""
        if numbers.dtype.kind != self.stored.kind:
            numbers = numbers.astype(self.stored)
        has_limits = self.lowest is not None or self.highest is not None
        is_plain = self.scale is None and self.offset is None and not has_limits
        # Most files with a fill value never use it, and then need no copy.
        if is_plain and not any((numbers == number).any() for number in self.missing):
            return numbers
        values = numbers.astype(self.dtype)
        for factor, apply in ((self.scale, np.multiply), (self.offset, np.add)):
            if factor is not None:
                apply(values, factor[rows, None] if factor.size > 1 else factor[0], out=values)
        for number in self.missing:
            values[numbers == number] = np.nan
        for limit, is_beyond in ((self.lowest, np.less), (self.highest, np.greater)):
            if limit is not None:
                values[is_beyond(numbers, limit)] = np.nan
        return values


def unclear_scaling(attrs: Mapping[str, Any]) -> list[str]:
    """Return the names of the attributes that may be a calibration, but follow no convention."""
    return [
        name
        for name, value in attrs.items()
        if (neutral := UNCLEAR_ATTRIBUTES.get(squash(name))) is not None
        and np.asarray(value).dtype.kind in "iuf"
        and np.any(np.asarray(value) != neutral)
    ]


def _is_fraction(limit: Any) -> bool:
    return isinstance(limit, np.floating)


def _numbers(attrs: Mapping[str, Any], name: str) -> NDArray[Any]:
    """Return an attribute's numbers, which may be written as text. There may be none."""
    value = attribute(attrs, squash(name))
    numbers = np.ravel([] if value is None else value)
    if numbers.dtype.kind in "iuf":
        return numbers
    try:
        return np.array([float(as_text(each)) for each in numbers])
    except ValueError:
        raise InputError(f"{name} is {as_text(value)!r}: store it as a number") from None


def _factor(
    attrs: Mapping[str, Any], name: str, neutral: int, n_channels: int
) -> NDArray[Any] | None:
    numbers = _numbers(attrs, name)
    if numbers.size not in (0, 1, n_channels) or not np.isfinite(numbers).all():
        raise InputError(f"{name} is {numbers}: store one finite number, or one for each channel")
    return None if (numbers == neutral).all() else numbers
