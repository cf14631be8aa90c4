"""Fits a mode's toroidal number n to the phases of coils at any toroidal angles."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.physics.poloidal_number import CLEAR_SIGMAS
from delta.spectral.signal import Floats

MAX_N = 30
# Coils' phases differ by this much through their cables and their mounting.
CALIBRATION_RAD = 0.05
# Two values of n fit alike if their misfits are within this many variances.
RIVAL_VARIANCES = 9
# From this many coils on, one may be left out, as it would be if its wires were swapped.
MIN_COILS_TO_SPARE = 5
MAX_RESIDUAL_RAD = 0.3
# An alias up to this number is as likely as the lower one. A higher one is only named.
MAX_LIKELY_N = 4

NO_ANGLES = "the channels have no toroidal angles: give them in source.phi"


class ToroidalFit(NamedTuple):
    """A mode's toroidal number. What is unknown is NaN, and `reason` then says why n is.

    Attributes
    ----------
    n, n_error
        The integer, and the standard deviation of the phase's slope against the angle.
    alias
        The next lowest number that fits as well, if there is one.
    outlier
        The index of a coil that was left out because it disagrees with the others, or None.
    """

    n: float = np.nan
    n_error: float = np.nan
    alias: float = np.nan
    outlier: int | None = None
    reason: str = ""


def fit_toroidal_number(amplitude: NDArray[Any], error: Floats, phi: Floats) -> ToroidalFit:
    """Fit n to each coil's complex amplitude, whose angle rises where the coil lags.

    `error` is the RMS of each amplitude's error, and `phi` each angle in rad. Any may be NaN.
    """
    if np.isnan(phi).all():
        return ToroidalFit(reason=NO_ANGLES)
    used = np.flatnonzero(np.isfinite(phi) & (abs(amplitude) > CLEAR_SIGMAS * error))
    if len(used) < 2:
        return ToroidalFit(reason="fewer than two coils see a coherent mode")
    phi = phi[used]
    variance = np.mean((error[used] / abs(amplitude[used])) ** 2) / 2 + CALIBRATION_RAD**2
    numbers = np.array(sorted(range(-MAX_N, MAX_N + 1), key=abs))
    terms = np.exp(1j * (np.angle(amplitude[used]) - numbers[:, None] * phi))
    # Each is about the sum of the squared residuals: of all coils, and then of all but each one.
    sums = terms.sum(axis=1, keepdims=True)
    misfits = 2 * (len(used) - abs(sums))
    if len(used) >= MIN_COILS_TO_SPARE:
        without = 2 * (len(used) - 1 - abs(sums - terms))
        misfits = np.hstack([misfits, without + 2 * RIVAL_VARIANCES * variance])
    costs = misfits.min(axis=1)

    def residuals(row: int) -> tuple[Floats, NDArray[np.bool_]]:
        is_kept = np.arange(len(used)) != misfits[row].argmin() - 1
        return np.angle(terms[row, is_kept] * np.conj(terms[row, is_kept].sum())), is_kept

    least, _ = residuals(int(costs.argmin()))
    variance = max(variance, np.sum(least**2) / max(len(least) - 1, 1))
    best, *rivals = np.flatnonzero(costs - costs.min() < RIVAL_VARIANCES * variance)
    n = int(numbers[best])
    left, is_kept = residuals(int(best))
    if np.sqrt(np.mean(left**2)) > MAX_RESIDUAL_RAD:
        return ToroidalFit(
            reason="the coils' phases fit no single n: check source.phi, and the band"
        )
    alias = float(numbers[rivals[0]]) if rivals else np.nan
    if abs(alias) <= max(MAX_LIKELY_N, abs(n) + 1) or (rivals and abs(n) > MAX_LIKELY_N):
        reason = f"n is aliased: at these angles {n} and {alias:g} fit alike"
        return ToroidalFit(reason=reason)
    angles = np.angle(np.exp(1j * phi[is_kept]) * np.conj(np.exp(1j * phi[is_kept]).sum()))
    n_error = float(np.sqrt(variance / np.sum((angles - angles.mean()) ** 2)))
    return ToroidalFit(n, n_error, alias, None if is_kept.all() else int(used[~is_kept][0]))
