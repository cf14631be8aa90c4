import numpy as np


def empty_pinned(shape, dtype):
    return np.full(shape, -12345, dtype)
