"""The type of a function that gives memory for a chunk's bytes, and the plainest of them."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

# It takes a size, and returns uninitialised bytes that are the caller's for as long as it has them.
Allocator = Callable[[int], NDArray[np.uint8]]


def new_bytes(nbytes: int) -> NDArray[np.uint8]:
    """Return uninitialised bytes of this process's own memory."""
    return np.empty(nbytes, np.uint8)
