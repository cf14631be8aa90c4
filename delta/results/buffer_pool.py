"""Result arrays whose memory is used again once their last user has let go of them.

The system zeroes every fresh page, which for 110 MB takes a third as long as the analysis.
"""

import weakref
from collections import deque
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from delta.spectral.spectra import aligned_bytes

Block = NDArray[np.uint8]

# So at most 400 MB stay with the process.
LARGEST_KEPT_BYTES = 40 * 10**6
MAX_KEPT = 10

# It needs no lock, which the garbage collector could not take: append and popleft are atomic.
_unused: deque[Block] = deque(maxlen=MAX_KEPT)


class _Lease:
    """The base of an array and of all its views."""

    def __init__(self, block: Block) -> None:
        self.__array_interface__ = block.__array_interface__
        weakref.finalize(self, _unused.append, block)


def pooled_array(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Like np.empty, but starting on a page."""
    nbytes = prod(shape) * np.dtype(dtype).itemsize
    block = _block(nbytes)
    if nbytes <= LARGEST_KEPT_BYTES:
        block = np.asarray(_Lease(block))
    return block.view(dtype).reshape(shape)


def _block(nbytes: int) -> Block:
    with suppress(IndexError):  # another thread took the last
        for _ in range(len(_unused)):
            block = _unused.popleft()
            if len(block) == nbytes:
                return block
            _unused.append(block)
    return aligned_bytes(nbytes)
