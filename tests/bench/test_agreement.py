import numpy as np
import pytest

from delta.bench.agreement import TOLERANCES, require_agreement
from delta.errors import DeltaError

EXPECTED = {
    "cross_power": np.array([[4e6, 2e-6, 1.0]]),
    "coherence": np.array([[0.8, 0.5, 0.05]]),
    "cross_phase": np.array([[np.pi, -1.0, 0.3]]),
    "cross_correlation": np.array([[-2.0, 50.0, 1.0]]),
}
# The scale of an error in column 1: sqrt(Sxx Syy) for the power, and the peak for the correlation.
SCALES = {"cross_power": 4e-6, "coherence": 1, "cross_phase": 1, "cross_correlation": 50}


def with_error(name, column, error):
    values = EXPECTED[name].copy()
    values[0, column] += error
    return EXPECTED | {name: values}


@pytest.mark.parametrize("name", EXPECTED)
def test_an_error_within_the_tolerance_is_reported(name):
    error = 0.9 * TOLERANCES[name]
    actual = with_error(name, 1, error * SCALES[name])
    assert require_agreement("ours", actual, EXPECTED) == pytest.approx(error)


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.parametrize("tolerances", [1.1, -1.1, np.nan, np.inf])
def test_a_wrong_result_is_refused_by_name(name, tolerances):
    actual = with_error(name, 1, tolerances * TOLERANCES[name] * SCALES[name])
    with pytest.raises(DeltaError, match=f"the {name} of ours is off by"):
        require_agreement("ours", actual, EXPECTED)


@pytest.mark.parametrize(("column", "error"), [(0, -2 * np.pi), (2, 1.0)], ids=["wrap", "noise"])
def test_a_phase_may_differ_by_a_turn_or_where_there_is_no_coherence(column, error):
    assert require_agreement("ours", with_error("cross_phase", column, error), EXPECTED) == 0
