"""A quick search of a whole trace for the places where channels' levels jump.

Each channel is compared with its own fluctuations at about that time, on three time scales. So a
mode raises the threshold only in its own channels, and only on the scale of its own period.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from delta.spectral.signal import Mask

Values = NDArray[np.floating[Any]]

# A jump counts from this many standard deviations. Gaussian noise gets there once in 2 million.
MIN_SIGMAS = 5.0
# The shortest scale must hold most of a crash.
MIN_SCALE_S = 120e-6
N_SCALES = 3
# A jump is measured over this many points on either side of it.
REACH = 3
# The noise is the median over blocks of this many points, of which a crash takes about seven.
NOISE_POINTS = 32
MIN_POINTS = 24
MEDIAN_PER_SIGMA = 0.6745
# A trace in single precision cannot show less than this share of its level.
RESOLUTION = 1e-6
# With more channels than this, a jump in only one is taken for a fault of that channel.
FEW_CHANNELS = 4


@dataclass(frozen=True)
class Candidates:
    """The places in a trace that may hold a crash.

    Attributes
    ----------
    points
        The points at which enough channels jump, in rising order.
    is_quiet
        For each point of the trace, whether it is clear of all those jumps.
    jumps
        For each scale, in points, whether a channel jumps: (channel, block of that many points).
    quorum
        The number of channels in which a crash must show.
    """

    points: list[int]
    is_quiet: Mask
    jumps: dict[int, Mask]
    quorum: int

    def jumps_at(self, points: NDArray[np.int_]) -> Mask:
        """Return whether each channel jumps near each point on any scale, as (channel, point)."""
        near = [
            jumps.take((points + shift) // scale, axis=1, mode="clip")
            for scale, jumps in self.jumps.items()
            for shift in (-scale // 2, scale // 2)
        ]
        return np.asarray(np.any(near, axis=0))


def find_candidates(values: Values, step_s: float) -> Candidates:
    """Find the jumps in a trace, (channel, point), whose points are `step_s` apart."""
    n_working = np.count_nonzero(np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1))
    quorum = 2 if n_working > FEW_CHANNELS else 1
    is_quiet = np.ones(values.shape[1], bool)
    points: list[int] = []
    jumps: dict[int, Mask] = {}
    scale = 1
    if step_s < MIN_SCALE_S and values.shape[1] >= 2 * MIN_POINTS:
        values, scale = _halve(values), 2
    while len(jumps) < N_SCALES and values.shape[1] >= MIN_POINTS:
        sigmas = _jump_in_sigmas(values)
        jumps[scale] = sigmas > MIN_SIGMAS
        for block in _peaks(sigmas, jumps[scale], quorum):
            point = block * scale + scale // 2
            if is_quiet[max(point - scale // 2, 0) : point + scale // 2 + 1].all():
                points.append(point)
                is_quiet[max(point - 2 * scale, 0) : point + 2 * scale + 1] = False
        values, scale = _halve(values), 2 * scale
    return Candidates(sorted(points), is_quiet, jumps, quorum)


def _halve(values: Values) -> Values:
    """Return half as many points, smoothed by (1, 3, 3, 1) / 8 so that fast modes do not alias."""
    stop = values.shape[1] // 2 * 2
    even, odd = values[:, 0:stop:2], values[:, 1:stop:2]
    total = even + odd
    total *= 3
    total[:, 1:] += odd[:, :-1]
    total[:, :-1] += even[:, 1:]
    total[:, 0] += even[:, 0]
    total[:, -1] += odd[:, -1]
    total /= 8
    return total


def _jump_in_sigmas(values: Values) -> Values:
    """Return the size of the jump across each point, in units of the channel's noise nearby."""
    n_channels, n_points = values.shape
    sizes = np.zeros_like(values)
    inner = sizes[:, REACH:-REACH]
    # The wider difference takes out a steady slope.
    np.subtract(values[:, : -2 * REACH], values[:, 2 * REACH :], out=inner)
    inner /= REACH
    inner += values[:, REACH + 1 : 1 - REACH]
    inner -= values[:, REACH - 1 : -1 - REACH]
    np.abs(inner, out=inner)

    length = min(NOISE_POINTS, inner.shape[1])
    n_blocks = inner.shape[1] // length
    blocks = inner[:, : n_blocks * length].reshape(n_channels, n_blocks, length)
    if inner.shape[1] % length:
        blocks = np.concatenate([blocks, inner[:, None, -length:]], axis=1)
    medians = np.sort(blocks, axis=2)[:, :, length // 2]
    # The largest of three blocks follows a mode that starts or stops.
    padded = np.pad(medians, ((0, 0), (1, 1)), "edge")
    noise = np.fmax(np.fmax(padded[:, :-2], padded[:, 2:]), medians) / MEDIAN_PER_SIGMA
    least = RESOLUTION * np.fmax.reduce(np.abs(values[:, ::REACH]), axis=1, keepdims=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        inner /= np.repeat(np.maximum(noise, least), length, axis=1)[:, : n_points - 2 * REACH]
    return sizes


def _peaks(sigmas: Values, jumps: Mask, quorum: int) -> list[int]:
    """Return the points at which enough channels jump, and by more than at the points beside."""
    points = np.flatnonzero(jumps.sum(axis=0, dtype=np.int16) >= quorum)
    strength = np.zeros(sigmas.shape[1] + 2 * REACH)
    strength[points + REACH] = np.sum(sigmas[:, points], axis=0, where=jumps[:, points])
    nearby = strength[points[:, None] + np.arange(2 * REACH + 1)]
    return [int(point) for point in points[nearby.argmax(axis=1) == REACH]]
