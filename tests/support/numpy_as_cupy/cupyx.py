"""The stand-in for CuPy's extensions. See cupy.py."""

import numpy as np


def empty_pinned(shape, dtype):
    """Return a host array of a wrong value, so that a copy that is missed shows."""
    return np.full(shape, -12345, dtype)
