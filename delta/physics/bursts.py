"""Leave the stretches of time with a chirp or a crash out of an average of steady fluctuations."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from delta.physics.averages import BlockSpectra

# Blocks are compared in groups of this many, which bounds the memory.
GROUP_BLOCKS = 32
MAX_SHARE_LEFT_OUT = 1 / 3
SMOOTHED_BINS = 9
DEVIATIONS = 5
MAX_LOG_RATIO = 1  # Beyond this a burst's width counts, and not its height.


def without_bursts(
    blocks: Iterable[BlockSpectra], channel: int, band: slice
) -> Iterator[BlockSpectra]:
    """Yield the blocks, except those in which a channel's power far exceeds its median in time.

    `band` selects the frequencies of the blocks' auto-power that are compared.
    """
    blocks = iter(blocks)
    while group := list(islice(blocks, GROUP_BLOCKS)):
        group = [block for block in group if np.isfinite(block.power[channel, 0])]
        n_left_out = int(MAX_SHARE_LEFT_OUT * len(group))
        if not n_left_out:
            yield from group
            continue
        power = np.array([block.power[channel, band] for block in group])
        width = min(SMOOTHED_BINS, power.shape[1])
        usual = np.median(power, axis=0)
        ratio = sliding_window_view(power / np.where(usual > 0, usual, np.inf), width, 1).mean(2)
        counts = np.array([[sum(run.n_segments for run in block.segments)] for block in group])
        # Neighbouring bins share about half of their noise.
        limit = 1 + DEVIATIONS / np.sqrt(counts * max(width / 2, 1))
        excess = np.log(np.maximum(ratio, 1)).clip(max=MAX_LOG_RATIO).sum(1, where=ratio > limit)
        threshold = np.sort(excess)[-n_left_out - 1]
        yield from (block for block, each in zip(group, excess, strict=True) if each <= threshold)
