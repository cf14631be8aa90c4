"""The parts of the views that work on arrays alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from delta.view.movie import fill_from_neighbours
from delta.view.panels import ColourScale, Heatmap, cell_edges
from delta.view.time_series import MAX_HEATMAP_ROWS, limit_rows

NAN = np.nan


@pytest.mark.parametrize(
    ("values", "options", "limits"),
    [
        ([1, NAN, 3, np.inf], {}, (1, 3)),
        ([-1, 3], {"is_signed": True}, (-3, 3)),
        (range(101), {"clip_percent": 5}, (5, 95)),
        ([2, 2], {}, (2, 4)),
        ([NAN], {}, (0, 1)),
        ([0], {"is_signed": True}, (-1, 1)),
    ],
)
def test_a_colour_scale_covers_the_finite_values_and_is_never_empty(values, options, limits):
    scale = ColourScale.from_values("", np.array(values, float), **options)
    assert (scale.low, scale.high) == pytest.approx(limits)


def test_cell_edges_lie_midway_between_the_centres():
    assert_allclose(cell_edges(np.array([0.0, 2, 6])), [-1, 1, 4, 8])
    assert_allclose(cell_edges(np.array([5.0]), default_width=4), [3, 7])


def test_merging_rows_keeps_a_narrow_line():
    n_rows = 3 * MAX_HEATMAP_ROWS - 1
    values = np.zeros((n_rows, 1))
    values[1000:1002, 0] = 7, NAN
    merged = limit_rows(Heatmap(np.arange(2.0), np.arange(n_rows + 1.0), values))
    assert len(merged.values) == MAX_HEATMAP_ROWS
    (row,) = np.flatnonzero(merged.values)
    assert (merged.values[row, 0], *merged.y_edges[[row, row + 1, -1]]) == (7, 999, 1002, n_rows)


def test_a_hole_is_filled_from_its_edge_inwards():
    assert_array_equal(fill_from_neighbours(np.array([[1, NAN, NAN, NAN, 5]])), [[1, 1, 3, 5, 5]])
    assert fill_from_neighbours(np.array([[99, 1, 99], [2, NAN, 3], [99, 6, 99]]))[1, 1] == 3
    assert np.isnan(fill_from_neighbours(np.full((2, 2), NAN))).all()
