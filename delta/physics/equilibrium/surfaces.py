"""The flux surfaces of one equilibrium, with the safety factor and the straight-field-line angle.

docs/maths.md has the definitions. The surfaces are traced along rays from the magnetic axis.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from delta.model.flux_map import FluxMap
from delta.spectral.signal import Floats, Mask

N_RAYS = 256
N_RAY_POINTS = 160
# The table's surfaces crowd towards the boundary, where q and the angle change fastest.
TABLE_PSI_N = np.concatenate([np.linspace(0.03, 0.97, 48) ** 2, 1 - np.geomspace(0.05, 5e-4, 14)])
ANGLES = np.linspace(0, 2 * np.pi, N_RAYS + 1)
# A point may lie this share beyond the traced boundary, which cuts the corner at an X-point.
BOUNDARY_SLACK = 0.02
# The computed q is compared with the file's own on this surface.
CHECKED_PSI_N = 0.5


class Coordinates(NamedTuple):
    """The flux coordinates of points. `q` and `theta_star` are NaN outside the plasma."""

    psi_n: Floats
    q: Floats
    theta_star: Floats

    @property
    def is_outside(self) -> Mask:
        """Which points are known to lie outside the plasma."""
        return np.isnan(self.q) & ~np.isnan(self.psi_n)


class _Table(NamedTuple):
    """For each surface of `TABLE_PSI_N`: the mean of w, and `theta_star` at the `ANGLES`."""

    mean_w: Floats
    theta_star: Floats


class FluxSurfaces:
    """The geometry of one `FluxMap`. What it computes is kept.

    Attributes
    ----------
    axis
        The magnetic axis's R and z in m, where the interpolated flux is least.
    """

    def __init__(self, flux_map: FluxMap) -> None:
        from scipy.interpolate import RectBivariateSpline

        self.map = flux_map
        self._spline = RectBivariateSpline(flux_map.R, flux_map.z, flux_map.psi_n)
        self.axis = self._find_axis()

    def covers(self, R: Floats, z: Floats) -> Mask:
        """Return which points lie on the grid."""
        grid = self.map
        return (grid.R[0] <= R) & (grid.R[-1] >= R) & (grid.z[0] <= z) & (grid.z[-1] >= z)

    def psi_n(self, R: Floats, z: Floats) -> Floats:
        """Return the normalised flux at points, with NaN off the grid."""
        return np.where(self.covers(R, z), self._spline.ev(R, z), np.nan)

    def coordinates(self, R: Floats, z: Floats) -> Coordinates:
        """Return the flux coordinates of points, whose R and z have one shape."""
        from scipy.interpolate import RectBivariateSpline

        psi_n = self.psi_n(R, z)
        theta = np.arctan2(z - self.axis[1], R - self.axis[0]) % (2 * np.pi)
        # Beyond an X-point the flux falls below 1 again.
        reach = np.interp(theta, ANGLES, self._boundary) * (1 + BOUNDARY_SLACK)
        is_inside = (psi_n <= 1) & (np.hypot(R - self.axis[0], z - self.axis[1]) <= reach)
        inner = np.where(is_inside, psi_n, np.nan)
        angles = RectBivariateSpline(np.sqrt(TABLE_PSI_N), ANGLES, self._table.theta_star)
        theta_star = angles.ev(np.sqrt(inner.clip(0)), theta)
        theta_star = np.where(theta_star > np.pi, theta_star - 2 * np.pi, theta_star)
        return Coordinates(psi_n, self.q(inner), np.where(is_inside, theta_star, np.nan))

    def q(self, psi_n: ArrayLike) -> Floats:
        """Return the safety factor on surfaces."""
        return self._q_per_flux(psi_n) / self.flux_per_radian

    @cached_property
    def flux_per_radian(self) -> float:
        """The flux between the axis and the boundary in Wb/rad, whichever unit the source has."""
        flux = self.map.flux
        # Some conventions count the flux of a whole turn, which only the source's own q shows.
        is_per_turn = self._stated_q * flux > np.sqrt(2 * np.pi) * self._q_per_flux(CHECKED_PSI_N)
        return flux / (2 * np.pi) if is_per_turn else flux

    @property
    def q_mismatch(self) -> float:
        """The share by which q differs from the source's own at mid-radius, or 0 if it has none."""
        return abs(float(self.q(CHECKED_PSI_N)) / self._stated_q - 1) if self._stated_q else 0.0

    def field(self, R: Floats, z: Floats) -> Floats:
        """Return the strength of the total magnetic field at points on the grid, in T."""
        psi_n, q, _ = self.coordinates(R, z)
        F = self._F(np.where(np.isnan(q), 1, psi_n))
        gradient = np.hypot(self._spline.ev(R, z, dx=1), self._spline.ev(R, z, dy=1))
        return np.asarray(np.hypot(F, gradient * self.flux_per_radian) / R)

    def outline(self, psi_n: float) -> Floats:
        """Return a closed line along a surface, as R and z of shape (2, point)."""
        radii = self._radii(np.array([psi_n]))[0]
        return np.array(self._on_rays(radii))

    def midplane_R(self, psi_n: float, *, is_outboard: bool = True) -> float:
        """Return the R in m at which a surface crosses the height of the axis."""
        return float(self.outline(psi_n)[0, 0 if is_outboard else N_RAYS // 2])

    def surfaces_with(self, q: float) -> list[float]:
        """Return psi_n of each surface that has this safety factor. Reversed shear gives two."""
        levels = TABLE_PSI_N[TABLE_PSI_N < 0.99]
        excess = self.q(levels) - q
        crossings = np.flatnonzero(excess[:-1] * excess[1:] < 0)
        share = excess[crossings] / (excess[crossings] - excess[crossings + 1])
        return list((levels[crossings] + share * np.diff(levels)[crossings]).tolist())

    @property
    def _stated_q(self) -> float:
        q = self.map.q
        return float(np.interp(CHECKED_PSI_N, np.linspace(0, 1, len(q)), q)) if q else 0.0

    def _F(self, psi_n: ArrayLike) -> Floats:
        return np.asarray(
            np.interp(np.asarray(psi_n), np.linspace(0, 1, len(self.map.F)), self.map.F)
        )

    def _q_per_flux(self, psi_n: ArrayLike) -> Floats:
        from scipy.interpolate import PchipInterpolator

        within = np.clip(psi_n, TABLE_PSI_N[0], TABLE_PSI_N[-1])
        return np.asarray(
            self._F(within) * PchipInterpolator(TABLE_PSI_N, self._table.mean_w)(within)
        )

    def _find_axis(self) -> tuple[float, float]:
        """Return the minimum near the stated axis, by Newton's method, or else that axis."""
        point = stated = np.array(self.map.axis)
        for _ in range(4):
            dR, dz, dRR, dRz, dzz = (
                self._spline.ev(*point, dx=dx, dy=dy)
                for dx, dy in ((1, 0), (0, 1), (2, 0), (1, 1), (0, 2))
            )
            point = point - np.linalg.lstsq([[dRR, dRz], [dRz, dzz]], [dR, dz], rcond=None)[0]
        is_near = np.hypot(*(point - stated)) < 2 * (self.map.R[1] - self.map.R[0])
        R, z = (point if is_near else stated).tolist()
        return R, z

    def _on_rays(self, radii: Floats) -> tuple[Floats, Floats]:
        return self.axis[0] + radii * np.cos(ANGLES), self.axis[1] + radii * np.sin(ANGLES)

    @cached_property
    def _rays(self) -> tuple[Floats, Floats]:
        """Distances along each ray up to the grid's edge, and psi_n there, as (point, ray).

        Once the flux has stopped rising, as it does past an X-point, both stay as they are.
        """
        grid = self.map
        lengths = [
            np.where(step > 0, edges[-1] - centre, centre - edges[0]) / np.maximum(abs(step), 1e-9)
            for step, edges, centre in zip(
                (np.cos(ANGLES), np.sin(ANGLES)), (grid.R, grid.z), self.axis, strict=True
            )
        ]
        radii = np.linspace(0, 1, N_RAY_POINTS)[:, None] * np.minimum(*lengths)
        psi_n = self._spline.ev(*self._on_rays(radii))
        has_turned = (np.diff(psi_n, axis=0) < 0) & (psi_n[:-1] > CHECKED_PSI_N)
        last = np.where(has_turned.any(axis=0), has_turned.argmax(axis=0), N_RAY_POINTS - 1)
        points = np.minimum(np.arange(N_RAY_POINTS)[:, None], last)
        radii, psi_n = (np.take_along_axis(each, points, 0) for each in (radii, psi_n))
        return radii, np.maximum.accumulate(psi_n)

    def _radii(self, levels: Floats) -> Floats:
        """Return the distance of each surface along each ray, as (surface, ray)."""
        radii, psi_n = self._rays
        # Near the axis the distance goes as the root of the flux.
        roots = np.sqrt(np.maximum(psi_n - psi_n[0], 0))
        wanted = np.sqrt(np.maximum(levels - psi_n[0, 0], 1e-4))
        return np.array([np.interp(wanted, *ray) for ray in zip(roots.T, radii.T, strict=True)]).T

    @cached_property
    def _boundary(self) -> Floats:
        return np.asarray(self._radii(np.ones(1))[0])

    @cached_property
    def _table(self) -> _Table:
        radii = self._radii(TABLE_PSI_N)
        R, z = self._on_rays(radii)
        slope = self._spline.ev(R, z, dx=1) * np.cos(ANGLES) + self._spline.ev(R, z, dy=1) * np.sin(
            ANGLES
        )
        # On a ray through an X-point, the slope is next to nothing.
        least = 0.01 * np.median(abs(slope), axis=1, keepdims=True)
        w = radii / (R * np.maximum(abs(slope), least))
        integral = np.cumsum((w[:, 1:] + w[:, :-1]) / 2, axis=1)
        theta_star = 2 * np.pi * np.pad(integral, [(0, 0), (1, 0)]) / integral[:, -1:]
        return _Table(integral[:, -1] / N_RAYS, theta_star)
