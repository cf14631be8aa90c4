"""The channels' levels against time, in which crashes are sought."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Trace:
    """Each channel's level, as means over consecutive, equal blocks of samples.

    Attributes
    ----------
    values
        The means, as (channel, point). They are NaN where a channel is masked or missing.
    start_s
        The time at which the first block begins, which is half a sample before its first sample.
    step_s
        The length of a block, in s.
    """

    values: NDArray[np.floating[Any]]
    start_s: float
    step_s: float

    def part(self, first: int, stop: int) -> "Trace":
        """Return a range of the points, cut to those that exist."""
        first = max(first, 0)
        values = self.values[:, first : max(stop, 0)]
        return Trace(values, self.start_s + first * self.step_s, self.step_s)

    def between(self, from_s: float, to_s: float) -> "Trace":
        """Return the points that lie between two times, to the nearest point."""
        return self.part(*(round((time - self.start_s) / self.step_s) for time in (from_s, to_s)))

    def coarser(self, factor: int) -> "Trace":
        """Return the means of `factor` points at a time. Points that are left over are dropped."""
        if factor == 1:
            return self
        n_channels, n_points = self.values.shape
        whole = self.values[:, : n_points - n_points % factor]
        means = whole.reshape(n_channels, n_points // factor, factor).mean(axis=2)
        return Trace(means, self.start_s, self.step_s * factor)

    def between_gaps(self) -> Iterator["Trace"]:
        """Yield the parts that are left between the points at which no channel has a value."""
        has_value = ~np.isnan(self.values).all(axis=0)
        edges = np.flatnonzero(np.diff(has_value, prepend=False, append=False))
        for first, stop in edges.reshape(-1, 2).tolist():
            yield self.part(first, stop)
