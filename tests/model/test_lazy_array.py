"""A lazy array gives what the same array in memory gives, and reads only what is selected."""

import copy

import numpy as np
import pytest
import xarray as xr

from delta.model.lazy_array import LazyArray

VALUES = np.arange(4 * 5 * 6.0).reshape(4, 5, 6)
DIMS = ("x", "y", "z")


class CountingArray(LazyArray):
    shape = VALUES.shape
    dtype = VALUES.dtype
    n_read = 0

    def read(self, key):
        for index in key:
            assert index.step > 0 if isinstance(index, slice) else np.all(index >= 0)
        values = xr.Variable(DIMS, VALUES)[key].to_numpy().copy()
        self.n_read += values.size
        return values


def points(*indices):
    return xr.DataArray(list(indices), dims="point")


@pytest.fixture
def source():
    return CountingArray()


@pytest.fixture
def lazy(source):
    return xr.DataArray(source.to_variable(DIMS, {"units": "seconds"}))


@pytest.mark.parametrize(
    ("select", "n_read"),
    [
        (lambda a: a, 120),
        (lambda a: a[1, -2, 3], 1),
        (lambda a: a[::-1, 4:0:-2, 1:3], 16),
        (lambda a: a[1:][::2][-1, [4, -5]], 12),
        (lambda a: a[:, 2:2], 0),
        (lambda a: a[[], 1], 0),
        # The same indices select a block if they are lists, and points if they share a dimension.
        (lambda a: a[[3, 0], [1, -1], [5, 2]], 8),
        (lambda a: a[points(3, 0), points(1, -1), points(5, 2)], 8),
        (lambda a: a.isel(x=points(2, 2, 0), z=points(1, 0, 1)), 20),
        (lambda a: a[0].transpose()[1:3], 10),
    ],
)
def test_a_selection_is_read_only_when_it_is_needed(source, lazy, select, n_read):
    selected = select(lazy)
    repr(copy.deepcopy(selected))
    assert source.n_read == 0
    expected = select(xr.DataArray(VALUES, dims=DIMS, attrs={"units": "seconds"}))
    xr.testing.assert_identical(selected.load(), expected)
    assert source.n_read == n_read


@pytest.mark.parametrize("index", [4, -9, [0, 4]])
def test_an_index_out_of_bounds_is_refused(lazy, index):
    with pytest.raises(IndexError):
        lazy[index].load()


def test_an_assignment_changes_only_its_own_copy(lazy):
    changed = lazy.copy()
    changed[0] = -1
    np.testing.assert_array_equal(changed[:2, 0, 0], [-1, 30])
    np.testing.assert_array_equal(lazy, VALUES)
