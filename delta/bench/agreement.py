"""No time is reported for a result that is wrong."""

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


def require_agreement(who: str, found: Results, expected: Results) -> float:
    """The largest difference in what was found, on the scales of docs/maths.md."""
    differences = {name: _difference(name, found, expected) for name in found}
    for name, difference in differences.items():
        if not difference <= TOLERANCES[name]:
            raise DeltaError(
                f"the {name} of {who} is off by {difference:.1e}, so no time is given: "
                "rebuild the kernels, and run the tests"
            )
    return max(differences.values())


def _difference(name: str, found: Results, expected: Results) -> float:
    truth, coherence = np.asarray(expected[name]), np.asarray(expected["coherence"])
    gap = np.abs(np.asarray(found[name]) - truth)
    if name == "cross_power":
        gap *= coherence / np.maximum(truth, np.finfo(truth.dtype).tiny)
    elif name == "cross_phase":
        gap = np.minimum(gap, np.abs(2 * np.pi - gap))[coherence > 0.1]
    elif name == "cross_correlation":
        gap /= truth.max()
    return float(gap.max())
