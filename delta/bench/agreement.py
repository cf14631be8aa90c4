"""The check that a contender's results are right, made before its time is reported."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from delta.errors import DeltaError

TOLERANCES = {
    "cross_power": 1e-4,
    "coherence": 1e-4,
    "cross_phase": 1e-3,
    "cross_correlation": 1e-4,
}

Results = Mapping[Any, Any]


def require_agreement(contender: str, actual: Results, expected: Results) -> float:
    """Return the largest difference between two sets of results, or raise DeltaError.

    Parameters
    ----------
    contender
        The name of what computed `actual`, for the error message.
    actual
        Arrays by quantity. Each is compared, and must be within its entry in `TOLERANCES`.
    expected
        The right arrays for those quantities, and always for "coherence".
    """
    differences = {name: _difference(name, actual, expected) for name in actual}
    for name, difference in differences.items():
        if not difference <= TOLERANCES[name]:  # In this form, a NaN fails too.
            raise DeltaError(
                f"the {name} of {contender} is off by {difference:.1e}, so no time is given: "
                "rebuild the kernels, and run the tests"
            )
    return max(differences.values())


def _difference(name: str, actual: Results, expected: Results) -> float:
    """Return one quantity's largest error, on the scale on which its tolerance is given.

    Power is relative to sqrt(Sxx Syy), and correlation to its largest value. Phase is compared
    around the circle, and only where the coherence exceeds 0.1.
    """
    truth = np.asarray(expected[name])
    coherence = np.asarray(expected["coherence"])
    error = np.abs(np.asarray(actual[name]) - truth)
    if name == "cross_power":
        error *= coherence / np.maximum(truth, np.finfo(truth.dtype).tiny)
    elif name == "cross_phase":
        error = np.minimum(error, np.abs(2 * np.pi - error))[coherence > 0.1]
    elif name == "cross_correlation":
        error /= truth.max()
    return float(error.max())
