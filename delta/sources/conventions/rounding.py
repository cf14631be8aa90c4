"""Finds how a time axis has been rounded, from its values alone.

An axis may have passed through single precision, in any unit, or through text. Its type does not
tell, and too wide an allowance would hide a dropped sample.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.float64]

# This allows for two roundings, of the start and of the sum.
SINGLE_ERROR = 2.0**-22
# Half the last digit, and a little for the error of the fitted clock.
DECIMAL_ERROR = 0.55
MAX_DIGITS = 13
MAX_SINGLE_DIGITS = 9
# Rounding makes many steps uneven, and dropped samples only a few.
MIN_UNEVEN_STEPS = 8
MIN_UNEVEN_SHARE = 0.02
UNIT_FACTORS = (1e3, 1e6, 1e9, 1e-3, 1e-6)


@dataclass(frozen=True)
class Rounding:
    """The precision that an axis has lost, beyond that of its values' own type.

    Attributes
    ----------
    is_single
        Whether it was in single precision in another unit, or before it became text.
    last_place
        The value of the last decimal place of text, or 0.
    digits
        The significant digits of text, or 0.
    """

    is_single: bool = False
    last_place: float = 0.0
    digits: int = 0

    @classmethod
    def of(cls, probes: list[Times]) -> "Rounding":
        """Return the rounding that some runs of consecutive times show."""
        times = np.concatenate(probes)
        times = times[np.isfinite(times) & (np.abs(times) > 1e-30) & (np.abs(times) < 1e30)]
        if not len(times):
            return cls()
        decades = _decade(times)
        digits = next((n for n in range(1, MAX_DIGITS) if _on_grid(times, decades, n)), 0)
        is_uneven = any(map(_is_uneven, probes))
        # Whole microseconds fit single precision too, and have lost nothing.
        may_be_single = is_uneven or not 0 < digits <= MAX_SINGLE_DIGITS
        is_single = may_be_single and any(_fits_single(times * each) for each in UNIT_FACTORS)
        if not (digits and is_uneven):
            return cls(is_single)
        top = decades.max()
        places = next((n for n in range(digits, MAX_DIGITS) if _on_grid(times, top, n)), 0)
        last_place = top * 10.0 ** (1 - places) if places else 0.0
        return cls(is_single or _is_printed_single(times, digits), last_place, digits)

    def error(self, times: Times, fs: float, start: float = 0.0) -> Any:
        """Return how far each time may be off through binary rounding. `fs` is samples a unit."""
        sizes = np.maximum(np.abs(times), abs(start))
        with np.errstate(over="ignore", invalid="ignore"):
            error = np.abs(times - times.astype(np.float32))
            is_single = (error <= np.minimum(1e-9 * np.abs(times), 0.01 / fs)).all()
        return sizes * (SINGLE_ERROR if is_single or self.is_single else 2.0**-52)

    def decimal_error(self, times: Times) -> Any:
        """Return how far each time may be off through having been written as text."""
        if not self.digits:
            return 0.0
        by_digits = _decade(times) * 10.0 ** (1 - self.digits)
        return DECIMAL_ERROR * np.maximum(self.last_place, by_digits)


def _decade(times: Times) -> Times:
    """Return the value of each time's first decimal place."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.asarray(10.0 ** np.floor(np.log10(np.abs(times)) + 1e-12))


def _on_grid(times: Times, first_place: Any, n_digits: int) -> bool:
    """Return whether no time has a digit beyond `n_digits`, counted from `first_place`."""
    counts = times / first_place * 10.0 ** (n_digits - 1)
    return bool((np.abs(counts - np.rint(counts)) <= 1e-14 * np.abs(counts)).all())


def _is_uneven(times: Times) -> bool:
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(times)
        if not len(steps):
            return False
        usual = np.median(steps)
        n_uneven = np.count_nonzero(np.abs(steps - usual) > 0.01 * abs(usual))
    return bool(n_uneven >= max(MIN_UNEVEN_STEPS, MIN_UNEVEN_SHARE * len(steps)))


def _fits_single(times: Times) -> bool:
    with np.errstate(over="ignore"):
        return bool((np.abs(times - times.astype(np.float32)) <= 1e-14 * np.abs(times)).all())


def _is_printed_single(times: Times, digits: int) -> bool:
    """Return whether the times are single-precision numbers that were printed in full."""
    if digits < 8:  # Any shorter decimal is that too.
        return False
    singles = times.astype(np.float32)
    last_place = _decade(times) * 10.0 ** (1 - digits)
    is_rounded = np.abs(times - singles) <= DECIMAL_ERROR * last_place
    return bool(is_rounded.all() or (singles.astype(str).astype(float) == times).all())
