"""Decides how many worker ranks the STFT pool and the kernel pool each get."""

import logging
from typing import NamedTuple

log = logging.getLogger(__name__)

# The STFT is a third of the default workload's arithmetic, but the kernel pool also has to wait
# for the store.
DEFAULT_STFT_SHARE = 0.25


class PoolSizes(NamedTuple):
    """The number of workers in the STFT pool and in the kernel pool."""

    stft: int
    kernels: int


def divide_ranks(n_ranks: int, stft: int | None, kernels: int | None) -> PoolSizes:
    """Divide two or more ranks between the pools, as near to the requested sizes as they allow.

    A pool without a requested size takes the remaining ranks, and each pool gets at least one.
    """
    if stft and kernels:
        if stft + kernels <= n_ranks:
            return PoolSizes(stft, kernels)
        wanted = round(n_ranks * stft / (stft + kernels))
    elif kernels:
        wanted = n_ranks - kernels
    else:
        wanted = stft or round(n_ranks * DEFAULT_STFT_SHARE)
    n_stft = min(max(wanted, 1), n_ranks - 1)
    return PoolSizes(n_stft, n_ranks - n_stft)


def share_ranks(n_ranks: int, stft: int | None, kernels: int | None) -> PoolSizes:
    """Return how many ranks each pool may use at once, when every rank serves both pools."""
    return PoolSizes(min(stft or n_ranks, n_ranks), min(kernels or n_ranks, n_ranks))


def warn_of_size_mismatch(
    n_ranks: int, sizes: PoolSizes, stft: int | None, kernels: int | None
) -> None:
    """Log a warning if the requested sizes need more ranks than there are, or leave some idle."""
    n_wanted = (stft or 1) + (kernels or 1)
    if sizes.stft < (stft or 0) or sizes.kernels < (kernels or 0):
        log.warning(
            "the pools' sizes need %d ranks, with rank 0, and %d were started: start more, or "
            "lower processor.stft_workers and processor.kernel_workers",
            *(n_wanted + 1, n_ranks + 1),
        )
    elif sum(sizes) < n_ranks:
        log.warning(
            "the pools' sizes leave %d of the ranks idle: start %d, or raise "
            "processor.stft_workers and processor.kernel_workers",
            *(n_ranks - sum(sizes), sum(sizes) + 1),
        )
