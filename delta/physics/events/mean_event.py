"""The mean of many events and its error, accumulated one event at a time."""

import numpy as np
from scipy.special import ndtr, stdtrit

from delta.spectral.signal import Floats


class MeanEvent:
    """A running mean of signals, (channel, lag), by Welford's method.

    Attributes
    ----------
    counts : ndarray
        The number of events that each channel has so far.
    """

    def __init__(self, n_channels: int, n_lags: int) -> None:
        self.counts = np.zeros(n_channels, int)
        self._mean = np.zeros((n_channels, n_lags))
        self._squares = np.zeros((n_channels, n_lags))

    def add(self, signal: Floats) -> None:
        """Add one event. A channel that is not finite throughout leaves it out."""
        is_whole = np.isfinite(signal).all(axis=1)
        self.counts += is_whole
        counts = np.maximum(self.counts, 1)[:, None]
        deviation = signal - self._mean
        deviation[~is_whole] = 0
        self._mean += deviation / counts
        self._squares += deviation**2 * (1 - 1 / counts)

    def mean(self) -> Floats:
        """Return the mean, which is NaN for a channel without events."""
        return np.where(self.counts[:, None] > 0, self._mean, np.nan)

    def error(self) -> Floats:
        """Return half of the mean's 68 % confidence interval, or NaN for fewer than two events."""
        counts = np.where(self.counts > 1, self.counts, np.nan)[:, None]
        student = stdtrit(counts - 1, ndtr(1))
        return np.asarray(student * np.sqrt(self._squares / (counts * (counts - 1))))

    def reasons(self) -> list[str]:
        """Return for each channel why its mean or its error is NaN, or "" if neither is."""
        reasons = {0: "masked in every event", 1: "one event gives no error"}
        return [reasons.get(count, "") for count in self.counts.tolist()]
