"""How many of a job's worker ranks each pool gets."""

import logging
from typing import NamedTuple

log = logging.getLogger(__name__)

# It has a third of the paper's arithmetic, but the kernel pool also waits for the store.
USUAL_STFT_SHARE = 0.25


class Sizes(NamedTuple):
    stft: int
    kernels: int


def divided(n_ranks: int, stft: int | None, kernels: int | None) -> Sizes:
    """Of two ranks or more. A pool without a size takes the rest, and none goes empty."""
    if stft and kernels:
        if stft + kernels <= n_ranks:
            return Sizes(stft, kernels)
        wanted = round(n_ranks * stft / (stft + kernels))
    else:
        wanted = stft or (n_ranks - kernels if kernels else round(n_ranks * USUAL_STFT_SHARE))
    n_stft = min(max(wanted, 1), n_ranks - 1)
    return Sizes(n_stft, n_ranks - n_stft)


def capped(n_ranks: int, stft: int | None, kernels: int | None) -> Sizes:
    """The most that each may use at once, of ranks that serve both."""
    return Sizes(min(stft or n_ranks, n_ranks), min(kernels or n_ranks, n_ranks))


def warn_of_shortfall(n_ranks: int, got: Sizes, stft: int | None, kernels: int | None) -> None:
    n_wanted = (stft or 1) + (kernels or 1)
    if got.stft < (stft or 0) or got.kernels < (kernels or 0):
        log.warning(
            "the pools' sizes need %d ranks, with rank 0, and %d were started: start more, or "
            "lower processor.stft_workers and processor.kernel_workers",
            *(n_wanted + 1, n_ranks + 1),
        )
    elif sum(got) < n_ranks:
        log.warning(
            "the pools' sizes leave %d of the ranks idle: start %d, or raise "
            "processor.stft_workers and processor.kernel_workers",
            *(n_ranks - sum(got), sum(got) + 1),
        )
