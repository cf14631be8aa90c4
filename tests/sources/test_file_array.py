"""An array in a file is indexed as NumPy indexes it."""

import numpy as np
import pytest

from delta.sources.files.formats.npy import NpyArray

FIRST_AXIS = [..., slice(0, 1), slice(-1, None), slice(1, 4), slice(3, 99), slice(2, 2)]
BOTH_AXES = [(slice(0, 4), slice(1, 6)), (slice(4, 5), slice(5, 99))]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(5,), (5, 7), (5, 1), (5, 2, 3), (5, 9000), (5, 3, 9000)])
def test_every_kind_of_index(tmp_path, shape, order):
    values = np.arange(np.prod(shape), dtype=">i4").reshape(shape, order=order)
    np.save(tmp_path / "a.npy", values)
    with (tmp_path / "a.npy").open("rb") as file:
        array = NpyArray(file, lambda: file)
        for key in FIRST_AXIS + BOTH_AXES * (len(shape) > 1):
            np.testing.assert_array_equal(array[key], values[key])
