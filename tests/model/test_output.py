import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from delta.model.output import Axis, Output, row_fields


def output_of(pairs, axis=Axis("lag", "s", 4)):  # noqa: B008  (it is frozen)
    ref, cmp = np.array(pairs, np.int32).T
    rows = row_fields(ref, cmp)
    return Output(name="x", kind="x", unit="", dtype="<f4", over="pair", axes=[axis], **rows)


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1))
def test_any_pairs_survive_their_encoding(pairs):
    output = output_of(pairs)
    assert list(zip(*output.row_channels(), strict=True)) == pairs
    assert (output.shape, output.nbytes) == ((len(pairs), 4), 16 * len(pairs))


def test_a_pair_is_found_in_either_order():
    output = output_of([(0, 1), (0, 2)])
    rows, is_swapped = output.rows_of(np.array([0, 1, 1]), np.array([2, 0, 2]), 3)
    assert (rows.tolist(), is_swapped[:2].tolist()) == ([1, 0, -1], [False, True])


def test_the_last_part_is_shorter():
    output = replace(output_of([(0, cmp) for cmp in range(5)]), part_rows=2)
    assert [list(output.rows(part)) for part in range(output.n_parts)] == [[0, 1], [2, 3], [4]]


@pytest.mark.parametrize(
    ("lags", "mirrored"), [(range(-2, 3), [2, 1, 0, -1, -2]), (range(-2, 2), [-2, 1, 0, -1])]
)
def test_swapping_a_pair_mirrors_its_lags_about_zero(lags, mirrored):
    output = replace(output_of([(0, 1)], Axis.of("lag", "s", lags, 1.0)), swap="reverse")
    assert output.swapped(output.axis.values).tolist() == mirrored
