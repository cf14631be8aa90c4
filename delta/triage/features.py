"""The numbers by which a model of novelty knows a chunk. They follow from the chunk's summary."""

import numpy as np

from delta.spectral.signal import Floats
from delta.triage.background import Background, Mask, Routine, Steps

# The power is averaged over each of these numbers of bins, for steady tones and for chirps.
SMOOTHINGS = (2, 12)
N_BANDS = 4
# The channels with these places among the largest values count. The first may be a faulty one.
PLACES = slice(1, 5)
N_FEATURES = len(SMOOTHINGS) * N_BANDS + 1
MIN_NFFT = 64  # This gives every band a smoothed value.


class Features:
    """Compares each chunk with the shot's earlier ones, so that shots can be compared.

    `point_s` and `n_points` describe the summary's trace.
    """

    def __init__(self, point_s: float, n_points: int) -> None:
        self._backgrounds = [Background() for _ in SMOOTHINGS]
        self._steps = Steps(point_s, n_points)
        self._routine = Routine()

    def __call__(
        self, power: Floats, trace: Floats, is_usable: Mask, *, follows_on: bool
    ) -> Floats | None:
        """Return the logarithms of each band's greatest rise of power, and of the greatest step.

        `power` is (channel, bin), in any unit that stays the same. Each logarithm is less its
        routine level. Return None if no channel is usable, or that level is not yet known.
        """
        sums = np.cumsum(power, axis=1)
        greatest = []
        for width, background in zip(SMOOTHINGS, self._backgrounds, strict=True):
            smoothed = (sums[:, width:] - sums[:, :-width])[:, :: max(width // 3, 1)]
            rises = _of_a_handful(background.ratio(smoothed, is_usable))
            greatest += [band.max() for band in np.array_split(rises, N_BANDS)]
        steps = _of_a_handful(self._steps(trace, is_usable, follows_on=follows_on))
        features = np.log(np.maximum([*greatest, steps.max()], 1))
        if not features[:-1].any():  # No channel is usable, or none has a background yet.
            return None
        level = self._routine.level(features)
        return None if level is None else features - level


def _of_a_handful(values: Floats) -> Floats:
    """Return for each column the mean of the few channels in which it is largest."""
    falling = np.sort(np.ascontiguousarray(values.T, np.float32), axis=1)[:, ::-1]
    return np.asarray((falling[:, PLACES] if len(values) > 2 else falling[:, :1]).mean(axis=1))
