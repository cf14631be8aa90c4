"""Finds the channels of a chunk whose integer samples pile up at a digitiser's rail."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Less than this changes the power of Gaussian noise by under 2 %.
MIN_SHARE = 0.005
MIN_COUNT = 8
# A rail has this many times the samples of each value next to it. A sine's crest has up to 2.4.
PILE_UP = 3
N_VALUES_BESIDE = 3
# At the end of a falling tail a smaller jump will do, if it is this far above the counting noise.
MIN_JUMP = 1.4
JUMP_DEVIATIONS = 4
# A digitiser has at least this many bits.
MIN_BITS = 8
# Away from a power of two, only a signal that is finely resolved can be told from a switching one.
MIN_VALUES = 16
MIN_SHARE_BETWEEN = 0.1
MIN_VISITS = 3


def find_clipped(
    samples: NDArray[Any], extremes: NDArray[Any], n_extreme: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Return for each channel whether it is clipped, given what `signal.extremes` returns.

    `samples` are integers, (channel, time). The rails need not be known: a 12-bit digitiser may
    fill either end of an int16, and an export may have scaled its counts.
    """
    min_count = max(MIN_SHARE * samples.shape[1], MIN_COUNT)
    is_clipped = np.zeros(len(samples), bool)
    lowest, highest = extremes
    for is_frequent, order in zip(n_extreme >= min_count, (1, -1), strict=True):
        for channel in np.flatnonzero(is_frequent & (lowest < highest) & ~is_clipped):
            values, counts = np.unique(samples[channel], return_counts=True)
            is_clipped[channel] = _is_pile_up(samples[channel], values[::order], counts[::order])
    return is_clipped


def is_rail(value: int, step: int = 1) -> bool:
    """Return whether a count is within `step` of a power of two, as a digitiser's limit is.

    Zero is left out, because it is also where a counter or a switch rests. So is a positive power
    of two itself, which is the zero of a digitiser that counts in offset binary.
    """
    size = abs(value)
    power = 1 << (size - 1).bit_length()
    return (
        value != power
        and power >= 2 ** (MIN_BITS - 1)
        and power - size <= min(step, power >> (MIN_BITS - 1))
    )


def _is_pile_up(row: NDArray[Any], values: NDArray[Any], counts: NDArray[np.intp]) -> bool:
    """Return whether a channel is clipped at `values[0]`. Its other values follow in order."""
    # Counts that fill the upper bits of their type are multiples of a power of two.
    used_bits = int(np.bitwise_or.reduce(values))
    step = used_bits & -used_bits
    is_at_rail = is_rail(int(values[0]), step)
    if (is_at_rail or values[0] == np.iinfo(row.dtype).min) and _ends_a_tail(values, counts, step):
        return True
    if len(values) <= 2 or counts[0] <= PILE_UP * counts[1 : 1 + N_VALUES_BESIDE].max():
        return False  # This is a square wave, a crest, or the tail of coarsely quantised noise.
    if is_at_rail:
        return True
    if len(values) < MIN_VALUES or counts[1:-1].sum() < MIN_SHARE_BETWEEN * len(row):
        return False
    # Counts of rare events thin out at once above zero, but a clipped signal runs up to its rail.
    is_smooth = counts[1] <= PILE_UP * counts[2:MIN_VALUES].mean() + MIN_COUNT
    is_at_extreme = row == values[0]
    n_visits = is_at_extreme[0] + np.count_nonzero(is_at_extreme[1:] > is_at_extreme[:-1])
    return bool(is_smooth and n_visits >= MIN_VISITS)


def _ends_a_tail(values: NDArray[Any], counts: NDArray[np.intp], step: int) -> bool:
    """Return whether the counts fall towards `values[0]`, and then jump up at that value.

    If noise spans only a few steps, a rail cuts off little more than one step's share of it.
    """
    last = 1 + N_VALUES_BESIDE
    if len(values) <= last or abs(int(values[last]) - int(values[0])) != last * step:
        return False
    at_rail, beside = counts[:2]
    is_jump = at_rail - beside > JUMP_DEVIATIONS * np.sqrt(at_rail + beside)
    return bool(is_jump and at_rail > MIN_JUMP * beside and beside < counts[2 : last + 1].min())
