"""Finds the channels that stop measuring in the course of a chunk, while the others go on."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from delta.analysis.clipping import is_rail
from delta.spectral.signal import Floats, block_means

# A level is followed as the means of blocks of this many samples.
BLOCK_SIZE = 16
# A channel must stay dead for this many blocks, or else to the end of the chunk.
MIN_DEAD_BLOCKS = 16
# It must have had this many times the lowest usable level, and keep at most this share of its own.
MIN_LIVE_LEVEL = 2
MAX_SHARE_LEFT = 0.15
# Where the noise is unknown, a level must be this many times the standard deviation about it.
MIN_LIVE_DEVIATIONS = 3
# If this share of the channels loses half its level at the same time, the plasma is the cause.
PLASMA_SHARE = 0.25

# A channel has frozen if it repeats one value this often, after samples that seldom repeated.
MIN_REPEATS = 16
N_SAMPLES_BEFORE = 64
MAX_SHARE_REPEATED = 0.25


def find_lost_levels(levels: Floats, floor: Floats) -> NDArray[np.bool_]:
    """Return for each channel of a radiometer whether its level alone falls to its offset.

    `levels` is (channel, block), above the offsets. `floor` is each channel's lowest usable level.
    """
    size = np.abs(levels)
    is_lost = np.zeros(len(size), bool)
    is_live = size > MIN_LIVE_LEVEL * floor[:, None]
    is_dead = (size <= floor[:, None]) & np.logical_or.accumulate(is_live, axis=1)
    for channel in np.flatnonzero(is_dead.any(axis=1)):
        padded = np.pad(is_dead[channel], (0, MIN_DEAD_BLOCKS - 1), "edge")
        stays_dead = sliding_window_view(padded, MIN_DEAD_BLOCKS).all(axis=1)
        if not stays_dead.any():
            continue
        live_blocks = np.flatnonzero(is_live[channel, : stays_dead.argmax()])
        dead_blocks = np.flatnonzero(stays_dead)
        # The middle of the time alive lies before any fading, and the last dead block after it.
        before = size[:, live_blocks[len(live_blocks) // 2]]
        if size[channel, dead_blocks].mean() <= MAX_SHARE_LEFT * before[channel]:
            had_signal = before > MIN_LIVE_LEVEL * floor
            has_fallen = size[:, dead_blocks[-1]] < before / 2
            is_lost[channel] = are_few(has_fallen[had_signal])
    return is_lost


def find_fallen_to_zero(
    samples: NDArray[Any], reaches_zero: NDArray[np.bool_], is_present: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return for each channel of an array whether its level alone falls to zero, and stays there.

    `samples` is (channel, time). Only a channel for which `reaches_zero` is true can have done so.
    """
    first = samples[:, :BLOCK_SIZE]
    before, after = np.abs(first.mean(axis=1)), np.abs(samples[:, -BLOCK_SIZE:].mean(axis=1))
    was_live = before > MIN_LIVE_DEVIATIONS * first.std(axis=1)
    has_fallen = reaches_zero & was_live & (after <= MAX_SHARE_LEFT * before)
    has_fallen &= are_few((after < before / 2)[is_present])
    for channel in np.flatnonzero(has_fallen):
        size = np.abs(block_means(samples[[channel]], BLOCK_SIZE)[0])
        # Noise may begin with a high block, and an oscillation may end in a trough.
        is_live = size > before[channel] / 2
        is_dead = size <= MAX_SHARE_LEFT * before[channel]
        has_fallen[channel] = not (is_live & np.logical_or.accumulate(is_dead)).any()
    return has_fallen


def find_frozen(samples: NDArray[Any], is_varying: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return for each channel whether its integer samples alone end in one repeated value.

    `samples` is (channel, time). Only the channels for which `is_varying` is true count.
    """
    tail = samples[:, -MIN_REPEATS:]
    ends_flat = (tail == tail[:, -1:]).all(axis=1) & is_varying
    is_frozen = np.zeros(len(samples), bool)
    if samples.shape[1] > MIN_REPEATS and are_few(ends_flat[is_varying]):
        for channel in np.flatnonzero(ends_flat):
            row = samples[channel]
            before = row[: np.flatnonzero(row != row[-1])[-1] + 1][-N_SAMPLES_BEFORE:]
            is_frozen[channel] = (
                len(before) >= MIN_REPEATS
                and np.mean(before[1:] == before[:-1]) < MAX_SHARE_REPEATED
                and not is_rail(int(row[-1]))
            )
    return is_frozen


def are_few(is_affected: NDArray[np.bool_]) -> bool:
    """Return whether so few of the channels are affected that the fault must be their own."""
    count = int(is_affected.sum())
    return count < PLASMA_SHARE * len(is_affected) or count == 1 < len(is_affected)
