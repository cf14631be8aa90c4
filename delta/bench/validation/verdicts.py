"""The pairing of planted features with listed ones, and the verdict on each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeVar

import numpy as np
from scipy.optimize import linear_sum_assignment


@dataclass(frozen=True)
class Verdict:
    """What became of one planted feature, or of one listed feature that matches none.

    Attributes
    ----------
    outcome
        A planted feature is `found` or `missed`. A listed one that matches none is a false alarm:
        `wrong` if it lies on a planted feature, as a fragment does, and else `spurious`.
    kind
        The kind of a planted feature, or the label or kind of a false alarm.
    what
        The feature in words.
    errors
        The listed values minus the true ones, by a name that ends in their unit.
    """

    outcome: Literal["found", "missed", "wrong", "spurious"]
    kind: str
    what: str
    errors: dict[str, float] = field(default_factory=dict)


class Feature(Protocol):
    """A mode or a crash, which is planted or listed."""

    @property
    def kind(self) -> str:
        """The name under which it is counted."""


Planted = TypeVar("Planted", bound=Feature)
Listed = TypeVar("Listed", bound=Feature)


def judge(
    planted: Sequence[Planted],
    listed: Sequence[Listed],
    compare: Callable[[Planted, Listed], dict[str, float] | None],
    touches: Callable[[Planted, Listed], bool],
) -> Iterator[Verdict]:
    """Pair the features one to one, and yield a verdict on each planted one and each false alarm.

    `compare` returns the errors of a pair that matches, and None for any other. `touches` says
    whether a listed feature lies on a planted one, however badly it describes it.
    """
    errors = [[compare(truth, each) for each in listed] for truth in planted]
    matches = np.array([[each is not None for each in row] for row in errors], bool)
    matches = matches.reshape(len(planted), len(listed))
    rows, columns = linear_sum_assignment(matches, maximize=True)
    pairs = {row: column for row, column in zip(rows, columns, strict=True) if matches[row, column]}
    for row, truth in enumerate(planted):
        if row in pairs:
            yield Verdict("found", truth.kind, str(truth), errors[row][pairs[row]] or {})
        else:
            yield Verdict("missed", truth.kind, str(truth))
    for column, each in enumerate(listed):
        if column not in pairs.values():
            is_wrong = any(touches(truth, each) for truth in planted)
            yield Verdict("wrong" if is_wrong else "spurious", each.kind, str(each))
