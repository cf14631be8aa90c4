"""Tell the tracks that are only a blurred view of a clearer mode, which must not be listed too."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from delta.physics.modes import Mode
from delta.physics.patterns import Pattern
from delta.physics.peaks import Floats, Points

# Two lines are resolved if they are this many bins apart.
RESOLVED_BINS = 1.5
# A mode accounts for a track that is up to this many times as large, in the track's own channel.
MAX_EXCESS = 1.5


class Footprint(NamedTuple):
    """A mode with its amplitude in each channel, and the resolution of its spectra in Hz and s.

    `is_burst` says that its channels have far less at its frequency just before and after.
    """

    mode: Mode
    amplitudes: dict[str, float]
    resolution_hz: float
    resolution_s: float
    is_burst: bool

    @classmethod
    def of(cls, mode: Mode, points: Points, pattern: Pattern, names: list[str]) -> "Footprint":
        """Return the footprint of a mode that has these points and this pattern."""
        is_mean_spectrum = points["step"] == points["window"]
        bin_hz = np.where(is_mean_spectrum, points["bin_hz"], 1 / points["window"])
        amplitudes = dict(zip(names, np.nan_to_num(pattern.amplitude).tolist(), strict=True))
        resolution_hz = RESOLVED_BINS * float(np.median(bin_hz))
        is_burst = bool(points["is_burst"].mean() > 0.5)
        return cls(mode, amplitudes, resolution_hz, float(points["window"].min()), is_burst)

    def is_fragment_of(self, other: "Footprint") -> bool:
        """Return whether a clearer mode has about this frequency and size, then and there."""
        own, clearer = self.mode, other.mode
        if self.is_burst or clearer.prominence <= own.prominence:
            return False
        if own.amplitude > MAX_EXCESS * other.amplitudes[own.channel]:
            return False
        time: Floats = np.array(own.track.time)
        is_during = clearer.start - self.resolution_s <= time
        is_during &= time <= clearer.end + self.resolution_s
        hz = np.interp(time, clearer.track.time, clearer.track.frequency)
        is_unresolved = np.abs(hz - own.track.frequency) < self.resolution_hz
        return bool(np.mean(is_during & is_unresolved) > 0.5)


def are_fragments(footprints: Sequence[Footprint]) -> list[bool]:
    """Return for each footprint whether it is a fragment of another."""
    starts, ends = (
        np.array([[each.mode.start, each.mode.end] for each in footprints]).reshape(-1, 2).T
    )
    return [
        any(
            each.is_fragment_of(footprints[i])
            for i in np.flatnonzero(
                (starts < each.mode.end + each.resolution_s)
                & (each.mode.start - each.resolution_s < ends)
            ).tolist()
        )
        for each in footprints
    ]
