"""A crash's profile along the midplane, and the radius at which it changes its sign."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from delta.spectral.signal import Floats

# The profile takes the channels that are at most this much higher or lower than the nearest one.
MIDPLANE_BAND_M = 0.05
# A view that comes no nearer to the midplane than this gives no radius.
MAX_HEIGHT_M = 0.1
# Channels whose R differ by less are in one column.
SAME_R_M = 1e-3
# The rows up to this height help to place the inversion.
MAX_ROW_HEIGHT_M = 0.2
# Near the midplane a flux surface is R = R0 - c z². These are the c that are tried, in 1/m.
CURVATURES = np.linspace(-3, 3, 61)


class Changes(NamedTuple):
    """The change of level and its error in each channel, with its position in m and its level."""

    R: Floats
    z: Floats
    change: Floats
    error: Floats
    level: Floats


class Profile(NamedTuple):
    """The same along the midplane, as means over `n_channels` at each R, in rising order."""

    R: Floats
    change: Floats
    error: Floats
    level: Floats
    n_channels: Floats


def midplane_profile(changes: Changes) -> Profile:
    """Return the weighted mean of each column's channels near the midplane."""
    height = abs(changes.z)
    near = np.flatnonzero(height <= height.min() + MIDPLANE_BAND_M)
    near = near[np.argsort(changes.R[near])]
    R, _, change, error, level = (each[near] for each in changes)
    column = np.cumsum(np.diff(R, prepend=R[0]) > SAME_R_M)
    weight = error**-2
    total = np.bincount(column, weight)
    count = np.bincount(column).astype(float)
    # The channels of a column share much of their noise, so the error is that of one of them.
    return Profile(
        np.bincount(column, R) / count,
        np.bincount(column, weight * change) / total,
        np.sqrt(count / total),
        np.bincount(column, level) / count,
        count,
    )


def inversion_radius(changes: Changes, profile: Profile, falls: int, rises: int) -> float | None:
    """Return the R in m at which the change is zero on the midplane, or None if it is out of view.

    `falls` and `rises` are the nearest points of the profile that do so.
    """
    if abs(changes.z).min() > MAX_HEIGHT_M:
        return None
    between = slice(min(falls, rises), max(falls, rises) + 1)
    R, change, error = profile.R[between], profile.change[between], profile.error[between]
    offset, slope = polynomial.polyfit(R - R[0], change, 1, w=1 / error)
    radius = float(np.clip(R[0] - offset / slope, R[0], R[-1]))
    if np.ptp(changes.z) < 2 * MIDPLANE_BAND_M:
        return radius
    finer = _radius_from_rows(changes, radius, float(np.diff(R).max()))
    return finer if finer is not None and R[0] <= finer <= R[-1] else radius


def _radius_from_rows(changes: Changes, radius: float, spacing: float) -> float | None:
    """Refine a radius with the other rows, which cut the curved surfaces between the columns.

    The change is fitted as a cubic in R + c z² around the inversion, for the c that fits best.
    """
    near = (abs(changes.z) <= MAX_ROW_HEIGHT_M) & (abs(changes.R - radius) < 3 * spacing)
    if near.sum() < 16:
        return None
    R, z, change, error, _ = (each[near] for each in changes)
    x = (R - radius + CURVATURES[:, None] * z**2) / spacing
    weight = np.exp(-((x / 0.8) ** 2)) / np.maximum(error, np.median(error)) ** 2
    weight /= weight.sum(axis=1, keepdims=True)
    powers = polynomial.polyvander(x, 3)
    weighted = (powers * weight[..., None]).swapaxes(1, 2)
    # The ridge keeps the cubic tame if straight surfaces leave only a few distinct x.
    ridge = 1e-5 * np.diag([0.01, 0.01, 1, 1])
    fits = np.linalg.solve(weighted @ powers + ridge, weighted @ change[:, None])
    misfit = np.sum(weight * ((powers @ fits)[..., 0] - change) ** 2, axis=1)
    roots = polynomial.polyroots(fits[misfit.argmin(), :, 0])
    nearest = min(roots[np.isreal(roots)].real, key=abs, default=np.inf)
    return float(radius + nearest * spacing) if abs(nearest) < 0.5 else None
