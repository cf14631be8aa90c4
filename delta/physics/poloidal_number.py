"""Fits a mode's poloidal number m, and finds the surface on which it lies.

A mode is A(rho) exp(i m theta_star), with rho the root of psi_n. The complex profile A is a free
spline. So it may turn its sign across an island, or twist, and only the change of phase along a
surface tells of m.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from delta.physics.equilibrium.surfaces import FluxSurfaces
from delta.spectral.signal import Floats

Complexes = NDArray[np.complexfloating[Any, Any]]

# A channel sees the mode if its amplitude is this many times its error.
CLEAR_SIGMAS = 4.0
MIN_CLEAR_CHANNELS = 6
CHANNELS_PER_KNOT = 9
MAX_M = 60
# The misfit is scanned in steps that turn the phase across the view by this much.
SCAN_STEP_RAD = 0.3
# Channels and surfaces are taken to be this far off each other, in R and in z.
POSITION_ERROR_M = 0.01
# Beyond these errors, from the noise alone and in all, the next integers cannot be told apart.
MAX_NOISE_ERROR = 0.15
MAX_ERROR = 0.5
# Another minimum of the misfit must be this many variances higher.
RIVAL_VARIANCES = 25
# The model must explain this share of the coherent power.
MIN_EXPLAINED = 0.7
# Each side of an inversion has at least this share of the other's amplitude.
MIN_LOBE_SHARE = 0.2
N_PROFILE_POINTS = 400

NO_MODE = "too few channels inside the plasma see a coherent mode"


class PoloidalFit(NamedTuple):
    """A mode's number and place. What is unknown is NaN, and `reason` then says why m is.

    Attributes
    ----------
    m, m_error
        The slope of the phase against `theta_star`, and its standard deviation.
    psi_n
        The surface on which the phase inverts, or else on which the mode is strongest.
    inversion_R
        Where an inversion crosses the height of the axis, on the channels' side of it, in m.
    """

    m: float = np.nan
    m_error: float = np.nan
    psi_n: float = np.nan
    inversion_R: float = np.nan
    reason: str = ""


def fit_poloidal_number(
    amplitude: Complexes,
    error: Floats,
    positions: Floats,
    blocks: NDArray[Any],
    surfaces: FluxSurfaces,
) -> PoloidalFit:
    """Fit m to each channel's complex amplitude, whose angle rises where the channel lags.

    Parameters
    ----------
    amplitude, error
        For each channel, the amplitude and the RMS of its error. A bad channel has NaN.
    positions
        The channels' R and z in m, as (2, channel).
    blocks
        A label for each channel. Those with the same one may share their noise.
    surfaces
        The equilibrium.
    """
    is_used = np.isfinite(amplitude + error + surfaces.coordinates(*positions).q)
    is_clear = is_used & (abs(amplitude) > CLEAR_SIGMAS * error)
    if is_clear.sum() < MIN_CLEAR_CHANNELS:
        return PoloidalFit(reason=NO_MODE)
    amplitude, positions, blocks = amplitude[is_used], positions[:, is_used], blocks[is_used]
    # A few very quiet channels must not decide the fit.
    error = np.maximum(error[is_used], max(np.median(error[is_used]), 1e-4 * abs(amplitude).max()))
    model = _Model(amplitude, error, positions, surfaces)
    m, *rivals = model.minima()
    psi_n, is_inverted = model.place(m)
    is_outboard = bool(np.average(positions[0], weights=abs(amplitude)) > surfaces.axis[0])
    inversion_R = surfaces.midplane_R(psi_n, is_outboard=is_outboard) if is_inverted else np.nan

    noise_error, variance = model.noise_error(m, blocks)
    shifts = POSITION_ERROR_M * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])[..., None]
    moved = [_Model(amplitude, error, positions + shift, surfaces).refine(m) for shift in shifts]
    total_error = float(np.sqrt(noise_error**2 + np.sum((np.array(moved) - m) ** 2) / 2))

    reason = ""
    if model.explained(m) < MIN_EXPLAINED:
        reason = "the phases are not those of one mode on these surfaces"
    elif noise_error > MAX_NOISE_ERROR or total_error > MAX_ERROR:
        reason = f"the view is too narrow for the noise: the error would be {total_error:.2g}"
    elif any(model.misfit(each) - model.misfit(m) < RIVAL_VARIANCES * variance for each in rivals):
        reason = "several values of m fit the phases"
    elif abs(m - round(m)) > 3 * total_error + 0.05:
        reason = (
            f"the slope is {m:.2f} ± {total_error:.2f}, and so no integer: check the equilibrium"
        )
    if reason:
        return PoloidalFit(psi_n=psi_n, inversion_R=inversion_R, reason=reason)
    return PoloidalFit(m, total_error, psi_n, inversion_R)


class _Model:
    """The least-squares fit of the radial profile, for any m."""

    def __init__(
        self, amplitude: Complexes, error: Floats, positions: Floats, surfaces: FluxSurfaces
    ) -> None:
        psi_n, _, theta = surfaces.coordinates(*positions)
        # A channel that a shift has moved out of the plasma gets no weight.
        weights = np.where(np.isnan(theta), 0, 1 / error)
        self._rho = np.sqrt(np.nan_to_num(psi_n, nan=1).clip(0, 1))
        self._data = amplitude * weights
        # The angle's jump is put on the far side of the plasma from the channels.
        directions = np.exp(1j * np.nan_to_num(theta))
        self._theta = np.angle(directions * np.conj(directions @ abs(self._data) ** 2))
        self._knots = np.unique(
            np.quantile(self._rho, np.linspace(0, 1, max(len(theta) // CHANNELS_PER_KNOT, 1) + 1))
        )
        self._design = self._splines(self._rho) * weights[:, None]
        vectors, sizes, _ = np.linalg.svd(self._design, full_matrices=False)
        self._basis = vectors[:, sizes > 1e-8 * sizes[0]]
        self._step = SCAN_STEP_RAD / max(float(np.ptp(self._theta)), SCAN_STEP_RAD)

    def misfit(self, m: float) -> float:
        """Return the sum of the squared residuals, in units of the errors."""
        return float(np.sum(abs(self._residual(self._unwound(m))) ** 2))

    def explained(self, m: float) -> float:
        """Return the share of the power above the noise that the model has."""
        total = np.sum(abs(self._data) ** 2)
        return float((total - self.misfit(m)) / max(total - len(self._data), 1))

    def minima(self) -> Sequence[float]:
        """Return the best m, followed by the next best minimum of the misfit if there is one."""
        trials = np.arange(-MAX_M, MAX_M + self._step, self._step)
        misfits = np.array([np.inf, *map(self.misfit, trials), np.inf])
        is_minimum = (misfits[1:-1] <= misfits[:-2]) & (misfits[1:-1] < misfits[2:])
        best = trials[is_minimum][np.argsort(misfits[1:-1][is_minimum])[:2]]
        return sorted(map(self.refine, best), key=self.misfit)

    def refine(self, m: float) -> float:
        """Return the minimum of the misfit near `m`."""
        from scipy.optimize import minimize_scalar

        reach = max(self._step, 1)
        return float(minimize_scalar(self.misfit, bounds=(m - reach, m + reach)).x)

    def noise_error(self, m: float, blocks: NDArray[Any]) -> tuple[float, float]:
        """Return the error of m from the scatter about the fit, and the variance of a residual."""
        unwound = self._unwound(m)
        residual = self._residual(unwound)
        fitted = unwound - residual
        # This is the part of the fit's change with m that no other radial profile could make.
        lever = self._residual(1j * self._theta * fitted)
        curvature = max(float(np.sum(abs(lever) ** 2)), 1e-30)
        pulls = (lever.conj() * residual).real
        # Only the residuals in quadrature move the phase. An amplitude may vary along a surface.
        quadrature = (residual * np.exp(-1j * np.angle(fitted))).imag
        n_free = len(unwound) - self._basis.shape[1] - 1
        if n_free < 1:
            return np.inf, np.inf
        variance = max(float(np.sum(quadrature**2)) / n_free, 0.5)
        by_block = np.bincount(np.unique(blocks, return_inverse=True)[1], pulls)
        shared = np.sum(by_block**2) / curvature * len(unwound) / n_free
        return float(np.sqrt(max(variance, shared) / curvature)), variance

    def place(self, m: float) -> tuple[float, bool]:
        """Return psi_n where the profile inverts or else peaks, and whether it inverts."""
        rho = np.linspace(self._knots[0], self._knots[-1], N_PROFILE_POINTS)
        to_profile = self._splines(rho) @ np.linalg.pinv(self._design, 1e-6)
        profile = to_profile @ self._unwound(m)
        sure = abs(profile) - CLEAR_SIGMAS * np.linalg.norm(to_profile, axis=1)
        peak = int(sure.argmax())
        signed = (profile * np.exp(-1j * np.angle(profile[peak]))).real
        opposite = np.where(signed < -0.7 * abs(profile), sure, 0)
        other = int(opposite.argmax())
        if opposite[other] <= 0 or -signed[other] < MIN_LOBE_SHARE * signed[peak]:
            return float(rho[peak] ** 2), False
        between = np.arange(min(peak, other), max(peak, other) + 1)
        return float(rho[between[abs(signed[between]).argmin()]] ** 2), True

    def _splines(self, rho: Floats) -> Floats:
        from scipy.interpolate import BSpline

        if len(self._knots) < 2:  # All channels lie on one surface.
            return np.ones((len(rho), 1))
        knots = np.pad(self._knots, 2, "edge")
        return np.asarray(BSpline.design_matrix(rho.clip(knots[0], knots[-1]), knots, 2).toarray())

    def _unwound(self, m: float) -> Complexes:
        return np.asarray(self._data * np.exp(-1j * m * self._theta))

    def _residual(self, values: Complexes) -> Complexes:
        return np.asarray(values - self._basis @ (self._basis.T @ values))
